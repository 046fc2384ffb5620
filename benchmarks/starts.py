"""Logs, warm starts and demonstrations, beside their targets. It records its own datasets, and keeps none."""

import argparse
import functools
from pathlib import Path

import gymnasium
import numpy as np

import tfrl
from tfrl.datasets.record import Recorder

SHIPPED = Path(__file__).parent.parent / "savedmodels"
UPDATES = {"BC": 20_000, "IQL": 30_000}


def score(policy, env_id, episodes=100, seed=10**6, **arguments):
    return policy.evaluate(gymnasium.make_vec(env_id, 10, "sync", **arguments), episodes, seed=seed)


def new(name, env, seed, **settings):
    return getattr(tfrl, name)(env.observation_space, env.action_space, seed=seed, **settings)


def from_logs(name, data, seed):
    agent = new(name, data, seed)
    agent.fit(data, UPDATES[name], verbose=0)
    return agent


def random_score(env_id):
    env, total = gymnasium.make(env_id), 0.0
    env.action_space.seed(0)
    for seed in range(100):
        env.reset(seed=seed)
        over = False
        while not over:
            _, reward, *flags, _ = env.step(env.action_space.sample())
            total, over = total + reward, any(flags)
    return total / 100


def cloning(env_id, shipped, seed):
    """BC on 20 of an expert's episodes. `share` is of the way from random play to the expert."""
    expert, env = tfrl.ExportedPolicy(SHIPPED / shipped / "1"), Recorder(gymnasium.make(env_id))
    expert.evaluate(env, 20, seed=1_000 * seed)
    cloned, best = (score(policy, env_id).mean_return for policy in (from_logs("BC", env.dataset(), seed), expert))
    worst = random_score(env_id)
    return {"BC": cloned, "expert": best, "share": (cloned - worst) / (best - worst)}


def improving(name, env_id, middling, every, seed):
    """IQL and BC on all that an online agent saw until it first scored `middling`."""
    env, episodes = Recorder(gymnasium.make(env_id)), 20 if "v5" in env_id else 100
    online = new(name, env, seed)
    while not online.steps or score(online, env_id, 10, online.steps).mean_return < middling:
        online.fit(env, every, verbose=0)
    policies = {"last policy": online} | {kind: from_logs(kind, env.dataset(), seed) for kind in UPDATES}
    return {"rows": online.steps} | {kind: score(one, env_id, episodes).mean_return for kind, one in policies.items()}


def steps_to(target, agent, env_id, every, budget, **arguments):
    """Until 20 episodes reach `target` and 100 more confirm it; NaN if that is not within `budget`."""
    env = gymnasium.make(env_id, **arguments)
    while not all(score(agent, env_id, n, n + agent.steps, **arguments).mean_return >= target for n in (20, 100)):
        if agent.steps >= budget:
            return np.nan
        agent.fit(env, every, verbose=0)
    return agent.steps


def wind(seed):
    """Steps to 200 in the strongest wind, for the shipped lander and for a new agent."""
    task = {"env_id": "LunarLander-v3", "enable_wind": True, "wind_power": 20.0, "turbulence_power": 2.0}
    env, source = gymnasium.make("LunarLander-v3"), SHIPPED / "dqn-lunarlander"
    warm = new("DQN", env, seed, **tfrl.network_settings(source))
    warm.load_weights(source)
    found = {"score at first": score(warm, **task).mean_return}
    agents = {"warm": warm, "new": new("DQN", env, seed)}
    return found | {kind: steps_to(200, one, every=5_000, budget=300_000, **task) for kind, one in agents.items()}


def demonstrated(seed):
    """SAC's share of successes on FetchReach after 10,000 steps, with and without 10 episodes of a simple rule."""
    env_id = "gymnasium_robotics:FetchReach-v4"
    env, found = Recorder(gymnasium.make(env_id)), {}
    for episode in range(10):
        seen, over = env.reset(seed=1_000 * seed + episode)[0], False
        while not over:
            push = np.clip(10 * (seen["desired_goal"] - seen["achieved_goal"]), -1, 1)
            seen, _, _, over, _ = env.step(np.float32([*push, 0]))
    for kind, shown in {"with": env.dataset(), "without": None}.items():
        agent = new("SAC", env, seed)
        agent.fit(gymnasium.make(env_id), 10_000, demonstrations=shown, verbose=0)
        found[kind] = score(agent, env_id, 50).metrics["success_rate"]
    return found


ROWS = {
    "bc-lander": functools.partial(cloning, "LunarLander-v3", "dqn-lunarlander"),
    "bc-pendulum": functools.partial(cloning, "Pendulum-v1", "ddpg-pendulum"),
    "iql-lander": functools.partial(improving, "DQN", "LunarLander-v3", 100, 2_500),
    "iql-hopper": functools.partial(improving, "SAC", "Hopper-v5", 1_500, 1_000),
    "wind": wind,
    "demonstrations": demonstrated,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    for row in options.only:
        for seed in options.seeds:
            figures = ", ".join(f"{name} {value:.5g}" for name, value in ROWS[row](seed).items())
            print(f"{row}, seed {seed}: {figures}", flush=True)
