import json
import signal
import subprocess
import sys
import time
from importlib import resources

import pytest
from kit import ROOT, assert_same_weights, python

import tfrl
from tfrl.runs.config import RunConfig
from tfrl.runs.folder import RunFolder, exclusive

QUICK = "--seed 0 --quiet --hidden-units 8 --jit-compile false"
QUICK += " --test-episodes 2 --validation-episodes 2 --rematch-episodes 0 --epoch-steps 300"


def test_the_main_job(tmp_path):
    result = python(ROOT / "train.py", "dqn", "CartPole-v1", "--seed", 0, cwd=tmp_path, check=True)
    (folder,) = (tmp_path / "runs").iterdir()
    names = {path.name.split(".out.")[0] for path in folder.iterdir()} - {".lock"}
    assert names == {
        "config.toml",
        "metrics.csv",
        "events",
        "curve.png",
        "checkpoint",
        "savedmodel",
        "result.json",
    }
    outcome = json.loads((folder / "result.json").read_text())
    assert outcome["solved"] and outcome["mean_return"] >= 475
    assert tfrl.ExportedPolicy(folder / "savedmodel").info["mean_return"] == outcome["mean_return"]
    assert folder.name in result.stdout
    assert all("step/s" in line for line in result.stderr.splitlines() if line.strip())


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("--help", 0, "--learning-rate"),
        ("dqn --help", 0, "[0.995]"),
        ("dqm CartPole-v1", 2, "Did you mean 'dqn'"),
        ("dqn CartPole-v1 --learning-rat 1", 2, "Did you mean '--learning-rate'"),
        ("dqn CartPole-v1 --preset artcle", 2, "Did you mean 'article'"),
        ("dqn Acrobot-v1 --preset article", 2, "There is one for: CartPole-v0"),
        ("dqn CartPole-v1 --gamma 2", 2, "gamma must be a number from 0 to 1"),
        ("--resume nowhere", 2, "no config.toml"),
        ("", 2, "Name an algorithm"),
    ],
)
def test_help_and_mistakes_need_no_tensorflow(arguments, status, message):
    script = "import sys; sys.modules['tensorflow'] = None; from tfrl.cli import main; sys.exit(main())"
    result = python("-c", script, "train", *arguments.split())
    assert result.returncode == status and message in result.stdout + result.stderr
    assert len(result.stderr.splitlines()) == bool(status)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("dqn CartPol-v1", "Did you mean 'CartPole-v1'"),
        ("dqn nowhere:Env-v0", "Cannot import 'nowhere'"),
        ("dqn Pendulum-v1", "needs Discrete or MultiDiscrete actions"),
        ("dqn CartPole-v1 --env-args colour=red", "colour"),
        ("dqn CartPole-v1 --wrappers os.system", "no Gymnasium wrapper"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_no_folder(cli, tmp_path, arguments, message):
    status, _, error = cli(f"train {arguments}")
    assert status == 2 and message in error and len(error.splitlines()) == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("module", "env_id", "extra"),
    [
        ("Box2D", "LunarLander-v3", "box2d"),
        ("mujoco", "Hopper-v5", "mujoco"),
        ("ale_py", "ALE/Pong-v5", "atari"),
        ("ale_py", "MsPacman-v0", "atari"),
    ],
)
def test_a_missing_extra_is_named(module, env_id, extra):
    result = python("-c", f"import sys, tfrl; sys.modules[{module!r}] = None; tfrl.make_env({env_id!r})")
    assert f"pip install '.[{extra}]'" in result.stderr


@pytest.mark.parametrize(
    "name", [file.name for file in resources.files("tfrl.presets").iterdir() if file.name.endswith(".toml")]
)
def test_presets_are_valid_and_survive_config_toml(name, tmp_path):
    algorithm, env, preset, _ = name.split(".")
    config = RunConfig.create(algorithm, env, preset)
    (tmp_path / "config.toml").write_text(config.to_toml())
    assert (
        RunConfig.read(tmp_path / "config.toml")
        == config
        == RunConfig.create(algorithm, env, str(tmp_path / "config.toml"))
    )


def test_preset_files_as_people_save_them(tmp_path):
    file = tmp_path / "Mine.TOML"
    file.write_bytes(b'\xef\xbb\xbfgamma = 0.5  \r\n\r\nloss = "MSE"\r\n')
    assert RunConfig.create("DQN", "Any-v0", str(file)) == RunConfig.create("dqn", "Any-v0", gamma=0.5, loss="mse")
    for content, message in (
        (b"gama = 0.5", "Did you mean 'gamma'"),
        ("gamma = 1".encode("utf-16"), "UTF-8"),
        (b"gamma: 1", "TOML"),
    ):
        file.write_bytes(content)
        with pytest.raises(tfrl.UsageError, match=message):
            RunConfig.create("dqn", "Any-v0", str(file))


