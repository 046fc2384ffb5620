"""The path of experience: act, step, store, and learn when a block is due."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from tfrl.compiled.actor import Actor
from tfrl.envs import atari
from tfrl.envs.collector import Collector, Episode, require_finite
from tfrl.envs.transitions import Transitions, concatenate
from tfrl.math.rewards import REWARD_TRANSFORMS
from tfrl.models.encoder import Normalizer, leaf_specs
from tfrl.saving.tracking import variables_by_attribute
from tfrl.spaces.observations import Observed
from tfrl.training.learner import Learner

if TYPE_CHECKING:
    from tfrl.agents.agent import Agent

# Transitions from `observe` get an environment of their own, apart from an episode that `fit` has paused.
_OWN_LOOP = np.array([-1])


class Trainer:
    """What is learned depends on the stream of transitions alone, not on where `fit` or `observe` paused."""

    def __init__(self, agent: "Agent", seed: int) -> None:
        self._agent = agent
        self.random = np.random.default_rng(seed)
        self.collector = Collector(agent.observations, agent.actions, seed)
        self.normalizer = Normalizer(agent.encoder)
        self.learner = Learner(agent)
        self.steps = self.episodes = self.epochs = 0
        self.num_envs = 1
        self.masked = False
        self.pending: list[Transitions] = []  # Counted in `steps`, not yet learned from.
        self._surplus: Transitions | None = None  # Taken by a vector environment beyond what `fit` asked for.
        self._proposed: tuple[np.ndarray, np.ndarray] | None = None  # The last exploring `act`'s actions.
        self._expected: list[np.ndarray] | None = None  # What the next `observe` starts from, if mid-episode.
        self._trainable: list[bool] = []  # Freezing a layer between calls needs a new trace.
        specs = [leaf_specs(agent.observations.leaves)]
        self._compact = tf.function(agent.encoder.compact, input_signature=specs, autograph=False)

    def attach(self, env: Any) -> None:
        """Checks `env` and traces the update, so that mistakes show before training starts."""
        self.collector.attach(env, self.steps)
        self.collector.detach()
        if atari.clips_rewards(env):
            warnings.warn(
                "This environment clips rewards, so training's mean_return is no game score. Make it with "
                "reward_clipping=False, and the agent with reward_transform='clip'.",
                stacklevel=4,
            )
        trainable = [variable.trainable for group in variables_by_attribute(self._agent).values() for variable in group]
        if (self.num_envs, self._trainable) != (self.collector.envs.count, trainable):
            self.num_envs, self._trainable = self.collector.envs.count, trainable
            self.learner.forget_traces()
        if self.collector.observed.masks is not None:
            self._use_masks()
        _ = self.learner.block

    def _use_masks(self) -> None:
        if not self.masked:
            self.masked = True
            self._agent._keep_masks()
            self.learner.forget_traces()

    def play(
        self,
        env: Any,
        until_step: float,
        until_episode: float,
        on_episode_end: Sequence[Callable[[Episode], None]],
        on_block_end: Sequence[Callable[..., None]],
    ) -> list[Episode]:
        """Trains until either count is reached, and returns the episodes that ended."""
        agent, collector, learner, finished = self._agent, self.collector, self.learner, []
        collector.attach(env, self.steps)
        actor, self._expected = learner.actor, None
        with learner.fitting(on_block_end):
            while self.steps < until_step and self.episodes < until_episode and not agent.stop_training:
                if (new := self._surplus) is None:
                    actions = self.explore(learner.overlapping or actor, collector.observed, collector.first)
                    new = self._surplus = collector.step(*actions, self.steps)
                if learner.overlapping and agent._rows_until_due(new) <= len(new.envs):
                    learner.wait()  # Here, Ctrl-C loses no transition.
                self._surplus = None
                if self.steps + len(new.envs) > until_step or (collector.finished and until_episode < math.inf):
                    new = self._hold_surplus(new, until_step - self.steps, until_episode - self.episodes)
                self.record(new)
                # The collector may be ahead by episodes that ended in the surplus.
                while collector.finished and len(collector.finished) > self._ended_in_surplus():
                    finished.append(collector.finished.pop(0))
                    self.episodes += 1
                    for callback in on_episode_end:
                        learner.wait()
                        callback(finished[-1])
        collector.detach()
        return finished

    def _ended_in_surplus(self) -> int:
        return 0 if self._surplus is None else int(np.count_nonzero(self._surplus.ended))

    def _hold_surplus(self, new: Transitions, steps: float, episodes: float) -> Transitions:
        endings = new.ended.nonzero()[0]
        keep = int(min(steps, endings[int(episodes) - 1] + 1 if len(endings) >= episodes else len(new.envs)))
        if keep >= len(new.envs):
            return new
        self._surplus = new.select(slice(keep, None))
        return new.select(slice(keep))

    def explore(self, actor: Actor, observed: Observed, first: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        agent = self._agent
        if self.steps < agent._random_steps:
            return actor.place(self.random.uniform(-1, 1, (len(first), agent.actions.size)).astype(np.float32))
        return actor(observed, agent.exploration.next(self.random, self.steps, first, actor.noise_size))

    def act(self, observed: Observed) -> np.ndarray:
        """One exploring action for a program that owns the loop."""
        self._proposed = self.explore(self.learner.actor, observed, np.array([self._expected is None]))
        return self._proposed[0].copy()

    def observe(
        self, before: Observed, action: Any, reward: float, after: Observed, terminated: bool, ended: bool
    ) -> None:
        rewards = np.array(reward, float).reshape(1)
        for source, arrays in (
            ("observation", before.leaves),
            ("observation", after.leaves),
            ("reward", [rewards]),
        ):
            for array in arrays:
                require_finite(array, source, self.steps + 1)
        # A Gaussian's sample may have been clipped for the environment, and learning needs it whole.
        if self._proposed and np.asarray(action).tobytes() == self._proposed[0].tobytes():
            actions = self._proposed[1]
        else:
            require_finite(actions := self._agent.actions.from_env(action), "action", self.steps + 1)
        # The program may have reset its environment without saying so.
        continues = self._expected and all(a.tobytes() == b.tobytes() for a, b in zip(self._expected, before.leaves))
        first, terminations, endings = np.array([[not continues], [terminated], [ended]], bool)
        self._expected, self._proposed = None if ended else after.leaves, None
        self.record(Transitions(_OWN_LOOP, first, actions, rewards, terminations, endings, before, after))
        self.episodes += bool(ended)

    def record(self, new: Transitions) -> None:
        agent = self._agent
        if not self.masked and (new.before.masks is not None or new.after.masks is not None):
            self._use_masks()
        while (due := agent._rows_until_due(new)) <= len(new.envs):
            whole = due == len(new.envs)
            self.pending.append(new if whole else new.select(slice(int(due))))
            self.steps += int(due)
            gathered, self.pending = concatenate(self.pending), []
            self.learner.wait()
            agent._learn(gathered)
            if whole:
                return
            new = new.select(slice(int(due), None))
        self.pending.append(new)
        self.steps += len(new.envs)

    def prepare(self, new: Transitions) -> Transitions:
        """`new` as it is stored: preprocessed, and with the rewards that are learned from."""
        if (transform := self._agent.settings.reward_transform) != "raw":
            new = new._replace(rewards=REWARD_TRANSFORMS[transform](new.rewards))
        if self._agent.encoder.preprocess is None:
            return new
        both = self._compact([np.concatenate(pair) for pair in zip(new.before.leaves, new.after.leaves)])
        before, after = np.split(both[0].numpy(), 2)
        return new._replace(before=new.before._replace(leaves=[before]), after=new.after._replace(leaves=[after]))

    def get_state(self) -> dict[str, Any]:
        return {
            "counts": [self.steps, self.episodes, self.learner.updates, self.epochs, self.num_envs],
            "masked": self.masked,
            "random": self.random.bit_generator.state,
            "collector": self.collector.get_state(),
            "unreported": [episode[:3] for episode in self.collector.finished],
            "moments": {name: moments.get_state() for name, moments in self.normalizer.moments.items()},
            "pending": concatenate(self.pending).get_state() if self.pending else None,
            "surplus": self._surplus and self._surplus.get_state(),
            "proposed": self._proposed,
            "expected": self._expected,
            "lagging_weights": self.learner.get_state(),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self.steps, self.episodes, self.learner.updates, self.epochs, self.num_envs = state["counts"]
        self._proposed, self._expected = state["proposed"], state["expected"]
        if state["masked"]:
            self._use_masks()
        self.random.bit_generator.state = state["random"]
        self.collector.set_state(state["collector"])
        self.collector.finished = [Episode._make([*figures, []]) for figures in state["unreported"]]
        for name, moments in self.normalizer.moments.items():
            moments.set_state(state["moments"][name])
        self.pending = [Transitions.from_state(state["pending"])] if state["pending"] else []
        self._surplus = state["surplus"] and Transitions.from_state(state["surplus"])
        self.learner.set_state(state.get("lagging_weights"))  # 0.1.0 wrote none.
        self.learner.forget_traces()
