"""A run's end: the export of its best policy, and what result.json says of it."""

import math
from typing import Any

from tfrl.agents.agent import Agent
from tfrl.datasets.dataset import Dataset
from tfrl.envs.group import Env
from tfrl.envs.seeds import episode_seed
from tfrl.runs.baseline import play_randomly
from tfrl.runs.callbacks import held_out_figures, target_score
from tfrl.runs.config import RunConfig
from tfrl.runs.curve import draw_curve
from tfrl.runs.folder import RunFolder
from tfrl.runs.logs import LoggedEpisodes
from tfrl.runs.scores import is_clearly_higher, is_rising
from tfrl.runs.settings import RunSettings
from tfrl.saving.best import use_best_policy
from tfrl.saving.exported import ExportedPolicy
from tfrl.saving.files import scratch_folder
from tfrl.saving.info import install_export, write_info
from tfrl.training.callbacks import figures_of


def _test(agent: Agent, exported: ExportedPolicy, env: Env, settings: RunSettings) -> dict[str, Any]:
    seed, limit = episode_seed("test", agent.seed), settings.eval_max_steps
    test = exported.evaluate(env, settings.test_episodes, seed=seed, max_steps=limit, log_info=agent.settings.log_info)
    few = min(settings.test_episodes, settings.validation_episodes)
    random = play_randomly(agent, env, few, seed, limit)
    score, target = figures_of(test).get(settings.score_by, math.nan), target_score(env, settings)
    result = {
        **figures_of(test),
        "figures": list(test.metrics),
        "solved": target is not None and bool(settings.sign * score >= settings.sign * target),
        "target_score": target,
        "test_episodes": settings.test_episodes,
        "random_score": figures_of(random).get(settings.score_by),
    }
    if exported.can_sample:
        sampled = exported.evaluate(env, few, seed=seed, max_steps=limit, sample=True)
        is_better = is_clearly_higher(sampled.returns, test.returns, abs(sampled.mean_return - random.mean_return))
        result |= {"sampled_return": sampled.mean_return, "sampling_is_better": is_better and few > 1}
    return result


def _compare(agent: Agent, held_out: Dataset | None) -> dict[str, Any]:
    """Nothing was played, so there is no return."""
    figures = held_out_figures(agent, held_out)
    unplayed = {"mean_return": None, "solved": False, "target_score": None, "test_episodes": 0}
    count = 0 if held_out is None else len(held_out.lengths)
    return {**unplayed, **figures, "figures": list(figures), "held_out_episodes": count}


def export_and_score(
    agent: Agent, config: RunConfig, folder: RunFolder, env: Env | None, logs: LoggedEpisodes | None
) -> dict[str, Any]:
    """Writes the export and the curve, and returns the figures."""
    steps = use_best_policy(agent)
    # An export appears only with its score.
    with scratch_folder() as scratch:
        agent.export(built := scratch / "policy", steps=steps, **config.public_task())
        exported = ExportedPolicy(built)
        if env is None:
            result = _compare(agent, logs.held_out if logs else None)
        else:
            result = _test(agent, exported, env, config.run)
        write_info(built, exported.info | {"mean_return": result["mean_return"]})
        install_export(built, folder.savedmodel)
    draw_curve(folder, config, result["target_score"])
    result |= {"score_by": config.measure, "score": result.get(config.measure), "best_steps": steps}
    if logs and config.run.data:
        result["logged_return"] = logs.mean_return
    if config.can_choose:
        curve = (config.run.sign * row.get(f"val_{config.measure}", math.nan) for row in folder.metrics())
        result["improving"] = is_rising(list(filter(math.isfinite, curve)))
    return {name: None if isinstance(one, float) and math.isnan(one) else one for name, one in result.items()}
