"""Runs that start from logs, demonstrations or a trained policy."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from kit import ROOT, assert_same_weights
from run_kit import TRAIN, contents, validations

import tfrl
from tfrl.cli import main
from tfrl.runs.folder import RunFolder

TINY = "--quiet --seed 0 --hidden-units 8 --batch-size 16 --learning-rate 0.03 --jit-compile false --epoch-steps 20"
NAMES = "--episode-column Shift --reward-column Profit --action-columns Button --ignore-columns Note"


@pytest.fixture
def logs(cli):
    """Ten shifts in which the button follows the sign of the heat."""
    heats = np.random.default_rng(0).normal(size=100).round(2)
    rows = [f"{row // 10},fine,{heat},{row % 3},{int(heat > 0)},1\n" for row, heat in enumerate(heats)]
    Path("logs.csv").write_text("Shift,Note,Heat,Load,Button,Profit\n" + "".join(rows))
    return f"--data logs.csv {NAMES} {TINY}"


@pytest.fixture(scope="module")
def expert(tmp_path_factory):
    folder = tmp_path_factory.mktemp("expert")
    assert main([*TRAIN.split(), "--steps", "48", "--out", str(folder)]) == 0
    return folder


def test_logs_alone_give_an_export_and_no_return(cli, logs):
    status, output, _ = cli(f"train bc {logs} --steps 60 --out run".replace("--quiet", ""))
    assert status == 0 and "Inferred the action space Discrete(2), from Button" in output
    assert "return is unknown" in output and "Mean return" not in output
    result, rows = RunFolder("run").result(), RunFolder("run").metrics()
    assert result["action_agreement"] == max(row["val_action_agreement"] for row in rows) >= 0.9
    assert (result["mean_return"], result["logged_return"], result["held_out_episodes"]) == (None, 10, 1)
    assert not any("return" in name for name in rows[0])
    assert tfrl.ExportedPolicy("run/savedmodel").info["mean_return"] is None
    assert "in action_agreement" in cli("plot run --out curve.png")[1]
    assert "Name it with --env" in cli("evaluate run")[2]


def test_iql_resumes_exactly_on_the_same_data_and_keeps_its_last_policy(cli, logs, monkeypatch):
    assert cli(f"train iql {logs} --steps 40 --out whole")[0] == cli(f"train iql {logs} --steps 13 --out run")[0] == 0
    Path("other.csv").write_text(Path("logs.csv").read_text().replace(",1\n", ",2\n", 1))
    before = contents()
    assert "not the data" in cli("train --resume run --steps 40 --data other.csv")[2] and contents() == before
    monkeypatch.chdir("whole")
    assert cli("train --resume ../run --steps 40 --quiet")[0] == 0
    assert_same_weights(tfrl.load("."), tfrl.load("../run"))
    result = RunFolder("../run").result()
    assert result["best_steps"] == 40 and result["td_error"] == RunFolder(".").result()["td_error"]


def test_a_sweep_of_logs_sums_up_the_agreement(cli, logs, monkeypatch):
    monkeypatch.setattr(
        "tfrl.experiments.jobs.run_job", lambda folder, *_: main(["train", "--quiet", f"--resume={folder}"]) or None
    )
    assert "in action_agreement" in cli(f"sweep bc {logs} --steps 20 --seeds 1 --out sweep")[1]
    group = json.loads(Path("sweep/summary.json").read_text())["groups"]["bc"]
    assert group["iqm"] == group["runs"][0]["action_agreement"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train iql CartPole-v1", "--data FILE"),
        ("train dqn CartPole-v1 --data logs.csv", "--demonstrations"),
        ("train ppo CartPole-v1 --demonstrations logs.csv", "--init"),
        ("train bc --data logs.csv --stop-score 3", "needs an environment"),
        ("train bc --data logs.csv --max-episodes 3", "no training episodes"),
        ("train bc --data nowhere.csv", "no such file"),
        ("sweep bc --data nowhere.csv --out sweep", "no file nowhere.csv"),
        ("tune iql --data logs.csv --out search", "Name an environment"),
        (f"train bc CartPole-v1 --data logs.csv {NAMES}", "logs.csv: "),
        ("record anything --out logs.csv", "exists"),
    ],
)
def test_a_mistake_about_logs_is_refused(cli, logs, command, message):
    status, _, error = cli(command)
    assert status == 2 and message in error and os.listdir() == ["logs.csv"]


def test_recorded_episodes_teach_an_imitator_and_an_online_agent(cli, expert):
    for name in ("shown.csv", "shown.npz"):
        assert "24 steps in 6 episodes" in cli(f"record {expert} --episodes 6 --out {name}")[1]
        assert tfrl.read_dataset(name).returns.tolist() == [20] * 6
    few = "--validation-episodes 1 --rematch-episodes 0 --test-episodes 1"
    assert "Mean return 20.0" in cli(f"train bc run_probes:Buttons-v0 --data shown.csv {TINY} {few} --steps 20")[1]

    command = f"{TRAIN} --demonstrations shown.npz"
    assert cli(f"{command} --steps 48 --out whole")[0] == cli(f"{command} --steps 16 --out run")[0] == 0
    assert "began with demonstrations" in cli("train --resume run --steps 48 --demonstrations none")[2]
    assert cli("train --resume run --steps 48 --quiet")[0] == 0
    assert_same_weights(tfrl.load("run"), tfrl.load("whole"))
    assert not np.array_equal(tfrl.load("run").policy.get_weights()[-1], tfrl.load(expert).policy.get_weights()[-1])


def test_a_warm_start_takes_its_shape_from_the_source_and_is_never_worse(cli, expert):
    assert cli(f"export {expert} models")[0] == 0
    before = contents("models")
    command = TRAIN.replace("--hidden-units 4", "--init models")
    assert "only reads" in cli(f"{command} --out models/1/run")[2]
    assert cli(f"{command} --hidden-units 5")[0] == 2
    assert cli(f"{command} --steps 8 --out run")[0] == 0 and contents("models") == before
    assert RunFolder("run").config().agent.hidden_units == (4,) and validations("run")[0] == (0, 20)
    shutil.rmtree("models")
    assert cli("train --resume run --steps 16 --quiet")[0] == 0 and RunFolder("run").result()["mean_return"] == 20
    assert "starts a new run" in cli(f"train --resume run --steps 32 --init {expert}")[2]


def test_an_export_converts_to_the_other_formats(cli):
    pytest.importorskip("tf2onnx")
    shipped = ROOT / "savedmodels/dqn-cartpole"
    assert cli(f"export {shipped} policy.onnx")[0] == 0
    assert cli(f"export {shipped} models --format litert")[1].split()[-1] == "models/1.tflite"
    scores = {
        cli(f"evaluate {path} --episodes 1 --max-steps 50")[1] for path in (shipped, "policy.onnx", "models/1.tflite")
    }
    assert len(scores) == 1 and scores.pop().startswith("Mean return 50.0")
    assert "no name for the format" in cli(f"export {shipped} other.onnx --format litert")[2]
