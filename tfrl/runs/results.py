"""A run's end: the export of its best policy, and what result.json says of it."""

import math
from typing import Any

from tfrl.agents.agent import Agent
from tfrl.envs.group import Env
from tfrl.envs.seeds import episode_seed
from tfrl.runs.algorithms import title
from tfrl.runs.baseline import play_randomly
from tfrl.runs.callbacks import target_score, use_best_policy
from tfrl.runs.config import RunConfig
from tfrl.runs.curve import draw_curve
from tfrl.runs.folder import RunFolder
from tfrl.runs.scores import is_rising
from tfrl.saving.exported import ExportedPolicy
from tfrl.saving.files import scratch_folder
from tfrl.saving.info import install_export, write_info


def export_and_score(agent: Agent, config: RunConfig, env: Env, folder: RunFolder) -> dict[str, Any]:
    """Writes the export and the curve, and returns the figures."""
    settings, seed = config.run, episode_seed("test", agent.seed)
    # An export appears only with its score.
    with scratch_folder() as scratch:
        agent.export(built := scratch / "policy", steps=use_best_policy(agent), **config.public_task())
        exported = ExportedPolicy(built)
        test = exported.evaluate(env, settings.test_episodes, seed=seed, max_steps=settings.eval_max_steps)
        write_info(built, exported.info | {"mean_return": test.mean_return})
        install_export(built, folder.savedmodel)
    few = min(settings.test_episodes, settings.validation_episodes)
    target = target_score(env, settings)
    draw_curve(folder, f"{title(config.algorithm)} on {config.env}", target)
    curve = [row["val_mean_return"] for row in folder.metrics() if math.isfinite(row["val_mean_return"])]
    return {
        "mean_return": test.mean_return,
        "solved": target is not None and bool(test.mean_return >= target),
        "target_score": target,
        "test_episodes": settings.test_episodes,
        "random_score": play_randomly(agent, env, few, seed, settings.eval_max_steps).mean_return,
        "improving": is_rising(curve),
    }
