"""Searches for settings, confirms the winner on fresh seeds, and writes best.toml for --preset.

  tfrl tune dqn CartPole-v1 --trials 20 --steps 15000 --out runs/search

A setting given as a flag is held fixed.
"""

from tfrl.cli.arguments import Parser, add_task_arguments, given_settings
from tfrl.cli.parallel import add_parallel_arguments, parallel_runner
from tfrl.fields import COUNT, checked
from tfrl.runs.config import RunConfig
from tfrl.runs.scores import shown


def run(arguments: list[str]) -> None:
    parser = Parser("tfrl tune", __doc__)
    add_task_arguments(parser)
    parser.add_argument("--trials", type=int, default=20, help="the search's total [%(default)s]")
    parser.add_argument("--confirm-seeds", type=int, default=3, help="fresh seeds for the winner [%(default)s]")
    add_parallel_arguments(parser, arguments)
    options = parser.parse(arguments)
    settings = given_settings(options)
    base = RunConfig.create(options.algorithm, options.env, options.preset, **settings)
    counts = (
        checked("--trials", options.trials, COUNT),
        checked("--confirm-seeds", options.confirm_seeds, COUNT),
    )
    from tfrl.experiments.tune import tune

    with parallel_runner(options, [base]) as runner:
        found = tune(base, settings, *counts, options.out, runner, verbose=not options.quiet)
    print(f"Trials: {found['complete']} complete, {found['pruned']} pruned, {found['failed']} failed")
    print(f"Trial {found['winner']} won with {found['choices']}")
    print(
        f"On fresh seeds its curve averages {shown(found['winner_score'])}, "
        f"and the starting settings' {shown(found['start_score'])}"
    )
    print(f"Wrote {'the winner' if found['confirmed'] else 'the starting settings'} to {options.out / 'best.toml'}")
