"""Shows a policy in a window, or records it."""

import argparse
import os
from pathlib import Path

from tfrl.cli.arguments import Parser, add_policy_arguments
from tfrl.cli.startup import start_tensorflow
from tfrl.errors import UsageError
from tfrl.runs.scores import shown
from tfrl.saving.files import install_file, scratch_folder


def run(arguments: list[str]) -> None:
    parser = Parser("tfrl play", __doc__)
    add_policy_arguments(parser, episodes=1)
    parser.add_argument("--out", type=Path, metavar="FILE", help="a .gif or .mp4 to write, in place of the window")
    options = parser.parse(arguments)
    if options.out and options.out.suffix.lower() not in (".gif", ".mp4"):
        raise UsageError(f"--out must end in .gif or .mp4. Received: {options.out}")
    if options.out:
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # Recording needs no display.
    start_tensorflow()
    _play(options)


def _play(options: argparse.Namespace) -> None:
    from tfrl.cli.tasks import chosen_task, play_episodes
    from tfrl.envs.watch import watched_env
    from tfrl.runs.policies import open_policy

    opened = open_policy(options.path, options.agent)
    with chosen_task("play", options, opened) as task, scratch_folder() as scratch:
        video = options.out and scratch / f"video{options.out.suffix.lower()}"
        with watched_env(**task, video=video) as env:
            result = play_episodes(options, opened, env)
        if video:
            install_file(video, options.out)
    print(f"Mean return {shown(result.mean_return)}" + (f"; wrote {options.out}" if options.out else ""))
