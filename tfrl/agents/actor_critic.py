"""What DDPG, TD3 and SAC share: a Q critic that an actor climbs."""

import abc
from typing import Any

import gymnasium
import keras
import tensorflow as tf

from tfrl.agents.off_policy import OffPolicyAgent
from tfrl.compiled.optimizers import OptimizerGroup
from tfrl.errors import UsageError
from tfrl.math.losses import as_targets
from tfrl.memory.batch import Batch
from tfrl.models.heads import Head
from tfrl.models.targets import TargetNetwork
from tfrl.models.values import ValueHead


class ActorCritic(OffPolicyAgent):
    """A subclass names its head, and gives the critic's targets and the actor's loss.

    Args:
        actor: maps encoded observations to what the head takes.
        critic: maps `[observations, actions]` to [batch, 1], with actions in [-1, 1]. Twins are made from it.
        actor_optimizer, critic_optimizer: Keras optimizers, in place of `optimizer` or Adam.
    """

    head_class: type[Head]
    actor_activation: str | None = None
    critics = 1

    def __init__(
        self,
        observation_space: gymnasium.Space,
        action_space: gymnasium.Space,
        *,
        actor: keras.Model | None = None,
        critic: keras.Model | None = None,
        actor_optimizer: keras.Optimizer | str | None = None,
        critic_optimizer: keras.Optimizer | str | None = None,
        **settings: Any,
    ) -> None:
        if hasattr(type(self), "compute_loss") and type(self).train_step is ActorCritic.train_step:
            raise UsageError("This agent never calls compute_loss. Override compute_actor_loss or compute_critic_loss.")
        super().__init__(observation_space, action_space, **settings)
        self.head: Any = self.head_class(self.actions)
        last = keras.layers.Activation(self.actor_activation) if self.actor_activation else None
        self.actor = self.make_network(self.head.units, actor, name="actor", last=last, values=False)
        self.critic = self.make_network(
            1, critic, name="critic", with_actions=True, copies=self.critics, bins=self.value_bins
        )
        self.value_head = ValueHead(self.critic, self.log)
        self.target_critic = TargetNetwork(self.critic)
        self.actor_optimizer = self.make_optimizer(self.actor, given=actor_optimizer)
        self.critic_optimizer = self.make_optimizer(
            self.critic, learning_rate=self.critic_learning_rate, given=critic_optimizer
        )
        self.optimizer = OptimizerGroup(self.actor_optimizer, self.critic_optimizer)
        self.last_actor_loss = keras.Variable(0.0, trainable=False, dtype="float32", autocast=False)
        self.policy = self.make_policy(self.actor, self.head)

    @abc.abstractmethod
    def compute_targets(self, batch: Batch) -> tf.Tensor:
        """What the critic should say of (observation, action), [batch]."""

    @abc.abstractmethod
    def compute_actor_loss(self, batch: Batch) -> tf.Tensor: ...

    def combine(self, values: tf.Tensor) -> tf.Tensor:
        """One value from the critics' [batch, critics]. The lower guards against overestimation, and explores less."""
        lower = tf.reduce_min(values, axis=1)
        if self.pessimism == 1 or values.shape[1] == 1:
            return lower
        return self.pessimism * lower + (1 - self.pessimism) * tf.reduce_mean(values, axis=1)

    def compute_errors(self, batch: Batch, training: bool = False) -> tf.Tensor:
        targets = as_targets(self.compute_targets(batch), batch.rewards)
        values = self.critic([batch.observations, batch.actions], training=training)
        return targets[:, None] - values

    def compute_critic_loss(self, batch: Batch) -> tf.Tensor:
        targets = as_targets(self.compute_targets(batch), batch.rewards)
        return tf.reduce_mean(batch.weights * self.value_head.loss([batch.observations, batch.actions], targets))

    def update_critic(self, batch: Batch) -> tf.Tensor:
        return self.minimize(self.compute_critic_loss, batch, self.critic_optimizer, self.critic)

    def actor_is_due(self) -> tf.Tensor:
        return tf.equal(self.clock.update % self.policy_delay, 0)

    def update_actor(self, batch: Batch) -> tf.Tensor:
        """Once in `policy_delay` updates, so that the critics keep ahead. Returns the latest loss."""

        def update() -> tf.Tensor:
            return self.minimize(self.compute_actor_loss, batch, self.actor_optimizer, self.actor)

        if self.policy_delay == 1:
            return update()
        loss = tf.cond(self.actor_is_due(), update, lambda: tf.convert_to_tensor(self.last_actor_loss))
        self.last_actor_loss.assign(loss)
        return loss

    def update_rest(self, batch: Batch) -> dict[str, tf.Tensor]:
        """Whatever else an algorithm learns, after both networks. Returns more to log."""
        return {}

    def train_step(self, batch: Batch) -> dict[str, tf.Tensor]:
        critic_loss, actor_loss = self.update_critic(batch), self.update_actor(batch)
        losses = {"critic_loss": critic_loss, "actor_loss": actor_loss, "loss": critic_loss + actor_loss}
        return losses | self.update_rest(batch)
