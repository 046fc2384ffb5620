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
    layout, space = agent.actions, copy.deepcopy(agent.action_space)
    space.seed(seed)
    draws = np.random.default_rng(seed)

    def choose(observed: Observed, _: None) -> tuple[np.ndarray, None]:
        count = len(observed.leaves[0])
        if observed.masks is not None:  # `any_legal` takes the highest entry of each mask.
            return layout.any_legal(count, observed.masks * draws.random(observed.masks.shape)), None
        actions = np.array([layout.flat(space.sample()) for _ in range(count)])
        return actions.reshape(count, -1) if layout.parts else actions, None

    reader = Reader(agent.observations, layout)
    return evaluate(lambda _: choose, env, reader, agent.env_info, episodes, seed, max_steps, agent.settings.log_info)
