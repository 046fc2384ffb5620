import json
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from gymnasium import spaces
from kit import ROOT, action_space, agents, make, python
from numpy.testing import assert_allclose
from probes import UNIT, Chain, Wander
from run_kit import contents
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import tfrl
from tfrl.spaces.observations import Observed

OBSERVATION = [0.5, -0.25, 0.125]
# Each has a GPU kernel for the types that networks use. Int32 shapes and indices stay on the host.
PORTABLE = {
    *(
        "AddV2",
        "ArgMax",
        "BiasAdd",
        "Cast",
        "ConcatV2",
        "Const",
        "Conv2D",
        "Exp",
        "Identity",
        "MatMul",
        "Maximum",
    ),
    *("Minimum", "Mul", "NoOp", "Pack", "ReadVariableOp", "Relu", "Reshape", "Shape", "Softmax", "Split"),
    *("SplitV", "StatefulPartitionedCall", "StridedSlice", "Sub", "Tanh", "Transpose", "Unpack", "ZerosLike"),
    *("Abs", "All", "Assert", "GatherNd", "Less", "LogicalNot", "Where"),
    *("Max", "Mean", "RealDiv", "Rsqrt", "Square", "StopGradient", "Sum"),
}


def read_graph(path):
    return SavedModel.FromString((path / "saved_model.pb").read_bytes()).meta_graphs[0]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A folder with both exports of a DDPG agent that normalises and scales, and its action on OBSERVATION."""
    env, folder = Wander(action_space=action_space("DDPG")), tmp_path_factory.mktemp("exports")
    agent = make("DDPG", env, normalize_observations=True)
    agent.fit(env, 40, verbose=0)
    agent.export(folder / "1")
    agent.export(folder / "policy.tflite")
    return folder, agent.act(OBSERVATION)


def test_tensorflow_alone_loads_it(trained):
    script = f"""
import sys; sys.modules["tfrl"] = None
import tensorflow as tf
model = tf.saved_model.load(sys.argv[1])
print(model.signatures["serving_default"](observation=tf.constant([{OBSERVATION}] * 7))["action"].numpy().tolist())
"""
    assert_allclose(json.loads(python("-c", script, trained[0] / "1", check=True).stdout), [trained[1]] * 7, atol=1e-5)


def test_litert_runs_it_without_tensorflow(trained):
    script = f"""
