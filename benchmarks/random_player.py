"""Mean scores over 30 whole games of players that ignore the screen: random_player.py ENV_ID..."""

import sys

import numpy as np

import tfrl
from tfrl.envs.group import env_spaces
from tfrl.spaces.actions import ActionLayout
from tfrl.spaces.observations import ObservationLayout
from tfrl.spaces.reader import Reader
from tfrl.training.evaluation import evaluate


def score(env, allowed, seed=0):
    """Plays uniformly among the actions `allowed`."""
    observation_space, action_space = env_spaces(env)
    reader, random = Reader(ObservationLayout(observation_space), ActionLayout(action_space)), np.random.default_rng(0)
    return evaluate(lambda _: random.choice(allowed, env.num_envs), env, reader, {}, 30, seed, None).mean_return


for env_id in sys.argv[1:]:
    env = tfrl.make_env(env_id, num_envs=10)
    actions = range(env.single_action_space.n)
    # Chosen on other games than it is scored on, like a run's best policy.
    best = max(actions, key=lambda action, env=env: score(env, [action], seed=1_000))
    print(f"{env_id}: random {score(env, actions):.1f}; always action {best}, the best: {score(env, [best]):.1f}")
