"""What every agent can do: the verbs that users call."""

import abc
import functools
import math
import os
import sys
import threading
import warnings
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import gymnasium
import keras
import numpy as np
import tensorflow as tf

from tfrl.agents.parts import Parts
from tfrl.agents.storage import BackupView, Construction, copy_agent, load_agent
from tfrl.datasets.dataset import Dataset
from tfrl.envs import atari, normalizers
from tfrl.envs.describe import describe_env
from tfrl.envs.group import Env, group
from tfrl.envs.own_loop import OwnLoop
from tfrl.envs.source import Source
from tfrl.errors import UsageError
from tfrl.fields import COUNT, NATURAL, checked, choice, optional
from tfrl.memory.base import Memory
from tfrl.memory.batch import Batch
from tfrl.models.heads import Greedy, StochasticHead
from tfrl.saving import checkpoint, export, info, sources, tracking, transfer
from tfrl.settings import AgentSettings
from tfrl.spaces.observations import Raw
from tfrl.spaces.reader import Reader, mask_leaf, read_state
from tfrl.spaces.rows import Room, State
from tfrl.training import epochs, evaluation
from tfrl.training.actor import Actor
from tfrl.training.block import Hooks
from tfrl.training.callbacks import ProgressBar, Validation
from tfrl.training.exploration import WarmUp
from tfrl.training.learner import Learner
from tfrl.training.loop import Loop

PathLike = str | os.PathLike[str]
_NEVER_TRACED = ("stop_training", "notes", "history", "env_info")


