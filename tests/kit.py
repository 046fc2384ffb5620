"""The agents under test, and small helpers."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import tfrl
from tfrl.envs.group import env_spaces

ROOT = Path(__file__).parent.parent
REPLAY = {"learning_starts": 16, "train_every": 8, "updates_per_step": 1, "batch_size": 32, "replay_capacity": 150}
MEMORY = {"recurrent_units": 8, "sequence_steps": 4}
TEXTBOOK = {"normalize_observations": False, "normalize_rewards": False, "normalize_layers": False}

# One line joins the shared suite: the class, the action spaces it takes, and settings that learn soon.
AGENTS = {
    "DQN": ({"discrete"}, {**REPLAY, "epsilon": 0.4}),
    "DDPG": ({"box"}, {**REPLAY, "noise": "ou"}),
    "TD3": ({"box"}, REPLAY),
    "SAC": ({"box"}, REPLAY),
    "REINFORCE": ({"discrete", "box", "multi"}, {"batch_episodes": 8}),
    "PPO": ({"discrete", "box", "multi"}, {"rollout_steps": 24, "batch_size": 12, "epochs": 3}),
}


def agents(kind=None):
    return pytest.mark.parametrize("name", [name for name, (kinds, _) in AGENTS.items() if kind in (None, *kinds)])


def action_space(name):
    return spaces.Discrete(3, start=-1) if "discrete" in AGENTS[name][0] else spaces.Box(-1, 3, (2,), np.float32)


def make(name, env, **settings):
    """A small agent. Compiling with XLA takes a second, so only the tests that ask for it do."""
    defaults = {"seed": 0, "hidden_units": (16,), "jit_compile": False, **AGENTS[name][1]}
    return getattr(tfrl, name)(*env_spaces(env), **defaults | settings)


def assert_same_weights(first, second, tolerance=0.0):
    assert (first.steps, first.updates) == (second.steps, second.updates)
    for one, other in zip(first.get_weights(), second.get_weights(), strict=True):
        np.testing.assert_allclose(one, other, rtol=0, atol=tolerance)


def python(*arguments, **options):
    options.setdefault("cwd", ROOT / "tests")
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)


def linear(kernel, bias=0.0, inputs=None):
    """A network whose outputs can be worked out by hand. `inputs` are the widths of several inputs."""
    import keras

    kernel = np.float32(kernel)
    given = [keras.Input((width,)) for width in inputs] if inputs else keras.Input((len(kernel),))
    layer = keras.layers.Dense(kernel.shape[1])
    model = keras.Model(given, layer(keras.layers.Concatenate()(given) if inputs else given))
    layer.set_weights([kernel, np.float32(np.broadcast_to(bias, kernel.shape[1]))])
    return model
