"""Target networks."""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from tfrl.math.packing import Packing
from tfrl.models.encoder import Encoded
from tfrl.models.layers import sublayers
from tfrl.models.values import Values


class TargetNetwork:
    """A lagging copy of a network's weights, moving statistics included, run through the network's own code.

    Nothing is cloned, so any model works. It always runs in inference mode and takes no gradient itself.
    """

    def __init__(self, network: keras.Model) -> None:
        self.network = network
        # The scale is the unit of all values, so the copy must not lag in it.
        scales = {id(layer.scale) for layer in sublayers(network) if isinstance(layer, Values)}
        self.followed = [weight for weight in network.weights if id(weight) not in scales]
        self._packing = Packing(self.followed)
        self.variables = [tf.Variable(pack, trainable=False) for pack in self._packing.pack(self.followed)]

    @property
    def weights(self) -> list[tf.Tensor]:
        """The current values, in the order of the network's weights."""
        return self._packing.unpack(self.variables)

    def __call__(self, inputs: Encoded | list[Encoded], training: bool = False) -> tf.Tensor:
        with keras.StatelessScope(list(zip(self.followed, self.weights))):
            return self.network(inputs, training=False)

    def update(self, tau: float = 1.0) -> None:
        """Moves a share `tau` of the way to the network; 1 copies it."""
        for target, source in zip(self.variables, self._packing.pack(self.followed)):
            target.assign(target + tau * (source - target) if tau < 1 and source.dtype.is_floating else source)

    def get_weights(self) -> list[np.ndarray]:
        return [weight.numpy() for weight in self.weights]

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        values = [tf.cast(value, like.dtype) for value, like in zip(weights, self.followed, strict=True)]
        for target, pack in zip(self.variables, self._packing.pack(values)):
            target.assign(pack)
