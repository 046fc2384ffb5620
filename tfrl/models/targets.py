"""Target networks."""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from tfrl.math.packing import Packing
from tfrl.models.encoder import Encoded


class TargetNetwork:
    """A lagging copy of a network's weights, moving statistics included, run through the network's own code.

    Nothing is cloned, so any model works. It always runs in inference mode and takes no gradient itself.
    """

    def __init__(self, network: keras.Model) -> None:
        self.network = network
        self._packing = Packing(network.weights)
        self.variables = [tf.Variable(pack, trainable=False) for pack in self._packing.pack(network.weights)]

    @property
    def weights(self) -> list[tf.Tensor]:
        """The current values, in the order of the network's weights."""
        return self._packing.unpack(self.variables)

    def __call__(self, inputs: Encoded | list[Encoded], training: bool = False) -> tf.Tensor:
        with keras.StatelessScope(list(zip(self.network.weights, self.weights))):
            return self.network(inputs, training=False)

    def update(self, tau: float = 1.0) -> None:
        """Moves a share `tau` of the way to the network; 1 copies it."""
        for target, source in zip(self.variables, self._packing.pack(self.network.weights)):
            target.assign(target + tau * (source - target) if tau < 1 and source.dtype.is_floating else source)

    def get_weights(self) -> list[np.ndarray]:
        return [weight.numpy() for weight in self.weights]

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        values = [tf.cast(value, like.dtype) for value, like in zip(weights, self.network.weights, strict=True)]
        for target, pack in zip(self.variables, self._packing.pack(values)):
            target.assign(pack)
