"""The settings of a run, as opposed to those of its agent."""

from dataclasses import dataclass
from typing import Any

from tfrl.fields import COUNT, NATURAL, SIZE, SWITCH, TABLE, WRAPPER, Checked, Kind, number, optional, sequence, setting

# These end a run only while `steps` is none.
OPEN_BUDGETS = ("max_steps", "max_episodes", "stop_score")
AT_TARGET = "target"
_STOP = Kind(f"a number, {AT_TARGET}", lambda value: value if value == AT_TARGET else number().convert(value))


@dataclass(frozen=True, kw_only=True)
class RunSettings(Checked):
    steps: int | None = setting(None, optional(COUNT), "run exactly this many steps, whatever the score")
    max_steps: int = setting(200_000, COUNT, "the budget when steps is not given")
    max_episodes: int | None = setting(None, optional(COUNT), "a budget in episodes, likewise")
    stop_score: Any = setting(AT_TARGET, optional(_STOP), "stop at this validation score, likewise")
    max_minutes: float | None = setting(None, optional(SIZE), "stop training after this much time in all")
    target_score: float | None = setting(None, optional(number()), "what solved means; none asks the environment")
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
