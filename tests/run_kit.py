"""Tiny runs, and ways to stop and compare them."""

from pathlib import Path

import numpy as np
import run_probes
from kit import assert_same_weights

import tfrl
from tfrl.runs.agents import load_run_agent
from tfrl.runs.folder import RunFolder

TRAIN = (
    "train dqn run_probes:Buttons-v0 --quiet --seed 0 --hidden-units 4 --jit-compile false --learning-rate 0.03 "
    "--gamma 0 --n-step 1 --learning-starts 8 --train-every 4 --batch-size 8 --replay-capacity 32 --epsilon 0.9 "
    "--epoch-steps 16 --validation-episodes 1 --rematch-episodes 0 --confirm-episodes 1 --test-episodes 2"
)

# A user's module, with an agent and a network that Keras cannot rebuild.
OWN_MODULE = """
import dataclasses, keras, tfrl
from tfrl.fields import FRACTION, setting
from tfrl.settings import DQNSettings

@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(DQNSettings):
    caution: float = setting(0.0, FRACTION, "shrinks the targets")
    rounds: int = 1
    limit: float | None = None
    loud: bool = False
    search_space = {"caution": (0.0, 0.5), "rounds": (1, 4), "dueling": None}

class Careful(tfrl.DQN):
    settings_class = Settings

    def compute_targets(self, batch):
        return (1 - self.caution) * super().compute_targets(batch)

def build(observation_space, action_space):
    return keras.Sequential([keras.layers.Lambda(lambda x: 2 * x), keras.layers.Dense(int(action_space.n))])
"""


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock"}


def stopped(cli, command, how, purpose, step):
    """Runs `command` until that step of its training, validation or test. Gives the status and stderr."""
    run_probes.STEPS.clear()
    run_probes.PLAN[purpose, step] = how
    try:
        return cli(command)[::2]
    except run_probes.Killed:
        return -9, ""
    finally:
        run_probes.PLAN.clear()


def validations(path):
    rows = RunFolder(path).metrics()
    return [(row["steps"], row["val_mean_return"]) for row in rows if np.isfinite(row["val_mean_return"])]


def assert_same_run(path, unbroken):
    agents = load_run_agent(RunFolder(path)), load_run_agent(RunFolder(unbroken))
    assert_same_weights(*agents)
    np.testing.assert_equal(*(agent.notes["best"] for agent in agents))
    assert validations(path) == validations(unbroken)
    exports = [tfrl.ExportedPolicy(Path(one, "savedmodel")).info for one in (path, unbroken)]
    assert len({(info["steps"], info["mean_return"]) for info in exports}) == 1
