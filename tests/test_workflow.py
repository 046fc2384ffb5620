"""A team's own agents, networks and figures, and what a run does when nobody has tuned it."""

import re
import shutil
import sys
from pathlib import Path

import pytest
from run_kit import OWN_MODULE, TRAIN, assert_same_run, contents, validations
from test_experiments import fake_run, pretended_training  # noqa: F401 (a fixture)

import tfrl
from tfrl.runs.agents import load_run_agent
from tfrl.runs.config import RunConfig
from tfrl.runs.folder import RunFolder
from tfrl.runs.scores import is_rising, shown

OWN = TRAIN.replace("dqn", "mine:Careful") + " --q-network mine:build --caution 0.25 --rounds 3 --loud"


@pytest.fixture
def mine(cli):
    Path("mine.py").write_text(OWN_MODULE)
    yield
    sys.modules.pop("mine", None)


def test_ones_own_agent_and_network_train_resume_and_export(cli, mine):
    assert cli(f"{OWN} --steps 32 --out whole")[0] == cli(f"{OWN} --steps 16 --out run")[0] == 0
    assert cli("train --resume run --steps 32 --quiet")[0] == 0
    assert_same_run("run", "whole")
    agent = load_run_agent(RunFolder("run"))
    assert (type(agent).__name__, agent.caution, agent.rounds, agent.limit, agent.loud) == (
        "Careful",
        0.25,
        3,
        None,
        True,
    )
    assert cli("export run models")[0] == cli("evaluate run/checkpoint --episodes 1")[0] == 0
    assert cli(f"{OWN} --init whole --steps 4 --out warm")[0] == 0

    Path("mine.py").rename("run/planted.py")
    del sys.modules["mine"]
    config = Path("run/config.toml")
    config.write_text(config.read_text().replace("mine:", "run.planted:"))
    assert cli("evaluate run --episodes 1")[0] == cli("plot run whole --out curves.png")[0] == 0
    for command in ("export run models", "evaluate run/checkpoint", "train --resume run --steps 48"):
        assert "inside the run's folder" in cli(command)[2] and "run.planted" not in sys.modules


ANNOTATED = """
import dataclasses, gymnasium, keras, tensorflow as tf, tfrl
from gymnasium.envs.classic_control import CartPoleEnv
from tfrl.settings import DQNSettings

class Pole(CartPoleEnv):
    def reset(self, *, seed: Unseen = None, options: Unseen = None) -> Unseen:
        return super().reset(seed=seed)

class Plain(gymnasium.vector.VectorWrapper):
    def __init__(self, env: Unseen) -> None:
        super().__init__(env)

@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(DQNSettings):
    extra: Unseen | None = None

class Typed(tfrl.DQN):
    settings_class = Settings

    def __init__(self, *spaces: Unseen, **settings: Unseen) -> None:
        super().__init__(*spaces, **settings)

    def compute_targets(self, batch: Unseen) -> Unseen:
        targets = super().compute_targets(batch)
        if tf.reduce_mean(targets) > 100:
            targets = targets / 2
        return targets

def build(observation_space: Unseen, action_space: Unseen) -> Unseen:
    return keras.Sequential([keras.layers.Dense(2)])

gymnasium.register("Pole-v0", Pole, max_episode_steps=20)
"""


def test_annotations_may_name_what_only_a_type_checker_imports(cli):
    Path("annotated.py").write_text(ANNOTATED)
    own = "annotated:Typed annotated:Pole-v0 --q-network annotated:build --wrappers annotated.Plain --num-envs 2"
    quick = "--steps 64 --learning-starts 16 --test-episodes 1 --validation-episodes 1"
    status, _, error = cli(f"train {own} {quick} --out run")
    assert status == 0, error
    assert load_run_agent(RunFolder("run")).updates > 0


