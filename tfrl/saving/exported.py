"""Reading an export back: a SavedModel, a LiteRT file or an ONNX file, with its policy.json."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from ai_edge_litert.interpreter import Interpreter
from gymnasium.vector import VectorEnv

from tfrl.errors import UsageError
from tfrl.fields import TEXT, checked, sequence
from tfrl.saving.graphs import load_saved_model
from tfrl.saving.info import format_of, read_info
from tfrl.saving.inputs import input_names, unlike_outputs
from tfrl.saving.onnx_reader import import_runtime, open_onnx
from tfrl.spaces.actions import JointLayout, action_layout
from tfrl.spaces.config import space_from_config
from tfrl.spaces.observations import ObservationLayout, Observed
from tfrl.spaces.reader import Reader, mask_leaf, read_state
from tfrl.training import evaluation


class ExportedPolicy:
    """An export, run as a client would run it.

    Attributes:
        info: its policy.json.
        leaf_names: the inputs that take the observation.
        model: what `tf.saved_model.load` gave, if it is a SavedModel.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.info = read_info(self.path)
        self.observations = ObservationLayout(space_from_config(self.info["observation_space"]))
        self.actions = action_layout(space_from_config(self.info["action_space"]))
        self._reader, leaves = Reader(self.observations, self.actions), self.observations.leaves
        inputs = self.info["inputs"]
        self.state_size = inputs["state"]["shape"][1] if "next_state" in self.info.get("outputs", ()) else 0
        names, format = input_names(leaves, bool(self.state_size)), format_of(self.path)
        if format == "onnx":
            import_runtime()
            names = unlike_outputs(names, self.info.get("outputs", ()))
        # 0.1 renamed no input.
        self.leaf_names = [name if name in inputs else leaf.name for leaf, name in zip(leaves, names)]
        self.model: Any = None
        self._sample = None
        try:
            if format == "onnx":
                self._signature = open_onnx(self.path.read_bytes())
            elif format == "litert":
                self._signature = Interpreter(model_content=self.path.read_bytes()).get_signature_runner()
            else:
                self.model = load_saved_model(self.path)  # Owns the variables.
                self._signature = self.model.signatures["serving_default"]
                self._sample = self.model.signatures.get("sample")
        except Exception as error:  # The runtimes and protobuf share no error class.
            raise UsageError(f"The export {path} is damaged ({error}). Export it again.") from error

    @property
    def can_sample(self) -> bool:
        return self._sample is not None

    def serve(
        self, observed: Observed, state: np.ndarray | None = None, seed: Sequence[int] | None = None
    ) -> dict[str, np.ndarray]:
        """Every output for a batch. An observation that is not finite, or not in its space, raises.

        Args:
            state: with memory, the previous `next_state`; None where episodes begin.
            seed: two numbers, to sample the action with.
        """
        leaves = self._reader.batch(self.observations.nest(observed.leaves), nested=True).leaves
        inputs = dict(zip(self.leaf_names, leaves))
        if "action_mask" in self.info["inputs"]:
            everything = np.ones((len(observed.leaves[0]), self.actions.mask_size), np.int8)
            inputs["action_mask"] = everything if observed.masks is None else observed.masks.astype(np.int8)
        elif observed.masks is not None and mask_leaf(self.observations, self.actions) is None:
            raise UsageError(f"The environment gives action masks, but {self.path} was trained without and takes none.")
        if (state := read_state(state, len(leaves[0]), self.state_size)) is not None:
            inputs["state"] = state
        if seed is None:
            outputs = self._signature(**inputs)
        elif self._sample is None:
            raise UsageError(f"{self.path} cannot sample. Only a SavedModel of a stochastic policy can.")
        else:
            outputs = self._sample(**inputs, seed=np.array(seed, np.int64))
        return {name: np.asarray(value) for name, value in outputs.items()}

    def evaluate(
        self,
        env: gymnasium.Env | VectorEnv,
        episodes: int = 10,
        *,
        seed: int | None = None,
        max_steps: int | None = None,
        sample: bool = False,
        log_info: Sequence[str] | None = None,
    ) -> evaluation.Evaluation:
        """As `Agent.evaluate`. `log_info` is by default the agent's."""

        def player(seed: int) -> evaluation.Choose:
            calls, layout = itertools.count(), self.actions

            def choose(observed: Observed, state: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
                served = self.serve(observed, state, (seed, next(calls)) if sample else None)
                if isinstance(layout, JointLayout):
                    served["action"] = layout.join([served[leaf.name] for leaf, _ in layout.parts])
                return served["action"], served.get("next_state")

            return choose

        keys = checked("log_info", self.info.get("log_info", ()) if log_info is None else log_info, sequence(TEXT))
        return evaluation.evaluate(player, env, self._reader, self.info, episodes, seed, max_steps, keys)
