"""A run's configuration: presets, flags and config.toml all become one `RunConfig`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tfrl.errors import UsageError, unknown
from tfrl.fields import TEXT, checked, optional
from tfrl.runs import algorithms
from tfrl.runs.checks import require_fitting
from tfrl.runs.presets import FORMAT_VERSION, is_file_name, parse_toml, preset_values, read_text, to_toml
from tfrl.runs.settings import OPEN_BUDGETS, RETURN, RunSettings
from tfrl.saving.versions import latest
from tfrl.settings import ALGORITHMS, AgentSettings, OfflineSettings

_IN_UNITS_OF_SCORE = ("stop_score", "target_score", "lower_is_better")


def _offline_budget(algorithm: str) -> dict[str, Any]:
    if not issubclass(algorithms.settings_class(algorithm), OfflineSettings):
        return {}
    imitates = algorithms.imitates(algorithm)
    return {"max_steps": 20_000, "epoch_steps": 1_000} if imitates else {"max_steps": 30_000, "epoch_steps": 2_500}


def _source_settings(init: Any, settings: type[AgentSettings]) -> dict[str, Any]:
    """What a run takes from the policy that it starts from."""
    if not (init := checked("init", init, optional(TEXT))):
        return {}
    from tfrl.saving.sources import network_settings  # It imports TensorFlow.

    source = latest(Path(init))
    shape = {name: value for name, value in network_settings(source).items() if name in settings.declared()}
    return shape | {"init": str(source)}


def _overridden(values: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Changing one of the environment's arguments keeps the others. A new budget replaces `steps`.

    A new `score_by` drops what was said about the old score.
    """
    if any(changes.get(name) not in (None, "none") for name in OPEN_BUDGETS):
        values = values | {"steps": None}
    if changes.get("score_by") not in (None, values.get("score_by", RETURN)):
        values = {name: value for name, value in values.items() if name not in _IN_UNITS_OF_SCORE}
    old, new = values.get("env_args"), changes.get("env_args")
    return values | changes | ({"env_args": old | new} if isinstance(old, dict) and isinstance(new, dict) else {})


