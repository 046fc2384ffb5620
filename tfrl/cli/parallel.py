"""What `sweep` and `tune` share."""

import argparse
import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from tfrl.cli.arguments import Parser, add_setting_flags
from tfrl.cli.startup import start_tensorflow
from tfrl.envs.imports import import_named
from tfrl.errors import UsageError
from tfrl.experiments.jobs import Runner, open_runner
from tfrl.fields import COUNT, checked, optional
from tfrl.runs.config import RunConfig
from tfrl.runs.signals import leaving_on_signals


def add_parallel_arguments(parser: Parser, arguments: list[str]) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="run again with it to continue")
    parser.add_argument("--preset", help="as for train")
    parser.add_argument("--jobs", type=int, help="runs at a time [one a core, as memory allows]")
    parser.add_argument("--ray", metavar="ADDRESS", help="run on this Ray cluster")
    parser.add_argument("--quiet", action="store_true", help="show no progress bar")
    add_setting_flags(parser, arguments)


def _require_names(config: RunConfig) -> None:
    from tfrl.envs.make import find_spec, resolve_wrappers

    if config.env:
        find_spec(config.env)
    for path in filter(None, (config.run.data, config.run.demonstrations)):
        if Path(path).suffix.lower() in (".csv", ".npz") and not Path(path).exists():
            raise UsageError(f"There is no file {path}. Check its name.")
    resolve_wrappers(config.run.wrappers)
    for function in config.networks.values():
        start_tensorflow()
        import_named(function)


@contextlib.contextmanager
def parallel_runner(options: argparse.Namespace, configs: Iterable[RunConfig]) -> Iterator[Runner]:
    for config in () if options.ray else configs:  # A cluster's nodes may have modules that this machine lacks.
        _require_names(config)
    with (
        open_runner(options.ray, checked("--jobs", options.jobs, optional(COUNT))) as runner,
        leaving_on_signals("Stopped. Run the same command again to continue."),
    ):
        yield runner
