"""Settings as TOML: presets, and the config.toml of this release and of earlier ones."""

import os
import tomllib
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import tomli_w

from tfrl.errors import UsageError, unknown
from tfrl.math.schedules import Linear
from tfrl.settings import ALGORITHMS, REVISION_1

FORMAT_VERSION = 5
_PRESETS = ("tuned", "article", "defaults")
# What formats 1 and 2 meant where they were silent.
_BEFORE_FORMAT_3 = {"rematch_episodes": 0, "stop_score": None}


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


def read_text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{file} is not UTF-8 text. Save it as UTF-8.") from error


def parse_toml(text: str, file: Path) -> dict[str, Any]:
    """The values, with today's meaning. `first_format` is the format version that they were first written in."""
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
    return {"first_format": version} | (_BEFORE_FORMAT_3 if version < 3 else {}) | values


def _read_preset(file: Path) -> dict[str, Any]:
    return {name: value for name, value in parse_toml(read_text(file), file).items() if name != "first_format"}


def is_file_name(preset: str | None) -> bool:
    return preset is not None and (preset.lower().endswith(".toml") or os.sep in preset)


def preset_values(algorithm: str, env: str, preset: str | None) -> dict[str, Any]:
    if preset and is_file_name(preset):
        return _read_preset(Path(preset))
    name = (preset or "tuned").lower()
    if name not in _PRESETS:
        raise unknown("preset", name, _PRESETS, "Use tuned, article, defaults or a file that ends in .toml.")
    # One preset serves a whole namespace, such as ALE.
    family = env.rpartition(":")[2].partition("/")[0]
    folder = Path(str(resources.files("tfrl.presets")))
    available = {file.name.split(".")[1]: file for file in sorted(folder.glob(f"{algorithm}.*.{name}.toml"))}
    if family in available:
        return _read_preset(available[family])
    if preset and name != "defaults":
        raise UsageError(
            f"There is no {name} preset for {algorithm} on {env}. "
            f"There is one for: {', '.join(available) or 'nothing'}."
        )
    return {}
