"""A random player, beside whose score a policy's means something."""

import copy

import numpy as np

from tfrl.agents.agent import Agent
from tfrl.envs.group import Env
from tfrl.spaces.observations import Observed
from tfrl.spaces.reader import Reader
from tfrl.training.evaluation import Evaluation, evaluate


def play_randomly(agent: Agent, env: Env, episodes: int, seed: int, max_steps: int | None) -> Evaluation:
    """Plays legal actions, drawn as the agent's action space draws them."""
    space = copy.deepcopy(agent.action_space)
    space.seed(seed)

    def choose(observed: Observed) -> np.ndarray:
        if observed.masks is None:
            return np.array([space.sample() for _ in observed.leaves[0]])
        # It takes the highest entry of each mask.
        return agent.actions.any_legal(
            len(observed.masks), observed.masks * space.np_random.random(observed.masks.shape)
        )

    return evaluate(choose, env, Reader(agent.observations, agent.actions), agent.env_info, episodes, seed, max_steps)
