"""Stable-Baselines3's and SBX's side of the comparison. Runs in the peers' own virtual environment."""

import importlib

import gymnasium
import numpy as np
import torch
import workloads
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

# RL Zoo's tuned settings. Its lander's exploration ends after 12% of 100,000 steps.
ZOO = {
    "DQN": {
        "learning_rate": 6.3e-4, "batch_size": 128, "buffer_size": 50_000, "learning_starts": 0,
        "target_update_interval": 250, "train_freq": 4, "gradient_steps": 4, "exploration_final_eps": 0.1,
        "exploration_fraction": 12_000 / workloads.MOST_STEPS, "policy_kwargs": {"net_arch": [256, 256]},
    },
    "SAC": {"learning_starts": 10_000},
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
        recurrent = library == "sb3_contrib"
        algorithm = getattr(importlib.import_module(library), "RecurrentPPO" if recurrent else work.algorithm)
        policy = "CnnPolicy" if games else "MlpLstmPolicy" if recurrent else "MlpPolicy"
        self.model = algorithm(policy, env, seed=seed, device="cpu", **settings)

    def _settings(self, env, games):
        work = self.work
        settings = {
            "batch_size": work.batch,
            "policy_kwargs": {} if games and self.library != "sbx" else {"net_arch": list(work.hidden)},
        }
        if work.memory:  # One LSTM for the actor and the critic, as in tfrl.
            settings["policy_kwargs"] |= {
                "lstm_hidden_size": work.memory,
                "shared_lstm": True,
                "enable_critic_lstm": False,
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
