"""Atari games through ALE's own vector environment."""

import contextlib
from collections.abc import Iterator
from typing import Any

import gymnasium

from tfrl.errors import UsageError, import_extra

# Where ALE ends a game: 108,000 frames, at most one step each.
LONGEST_GAME = 108_000


def register_games(env_id: str) -> None:
    """Importing ale_py registers them."""
    ale = import_extra("ale_py", f"The environment {env_id} (if it is an Atari game)", "atari")
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Warning)


def is_game(env: Any) -> bool:
    return type(env.unwrapped).__module__.startswith("ale_py")


def is_stacked(env: Any) -> bool:
    return is_game(env) and isinstance(env, gymnasium.vector.VectorEnv)


def clips_rewards(env: Any) -> bool:
    """ALE's vector environment clips by default. Only one from `make_vec` records what it was told."""
    spec = env.unwrapped.spec
    return is_stacked(env) and spec is not None and spec.kwargs.get("reward_clipping", True)


@contextlib.contextmanager
def raw_rewards(env: Any) -> Iterator[Any]:
    """`env`, or its twin with raw rewards if it is a game that clips them."""
    if not clips_rewards(env):
        yield env
    elif env is not env.unwrapped:
        raise UsageError("This environment clips rewards, so it gives no scores. Make it with reward_clipping=False.")
    else:
        with contextlib.closing(gymnasium.make_vec(env.spec, env.num_envs, reward_clipping=False)) as twin:
            yield twin


class LifeLoss(gymnasium.vector.VectorWrapper):
    """Sets `info["life_lost"]`, at which learning stops bootstrapping. The game and its score go on."""

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        observations, info = self.env.reset(seed=seed, options=options)
        self._lives = info["lives"].copy()
        return observations, info

    def step(self, actions: Any) -> Any:
        *outcome, info = self.env.step(actions)
        lost, self._lives = info["lives"] < self._lives, info["lives"].copy()
        return (*outcome, {**info, "life_lost": lost})


def make_stacked_games(env_id: str, count: int, arguments: dict[str, Any]) -> Any:
    """`count` games that give uint8 (4, 84, 84) stacks and raw rewards, with the id's sticky actions."""
    # Same-step mode wastes no step after an ending, and keeps the final frames.
    defaults: dict[str, Any] = {"reward_clipping": False, "autoreset_mode": "SameStep"}
    return gymnasium.make_vec(env_id, count, vectorization_mode="vector_entry_point", **defaults | arguments)


def describe_stacks(arguments: dict[str, Any]) -> str:
    """What a client of an exported policy must do to its frames."""
    return (
        "Observations are stacks as ale_py's AtariVectorEnv gives them: grey frames, maximum of the last two, "
        f"resized to {arguments.get('img_height', 84)}x{arguments.get('img_width', 84)}, the latest "
        f"{arguments.get('stack_num', 4)} first to last along axis 1, zeros before a game's start; each action "
        f"repeats for {arguments.get('frameskip', 4)} frames."
    )
