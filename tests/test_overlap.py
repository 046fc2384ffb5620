import signal
import threading

import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from kit import ROOT, TEXTBOOK, assert_same_weights, make
from probes import Wander

import tfrl

IMAGES = spaces.Box(0, 255, (6, 6, 1), np.uint8)


class Recorded(gymnasium.Wrapper):
    """Keeps its actions, and calls `on_step` with their count."""

    def __init__(self, on_step=lambda count: None):
        super().__init__(Wander(IMAGES, spaces.Discrete(8)))
        self.actions, self.on_step = [], on_step

    def step(self, action):
        self.actions.append(int(action))
        self.on_step(len(self.actions))
        return self.env.step(action)


class Counting(tfrl.DQN):
    """Its best action is the number of updates so far. Each comes after two steps, and first calls `pause`."""

    def __init__(self, pause=lambda: None, **settings):
        layers = [keras.layers.Conv2D(8, 6, kernel_initializer="zeros"), keras.layers.Flatten()]
        settings |= {"epsilon": 0.0, "learning_starts": 0, "train_every": 2, "gradient_steps": 1, "seed": 0}
        super().__init__(IMAGES, spaces.Discrete(8), q_network=keras.Sequential(layers), **settings)
        self._pause = pause

    def train_step(self, batch):
        with tf.control_dependencies([tf.numpy_function(lambda: bool(self._pause()), [], tf.bool)]):
            self.q_network.weights[1].assign(tf.one_hot(self.clock.update, 8))
        return {"loss": tf.cast(self.clock.update, tf.float32)}


@pytest.mark.parametrize(
    ("overlap", "actions"), [(True, [0, 0, 0, 0, 1, 1, 2, 2, 3]), (False, [0, 0, 1, 1, 2, 2, 3, 3, 4])]
)
def test_fit_explores_exactly_one_block_behind(overlap, actions):
    agent, env = Counting(overlap_updates=overlap), Recorded()
    assert agent.fit(env, 9, epoch_steps=5, verbose=0).history["loss"] == [1.5, 3.5]
    assert env.actions == actions
    assert agent.act(IMAGES.sample()) == agent.act(IMAGES.sample(), explore=True) == 4


def test_the_environment_steps_while_an_update_runs():
    stepped, waits = threading.Event(), []
    agent = Counting(lambda: waits.append(stepped.wait(20)))
    agent.fit(Recorded(lambda count: count == 4 and stepped.set()), 4, verbose=0)
    assert waits == [True, True]


def slowly():
    threading.Event().wait(0.05)


