"""Scoring a policy on whole episodes. Nothing here imports TensorFlow."""

from collections.abc import Callable
from typing import NamedTuple

import gymnasium
import numpy as np

from tfrl.envs import atari, normalizers
from tfrl.envs.describe import env_spec
from tfrl.envs.group import Env, EnvGroup, LocalGroup, group
from tfrl.fields import COUNT, NATURAL, checked, optional
from tfrl.spaces.observations import Observed
from tfrl.spaces.reader import Reader
from tfrl.spaces.rows import State

# Where an environment with no time limit is cut off.
DEFAULT_STEP_LIMIT = 10_000


class Evaluation(NamedTuple):
    returns: np.ndarray
    lengths: np.ndarray

    @property
    def mean_return(self) -> float:
        return float(self.returns.mean())


def step_limit(env: Env) -> int:
    """The environment's own time limit, or else the default."""
    if isinstance(env.unwrapped, gymnasium.vector.SyncVectorEnv):
        env = env.unwrapped.envs[0]
    if atari.is_game(env):
        return atari.LONGEST_GAME
    if isinstance(env, gymnasium.Env) and env.has_wrapper_attr("_max_episode_steps"):
        return int(env.get_wrapper_attr("_max_episode_steps"))  # A TimeLimit with no spec says it nowhere else.
    return getattr(env_spec(env), "max_episode_steps", None) or DEFAULT_STEP_LIMIT


def _play_round(
    choose: Callable[[Observed], np.ndarray], envs: EnvGroup, wanted: int, seed: int, limit: int
) -> Evaluation:
    """One episode in each of the first `wanted` environments, so that short episodes get no extra weight."""
    observed = envs.reset(seed)
    returns, lengths = np.zeros(envs.count), np.zeros(envs.count, int)
    playing = np.arange(envs.count) < wanted
    left, late = wanted, np.isin(np.arange(envs.count), [] if envs.idle is None else envs.idle)
    for step in range(1, limit + 1 + late.any()):
        observed, rewards, _, ended = envs.step(choose(observed))
        returns += rewards if left == envs.count else rewards * playing
        if ended is not envs.nowhere:
            rows = ended.nonzero()[0]
            lengths[rows[playing[rows]]] = step
            playing[rows] = False
            if not (left := int(playing.sum())):
                break
            if isinstance(envs, LocalGroup):
                envs.retire(rows)
            else:
                observed = observed.replace(rows, envs.restart(rows))
    lengths[playing] = limit
    return Evaluation(returns[:wanted], (lengths - (late & ~playing))[:wanted])


def evaluate(
    choose: Callable[[Observed], np.ndarray],
    env: Env,
    reader: Reader,
    env_info: State,
    episodes: int,
    seed: int | None,
    max_steps: int | None,
) -> Evaluation:
    """Plays `episodes` with `choose`. Episode i is reset with `seed + i`, however many environments there are."""
    episodes = checked("episodes", episodes, COUNT)
    seed = checked("seed", seed, optional(NATURAL))
    seed = int(np.random.default_rng().integers(2**30)) if seed is None else seed
    group(env, reader)  # Refuses what is no environment before anything asks it questions.
    limit = step_limit(env) if max_steps is None else checked("max_steps", max_steps, COUNT)
    with atari.raw_rewards(env) as scored, normalizers.switched_off(scored, env_info, training=False):
        envs = group(scored, reader)
        rounds = [
            _play_round(choose, envs, min(envs.count, episodes - done), seed + done, limit)
            for done in range(0, episodes, envs.count)
        ]
    return Evaluation(*map(np.concatenate, zip(*rounds)))
