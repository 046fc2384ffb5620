"""Starting from logs, from demonstrations, from a trained policy and from goals."""

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from kit import ROOT, action_space, assert_same_weights, make
from probes import Corridor, Gauge, Recall, Wander

import tfrl
from tfrl.datasets.record import Recorder
from tfrl.spaces.observations import Observed
from tfrl.training import settling

SMALL = {"seed": 0, "hidden_units": (16,), "batch_size": 32, "learning_rate": 0.01}
NESTED = spaces.Dict(gear=spaces.Discrete(3), view=spaces.Box(0, 255, (2, 6, 6), np.uint8))
WIDE = spaces.Box(20_000, 90_000, (1,), np.float32)


def record(env, choose, episodes):
    env = Recorder(env)
    env.action_space.seed(0)
    for seed in range(episodes):
        info, over = env.reset(seed=seed)[1], False
        while not over:
            _, _, *flags, info = env.step(choose(env.unwrapped, info))
            over = any(flags)
    return env.dataset()


def randomly(env, info):
    return env.action_space.sample(info.get("action_mask"))


def offline(name, data, **settings):
    return getattr(tfrl, name)(data.observation_space, data.action_space, **SMALL | settings)


@pytest.mark.parametrize("space", [spaces.Discrete(2), WIDE])
def test_iql_does_better_than_its_logs_in_any_units(space):
    env = Gauge(pay=30_000.0, action_space=space)
    data, held_out = record(env, randomly, 300).split()
    agent = offline("IQL", data, selectivity=3.0)
    logs = agent.fit(data, 600, validation_data=held_out, verbose=0).history
    assert data.returns.mean() < 0.6 * env.pay < 0.85 * env.pay < agent.evaluate(env, 20, seed=0).mean_return
    assert logs["val_td_error"][-1] < 0.1 * env.pay
    assert (agent.steps, agent.updates) == (600, 600)
    assert not [name for name in logs if "return" in name]


def test_iql_bootstraps_through_a_cut_and_not_through_an_end():
    def value(terminated):
        data = tfrl.Dataset(np.zeros((6, 1)), [0, 1] * 3, np.ones(6), episodes=[1, 2, 3] * 2, terminated=terminated)
        agent = offline("IQL", data, gamma=0.5, tau=0.2, n_step=1, value_bins=None, jit_compile=False)
        agent.fit(data, 300, verbose=0)
        return float(agent.baseline(tf.zeros([1, 1]))[0, 0])

    assert value(None) == pytest.approx(2, abs=0.1)
    # With either action, a third or two thirds of the rows go on: v is about 1 + 0.25 v.
    assert value([False] * 3 + [True] * 3) == pytest.approx(4 / 3, abs=0.15)


@pytest.mark.parametrize(("name", "memory"), [("BC", None), ("IQL", None), ("BC", 8)])
def test_offline_agents_resume_exactly_and_export(name, memory, tmp_path):
    env = Wander(masked=True) if name == "BC" else Wander(NESTED, action_space("SAC"))
    data, settings = record(env, randomly, 12), {"recurrent_units": memory, "sequence_steps": 4, "jit_compile": False}
    straight, paused = offline(name, data, **settings), offline(name, data, **settings)
    straight.fit(data, 30, verbose=0)
    paused.fit(data, 7, validation_data=data.select([0]), verbose=0)
    paused.save(tmp_path / "agent")
    (paused := tfrl.load(tmp_path / "agent")).fit(data, 23, epoch_steps=5, verbose=0)
    assert_same_weights(straight, paused)
    paused.export(path := tmp_path / ("policy.tflite" if memory else "policy" if name == "BC" else "policy.onnx"))
    scores = [policy.evaluate(env, 3, seed=0).returns for policy in (paused, tfrl.ExportedPolicy(path))]
    np.testing.assert_allclose(*scores, atol=1e-3)


def test_a_policy_from_logs_plays_where_more_actions_are_allowed(tmp_path):
    data = tfrl.Dataset([[4_990.0], [5_010.0]], [[37_500.5], [72_500.5]], [1, 1], terminated=[True, True])
    (agent := offline("BC", data, jit_compile=False)).fit(data, 100, validation_env=Gauge(action_space=WIDE), verbose=0)
    agent.export(tmp_path)
    policy = tfrl.ExportedPolicy(tmp_path)
    assert policy.evaluate(Gauge(action_space=WIDE), 4).mean_return > 45
    with pytest.raises(tfrl.UsageError, match="has spaces"):
        policy.evaluate(Gauge(action_space=spaces.Box(0, 50_000, (1,))))


