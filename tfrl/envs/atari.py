"""Atari games through ALE's own vector environment."""

import contextlib
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper

from tfrl.errors import UsageError, import_extra

# Where ALE ends a game: 108,000 frames, at most one step each.
LONGEST_GAME = 108_000
# The arguments with which ALE's vector environment gives the raw scores of whole games.
WHOLE_GAMES = {"reward_clipping": False, "episodic_life": False, "life_loss_info": False}
_LIFE_SWITCH = "terminal_on_life_loss"  # Of Gymnasium's AtariPreprocessing.


def register_games(env_id: str) -> None:
    """Importing ale_py registers them."""
    ale = import_extra("ale_py", f"The environment {env_id} (if it is an Atari game)", "atari")
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Warning)


def is_game(env: gymnasium.Env | VectorEnv) -> bool:
    return any(base.__module__.startswith("ale_py") for base in type(env.unwrapped).__mro__)


def is_stacked(env: gymnasium.Env | VectorEnv) -> bool:
    return is_game(env) and isinstance(env, VectorEnv)


def clips_rewards(env: gymnasium.Env | VectorEnv) -> bool:
    """ALE's vector environment clips by default. Only one from `make_vec` records what it was told."""
    spec = env.unwrapped.spec
    return is_stacked(env) and spec is not None and spec.kwargs.get("reward_clipping", True)


class _Witness(VectorWrapper):
    """Tells from play what a bare AtariVectorEnv does not say: whether its scores may be clipped, or of one life."""

    _largest_reward, _ended_early = 0.0, False

    @property
    def doubtful(self) -> bool:
        return self._largest_reward == 1 or self._ended_early

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observations, info = self.env.reset(seed=seed, options=options)
        self._lives = info["lives"].copy()
        return observations, info

    def step(self, actions: np.ndarray) -> Any:
        _, rewards, terminated, _, info = outcome = self.env.step(actions)
        self._largest_reward = max(self._largest_reward, np.abs(rewards).max())
        self._ended_early |= bool(np.any(terminated & (self._lives > 1)))
        self._lives = info["lives"].copy()
        return outcome


@contextlib.contextmanager
def _ignoring_lives(env: gymnasium.Env | VectorEnv) -> Iterator[None]:
    with contextlib.ExitStack() as restore:
        vector: Any = env.unwrapped
        if isinstance(env, gymnasium.Env):
            if env.has_wrapper_attr(_LIFE_SWITCH):
                restore.callback(env.set_wrapper_attr, _LIFE_SWITCH, env.get_wrapper_attr(_LIFE_SWITCH))
                env.set_wrapper_attr(_LIFE_SWITCH, False)
        elif hasattr(vector, "call") and all(vector.call("has_wrapper_attr", _LIFE_SWITCH)):
            restore.callback(vector.set_attr, _LIFE_SWITCH, vector.get_attr(_LIFE_SWITCH))
            vector.set_attr(_LIFE_SWITCH, False)
        yield


@contextlib.contextmanager
def raw_rewards(env: Any) -> Iterator[Any]:
    """`env`, or a stand-in for it, in which an episode is a whole game and its return the raw score."""
    spec = env.unwrapped.spec
    if not is_stacked(env):
        with _ignoring_lives(env):
            yield env
    elif spec is None:
        yield (witness := _Witness(env))
        if witness.doubtful:
            raise UsageError(
                "A bare AtariVectorEnv does not say whether it clips rewards or ends at a lost life, and this one "
                "may, so it gives no scores. Make it with tfrl.make_env or gymnasium.make_vec."
            )
    elif not clips_rewards(env) and not any(map(spec.kwargs.get, WHOLE_GAMES)):
        yield env
    elif env is not env.unwrapped:
        raise UsageError(
            "This environment clips rewards or ends at a lost life, so it gives no scores. Make it with "
            f"{', '.join(f'{name}=False' for name in WHOLE_GAMES)}."
        )
    else:
        with contextlib.closing(gymnasium.make_vec(spec, env.num_envs, **WHOLE_GAMES)) as twin:  # type: ignore[arg-type]
            yield twin


class LifeLoss(VectorWrapper):
    """Sets `info["life_lost"]`, at which learning stops bootstrapping. The game and its score go on."""

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observations, info = self.env.reset(seed=seed, options=options)
        self._lives = info["lives"].copy()
        return observations, info

    def step(self, actions: np.ndarray) -> Any:
        *outcome, info = self.env.step(actions)
        lost, self._lives = info["lives"] < self._lives, info["lives"].copy()
        return (*outcome, {**info, "life_lost": lost})


def make_stacked_games(env_id: str, count: int, arguments: dict[str, Any]) -> VectorEnv:
    """`count` games that give uint8 (4, 84, 84) stacks and raw rewards, with the id's sticky actions."""
    arguments = {"reward_clipping": False} | arguments
    env = gymnasium.make_vec(env_id, count, vectorization_mode="vector_entry_point", **arguments)
    env.metadata = dict(env.metadata)  # ALE writes its autoreset mode into a table that all its instances share.
    return env


def describe_stacks(arguments: dict[str, Any]) -> str:
    """What a client of an exported policy must do to its frames."""
    return (
        "Observations are stacks as ale_py's AtariVectorEnv gives them: grey frames, maximum of the last two, "
        f"resized to {arguments.get('img_height', 84)}x{arguments.get('img_width', 84)}, the latest "
        f"{arguments.get('stack_num', 4)} first to last along axis 1, zeros before a game's start; each action "
        f"repeats for {arguments.get('frameskip', 4)} frames."
    )