def test_callbacks_and_the_agents_methods_never_see_a_running_block():
    agent, seen = Counting(slowly), []

    def look(*_):
        seen.append((agent.q_network.weights[1].numpy().argmax(), agent.steps // 2))

    episodes = keras.callbacks.Callback()
    episodes.on_episode_end = look
    agent.fit(Recorded(), 12, callbacks=[episodes], verbose=0)
    agent.fit(Recorded(), 3, callbacks=[keras.callbacks.LambdaCallback(on_train_batch_end=look)], verbose=0)
    assert len(seen) >= 2 and all(best == updates for best, updates in seen)

    # An opponent inside the environment, as in self-play.
    agent, replies = Counting(slowly), []
    agent.fit(Recorded(lambda _: replies.append(agent.act(IMAGES.sample()))), 6, verbose=0)
    agent.fit(Recorded(lambda _: replies.append(agent.get_weights()[1].argmax())), 4, verbose=0)
    assert replies[:6] == [0, 0, 1, 1, 2, 2] and replies[-4:] == [3, 3, 4, 4]


def test_a_failing_environment_leaves_no_block_running():
    agent = Counting(slowly)
    with pytest.raises(ZeroDivisionError):
        agent.fit(Recorded(lambda count: 1 / (count - 3)), 9, verbose=0)
    assert agent.q_network.weights[1].numpy().argmax() == agent.updates == 1


def test_ctrl_c_while_waiting_for_a_block_loses_nothing(request):
    # A process started in the background ignores SIGINT.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    stepped, threads = threading.Event(), [threading.get_ident()]

    def interrupt_once():
        if threads and stepped.wait(20):
            slowly()
            signal.pthread_kill(threads.pop(), signal.SIGINT)
            slowly()

    agent, env = Counting(interrupt_once), Recorded()
    with pytest.raises(KeyboardInterrupt):
        agent.fit(Recorded(lambda count: count == 4 and stepped.set()), 9, verbose=0)
    agent.fit(env, 9 - agent.steps, verbose=0)
    assert (len(agent.replay), agent.updates, env.actions[-5:]) == (8, 4, [1, 1, 2, 2, 3])


def test_a_diverging_loss_on_the_other_thread_stops_training():
    agent = make("DQN", Wander(IMAGES), optimizer=keras.optimizers.SGD(1e20), **TEXTBOOK)
    with pytest.raises(tfrl.NonFiniteError, match="in loss at step 24"):
        agent.fit(Wander(IMAGES), 100, verbose=0)


def test_a_checkpoint_keeps_the_weights_that_fit_explores_with(tmp_path):
    agent, env = Counting(), Recorded()
    agent.fit(Recorded(), 6, verbose=0)
    agent.save(tmp_path)
    tfrl.load(tmp_path).fit(env, 4, verbose=0)
    assert env.actions[-4:] == [2, 2, 3, 3]


def test_pauses_and_callbacks_change_nothing_under_xla():
    settings = {"jit_compile": "auto", "prioritized": True, "learning_rate": 0.05, "epsilon": 0.1}
    straight, paused = (make("DQN", Wander(IMAGES), **settings) for _ in range(2))
    straight.fit(Wander(IMAGES), 120, verbose=0)
    blocks = keras.callbacks.LambdaCallback(on_train_batch_end=lambda *_: None)
    paused.fit(Wander(IMAGES), 120, epoch_steps=7, validation_env=Wander(IMAGES), callbacks=[blocks], verbose=0)
    assert_same_weights(straight, paused)


def test_a_checkpoint_on_images_from_0_1_0_opens_and_trains_on():
    """Made by `make("DQN", Wander(IMAGES), conv_layers=[[2, 3, 3]])` and 44 steps. Never write it again."""
    agent = tfrl.load(ROOT / "tests/fixtures/format-1/images")
    fresh = make("DQN", Wander(IMAGES), **agent.settings.to_dict() | {"overlap_updates": False})
    fresh.fit(Wander(IMAGES), 44, verbose=0)
    assert_same_weights(fresh, agent, 1e-4)
    agent.fit(Wander(IMAGES), 20, verbose=0)
    assert (agent.steps, agent.updates) == (64, 48)


@pytest.mark.parametrize(
    ("shape", "layers", "overlaps"), [((4, 84, 84), [[16, 8, 4]], True), ((6, 6, 1), [[2, 3, 3]], False)]
)
def test_convolutions_made_of_matrix_products_overlap_by_their_cost(shape, layers, overlaps):
    env = Wander(spaces.Box(0, 255, shape, np.uint8))
    agent = make("DQN", env, conv_layers=layers, gradient_steps=1, batch_size=2)
    agent.fit(env, 24, verbose=0)
    assert (agent.trainer.actor.lagging is not None) == overlaps


def test_long_blocks_of_a_light_network_overlap_whatever_the_timing(tmp_path):
    def slow_env():
        return gymnasium.wrappers.TransformReward(Wander(), lambda reward: threading.Event().wait(0.002) or reward)

    straight, paused = (make("DQN", Wander(), gradient_steps=16, epsilon=0.1, learning_rate=0.05) for _ in range(2))
    straight.fit(Wander(), 120, verbose=0)
    assert straight.trainer.actor.lagging
    assert not straight.trainer.actor.runner.heavy
    paused.fit(slow_env(), 51, epoch_steps=7, validation_env=Wander(), validation_episodes=1, verbose=0)
    paused.save(tmp_path)
    (paused := tfrl.load(tmp_path)).fit(slow_env(), 69, verbose=0)
    assert_same_weights(straight, paused)