def test_logs_that_cannot_teach_are_refused():
    single = tfrl.Dataset(np.eye(2), [0, 1], [1, 0], episodes=[0, 1])
    with pytest.raises(tfrl.UsageError, match="mark those steps as terminated"):
        offline("IQL", single).fit(single, 1)
    forbidden = tfrl.Dataset(np.eye(2), [0, 1], [1, 0], action_masks=[[1, 1], [1, 0]])
    with pytest.raises(tfrl.UsageError, match="step 1 is one that its mask forbids"):
        offline("BC", forbidden).fit(forbidden, 1)
    with pytest.raises(tfrl.UsageError, match=r"Expected a tfrl\.Dataset"):
        offline("BC", single).fit(Wander(), 1)
    with pytest.raises(tfrl.UsageError, match="train BC on them"):
        make("PPO", Wander()).fit(Wander(), 1, demonstrations=single)


@pytest.fixture(scope="module")
def clones(tmp_path_factory):
    """For each kind of action, BC's export of a perfect player, and its environment."""
    found = {}
    for kind, space in {"discrete": spaces.Discrete(2), "box": WIDE}.items():
        env, path = Gauge(action_space=space), tmp_path_factory.mktemp(kind)
        data = record(
            env, lambda env, _, box=space is WIDE: np.float32([37_500 + 35_000 * env.side]) if box else env.side, 20
        )
        (agent := offline("BC", data, jit_compile=False)).fit(data, 150, verbose=0)
        assert agent.compare(data)["action_agreement"] > 0.99
        agent.export(path)
        found[kind] = path, env
    return found


@pytest.mark.parametrize(
    ("name", "kind"), [("DQN", "discrete"), ("REINFORCE", "discrete"), ("PPO", "box"), ("TD3", "box"), ("SAC", "box")]
)
def test_a_clone_goes_on_online_and_keeps_its_policy(clones, name, kind, tmp_path, monkeypatch):
    monkeypatch.setattr(settling, "STEPS", 48)
    path, env = clones[kind]
    agent = make(name, env, **tfrl.network_settings(path))
    agent.load_weights(path)
    assert agent.evaluate(env, 10, seed=0).mean_return > 0.85 * env.pay
    start = agent.policy.network.get_weights()[2]
    first = agent.fit(env, 40, verbose=0).history
    assert first["mean_return"][0] > 0.55 * env.pay  # No random steps, though it explores.
    assert agent.updates
    assert np.array_equal(start, agent.policy.network.get_weights()[2]) == (name != "DQN")
    if name in ("DQN", "TD3"):
        agent.save(tmp_path)
        (resumed := tfrl.load(tmp_path)).fit(env, 40, verbose=0)
    agent.fit(env, 40, verbose=0)
    assert not np.array_equal(start, agent.policy.network.get_weights()[2])
    if name in ("DQN", "TD3"):
        assert_same_weights(agent, resumed)


def test_a_checkpoint_brings_its_critics_and_memory(tmp_path):
    env = Recall(spaces.Box(-1, 1, (1,), np.float32))
    source, agent = (make("SAC", env, seed=seed, recurrent_units=4) for seed in (1, 2))
    source.log_temperature.assign(-2.0)
    source.save(tmp_path)
    agent.load_weights(tmp_path)
    assert_same_weights(source, agent)
    assert float(agent.log_temperature) == -2


@pytest.mark.parametrize("shipped", ["dqn-lunarlander", "reinforce-cartpole", "ddpg-pendulum"])
def test_shipped_policies_can_be_started_from(shipped):
    exported = tfrl.ExportedPolicy(path := ROOT / "savedmodels" / shipped / "1")
    cls = getattr(tfrl, exported.info["algorithm"].upper())
    agent = cls(exported.observations.space, exported.actions.space, **tfrl.network_settings(path.parent))
    agent.load_weights(path.parent)
    leaves = agent.observations.examples(64)
    np.testing.assert_allclose(agent.predict(leaves[0]), exported.serve(Observed(leaves))["action"], atol=1e-4)


