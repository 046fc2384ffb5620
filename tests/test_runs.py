"""A refused command changes nothing, an export is the best policy for its task, and a stopped run resumes exactly."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from kit import ROOT
from run_kit import TRAIN, assert_same_run, contents, stopped, validations
from run_probes import Buttons

import tfrl
from tfrl.cli import main
from tfrl.runs.config import RunConfig
from tfrl.runs.folder import RunFolder

RESUME = "train --quiet --resume run"
BUDGETS = {"steps": "--steps 48", "score": "--stop-score 20", "episodes": "--max-episodes 7 --epoch-episodes 3"}
ERRORS_IN = ("training", "validation", "test")


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    """Gives the folder of a run with these flags that nothing stopped."""
    folders = {}

    def folder(flags):
        if flags not in folders:
            folders[flags] = tmp_path_factory.mktemp("unbroken")
            assert main([*f"{TRAIN} {flags}".split(), "--out", str(folders[flags])]) == 0
        return folders[flags]

    return folder


@pytest.fixture
def run(cli, unbroken):
    shutil.copytree(unbroken("--steps 48"), "run")
    return RunFolder("run")


def test_a_changed_task_chooses_its_own_best(cli, run):
    assert run.result()["mean_return"] == 20
    assert cli(f"{RESUME} --env-args good=1 pay=1 --steps 160")[0] == 0
    info = tfrl.ExportedPolicy(run.savedmodel).info
    assert (info["env_args"], info["mean_return"]) == ({"good": 1, "pay": 1}, 4)

    run.config_file.write_text(run.config_file.read_text().replace("pay = 1", "pay = 2"))
    assert "names another task" in cli("export run models")[2]
    assert cli(RESUME)[0] == 0 and run.result()["mean_return"] == tfrl.load("run").notes["best"]["score"] == 8


@pytest.mark.parametrize(
    ("flags", "damage", "message"),
    [
        ("--steps 200", lambda: shutil.rmtree("run/checkpoint"), "no checkpoint"),
        ("--steps 200", lambda: Path("run/checkpoint/agent.zip").write_bytes(b"PK"), "damaged"),
        ("--steps 200", lambda: Path("run/savedmodel/assets.extra/policy.json").unlink(), "did not write"),
        ("--steps 200", lambda: Path("run/metrics.csv").write_text("steps;loss\n1;2\n"), "comma-separated"),
        ("--wrappers gymnasium.wrappers.TimeAwareObservation", None, "TimeAwareObservation"),
        ("--wrappers {name='gymnasium.wrappers.FrameStackObservation',stack_size=2}", None, "agent was made for"),
        ("--max-steps 40", None, "--max-steps is its total"),
        ("--max-steps 200 --max-episodes 12", None, "--max-episodes is its total"),
    ],
)
def test_a_refused_resume_changes_nothing(cli, run, flags, damage, message):
    if damage:
        damage()
    before = contents()
    status, _, error = cli(f"{RESUME} {flags}")
    assert status == 2 and message in error and contents() == before


def test_a_new_budget_replaces_steps_and_blank_lines_lose_no_row(cli, run):
    rows = validations("run")
    run.metrics_file.write_bytes(run.metrics_file.read_bytes().replace(b"\n", b"\r\r\n"))
    status, output, _ = cli("train --resume run --max-steps 64")
    assert status == 0 and run.result()["steps"] == 64 and validations("run")[:-1] == rows
    assert output.startswith("Training on the ") and run.savedmodel.stat().st_mode == run.checkpoint.stat().st_mode
    assert (
        RunConfig.create("dqn", "Any-v0", str(ROOT / "tests/fixtures/format-1/dqn/config.toml"), max_steps=9).run.steps
        is None
    )


def test_a_run_of_format_version_1_resumes(cli):
    shutil.copytree(ROOT / "tests/fixtures/format-1/dqn", "run")
    before = contents()
    assert cli(RESUME)[0] == 0 and contents() == before
    assert cli(f"{RESUME} --steps 120")[0] == 0
    assert validations("run")[0] == (100, 9.2) and RunFolder("run").result()["steps"] == 120


@pytest.mark.parametrize("verb", ["save", "export"])
def test_what_cannot_be_kept_is_refused_before_training(cli, tmp_path, monkeypatch, verb):
    def refuse(*_, **__):
        raise tfrl.UsageError("impossible")

    monkeypatch.setattr(tfrl.DQN, verb, refuse)
    assert stopped(cli, TRAIN, "kill", "training", 1) == (2, "error: impossible\n") and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("budget", "how", "purpose", "step", "status"),
    [
        ("score", "SIGINT", "training", "last", 130),
        ("score", "kill", "test", 2, -9),
        ("steps", "error", "validation", 6, 1),
        ("steps", "SIGTERM", "test", 1, 143),
        ("episodes", "SIGTERM", "training", 12, 143),
    ],
)
def test_a_stop_changes_nothing_about_a_run(cli, unbroken, budget, how, purpose, step, status):
    reference = unbroken(BUDGETS[budget])
    step = RunFolder(reference).result()["steps"] if step == "last" else step
    outcome = stopped(cli, f"{TRAIN} {BUDGETS[budget]} --out run", how, purpose, step)
    assert outcome[0] == status and (how == "kill" or "tfrl train --resume run" in outcome[1])
    assert ("Traceback" in outcome[1]) == (how == "error")
    assert cli(f"{RESUME} --checkpoint-seconds 5")[0] == 0
    assert_same_run("run", reference)
    assert [row["loss"] for row in RunFolder("run").metrics()] == [
        row["loss"] for row in RunFolder(reference).metrics()
    ]


def test_sigterm_to_the_whole_group_saves(tmp_path):
    command = [sys.executable, "-m", "tfrl", *TRAIN.split(), "--steps", "1000000", "--workers", "--out", tmp_path]
    options = {"cwd": ROOT / "tests", "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen(command, **options) as process:
        while not RunFolder(tmp_path).metrics() and process.poll() is None:
            time.sleep(0.01)
        os.killpg(process.pid, signal.SIGTERM)
        error = process.communicate()[1]
    assert process.returncode == 143 and error.startswith("Stopped and saved") and len(error.splitlines()) == 1
    assert tfrl.load(tmp_path).steps >= RunFolder(tmp_path).metrics()[-1]["steps"]


def test_a_refused_sweep_changes_nothing(cli, run):
    Path("sweep/dqn").mkdir(parents=True)
    run.path.rename("sweep/dqn/seed-0")
    sweep = TRAIN.replace("train", "sweep", 1) + " --out sweep --steps"
    assert cli(f"{sweep} 48 --seeds 1")[0] == 0
    before = contents()
    for command, message in (
        (f"{sweep} 32 --seeds 2", "larger number"),
        (f"{sweep} 48 --seeds 2 --vary env_args={{a='/'}},{{a='?'}}", "share a folder"),
        (f"{sweep} 48 --seeds 2".replace("Buttons", "Butons"), "Did you mean"),
    ):
        status, _, error = cli(command)
        assert status == 2 and message in error and contents() == before
    Path("sweep/summary.json").write_text("[]")
    assert "not a sweep's summary" in cli(f"{sweep} 48 --seeds 1")[2]


def score(policy, arguments):
    return policy.evaluate(Buttons(**arguments), 1).mean_return


@pytest.mark.parametrize("seed", range(2))
def test_any_sequence_of_commands(cli, unbroken, seed):
    choose, folder = random.Random(seed), RunFolder("run")
    total, task = 48, {}
    mine = [Path("run/notes.txt"), Path("run/savedmodel/assets.extra/tf_serving_warmup_requests")]
    written = []

    def interrupt(command):
        how = choose.choice(["SIGINT", "SIGTERM", "kill", "error"])
        purpose = choose.choice(ERRORS_IN if how == "error" else ["training", "training", "validation", "test"])
        step = choose.choice([16, 32, choose.randint(1, 40)]) if purpose == "training" else choose.randint(1, 8)
        return stopped(cli, command, how, purpose, step)[0]

    interrupt(f"{TRAIN} --steps {total} --checkpoint-seconds {choose.choice([0, 60])} --out run")
    moves = ["interrupt", "longer", "refused", "export", "evaluate", "task" if seed % 2 else "finish"]
    for move in [*choose.sample(moves, len(moves)), "finish"]:
        for file in mine:
            if file.parent.exists() and file not in written:
                file.write_text("mine")
                written.append(file)
        before = contents("run")
        if move == "interrupt":
            interrupt(f"{RESUME} --test-episodes 3 --env-args host=other")
        elif move == "longer":
            total += 16
            interrupt(f"{RESUME} --steps {total}")
        elif move == "task":
            task = {"good": 1, "pay": 1}
            assert cli(f"{RESUME} --env-args good=1 pay=1")[0] == 0
        elif move == "finish":
            assert cli(f"{RESUME} --steps {total}")[0] == 0
        elif move == "refused":
            flags = choose.choice(["--gamma 0.5", "--num-envs 0", "--wrappers gymnasium.wrappers.ClipAction"])
            assert cli(f"{RESUME} {flags}")[0] == 2 and contents("run") == before
        else:
            best = tfrl.load("run").notes.get("best", {"score": score(tfrl.load("run"), task)})["score"]
            if move == "export":
                exported = tfrl.ExportedPolicy(cli("export run models")[1].split()[-1])
                assert score(exported, exported.info["env_args"]) == best and exported.info["mean_return"] in (
                    None,
                    best,
                )
            else:
                assert f"Mean return {best:.1f} " in cli("evaluate run --episodes 1")[1]
            assert contents("run") == before

        assert all(file.read_text() == "mine" for file in written)
        if result := folder.result():
            exported = tfrl.ExportedPolicy(folder.savedmodel)
            assert exported.info["env_args"] == task and "other" not in json.dumps(exported.info)
            assert result["mean_return"] == exported.info["mean_return"] == score(exported, task)
            assert result["mean_return"] >= score(tfrl.load("run"), task)
            if not task:
                assert result["mean_return"] == np.max(validations("run"), 0)[1]
                assert_same_run("run", unbroken(f"--steps {result['steps']}"))
    assert folder.result()["steps"] == total


def test_a_run_that_ends_in_its_warm_up_says_so(cli):
    assert "before its first update" in cli(TRAIN, "--steps", 6, "--out", "run")[1]
    assert "before its first update" not in cli("train --resume run --steps 16 --quiet")[1]
    assert RunFolder("run").result()["updates"] > 0
