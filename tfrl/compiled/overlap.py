"""Acting while a block runs. Convolutions take long enough for that to pay."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.compiled.actor import Actor
from tfrl.compiled.block import Block
from tfrl.compiled.calls import compile_call
from tfrl.models.policy import Policy


class OverlappingActor(Actor):
    """Runs a block on another thread, and acts on the weights from before it until the next one starts.

    It does so however soon the block ends, so that no action depends on timing.
    """

    def __init__(self, policy: Policy, *, jit: bool | str) -> None:
        self._held = [tf.Variable(variable.value, trainable=False) for variable in policy.variables]
        super().__init__(policy, eager=False, jit=jit)
        self._hold = compile_call(self._copy_variables, [], jit=False)
        self._thread = ThreadPoolExecutor(1, "tfrl-updates")

    def start(self, block: Block, tensors: list[Any]) -> Future[tuple[np.ndarray, np.ndarray]]:
        """Until the result is in, leave the agent's variables and the memory behind `tensors` alone."""
        self._hold([])
        return self._thread.submit(block, tensors)

    def get_state(self) -> list[np.ndarray]:
        return [variable.numpy() for variable in self._held]

    def set_state(self, state: list[np.ndarray]) -> None:
        for variable, value in zip(self._held, state, strict=True):
            variable.assign(value)

    def _copy_variables(self) -> list[tf.Tensor]:
        for held, variable in zip(self._held, self._policy.variables):
            held.assign(variable.value)
        return []

    def _choose(self, inputs: list[tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        with keras.StatelessScope(list(zip(self._policy.variables, self._held))):
            return super()._choose(inputs)
