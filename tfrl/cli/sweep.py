"""Trains several seeds, algorithms or settings in parallel, and writes summary.json.

tfrl sweep dqn CartPole-v1 --seeds 5 --out runs/seeds
tfrl sweep dqn,ppo CartPole-v1 --vary gamma=0.98,0.99 --steps 30000 --out runs/compare
"""

import argparse
import itertools
from typing import Any

from tfrl.cli.arguments import Parser, add_task_arguments, given_settings, parse_assignments
from tfrl.cli.parallel import add_parallel_arguments, parallel_runner
from tfrl.errors import UsageError
from tfrl.fields import COUNT, checked
from tfrl.runs.config import RunConfig
from tfrl.runs.scores import shown


def _groups(options: argparse.Namespace, settings: dict[str, Any]) -> dict[str, RunConfig]:
    varied = {
        name: values if isinstance(values, list) else [values]
        for name, values in parse_assignments(options.vary).items()
    }
    if "seed" in varied:
        raise UsageError("Seeds are not varied with --vary. Use --seeds N, and --seed for the first.")
    groups = {}
    for algorithm, *values in itertools.product(options.algorithm.split(","), *varied.values()):
        chosen = dict(zip(varied, values))
        config = RunConfig.create(algorithm.strip(), options.env, **{"preset": options.preset} | settings | chosen)
        groups[" ".join([config.algorithm, *(f"{name}={value}" for name, value in chosen.items())])] = config
    return groups


def run(arguments: list[str]) -> int:
    parser = Parser("tfrl sweep", __doc__)
    add_task_arguments(parser, algorithm_help="; or several, with commas")
    parser.add_argument("--seeds", type=int, default=5, help="how many, from --seed or 0 [%(default)s]")
    parser.add_argument(
        "--vary",
        action="append",
        default=[],
        metavar="NAME=A,B",
        help="compares a setting's values, or presets",
    )
    add_parallel_arguments(parser, arguments)
    options = parser.parse(arguments)
    groups = _groups(options, given_settings(options))
    first = next(iter(groups.values())).agent.seed or 0
    seeds = range(first, first + checked("--seeds", options.seeds, COUNT))
    from tfrl.experiments.statistics import describe
    from tfrl.experiments.sweep import sweep

    with parallel_runner(options, groups.values()) as runner:
        summary = sweep(groups, seeds, options.out, runner, verbose=not options.quiet)
    for name, group in summary["groups"].items():
        print(f"{name}: {describe(group)}; {group['solved']} of {len(seeds)} solved")
        for one in group["runs"]:
            outcome = (
                f"failed: {one['error']}"
                if "error" in one
                else f"{shown(one['score'])} after {one['steps']:,} steps and {one['seconds']:.1f} s"
            )
            print(f"  seed {one['seed']}: {outcome}")
    print(f"The summary is in {options.out / 'summary.json'}")
    return int(any(group["failed"] for group in summary["groups"].values()))
