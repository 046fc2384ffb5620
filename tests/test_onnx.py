"""ONNX files, and converting SavedModels. Every export is compared with its original as it is written."""

import json
import os
import shutil
import sys

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
from gymnasium import spaces
from kit import ROOT, action_space, make, python
from numpy.testing import assert_allclose, assert_array_equal
from probes import UNIT, Chain, Wander
from run_kit import contents

import tfrl
from tfrl.saving import onnx_writer
from tfrl.saving.convert import convert
from tfrl.saving.onnx_reader import open_onnx
from tfrl.spaces.observations import Observed

CARTPOLE = ROOT / "savedmodels/dqn-cartpole/1"
MIXED = spaces.Dict(gear=spaces.Discrete(3, start=1), pedal=UNIT, lights=spaces.MultiBinary(2))


class Drive(Wander):
    """Its reward depends on every leaf of a Dict action."""

    def step(self, action):
        assert self.action_space.contains(action), action
        self.left -= 1
        return self.observe()[0], float(np.hstack(list(action.values())).sum()), self.left == 0, False, {}


@pytest.fixture(scope="module")
def cartpole(tmp_path_factory):
    path = tmp_path_factory.mktemp("onnx") / "policy.onnx"
    convert(CARTPOLE, path)
    return path


def test_onnxruntime_balances_the_pole_without_tensorflow(cartpole):
    script = """
import sys; sys.modules["tfrl"] = sys.modules["tensorflow"] = None
import gymnasium, onnxruntime
policy, env = onnxruntime.InferenceSession(sys.argv[1]), gymnasium.make("CartPole-v1")
observation, steps, over = env.reset(seed=0)[0], 0, False
while not over:
    observation, _, fell, timed_out, _ = env.step(policy.run(["action"], {"observation": observation[None]})[0][0])
    steps, over = steps + 1, fell or timed_out
print(steps)
"""
    result = python("-c", script, cartpole, check=True, env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"})
    assert int(result.stdout) >= 475


@pytest.mark.parametrize(
    ("name", "env", "settings"),
    [
        ("DQN", Wander(spaces.Box(0, 255, (2, 36, 36), np.uint8), spaces.MultiDiscrete([2, 3])), {}),
        ("DDPG", Wander(spaces.MultiDiscrete([2, 3]), action_space("DDPG")), {}),
        ("TD3", Wander(spaces.MultiBinary(3), action_space("TD3")), {}),
        ("SAC", Wander(action_space=action_space("SAC")), {"recurrent_units": 8, "recurrent_cell": "lstm"}),
        ("REINFORCE", Wander(spaces.Box(0, 10, (7, 7, 3), np.uint8), masked=True), {}),
        ("PPO", Drive(spaces.Dict(state=UNIT, room=spaces.Discrete(4)), MIXED), {"recurrent_units": 8}),
    ],
    ids=["image-combinations", "categories", "switches", "lstm", "masked-codes", "gru-dicts"],
)
def test_every_agent_plays_from_an_onnx_file(name, env, settings, tmp_path, capfd, caplog):
    agent = make(name, env, **settings)
    if env.masked:
        agent.fit(env, 1, verbose=0)  # It learns that there are masks.
    capfd.readouterr()
    agent.export(tmp_path / "policy.onnx")
    assert capfd.readouterr().err == "" and not caplog.records
    exported, model = tfrl.ExportedPolicy(tmp_path / "policy.onnx"), onnx.load(tmp_path / "policy.onnx")
    onnx.checker.check_model(model, full_check=True)
    for values, described in ((model.graph.input, "inputs"), (model.graph.output, "outputs")):
        shapes = {one.name: [axis.dim_value or None for axis in one.type.tensor_type.shape.dim] for one in values}
        assert shapes == {name: one["shape"] for name, one in exported.info[described].items()}
    assert ("action_mask" in exported.info["inputs"]) == env.masked
    assert_allclose(exported.evaluate(env, 2, seed=0).returns, agent.evaluate(env, 2, seed=0).returns, atol=1e-3)


def test_valid_and_leaves_named_like_outputs(tmp_path):
    leaves = {"action": spaces.Discrete(3, start=5), "Count": spaces.Box(0, 9, (1,), np.uint8), "valid": UNIT}
    make("DQN", Wander(spaces.Dict(leaves))).export(tmp_path / "policy.onnx")
    run = open_onnx((tmp_path / "policy.onnx").read_bytes())
    good = {
        "observation_action": np.int64([5, 7]),
        "Count": np.uint8([[0], [9]]),
        "observation_valid": np.float32([[0], [50]]),
    }
    assert tfrl.ExportedPolicy(tmp_path / "policy.onnx").info["example_request"]["instances"][0].keys() == good.keys()
    assert run(**good)["valid"].all()
    for name, values in zip(good, ([4, 8, 2**32 + 5], [10], [np.nan, -np.inf])):
        for value in values:
            bad = good[name].copy()
            bad[1] = value
            assert run(**good | {name: bad})["valid"].tolist() == [True, False]


def test_the_bits_of_a_float64_are_computed_exactly():
    function = tf.function(lambda values: {"bits": tf.bitcast(values, tf.int64)}, autograph=False)
    run = open_onnx(onnx_writer.convert(function, [tf.TensorSpec([None], tf.float64, "values")]))
    powers, drawn = 2.0 ** np.arange(-1073, 1024), np.random.default_rng(0).integers(0x7FF << 52, size=5_000)
    sizes = np.hstack([powers, np.nextafter(powers, 0), np.nextafter(powers, np.inf), drawn.view(float)])
    sizes = sizes[sizes >= np.finfo(float).tiny]  # A processor may be set to read smaller ones as 0.
    values = np.hstack([0.0, np.finfo(float).max, sizes, -sizes])
    assert_array_equal(run(values=values)["bits"], values.view(np.int64))


def test_wide_numbers_masks_and_memory_survive_every_route(tmp_path):
    wide = {name: spaces.Box(0, 2**40, (1,), name) for name in ("float64", "int64")}
    env = Wander(spaces.Dict(wide), masked=True)
    agent = make("DQN", env, recurrent_units=8)
    agent.fit(env, 1, verbose=0)
    for name in wide:
        agent.encoder.set_moments(name, np.array([1.7e9 + 3]), np.array([4.0]))
    agent.export(tmp_path / "1")
    agent.export(tmp_path / "live.onnx")
    for name in ("policy.onnx", "policy.tflite"):
        convert(tmp_path / "1", tmp_path / name)
    # In float32 these rows are all the same.
    readings = 1_700_000_000 + np.arange(5)[:, None]
    observed = Observed([readings + 0.25, readings[::-1]], np.eye(3, dtype=bool)[[0, 1, 2, 0, 1]])
    source = tfrl.ExportedPolicy(tmp_path / "1")
    expected = source.serve(observed)
    assert np.abs(np.diff(expected["next_state"][:, :8], axis=0)).max(1).min() > 1e-3
    for name in ("live.onnx", "policy.onnx", "policy.tflite"):
        exported = tfrl.ExportedPolicy(tmp_path / name)
        served = exported.serve(observed)
        assert exported.info["inputs"] == source.info["inputs"]
        assert served.pop("valid").all() and served.keys() == expected.keys()
        assert served["action"].tolist() == [0, 1, 2, 0, 1]
        assert_allclose(served["next_state"], expected["next_state"], atol=1e-5)


@pytest.mark.parametrize(("run", "name"), [("dqn", "policy.tflite"), ("ppo", "policy.onnx"), ("ppo", "copy")])
def test_an_export_of_format_1_converts(run, name, tmp_path):
    source = ROOT / "tests/fixtures/format-1" / run / "savedmodel"
    before = contents(source)
    convert(source, tmp_path / name)
    original, converted = tfrl.ExportedPolicy(source), tfrl.ExportedPolicy(tmp_path / name)
    observed = Observed(original.observations.examples(9))
    assert_array_equal(converted.serve(observed)["action"], original.serve(observed)["action"])
    assert converted.info | {"outputs": None} == original.info | {"outputs": None}
    assert converted.can_sample == (name == "copy") and contents(source) == before


def test_converting_harms_neither_the_source_nor_a_strangers_file(cartpole, tmp_path):
    source = shutil.copytree(CARTPOLE, tmp_path / "1")
    (tmp_path / "link").symlink_to(source)
    (tmp_path / "mine.onnx").write_text("mine")
    before = contents(tmp_path)
    for origin, target, message in (
        *((source, name, "would change") for name in ("1", "link", "1/policy.onnx")),
        (source, "mine.onnx", "did not write"),
        (cartpole, "policy.tflite", "Only a SavedModel"),
        (tmp_path / "absent", "policy.onnx", "no tfrl export"),
    ):
        with pytest.raises(tfrl.UsageError, match=message):
            convert(origin, tmp_path / target)
    assert contents(tmp_path) == before


def test_what_onnx_cannot_hold_is_refused_by_name(tmp_path):
    network = keras.Sequential([keras.layers.Dense(2), keras.layers.Lambda(tf.math.bessel_i0e)])
    agent = make("DQN", Chain(), q_network=network)
    with pytest.raises(tfrl.UsageError, match=r"(?s)ONNX lacks.*BesselI0e"):
        agent.export(tmp_path / "policy.onnx")
    with pytest.raises(tfrl.UsageError, match=r"ONNX file's in \.onnx"):
        agent.export(tmp_path / "policy", "onnx")
    assert not list(tmp_path.iterdir())


def _with_external_data(model):
    tensor = model.graph.initializer[0]
    onnx.external_data_helper.set_external_data(tensor, "policy.onnx.json")
    tensor.ClearField("raw_data")


def _with_a_custom_operator_in_a_branch(model):
    branch = onnx.helper.make_graph([onnx.helper.make_node("Gelu", [], [], domain="com.example")], "branch", [], [])
    model.graph.node.append(onnx.helper.make_node("If", [], [], then_branch=branch))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (_with_external_data, "reaches outside itself"),
        (_with_a_custom_operator_in_a_branch, "com.example.Gelu is no standard"),
        (lambda model: model.Clear(), "damaged"),
    ],
)
def test_a_strangers_file_is_inspected_before_it_runs(cartpole, change, message, tmp_path):
    shutil.copytree(cartpole.parent, tmp_path, dirs_exist_ok=True)
    model = onnx.load(cartpole)
    change(model)
    (tmp_path / "policy.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(tfrl.UsageError, match=message):
        tfrl.ExportedPolicy(tmp_path / "policy.onnx")


def test_the_missing_extra_is_named(cartpole, tmp_path, monkeypatch):
    agent, target = make("DQN", Chain()), tmp_path / "policy.onnx"
    monkeypatch.setitem(sys.modules, "tf2onnx.convert", None)
    for write in (agent.export, lambda path: convert(CARTPOLE, path)):
        with pytest.raises(tfrl.UsageError, match=r"^An ONNX file needs the onnx extra"):
            write(target)
    assert tfrl.ExportedPolicy(cartpole).info["algorithm"] == "dqn"
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(tfrl.UsageError, match=r"^An ONNX file needs the onnx extra"):
        tfrl.ExportedPolicy(cartpole)


def test_only_an_onnx_export_imports_the_converter_and_it_is_quiet(tmp_path):
    script = """
import json, logging, os, sys, gymnasium, keras, tfrl
keras.config.set_dtype_policy("mixed_float16")  # tf2onnx warns of this through the root logger.
env = gymnasium.make("CartPole-v1")
agent = tfrl.DQN(env.observation_space, env.action_space, hidden_units=(4,))
assert "tfrl.saving.export" in sys.modules and not {"tf2onnx", "onnx", "onnxruntime"} & sys.modules.keys()
def settings():
    levels = [logging.getLogger(name).level for name in ("", "tensorflow", "tf2onnx")]
    return [os.environ.get("TF_CPP_MIN_LOG_LEVEL"), levels, len(logging.root.handlers)]
before = settings()
print("exporting", file=sys.stderr, flush=True)
agent.export(sys.argv[1])
print(json.dumps([before, settings(), os.environ["ORT_DISABLE_TELEMETRY"]]))
"""
    env = {name: value for name, value in os.environ.items() if not name.startswith(("TF_CPP", "ORT_"))}
    result = python("-c", script, tmp_path / "policy.onnx", env=env)
    assert result.stderr.endswith("exporting\n"), result.stderr
    before, after, no_telemetry = json.loads(result.stdout)
    assert after == before and no_telemetry == "1"
