"""A run's configuration: presets, flags and config.toml all become one `RunConfig`."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib import resources
from pathlib import Path
from typing import Any

import tomli_w

from tfrl.errors import UsageError, unknown
from tfrl.fields import (
    COUNT,
    NATURAL,
    SIZE,
    SWITCH,
    TABLE,
    WRAPPER,
    Checked,
    number,
    optional,
    sequence,
    setting,
)
from tfrl.math.schedules import Linear
from tfrl.settings import ALGORITHMS, REVISION_1, AgentSettings

FORMAT_VERSION = 2
_PRESETS = ("tuned", "article", "defaults")
# These end a run only while `steps` is none.
_OPEN_BUDGETS = ("max_steps", "max_episodes", "stop_score")


@dataclass(frozen=True, kw_only=True)
class RunSettings(Checked):
    steps: int | None = setting(None, optional(COUNT), "run exactly this many steps, whatever the score")
    max_steps: int = setting(200_000, COUNT, "the budget when steps is not given")
    max_episodes: int | None = setting(None, optional(COUNT), "a budget in episodes, likewise")
    stop_score: float | None = setting(None, optional(number()), "stop at this validation score, likewise")
    target_score: float | None = setting(None, optional(number()), "what solved means; none asks the environment")
    epoch_steps: int = setting(5_000, COUNT, "steps between validations and log rows")
    epoch_episodes: int | None = setting(None, optional(COUNT), "the same, counted in episodes")
    validation_episodes: int = setting(10, COUNT, "greedy episodes after each epoch")
    confirm_episodes: int = setting(100, NATURAL, "fresh episodes that must also reach stop_score")
    rematch_episodes: int = setting(0, NATURAL, "fresh episodes that decide whether a policy beats the best so far")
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
        return (self.steps,) if self.steps else tuple(getattr(self, name) for name in _OPEN_BUDGETS)

    def left(self, steps: int, episodes: int) -> tuple[int, int | None]:
        """The steps and episodes that remain after so many; None where there is no limit."""
        limited = self.max_episodes and not self.steps
        return max(0, self.total_steps - steps), max(0, (self.max_episodes or 0) - episodes) if limited else None


def _toml_value(value: Any) -> Any:
    if isinstance(value, Linear):
        return value._asdict()
    return "none" if value is None else value


def to_toml(values: Mapping[str, Any]) -> str:
    try:
        text = tomli_w.dumps({name: _toml_value(value) for name, value in values.items()})
        text.encode()
    except (TypeError, UnicodeEncodeError) as error:
        raise UsageError(
            f"A setting cannot be written to config.toml: {error}. Use numbers, text and lists."
        ) from error
    return text


def _read_text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{file} is not UTF-8 text. Save it as UTF-8.") from error


def _parse_toml(text: str, file: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{file} is not valid TOML: {error}.") from error
    version = values.pop("format_version", FORMAT_VERSION)
    if version == 1 and (settings := ALGORITHMS.get(str(values.get("algorithm")))):
        values = {name: value for name, value in REVISION_1.items() if name in settings.declared()} | values
    if version not in range(1, FORMAT_VERSION + 1):
        raise UsageError(
            f"{file} has format version {version}, and this tfrl reads up to {FORMAT_VERSION}. Upgrade tfrl."
        )
    return values


def read_toml(file: Path) -> dict[str, Any]:
    return _parse_toml(_read_text(file), file)


def _preset_values(algorithm: str, env: str, preset: str | None) -> dict[str, Any]:
    if preset and (preset.lower().endswith(".toml") or os.sep in preset):
        return read_toml(Path(preset))
    name = (preset or "tuned").lower()
    if name not in _PRESETS:
        raise unknown("preset", name, _PRESETS, "Use tuned, article, defaults or a file that ends in .toml.")
    # One preset serves a whole namespace, such as ALE.
    family = env.rpartition(":")[2].partition("/")[0]
    folder = Path(str(resources.files("tfrl.presets")))
    available = {file.name.split(".")[1]: file for file in sorted(folder.glob(f"{algorithm}.*.{name}.toml"))}
    if family in available:
        return read_toml(available[family])
    if preset and name != "defaults":
        raise UsageError(
            f"There is no {name} preset for {algorithm} on {env}. "
            f"There is one for: {', '.join(available) or 'nothing'}."
        )
    return {}


def _overridden(values: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Changing one of the environment's arguments keeps the others. A new budget replaces `steps`."""
    if any(changes.get(name) not in (None, "none") for name in _OPEN_BUDGETS):
        values = values | {"steps": None}
    old, new = values.get("env_args"), changes.get("env_args")
    return values | changes | ({"env_args": old | new} if isinstance(old, dict) and isinstance(new, dict) else {})


