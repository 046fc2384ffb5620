"""An agent behaves as a Keras object."""

import copy
import http.server
import inspect
import multiprocessing
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import psutil
import pytest
import tensorflow as tf
from gymnasium import spaces
from keras import callbacks, layers, optimizers
from kit import ROOT, TEXTBOOK, action_space, agents, assert_same_weights, linear, make, python
from probes import UNIT, Chain, Match, Wander

import tfrl

BOX = action_space("SAC")


def resumes_exactly(agent, env, path):
    agent.save(path)
    restored = tfrl.load(path)
    for one in (agent, restored):
        one.fit(env(), 24, verbose=0)
    assert_same_weights(agent, restored)
    return restored


def test_each_thread_gets_its_own_action_also_beside_fit():
    network = linear([[-1, 1]])
    network.trainable = False
    agent = make("DQN", Chain(), q_network=network, normalize_observations=False)

    def ask(sign):
        return {int(agent.act(np.float32([sign]))) for _ in range(1_500)} | set(agent.predict([[sign]] * 3).tolist())

    with ThreadPoolExecutor(4) as threads:
        answers = threads.map(ask, [-1, 1, -1, 1])
        agent.fit(Chain(), 1_000, verbose=0)
        assert list(answers) == [{0}, {1}, {0}, {1}]


def test_acting_sees_an_outside_optimizer_that_leaves_the_last_weight_alone():
    network = linear([[1, 0]])
    agent = make("DQN", Chain(), q_network=network)
    assert agent.act([1]) == agent.predict([[1]]) == 0
    tf.function(lambda: network.weights[0].value.assign_add([[0, 5]]))()
    assert agent.act([1]) == agent.act([1], explore=False) == agent.predict([[1]]) == 1


@pytest.mark.parametrize("own", [False, True])
def test_frozen_is_frozen_wherever_it_is_set_and_thaws(own, tmp_path):
    def changed(train):
        before = first.kernel.numpy()
        train()
        return not np.array_equal(first.kernel.numpy(), before)

    def observe():
        for _ in range(8):
            agent.observe([0.5, 0.1, 0], 0, 1.0, [0, 0.2, 1], False, False)

    network = keras.Sequential([layers.Dense(4, trainable=False), layers.Dense(3)]) if own else None
    agent = make("DQN", Wander(), q_network=network)
    first = next(layer for layer in (network or agent.q_network).layers if layer.weights)
    first.trainable = True
    assert changed(lambda: agent.fit(Wander(), 24, verbose=0))
    freeze = callbacks.LambdaCallback(on_train_batch_begin=lambda *_: setattr(first, "trainable", False))
    assert not changed(lambda: agent.fit(Wander(), 16, callbacks=[freeze], verbose=0))
    resumes_exactly(agent, Wander, tmp_path)
    first.trainable = True
    assert changed(observe)


def test_an_assigned_schedule_takes_effect_and_resumes(tmp_path):
    agent = make("SAC", Wander(action_space=BOX), learning_rate=0.01, critic_learning_rate=0.03)
    agent.fit(Wander(action_space=BOX), 24, verbose=0)
    agent.optimizer.learning_rate = optimizers.schedules.PiecewiseConstantDecay([7, 30], [0.5, 0.0, 0.02])
    before = agent.critic.get_weights()
    agent.fit(Wander(action_space=BOX), 16, verbose=0)
    np.testing.assert_allclose(agent.critic.get_weights()[0], before[0], atol=1e-6)
    restored = resumes_exactly(agent, lambda: Wander(action_space=BOX), tmp_path)
    assert float(restored.critic_optimizer.learning_rate) == pytest.approx(0.06)


def test_networks_that_share_layers_load_and_still_share_them(tmp_path):
    inputs = keras.Input((3,))
    shared = layers.Dense(4, "tanh")(inputs)
    actor, critic = (keras.Model(inputs, layers.Dense(units)(shared)) for units in (3, 1))
    agent = make("PPO", Wander(), actor=actor, critic=critic)
    agent.fit(Wander(), 30, verbose=0)
    restored = resumes_exactly(agent, Wander, tmp_path)
    assert restored.actor.weights[0] is restored.critic.weights[0]


def test_a_change_of_exploration_takes_effect_at_once_and_is_saved(tmp_path):
    agent = make("DQN", Wander(), epsilon=1.0)
    assert len({agent.act([0, 0, 0], explore=True) for _ in range(30)}) == 3
    agent.exploration.epsilon = 0
    agent.save(tmp_path)
    for one in (agent, tfrl.load(tmp_path)):
        assert {one.act([0, 0, 0], explore=True) for _ in range(30)} == {agent.act([0, 0, 0])}