def test_a_mismatch_is_refused_by_name_and_changes_nothing(clones):
    path, env = clones["discrete"]
    agent = make("DQN", env, hidden_units=(8,), activation="tanh")
    before = agent.get_weights()
    with pytest.raises(tfrl.UsageError, match=r"Make the agent with hidden_units=\[16\], activation='relu'\."):
        agent.load_weights(path)
    assert all(map(np.array_equal, before, agent.get_weights()))
    with pytest.raises(tfrl.UsageError, match=r"acts in Box.*this agent in Discrete"):
        agent.load_weights(clones["box"][0])


@pytest.mark.parametrize("settings", [{"prioritized": True}, {"recurrent_units": 4, "sequence_steps": 4}])
def test_demonstrations_teach_what_exploring_cannot_find(settings, tmp_path):
    env = Corridor(steps=12, goal=11)
    shown = record(env, lambda *_: 1, 1)
    agent = make("DQN", env, learning_rate=0.01, tau=0.2, epsilon=0.1, gamma=0.9, **settings)
    agent.fit(env, 13, demonstrations=shown, verbose=0)
    agent.save(tmp_path)
    agent.fit(env, 400 if "prioritized" in settings else 27, demonstrations=shown, verbose=0)
    if "prioritized" in settings:
        assert agent.evaluate(env, 1).metrics == {"success_rate": 1}
    else:
        (resumed := tfrl.load(tmp_path)).fit(env, 27, demonstrations=shown, verbose=0)
        assert_same_weights(agent, resumed)


def test_hindsight_gives_each_goal_its_own_returns():
    env = Corridor(steps=4, goal=9)
    agent = make("DQN", env, hindsight=True, gamma=0.5, n_step=2, train_every=4, learning_starts=100)
    agent.fit(env, 0, verbose=0)
    observation = env.reset()[0]
    for _ in range(4):
        following, *outcome, _ = env.step(1)
        agent.observe(observation, 1, outcome[0], following, *outcome[1:])
        observation = following
    replay, draws = agent.replay, np.random.default_rng(0).random(400)
    batch = replay._sampled(replay.tensors(), tf.constant((4 * draws).astype(np.int32)), tf.constant(draws))
    (start, _, goal), (end, _, next_goal) = (np.hstack(one).T for one in (batch.observations, batch.next_observations))
    assert (goal == next_goal).all()
    assert np.mean(goal == 9) == pytest.approx(0.2, abs=0.06)
    # By the distance to the goal: the rewards, the discount and the steps taken.
    expected = {1: (0, 0, 1), 2: (-1, 0, 2), 3: (-1.5, 0.25, 2), 4: (-1.5, 0.25, 2), 6: (-1, 0.5, 1)}
    found = set(zip(goal - start, batch.rewards.numpy(), batch.discounts.numpy(), end - start))
    assert found == {(far, *expected.get(far, (-1.5, 0.25, 2))) for far in (1, 2, 3, 4, 6, 7, 8, 9)}
    assert agent.steps == 4


@pytest.mark.parametrize("name", ["DQN", "SAC"])
def test_hindsight_learns_and_resumes_with_several_environments(name, tmp_path):
    def fresh_env():
        return gymnasium.vector.SyncVectorEnv(
            [lambda: Corridor(spaces.Box(-1, 1, (1,)) if name == "SAC" else None)] * 3
        )

    agent = make(name, fresh_env(), hindsight=True, learning_rate=0.01, gamma=0.9, prioritized=name == "SAC")
    agent.fit(fresh_env(), 13, verbose=0)
    agent.save(tmp_path)
    agent.fit(fresh_env(), 200, verbose=0)
    (resumed := tfrl.load(tmp_path)).fit(fresh_env(), 200, verbose=0)
    assert_same_weights(agent, resumed)
    if name == "DQN":
        agent.fit(fresh_env(), 400, verbose=0)
        assert agent.evaluate(fresh_env(), 6, seed=0).metrics == {"success_rate": 1}


def test_hindsight_refuses_what_it_cannot_relabel():
    with pytest.raises(tfrl.UsageError, match="achieved_goal and desired_goal"):
        make("DQN", Wander(), hindsight=True)
    env = gymnasium.wrappers.TransformReward(Corridor(), lambda reward: 10 * reward)
    with pytest.raises(tfrl.UsageError, match="paid -10 where compute_reward says -1"):
        make("DQN", env, hindsight=True).fit(env, 20, verbose=0)
