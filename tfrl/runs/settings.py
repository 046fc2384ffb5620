"""The settings of a run, as opposed to those of its agent."""

import os
from dataclasses import dataclass
from typing import Any

from tfrl.errors import UsageError
from tfrl.fields import (
    COUNT,
    NATURAL,
    SIZE,
    SWITCH,
    TABLE,
    TEXT,
    WRAPPER,
    Checked,
    Kind,
    number,
    optional,
    sequence,
    setting,
)

# These end a run only while `steps` is none.
OPEN_BUDGETS = ("max_steps", "max_episodes", "stop_score")
AT_TARGET = "target"
_STOP = Kind(f"a number, {AT_TARGET}", lambda value: value if value == AT_TARGET else number().convert(value))
RETURN = "mean_return"
# A path has to lead to the same place from wherever the run is resumed. A Minari id is no path.
_PLACE = Kind("a path", lambda value: os.path.abspath(value) if os.path.exists(TEXT.convert(value)) else value)
PLACES = ("init", "data", "demonstrations")
# What `read_dataset` takes.
COLUMNS = (
    "episode_column",
    "reward_column",
    "terminated_column",
    "action_columns",
    "observation_columns",
    "ignore_columns",
)
_NAME, _NAMES = optional(TEXT), optional(sequence(TEXT))


@dataclass(frozen=True, kw_only=True)
class RunSettings(Checked):
    steps: int | None = setting(None, optional(COUNT), "run exactly this many steps, whatever the score")
    max_steps: int = setting(200_000, COUNT, "the budget when steps is not given")
    max_episodes: int | None = setting(None, optional(COUNT), "a budget in episodes, likewise")
    stop_score: Any = setting(AT_TARGET, optional(_STOP), "stop at this validation score, likewise")
    max_minutes: float | None = setting(None, optional(SIZE), "stop training after this much time in all")
    target_score: float | None = setting(None, optional(number()), "what solved means; none asks the environment")
    score_by: str = setting(RETURN, TEXT, "what counts as the score; or success_rate, or mean_KEY of log_info")
    lower_is_better: bool = setting(False, SWITCH, "of that score, as for a cost")
    init: str | None = setting(None, optional(_PLACE), "start from the policy of this run, checkpoint or export")
    epoch_steps: int = setting(5_000, COUNT, "steps between validations and log rows")
    epoch_episodes: int | None = setting(None, optional(COUNT), "the same, counted in episodes")
    validation_episodes: int = setting(10, COUNT, "greedy episodes after each epoch")
    confirm_episodes: int = setting(100, NATURAL, "fresh episodes that must also reach stop_score")
    rematch_episodes: int = setting(30, NATURAL, "fresh episodes that decide whether a policy beats the best so far")
    test_episodes: int = setting(100, COUNT, "fresh episodes that score the export")
    eval_envs: int = setting(10, COUNT, "environments that play those episodes together")
    eval_max_steps: int | None = setting(None, optional(COUNT), "cuts those episodes; none: time limit or 10,000")
    num_envs: int = setting(1, COUNT, "environments that train together")
    workers: bool = setting(False, SWITCH, "runs each training environment in a process of its own")
    env_args: dict[str, Any] = setting({}, TABLE, "arguments of the environment, as NAME=VALUE")
    wrappers: tuple[Any, ...] = setting((), sequence(WRAPPER), "dotted class names, or tables with name and arguments")
    checkpoint_seconds: float = setting(60.0, SIZE, "time between checkpoints; longer if one takes over 5% of it")
    detailed_report: bool = setting(False, SWITCH, "TensorBoard also gets the graph, episodes and activations")
    data: str | None = setting(None, optional(_PLACE), "what bc and iql learn from: CSV, NPZ or Minari")
    demonstrations: str | None = setting(None, optional(_PLACE), "the same, mixed into an off-policy agent's batches")
    episode_column: str | None = setting(None, _NAME, "of a CSV file; none: episode")
    reward_column: str | None = setting(None, _NAME, "none: reward")
    terminated_column: str | None = setting(None, _NAME, "none: terminated, if there is one")
    action_columns: tuple[str, ...] | None = setting(None, _NAMES, "none: those that begin with action")
    observation_columns: tuple[str, ...] | None = setting(None, _NAMES, "none: all the others")
    ignore_columns: tuple[str, ...] | None = setting(None, _NAMES, "such as a timestamp")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lower_is_better and self.score_by == RETURN:
            raise UsageError("An agent learns to raise its return. With lower_is_better, name a cost in score_by.")
        if (named := [name for name in COLUMNS if getattr(self, name)]) and not (self.data or self.demonstrations):
            raise UsageError(f"{named[0]} describes a CSV file. Name one with --data or --demonstrations.")

    @property
    def sign(self) -> int:
        """What to multiply a score by, so that higher is better."""
        return -1 if self.lower_is_better else 1

    @property
    def total_steps(self) -> int:
        return self.steps or self.max_steps

    def budget(self) -> tuple[float | None, ...]:
        """The settings that end a run."""
        return tuple(getattr(self, name) for name in ("max_minutes", *(("steps",) if self.steps else OPEN_BUDGETS)))

    def left(self, steps: int, episodes: int) -> tuple[int, int | None]:
        """The steps and episodes that remain after so many; None where there is no limit."""
        limited = self.max_episodes and not self.steps
        return max(0, self.total_steps - steps), max(0, (self.max_episodes or 0) - episodes) if limited else None
