"""What the Ms. Pac-Man article preset's choice of a best policy scores when no candidate has learned anything."""

import math

import numpy as np

import tfrl
from tfrl.envs.group import env_spaces
from tfrl.runs.config import RunConfig

config = RunConfig.create("dqn", "MsPacman-v0", "article")
run, env = config.run, tfrl.make_env("MsPacman-v0", num_envs=5)


def untrained(seed):
    return tfrl.DQN(*env_spaces(env), **config.agent.to_dict() | {"seed": seed})


agent, scores, best_score, best_seed = untrained(0), [], -math.inf, 0
for seed in range(run.max_episodes // run.epoch_episodes):
    agent.set_weights(untrained(seed).get_weights())
    first_game = 1_000 * (seed + 1)
    scores.append(agent.evaluate(env, run.validation_episodes, seed=first_game).mean_return)
    if scores[-1] >= best_score:
        rematch = agent.evaluate(env, run.rematch_episodes, seed=first_game + run.validation_episodes).mean_return
        best_score, best_seed = max((best_score, best_seed), (rematch, seed))
fresh = untrained(best_seed).evaluate(env, run.test_episodes, seed=0).mean_return
print(f"{len(scores)} untrained networks: mean {np.mean(scores):.1f}; the chosen one on fresh games {fresh:.1f}")
