"""Mixed actions, text leaves, the user's own figures, diagnostics and sampling."""

import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from kit import action_space, assert_same_weights, make
from probes import Chain, Gearbox, Match, Recall, Wander

import tfrl
from tfrl.math.losses import expectile_loss, explained_variance
from tfrl.models.heads import Greedy, stochastic_head
from tfrl.spaces.actions import action_layout


def wrapped(make_env, count, mode=AutoresetMode.NEXT_STEP):
    """A wrapper hides the sub-environments, so the vector environment's own step runs."""
    return gymnasium.vector.VectorWrapper(SyncVectorEnv([make_env] * count, autoreset_mode=mode))


def test_mixed_actions_are_learned_and_served(tmp_path):
    agent = make("PPO", Gearbox(), learning_rate=0.02, jit_compile="auto")
    agent.fit(wrapped(Gearbox, 2), 1_200, verbose=0)
    actions = agent.predict({"wanted": np.array([0, 1])}, [{"gear": [1, 1, 0]}] * 2)
    assert actions["gear"].tolist() == [1, 2]
    np.testing.assert_allclose(actions["more"][0], 3, atol=0.5)
    assert agent.act({"wanted": 0}, action_mask=[0, 0, 1])["gear"] == 3
    agent.export(tmp_path)
    exported = tfrl.ExportedPolicy(tmp_path)
    assert {"action_gear", "action_more_0", "action_more_1", "probabilities_gear"} <= exported.info["outputs"].keys()
    assert exported.evaluate(Gearbox(), 4, seed=0).mean_return == pytest.approx(
        agent.evaluate(Gearbox(), 4, seed=0).mean_return
    )
    assert len(set(exported.evaluate(Gearbox(), 4, seed=0, sample=True).returns)) == 4


def test_mixed_actions_with_memory_resume_and_export(tmp_path):
    straight, paused = (make("REINFORCE", Gearbox(), recurrent_units=4) for _ in range(2))
    straight.fit(Gearbox(), 20, verbose=0)
    paused.fit(Gearbox(), 3, verbose=0)
    paused.save(tmp_path / "agent")
    (paused := tfrl.load(tmp_path / "agent")).fit(Gearbox(), 17, verbose=0)
    assert_same_weights(straight, paused)
    observation, info = (env := Gearbox()).reset(seed=0)
    action = paused.act(observation, explore=True, **info)
    paused.observe(observation, action, env.step(action)[1], observation, True, False, **info)
    paused.export(tmp_path / "policy.tflite")
    assert np.isfinite(tfrl.ExportedPolicy(tmp_path / "policy.tflite").evaluate(env, 2).returns).all()


def test_a_joint_distribution_sums_its_parts():
    head = stochastic_head(action_layout(spaces.Tuple([spaces.Box(-1, 1, (1,)), spaces.Discrete(2)])))
    # A mean of 0.5, logits for chances of 1 to 3, and a deviation of 2.
    distribution = head.distribution(tf.constant([[0.5, 0.0, np.log(3), np.log(2)]], tf.float32))
    normal = np.log(2 * np.sqrt(2 * np.pi))
    assert float(distribution.log_prob(tf.constant([[2.5, 1.0]]))[0]) == pytest.approx(-0.5 - normal + np.log(0.75))
    assert float(distribution.entropy()[0]) == pytest.approx(0.5 + normal - 0.25 * np.log(0.25) - 0.75 * np.log(0.75))


def test_dqn_takes_combinations(tmp_path):
    env = Match(spaces.MultiDiscrete([2, 3], start=[1, -1]), [[2, -1], [1, 1]])
    agent = make("DQN", env, learning_rate=0.02)
    agent.fit(env, 400, verbose=0)
    assert agent.predict([5, 6]).tolist() == [[2, -1], [1, 1]]
    assert agent.predict([5], [[1, 0, 0, 1, 0]]).tolist() == [[1, 0]]
    agent.export(tmp_path / "policy.tflite")
    assert tfrl.ExportedPolicy(tmp_path / "policy.tflite").evaluate(env, 4).mean_return == 0
    head = Greedy(agent.actions)
    assert head.indices(tf.constant([[1, 2], [1, 0]])).numpy().tolist() == [5, 3]
    with pytest.raises(tfrl.UsageError, match="at most 512 combinations of actions, and these have 1,000"):
        make("DQN", Wander(action_space=spaces.MultiDiscrete([10] * 3)))