@dataclass(frozen=True)
class RunConfig:
    algorithm: str
    env: str | None  # None where there are only logs.
    run: RunSettings
    agent: AgentSettings
    networks: dict[str, str]  # MODULE:FUNCTION, by the name of the constructor's argument.
    given: dict[str, Any] = field(default_factory=dict, compare=False)  # What came from flags and the user's preset.
    first_format: int = field(default=FORMAT_VERSION, compare=False)  # Of the release whose defaults it has.

    @classmethod
    def create(cls, algorithm: str, env: str | None, preset: str | None = None, **overrides: Any) -> RunConfig:
        """The defaults, then the preset (by default the tuned one, if there is one), then `overrides`.

        The settings that shape the networks of `init` come just before the preset or the overrides that name it.
        """
        algorithm = algorithms.algorithm_name(algorithm)
        settings = algorithms.settings_class(algorithm)
        values = preset_values(algorithm, env or "", preset)
        values.pop("env", None)
        if (named := values.pop("algorithm", algorithm)) != algorithm:
            raise UsageError(f"The preset {preset} is for {named}, not {algorithm}.")
        given = settings.with_implied(overrides)
        source = _source_settings(given.get("init", values.get("init")), settings)
        values = _overridden(values | source if "init" in given else source | values, given)
        if source:
            values["init"] = source["init"]
        config = cls._from_values(algorithm, env, settings, _offline_budget(algorithm) | values)
        config.require_fitting()
        return replace(config, given=values if is_file_name(preset) else given)

    @classmethod
    def _from_values(
        cls, algorithm: str, env: str | None, settings: type[AgentSettings], values: Mapping[str, Any]
    ) -> RunConfig:
        run_names, kinds = RunSettings.declared(), algorithms.declared(settings)
        if shared := sorted(run_names.keys() & kinds.keys()):
            raise UsageError(f"{shared[0]} is a setting of runs. Give that of {algorithm} another name.")
        run, agent, networks = {}, {}, {}
        for name, value in values.items():
            if name in run_names:
                run[name] = value
            elif name in kinds:
                agent[name] = checked(name, value, kinds[name][0])
            elif not algorithms.is_network(name):
                raise unknown(f"{algorithm} setting", name, [*kinds, *run_names])
            elif function := checked(name, value, optional(algorithms.FUNCTION)):
                networks[name] = function
        return cls(algorithm, env, RunSettings.from_dict(run), settings.from_dict(agent), networks)

    @classmethod
    def read(cls, file: Path, importing: bool | str = True) -> RunConfig:
        return cls.parse(read_text(file), file, importing)

    @classmethod
    def parse(cls, text: str, file: Path, importing: bool | str = True) -> RunConfig:
        """What `to_toml` wrote, in this release or an earlier one. `file` is for errors.

        `importing` says whether a user's own agent may be imported, or names the only one that may. The settings of one
        that is not stay unchecked.
        """
        values = parse_toml(text, file)
        if not {"algorithm", "env"} <= values.keys():
            raise UsageError(f"{file} names no algorithm and env, so it is no run's configuration.")
        algorithm = algorithms.algorithm_name(values.pop("algorithm"))
        env, first_format = checked("env", values.pop("env"), optional(TEXT)), values.pop("first_format")
        if importing in (True, algorithm) or algorithm in ALGORITHMS:
            settings = algorithms.settings_class(algorithm)
        else:
            settings = algorithms.unchecked_settings(name for name in values if name not in RunSettings.declared())
        return replace(cls._from_values(algorithm, env, settings, values), first_format=first_format)

    def require_fitting(self) -> None:
        require_fitting(self.algorithm, self.env, self.run, self.agent)

    def require_source_outside(self, folder: Path) -> None:
        if self.run.init and folder.resolve().is_relative_to(Path(self.run.init).resolve()):
            raise UsageError(f"{folder} is inside {self.run.init}, which --init only reads. Choose another folder.")

    @property
    def measure(self) -> str:
        """The figure that scores the run."""
        return self.run.score_by if self.env else "action_agreement"

    @property
    def can_choose(self) -> bool:
        """Whether `measure` says which of two policies is better. Only an imitator is meant to agree with the logs."""
        return bool(self.env) or algorithms.imitates(self.algorithm)

    @property
    def task_name(self) -> str:
        return self.env or Path(self.run.data or "").name

    def _settings(self) -> dict[str, Any]:
        return self.run.to_dict() | self.agent.to_dict() | self.networks

    def values(self) -> dict[str, Any]:
        return {"algorithm": self.algorithm, "env": self.env, **self._settings()}

    def env_arguments(self) -> dict[str, Any]:
        """For `make_env`. A spec forgets the id's module, and knows only wrappers that record their arguments."""
        return {"env_id": self.env, "env_args": self.run.env_args, "wrappers": self.run.wrappers}

    def public_task(self) -> dict[str, Any]:
        """The same, as an export may record it."""
        from tfrl.envs.privacy import public_task  # Gymnasium's import would slow --help.

        return public_task(self.env_arguments())

    def replace(self, **values: Any) -> RunConfig:
        changed = self._from_values(self.algorithm, self.env, type(self.agent), _overridden(self._settings(), values))
        return replace(changed, given=self.given | values, first_format=self.first_format)

    def continuing(self, stored: RunConfig) -> RunConfig:
        """What the same command meant when `stored` was made, if the defaults and presets have changed since."""
        is_older = stored.first_format < self.first_format or stored.agent.revision < self.agent.revision
        is_alike = (stored.algorithm, stored.env) == (self.algorithm, self.env)
        return stored.replace(**self.given) if is_alike and is_older else self

    def to_toml(self) -> str:
        origin = {"first_format": self.first_format} if self.first_format < FORMAT_VERSION else {}
        return to_toml({"format_version": FORMAT_VERSION, **origin, **self.values()})
