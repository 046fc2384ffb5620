"""Making, describing and scoring environments, and the limits of the machine."""

import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium import spaces, wrappers
from kit import make, python

import tfrl
from tfrl import machine
from tfrl.envs.describe import describe_env
from tfrl.experiments.jobs import Runner
from tfrl.spaces.config import space_from_config, space_to_config


@pytest.mark.parametrize("n", [4, [4], [2, 3]])
def test_multibinary_survives_json(n):
    assert space_from_config(space_to_config(spaces.MultiBinary(n))) == spaces.MultiBinary(n)


def test_workers_take_ids_from_main_and_wrappers_with_lambdas(tmp_path):
    (tmp_path / "script.py").write_text("""
import gymnasium, tfrl
from gymnasium.envs.classic_control import CartPoleEnv
from tfrl.envs.describe import describe_env

if __name__ == "__main__":
    class Mine(CartPoleEnv): ...

    doubled = {"name": "gymnasium.wrappers.TransformReward", "func": lambda reward: 2 * reward}
    for name, entry_point in (("Class-v0", Mine), ("Text-v0", "__main__:Mine")):
        gymnasium.register(name, entry_point)
        env = tfrl.make_env(name, workers=True, wrappers=[doubled])
        info = describe_env(env)
        env.reset()
        print(info["env_id"], info["wrappers"][0]["withheld_args"], env.step([0])[1])
        env.close()
""")
    result = python(tmp_path / "script.py")
    assert result.stdout.splitlines() == ["Class-v0 ['func'] [2.]", "Text-v0 ['func'] [2.]"], result.stderr


def test_vector_wrappers_are_listed_and_made_again(cli):
    env = gymnasium.make_vec("FrozenLake-v1", 2, "sync")
    agent = make("DQN", env := wrappers.vector.FlattenObservation(env))
    agent.fit(env, 0, verbose=0)
    agent.export("model")
    listed = [one["name"].rpartition(":")[2] for one in describe_env(wrappers.vector.ClipReward(env, 0, 1))["wrappers"]]
    assert listed == ["FlattenObservation", "ClipReward"]
    assert cli("evaluate model --episodes 2")[0] == 0
    pytest.importorskip("imageio")
    assert cli("play model --max-steps 2 --out lake.gif")[0] == 0


@pytest.fixture(scope="module")
def player():
    pytest.importorskip("ale_py")
    env = tfrl.make_env("ALE/MsPacman-v5")
    agent = make("DQN", env, conv_layers=[[1, 8, 8]])
    return agent, agent.evaluate(env, 1, seed=0)


@pytest.mark.parametrize("switch", ["episodic_life", "life_loss_info"])
def test_a_score_is_of_a_whole_game(player, switch):
    agent, whole = player
    env = tfrl.make_env("ALE/MsPacman-v5", env_args={switch: True})
    np.testing.assert_equal(agent.evaluate(env, 1, seed=0), whole)
    with pytest.raises(tfrl.UsageError, match=f"{switch}=False"):
        agent.evaluate(gymnasium.vector.VectorWrapper(env), 1)


def test_a_bare_game_gives_its_true_score_or_none(player):
    from ale_py.vector_env import AtariVectorEnv

    def score(**arguments):
        return player[0].evaluate(
            AtariVectorEnv("ms_pacman", 1, repeat_action_probability=0.25, **arguments), 1, seed=0
        )

    np.testing.assert_equal(score(reward_clipping=False), player[1])
    for arguments in ({}, {"reward_clipping": False, "episodic_life": True}):
        with pytest.raises(tfrl.UsageError, match="make_vec"):
            score(**arguments)


@pytest.mark.parametrize("vector", [False, True])
def test_evaluation_switches_off_terminal_on_life_loss(vector):
    class Lives(gymnasium.Wrapper):
        """As AtariPreprocessing, which needs OpenCV."""

        terminal_on_life_loss = True

        def step(self, action):
            observation, reward, terminated, *rest = self.env.step(action)
            return observation, reward, terminated or self.terminal_on_life_loss, *rest

    single = Lives(gymnasium.make("probes:Chain-v0"))
    env = gymnasium.vector.SyncVectorEnv([lambda: single]) if vector else single
    assert make("DQN", env).evaluate(env, 1).mean_return == 3 and single.terminal_on_life_loss


def test_games_take_vector_observation_wrappers():
    pytest.importorskip("ale_py")
    reshape = {"name": "gymnasium.wrappers.vector.ReshapeObservation", "shape": [2, 168, 84]}
    env = tfrl.make_env("ALE/Pong-v5", env_args={"max_num_frames_per_episode": 200}, wrappers=[reshape])
    agent = make("DQN", env, conv_layers=[[1, 8, 8]], learning_starts=999)
    agent.fit(env, episodes=2, verbose=0)
    assert agent.episodes == 2 and agent.env_info["wrappers"][0]["name"].endswith("ReshapeObservation")
    with pytest.raises(tfrl.UsageError, match="wraps single ones"):
        tfrl.make_env("ALE/Pong-v5", wrappers=["gymnasium.wrappers.FlattenObservation"])


@pytest.mark.parametrize(
    ("membership", "files", "limited"),
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "4096", "a/b/cpu.max": "50000 100000"}, True),
        ("0::/", {"memory.max": "max", "cpu.max": "max 100000"}, False),
        (
            "4:memory:/docker/x\n3:cpu,cpuacct:/docker/x\n1:name=systemd:/",
            {"memory/memory.limit_in_bytes": "4096", "cpu/cpu.cfs_quota_us": "100", "cpu/cpu.cfs_period_us": "100"},
            True,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, False),
    ],
)
def test_a_containers_limits_are_obeyed(tmp_path, monkeypatch, membership, files, limited):
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    unlimited = psutil.virtual_memory().total, machine.usable_cores(), Runner(None).width
    for name, text in {"cgroup": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert (machine.memory_bytes(), machine.usable_cores(), Runner(None).width) == (
        (4096, 1, 1) if limited else unlimited
    )
