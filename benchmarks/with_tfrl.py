"""tfrl's side of the comparison, through its public API."""

import gymnasium
import numpy as np
import workloads

import tfrl
from tfrl.runs.config import RunConfig

TEXTBOOK = {"normalize_observations": False, "normalize_rewards": False, "normalize_layers": False}


class Learner:
    def __init__(self, work, seed=0):
        if isinstance(work, workloads.Task):
            settings = RunConfig.create(work.algorithm, work.env, seed=seed).agent.to_dict()
            self.env = gymnasium.make(work.env)
        else:
            settings = {
                "seed": seed,
                "hidden_units": work.hidden,
                "batch_size": work.batch,
                **_schedule(work),
                **TEXTBOOK,
            }
            games = work.env.startswith("ALE/")
            single = tfrl.make_env(work.env) if games else gymnasium.make(work.env)
            self.env = gymnasium.make_vec(work.env, work.envs, "sync") if work.envs > 1 else single
        prefix = "single_" if isinstance(self.env, gymnasium.vector.VectorEnv) else ""
        spaces = getattr(self.env, f"{prefix}observation_space"), getattr(self.env, f"{prefix}action_space")
        self.agent = getattr(tfrl, work.algorithm)(*spaces, **settings)

    def train(self, steps):
        self.agent.fit(self.env, steps, verbose=0)

    def act(self, observations):
        return self.agent.predict(observations)

    def counts(self):
        return self.agent.steps, self.agent.updates

    def parameters(self):
        networks = [getattr(self.agent, name) for name in ("q_network", "actor", "critic") if hasattr(self.agent, name)]
        return sum(int(np.prod(weight.shape)) for network in networks for weight in network.trainable_weights)


def _schedule(work):
    if work.algorithm == "PPO":
        return {"rollout_steps": work.steps, "epochs": work.updates}
    settings = {"train_every": work.steps, "gradient_steps": work.updates, "n_step": 1}
    settings |= {"learning_starts": workloads.LEARNING_STARTS, "replay_capacity": workloads.REPLAY_CAPACITY}
    if work.algorithm == "DQN":
        settings |= {
            "double": False,
            "dueling": False,
            "epsilon": 0.05,
            "target_update_every": workloads.TARGET_UPDATE_EVERY,
        }
    return settings
