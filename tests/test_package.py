"""What importing does, and the rules that the source keeps."""

import ast
import graphlib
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


# From the top. A module imports from its own package and from those below.
LAYERS = [
    "__main__", "cli", "experiments", "runs", "agents", "saving", "training", "memory", "compiled", "models", "envs",
    "datasets", "settings", "fields", "spaces", "math", "machine", "signatures", "errors",
]  # fmt: skip


def imports():
    """Each module with the modules of tfrl that it imports, and the names that it takes from them."""
    names = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in SOURCES}
    for name, path in names.items():
        for node in ast.walk(ast.parse(SOURCES[path])) if name != "tfrl.__init__" else ():
            if isinstance(node, ast.ImportFrom) and node.module.startswith("tfrl."):
                for taken in node.names:
                    inner = f"{node.module}.{taken.name}"
                    yield name, inner if inner in names else node.module, taken.name


def test_imports_run_one_way():
    graph = {}
    for module, imported, _ in imports():
        graph.setdefault(module, set()).add(imported)
        assert LAYERS.index(module.split(".")[1]) <= LAYERS.index(imported.split(".")[1]), (module, imported)
    assert "tfrl.errors" in graphlib.TopologicalSorter(graph).static_order()  # A cycle would raise.


def test_no_module_uses_anothers_private_names():
    assert [found for found in imports() if found[2].startswith("_")] == []
    for path, text in SOURCES.items():
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Attribute) and re.match("_(?!_|replace|asdict|make)", node.attr):
                assert ast.unparse(node.value) in ("self", "cls", "super()"), (path, node.lineno)
