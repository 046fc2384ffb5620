"""Writes what a policy does as a dataset, for --data and --demonstrations."""

import argparse
import os
from pathlib import Path

from tfrl.cli.arguments import Parser, add_policy_arguments
from tfrl.cli.startup import start_tensorflow
from tfrl.errors import UsageError
from tfrl.runs.scores import shown


def run(arguments: list[str]) -> None:
    parser = Parser("tfrl record", __doc__)
    add_policy_arguments(parser, episodes=20)
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="a new .csv or .npz file")
    options = parser.parse(arguments)
    if options.out.suffix.lower() not in (".csv", ".npz"):
        raise UsageError(f"--out must end in .csv or .npz. Received: {options.out}")
    _require_new(options.out)
    start_tensorflow()
    _record(options)


def _require_new(file: Path) -> None:
    if os.path.lexists(file):
        raise UsageError(f"{file} exists. Choose another name.")


def _record(options: argparse.Namespace) -> None:
    from gymnasium.vector import VectorEnv

    from tfrl.cli.tasks import chosen_task, play_episodes
    from tfrl.datasets.record import Recorder
    from tfrl.envs.make import scoring_env
    from tfrl.runs.policies import open_policy

    opened = open_policy(options.path, options.agent)
    with chosen_task("record", options, opened) as task, scoring_env(**task, count=1) as env:
        if isinstance(env, VectorEnv):
            raise UsageError(f"{task['env_id']} comes as a vector environment, and only single ones can be recorded.")
        recorder = Recorder(env)
        result = play_episodes(options, opened, recorder)
    dataset = recorder.dataset()
    _require_new(options.out)  # Playing may have taken long.
    dataset.save(options.out)
    print(
        f"Wrote {len(dataset):,} steps in {len(dataset.lengths):,} episodes to {options.out}; "
        f"mean return {shown(result.mean_return)}"
    )