class Agent(Parts, metaclass=Construction):
    """Derive from `OffPolicyAgent` or `OnPolicyAgent`.

    A subclass's constructor sets `policy` and `exploration`. Keras models, optimizers, variables and plain
    numbers in its attributes are saved with it.
    """

    trainer: Loop
    _memory: Memory
    _source_class = Source

    def __init__(self, observation_space: gymnasium.Space, action_space: gymnasium.Space, **settings: Any) -> None:
        super().__init__(observation_space, action_space, **settings)
        self.stop_training = False
        self.notes: dict[str, Any] = {}  # JSON values and arrays of the user's own, saved in checkpoints.
        self.env_info: dict[str, Any] = describe_env(None)
        self._last_score: Sequence[float] | None = None  # The policy's checksum, and what it scored.
        self._reader = Reader(self.observations, self.actions)
        self._training_seed = self.make_seed()

    def assemble(self) -> None:
        """Joins the parts. It runs once the outermost constructor has returned."""
        for part in ("policy", "exploration"):
            if part not in vars(self):
                raise UsageError(f"{type(self).__name__}'s constructor must set self.{part}; see docs/subclassing.md.")
        settings, seed = self.settings, self._training_seed
        random = np.random.default_rng(seed)
        random_steps = (
            getattr(settings, "learning_starts", 0) if self.actions.continuous and self.actions.bounded else 0
        )
        warm_up = WarmUp(random_steps, getattr(settings, "warm_up_hold", 1), self.actions.size)
        networks, optimizers = tracking.networks(self), list(tracking.optimizers(self).values())
        hooks = Hooks(self._update_on_drawn, self._assess_drawn, networks, optimizers, self.has_updated_enough)
        self.trainer = Loop(
            (self._source_class(self._reader, seed, settings.log_info), OwnLoop(self._reader)),
            self._memory,
            Learner(hooks, settings),
            Actor(self.policy, self.exploration, warm_up, random, settings, self._settling),
            random,
            overlap=_fewest_overlapped_updates(settings),
        )

    def __setattr__(self, name: str, value: object) -> None:
        known = vars(self)
        # An assignment inside a hook is part of tracing, and no change.
        if "trainer" in known and name[0] != "_" and name not in _NEVER_TRACED and not self._in_hook():
            if hasattr(value, "variables") or name in ("exploration", "settings", *vars(self.settings)):
                raise AttributeError(
                    f"{name} is fixed when the agent is made. Make a new agent and call "
                    "set_weights(old.get_weights()); for the learning rate, set agent.optimizer.learning_rate."
                )
            if known.get(name) is not value:
                self.trainer.learner.forget_trace()
        super().__setattr__(name, value)

    def _in_hook(self) -> bool:
        running = "trainer" in vars(self) and self.trainer.learner.updating == threading.get_ident()
        return running or not tf.executing_eagerly()

    @property
    def steps(self) -> int:
        """Environment steps so far. In a hook it is a tensor, since tracing would freeze a number."""
        return self.clock.step if self._in_hook() else self._memory.steps

    @property
    def episodes(self) -> int:
        """Training episodes finished so far."""
        return self.trainer.episodes

    @property
    def updates(self) -> int:
        """Gradient updates so far; likewise a tensor in a hook."""
        return self.clock.update - 1 if self._in_hook() else self.trainer.learner.updates

    @property
    def layers(self) -> list[keras.Layer]:
        """The policy's layers, whose histograms Keras's TensorBoard callback can write."""
        return self.policy.network.layers

    @abc.abstractmethod
    def train_step(self, batch: Batch) -> Mapping[str, tf.Tensor]:
        """One update. Returns what to log, by name. It runs compiled."""

    def has_updated_enough(self, logs: Mapping[str, tf.Tensor]) -> tf.Tensor | bool:
        """Given an update's logs, whether to skip the rest of its block. It runs compiled."""
        return False

    @abc.abstractmethod
    def _update_on_drawn(self, batch: Batch) -> Mapping[str, tf.Tensor]:
        """`train_step`, on a batch as the memory draws it."""

    @abc.abstractmethod
    def _assess_drawn(self, batch: Batch) -> tf.Tensor | Batch:
        """What the memory asks about a batch before any update on it."""

    def fit(
        self,
        env: Env,
        steps: int | None = None,
        *,
        episodes: int | None = None,
        demonstrations: Dataset | None = None,
        validation_env: Env | None = None,
        validation_episodes: int = 5,
        epoch_steps: int | None = None,
        epoch_episodes: int | None = None,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        verbose: int = 1,
    ) -> keras.callbacks.History:
        """Trains for `steps` more transitions or `episodes` more episodes, whichever ends first.

        It may stop in mid-episode; the next call continues that episode, on a fresh `env` too.

        Args:
            env: a Gymnasium environment or vector environment.
            demonstrations: an off-policy agent draws a quarter of each batch from these.
            validation_env: scored greedily after each epoch, as `val_mean_return`.
            epoch_steps: logs and callbacks come at each multiple of this many steps, and at the end. By default
                1,000, or with over 16 environments 64 for each.
            epoch_episodes: counts epochs in episodes instead.
            callbacks: Keras callbacks, whose `model` is this agent.
            verbose: 0 hides the progress bar.
        """
        self.require_own_process()
        if steps is None and episodes is None:
            raise UsageError("fit needs to know when to stop. Pass steps or episodes, as in fit(env, steps=50_000).")
        limits = (checked("steps", steps, optional(NATURAL)), checked("episodes", episodes, optional(NATURAL)))
        length = Room(*(math.inf if one is None else one for one in limits))
        every = checked("epoch_episodes", epoch_episodes, optional(COUNT))
        count = group(env, self._reader).count
        epoch_steps = checked("epoch_steps", epoch_steps, optional(COUNT)) or (1_000 if count <= 16 else 64 * count)
        epoch = Room(episodes=every) if every else Room(epoch_steps)
        callbacks = self._fit_callbacks(callbacks, validation_env, validation_episodes, verbose)
        if atari.clips_rewards(env):
            warnings.warn(
                "This environment clips rewards, so training's mean_return is no game score. Make it with "
                "reward_clipping=False, and the agent with reward_transform='clip'.",
                stacklevel=2,
            )
        task = describe_env(env, self.env_info)
        self._last_score = self._last_score if normalizers.same_task(task, self.env_info) else None
        self.env_info = task | normalizers.absorb(env, self.env_info, self.settings, self.steps)
        self.stop_training = False
        self._use_demonstrations(demonstrations)
        with normalizers.switched_off(env, self.env_info, training=True):
            self.trainer.attach(env)
            return epochs.fit(self.trainer, self, length, epoch, callbacks, verbose)

    def _fit_callbacks(
        self, given: Sequence[keras.callbacks.Callback] | None, validation_env: Env | None, episodes: int, verbose: int
    ) -> list[keras.callbacks.Callback]:
        callbacks = [*(given or ()), *([ProgressBar()] if verbose else [])]
        if validation_env is None:
            return callbacks
        group(validation_env, self._reader, fewer_actions=bool(self.env_info.get("from_logs")))
        return [Validation(validation_env, checked("validation_episodes", episodes, COUNT), callbacks), *callbacks]

    def _use_demonstrations(self, demonstrations: Dataset | None) -> None:
        if demonstrations is not None:
            raise UsageError(
                f"{type(self).__name__} learns only from its own policy's steps. For demonstrations use DQN, DDPG, TD3 "
                "or SAC; or train BC on them, and start from that with load_weights."
            )

    @property
    def can_sample(self) -> bool:
        return isinstance(self.policy.head, StochasticHead)

    def evaluate(
        self,
        env: Env,
        episodes: int = 10,
        *,
        seed: int | None = None,
        max_steps: int | None = None,
        sample: bool = False,
    ) -> evaluation.Evaluation:
        """Plays whole episodes, episode i from `seed + i`. Training is not affected.

        Args:
            max_steps: cuts an episode. By default the environment's time limit, or 10,000 if it has none.
            sample: draws a stochastic policy's actions, in place of taking the likeliest.
        """
        self.require_own_process()
        if sample and not self.can_sample:
            raise UsageError(f"{type(self).__name__}'s policy has no distribution to sample. Evaluate it greedily.")
        self.trainer.learner.join()
        self.trainer.actor.follow()
        player = functools.partial(self.trainer.actor.player, sample)
        result = evaluation.evaluate(
            player, env, self._reader, self.env_info, episodes, seed, max_steps, self.settings.log_info
        )
        if max_steps is None and not sample and normalizers.same_task(describe_env(env), self.env_info):
            self._last_score = self._policy_checksum(), result.mean_return
        return result

    def predict(self, observations: Raw, action_mask: Raw = None, *, state: Raw = None) -> Raw:
        """Greedy actions for a batch of raw observations. With memory: `(actions, next_state)`.

        Args:
            observations: of a Dict or Tuple, nested like the space with batched leaves, or a list of observations.
            state: what the previous call gave, with zeros in the rows that begin an episode; None if all do.
        """
        size = self.policy.state_size
        if size and state is None and getattr(action_mask, "shape", ())[1:] == (size,):  # No mask is so wide.
            state, action_mask = action_mask, None
        observed = self._reader.batch(observations, action_mask, nested=not isinstance(observations, list))
        count = len(observed.leaves[0])
        state = read_state(state, count, size)
        if count:
            actions, _, state = self.trainer.predict(observed, state)
        else:
            actions = self.actions.any_legal(0, None)
        return (self.actions.batched(actions), state) if size else self.actions.batched(actions)

    def act(self, observation: Raw, explore: bool = False, *, action_mask: Raw = None) -> Raw:
        """The action for one raw observation: greedy, or as in training. With memory, it carries the state on."""
        observed = self._reader.one(observation, action_mask)
        self.trainer.own_loop.acted_on = observation, observed
        return self.actions.each(self.trainer.act(observed, explore))[0]

    def reset_state(self) -> None:
        """Tells `act` that an episode begins. `observe` does that by itself."""
        self.trainer.own_loop.forget()

    def observe(
        self,
        observation: Raw,
        action: Raw,
        reward: float,
        next_observation: Raw,
        terminated: bool,
        truncated: bool,
        *,
        action_mask: Raw = None,
        next_action_mask: Raw = None,
    ) -> None:
        """Stores one transition, and trains if updates are due."""
        before, after = (observation, action_mask), (next_observation, next_action_mask)
        self.trainer.learner.join()
        with self.trainer.learner.lock:
            ending = bool(terminated), bool(terminated or truncated)
            self.trainer.observe(self.trainer.own_loop.take(before, action, reward, after, *ending))

    def summary(self, **options: Any) -> None:
        """Prints each network, as `keras.Model.summary` does."""
        for network in tracking.networks(self):
            if isinstance(network, keras.Model) and network is not self.policy:
                network.summary(**options)

    def get_weights(self) -> list[np.ndarray]:
        """Every network's weights, targets and normalisation statistics included."""
        self.trainer.learner.join()
        return tracking.get_weights(self)

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        self.trainer.learner.join()
        tracking.set_weights(self, weights)
        self.trainer.actor.follow()

    def save_weights(self, filepath: PathLike, overwrite: bool = True) -> None:
        """Writes `get_weights()` to a file whose name ends in .weights.h5."""
        _require_free(filepath, overwrite)
        tracking.write_weights(Path(filepath), self.get_weights())

    def load_weights(self, filepath: PathLike) -> None:
        """Reads what `save_weights` wrote; or starts from the policy of a run, a checkpoint or a SavedModel.

        That policy then acts unchanged while the first steps fill the replay and train the critic.
        """
        if not Path(filepath).is_dir() and info.format_of(Path(filepath)) == "savedmodel":
            self.set_weights(tracking.read_weights(Path(filepath)))
            return
        self.trainer.learner.join()
        transfer.take_over(self, sources.open_source(Path(filepath), load), self._value_scale)
        self.trainer.actor.follow()
        self.trainer.start_warm(self.policy.network, isinstance(self.policy.head, Greedy))

    def save(self, path: PathLike, overwrite: bool = True) -> None:
        """Writes the whole training state into the folder `path`, atomically. `tfrl.load` reads it."""
        _require_free(path, overwrite)
        checkpoint.save(self, path)

    def export(self, path: PathLike, format: str | None = None, **facts: Any) -> None:
        """Writes the policy alone to exactly `path`: a SavedModel, unless that ends in .tflite or .onnx.

        `facts` are added to its policy.json. `mean_return` is the last evaluation's on the task that it
        names, if the policy is the same.
        """
        self.trainer.learner.join()
        format = checked("format", format or info.format_of(Path(path)), choice(*info.SUFFIXES))
        checksum, score = self._last_score or (None, None)
        known = {"algorithm": type(self).__name__.lower(), **self.env_info, "steps": self.steps}
        known["mean_return"] = score if checksum == self._policy_checksum() else None
        known["log_info"] = list(self.settings.log_info)
        known["network"] = sources.shaping(self.settings.to_dict(), self.made_from.has_networks)
        masked = self._memory.masked and mask_leaf(self.observations, self.actions) is None
        export.export(
            self.policy, path, format=format, masked=masked, facts=normalizers.without_absorbed(known | facts)
        )

    def _policy_checksum(self) -> int:
        return zlib.crc32(b"".join(weight.tobytes() for weight in self.policy.get_weights()))

    def backup_view(self) -> BackupView:
        """What `keras.callbacks.BackupAndRestore` takes for the model."""
        return BackupView(self)

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return copy_agent(self)

    def get_state(self) -> State:
        """What a checkpoint holds beside the variables."""
        self.trainer.learner.wait()
        own = {"environment": self.env_info, "last_score": self._last_score, "notes": self.notes}
        return {"trainer": self.trainer.get_state(), **own}

    def set_state(self, state: State) -> None:
        self.trainer.set_state(state["trainer"])
        self.env_info, self._last_score, self.notes = state["environment"], state["last_score"], state["notes"]


def _fewest_overlapped_updates(settings: AgentSettings) -> float:
    """Handing a block to another thread costs as much as a few small updates."""
    if settings.run_eagerly or not getattr(settings, "overlap_updates", False):
        return math.inf
    return 16 if settings.revision > 2 else sys.maxsize


def _require_free(path: PathLike, overwrite: bool) -> None:
    if not overwrite and os.path.exists(path):
        raise UsageError(f"{path} exists. Choose another path, or pass overwrite=True.")


def load(path: PathLike, custom_objects: Mapping[str, object] | None = None) -> Any:
    """The agent that `save` wrote to `path`, or the latest one of a run's folder.

    Args:
        custom_objects: your own classes by name; or an object by the name of the argument that it was.
    """
    return load_agent(path, Agent, custom_objects or {})