def test_text_that_changes_is_refused_by_name():
    with pytest.raises(tfrl.UsageError, match="'mission' is text that changes"):
        make("PPO", Gearbox()).evaluate(Gearbox(("left", "right")), 20, seed=0)


@pytest.fixture(scope="module")
def logging_agent():
    return make("DQN", Recall(), log_info=["cost"], learning_starts=10**6)


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
@pytest.mark.filterwarnings("ignore::tfrl.envs.source.EpisodeRestartWarning")
def test_figures_come_from_each_last_step(logging_agent, mode):
    env, episodes = Recall() if mode is None else wrapped(Recall, 3, mode), []
    listener = keras.callbacks.Callback()
    listener.on_episode_end = episodes.append
    logs = logging_agent.fit(env, 90, epoch_steps=10**6, callbacks=[listener], verbose=0).history
    assert {episode.info["cost"] for episode in episodes} == {1, 3}
    assert logs["mean_cost"] == pytest.approx([np.mean([episode.info["cost"] for episode in episodes])])
    assert logs["success_rate"] == pytest.approx(logs["mean_return"])
    result = logging_agent.evaluate(env, 7, seed=0)
    signs = [Recall().reset(seed=seed)[0][0] for seed in range(7)]
    assert result.metrics == pytest.approx({"success_rate": result.mean_return, "mean_cost": 2 + np.mean(signs)})


def test_a_key_that_never_comes_is_named():
    with pytest.warns(UserWarning, match="'price', which was in the last info of no episode"):
        make("DQN", Recall(), log_info="price").fit(Recall(), 6, verbose=0)


def test_ppo_tells_how_its_updates_went_and_stops_at_target_kl():
    env = Wander(action_space=action_space("PPO"))
    agent = make("PPO", env, learning_rate=0.0, jit_compile="auto", target_kl=1e-4)
    logs = {name: values[0] for name, values in agent.fit(env, 24, verbose=0).history.items()}
    assert (logs["approx_kl"], logs["clip_fraction"], agent.updates) == pytest.approx((0, 0, 6), abs=1e-6)
    assert logs["entropy"] == pytest.approx(np.log(3), abs=0.01)
    assert logs["loss"] == pytest.approx(logs["actor_loss"] + 0.5 * logs["critic_loss"], abs=1e-5)
    assert logs["explained_variance"] < 0.5
    agent.optimizer.learning_rate = 0.5
    assert agent.fit(env, 24, verbose=0).history["approx_kl"][0] > 1e-4
    assert agent.updates == 6 + 2  # The first update of a rollout has not moved yet.


def test_sampling_differs_from_the_likeliest_action():
    env = Match(spaces.Discrete(2), [0, 0])
    agent = make("PPO", env)
    first, second = (agent.evaluate(env, 200, seed=0, sample=True).mean_return for _ in range(2))
    assert first == second == pytest.approx(-0.5, abs=0.12)
    with pytest.raises(tfrl.UsageError, match="no distribution to sample"):
        make("DQN", env).evaluate(env, sample=True)


def test_values_and_errors_are_logged_in_units_of_reward():
    env = gymnasium.wrappers.TransformReward(Chain(length=1), lambda reward: 1_000 * reward)
    logs = make("DQN", env, learning_rate=0.02).fit(env, 300, epoch_steps=24, verbose=0).history
    assert logs["td_error"][0] > 200
    assert (logs["mean_value"][-1], logs["td_error"][-1]) == pytest.approx((1_000, 0), abs=30)


def test_the_maths():
    assert float(explained_variance(tf.constant([0.0, 2.0]), tf.constant([0.0, 4.0]))) == 0.75
    np.testing.assert_allclose(expectile_loss(tf.constant([2.0, -2.0]), 0.75), [3, 1])