def algorithm_name(name: str) -> str:
    if name.lower() not in ALGORITHMS:
        raise unknown("algorithm", name, ALGORITHMS)
    return name.lower()


@dataclass(frozen=True)
class RunConfig:
    algorithm: str
    env: str
    run: RunSettings
    agent: AgentSettings
    given: dict[str, Any] = field(default_factory=dict, compare=False)  # What came from no preset or default.

    @classmethod
    def create(cls, algorithm: str, env: str, preset: str | None = None, **overrides: Any) -> "RunConfig":
        """The defaults, then the preset (by default the tuned one, if there is one), then `overrides`."""
        algorithm = algorithm_name(algorithm)
        values = _preset_values(algorithm, env, preset)
        values.pop("env", None)
        if (named := values.pop("algorithm", algorithm)) != algorithm:
            raise UsageError(f"The preset {preset} is for {named}, not {algorithm}.")
        given = ALGORITHMS[algorithm].with_implied(overrides)
        return replace(cls._from_values(algorithm, env, _overridden(values, given)), given=given)

    @classmethod
    def _from_values(cls, algorithm: str, env: str, values: Mapping[str, Any]) -> "RunConfig":
        run_names, settings = RunSettings.declared(), ALGORITHMS[algorithm]
        for name in values:
            if name not in run_names and name not in settings.declared():
                raise unknown(f"{algorithm} setting", name, [*settings.declared(), *run_names])
        run = RunSettings.from_dict({name: value for name, value in values.items() if name in run_names})
        return cls(
            algorithm,
            env,
            run,
            settings.from_dict({name: value for name, value in values.items() if name not in run_names}),
        )

    @classmethod
    def read(cls, file: Path) -> "RunConfig":
        return cls.parse(_read_text(file), file)

    @classmethod
    def parse(cls, text: str, file: Path) -> "RunConfig":
        """What `to_toml` wrote, in this release or an earlier one. `file` is for errors."""
        values = _parse_toml(text, file)
        if not {"algorithm", "env"} <= values.keys():
            raise UsageError(f"{file} names no algorithm and env, so it is no run's configuration.")
        algorithm = algorithm_name(values.pop("algorithm"))
        return cls._from_values(algorithm, values.pop("env"), values)

    def values(self) -> dict[str, Any]:
        return {"algorithm": self.algorithm, "env": self.env, **self.run.to_dict(), **self.agent.to_dict()}

    def env_arguments(self) -> dict[str, Any]:
        """For `make_env`. A spec forgets the id's module, and knows only wrappers that record their arguments."""
        return {"env_id": self.env, "env_args": self.run.env_args, "wrappers": self.run.wrappers}

    def public_task(self) -> dict[str, Any]:
        """The same, as an export may record it."""
        from tfrl.envs.privacy import public_task  # Gymnasium's import would slow --help.

        return public_task(self.env_arguments())

    def replace(self, **values: Any) -> "RunConfig":
        current = self.run.to_dict() | self.agent.to_dict()
        changed = self._from_values(self.algorithm, self.env, _overridden(current, values))
        return replace(changed, given=self.given | values)

    def continuing(self, stored: "RunConfig") -> "RunConfig":
        """What the same command meant when `stored` was made, if the defaults and presets have changed since."""
        is_older = (stored.algorithm, stored.env) == (self.algorithm, self.env) and (
            stored.agent.revision < self.agent.revision
        )
        return stored.replace(**self.given) if is_older else self

    def to_toml(self) -> str:
        return to_toml({"format_version": FORMAT_VERSION, **self.values()})
