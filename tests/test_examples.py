import runpy

import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from kit import REPLAY, ROOT, assert_same_weights, python
from probes import Match

import tfrl
from tfrl.spaces.observations import Observed


@pytest.mark.parametrize("name", ["custom_network", "custom_target", "custom_algorithm"])
def test_a_subclass_trains_compiled_saves_loads_and_exports(name, tmp_path):
    env = Match(spaces.Discrete(3), [2, 0])
    agent = runpy.run_path(ROOT / "examples" / f"{name}.py")["make_agent"](env, seed=0, **REPLAY)
    agent.fit(env, 400, verbose=0)
    assert agent.trainer.learner.block.mode == "xla block"
    agent.save(tmp_path)
    restored = tfrl.load(tmp_path)
    assert type(restored) is type(agent)
    for one in (agent, restored):
        one.fit(env, 40, verbose=0)
    assert_same_weights(agent, restored)
    restored.export(tmp_path / "export")
    assert tfrl.ExportedPolicy(tmp_path / "export").serve(Observed([np.array([5, 6])]))["action"].tolist() == [2, 0]


def test_a_subclass_may_bring_plain_keras_parts_and_arguments_of_its_own(tmp_path):
    class Plain(tfrl.DQN):
        def __init__(self, decay, observation_space, action_space, **settings):
            super().__init__(observation_space, action_space, **settings)
            self.decay, self.extra, self.sgd = decay, keras.layers.Dense(1), keras.optimizers.SGD(0.1, momentum=0.5)

        def train_step(self, batch):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(self.extra(batch.observations)[:, 0] - batch.rewards))
            self.sgd.apply(tape.gradient(loss, self.extra.weights), self.extra.weights)
            return {**super().train_step(batch), "reward_loss": loss}

    env = Match(spaces.Discrete(2), [0, 1])
    agent = Plain(tfrl.Linear(1, 0, 5), env.observation_space, env.action_space, **REPLAY)
    agent.fit(env, 32, verbose=0)
    agent.save(tmp_path)
    restored = tfrl.load(tmp_path)
    for one in (agent, restored):
        one.fit(env, 16, verbose=0)
    assert restored.decay == agent.decay
    assert_same_weights(agent, restored)


def test_a_hook_sees_the_current_step_and_may_branch_on_it():
    class Staged(tfrl.DQN):
        def train_step(self, batch):
            return {"late": 1.0 if self.steps > 20 else 0.0}

    env = Match(spaces.Discrete(2), [0, 1])
    agent = Staged(env.observation_space, env.action_space, learning_starts=0, train_every=8, jit_compile=False)
    assert agent.fit(env, 32, epoch_steps=8, verbose=0).history["late"] == [0, 0, 0.5, 1]


@pytest.mark.parametrize("script", ["play_saved_model", "play_with_memory"])
def test_a_standalone_script_balances_the_pole(script):
    assert float(python(f"examples/{script}.py", cwd=ROOT, check=True).stdout) >= 475


@pytest.mark.parametrize(
    ("name", "target"), [("dqn-cartpole", 475), ("reinforce-cartpole", 475), ("ddpg-pendulum", -200)]
)
def test_shipped_policies_meet_their_targets(name, target):
    policy = tfrl.ExportedPolicy(ROOT / "savedmodels" / name / "1")
    env = gymnasium.make_vec(policy.info["env_id"], 50, "sync")
    assert policy.evaluate(env, 50, seed=0).mean_return >= target
