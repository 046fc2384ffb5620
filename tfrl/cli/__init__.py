"""The `tfrl` command. Each command's module imports what is heavy only once its arguments are good."""

import importlib
import sys
import traceback
import warnings
from collections.abc import Sequence

import tfrl
from tfrl.cli.arguments import Parser
from tfrl.errors import NOTE_PREFIX, Interrupted, TfrlError, unknown

COMMANDS = {
    "train": "train an agent, or resume a run",
    "evaluate": "score a run, checkpoint or export",
    "play": "watch a policy, or record a GIF or MP4",
    "record": "write a policy's episodes as a dataset",
    "export": "publish a run's policy as the next version",
    "sweep": "train many seeds and settings in parallel",
    "plot": "compare runs, with confidence intervals",
    "tune": "search for good settings",
}


def _dispatch(arguments: list[str]) -> int | None:
    listing = "\n".join(f"  {name:<10}{about}" for name, about in COMMANDS.items())
    parser = Parser("tfrl", f"Deep reinforcement learning for TensorFlow and Keras.\n\ncommands:\n{listing}")
    parser.add_argument("command", help="add --help for its options")
    parser.add_argument("--version", action="version", version=f"tfrl {tfrl.__version__}")
    command = parser.parse_args(arguments[:1] or ["--help"]).command
    if command not in COMMANDS:
        raise unknown("command", command, COMMANDS)
    return importlib.import_module(f"tfrl.cli.{command}").run(arguments[1:])


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"warning: {message}", file=sys.stderr)


def _is_from_environment(error: BaseException) -> bool:
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(module.startswith(("gymnasium.", "tfrl.envs.")) for module in modules)


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return _dispatch(list(sys.argv[1:] if arguments is None else arguments)) or 0
    except Interrupted as error:
        print(error, file=sys.stderr)
        return 128 + error.signal_number
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if isinstance(error, TfrlError) or (isinstance(error, OSError) and not _is_from_environment(error)):
            notes = [note.removeprefix(NOTE_PREFIX) for note in getattr(error, "__notes__", ())]
            print("error:", *f"{error}".split(), *notes, file=sys.stderr)
            return 2 if isinstance(error, ValueError) else 1
        traceback.print_exc()  # From the user's own code, where the traceback is what they need.
        return 1
