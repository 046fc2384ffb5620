"""Reading an export back: a SavedModel or a LiteRT file, with its policy.json."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from tfrl.errors import UsageError
from tfrl.saving.files import write_text
from tfrl.spaces.actions import ActionLayout
from tfrl.spaces.config import space_from_config
from tfrl.spaces.observations import ObservationLayout, Observed
from tfrl.spaces.reader import Reader
from tfrl.training import evaluation

FORMAT_VERSION = 1
INFO_PATH = Path("assets.extra", "policy.json")


def info_path(export: Path) -> Path:
    return export.with_name(f"{export.name}.json") if export.suffix == ".tflite" else export / INFO_PATH


def write_info(export: Path, info: dict[str, Any]) -> None:
    info_path(export).parent.mkdir(exist_ok=True)
    write_text(info_path(export), json.dumps(info, indent=1, default=repr) + "\n")


def read_info(export: Path) -> dict[str, Any]:
    try:
        info = json.loads(info_path(export).read_bytes())
        version = info["format_version"]
    except (OSError, ValueError, KeyError) as error:
        raise UsageError(f"{export} is no tfrl export: cannot read {info_path(export)} ({error}).") from error
    if version > FORMAT_VERSION:
        raise UsageError(
            f"{export} has format version {version}, and this tfrl reads up to {FORMAT_VERSION}. Upgrade tfrl."
        )
    return info


class ExportedPolicy:
    """An export, run as a client would run it. `info` is its policy.json."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.info = read_info(self.path)
        self.observations = ObservationLayout(space_from_config(self.info["observation_space"]))
        self.actions = ActionLayout(space_from_config(self.info["action_space"]))
        try:
            if self.path.suffix == ".tflite":
                self._signature = Interpreter(model_content=self.path.read_bytes()).get_signature_runner()
            else:
                self._model = tf.saved_model.load(os.fspath(path))  # Owns the variables.
                self._signature = self._model.signatures["serving_default"]
        except Exception as error:  # TensorFlow, protobuf and LiteRT share no error class.
            raise UsageError(f"The export {path} is damaged ({error}). Export it again.") from error

    def serve(self, observed: Observed) -> dict[str, np.ndarray]:
        """Every output for a batch."""
        inputs = {leaf.name: array for leaf, array in zip(self.observations.leaves, observed.leaves)}
        if "action_mask" in self.info["inputs"]:
            everything = np.ones((len(observed.leaves[0]), self.actions.mask_size), np.int8)
            inputs["action_mask"] = everything if observed.masks is None else observed.masks.astype(np.int8)
        elif observed.masks is not None:
            raise UsageError(f"The environment gives action masks, but {self.path} was trained without and takes none.")
        return {name: np.asarray(value) for name, value in self._signature(**inputs).items()}

    def evaluate(
        self, env: Any, episodes: int = 10, *, seed: int | None = None, max_steps: int | None = None
    ) -> evaluation.Evaluation:
        """As `Agent.evaluate`."""
        reader = Reader(self.observations, self.actions)
        return evaluation.evaluate(
            lambda observed: self.serve(observed)["action"], env, reader, self.info, episodes, seed, max_steps
        )
