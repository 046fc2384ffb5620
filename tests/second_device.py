"""Trains, resumes, acts and exports on XLA_CPU, which like a GPU has memory of its own. test_keras.py runs this."""

import tempfile

import numpy as np
import tensorflow as tf
from kit import AGENTS, action_space, assert_same_weights, make
from probes import Wander

import tfrl


def train(name, steps, agent=None, **settings):
    env = Wander(action_space=action_space(name))
    agent = agent or make(name, env, **settings)
    agent.fit(env, steps, verbose=0)
    return agent


for name, settings in [("DQN", {"run_eagerly": True, "gradient_steps": 1}), *((name, {}) for name in AGENTS)]:
    on_host = train(name, 0, **settings)
    initial = on_host.get_weights()  # A seeded initializer draws other numbers on another device.
    train(name, 72, on_host)
    with tf.device("/device:XLA_CPU:0"), tempfile.TemporaryDirectory() as folder:
        (agent := train(name, 0, jit_compile="auto", **settings)).set_weights(initial)
        train(name, 5, agent).save(folder)
        agent = train(name, 67, tfrl.load(folder))
        assert agent.updates and "XLA_CPU" in agent.policy.network.weights[0].value.device
        assert_same_weights(on_host, agent, 1e-3)
        agent.export(f"{folder}/1")
        observations = agent.observations.examples(4)[0]
        np.testing.assert_allclose(agent.predict(observations), on_host.predict(observations), atol=1e-2)
