"""Recurrent policies, with every agent."""

import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from kit import MEMORY, action_space, agents, assert_same_weights, make
from probes import Chain, Recall, Wander

import tfrl
from tfrl.spaces.observations import Observed
from tfrl.spaces.rows import Rows

SEEN = spaces.Dict(state=spaces.Box(-1, 1, (2,), np.float32), view=spaces.Box(0, 255, (2, 6, 12), np.uint8))


@pytest.mark.parametrize("name", ["DQN", "SAC", "PPO", "REINFORCE"])
def test_learns_what_only_memory_can(name):
    env = Recall(spaces.Box(-1, 1, (1,), np.float32) if name == "SAC" else spaces.Discrete(2))
    more = {"rollout_steps": 96, "batch_size": 32} if name == "PPO" else {}
    agent = make(name, env, **MEMORY, **more, learning_rate=0.01, jit_compile="auto")
    agent.fit(env, 1_000 if name in ("DQN", "SAC") else 3_000, verbose=0)
    assert agent.evaluate(env, 20, seed=0).mean_return > 0.8


@agents()
def test_resumes_in_mid_episode_whatever_else_plays(name, tmp_path):
    masked = name in ("DQN", "PPO")

    def wander():
        return Wander(SEEN if name in ("DQN", "REINFORCE") else None, action_space(name), masked)

    def fresh_env():
        return gymnasium.vector.SyncVectorEnv([wander] * 2)

    settings = MEMORY | ({"prioritized": True} if name in ("DQN", "TD3") else {"recurrent_cell": "lstm"})
    straight = make(name, fresh_env(), **settings)
    start = straight.recurrence.get_weights()
    straight.fit(fresh_env(), 33, verbose=0)
    straight.save(tmp_path / "agent")
    straight.fit(fresh_env(), 60, verbose=0)
    assert not any(map(np.array_equal, start, straight.recurrence.get_weights()))
    paused = tfrl.load(tmp_path / "agent")
    paused.evaluate(wander(), 1)
    paused.act(wander().reset()[0])
    paused.fit(fresh_env(), 60, verbose=0)
    assert_same_weights(straight, paused)

    path = tmp_path / ("policy.tflite" if name in ("DQN", "SAC", "PPO") else "policy")
    paused.export(path)
    exported = tfrl.ExportedPolicy(path)
    assert exported.info["inputs"]["state"] == {"dtype": "float32", "shape": [None, paused.policy.state_size]}
    scores = [policy.evaluate(fresh_env(), 4, seed=0).returns for policy in (paused, exported)]
    np.testing.assert_allclose(*scores, atol=1e-3)


def test_memory_behind_convolutions_stays_in_xla():
    env = Wander(SEEN)
    agent = make("PPO", env, **MEMORY, jit_compile="auto")
    agent.fit(env, 24, verbose=0)
    assert agent.updates and agent.trainer.learner.block.mode == "xla step"


@pytest.fixture(scope="module")
def agent():
    cell = keras.layers.StackedRNNCells([keras.layers.LSTMCell(3), keras.layers.SimpleRNNCell(4)])
    options = {"normalize_observations": False, "replay_capacity": 24, "burn_in": 2, "n_step": 2}
    return make("DQN", Wander(), recurrent_cell=cell, sequence_steps=4, **options)


def test_every_interface_carries_the_same_state(agent, tmp_path):
    observations = np.random.default_rng(0).uniform(-1, 1, (5, 1, 3)).astype(np.float32)
    agent.save(tmp_path / "agent")
    tfrl.load(tmp_path / "agent").export(tmp_path / "export")
    agent.policy.save(tmp_path / "policy.keras")
    exported, model = tfrl.ExportedPolicy(tmp_path / "export"), keras.saving.load_model(tmp_path / "policy.keras")
    for _ in range(2):
        agent.reset_state()
        state = None
        for observation in observations:
            served, modelled = exported.serve(Observed([observation]), state), model(observation, state=state)
            actions, state = agent.predict(observation, state)
            assert agent.act(observation[0]) == actions[0] == served["action"][0]
            assert state[0, -3:].tolist() == np.eye(3)[actions[0]].tolist()  # The previous action.
            for other in (served["next_state"], agent.trainer.own_loop.state, modelled[1]):
                np.testing.assert_allclose(other, state, atol=1e-5)
    with pytest.raises(tfrl.UsageError, match=r"state must have shape \(1, 13\)"):
        agent.predict(observations[0], state=np.zeros((2, 13)))


