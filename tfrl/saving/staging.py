"""An export is built aside, and appears under its name only once it has answered as its original does."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.errors import TfrlError
from tfrl.saving.exported import ExportedPolicy
from tfrl.saving.files import scratch_folder
from tfrl.saving.info import SUFFIXES, format_of, install_export, write_info
from tfrl.spaces.observations import Observed

# From observations and any state to every output.
Serve = Callable[[Observed, np.ndarray | None], dict[str, np.ndarray]]

_CHECKED_ROWS, _CHECKED_STEPS = 64, 4


def _agrees(served: np.ndarray, expected: np.ndarray, rough: bool) -> bool:
    if (served.shape, served.dtype) != (expected.shape, expected.dtype):
        return False
    if expected.dtype.kind == "f":
        return np.allclose(served, expected, atol=(3e-2 if rough else 1e-3) * np.abs(expected).max(initial=1.0))
    return bool(np.mean(served != expected) < (0.2 if rough else 0.02))  # Rounding may break a tie another way.


def _differing_output(exported: ExportedPolicy, original: Serve, rough: bool) -> str | None:
    """With memory, the two are compared along a sequence."""
    leaves, masks, state = exported.observations.examples(_CHECKED_ROWS), None, None
    if "action_mask" in exported.info["inputs"]:
        draws = np.random.default_rng(0).random((_CHECKED_ROWS, exported.actions.mask_size))
        masks = exported.actions.read_masks(list(draws < 0.5))
    for _ in range(_CHECKED_STEPS if exported.state_size else 1):
        served, expected = (serve(Observed(leaves, masks), state) for serve in (exported.serve, original))
        # A tie that broke another way shows in the state too, so that comes last.
        same = np.ones(_CHECKED_ROWS, bool)
        for name in sorted(expected, key=lambda name: name == "next_state"):
            rows = same if name == "next_state" else slice(None)
            if not _agrees(served[name][rows], expected[name][rows], rough):
                return name
            if expected[name].dtype.kind != "f":
                same &= (served[name] == expected[name]).reshape(_CHECKED_ROWS, -1).all(1)
        leaves, state = [np.roll(leaf, 1, 0) for leaf in leaves], served.get("next_state")
    return None


def write_checked(
    write: Callable[[Path], None], info: dict[str, Any], target: Path, original: Serve, *, rough: bool, called: str
) -> None:
    """Has `write` build an export in a scratch folder, compares it with `original`, and installs it at `target`.

    Args:
        rough: whether the policy computes in 16 bits, where the order of the operations shows in the second digit.
        called: the original's name in an error.
    """
    with scratch_folder() as scratch:
        place = scratch / f"policy{SUFFIXES[format_of(target)]}"
        write(place)
        write_info(place, info)
        with tf.device("/CPU:0"):  # A card may round products to TF32, and the other runtimes do not.
            name = _differing_output(ExportedPolicy(place), original, rough)
        if name:
            raise TfrlError(
                f"The export's {name} differs from {called}'s, so nothing was written. Does the network "
                "draw random numbers or read Python state when training=False?"
            )
        install_export(place, target)
