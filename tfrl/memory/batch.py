"""What the training hooks receive."""

from typing import NamedTuple

import tensorflow as tf

from tfrl.models.encoder import Encoded
from tfrl.models.recurrence import Sequences


class Batch(NamedTuple):
    """Transitions as tensors, with the batch axis first.

    Attributes:
        observations: encoded, ready for the networks.
        actions: int32 indices from 0, or float32 [batch, size] where -1 and 1 are the Box's bounds.
        rewards: with `n_step`, the discounted sum over those steps.
        next_observations: encoded; where the bootstrap starts. Never from the next episode.
        discounts: what to multiply the bootstrap by: 0 after termination, else gamma to the steps taken.
        weights: importance weights of prioritized replay; else 1.
        action_masks, next_action_masks: bool, true where legal; None unless the environment gives masks.
        following: on-policy, before minibatching: the row of the episode's next step, or the row itself.
        returns, advantages, log_probs, values: on-policy: filled by `prepare_batch`.
        sequences: with memory, what the observations were computed from; else None.
    """

    observations: Encoded
    actions: tf.Tensor
    rewards: tf.Tensor
    next_observations: Encoded
    discounts: tf.Tensor
    weights: tf.Tensor | float = 1.0
    action_masks: tf.Tensor | None = None
    next_action_masks: tf.Tensor | None = None
    following: tf.Tensor | None = None
    returns: tf.Tensor | None = None
    advantages: tf.Tensor | None = None
    log_probs: tf.Tensor | None = None
    values: tf.Tensor | None = None
    sequences: Sequences | None = None
