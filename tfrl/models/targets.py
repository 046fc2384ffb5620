"""Target networks."""

from typing import Any

import keras
import tensorflow as tf


class TargetNetwork:
    """A lagging copy of a network's weights, moving statistics included, run through the network's own code.

    Nothing is cloned, so any model works. It always runs in inference mode and takes no gradient itself.
    """

    def __init__(self, network: keras.Model) -> None:
        self.network = network
        self.weights = [
            keras.Variable(weight.numpy(), dtype=weight.dtype, trainable=False) for weight in network.weights
        ]
        self.variables = self.weights

    def __call__(self, inputs: Any, training: bool = False) -> Any:
        with keras.StatelessScope(list(zip(self.network.weights, self.weights))):
            return self.network(inputs, training=False)

    def update(self, tau: float = 1.0) -> None:
        """Moves a share `tau` of the way to the network; 1 copies it."""
        for target, source in zip(self.weights, self.network.weights):
            blend = tau < 1 and tf.as_dtype(source.dtype).is_floating
            target.assign(target + tau * (source - target) if blend else source)

    def get_weights(self) -> list[Any]:
        return [weight.numpy() for weight in self.weights]
