"""Asking an environment what a step would have paid with another goal, by Gymnasium-Robotics' convention."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from tfrl.envs.group import Env
from tfrl.errors import UsageError

# From achieved and desired goals, each [rows, ...], to [rows].
Judge = Callable[[np.ndarray, np.ndarray], np.ndarray]


def _judge(env: Any, name: str, examples: np.ndarray) -> Judge | None:
    if not (env.has_wrapper_attr(name) if hasattr(env, "has_wrapper_attr") else hasattr(env, name)):
        return None
    compute = env.get_wrapper_attr(name) if hasattr(env, "get_wrapper_attr") else getattr(env, name)

    def one_by_one(achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        return np.array([compute(*pair, {}) for pair in zip(achieved, desired)], float).reshape(len(achieved))

    def together(achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        return np.asarray(compute(achieved, desired, [{}] * len(achieved)), float)

    # Some goals are reached here and some are not, so that a function of one pair cannot pass for one of many.
    pairs = examples, np.concatenate([examples[:2], examples[:1:-1]])
    try:
        expected = one_by_one(*pairs)
    except NotImplementedError:
        return None
    except KeyError as error:
        raise UsageError(
            f"hindsight keeps no info, and {name} reads {error} from it. Compute it from the goals."
        ) from None
    with contextlib.suppress(Exception):  # Whatever a function of one pair makes of many.
        if (found := together(*pairs)).shape == expected.shape and np.allclose(found, expected):
            return together
    return one_by_one


def judges(env: Env, examples: np.ndarray) -> tuple[Judge, Judge | None]:
    """`compute_reward` and any `compute_terminated`, for many rows. `examples` are at least four goals."""
    core: Any = env.unwrapped
    if isinstance(core, SyncVectorEnv):
        env = core.envs[0]
    elif isinstance(core, AsyncVectorEnv):
        env = core.env_fns[0]()  # A worker's would cost a round trip for each call.
    if not (rewards := _judge(env, "compute_reward", examples)):
        raise UsageError("hindsight needs the environment to have compute_reward(achieved_goal, desired_goal, info).")
    return rewards, _judge(env, "compute_terminated", examples)