import sys; sys.modules["tfrl"] = sys.modules["tensorflow"] = None
import numpy as np
from ai_edge_litert.interpreter import Interpreter
print(Interpreter(sys.argv[1]).get_signature_runner()(observation=np.float32([{OBSERVATION}] * 7))["action"].tolist())
"""
    result = python("-c", script, trained[0] / "policy.tflite", check=True)
    assert_allclose(json.loads(result.stdout), [trained[1]] * 7, atol=1e-5)


def test_saved_model_cli_runs_it(trained, tmp_path):
    tool = Path(sys.executable).with_name("saved_model_cli")
    flags = [
        "--dir",
        trained[0] / "1",
        "--tag_set",
        "serve",
        "--signature_def",
        "serving_default",
        "--outdir",
        tmp_path,
    ]
    python(tool, "run", *flags, "--input_exprs", f"observation=[{OBSERVATION}]", check=True)
    assert_allclose(np.load(tmp_path / "action.npy"), [trained[1]], atol=1e-5)


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and a C compiler")
def test_the_c_loader_runs_it(trained, tmp_path):
    libraries, program = tf.sysconfig.get_lib(), tmp_path / "load"
    flags = [f"-I{tf.sysconfig.get_include()}", f"-L{libraries}", f"-Wl,-rpath,{libraries}"]
    linked = ["-l:libtensorflow_cc.so.2", "-l:libtensorflow_framework.so.2", "-Wl,--allow-shlib-undefined"]
    linked += ["-fuse-ld=gold"] if shutil.which("ld.gold") else []  # Six times as quick on libraries this large.
    subprocess.run(["cc", ROOT / "tests/consumers/load_saved_model.c", "-o", program, *flags, *linked], check=True)
    signature = read_graph(trained[0] / "1").signature_def["serving_default"]
    names = [signature.inputs["observation"].name.split(":")[0], *signature.outputs["action"].name.split(":")]
    result = subprocess.run([program, trained[0] / "1", *names, *map(str, OBSERVATION)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert_allclose(list(map(float, result.stdout.split())), trained[1], atol=1e-5)


@agents()
def test_the_graph_holds_the_policy_alone_and_runs_anywhere(name, tmp_path):
    agent = make(name, Wander(action_space=action_space(name)), normalize_observations=True)
    agent.export(tmp_path)
    graph = read_graph(tmp_path).graph_def
    functions = {function.signature.name: function for function in graph.library.function}
    serving = [
        node
        for name, function in functions.items()
        if "serving_default" in name or "lambda" in name
        for node in function.node_def
        if "Stateless" not in str(function)
    ]
    assert "MatMul" in {node.op for node in serving} <= PORTABLE
    # Only the saver's description of the checkpoint, a string, names a device.
    assert all(node.attr["dtype"].type == tf.string for node in [*graph.node, *serving] if node.device)
    stored = [shape for key, shape in tf.train.list_variables(str(tmp_path / "variables/variables")) if "VALUE" in key]
    assert sorted(map(tuple, stored)) == sorted(tuple(weight.shape) for weight in agent.policy.weights)


def test_q_values_and_policy_json(tmp_path):
    env = gymnasium.make("CartPole-v1", sutton_barto_reward=True, max_episode_steps=7)
    agent = make("DQN", env)
    agent.fit(env, 30, verbose=0)
    score = agent.evaluate(env, 2).mean_return
    agent.export(tmp_path)
    exported = tfrl.ExportedPolicy(tmp_path)
    expected = {
        "format_version": 2,
        "algorithm": "dqn",
        "env_id": "CartPole-v1",
        "steps": 30,
        "mean_return": score,
    }
    assert exported.info.items() >= expected.items()
    assert exported.info["env_args"] == {"sutton_barto_reward": True, "max_episode_steps": 7}
    assert "Infinity" not in (tmp_path / "assets.extra/policy.json").read_text()
    example = np.float32([exported.info["example_request"]["instances"][0]["observation"]])
    assert_allclose(
        exported.serve(Observed([example]))["q_values"],
        agent.q_network(agent.encoder.encode([example])),
        rtol=1e-4,
        atol=1e-6,
    )
    agent.fit(env, 30, verbose=0)
    agent.export(tmp_path)
    assert tfrl.ExportedPolicy(tmp_path).info["mean_return"] is None


def test_the_sample_signature_is_seeded_and_follows_the_probabilities(tmp_path):
    agent = make("REINFORCE", Wander())
    agent.actor.weights[-1].assign([0, 1, 2])
    agent.export(tmp_path)
    model = tf.saved_model.load(tmp_path)
    first, again, other = (
        model.signatures["sample"](observation=tf.zeros([9_000, 3]), seed=tf.constant([0, seed], tf.int64))
        for seed in (1, 1, 2)
    )
    assert (first["action"] == again["action"]).numpy().all() and (first["action"] != other["action"]).numpy().any()
    assert_allclose(first["probabilities"][0], [0.09, 0.245, 0.665], atol=1e-3)
    assert_allclose(np.bincount(first["action"]) / 9_000, [0.09, 0.245, 0.665], atol=0.02)


def test_a_failed_export_harms_nothing(tmp_path):
    class Drifting(keras.layers.Layer):
        calls = 0

        def call(self, values):
            Drifting.calls += 1
            return values + Drifting.calls

    make("DQN", Chain()).export(tmp_path / "1")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    with pytest.raises(tfrl.TfrlError, match="differs from the live policy"):
        make("DQN", Chain(), q_network=keras.Sequential([keras.layers.Dense(2), Drifting()])).export(tmp_path / "1")
    with pytest.raises(tfrl.UsageError, match="would destroy"):
        make("DQN", Chain()).export(tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before
    assert [path.name for path in tmp_path.iterdir()] == ["1"]


def test_an_export_deletes_only_what_tfrl_wrote(trained, tmp_path, monkeypatch):
    agent = make("DQN", Chain())
    monkeypatch.chdir(shutil.copytree(trained[0] / "1", tmp_path / "own [1]"))
    Path("assets.extra/tf_serving_warmup_requests").write_text("mine")
    agent.export(".")
    assert Path.cwd().exists() and tfrl.ExportedPolicy(".").info["algorithm"] == "dqn"

    for name, original in (("link", Path.cwd()), ("link.tflite", tmp_path / "own.tflite")):
        (tmp_path / name).symlink_to(original)
        agent.export(tmp_path / name, steps=5)
        assert (tmp_path / name).is_symlink() and tfrl.ExportedPolicy(original).info["steps"] == 5
    assert Path("assets.extra/tf_serving_warmup_requests").read_text() == "mine"

    Path("assets.extra/policy.json").unlink()
    Path("a.tflite").write_text("mine")
    Path("b.tflite.json").write_text("{}")
    before = contents(tmp_path)
    for name in (".", "a.tflite", "b.tflite"):
        with pytest.raises(tfrl.UsageError, match="did not write"):
            agent.export(name)
    assert contents(tmp_path) == before


def test_exports_take_any_key_and_reject_what_is_not_in_the_space(tmp_path):
    leaves = {"class": spaces.Discrete(3, start=5), "count": spaces.Box(0, 9, (1,), np.uint8), "self": UNIT}
    agent = make("PPO", Wander(spaces.Dict(leaves)))
    for name in ("model", "model.tflite"):
        agent.export(tmp_path / name)
    served = tf.saved_model.load(tmp_path / "model").signatures
    lite = Interpreter(str(tmp_path / "model.tflite")).get_signature_runner()
    policies = [tfrl.ExportedPolicy(tmp_path / name) for name in ("model", "model.tflite")]
    # A float Box's bounds are only advice.
    good = {
        "observation_class": np.int64([5, 7]),
        "count": np.uint8([[0], [9]]),
        "observation_self": np.float32([[0], [50]]),
    }
    assert (
        lite(**good)["valid"].all()
        and (served["serving_default"](**good)["action"] == lite(**good)["action"]).numpy().all()
    )
    for name, value in (
        *(("observation_class", value) for value in (4, 8, 2**32 + 5)),
        ("count", 10),
        *(("observation_self", value) for value in (np.nan, -np.inf)),
    ):
        bad = {key: array.copy() for key, array in good.items()}
        bad[name][1] = value
        assert lite(**bad)["valid"].tolist() == [True, False]
        for signature, more in (("serving_default", {}), ("sample", {"seed": np.int64([0, 0])})):
            with pytest.raises(tf.errors.InvalidArgumentError, match=f"input {name} .*{value}"):
                served[signature](**bad, **more)
        for policy in policies:
            with pytest.raises(tfrl.TfrlError, match=f"observation '{name.removeprefix('observation_')}'"):
                policy.serve(Observed(list(bad.values())))
    with pytest.raises(tfrl.UsageError, match=r"5.5.*Discrete\(3, start=5\)"):
        policies[0].serve(Observed([np.array([5, 5.5]), *list(good.values())[1:]]))