def test_a_deep_copy_is_independent():
    agent = make("DQN", Wander())
    agent.fit(Wander(), 30, verbose=0)
    twin, before = copy.deepcopy(agent), agent.get_weights()
    twin.fit(Wander(), 30, verbose=0)
    np.testing.assert_equal(agent.get_weights(), before)
    agent.fit(Wander(), 30, verbose=0)
    assert_same_weights(agent, twin)


def test_importing_policy_lets_keras_load_all_of_tfrls_layers():
    script = "from tfrl import Policy; import keras; print(*keras.saving.get_custom_objects())"
    sources = "".join(path.read_text() for path in (ROOT / "tfrl/models").glob("*.py"))
    layers = re.findall(r'serializable\("tfrl"\)\nclass (\w+)', sources)
    assert sorted(python("-c", script).stdout.split()) == sorted(f"tfrl>{name}" for name in layers)


@agents()
def test_summary_weights_files_and_the_policy_as_a_keras_file(name, tmp_path, capsys):
    env = Wander(spaces.Dict(a=UNIT, b=spaces.Discrete(3)), action_space(name))
    agent, other = (make(name, env, seed=seed, run_eagerly=True, normalize_observations=True) for seed in (0, 1))
    agent.fit(env, 9, verbose=0)
    agent.summary()
    assert ('"q_network"' if name == "DQN" else '"actor"') in capsys.readouterr().out
    agent.save_weights(tmp_path / "a.weights.h5")
    other.load_weights(tmp_path / "a.weights.h5")
    np.testing.assert_equal(other.get_weights(), agent.get_weights())
    agent.policy.save(tmp_path / "policy.keras")
    batch = agent.observations.nest(agent.observations.examples(9))
    np.testing.assert_allclose(keras.saving.load_model(tmp_path / "policy.keras")(batch), agent.predict(batch), 1e-5)


@agents()
def test_every_hook_may_branch_on_a_tensor(name):
    def branching(hook):
        def wrapped(self, *arguments, **options):
            result = hook(self, *arguments, **options)
            if tf.reduce_max(tf.abs(result)) < 0:
                result = 0 * result
            return result

        return wrapped

    base, env = getattr(tfrl, name), Wander(action_space=action_space(name))
    plain = make(name, env, max_gradient_norm=1.0, **({"prioritized": True} if name == "DQN" else {}))
    hooks = {hook: branching(getattr(base, hook)) for hook in dir(base) if hook.startswith("compute_")}
    own = type("Branching", (base,), hooks)(env.observation_space, env.action_space, **plain.settings.to_dict())
    for agent in (plain, own):
        agent.fit(Wander(action_space=action_space(name)), 72, verbose=0)
    assert own.updates
    assert_same_weights(plain, own, 1e-4)


@pytest.mark.parametrize("eager", [False, True])
def test_hooks_see_each_updates_step_and_autograph_is_silent(eager, caplog):
    class Branching(tfrl.DQN):
        def train_step(self, batch):
            return {**super().train_step(batch), "late": 1.0 if self.steps > 6 else 0.0}

    agent = Branching(UNIT, spaces.Discrete(2), learning_starts=0, train_every=8, gradient_steps=8, run_eagerly=eager)
    assert agent.fit(Chain(), 8, verbose=0).history["late"] == [0.25]
    assert "AutoGraph" not in caplog.text


