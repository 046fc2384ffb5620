import os

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from kit import ROOT, action_space, agents, assert_same_weights, make, python
from probes import Wander
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tfrl
from tfrl.runs.config import RunConfig
from tfrl.spaces.observations import Observed

pytest.importorskip("ale_py")
SHORT_GAME = {"max_num_frames_per_episode": 400}


def test_the_articles_frame_and_network():
    env = tfrl.make_env("MsPacman-v0")
    agent = tfrl.DQN(
        env.observation_space,
        env.action_space,
        **RunConfig.create("dqn", "MsPacman-v0", "article").agent.to_dict(),
    )
    frame = np.zeros((1, 210, 160, 3), np.uint8)
    frame[0, 1, 0], frame[0, 3, 2], frame[0, 175, 158], frame[0, 2, 0] = (210, 164, 74), (30, 60, 63), 255, 99
    expected = np.full((1, 88, 80, 1), -1.0)
    expected[0, 1, 1], expected[0, 87, 79] = -0.6, 1
    np.testing.assert_allclose(agent.encoder.encode(agent.encoder.compact([frame])), expected, atol=1e-6)
    kernels = [tuple(weight.shape) for weight in agent.q_network.weights[::2]]
    assert kernels == [(8, 8, 1, 32), (4, 4, 32, 64), (3, 3, 64, 64), (7040, 128), (128, 9)]


def test_the_article_run_reports_and_exports_raw_frames(cli, tmp_path):
    flags = (
        "--steps 120 --learning-starts 110 --validation-episodes 1 --test-episodes 1 --env-args max_episode_steps=50"
    )
    assert cli(f"train dqn MsPacman-v0 --preset article --out run {flags}")[0] == 0
    events = EventAccumulator(str(tmp_path / "run")).Reload()
    assert events.Graph().node
    tags = set(events.Tags()["tensors"])
    assert {"loss", "episode/score", "episode/replay_size"} <= tags
    histograms = [tf.make_ndarray(events.Tensors(tag)[0].tensor_proto) for tag in tags if "activations/" in tag]
    units = [9, 128, 11 * 10 * 64, 11 * 10 * 64, 22 * 20 * 32]
    assert sorted(buckets[:, 2].sum() / 32 for buckets in histograms) == units
    counts = [
        np.frombuffer(events.Tensors(f"episode/action_{index}")[0].tensor_proto.tensor_content, np.float32)
        for index in range(9)
    ]
    # Random actions, where the greedy one would be the same each time.
    assert sum(counts) == 50 and np.count_nonzero(counts) > 5
    exported = tfrl.ExportedPolicy(tmp_path / "run/savedmodel")
    assert exported.info["inputs"] == {"observation": {"dtype": "uint8", "shape": [None, 210, 160, 3]}}
    replay = tfrl.load(tmp_path / "run").replay
    assert replay.nbytes / len(replay) < 1.1 * 88 * 80


@pytest.mark.parametrize("command", ["evaluate --episodes 1", "play --out game.gif"])
def test_a_command_on_a_game_prints_only_its_result(command, tmp_path):
    env = tfrl.make_env("MsPacman-v0", env_args={"obs_type": "ram"})
    agent = make("DQN", env)
    agent.export(tmp_path / "policy", env_id="MsPacman-v0", env_args={"obs_type": "ram"})
    result = python("-m", "tfrl", *command.split(), "policy", "--max-steps", 3, cwd=tmp_path, check=True)
    assert result.stdout.startswith("Mean return 0.0") and not result.stderr


def test_a_command_never_convolves_with_onednns_reference_code():
    """That takes seventy times as long, and is what a processor without AVX-512 gets if oneDNN is forced on."""
    command = ["evaluate", ROOT / "savedmodels/dqn-mspacman", "--episodes", 1, "--max-steps", 2]
    result = python("-m", "tfrl", *command, env=os.environ | {"ONEDNN_VERBOSE": "1"}, check=True)
    assert "Mean return" in result.stdout and "convolution,ref" not in result.stdout


def test_games_give_raw_scores_sticky_actions_and_one_frame_skip():
    env = tfrl.make_env("ALE/MsPacman-v5", num_envs=2, env_args=SHORT_GAME)
    assert env.spec.kwargs["repeat_action_probability"] == 0.25
    observations, start = env.reset(seed=0)
    assert observations.shape == (2, 4, 84, 84) and not observations[:, :3].any()
    assert (env.step(np.zeros(2, int))[4]["episode_frame_number"] - start["episode_frame_number"]).tolist() == [4, 4]

    agent = make("DQN", env, reward_transform="clip", epsilon=1.0, learning_starts=1_000, replay_capacity=1_000)
    assert agent.fit(env, 400, verbose=0).history["mean_return"][0] >= 10
    assert agent.replay.tensors()["rewards"].numpy().max() == 1
    assert agent.replay.nbytes / len(agent.replay) < 7_500
    clipping = gymnasium.make_vec("ALE/MsPacman-v5", 2, **SHORT_GAME)
    raw = agent.evaluate(env, 2, seed=0)
    assert raw.returns.min() >= 10
    np.testing.assert_equal(agent.evaluate(clipping, 2, seed=0), raw)


def test_a_lost_life_stops_the_bootstrap_and_not_the_game():
    env = tfrl.make_env("ALE/MsPacman-v5", wrappers=["tfrl.envs.atari.LifeLoss"])
    agent = make(
        "DQN", env, epsilon=1.0, learning_starts=9_999, replay_capacity=3_000, train_every=1, reward_transform="sqrt"
    )
    agent.fit(env, episodes=1, verbose=0)
    stored = {
        name: agent.replay.tensors()[name].numpy()[: agent.steps] for name in ("terminated", "following", "rewards")
    }
    deaths = np.flatnonzero(stored["terminated"])
    assert len(deaths) == 3 and deaths[-1] == agent.steps - 1
    assert (stored["following"][deaths] == deaths).all()
    assert np.unique(stored["rewards"])[1] == pytest.approx(11**0.5 - 1)


@agents()
@pytest.mark.parametrize("shape", [(3, 40, 40), (40, 40, 3)])
def test_images_get_convolutions(name, shape):
    agent = make(name, Wander(spaces.Box(0, 255, shape, np.uint8), action_space(name)))
    for network in filter(None, (agent.policy.network, getattr(agent, "critic", None))):
        assert tuple(network.weights[0].shape) == (8, 8, 3, 32)


def test_stacked_frames_resume_exactly_and_export(tmp_path):
    def env():
        return gymnasium.wrappers.FrameStackObservation(Wander(spaces.Box(0, 255, (8, 8, 3), np.uint8)), 2)

    straight, paused = (make("DQN", env(), replay_capacity=30) for _ in range(2))
    straight.fit(env(), 90, verbose=0)
    paused.fit(env(), 51, verbose=0)
    paused.save(tmp_path)
    paused = tfrl.load(tmp_path)
    paused.fit(env(), 39, verbose=0)
    assert_same_weights(straight, paused)
    paused.export(tmp_path / "policy.tflite")
    stacks = paused.observations.examples(4)
    assert (
        tfrl.ExportedPolicy(tmp_path / "policy.tflite").serve(Observed(stacks))["action"] == paused.predict(stacks[0])
    ).all()