def test_resume_evaluate_export_and_play(cli, tmp_path):
    wrapped = "--env-args sutton_barto_reward=false --num-envs 2 --wrappers"
    limit = '{name="gymnasium.wrappers.TimeLimit",max_episode_steps=9}'
    for name, steps in (("straight", 900), ("run", 451)):
        assert cli(f"train dqn CartPole-v1 {QUICK} --steps {steps} --out {name} {wrapped} {limit}")[0] == 0
    assert "not empty" in cli("train dqn CartPole-v1 --out run")[2]
    assert "Give a larger number" in cli("train --resume run --steps 10")[2]
    with exclusive(tmp_path / "run"):
        assert "Another process" in cli("train --resume run --steps 900")[2]
    assert cli("train --resume run --steps 900 --quiet")[0] == 0
    assert_same_weights(tfrl.load("straight"), tfrl.load("run"))
    assert [row["steps"] for row in RunFolder("run").metrics()] == [300, 451, 600, 900]

    assert [cli("export run models")[1].split()[-1] for _ in range(2)] == ["models/1", "models/2"]
    assert cli("export run models --format litert")[1].split()[-1] == "models/1.tflite"
    assert tfrl.ExportedPolicy("models/2").info["mean_return"] == RunFolder("run").result()["mean_return"]
    scores = {cli(f"evaluate {path} --episodes 4")[1] for path in ("run", "models", "models/1", "models/1.tflite")}
    assert len(scores) == 1 and "to 9.0" in scores.pop()
    assert cli("evaluate run/checkpoint --episodes 1")[0] == 0
    pytest.importorskip("imageio")
    assert cli("play run")[0] == 0
    for name, magic in (("a.gif", b"GIF"), ("a.mp4", b"ftyp")):
        assert cli(f"play run --out {name}")[0] == 0
        assert magic in (tmp_path / name).read_bytes()[:12]


def test_every_export_of_a_run_names_its_environment_and_no_credentials(cli, tmp_path):
    (tmp_path / "remote.toml").write_text(
        "[env_args]\n"
        'Password = "hush"\n'
        'servers = [{url = "sim://me:hush@h@rig:9/a@b", headers = {X-API-Key = "hush", Authorization = "hush", n = 1}}]'
    )
    assert cli(f"train dqn probes:Remote-v0 {QUICK} --preset remote.toml --steps 9 --out run")[0] == 0
    assert cli("export run models")[0] == cli("export run/checkpoint models")[0] == 0
    (tmp_path / "run/result.json").unlink()
    assert cli("export run models")[0] == 0
    for path in ("run/savedmodel", "models/1", "models/2", "models/3"):
        info = tfrl.ExportedPolicy(path).info
        assert info["env_id"] == "probes:Remote-v0" and "hush" not in json.dumps(info)
        assert (info["env_args"], info["withheld_args"]) == ({}, ["Password", "servers"])


def test_resuming_with_one_environment_argument_keeps_the_others(cli):
    assert cli(f"train dqn probes:Remote-v0 {QUICK} --steps 9 --env-args host=old level=3 --out run")[0] == 0
    assert cli("train --resume run --steps 12 --env-args host=new --quiet")[0] == 0
    assert RunFolder("run").config().run.env_args == {"host": "new", "level": 3}


def test_an_exception_from_the_environment_saves_and_says_how_to_resume(cli, monkeypatch):
    status, _, error = cli(f"train dqn probes:Faulty-v0 {QUICK} --steps 900 --env-args fault=raise --out run")
    assert (
        status == 1
        and "the simulator broke" in error
        and "Saved at step 699. Resume with: tfrl train --resume run" in error
    )
    monkeypatch.setenv("PROBE_MENDED", "1")
    assert cli("train --resume run")[0] == 0
    assert tfrl.load("run").steps == 900


def test_a_nan_leaves_the_last_good_checkpoint(cli):
    status, _, error = cli(
        f"train dqn probes:Faulty-v0 {QUICK} --checkpoint-seconds 0 --env-args fault=reward --out run"
    )
    assert status == 1 and "reward at step 700" in error and len(error.splitlines()) == 1
    assert tfrl.load("run").steps in (0, 300, 600)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_resumes_exactly(number, cli, tmp_path):
    settings = f"dqn CartPole-v1 {QUICK} --checkpoint-seconds 0 --gradient-steps 1"
    command = [
        sys.executable,
        "-m",
        "tfrl",
        "train",
        *settings.split(),
        "--steps",
        "10000000",
        "--out",
        "run",
    ]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        while len(RunFolder(tmp_path / "run").metrics()) < 3 and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(number)
        error = process.communicate()[1]
    if number != signal.SIGKILL:
        assert process.returncode == 128 + number and "tfrl train --resume run" in error
    total = tfrl.load("run").steps + 700
    assert (
        cli(f"train --resume run --steps {total}")[0] == cli(f"train {settings} --steps {total} --out straight")[0] == 0
    )
    assert_same_weights(tfrl.load("straight"), tfrl.load("run"))
    steps = [row["steps"] for row in RunFolder("run").metrics()]
    assert steps == sorted(set(steps))
