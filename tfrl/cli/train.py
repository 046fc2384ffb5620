"""Trains an agent, exports its best policy and scores the export.

  tfrl train dqn CartPole-v1
  tfrl train sac Pendulum-v1 --max-minutes 5 --out runs/first
  tfrl train iql --data logs.csv
  tfrl train --resume runs/first --steps 50000

A first run needs none of the settings further down. Name an algorithm before --help to see only its own.
"""

import time
from typing import Any

from tfrl.cli.arguments import Parser, add_setting_flags, add_task_arguments, given_settings
from tfrl.cli.report import closing_lines
from tfrl.cli.startup import start_tensorflow
from tfrl.errors import UsageError
from tfrl.runs.config import RunConfig
from tfrl.runs.folder import RunFolder
from tfrl.runs.settings import RunSettings


def run(arguments: list[str]) -> None:
    parser = Parser("tfrl train", __doc__, "%(prog)s ALGORITHM [ENV] [options]")
    add_task_arguments(parser, required=False)
    parser.add_argument("--preset", help="tuned (the default where there is one), article, defaults or FILE.toml")
    parser.add_argument("--out", metavar="DIR", help="the run's folder [a new one under runs/]")
    parser.add_argument("--resume", metavar="DIR", help="continue this run; --steps is then its total")
    parser.add_argument("--quiet", action="store_true", help="show no progress bar")
    add_setting_flags(parser, arguments, common=("steps", "max_minutes", "data", "seed"))
    options = parser.parse(arguments)
    settings = given_settings(options)
    common: dict[str, Any] = {"verbose": int(not options.quiet), "started": time.time()}

    if options.resume:
        if options.algorithm or options.preset or options.out or settings.keys() - RunSettings.declared().keys():
            raise UsageError(
                "--resume takes the agent and folder from the run. Give only run settings, such as --steps."
            )
        RunFolder(options.resume).config(importing=False).replace(**settings)
        start_tensorflow()
        from tfrl.runs.train import resume

        folder = resume(options.resume, **common, **settings)
    else:
        if not options.algorithm:
            parser.error("Name an algorithm and an environment, as in: dqn CartPole-v1")
        config = RunConfig.create(options.algorithm, options.env, options.preset, **settings)
        if options.out:
            RunFolder(options.out).require_empty()
        start_tensorflow()
        from tfrl.runs.train import train

        folder = train(config, options.out, **common)
    print(*closing_lines(folder), sep="\n")
