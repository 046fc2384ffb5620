import csv
import time

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.vector import SyncVectorEnv
from kit import TEXTBOOK, assert_same_weights, linear, make
from probes import UNIT, Chain, Wander
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tfrl


def test_stock_callbacks(tmp_path):
    agent, blocks = make("DQN", Chain(), learning_starts=40, **TEXTBOOK), []
    callbacks = [
        keras.callbacks.CSVLogger(tmp_path / "log.csv"),
        keras.callbacks.EarlyStopping("val_mean_return", mode="max", patience=2, restore_best_weights=True),
        keras.callbacks.TensorBoard(tmp_path, histogram_freq=1),
        keras.callbacks.LambdaCallback(on_train_batch_end=lambda updates, logs: blocks.append(updates)),
        keras.callbacks.ModelCheckpoint(tmp_path / "best.keras"),
    ]
    start = agent.get_weights()
    history = agent.fit(Chain(), 1_000, validation_env=Chain(), epoch_steps=24, callbacks=callbacks, verbose=0)
    assert history.history["steps"] == [24, 48, 72]
    assert blocks == [8, 16, 24, 32]
    np.testing.assert_equal(agent.get_weights(), start)
    rows = list(csv.DictReader((tmp_path / "log.csv").read_text().splitlines()))
    assert rows[0]["loss"] == "nan" and float(rows[2]["loss"]) > 0 and rows[2]["mean_return"] == "3.0"
    events = EventAccumulator(str(tmp_path / "train")).Reload().Tensors("epoch_mean_return")
    assert [event.step for event in events] == [24, 48, 72]
    assert tfrl.load(tmp_path / "best.keras").steps == 72


def test_a_stop_as_an_epoch_begins_logs_no_empty_epoch():
    agent = make("DQN", Chain())
    stop = keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, _: setattr(agent, "stop_training", epoch == 1))
    assert agent.fit(Chain(), 30, epoch_steps=5, callbacks=[stop], verbose=0).history["steps"] == [5]


def test_episodes_are_counted_exactly_over_several_environments():
    env = SyncVectorEnv([Chain] * 4)
    agent = make("DQN", env)
    assert agent.fit(env, episodes=6, epoch_episodes=5, verbose=0).history["episodes"] == [5, 6]
    assert agent.steps == 22


@pytest.mark.parametrize(("train_every", "count"), [(1, 1), (6, 4), (30, 7)])
def test_hard_copies_keep_their_interval_whatever_the_block(train_every, count):
    class Counting(tfrl.DQN):
        def train_step(self, batch):
            self.q_network.weights[1].assign_add(tf.ones(2))
            return {"loss": 0.0}

    env = SyncVectorEnv([Chain] * count)
    agent = Counting(
        env.single_observation_space,
        env.single_action_space,
        q_network=linear([[0, 0]]),
        learning_starts=0,
        train_every=train_every,
        target_update_every=25,
        updates_per_step=1,
        jit_compile=False,
    )
    agent.fit(env, 60, verbose=0)
    assert agent.updates == 60
    assert agent.target_network.get_weights()[1].tolist() == [50, 50]


def test_acting_uses_the_online_network_and_sees_every_change():
    agent = make("DQN", Chain(), q_network=linear([[1, 0]]))
    one = np.ones(1, np.float32)
    assert agent.act(one) == 0
    agent.q_network.weights[0].assign([[0, 1]])
    assert agent.act(one) == 1
    keras.optimizers.SGD(1.0).apply([tf.constant([-5.0, 0.0])], agent.q_network.weights[1:])
    assert agent.act(one) == 0


def test_a_changed_setting_takes_effect_or_raises():
    class Scaled(tfrl.DQN):
        def compute_loss(self, batch):
            return self.scale + 0 * super().compute_loss(batch)

    env = Chain()
    agent = Scaled(env.observation_space, env.action_space, learning_starts=0, jit_compile=False)
    for scale in (1.0, 2.0):
        agent.scale = scale
        assert agent.fit(env, 32, verbose=0).history["loss"] == [scale]
    with pytest.raises(AttributeError, match="gamma is fixed"):
        agent.gamma = 0.5
    with pytest.raises(AttributeError, match="optimizer is fixed"):
        agent.optimizer = keras.optimizers.SGD()

    agent = make("DQN", env, **TEXTBOOK)
    agent.fit(env, 32, verbose=0)
    agent.optimizer.learning_rate, before = 0.0, agent.q_network.get_weights()
    agent.fit(env, 32, verbose=0)
    np.testing.assert_equal(agent.q_network.get_weights(), before)


def test_freezing_a_layer_between_calls_takes_effect():
    agent = make("DQN", Wander(), **TEXTBOOK)
    agent.fit(Wander(), 32, verbose=0)
    agent.q_network.layers[1].trainable, before = False, agent.q_network.get_weights()
    agent.fit(Wander(), 32, verbose=0)
    assert list(map(np.array_equal, agent.q_network.get_weights(), before)) == [True, True, False, False]


