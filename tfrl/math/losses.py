"""Pieces of objectives. Each keeps its batch axis: the caller weights and averages."""

import tensorflow as tf

from tfrl.errors import UsageError

# Far below any value, yet finite, so that a discount or probability of 0 still cancels it.
ILLEGAL = -1e30


def huber(errors: tf.Tensor) -> tf.Tensor:
    """Half the square within [-1, 1] and linear outside (Huber, 1964), element by element."""
    inner = tf.clip_by_value(errors, -1.0, 1.0)
    return tf.stop_gradient(inner) * (errors - 0.5 * tf.stop_gradient(inner))


def masked(values: tf.Tensor, legal: tf.Tensor | None) -> tf.Tensor:
    """`values` [batch, actions] with illegal actions too low to win a maximum or get any probability."""
    return values if legal is None else tf.where(legal, values, ILLEGAL)


def chosen(values: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
    """values[i, actions[i]], from [batch, actions] or [batch, actions, bins], and [batch]."""
    # A select, unlike a gather, has a dense gradient that XLA fuses.
    taken = tf.equal(tf.cast(actions, tf.int32)[:, None], tf.range(tf.shape(values)[1]))
    return tf.reduce_sum(tf.where(taken[..., None] if len(values.shape) == 3 else taken, values, 0.0), axis=1)


def as_targets(targets: tf.Tensor, rewards: tf.Tensor) -> tf.Tensor:
    """`targets` with no gradient, after checking that they will not broadcast against values [batch]."""
    if not targets.shape.is_compatible_with(rewards.shape):
        raise UsageError(f"compute_targets must return shape {rewards.shape}, but returned {targets.shape}.")
    return tf.stop_gradient(targets)


def standardized(values: tf.Tensor) -> tf.Tensor:
    """`values` [batch] with mean 0 and deviation 1; all 0 when they are all equal."""
    values = values - values[0]  # Exact for equal values, whose mean may round.
    return (values - tf.reduce_mean(values)) / (tf.math.reduce_std(values) + 1e-8)


def clipped_surrogate(ratios: tf.Tensor, advantages: tf.Tensor, clip_range: float) -> tf.Tensor:
    """PPO's objective (Schulman et al., 2017), to be maximised. Shapes are [batch]."""
    return tf.minimum(ratios * advantages, tf.clip_by_value(ratios, 1 - clip_range, 1 + clip_range) * advantages)


def explained_variance(values: tf.Tensor, returns: tf.Tensor) -> tf.Tensor:
    """1 where `values` [batch] foresee `returns` exactly, and 0 where a constant does as well or they never vary."""
    total = tf.math.reduce_variance(returns)
    return tf.math.divide_no_nan(total - tf.math.reduce_variance(returns - values), total)


def expectile_loss(errors: tf.Tensor, expectile: float) -> tf.Tensor:
    """Squares, of which those of positive `errors` weigh `expectile` and the others the rest of 1."""
    return tf.where(errors > 0, expectile, 1 - expectile) * tf.square(errors)
