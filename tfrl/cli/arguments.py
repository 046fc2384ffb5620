"""Flags, made from the settings' declarations."""

import argparse
import contextlib
import tomllib
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NoReturn

from tfrl.cli.startup import start_tensorflow
from tfrl.errors import UsageError, unknown
from tfrl.fields import Checked, Kind
from tfrl.runs.algorithms import declared, network_flags, settings_class
from tfrl.runs.settings import COLUMNS, PLACES, RunSettings
from tfrl.settings import ALGORITHMS


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str | None, usage: str | None = None) -> None:
        super().__init__(
            prog,
            usage=usage,
            description=description,
            allow_abbrev=False,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See {self.prog} --help.")

    def parse(self, arguments: Sequence[str]) -> argparse.Namespace:
        options, extra = self.parse_known_intermixed_args(arguments)
        if extra and extra[0].startswith("--"):
            flags = [word.strip("[],") for word in self.format_help().split() if word.lstrip("[").startswith("--")]
            raise unknown("flag", extra[0].partition("=")[0], flags, f"See {self.prog} --help.")
        if extra:
            self.error(f"Unexpected {extra[0]!r}")
        return options


def parse_value(text: str) -> Any:
    """A TOML value; a list where there are commas; else the text itself."""
    with contextlib.suppress(ValueError):
        return int(text) if text.strip("+-").replace("_", "").isdecimal() else float(text)
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    for toml in (text, f"[{text}]") if text.startswith(("[", "{", '"', "'")) else ():
        with contextlib.suppress(tomllib.TOMLDecodeError):
            return tomllib.loads(f"value = {toml}")["value"]
    return [parse_value(part.strip()) for part in text.split(",")] if "," in text else text


def parse_items(texts: Iterable[str]) -> list[Any]:
    values = map(parse_value, texts)
    return [item for value in values for item in (value if isinstance(value, list) else [value])]


def parse_assignments(texts: Iterable[str]) -> dict[str, Any]:
    pairs = [text.partition("=") for text in texts]
    for name, equals, _ in pairs:
        if not equals:
            raise UsageError(f"Expected NAME=VALUE. Received: {name!r}")
    return {name.strip().replace("-", "_"): parse_value(value) for name, _, value in pairs}


def _shown(value: object) -> str:
    return (",".join(map(str, value)) if isinstance(value, tuple | dict) else str(value).lower()) or "none"


def _add_flag(group: Any, name: str, kind: Kind, about: str, default: str) -> None:
    options = f" ({kind.expected})" if kind.is_choice and not kind.is_switch else ""
    how: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "X"}
    if kind.is_switch:
        how = {"action": argparse.BooleanOptionalAction}
    elif not kind.is_collection:
        how = {"metavar": "PATH" if name in PLACES else "X"}
    about = f"{about}{options}{default}".replace("%", "%%")
    try:
        group.add_argument(
            f"--{name.replace('_', '-')}", dest=f"set_{name}", default=argparse.SUPPRESS, help=about, **how
        )
    except argparse.ArgumentError:
        raise UsageError(f"The setting {name} has the name of one of the command's own flags. Rename it.") from None


def _named_algorithms(arguments: Sequence[str]) -> list[str]:
    """A user's own must come first, since MODULE:NAME elsewhere is an environment or a network."""
    first = [name.strip() for argument in arguments[:1] for name in argument.split(",") if argument[:1] != "-"]
    if own := [name for name in first if ":" in name]:
        start_tensorflow()  # Before their modules do, noisily.
    words = {word for argument in arguments for word in argument.lower().split(",")}
    return [*own, *(name for name in ALGORITHMS if name in words)]


def add_setting_flags(parser: Parser, arguments: Sequence[str], common: Collection[str] = ()) -> None:
    """The run's settings, and those of the algorithms that `arguments` name, or else of all.

    The `common` ones are listed among the command's own options, where they are seen first.
    """
    named = _named_algorithms(arguments)
    groups: dict[str, type[Checked]] = {
        "run": RunSettings,
        **{name: settings_class(name) for name in named or ALGORITHMS},
    }
    added = set()
    for title, settings in groups.items():
        group, defaults = parser.add_argument_group(f"{title} settings"), settings()
        for name, (kind, about) in declared(settings).items():
            if name not in added:
                added.add(name)
                # Defaults differ between algorithms, and a preset overrides them.
                default = f" [{_shown(getattr(defaults, name))}]" if title == "run" or len(named) == 1 else ""
                _add_flag(parser if name in common else group, name, kind, about, default)
    group = parser.add_argument_group("your own networks")
    for name, (kind, about) in network_flags().items():
        if name not in added:
            _add_flag(group, name, kind, about, "")


def given_settings(options: argparse.Namespace) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    if hasattr(options, "set_init"):
        start_tensorflow()  # Reading the source's settings would, noisily.
    for key, given in vars(options).items():
        if (name := key.removeprefix("set_")) == key:
            continue
        if name == "env_args":
            settings[name] = parse_assignments(given)
        elif name in (*PLACES, *COLUMNS):  # Names, even if they look like numbers.
            words = [word for text in given for word in text.split(",")] if isinstance(given, list) else given
            settings[name] = "none" if words == ["none"] else words
        elif isinstance(given, list):
            settings[name] = parse_items(given)
        else:
            settings[name] = parse_value(given) if isinstance(given, str) else given
    return settings


def add_task_arguments(parser: Parser, *, required: bool = True, algorithm_help: str = "") -> None:
    count: Any = None if required else "?"
    parser.add_argument("algorithm", nargs=count, help=f"{', '.join(ALGORITHMS)} or MODULE:CLASS{algorithm_help}")
    parser.add_argument("env", nargs="?", help="a Gymnasium id, or MODULE:ID for your own; optional with --data")


def add_agent_argument(parser: Parser) -> None:
    parser.add_argument("--agent", metavar="MODULE:CLASS", help="your own, for a checkpoint that is no run's")


def add_policy_arguments(parser: Parser, episodes: int) -> None:
    parser.add_argument("path", help="a run's folder, a checkpoint, a SavedModel, or a .tflite or .onnx file")
    parser.add_argument("--episodes", type=int, default=episodes, help="[%(default)s]")
    parser.add_argument("--seed", type=int, default=0, help="of the first episode [%(default)s]")
    parser.add_argument("--max-steps", type=int, help="cuts each episode")
    parser.add_argument("--sample", action="store_true", help="draw a stochastic policy's actions")
    parser.add_argument("--env", help="in place of the one that it was trained on; MODULE:ID for your own")
    parser.add_argument("--env-args", nargs="+", action="extend", default=[], metavar="NAME=VALUE")
    parser.add_argument("--wrappers", nargs="*", action="extend", metavar="X", help="in place of the recorded ones")
    add_agent_argument(parser)