def test_set_weights_carries_targets_and_statistics_to_a_new_agent():
    env = Chain(UNIT, length=50)
    old, new = (make("TD3", env, seed=seed, normalize_observations=True) for seed in (0, 1))
    old.fit(env, 48, verbose=0)
    new.set_weights(old.get_weights())
    np.testing.assert_equal(new.get_weights(), old.get_weights())
    new.fit(env, 8, verbose=0)
    np.testing.assert_allclose(new.get_weights()[-1], old.get_weights()[-1], rtol=0.01)


def test_the_path_taken_on_a_gpu_machine_makes_the_same_updates(monkeypatch):
    usual, carded = (make("DQN", Wander(), jit_compile="auto") for _ in range(2))
    usual.fit(Wander(), 40, verbose=0)
    for module in ("compiled.calls", "training.block"):
        monkeypatch.setattr(f"tfrl.{module}.on_accelerator", lambda: True)
    carded.fit(Wander(), 40, verbose=0)
    assert carded.trainer.learner.block.mode == "xla step"
    assert_same_weights(usual, carded, 1e-5)


def test_dropout_and_batch_normalization(tmp_path):
    layers = [
        keras.layers.Dense(8),
        keras.layers.BatchNormalization(),
        keras.layers.Dropout(0.5),
        keras.layers.Dense(3),
    ]
    agent = make(
        "DQN", Wander(), q_network=keras.Sequential(layers), tau=1.0, jit_compile="auto", normalize_observations=False
    )
    agent.fit(Wander(), 40, verbose=0)
    observations = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
    values = agent.q_network(observations, training=False).numpy()
    assert layers[1].moving_mean.numpy().any()
    np.testing.assert_allclose(agent.target_network(observations), values, atol=1e-6)
    np.testing.assert_array_equal(agent.predict(observations), values.argmax(axis=1))
    agent.save(tmp_path)
    restored = tfrl.load(tmp_path)
    for one in (agent, restored):
        one.fit(Wander(), 24, verbose=0)
    assert_same_weights(agent, restored)


def test_regularisation_counts():
    dense = keras.layers.Dense(2, kernel_initializer="ones", kernel_regularizer=keras.regularizers.L2(100))
    agent = make("DQN", Chain(), q_network=keras.Sequential([dense]), learning_rate=0.0, loss="huber")
    assert 200 < agent.fit(Chain(), 24, verbose=0).history["loss"][0] < 205


def test_keras_optimizers_and_schedules_are_used_and_saved(tmp_path):
    optimizer = keras.optimizers.SGD(keras.optimizers.schedules.ExponentialDecay(0.1, 8, 0.5))
    agent = make("DQN", Chain(), optimizer=optimizer, epsilon=keras.optimizers.schedules.PolynomialDecay(1.0, 48, 0.0))
    agent.fit(Chain(), 16, verbose=0)
    agent.save(tmp_path)
    agent = tfrl.load(tmp_path)
    assert agent.fit(Chain(), 8, verbose=0).history["epsilon"] == [0.5]
    assert isinstance(agent.optimizer, keras.optimizers.SGD)
    assert float(agent.optimizer.learning_rate) == pytest.approx(0.05)


def test_a_network_that_does_not_convert_still_acts():
    class Unconvertible(keras.Model):
        def call(self, observations):
            return tf.concat([tf.math.lgamma(observations), observations], 1)

    agent = make(
        "DQN",
        Chain(),
        q_network=keras.Sequential([keras.layers.Dense(1, kernel_initializer="ones"), Unconvertible()]),
    )
    assert agent.predict([[1.0], [20.0]]).tolist() == [1, 0]


@pytest.mark.parametrize("name", ["DQN", "REINFORCE", "PPO"])
def test_nothing_is_traced_or_compiled_again(name):
    env = Wander()
    agent = make(name, env, jit_compile=True)
    agent.fit(env, 100, verbose=0)
    block, times = agent.trainer.learner.block, []
    clock = keras.callbacks.LambdaCallback(on_train_batch_end=lambda *_: times.append(time.process_time()))
    agent.fit(env, 600, epoch_steps=100, callbacks=[clock], verbose=0)
    assert agent.trainer.learner.block is block
    # XLA has no public counter, but one compilation takes a good part of a second.
    assert len(times) > 8 and np.sort(np.diff(times))[-2] < 0.1


def test_a_diverging_loss_stops_training_and_is_never_saved(tmp_path):
    agent = make("DQN", Wander(), optimizer=keras.optimizers.SGD(1e20), loss="mse", **TEXTBOOK)
    agent.save(tmp_path)
    with pytest.raises(tfrl.NonFiniteError, match="in loss at step 24"):
        agent.fit(Wander(), 100, verbose=0)
    with pytest.raises(tfrl.NonFiniteError):
        agent.save(tmp_path)
    assert tfrl.load(tmp_path).steps == 0