def test_a_lone_checkpoint_imports_its_agent_only_when_told(cli, mine):
    Path("gift.py").write_text("import tfrl\nclass Gift(tfrl.DQN): ...")
    env = tfrl.make_env("CartPole-v1")
    agent = tfrl.DQN(env.observation_space, env.action_space, hidden_units=[2])
    # As if it had been saved elsewhere, so that this process has no such class.
    agent.__class__ = stand_in = type("Gift", (tfrl.DQN,), {"__module__": "gift"})
    agent.save("saved")
    stand_in.__name__ = "Gone"
    command = "evaluate saved --env CartPole-v1 --episodes 1"
    assert "Add: --agent gift:Gift" in cli(command)[2] and "gift" not in sys.modules
    assert cli(f"{command} --agent gift:Gift")[0] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("mine:Carful CartPole-v1", "Did you mean 'Careful'"),
        ("mine:build CartPole-v1", "is no agent"),
        ("nowhere:Agent CartPole-v1", "Cannot import 'nowhere'"),
        ("mine:Careful CartPole-v1 --rounds 1.5", "rounds must be a whole number"),
        ("mine:Careful CartPole-v1 --cation 1", "Did you mean '--caution'"),
        ("dqn CartPole-v1 --actor mine:build", "Its networks: q_network"),
        ("dqn CartPole-v1 --q-network build", "must be MODULE:FUNCTION"),
        ("dqn CartPole-v1 --q-network mine:Settings", "function of (observation_space, action_space)"),
    ],
)
def test_a_mistake_in_a_name_is_refused(cli, mine, arguments, message):
    status, _, error = cli(f"train {arguments}")
    assert status == 2 and message in error and not Path("runs").exists()


@pytest.mark.usefixtures("pretended_training")
def test_a_search_takes_an_agents_own_ranges(cli, mine):
    command = "tune mine:Careful CartPole-v1 --steps 60 --trials 2 --confirm-seeds 1 --jobs 1 --quiet --out search"
    assert "Did you mean" in cli(command.replace("Pole", "Pol"))[2] and not Path("search").exists()
    output = cli(command)[1]
    assert "'caution': 0." in output and re.search(r"'rounds': \d[,}]", output) and "'gamma'" in output
    assert "dueling" not in output
    assert 0 < RunConfig.create("mine:Careful", "CartPole-v1", "search/best.toml").agent.caution < 0.5


def test_a_run_stops_at_the_environments_threshold(cli):
    output = cli(TRAIN.replace("Buttons", "Goal") + " --max-steps 400 --out run")[1]
    result = RunFolder("run").result()
    assert result["solved"] and result["steps"] < 400 and result["ended_by"] == "score"
    assert result["random_score"] < 20 and f"A random player scores {shown(result['random_score'])}" in output


def test_a_run_out_of_time_validates_exports_and_can_have_more(cli, monkeypatch):
    # Starting up takes no time, so that a busy machine gets to train too.
    monkeypatch.setattr("tfrl.runs.upkeep.Checkpoints.seconds", property(lambda self: self._agent.steps / 10))
    command = TRAIN.replace("Buttons", "Slow").replace("--quiet", "")
    status, output, bar = cli(f"{command} --steps 9000 --epoch-steps 9000 --max-minutes 0.02 --out run")
    steps = RunFolder("run").result()["steps"]
    assert status == 0 and "until its time was up" in output and "return=" in bar
    assert steps < 9000 and [step for step, _ in validations("run")] == [steps]
    before = contents()
    assert cli("train --resume run")[0] == 0 and contents() == before
    assert "--max-minutes is its total" in cli("train --resume run --max-minutes 0.0001")[2]
    assert cli(f"train --resume run --max-minutes 99 --steps {steps + 4}")[0] == 0
    assert RunFolder("run").result()["steps"] == steps + 4


