"""What an algorithm is assembled from: networks, targets, optimizers and the policy."""

import dataclasses
import functools
import os
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import keras
import numpy as np
import tensorflow as tf

from tfrl.compiled.adam import PackedAdam
from tfrl.compiled.clock import Clock, ClockSchedule, RandomStream
from tfrl.compiled.optimizers import copied, innermost
from tfrl.errors import UsageError
from tfrl.math.schedules import Linear, Rate
from tfrl.memory.base import Layout
from tfrl.memory.batch import Batch
from tfrl.memory.intake import Intake
from tfrl.models.encoder import Encoded, Encoder
from tfrl.models.heads import Greedy, Head
from tfrl.models.layers import learnable_variables, sublayers
from tfrl.models.networks import NetworkBuilder, check_network, ending_in, side_by_side
from tfrl.models.policy import Policy
from tfrl.models.recurrence import Recurrence
from tfrl.models.values import Values
from tfrl.saving.arguments import Arguments, rebuild
from tfrl.settings import AgentSettings
from tfrl.spaces.actions import action_layout
from tfrl.spaces.observations import ObservationLayout
from tfrl.training.exploration import Exploration
from tfrl.training.settling import Settling

type Trained = keras.Layer | keras.Variable
# The process that made the first agent. TensorFlow's threads do not survive a fork.
_home: list[int] = []


@dataclasses.dataclass
class _Update:
    """What an update's hooks share. As attributes of the agent, these would be saved."""

    teacher: keras.Model | None = None  # The network whose losses train the memory.
    taught: bool = False
    logs: dict[str, tf.Tensor] = dataclasses.field(default_factory=dict)
    graph: object = None  # The one that `logs` must belong to.


def _current_graph() -> object:
    return None if tf.executing_eagerly() else tf.constant(0).graph


