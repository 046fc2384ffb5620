"""Action distributions: the only code that imports TensorFlow Probability, which takes most of a second."""

from collections.abc import Sequence

import tensorflow as tf
import tensorflow_probability as tfp

from tfrl.math.losses import ILLEGAL

tfd = tfp.distributions


def categorical(logits: tf.Tensor) -> tfp.distributions.Distribution:
    return tfd.Categorical(logits=logits)


def multi_categorical(logits: Sequence[tf.Tensor]) -> tfp.distributions.Distribution:
    """Independent choices. Padding with impossible ones lets a single distribution hold them all."""
    widest = max(part.shape[1] for part in logits)
    padded = [tf.pad(part, [[0, 0], [0, widest - part.shape[1]]], constant_values=ILLEGAL) for part in logits]
    return tfd.Independent(tfd.Categorical(logits=tf.stack(padded, axis=1)), 1)


def bernoulli(logits: tf.Tensor) -> tfp.distributions.Distribution:
    return tfd.Independent(tfd.Bernoulli(logits=logits), logits.shape.rank - 1)


def gaussian(means: tf.Tensor, deviations: tf.Tensor) -> tfp.distributions.Distribution:
    return tfd.Independent(tfd.Normal(means, deviations), 1)


def squashed_gaussian(means: tf.Tensor, deviations: tf.Tensor) -> tfp.distributions.Distribution:
    return tfd.TransformedDistribution(gaussian(means, deviations), tfp.bijectors.Tanh())


class Joint(tfd.JointDistributionSequential):  # type: ignore[name-defined]
    """Of independent parts. `log_prob` also takes their actions end to end, as a batch holds them."""

    def log_prob(self, actions: tf.Tensor | Sequence[tf.Tensor]) -> tf.Tensor:
        if tf.is_tensor(actions):
            columns = tf.split(actions, [part.event_shape.num_elements() for part in self.model], 1)
            actions = [
                tf.cast(tf.reshape(one, [-1, *part.event_shape]), part.dtype) for one, part in zip(columns, self.model)
            ]
        return super().log_prob(actions)
