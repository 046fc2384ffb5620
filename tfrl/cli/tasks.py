"""The environment in which `evaluate`, `play` and `record` run a policy, which may be a stranger's."""

import argparse
import contextlib
import json
import shlex
from collections.abc import Iterator
from typing import Any

from tfrl.cli.arguments import parse_assignments, parse_items
from tfrl.envs.group import Env
from tfrl.envs.imports import Wrapping, importing_nothing_from, is_trusted, wrapper_name
from tfrl.envs.privacy import WITHHELD
from tfrl.errors import UsageError
from tfrl.fields import TABLE, TEXT, WRAPPER, checked, optional, sequence
from tfrl.runs.policies import Opened
from tfrl.training.evaluation import Evaluation

# These change nothing that a policy sees or scores, and one writes files where it is told.
_ONLOOKERS = ("RecordVideo", "HumanRendering", "RenderCollection", "RecordEpisodeStatistics")


def _is_onlooker(wrapper: Wrapping) -> bool:
    return is_trusted(wrapper_name(wrapper)) and wrapper_name(wrapper).endswith(_ONLOOKERS)


def _wrapper_flag(wrapper: Wrapping) -> str:
    """`wrapper` as it is typed, with dots for what was left out."""
    if isinstance(wrapper, str) or wrapper.keys() == {"name"}:
        return wrapper_name(wrapper)
    given = [f"{name}={json.dumps(value)}" for name, value in wrapper.items() if name != WITHHELD and value is not None]
    return "{" + ", ".join([*given, *(f"{name}=..." for name in wrapper.get(WITHHELD, ()))]) + "}"


def _task(command: str, options: argparse.Namespace, opened: Opened) -> dict[str, Any]:
    """The recorded environment, as the flags change it. All that has to be asked for is asked for at once."""
    record = opened.run.config(importing=False).env_arguments() if opened.run else opened.record
    recorded_id = checked("The recorded env_id", record.get("env_id"), optional(TEXT))
    if not (env_id := options.env or recorded_id):
        raise UsageError(f"{options.path} does not record its environment. Name it with --env.")
    if env_id.rpartition(":")[2] != str(recorded_id).rpartition(":")[2]:
        record = {**record, "env_args": {}, WITHHELD: []}
    arguments = checked("The recorded env_args", record.get("env_args", {}), TABLE)
    arguments |= parse_assignments(options.env_args)
    listed = record.get("wrappers", []) if options.wrappers is None else parse_items(options.wrappers)
    wrappers = [one for one in checked("wrappers", listed, sequence(WRAPPER)) if not _is_onlooker(one)]

    reasons, flags = [], ["--env", env_id] if options.env else []
    module = env_id.rpartition(":")[0]
    if module and not (opened.run or options.env or is_trusted(module)):
        reasons.append(f"It names the module {module!r}, which tfrl imports only if you trust and name it.")
        flags = ["--env", env_id]
    if missing := [name for name in record.get(WITHHELD, ()) if name not in arguments]:
        reasons.append(f"It does not record the value of {', '.join(missing)}.")
    if missing or options.env_args:
        flags += ["--env-args", *(f"{name}=..." for name in [*parse_assignments(options.env_args), *missing])]
    if not opened.run and options.wrappers is None:
        if foreign := [name for name in map(wrapper_name, wrappers) if not is_trusted(name)]:
            reasons.append(f"It names the wrapper {foreign[0]!r}, which tfrl imports only if you trust and name it.")
        if partial := [wrapper_name(one) for one in wrappers if isinstance(one, dict) and one.get(WITHHELD)]:
            reasons.append(f"It does not record all the arguments of {partial[0]!r}.")
        if foreign or partial:
            flags = [*(flags if "--env" in flags else ["--env", env_id, *flags]), "--wrappers"]
            flags += map(_wrapper_flag, wrappers)
    if reasons:
        retry = shlex.join(["tfrl", command, options.path, *flags])
        raise UsageError(f"Cannot make the environment of {options.path}. {' '.join(reasons)} Run: {retry}")
    return {"env_id": env_id, "env_args": arguments, "wrappers": wrappers}


def play_episodes(options: argparse.Namespace, opened: Opened, env: Env) -> Evaluation:
    policy = opened.policy
    return policy.evaluate(env, options.episodes, seed=options.seed, max_steps=options.max_steps, sample=options.sample)


@contextlib.contextmanager
def chosen_task(command: str, options: argparse.Namespace, opened: Opened) -> Iterator[dict[str, Any]]:
    """Gives `env_id`, `env_args` and `wrappers`, to be used inside the block."""
    with importing_nothing_from(opened.run.path) if opened.run else contextlib.nullcontext():
        yield _task(command, options, opened)