class Parts:
    """The half of `Agent` that a subclass's constructor and `train_step` use."""

    settings_class: type[AgentSettings] = AgentSettings
    policy: Policy
    exploration: Exploration
    made_from: Arguments

    def __init__(
        self,
        observation_space: gymnasium.Space,
        action_space: gymnasium.Space,
        *,
        optimizer: keras.Optimizer | str | None = None,
        **settings: Any,
    ) -> None:
        _home[:] = _home or [os.getpid()]
        self.require_own_process()
        if keras.backend.backend() != "tensorflow":
            raise UsageError(
                f"Keras is using {keras.backend.backend()}. Set KERAS_BACKEND=tensorflow before importing it."
            )
        if optimizer is not None and "learning_rate" in settings:
            raise UsageError("Pass optimizer or learning_rate, not both: an optimizer has its own learning rate.")
        given = self.settings_class.from_dict(self._chosen_settings(settings))
        objects = {
            name: rebuild(name, value, {})
            for name, value in vars(given).items()
            if isinstance(value, dict) and "class_name" in value
        }
        self.observation_space, self.action_space = observation_space, action_space
        self.observations = ObservationLayout(observation_space)
        self.actions = action_layout(action_space, given.revision)
        seed = secrets.randbits(31) if given.seed is None else given.seed
        given = dataclasses.replace(given, seed=seed, **objects)
        self.encoder = Encoder(
            self.observations,
            given.preprocess,
            given.normalize_observations,
            given.center_pixels,
            given.revision,
            given.wants_code_bits(self.made_from.has_networks),
        )
        self.settings: Any = dataclasses.replace(
            given, **given.left_to_spaces(self.actions.size, self.encoder.has_codes)
        )
        self._seeds = np.random.default_rng(self.settings.seed)
        self._builder = NetworkBuilder(self.settings, self.make_seed(), self.made_from.dtype_policy)
        self._given_optimizer = optimizer
        self._optimized: list[tuple[keras.Optimizer, list[keras.Variable]]] = []
        self._copy_optimizer = None if optimizer is None else functools.partial(copied, optimizer)
        scaled = self.settings.normalize_rewards and self.settings.revision > 1
        self._value_scale = keras.Variable(1.0, dtype="float32", trainable=False, autocast=False) if scaled else None
        self.clock = Clock()
        self.random = RandomStream(self.make_seed())
        self.recurrence = None
        if self.settings.is_recurrent:
            features = self._builder.features(self.encoder.example())
            self.recurrence = Recurrence(features, self._builder.cell(), self.actions)
        self._shared_by_hooks, self._settling = _Update(), Settling()
        intake = Intake(self.encoder, self.settings, self._value_scale)
        self._memory_layout = Layout(intake, self.actions, self.clock, self.recurrence)

    def __getattr__(self, name: str) -> Any:
        """Settings read as attributes: `agent.gamma`."""
        if name in vars(vars(self).get("settings", object)) and not name.startswith("_"):
            return getattr(self.settings, name)
        return super().__getattribute__(name)

    def _chosen_settings(self, given: dict[str, Any]) -> dict[str, Any]:
        if (saved := self.made_from.saved_settings) is None:
            return given
        return {
            field.name: saved[field.name] for field in dataclasses.fields(self.settings_class) if field.name in saved
        }

    def require_own_process(self) -> None:
        if _home[0] != os.getpid():
            raise UsageError(
                "This process was forked after TensorFlow started, so it would hang. "
                "Start it with multiprocessing.get_context('spawn')."
            )

    def finalize_weights(self) -> None:
        """Ends `fit` as Keras does: an optimizer with `use_ema` leaves its averages in the weights."""
        for optimizer, variables in self._optimized:
            if innermost(optimizer).use_ema and int(innermost(optimizer).iterations):
                optimizer.finalize_variable_values(variables)

    def _network_example(self) -> Encoded:
        """A batch of what the networks take."""
        example = self.encoder.example()
        return example if self.recurrence is None else self.recurrence.step(example)[0]

    def _encoded(self, batch: Batch) -> Batch:
        if self.recurrence is not None and batch.sequences is not None:
            before, after = self.recurrence.recall(self.encoder, batch.sequences, getattr(self.settings, "burn_in", 0))
        else:
            stored: list[Any] = [batch.observations, batch.next_observations]  # Lists of leaves.
            before, after = map(self.encoder.encode, stored)
        return batch._replace(observations=before, next_observations=after)

    def log(self, **values: tf.Tensor) -> None:
        """From a hook, adds the means of `values` to the update's logs. It has no effect inside a branch or a loop."""
        if self._shared_by_hooks.graph is _current_graph():
            self._shared_by_hooks.logs |= values

    def _with_hook_logs(self, train_step: Callable[[Batch], Any], batch: Batch) -> Any:
        update = self._shared_by_hooks
        update.logs, update.graph, update.taught = {}, _current_graph(), False
        logs = train_step(batch)
        if self.recurrence is not None and not update.taught:
            raise UsageError(
                "With memory, train_step must train its value network, or on-policy its actor, by self.minimize: "
                "that trains the memory too."
            )
        return {**update.logs, **logs} if isinstance(logs, Mapping) and logs else logs

    def _held_variables(self) -> list[keras.Variable]:
        return self.policy.variables if self._settling.active and not isinstance(self.policy.head, Greedy) else []

    def _with_memory(self, trained: Sequence[Trained]) -> Sequence[Trained]:
        teaches = self.recurrence is not None and any(one is self._shared_by_hooks.teacher for one in trained)
        return [*trained, self.recurrence] if teaches else trained

    @property
    def value_scale(self) -> tf.Tensor | float:
        """The running size of returns. Divide by it what has the unit of reward, and a loss has no unit."""
        return 1.0 if self._value_scale is None else tf.convert_to_tensor(self._value_scale)

    def make_seed(self) -> int:
        """A new seed that follows from the agent's, for a constructor's own initializers."""
        return int(self._seeds.integers(2**31))

    def make_network(
        self,
        units: int,
        given: keras.Model | None = None,
        *,
        name: str = "network",
        last: keras.Layer | None = None,
        with_actions: bool | int = False,
        copies: int = 1,
        values: bool | None = None,
        bins: int | None = None,
    ) -> keras.Model:
        """A network from encoded observations to `units` outputs, or `given` after checking that it is one.

        Args:
            last: a layer to end the built-in network with. `units` counts the outputs before it.
            with_actions: the input is `[observations, actions]`. A number is their width, if not the action's size.
            copies: that many independent networks as one model, their outputs side by side.
            values: whether the outputs are values, which are multiplied by `value_scale`. By default they are if
                there is one, or the same number for each Discrete action, or `with_actions`.
            bins: the built-in network gives each value as that many logits, for a `ValueHead` to train.
        """
        example = self._network_example()
        if with_actions:
            example = [example, tf.zeros([2, self.actions.size if with_actions is True else with_actions])]
        if values is None:
            values = (
                bool(with_actions) or units == 1 or (not self.actions.shape and units % self.actions.mask_size == 0)
            )
        if given is None:
            networks = [self._builder.build(example, units * (bins or 1), last, name) for _ in range(copies)]
        else:
            bins = None  # The network is the user's, and gives scalars.
            width = units if last is None else last(tf.zeros([1, units])).shape[1]
            if check_network(given, example, [width, width * copies], name) == width * copies:
                copies = 1
            networks = [given, *(self._builder.twin(given, example) for _ in range(copies - 1))]
        network = networks[0] if copies == 1 else side_by_side(networks, example, name)
        if values and self._value_scale is not None:
            network = ending_in(Values(bins, self._value_scale), network, example, inline=network is not given)
        elif given is not None and network(example, training=False).dtype != tf.float32:
            network = ending_in(keras.layers.Activation("linear", dtype="float32"), network, example, inline=False)
        if values and self._shared_by_hooks.teacher is None:
            self._shared_by_hooks.teacher = network
        return network

    def make_policy(self, network: keras.Model, head: Head) -> Policy:
        """The model that acts and is exported: the encoder, then `network`, then `head`."""
        check_network(network, self._network_example(), [head.units], "The policy's network")
        for layer in sublayers(network):
            if isinstance(layer, Values) and not isinstance(head, Greedy):
                layer.scaled = False  # They are logits or actions after all.
        return Policy(self.encoder, network, head, self.recurrence)

    def make_optimizer(
        self, *trained: Trained, learning_rate: Rate | None = None, given: keras.Optimizer | str | None = None
    ) -> keras.Optimizer:
        """An optimizer for these networks or variables: `given`, a copy of the user's `optimizer`, or Adam."""
        rate = self.settings.learning_rate if learning_rate is None else learning_rate
        rate = ClockSchedule(rate, self.clock) if isinstance(rate, Linear) else rate
        # Stored agents of revision 1 have Adam beside the user's optimizer, and no slots for frozen layers.
        current = self.settings.revision > 1
        if given is not None:
            optimizer = keras.optimizers.get(given)
        elif self._given_optimizer is not None:
            optimizer, self._given_optimizer = keras.optimizers.get(self._given_optimizer), None
        elif self._copy_optimizer and (learning_rate is None or current):
            optimizer = self._copy_optimizer()
            if learning_rate is not None:
                optimizer.learning_rate = rate
        else:
            optimizer = PackedAdam(
                rate,
                self._rate_factor,
                None if self._value_scale is None else lambda: tf.square(tf.minimum(self.value_scale, 1.0)),
            )
        if optimizer.built:
            raise UsageError(f"The optimizer {optimizer.name!r} already trains other variables. Pass a new one.")
        trained = self._with_memory(trained)  # type: ignore[assignment]
        layers = [layer for one in trained if isinstance(one, keras.Layer) for layer in sublayers(one)]
        if any(layer.compute_dtype == "float16" for layer in layers) and not hasattr(optimizer, "inner_optimizer"):
            optimizer = keras.optimizers.LossScaleOptimizer(optimizer)  # As `keras.Model.compile` does.
        # A frozen layer gets its slots too, so that it can be unfrozen.
        variables = [variable for group in _grouped(trained, frozen_too=current) for variable in group]
        optimizer.build(variables)
        self._optimized.append((optimizer, variables))
        return optimizer

    def _rate_factor(self) -> tf.Tensor | float:
        factor, decay = self._settling.slowing(self.clock.step), self.settings.learning_rate_decay
        return factor * tf.math.rsqrt(1 + tf.cast(self.clock.step, tf.float32) / decay) if decay else factor

    def _pull_to_source(self, batch: Batch, trained: Sequence[Trained]) -> list[tf.Tensor]:
        network = self.policy.network
        if not (self._settling.anchor and any(one is network for one in trained)):
            return []
        scale = self.value_scale if isinstance(self.policy.head, Greedy) else None
        return [self._settling.pull(network, batch.observations, self.clock.step, scale)]

    def minimize(
        self, compute_loss: Callable[[Batch], tf.Tensor], batch: Batch, optimizer: keras.Optimizer, *trained: Trained
    ) -> tf.Tensor:
        """One gradient step on `compute_loss(batch)` plus the networks' regularisation. Returns that sum."""
        everything = self._with_memory(trained)
        teaches = everything is not trained
        self._shared_by_hooks.taught |= teaches
        groups = _grouped(everything, frozen_too=False, held=self._held_variables())
        variables = [variable for group in groups for variable in group]
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch([variable.value for variable in variables])
            batch = self._encoded(batch) if teaches else batch
            loss = tf.reduce_mean(compute_loss(batch))
            terms = [term for one in everything for term in getattr(one, "losses", ())]
            loss += sum(
                tf.cast(tf.reduce_sum(term), loss.dtype) for term in terms + self._pull_to_source(batch, trained)
            )
            scaled = optimizer.scale_loss(loss)
        if not variables:  # All is frozen.
            return loss
        gradients = tape.gradient(scaled, groups)
        if all(gradient is None for group in gradients for gradient in group):
            raise UsageError(
                f"{compute_loss.__name__} does not depend on the network that it trains. Call the network inside it."
            )
        limit = self.settings.max_gradient_norm  # AutoGraph gives up on `:=`, and then on the hooks called from here.
        if limit is not None:
            gradients = [tf.clip_by_global_norm(group, optimizer.scale_loss(limit))[0] for group in gradients]
        optimizer.apply([gradient for group in gradients for gradient in group], variables)
        return loss


def _grouped(
    trained: Sequence[Trained], frozen_too: bool, held: Sequence[keras.Variable] = ()
) -> list[list[keras.Variable]]:
    """Each network's variables. One that networks share goes with the first."""
    seen = set(map(id, held))
    groups = []
    for one in trained:
        own = [one]
        if isinstance(one, keras.Layer):
            own = learnable_variables(one) if frozen_too else one.trainable_variables
        groups.append([variable for variable in own if id(variable) not in seen])
        seen.update(map(id, groups[-1]))
    return [group for group in groups if group]