class Listening(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.posts.append(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.end_headers()


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Listening) as running:
        running.posts = []
        threading.Thread(target=running.serve_forever, args=[0.01]).start()
        yield running
        running.shutdown()


def rates(agent):
    return [round(float(one.learning_rate), 6) for one in (agent.actor_optimizer, agent.critic_optimizer)]


# For each stock callback: how to make it, and what must hold afterwards or what its refusal says. The task pays 1 a
# step, for 30 steps, and the fit is 5 epochs of 12 steps: no episode ends in the first two.
STOCK = {
    "BackupAndRestore": (lambda path, _: [path / "backup"], lambda path, **_: not (path / "backup").exists()),
    "CSVLogger": (
        lambda path, _: [path / "log.csv"],
        lambda path, **_: len((path / "log.csv").read_text().split()) == 6,
    ),
    "EarlyStopping": (lambda *_: ["mean_return", 0, 1], lambda agent, **_: agent.steps == 48),
    "History": (lambda *_: [], lambda callback, **_: callback.history["steps"] == [12, 24, 36, 48, 60]),
    "LambdaCallback": (lambda *_: [], lambda agent, **_: agent.steps == 60),
    "LearningRateScheduler": (lambda *_: [lambda _, rate: rate / 2], lambda agent, **_: rates(agent) == [0.001, 0.002]),
    "ModelCheckpoint": (
        lambda path, _: [str(path / "{epoch}.weights.h5"), "mean_return", 0, True, True],
        lambda path, **_: [file.name for file in path.iterdir()] == ["3.weights.h5"],
    ),
    "OrbaxCheckpoint": (None, "OrbaxCheckpoint has no meaning"),
    "ProgbarLogger": (None, "ProgbarLogger has no meaning"),
    "ReduceLROnPlateau": (lambda *_: ["mean_return", 0.5, 2], lambda agent, **_: rates(agent) == [0.016, 0.032]),
    "RemoteMonitor": (
        lambda _, server: [f"http://127.0.0.1:{server.server_port}"],
        lambda server, **_: len(server.posts) == 5,
    ),
    "SwapEMAWeights": (lambda *_: [], lambda agent, **_: agent.steps == 60),
    "TensorBoard": (
        lambda path, _: [path, 1, True, True, False, "batch"],
        lambda path, **_: b"batch_loss" in next(path.glob("train/events*")).read_bytes(),
    ),
    "TerminateOnNaN": (lambda *_: [], lambda agent, **_: agent.steps == 60),
}


@pytest.mark.parametrize(
    "name",
    [name for name, _ in inspect.getmembers(callbacks, inspect.isclass) if name not in ("Callback", "CallbackList")],
)
def test_every_stock_callback_works_or_is_refused_by_name(name, tmp_path, server):
    arguments, outcome = STOCK[name]
    env, kind = Chain(UNIT, length=30), getattr(callbacks, name)
    optimizer = optimizers.SGD(0.032, use_ema=True)
    agent = make("DDPG", env, optimizer=optimizer, critic_learning_rate=0.064, gradient_steps=1, run_eagerly=True)
    assert isinstance(agent.critic_optimizer, optimizers.SGD)
    if arguments is None:
        with pytest.raises(tfrl.UsageError, match=outcome):
            agent.fit(env, 60, callbacks=[kind.__new__(kind)])
        return
    callback = kind(*arguments(tmp_path, server))
    agent.fit(env, 60, epoch_steps=12, validation_env=Chain(UNIT, 1), validation_episodes=1, callbacks=[callback])
    assert outcome(agent=agent, callback=callback, path=tmp_path, server=server)


def test_a_callback_that_watches_val_loss_is_refused():
    with pytest.raises(tfrl.UsageError, match=r"EarlyStopping watches val_loss.*val_mean_return"):
        make("DQN", Chain()).fit(Chain(), 9, callbacks=[callbacks.EarlyStopping()])


def test_terminate_on_nan_ends_fit_quietly():
    agent = make("DQN", Wander(), optimizer=optimizers.SGD(1e38), q_network=keras.Sequential([layers.Dense(3)]))
    agent.fit(Wander(), 999, callbacks=[callbacks.TerminateOnNaN()], verbose=0)
    assert agent.steps < 99


def test_backup_and_restore_finishes_an_interrupted_fit_exactly(tmp_path):
    def fit(*more):
        agent = make("DQN", Wander())
        agent.fit(Wander(), 60, epoch_steps=20, callbacks=[callbacks.BackupAndRestore(tmp_path), *more], verbose=0)
        return agent

    straight, begun = fit(), []
    with pytest.raises(ZeroDivisionError):
        fit(callbacks.LambdaCallback(on_epoch_begin=lambda epoch, _: 1 / (epoch - 2)))
    assert_same_weights(straight, fit(callbacks.LambdaCallback(on_epoch_begin=lambda epoch, _: begun.append(epoch))))
    assert begun == [2]


@pytest.mark.parametrize(
    "optimizer",
    [
        lambda: optimizers.SGD(0.1, momentum=0.5, clipnorm=0.5),
        lambda: optimizers.SGD(0.1, clipvalue=0.1, weight_decay=0.5),
        lambda: optimizers.SGD(0.1, global_clipnorm=0.5, loss_scale_factor=64.0),
        lambda: optimizers.Adam(0.1, use_ema=True, ema_momentum=0.5),
        lambda: optimizers.SGD(0.1, use_ema=True, ema_momentum=0.5, ema_overwrite_frequency=3),
        lambda: optimizers.RMSprop(0.1, gradient_accumulation_steps=2),
        lambda: optimizers.LossScaleOptimizer(optimizers.SGD(0.1)),
    ],
)
def test_an_optimizers_options_do_what_they_do_in_keras(optimizer, tmp_path):
    class Regression(tfrl.DQN):
        def compute_loss(self, batch):
            return tf.square(self.q_network(tf.ones([1, 1])) - 3.0)

    model = linear([[1, 2]])
    model.compile(optimizer(), "mse")
    model.fit(np.ones((8, 1)), np.full((8, 2), 3.0), batch_size=1, verbose=0)
    settings = {"learning_starts": 0, "train_every": 8, "gradient_steps": 8, "q_network": linear([[1, 2]]), **TEXTBOOK}
    agent = Regression(UNIT, spaces.Discrete(2), optimizer=optimizer(), **settings)
    agent.fit(Chain(), 8, verbose=0)
    np.testing.assert_allclose(agent.q_network.get_weights()[0], model.get_weights()[0], rtol=1e-4)
    agent.save(tmp_path)
    assert type(tfrl.load(tmp_path).optimizer) is type(agent.optimizer)


@pytest.mark.parametrize(
    ("name", "policy"), [("DQN", "mixed_float16"), ("SAC", "mixed_bfloat16"), ("PPO", "mixed_bfloat16")]
)
def test_mixed_precision_trains_and_exports(name, policy, tmp_path, request):
    keras.config.set_dtype_policy(policy)
    request.addfinalizer(lambda: keras.config.set_dtype_policy("float32"))
    env = Match(spaces.Box(-1, 1, (1,)), [0.5, -0.5]) if name == "SAC" else Match(spaces.Discrete(2), [1, 0])
    agent = make(name, env, learning_rate=0.01)
    agent.fit(env, 500, verbose=0)
    agent.save(tmp_path / "agent")
    keras.config.set_dtype_policy("float32")
    tfrl.load(tmp_path / "agent").export(tmp_path / "1")
    assert tfrl.ExportedPolicy(tmp_path / "1").evaluate(env, 9).mean_return > -0.3


@pytest.mark.parametrize(
    ("shape", "hidden"),
    [
        ((4, 2), lambda: [layers.LSTM(3, return_sequences=True), layers.LSTM(3), layers.Dense(3)]),
        ((6, 6, 1), lambda: [layers.RandomTranslation(0.2, 0.2), layers.Flatten(), layers.Dense(3)]),
        ((2,), lambda: [layers.Dense(8), layers.Dense(3, dtype="mixed_bfloat16")]),
    ],
)
def test_networks_that_keras_trains_train_and_export(shape, hidden, tmp_path):
    env = Wander(spaces.Box(0, 1, shape))
    agent = make("DQN", env, q_network=keras.Sequential(hidden()), jit_compile="auto")
    assert np.isfinite(agent.fit(env, 24, verbose=0).history["loss"]).all()
    agent.export(tmp_path)


def test_memory_is_flat_over_batch_sizes():
    agent, rows = make("DQN", Wander(), hidden_units=[64, 64]), np.random.default_rng(0).normal(size=(5_000, 3))
    expected = agent.predict(rows)
    for size in range(1, 40):
        agent.predict(rows[:size])
    before = psutil.Process().memory_info().rss
    assert all((agent.predict(rows[:size]) == expected[:size]).all() for size in range(40, 440))
    assert psutil.Process().memory_info().rss - before < 10e6


@pytest.mark.filterwarnings("ignore:.*fork")
def test_fit_in_a_forked_child_is_refused():
    def child():
        with pytest.raises(tfrl.UsageError, match="spawn"):
            agent.fit(Chain(), 9)
        os._exit(7)

    agent = make("DQN", Chain())
    (process := multiprocessing.get_context("fork").Process(target=child)).start()
    process.join(20)
    process.kill()
    assert process.exitcode == 7


def test_the_shared_suites_core_on_a_device_with_memory_of_its_own():
    # That device compiles each eager operation too, and optimising them would take longer than running them.
    flags = {"TF_XLA_FLAGS": "--tf_xla_enable_xla_devices", "XLA_FLAGS": "--xla_backend_optimization_level=0"}
    result = python(ROOT / "tests/second_device.py", env=os.environ | flags)
    assert result.returncode == 0, result.stderr[-3000:]


def test_a_schedule_that_cannot_be_stored_is_asked_for_once(tmp_path):
    class Halving(optimizers.schedules.LearningRateSchedule):
        def __call__(self, step):
            return 0.1 * 0.5 ** tf.cast(step, tf.float32)

    make("DQN", Chain(), optimizer=optimizers.SGD(Halving())).save(tmp_path)
    assert float(tfrl.load(tmp_path, {"optimizer": optimizers.SGD(Halving())}).optimizer.learning_rate) > 0
