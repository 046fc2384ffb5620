"""Scoring a policy on whole episodes. Nothing here imports TensorFlow."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from tfrl.envs import atari, figures, normalizers
from tfrl.envs.describe import env_spec
from tfrl.envs.group import Env, EnvGroup, LocalGroup, group
from tfrl.fields import COUNT, NATURAL, checked, optional
from tfrl.spaces.observations import Observed
from tfrl.spaces.reader import Reader
from tfrl.spaces.rows import State

# Where an environment with no time limit is cut off.
DEFAULT_STEP_LIMIT = 10_000
# From what the environments see and a recurrent policy's state, None at first, to actions and the next state.
Choose = Callable[[Observed, Any], tuple[np.ndarray, Any]]


class Evaluation(NamedTuple):
    returns: np.ndarray
    lengths: np.ndarray
    metrics: dict[str, float]  # `success_rate`, and the means of `log_info`.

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
    choose: Choose, envs: EnvGroup, wanted: int, seed: int, limit: int, keys: Sequence[str]
) -> tuple[np.ndarray, np.ndarray, list[dict[str, float]]]:
    """One episode in each of the first `wanted` environments, so that short episodes get no extra weight."""
    observed, state, infos = envs.reset(seed), None, []
    returns, lengths = np.zeros(envs.count), np.zeros(envs.count, int)
    playing = np.arange(envs.count) < wanted
    left, late = wanted, np.isin(np.arange(envs.count), [] if envs.idle is None else envs.idle)
    for step in range(1, limit + 1 + late.any()):
        actions, state = choose(observed, state)
        observed, rewards, _, ended = envs.step(actions)
        if step == 1 and state is not None:
            state = state * ~late[:, None]
        returns += rewards if left == envs.count else rewards * playing
        if ended is not envs.nowhere:
            rows = ended.nonzero()[0]
            lengths[rows[playing[rows]]] = step
            infos += envs.figures(rows[playing[rows]], keys)
            playing[rows] = False
            if not (left := int(playing.sum())):
                break
            if isinstance(envs, LocalGroup):
                envs.retire(rows)
            else:
                observed = observed.replace(rows, envs.restart(rows))
    lengths[playing] = limit
    infos += envs.figures(playing.nonzero()[0], keys)
    return returns[:wanted], (lengths - (late & ~playing))[:wanted], infos


def evaluate(
    player: Callable[[int], Choose],
    env: Env,
    reader: Reader,
    env_info: State,
    episodes: int,
    seed: int | None,
    max_steps: int | None,
    log_info: Sequence[str],
) -> Evaluation:
    """Plays `episodes` with `player(seed)`. Episode i is reset with `seed + i`, however many environments there are."""
    episodes = checked("episodes", episodes, COUNT)
    seed = checked("seed", seed, optional(NATURAL))
    seed = int(np.random.default_rng().integers(2**30)) if seed is None else seed
    from_logs = bool(env_info.get("from_logs"))
    group(env, reader, fewer_actions=from_logs)  # Refuses what is no environment before it is asked anything.
    limit = step_limit(env) if max_steps is None else checked("max_steps", max_steps, COUNT)
    with atari.raw_rewards(env) as scored, normalizers.switched_off(scored, env_info, training=False):
        envs, choose, keys = group(scored, reader, fewer_actions=from_logs), player(seed), figures.info_keys(log_info)
        rounds = [
            _play_round(choose, envs, min(envs.count, episodes - done), seed + done, limit, keys)
            for done in range(0, episodes, envs.count)
        ]
    returns, lengths, infos = zip(*rounds)
    metrics = figures.means([info for some in infos for info in some], log_info)
    return Evaluation(np.concatenate(returns), np.concatenate(lengths), metrics)
