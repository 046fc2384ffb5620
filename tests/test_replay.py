import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from kit import make
from numpy.testing import assert_allclose, assert_array_equal
from probes import Wander

import tfrl
from tfrl.memory.intake import Returns
from tfrl.memory.priorities import Priorities
from tfrl.memory.rollouts import split_whole_episodes
from tfrl.memory.shared import Shared
from tfrl.spaces.rows import Rows


def transition(env, first, reward=0.0, ending="", before=0.0, after=0.0):
    names = ("envs", "first", "actions", "rewards", "terminated", "ended", "before_0", "after_0")
    values = (env, first, 0, reward, ending == "terminated", bool(ending), before, after)
    return Rows({name: np.array([value]) for name, value in zip(names, values)})


def stacked_stream(events, side, axis, padding):
    """Transitions of stacks of four random frames, from (environment, ending) pairs."""
    random, stacks = np.random.default_rng(0), {}
    for env, ending in events:
        if first := env not in stacks:
            frame = random.integers(256, size=(side, side), dtype=np.uint8)
            stacks[env] = [frame * padding] * 3 + [frame]
        before = stacks.pop(env)
        after = [*before[1:], random.integers(256, size=(side, side), dtype=np.uint8)]
        if not ending:
            stacks[env] = after
        yield transition(env, first, random.random(), ending, np.stack(before, axis), np.stack(after, axis))


def image_buffer(shape, capacity, **settings):
    network = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(2)])
    settings |= {"replay_capacity": capacity, "train_every": 1, "q_network": network}
    return tfrl.DQN(spaces.Box(0, 255, shape, np.uint8), spaces.Discrete(2), **settings).replay


@given(
    events=st.lists(
        st.tuples(st.integers(0, 2), st.sampled_from(["", "", "", "terminated", "truncated"])),
        min_size=20,
        max_size=60,
    ),
    capacity=st.integers(1, 25),
    n_step=st.integers(1, 4),
    block=st.integers(1, 9),
    axis=st.sampled_from([0, 2]),
    padding=st.integers(0, 1),
)
def test_stacks_and_n_step_returns_equal_a_naive_buffer(events, capacity, n_step, block, axis, padding):
    naive = list(stacked_stream(events, 6, axis, padding))
    buffer = image_buffer(naive[0]["before_0"].shape[1:], capacity, gamma=0.5, n_step=n_step)
    for start in range(0, len(naive), block):
        buffer.append(Rows.concatenate(naive[start : start + block]))
    numbers = np.arange(max(0, len(naive) - capacity), len(naive))
    batch = buffer.gather(buffer.tensors(), tf.constant(numbers % capacity, tf.int32))
    for row, number in enumerate(numbers):
        window = []
        for later in naive[number:]:
            if later["envs"] == naive[number]["envs"] and len(window) < n_step and not (window and window[-1]["ended"]):
                window.append(later)
        assert_array_equal(batch.observations[0][row], window[0]["before_0"][0])
        assert_array_equal(batch.next_observations[0][row], window[-1]["after_0"][0])
        assert_allclose(batch.rewards[row], sum(0.5**k * one["rewards"][0] for k, one in enumerate(window)), rtol=1e-5)
        assert batch.discounts[row] == (0 if window[-1]["terminated"] else 0.5 ** len(window))


def test_a_stacked_transition_takes_under_7500_bytes():
    events = [(step % 2, "terminated" if step % 201 == 200 else "") for step in range(3_000)]
    buffer = image_buffer((4, 84, 84), 1_000)
    for one in stacked_stream(events, 84, 0, 0):
        buffer.append(one)
    assert 84 * 84 < buffer.nbytes / len(buffer) < 7_500


def test_a_replay_that_cannot_fit_is_refused_with_its_size():
    with pytest.raises(tfrl.UsageError, match=r"needs 7,069\.0 GB.*Lower replay_capacity"):
        tfrl.DQN(spaces.Box(0, 255, (4, 84, 84), np.uint8), spaces.Discrete(2), replay_capacity=10**9)


def test_compiled_code_sees_later_writes_to_shared_memory():
    shared = Shared((3,), np.float32)
    total = tf.function(tf.reduce_sum, jit_compile=True)
    assert total(shared.tensor) == 0
    shared.array[:] = 2
    assert total(shared.tensor) == 6


def test_priorities_sample_in_proportion_with_importance_weights():
    priorities = Priorities(5_000, exponent=0.5, importance_exponent=1.0)
    priorities.update(tf.constant([3, 300, 4_999]), tf.constant([1.0, -4.0, 25.0]))
    priorities.add(tf.constant(5_007, tf.int64), tf.constant(5_008, tf.int64))
    rows, weights = priorities.sample(tf.constant((np.arange(1_300) + 0.5) / 1_300))
    assert dict(zip(*np.unique(rows, return_counts=True))) == {3: 100, 7: 500, 300: 200, 4_999: 500}
    assert_allclose(np.unique(weights), [0.2, 0.5, 1], rtol=1e-5)
    assert priorities.sample(tf.constant([0, 1 - 1e-12], tf.float64))[0].numpy().tolist() == [3, 4_999]


@pytest.mark.parametrize("shape", [(3,), (4, 12, 12)])
def test_prioritized_replay_is_compiled_and_ranks_only_stored_rows(shape):
    env = Wander(spaces.Box(0, 255, shape, np.uint8))
    agent = make("DQN", env, prioritized=True, jit_compile="auto")
    agent.fit(env, 64, verbose=0)
    assert agent.trainer.learner.block.mode == ("xla block" if len(shape) == 1 else "xla step")
    leaves = agent.priorities.variables[0].numpy().ravel()
    assert leaves[:64].all() and not leaves[64:].any()
    assert len(np.unique(leaves)) > 20


def test_whole_episodes_leave_unfinished_ones_and_drop_abandoned_ones():
    steps = [(0, True, 1), (1, True, 2), (0, True, 3), (0, False, 4, "truncated"), (1, False, 5)]
    finished, unfinished = split_whole_episodes(Rows.concatenate([transition(*step) for step in steps]))
    assert (finished["rewards"].tolist(), unfinished["rewards"].tolist()) == ([3, 4], [2, 5])


@pytest.mark.parametrize(("ending", "scale"), [("truncated", 2), ("terminated", 1.5)])
def test_the_value_scale_is_the_deviation_of_a_return_that_runs_through_time_limits(ending, scale):
    # The running returns are 2 and 6, or 2 and 5.
    rows = Rows.concatenate([transition(0, True, 2.0, ending), transition(0, True, 5.0)])
    (returns := Returns(0.5)).update(rows, across_time_limits=True)
    assert returns.scale == scale
    (steady := Returns(0.0)).update(transition(0, True, -8.0), across_time_limits=True)
    assert steady.scale == 2