def test_observe_remembers_the_action_that_was_taken(agent):
    observation = np.zeros(3, np.float32)
    for action in range(3):
        agent.act(observation)
        agent.observe(observation, action, 0.0, observation + 1, False, False)
        assert agent.trainer.own_loop.state[0, -3:].argmax() == action
    agent.act(observation)  # Not where the last step led, so a new episode.
    np.testing.assert_array_equal(agent.trainer.own_loop.state, agent.predict([observation])[1])


def test_the_batched_unroll_equals_stepping(agent):
    replay, recurrence = agent.replay, agent.recurrence
    step = tf.function(recurrence.step)

    @tf.function
    def unrolled(inputs, starts):
        batch = replay.drawn(inputs, starts)
        return batch.sequences, *recurrence.recall(agent.encoder, batch.sequences, agent.burn_in)

    @given(st.lists(st.tuples(st.integers(0, 1), st.sampled_from("----tc")), min_size=24, max_size=40), st.integers(0))
    def check(script, seed):
        random, states, seen, rows, stepped = np.random.default_rng(seed), {}, {}, [], {}
        for number, (env, ending) in enumerate(script):
            first = env not in states
            before, after = random.uniform(-1, 1, (2, 1, 3)).astype(np.float32)
            before, action = before if first else seen[env], random.integers(3, size=1, dtype=np.int32)
            state = states.pop(env, np.zeros((1, recurrence.size), np.float32))
            features, carried = step(before, state)
            following = recurrence.remember(carried, action).numpy()
            stepped[number] = features[0], step(after, following)[0][0], env, ending
            if ending == "-":
                states[env], seen[env] = following, after
            flags = {"envs": [env], "first": [first], "terminated": [ending == "t"], "rewards": [1000.0 * number]}
            columns = {name: np.array(value) for name, value in flags.items()}
            rows.append(Rows(columns, before_0=before, after_0=after, actions=action, states=state))
        replay.append(Rows.concatenate(rows))
        inputs = replay.tensors()
        starts = tf.constant(random.integers(24, size=3), tf.int32)
        names, features, next_features = unrolled(inputs, starts)
        by_observation = {row["before_0"].tobytes(): number for number, row in enumerate(rows)}
        for observation, found, found_next in zip(
            np.reshape(names.leaves[0][:, 2:6], (-1, 3)), features, next_features
        ):
            number = by_observation[observation.tobytes()]
            expected, expected_next, env, ending = stepped[number]
            later = [other for other in stepped if other > number and stepped[other][2] == env]
            np.testing.assert_allclose(found, expected, atol=1e-5)
            np.testing.assert_allclose(
                found_next, stepped[later[0]][1] if ending == "-" and later else expected_next, atol=1e-5
            )

    check()


def test_a_time_limit_bootstraps_from_the_state_that_it_cut():
    env = Chain(length=2, terminates=False, blind=True)
    agent = make("DQN", env, **MEMORY, gamma=0.5, learning_rate=0.02)
    history = agent.fit(env, 600, epoch_steps=200, verbose=0).history
    assert history["mean_value"][-1] == pytest.approx(2, abs=0.15)


def test_what_cannot_remember_is_refused():
    class OwnTape(tfrl.DQN):
        def train_step(self, batch):
            return {"loss": self.compute_loss(batch)}

    env = Wander()
    with pytest.raises(tfrl.UsageError, match=r"self\.minimize"):
        OwnTape(env.observation_space, env.action_space, recurrent_units=4).fit(env, 1, verbose=0)
    with pytest.raises(tfrl.UsageError, match="no whole RNN layer"):
        make("PPO", env, recurrent_cell=keras.layers.Dense(3))
    with pytest.raises(tfrl.UsageError, match="recurrent_units"):
        make("PPO", env, recurrent_cell="lstm")
