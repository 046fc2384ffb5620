"""tfrl's side of the comparison, through its public API."""

import gymnasium
import numpy as np
import workloads

import tfrl

TEXTBOOK = {"normalize_observations": False, "normalize_rewards": False, "normalize_layers": False}


class Learner:
    def __init__(self, work, seed=0, **settings):
        if isinstance(work, workloads.Workload):
            settings = {"hidden_units": work.hidden, "batch_size": work.batch, **_schedule(work), **TEXTBOOK} | settings
        self.env = _environment(work, seed)
        prefix = "single_" if isinstance(self.env, gymnasium.vector.VectorEnv) else ""
        spaces = getattr(self.env, f"{prefix}observation_space"), getattr(self.env, f"{prefix}action_space")
        self.agent = getattr(tfrl, work.algorithm)(*spaces, seed=seed, **settings)

    def train(self, steps):
        self.agent.fit(self.env, steps, verbose=0)

    def act(self, observations):
        return self.agent.predict(observations)

    def counts(self):
        return self.agent.steps, self.agent.updates

    def parameters(self):
        return sum(int(np.prod(weight.shape)) for weight in {id(one): one for one in self._weights()}.values())

    def _weights(self):
        for name in ("q_network", "actor", "critic", "baseline", "recurrence"):
            yield from getattr(getattr(self.agent, name, None), "trainable_weights", ())


def _environment(work, seed):
    if work.algorithm == "IQL":
        *columns, terminated = workloads.logs(seed)
        return tfrl.Dataset(*columns, terminated=terminated)
    if (count := getattr(work, "envs", 1)) > 1:
        # rejax's environment is batched, and so is Gymnasium's own.
        return gymnasium.make_vec(work.env, count, "vector_entry_point" if "rejax" in work.peers else "sync")
    return tfrl.make_env(work.env) if work.env.startswith("ALE/") else gymnasium.make(work.env)


def _schedule(work):
    if work.algorithm == "IQL":
        return {"n_step": 1}
    if work.algorithm == "PPO":
        memory = {"recurrent_units": work.memory, "recurrent_cell": "lstm", "sequence_steps": work.steps}
        return {"rollout_steps": work.steps, "epochs": work.updates, **(memory if work.memory else {})}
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
