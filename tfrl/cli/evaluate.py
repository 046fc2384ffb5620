"""Scores a policy on whole episodes. A run is scored by its best policy, a checkpoint by its latest."""

import argparse

from tfrl.cli.arguments import Parser, add_policy_arguments
from tfrl.cli.startup import start_tensorflow
from tfrl.runs.scores import shown


def run(arguments: list[str]) -> None:
    parser = Parser("tfrl evaluate", __doc__)
    add_policy_arguments(parser, episodes=100)
    parser.add_argument("--num-envs", type=int, default=10, help="episodes played together [%(default)s]")
    options = parser.parse(arguments)
    start_tensorflow()
    _evaluate(options)


def _evaluate(options: argparse.Namespace) -> None:
    from tfrl.cli.tasks import chosen_task, play_episodes
    from tfrl.envs.make import scoring_env
    from tfrl.runs.policies import open_policy

    opened = open_policy(options.path, options.agent)
    count = max(1, min(options.num_envs, options.episodes))
    with chosen_task("evaluate", options, opened) as task, scoring_env(**task, count=count) as env:
        result = play_episodes(options, opened, env)
    returns = result.returns
    print(
        f"Mean return {shown(result.mean_return)} over {len(returns)} episodes (deviation {shown(returns.std())}, "
        f"from {shown(returns.min())} to {shown(returns.max())}; mean length {result.lengths.mean():.0f})"
    )
    for name, value in result.metrics.items():
        print(name, shown(value))
