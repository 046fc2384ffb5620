"""Older checkpoints in today's format. No other code knows that there were any."""

import numpy as np

from tfrl.envs.privacy import public_task
from tfrl.saving.archive import StoredArray
from tfrl.settings import REVISION_1
from tfrl.spaces.observations import Observed
from tfrl.spaces.rows import SIDES, Rows, State

FORMAT_VERSION = 4  # It differs from 3 only by settings that 3 lacks.


class _Inverted:
    def __init__(self, stored: StoredArray) -> None:
        self._stored = stored

    def read_into(self, destination: np.ndarray) -> None:
        np.logical_not(self._stored.read_into(destination), out=destination)


def _flat_rows(nested: State | None) -> Rows | None:
    if nested is None:
        return None
    before, after = (Observed(**nested.pop(side)) for side in SIDES)
    return Rows.between(before, after, **nested)


def _from_version_1(tree: State) -> State:
    state = tree["state"]
    old = state["trainer"]
    steps, episodes, updates, epochs, num_envs = old["counts"]
    memory: State = {"counts": [steps, num_envs, old["masked"]], "pending": _flat_rows(old["pending"])}
    memory |= {
        "intake": {"observations": old["moments"], "returns": {"largest": 0.0, **state.get("scaler", {})}},
        "unread": state.pop("replay", None),
    }
    if memory["unread"] and old["masked"]:
        columns = memory["unread"]["columns"]
        columns |= {f"{side}_masks": _Inverted(columns.pop(f"{side}_illegal")) for side in SIDES}
    source = {**old["collector"], "held": _flat_rows(old["surplus"]), "chosen": None, "finished": old["unreported"]}
    trainer = {
        "counts": [episodes, updates, epochs],
        "random": old["random"],
        "source": source,
        "own_loop": {"proposed": old["proposed"], "expected": old["expected"]},
        "memory": memory,
        "actor": {
            "exploration": state["exploration"],
            "warm_up": {"table": np.zeros((0, 0, 0))},
            "held": old.get("lagging_weights"),
        },
    }
    if "critic_optimizer" in tree["variables"] and "target_critic" in tree["variables"]:
        tree["variables"].setdefault("last_actor_loss", [np.float32(0)])  # TD3 alone had one.
    changes = {
        "attributes": tree["attributes"],
        "exploration": {},
        "schedules": {},
        "frozen_layers": [],
        "trainable": [],
    }
    return {
        **tree,
        "settings": REVISION_1 | tree["settings"],
        "dtype_policy": "float32",
        "shared_layers": {},
        "changes": changes,
        "state": {**state, "environment": public_task(state["environment"]), "trainer": trainer},
    }


def _from_version_2(tree: State) -> State:
    trainer = tree["state"]["trainer"]
    trainer["source"]["finished"] = [[*figures, [], {}] for figures in trainer["source"]["finished"]]
    trainer["own_loop"] |= {"state": None, "acted": None}
    trainer["actor"] |= {"states": None, "settling": {}}
    trainer["memory"]["intake"]["counted"] = []
    return tree


def upgraded(tree: State) -> State:
    for upgrade in (_from_version_1, _from_version_2)[tree["format_version"] - 1 :]:
        tree = upgrade(tree)
    return tree
