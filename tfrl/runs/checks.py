"""Whether a run's settings fit its algorithm, and what it has to learn from."""

from tfrl.errors import UsageError, unknown
from tfrl.runs.settings import AT_TARGET, RETURN, RunSettings
from tfrl.settings import AgentSettings, OfflineSettings, OffPolicySettings

_NEED_PLAY = ("max_episodes", "epoch_episodes", "num_envs", "workers", "demonstrations", "detailed_report")
_NEED_ENVIRONMENT = ("stop_score", "target_score", "score_by", "env_args", "wrappers")


def _changed(run: RunSettings, names: tuple[str, ...]) -> list[str]:
    defaults = RunSettings()
    return [name for name in names if getattr(run, name) not in (getattr(defaults, name), None, AT_TARGET)]


def _require_offline(algorithm: str, env: str | None, run: RunSettings) -> None:
    if not run.data:
        raise UsageError(f"{algorithm} learns from logs. Name them with --data FILE.")
    if changed := _changed(run, _NEED_PLAY):
        raise UsageError(f"{algorithm} plays no training episodes, so it takes no {changed[0]}. Leave it out.")
    if not env and (changed := _changed(run, _NEED_ENVIRONMENT)):
        raise UsageError(f"{changed[0]} needs an environment. Name one after {algorithm}, or leave it out.")


def _require_online(algorithm: str, env: str | None, run: RunSettings, agent: AgentSettings) -> None:
    replays = isinstance(agent, OffPolicySettings)
    if run.data:
        remedy = ", or mix them into its batches with --demonstrations" if replays else ""
        raise UsageError(f"{algorithm} learns by playing. For logs use bc or iql{remedy}.")
    if not env:
        raise UsageError(f"Name an algorithm and an environment, as in: {algorithm} CartPole-v1")
    if run.demonstrations and not replays:
        raise UsageError(
            f"{algorithm} has no replay for demonstrations. Train bc on them, and give that run to --init."
        )


def require_fitting(algorithm: str, env: str | None, run: RunSettings, agent: AgentSettings) -> None:
    if isinstance(agent, OfflineSettings):
        _require_offline(algorithm, env, run)
    else:
        _require_online(algorithm, env, run, agent)
    figures = [RETURN, "success_rate", *(f"mean_{key}" for key in agent.log_info)]
    if run.score_by not in figures:
        if (key := run.score_by.removeprefix("mean_")) not in (run.score_by, "length"):
            raise UsageError(f"score_by is {run.score_by}, which is not logged. Add: --log-info {key}")
        raise unknown("score_by", run.score_by, figures)
