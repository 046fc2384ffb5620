"""Stable-Baselines3's and SBX's side of the comparison. Runs in the peers' own virtual environment."""

import importlib

import gymnasium
import numpy as np
import torch
import workloads
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

# RL Zoo's tuned settings, except that DDPG starts to learn at step 1,000 and not 10,000.
ZOO = {
    "DQN": {
        "learning_rate": 2.3e-3, "batch_size": 64, "buffer_size": 100_000, "learning_starts": 1_000,
        "target_update_interval": 10, "train_freq": 256, "gradient_steps": 128, "exploration_fraction": 0.16,
        "exploration_final_eps": 0.04, "policy_kwargs": {"net_arch": [256, 256]},
    },
    "DDPG": {
        "learning_rate": 1e-3, "gamma": 0.98, "buffer_size": 200_000, "learning_starts": 1_000,
        "action_noise": NormalActionNoise(np.zeros(1), np.full(1, 0.1)), "policy_kwargs": {"net_arch": [400, 300]},
    },
}  # fmt: skip


class Learner:
    def __init__(self, work, seed, library):
        self.library, self.work = library, work
        games = work.env.startswith("ALE/")
        if games:
            importlib.import_module("ale_py")
            env = make_atari_env(work.env, env_kwargs={"frameskip": 1}, wrapper_kwargs={"terminal_on_life_loss": False})
            env = VecFrameStack(env, 4)
        else:
            env = DummyVecEnv([lambda: gymnasium.make(work.env)] * getattr(work, "envs", 1))
        settings = ZOO[work.algorithm] if isinstance(work, workloads.Task) else self._settings(env, games)
        algorithm = getattr(importlib.import_module(library), work.algorithm)
        self.model = algorithm("CnnPolicy" if games else "MlpPolicy", env, seed=seed, device="cpu", **settings)

    def _settings(self, env, games):
        work = self.work
        settings = {
            "batch_size": work.batch,
            "policy_kwargs": {} if games and self.library != "sbx" else {"net_arch": list(work.hidden)},
        }
        if work.algorithm == "PPO":
            return settings | {"n_steps": work.steps, "n_epochs": work.updates}
        settings |= {"train_freq": work.steps, "gradient_steps": work.updates}
        settings |= {"learning_starts": workloads.LEARNING_STARTS, "buffer_size": workloads.REPLAY_CAPACITY}
        if work.algorithm == "DQN":
            settings |= {
                "exploration_initial_eps": 0.05,
                "target_update_interval": workloads.TARGET_UPDATE_EVERY,
            }
        elif work.algorithm != "SAC":
            size = env.action_space.shape
            settings["action_noise"] = NormalActionNoise(np.zeros(size), np.full(size, 0.15))
        return settings

    def use_threads(self, count):
        torch.set_num_threads(count)

    def train(self, steps, callback=None):
        self.model.learn(steps, callback=callback, reset_num_timesteps=False)
        if self.library == "sbx":
            importlib.import_module("jax").block_until_ready([state.params for state in self._states()])

    def act(self, observations):
        return self.model.predict(observations, deterministic=True)[0]

    def _states(self):
        policy = self.model.policy
        return [getattr(policy, name) for name in ("qf_state", "vf_state", "actor_state") if hasattr(policy, name)]

    def counts(self):
        """Updates as the optimizer of the value network counted them."""
        if self.library == "sbx":
            return self.model.num_timesteps, int(self._states()[0].step)
        optimizer = getattr(self.model, "critic", self.model.policy).optimizer
        return self.model.num_timesteps, max((int(slot["step"]) for slot in optimizer.state.values()), default=0)

    def parameters(self):
        if self.library == "sbx":
            return sum(
                leaf.size
                for leaf in importlib.import_module("jax").tree.leaves([state.params for state in self._states()])
            )
        return sum(value.numel() for name, value in self.model.policy.named_parameters() if "target" not in name)
