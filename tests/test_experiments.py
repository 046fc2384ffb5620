import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from kit import ROOT

from tfrl.experiments.jobs import Runner
from tfrl.experiments.statistics import estimate, summarize
from tfrl.runs.config import RunConfig
from tfrl.runs.folder import RunFolder

TINY = "--quiet --jit-compile false --test-episodes 2 --validation-episodes 1"


def test_the_interquartile_mean_ignores_outliers():
    summary = summarize([-1e6, 0, 1, 2, 3, 4, 5, 1e6])
    assert summary["iqm"] == 2.5 and summary["interval"][0] < 2.5 < summary["interval"][1]
    assert summarize([7.0]) == {"iqm": 7, "interval": None}


def test_a_sweep_survives_a_failure_skips_finished_runs_and_resumes_the_rest(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, [ROOT, ROOT / "tests"])))
    command = f"sweep dqn probes:Faulty-v0 --seeds 1 --steps 100 --epoch-steps 40 --out sweep {TINY}"
    command += ' --vary env_args={fault="raise",at=70},{fault="raise",at=9999}'
    status, output, _ = cli(command)
    broken, fine = json.loads(Path("sweep/summary.json").read_text())["groups"].values()
    assert status == 1 and "failed: RuntimeError: the simulator broke" in output
    assert (broken["failed"], fine["failed"], fine["runs"][0]["steps"]) == (1, 0, 100)

    finished = tmp_path / "sweep" / fine["runs"][0]["folder"] / "result.json"
    written = finished.stat().st_mtime_ns
    monkeypatch.setenv("PROBE_MENDED", "1")
    assert cli(command)[0] == 0
    assert finished.stat().st_mtime_ns == written
    assert "holds a run with gamma = 0.99" in cli(f"{command} --gamma 0.5")[2]


def fake_run(folder, config, curve):
    folder.mkdir(parents=True, exist_ok=True)
    RunFolder(folder).write_config(config)
    rows = [f"{step},{step / 10},{score}\n" for step, score in curve]
    (folder / "metrics.csv").write_text("steps,seconds,val_mean_return\n" + "".join(rows))
    (folder / "result.json").write_text(json.dumps({"mean_return": curve[-1][1], "steps": curve[-1][0]}))


@pytest.mark.parametrize("x", ["steps", "seconds"])
def test_plot_groups_runs_that_differ_only_in_seed(cli, tmp_path, x):
    for gamma in (0.5, 0.9):
        for seed in range(4):
            config = RunConfig.create("ppo", "Price$-v0", gamma=gamma, seed=seed)
            fake_run(tmp_path / f"{gamma}-{seed}", config, [(10, 0), (20 + seed, 10 * gamma + seed)])
    status, output, _ = cli(f"plot . --x {x} --out curves.png")
    assert status == 0 and (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert "PPO, gamma=0.5 on Price$-v0: interquartile mean 6.5" in output and "mean 10.5" in output


@pytest.fixture
def pretended_training(monkeypatch):
    pytest.importorskip("optuna")

    def pretend_to_train(self, folder, steps=None):
        """Later trials do worse, and on the confirmation seeds anything beats the default learning rate."""
        config = folder.config()
        score = -config.agent.seed if config.agent.seed < 100 else float(config.agent.learning_rate != 1e-3)
        fake_run(folder.path, config.replace(steps=steps), [(steps, score)])

    monkeypatch.setattr(Runner, "run", pretend_to_train)


def test_a_search_of_format_version_1_continues(cli, pretended_training):
    shutil.copytree(ROOT / "tests/fixtures/format-1/search", "search")
    command = "tune ppo CartPole-v1 --preset defaults --steps 60 --rollout-steps 20 --jit-compile false"
    command += " --test-episodes 1 --validation-episodes 1 --jobs 1 --quiet --out search --trials 2"
    assert "2 complete" in cli(command)[1]
    assert [path.name for path in Path("search/trials").iterdir()] == ["1"]


def test_a_sweep_of_format_version_4_keeps_its_warm_up():
    today = RunConfig.create("sac", "Any-v0")
    text = today.replace(learning_starts=2_000).to_toml().replace("format_version = 5", "format_version = 4")
    assert today.agent.learning_starts is None
    assert today.continuing(RunConfig.parse(text, Path("config.toml"))).agent.learning_starts == 2_000


def test_tune_prunes_resumes_confirms_and_writes_a_preset(cli, pretended_training):
    command = "tune ppo Acrobot-v1 --steps 600 --gamma 0.7 --jobs 1 --quiet --out a?search --trials"
    assert "3 complete, 0 pruned" in cli(command, 3)[1]
    assert "3 complete, 2 pruned" in cli(command, 5)[1]
    best = RunConfig.create("ppo", "Acrobot-v1", "a?search/best.toml")
    assert best.agent == RunFolder("a?search/trials/0").config().replace(seed=None).agent
    assert best.agent.gamma == 0.7 and not np.isclose(best.agent.learning_rate, 1e-3)
    assert "other settings" in cli(command, 6, "--epochs", 2)[2]


@pytest.mark.parametrize(("finished", "end"), [(False, 500), (True, 200)])
def test_plot_extends_only_finished_runs(cli, tmp_path, monkeypatch, finished, end):
    for seed, curve in enumerate([[(10, 0), (20, 50)]] * 2 + [[(10, 0), (90, 500)]]):
        fake_run(tmp_path / str(seed), RunConfig.create("ppo", "Any-v0", seed=seed), curve)
        if seed < 2 and not finished:
            (tmp_path / f"{seed}/result.json").unlink()
    lines = []
    monkeypatch.setattr("matplotlib.axes.Axes.fill_between", lambda axes, *_, **__: lines.extend(axes.lines))
    assert cli("plot . --out curves.svg")[0] == 0
    assert lines[0].get_ydata()[-1] == pytest.approx(end)


def test_the_interval_of_five_runs_covers_the_truth():
    _, low, high = estimate(np.random.default_rng(0).normal(size=(5, 400)))
    assert np.mean((low < 0) & (high > 0)) > 0.9
