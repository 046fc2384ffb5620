"""The mean score of uniformly random actions over 30 whole games: random_player.py ENV_ID..."""

import sys

import numpy as np

import tfrl
from tfrl.envs.group import env_spaces
from tfrl.spaces.actions import ActionLayout
from tfrl.spaces.observations import ObservationLayout
from tfrl.training.evaluation import evaluate

for env_id in sys.argv[1:]:
    env, random = tfrl.make_env(env_id, num_envs=10), np.random.default_rng(0)
    observation_space, action_space = env_spaces(env)
    layouts = ObservationLayout(observation_space), ActionLayout(action_space)
    result = evaluate(lambda _, n=action_space.n, random=random: random.integers(n, size=10), env, layouts, 30, 0, None)
    print(f"{env_id}: {result.mean_return:.1f}")
