"""What importing does, and the rules that the source keeps."""

import re

from kit import ROOT, python

from tfrl.runs.config import RunSettings
from tfrl.settings import ALGORITHMS

SOURCES = {path: path.read_text() for path in (ROOT / "tfrl").rglob("*.py")}


def test_importing_is_lazy_and_changes_nothing():
    script = """
import os, sys, tfrl
assert not {"tensorflow", "keras"} & sys.modules.keys()
import gymnasium, keras, random, numpy as np, tensorflow as tf
def state():
    return dict(os.environ), np.random.get_state()[1].tolist(), tf.config.functions_run_eagerly(), keras.config.floatx()
before = state()
env = gymnasium.make("CartPole-v1")
tfrl.DQN(env.observation_space, env.action_space).fit(env, 1)
assert "tensorflow_probability" not in sys.modules and state() == before
tfrl.REINFORCE(env.observation_space, env.action_space).fit(env, 1)
assert "tensorflow_probability" in sys.modules and tf.keras.Model is keras.Model
assert "TF_USE_LEGACY_KERAS" not in os.environ
"""
    result = python("-c", script)
    assert result.returncode == 0, result.stderr


def test_no_private_api_and_no_pickle():
    assert [
        path for path, text in SOURCES.items() if re.search(r"keras\.src|tensorflow\.python|import \w*pickle", text)
    ] == []


def test_the_docs_name_every_setting():
    page = (ROOT / "docs/settings.md").read_text()
    assert [
        name
        for settings in (RunSettings, *ALGORITHMS.values())
        for name in settings.declared()
        if f"`{name}`" not in page
    ] == []