def test_a_sweep_of_format_2_keeps_its_defaults(cli, tmp_path):
    old = RunConfig.create("ppo", "Acrobot-v1", seed=0, gamma=0.5, epochs=3)
    fake_run(folder := tmp_path / "sweep/ppo/seed-0", old, [(10, 0)])
    text = re.sub(r"rematch_episodes.*\n|max_minutes.*\n", "", old.to_toml())
    text = re.sub(r"format_version = \d+", "format_version = 2", text)
    (folder / "config.toml").write_text(text.replace('stop_score = "target"', 'stop_score = "none"'))
    for _ in range(2):  # Resuming rewrites the file in today's format.
        stored = RunFolder(folder).config()
        assert (stored.run.rematch_episodes, stored.run.stop_score) == (0, None)
        assert RunConfig.create("ppo", "Acrobot-v1", seed=0, epochs=3).continuing(stored) == stored
        assert RunConfig.create("ppo", "Acrobot-v1", seed=0, epochs=4).continuing(stored) != stored
        RunFolder(folder).write_config(stored)
    assert RunConfig.create("ppo", "Acrobot-v1", seed=0, epochs=3).continuing(old) != old
    shutil.copy(folder / "config.toml", "preset.toml")
    assert "first_format" not in RunConfig.create("ppo", "Acrobot-v1", "preset.toml").to_toml()


@pytest.mark.parametrize(
    ("score", "target", "text"),
    [
        (7.96, 8, "7.96"),
        (7.99997, 8, "7.99997"),
        (8, 8, "8.0"),
        (0.0012345678, None, "0.001235"),
        (-6543.21, 0, "-6543.2"),
    ],
)
def test_a_score_has_enough_digits(score, target, text):
    assert shown(score, target) == text


def test_only_a_clear_rise_counts_as_improving():
    curves = [1, 2, 3], [1, 2, 3, 4], [0, 5, 9, 10, 10, 10, 10, 10], [0, 0, 0, 0, 9, 1, 2, 12]
    assert list(map(is_rising, curves)) == [None, True, False, False]


def test_a_run_can_go_by_a_cost(cli):
    command = TRAIN.replace("Buttons", "Costly") + " --log-info cost --detailed-report --score-by"
    output = cli(f"{command} mean_cost --lower-is-better --steps 48 --seed 1 --epoch-steps 8 --out cost")[1]
    rows, result = RunFolder("cost").metrics(), RunFolder("cost").result()
    costs = [row["val_mean_cost"] for row in rows]
    assert result["score"] == result["mean_cost"] == min(costs) < costs[-1] == 4 and "in mean_cost" in output
    assert rows[-1]["val_success_rate"] == 1 and 0 <= rows[-1]["mean_cost"] <= 4
    assert b"val_mean_cost" in next(Path("cost").glob("events.*")).read_bytes()
    assert f"success_rate 0.0\nmean_cost {min(costs)}" in cli("evaluate cost --episodes 2")[1]
    assert f"mean {min(costs)} in mean_cost" in cli("plot cost --out cost.png")[1]
    assert "mean 0.0 in success_rate" in cli("plot cost --y val_success_rate --out success.png")[1]

    output = cli(f"{command} success_rate --target-score 1 --max-steps 400 --out success")[1]
    assert "success_rate 1.0 (solved" in output and RunFolder("success").result()["ended_by"] == "score"


def test_a_score_that_cannot_be_had_is_refused(cli):
    for flags, message in (
        ("--score-by mean_cost", "Add: --log-info cost"),
        ("--score-by success_rate", "has no 'is_success'"),
        ("--lower-is-better", "name a cost"),
    ):
        assert message in cli(f"{TRAIN} {flags}")[2] and not Path("runs").exists()
    assert RunConfig.create("dqn", "Acrobot-v1", score_by="success_rate").run.target_score is None


PPO = "train ppo --quiet --seed 0 --hidden-units 4 --jit-compile false --steps 16 --rollout-steps 16 --epochs 1"
PPO += " --validation-episodes 4 --test-episodes 4 --rematch-episodes 0 --out run"


def test_a_run_says_when_sampling_is_better(cli):
    assert "Sampling its actions gives a clearly better return" in cli(PPO, "run_probes:Fickle-v0")[1]
    greedy, sampled = (float(cli(f"evaluate run --episodes 4 {flag}")[1].split()[2]) for flag in ("", "--sample"))
    assert greedy == 0 and sampled > 5


def test_a_detailed_report_takes_a_memory_and_joint_actions(cli):
    assert cli(f"{PPO} --detailed-report --recurrent-units 4", "run_probes:Levers-v0")[0] == 0
    assert b"activations/" in next(Path("run").glob("events.*")).read_bytes()
