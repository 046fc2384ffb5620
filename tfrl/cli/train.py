"""Trains an agent, exports its best policy and scores the export.

  tfrl train dqn CartPole-v1
  tfrl train ddpg Pendulum-v1 --preset article --seed 1 --out runs/first
  tfrl train --resume runs/first --steps 50000

Name an algorithm before --help to see its own settings and their defaults.
"""

import time
from typing import Any

from tfrl.cli.arguments import Parser, add_setting_flags, add_task_arguments, given_settings
from tfrl.cli.startup import start_tensorflow
from tfrl.errors import UsageError
from tfrl.runs.config import RunConfig, RunSettings
from tfrl.runs.folder import RunFolder


def run(arguments: list[str]) -> None:
    parser = Parser("tfrl train", __doc__)
    add_task_arguments(parser, required=False)
    parser.add_argument("--preset", help="tuned (the default where there is one), article, defaults or FILE.toml")
    parser.add_argument("--out", metavar="DIR", help="the run's folder [a new one under runs/]")
    parser.add_argument("--resume", metavar="DIR", help="continue this run; --steps is then its total")
    parser.add_argument("--quiet", action="store_true", help="show no progress bar")
    add_setting_flags(parser, arguments)
    options = parser.parse(arguments)
    settings = given_settings(options)
    common: dict[str, Any] = {"verbose": int(not options.quiet), "started": time.time()}

    if options.resume:
        if options.algorithm or options.preset or options.out or settings.keys() - RunSettings.declared().keys():
            raise UsageError(
                "--resume takes the agent and folder from the run. Give only run settings, such as --steps."
            )
        RunFolder(options.resume).config().replace(**settings)
        start_tensorflow()
        from tfrl.runs.train import resume

        folder = resume(options.resume, **common, **settings)
    else:
        if not options.env:
            parser.error("Name an algorithm and an environment, as in: dqn CartPole-v1")
        config = RunConfig.create(options.algorithm, options.env, options.preset, **settings)
        if options.out:
            RunFolder(options.out).require_empty()
        start_tensorflow()
        from tfrl.runs.train import train

        folder = train(config, options.out, **common)
    _report(folder)


def _report(folder: RunFolder) -> None:
    result = folder.result() or {}
    verdict = (
        ""
        if result["target_score"] is None
        else f" ({'solved' if result['solved'] else 'not solved'}: the target is {result['target_score']:g})"
    )
    print(f"Mean return {result['mean_return']:.1f} over {result['test_episodes']} fresh episodes{verdict}")
    print(f"Trained for {result['steps']:,} steps in {result['seconds']:.1f} s")
    print(f"Results are in {folder.path}, and the policy in {folder.savedmodel}")
