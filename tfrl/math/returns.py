"""Returns and advantages over linked transitions.

Rows of several episodes and environments may be interleaved. `following[i]` is the row of the next step
of row i's episode, or i itself where there is none. All arguments have shape [rows] unless stated.
"""

import tensorflow as tf


def is_last(following: tf.Tensor) -> tf.Tensor:
    """Whether each row is the last one present of its episode."""
    return tf.equal(following, tf.range(tf.size(following)))


def discounted_sums(values: tf.Tensor, discounts: tf.Tensor, following: tf.Tensor) -> tf.Tensor:
    """Solves sums[i] = values[i] + discounts[i] * sums[following[i]], stopping at an episode's last row.

    Each pass doubles the steps covered (Hillis and Steele, 1986), so the loop is short and vectorised.
    """

    def double(sums: tf.Tensor, weights: tf.Tensor, links: tf.Tensor) -> tuple[tf.Tensor, ...]:
        return (
            sums + weights * tf.gather(sums, links),
            weights * tf.gather(weights, links),
            tf.gather(links, links),
        )

    following = tf.convert_to_tensor(following)
    start = (
        tf.convert_to_tensor(values),
        tf.where(is_last(following), tf.zeros_like(discounts), discounts),
        following,
    )
    invariants = [tf.TensorShape([following.shape[0]])] * 3
    return tf.while_loop(lambda _, weights, __: tf.reduce_any(weights > 0), double, start, tuple(invariants))[0]


def episode_totals(rewards: tf.Tensor, following: tf.Tensor) -> tf.Tensor:
    """The undiscounted return of the whole episode that each row belongs to."""
    last = is_last(following)
    rows = tf.size(following)
    # Summing a value that only the last row holds hands that value to the whole episode.
    episode = discounted_sums(tf.where(last, tf.cast(following, tf.float64), 0), tf.ones([rows], tf.float64), following)
    episode = tf.cast(episode, tf.int32)
    return tf.gather(tf.math.unsorted_segment_sum(rewards, episode, rows), episode)


def generalized_advantages(
    rewards: tf.Tensor,
    discounts: tf.Tensor,
    values: tf.Tensor,
    next_values: tf.Tensor,
    following: tf.Tensor,
    gae_lambda: float,
) -> tf.Tensor:
    """GAE (Schulman et al., 2016). `discounts` is 0 only after termination, so time limits bootstrap."""
    errors = rewards + discounts * next_values - values
    return discounted_sums(errors, discounts * gae_lambda, following)


def n_step_returns(
    rows: tf.Tensor,
    rewards: tf.Tensor,
    terminated: tf.Tensor,
    following: tf.Tensor,
    gamma: float,
    n_step: int,
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """For `rows` [batch]: the sum of up to `n_step` discounted rewards, the bootstrap's discount, the last row."""
    total = tf.gather(rewards, rows)
    discount = tf.fill(tf.shape(rows), gamma)
    for _ in range(n_step - 1):
        next_rows = tf.gather(following, rows)
        moved = tf.not_equal(next_rows, rows)
        total += tf.where(moved, discount * tf.gather(rewards, next_rows), 0.0)
        discount = tf.where(moved, discount * gamma, discount)
        rows = next_rows
    return total, tf.where(tf.gather(terminated, rows), 0.0, discount), rows
