"""Reading an export back: a SavedModel or a LiteRT file, with its policy.json."""

import os
from pathlib import Path

import gymnasium
import numpy as np
from ai_edge_litert.interpreter import Interpreter
from gymnasium.vector import VectorEnv

from tfrl.errors import UsageError
from tfrl.saving.graphs import load_saved_model
from tfrl.saving.info import read_info
from tfrl.saving.inputs import input_names
from tfrl.spaces.actions import ActionLayout
from tfrl.spaces.config import space_from_config
from tfrl.spaces.observations import ObservationLayout, Observed
from tfrl.spaces.reader import Reader, mask_leaf
from tfrl.training import evaluation


class ExportedPolicy:
    """An export, run as a client would run it. `info` is its policy.json."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.info = read_info(self.path)
        self.observations = ObservationLayout(space_from_config(self.info["observation_space"]))
        self.actions = ActionLayout(space_from_config(self.info["action_space"]))
        self._reader, leaves = Reader(self.observations, self.actions), self.observations.leaves
        # 0.1 renamed no input.
        self._names = [
            leaf.name if leaf.name in self.info["inputs"] else name for leaf, name in zip(leaves, input_names(leaves))
        ]
        try:
            if self.path.suffix == ".tflite":
                self._signature = Interpreter(model_content=self.path.read_bytes()).get_signature_runner()
            else:
                self._model = load_saved_model(self.path)  # Owns the variables.
                self._signature = self._model.signatures["serving_default"]
        except Exception as error:  # TensorFlow, protobuf and LiteRT share no error class.
            raise UsageError(f"The export {path} is damaged ({error}). Export it again.") from error

    def serve(self, observed: Observed) -> dict[str, np.ndarray]:
        """Every output for a batch. An observation that is not finite, or not in its space, raises."""
        leaves = self._reader.batch(self.observations.nest(observed.leaves), nested=True).leaves
        inputs = dict(zip(self._names, leaves))
        if "action_mask" in self.info["inputs"]:
            everything = np.ones((len(observed.leaves[0]), self.actions.mask_size), np.int8)
            inputs["action_mask"] = everything if observed.masks is None else observed.masks.astype(np.int8)
        elif observed.masks is not None and mask_leaf(self.observations, self.actions) is None:
            raise UsageError(f"The environment gives action masks, but {self.path} was trained without and takes none.")
        return {name: np.asarray(value) for name, value in self._signature(**inputs).items()}

    def evaluate(
        self,
        env: gymnasium.Env | VectorEnv,
        episodes: int = 10,
        *,
        seed: int | None = None,
        max_steps: int | None = None,
    ) -> evaluation.Evaluation:
        """As `Agent.evaluate`."""
        return evaluation.evaluate(
            lambda observed: self.serve(observed)["action"], env, self._reader, self.info, episodes, seed, max_steps
        )
