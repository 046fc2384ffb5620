"""What every agent can do: the verbs that users call."""

import abc
import os
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from tfrl.agents.parts import Parts
from tfrl.compiled.block import Block
from tfrl.envs.describe import describe_env
from tfrl.envs.group import group
from tfrl.envs.transitions import Transitions
from tfrl.errors import UsageError
from tfrl.fields import COUNT, NATURAL, checked, choice, optional
from tfrl.replay.batch import Batch
from tfrl.saving import archive, checkpoint, export, tracking
from tfrl.spaces.observations import Observed
from tfrl.training import evaluation, loop
from tfrl.training.trainer import Trainer


class _KeepsArguments(abc.ABCMeta):
    """Notes what an agent was made from, so that `load` needs no help from a subclass."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        agent = super().__call__(*args, **kwargs)
        agent._arguments = args, kwargs
        return agent


class Agent(Parts, metaclass=_KeepsArguments):
    """Derive from `OffPolicyAgent` or `OnPolicyAgent`.

    A subclass's constructor sets `policy` and `exploration`. Keras models, optimizers, variables and plain
    numbers in its attributes are saved with it.
    """

    # How many steps take uniform random Box actions before the policy acts.
    _random_steps = 0
    _arguments: tuple[tuple[Any, ...], dict[str, Any]]
    _NEVER_TRACED: ClassVar = ("stop_training", "notes", "history", "env_info")

    def __init__(self, observation_space: Any, action_space: Any, **settings: Any) -> None:
        super().__init__(observation_space, action_space, **settings)
        self.stop_training = False
        self.notes: dict[str, Any] = {}  # JSON values and arrays of the user's own, saved in checkpoints.
        self.env_info: dict[str, Any] = describe_env(None)
        self._last_score: tuple[int, float] | None = None
        self.trainer = Trainer(self, self.make_seed())

    def __setattr__(self, name: str, value: Any) -> None:
        known = vars(self)
        # An assignment inside a hook is part of tracing, and no change.
        if "trainer" in known and name[0] != "_" and name not in self._NEVER_TRACED and tf.executing_eagerly():
            is_part = "_arguments" in known and (hasattr(value, "variables") or name == "exploration")
            if is_part or name == "settings" or name in vars(self.settings):
                raise AttributeError(
                    f"{name} is fixed when the agent is made. Make a new agent and call "
                    "set_weights(old.get_weights()); for the learning rate, set agent.optimizer.learning_rate."
                )
            if not self.settings.run_eagerly and known.get(name) is not value:
                self.trainer.learner.forget_traces()
        super().__setattr__(name, value)

    @property
    def steps(self) -> int:
        """Environment steps so far. In a compiled hook it is a tensor, since a number would be frozen."""
        return self.trainer.steps if tf.executing_eagerly() else self.clock.step

    @property
    def episodes(self) -> int:
        """Training episodes finished so far."""
        return self.trainer.episodes

    @property
    def updates(self) -> int:
        """Gradient updates so far; likewise a tensor in a compiled hook."""
        return self.trainer.learner.updates if tf.executing_eagerly() else self.clock.update - 1

    @property
    def layers(self) -> list[keras.Layer]:
        """The policy's layers, whose histograms Keras's TensorBoard callback can write."""
        return self.policy.network.layers

    @abc.abstractmethod
    def train_step(self, batch: Batch) -> dict[str, Any]:
        """One update. Returns what to log, by name. It runs compiled."""

    def fit(
        self,
        env: Any,
        steps: int | None = None,
        *,
        episodes: int | None = None,
        validation_env: Any = None,
        validation_episodes: int = 5,
        epoch_steps: int = 1_000,
        epoch_episodes: int | None = None,
        callbacks: Sequence[Any] | None = None,
        verbose: int = 1,
    ) -> keras.callbacks.History:
        """Trains for `steps` more transitions or `episodes` more episodes, whichever ends first.

        It may stop in mid-episode; the next call continues that episode, on a fresh `env` too.

        Args:
            env: a Gymnasium environment or vector environment.
            validation_env: scored greedily after each epoch, as `val_mean_return`.
            epoch_steps: logs and callbacks come at each multiple of this many steps, and at the end.
            epoch_episodes: counts epochs in episodes instead.
            callbacks: Keras callbacks, whose `model` is this agent.
            verbose: 0 hides the progress bar.
        """
        if steps is None and episodes is None:
            raise UsageError("fit needs to know when to stop. Pass steps or episodes, as in fit(env, steps=50_000).")
        if validation_env is not None:
            group(validation_env, self.observations, self.actions)
        self.env_info = describe_env(env, self.env_info)
        return loop.fit(
            self,
            env,
            steps=checked("steps", steps, optional(NATURAL)),
            episodes=checked("episodes", episodes, optional(NATURAL)),
            validation_env=validation_env,
            validation_episodes=checked("validation_episodes", validation_episodes, COUNT),
            epoch_steps=None if epoch_episodes else checked("epoch_steps", epoch_steps, COUNT),
            epoch_episodes=checked("epoch_episodes", epoch_episodes, optional(COUNT)),
            callbacks=list(callbacks or ()),
            verbose=verbose,
        )

    def evaluate(
        self, env: Any, episodes: int = 10, *, seed: int | None = None, max_steps: int | None = None
    ) -> evaluation.Evaluation:
        """Plays whole episodes greedily, episode i from `seed + i`. Training is not affected.

        An episode is cut at `max_steps`: by default the environment's time limit, or 10,000 if it has none.
        """
        self.trainer.collector.release(env)
        actor = self.trainer.learner.actor
        actor.stale = True
        result = evaluation.evaluate(actor.greedy, env, (self.observations, self.actions), episodes, seed, max_steps)
        self._last_score = self._policy_checksum(), result.mean_return
        return result

    def predict(self, observations: Any, action_mask: Any = None) -> np.ndarray:
        """Greedy actions for a batch of raw observations.

        A Dict or Tuple batch is nested like the space with batched leaves, or is a list of observations.
        """
        nested = not (isinstance(observations, list) and self.observations.leaves[0].path)
        leaves = self.observations.read(observations, nested=nested)
        if not len(leaves[0]):
            return np.empty((0, *self.action_space.shape), self.action_space.dtype)
        if action_mask is not None and len(action_mask) != len(leaves[0]):
            raise UsageError(
                f"action_mask needs a row for each of {len(leaves[0])} observations. Received: {len(action_mask)}"
            )
        actor = self.trainer.learner.actor
        actor.notice_changes()
        return actor.greedy(Observed(leaves, None if action_mask is None else self.actions.read_masks(action_mask)))

    def act(self, observation: Any, explore: bool = False, *, action_mask: Any = None) -> Any:
        """The action for one raw observation: greedy, or as in training."""
        observed = self._observed(observation, action_mask)
        actor = self.trainer.learner.actor
        actor.notice_changes()
        return (self.trainer.act(observed) if explore else actor.greedy(observed))[0]

    def observe(
        self,
        observation: Any,
        action: Any,
        reward: float,
        next_observation: Any,
        terminated: bool,
        truncated: bool,
        *,
        action_mask: Any = None,
        next_action_mask: Any = None,
    ) -> None:
        """Stores one transition, and trains if updates are due."""
        before, after = (
            self._observed(observation, action_mask),
            self._observed(next_observation, next_action_mask),
        )
        self.trainer.observe(before, action, reward, after, bool(terminated), bool(terminated or truncated))

    def get_weights(self) -> list[np.ndarray]:
        """Every network's weights, targets and normalisation statistics included."""
        self.trainer.learner.wait()
        return tracking.get_weights(self)

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        self.trainer.learner.wait()
        tracking.set_weights(self, weights)

    def save(self, path: str | os.PathLike[str], overwrite: bool = True) -> None:
        """Writes the whole training state into the folder `path`, atomically. `tfrl.load` reads it."""
        if not overwrite and os.path.exists(path):
            raise UsageError(f"{path} exists. Choose another path, or pass overwrite=True.")
        self.trainer.learner.wait()
        checkpoint.save(self, path)

    def export(self, path: str | os.PathLike[str], format: str | None = None, **facts: Any) -> None:
        """Writes the policy alone to exactly `path`: a SavedModel, or a LiteRT file if it ends in .tflite.

        `facts` are added to its policy.json. `mean_return` is the last evaluation's, if the policy is the same.
        """
        self.trainer.learner.wait()
        format = format or ("litert" if os.fspath(path).endswith(".tflite") else "savedmodel")
        checksum, score = self._last_score or (None, None)
        score = score if checksum == self._policy_checksum() else None
        known = {
            "algorithm": type(self).__name__.lower(),
            **self.env_info,
            "steps": self.steps,
            "mean_return": score,
        }
        format = checked("format", format, choice("savedmodel", "litert"))
        export.export(self.policy, path, format=format, masked=self.trainer.masked, facts=known | facts)

    def _observed(self, observation: Any, mask: Any) -> Observed:
        return Observed(
            self.observations.read_one(observation), None if mask is None else self.actions.read_masks([mask])
        )

    def _policy_checksum(self) -> int:
        return zlib.crc32(b"".join(weight.tobytes() for weight in self.policy.get_weights()))

    @abc.abstractmethod
    def _rows_until_due(self, new: Transitions) -> float:
        """After how many of the rows `new` it is time to learn; any larger number if not yet."""

    @abc.abstractmethod
    def _learn(self, gathered: Transitions) -> None: ...

    @abc.abstractmethod
    def _make_block(self) -> Block: ...

    def _keep_masks(self) -> None:
        """Called when the first action mask arrives."""

    def _compile(self, program: Any, step: Any, inputs: dict[str, Any]) -> Block:
        for part in ("policy", "exploration"):
            if part not in vars(self):
                raise UsageError(f"{type(self).__name__}'s constructor must set self.{part}; see docs/subclassing.md.")
        return Block(
            program,
            step,
            inputs,
            self.trainer.learner.actor.weights,
            eager=self.settings.run_eagerly,
            jit=self.settings.jit_compile,
            autograph=not type(self).__module__.startswith("tfrl."),
        )

    def _get_state(self) -> dict[str, Any]:
        return {
            "trainer": self.trainer.get_state(),
            "exploration": self.exploration.get_state(),
            "environment": self.env_info,
            "last_score": self._last_score,
            "notes": self.notes,
        }

    def _set_state(self, state: dict[str, Any]) -> None:
        self.trainer.set_state(archive.loaded(state["trainer"]))
        self.exploration.set_state(archive.loaded(state["exploration"]))
        self.env_info, self._last_score = state["environment"], state["last_score"]
        self.notes = archive.loaded(state["notes"])


def load(path: str | os.PathLike[str], custom_objects: Mapping[str, Any] | None = None) -> Any:
    """The agent that `save` wrote to `path`, or the latest one of a run's folder.

    Args:
        custom_objects: your own classes by name; or an object by the name of the argument that it was.
    """
    return checkpoint.load(path, Agent, custom_objects or {})
