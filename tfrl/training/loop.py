"""The loop that joins the parts: a source's rows go to the memory, its plans to the learner, weights to the actor."""

import contextlib
import itertools
import math
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import keras
import numpy as np

from tfrl.compiled.runner import Decision
from tfrl.envs.group import Env
from tfrl.envs.own_loop import OwnLoop
from tfrl.envs.source import Episode, Source
from tfrl.memory.base import Memory
from tfrl.spaces.observations import Observed
from tfrl.spaces.rows import Room, Rows, State
from tfrl.training.actor import Actor
from tfrl.training.learner import Learner


class Listeners(NamedTuple):
    """Who hears of what within an epoch. None is called while a block runs."""

    block_begin: Sequence[Callable[[int, dict[str, float]], None]] = ()
    block_end: Sequence[Callable[[int, dict[str, float]], None]] = ()
    episode_end: Sequence[Callable[[Episode], None]] = ()


@contextlib.contextmanager
def _deferring_interrupt() -> Iterator[list[int]]:
    """Holds a first Ctrl-C back until the end, where the state is whole. Gives the signals held."""
    held: list[int] = []

    def hold(number: int, _: object) -> None:
        held.append(number)
        signal.signal(signal.SIGINT, signal.default_int_handler)

    ours = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if ours := ours and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, hold)
    try:
        yield held
    finally:
        if ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)
    if held:
        raise KeyboardInterrupt


class Loop:
    """Holds the parts, and the counts that belong to none of them.

    Args:
        random: what the actor explores with and the memory draws with, in turn.
        overlap: from how many updates a block runs while the source steps. With a heavy policy, any finite number
            means every block.
    """

    def __init__(
        self,
        sources: tuple[Source, OwnLoop],
        memory: Memory,
        learner: Learner,
        actor: Actor,
        random: np.random.Generator,
        overlap: float,
    ) -> None:
        (self.source, self.own_loop), self.memory, self.learner, self.actor = sources, memory, learner, actor
        self._random, self._overlap = random, overlap
        self.episodes = self.epochs = 0
        self._env: Env

    def attach(self, env: Env) -> None:
        """Checks `env` and traces the update, so that mistakes show before training starts."""
        self._env = env
        self.source.attach(env, self.memory.steps)
        self.source.lend()
        if self.source.plays:
            self.memory.meet(env)
            self.memory.expect(self.source.envs.count, self.source.observed.masks is not None)
        self.trace()

    def start_warm(self, network: keras.Model, policy_learns_values: bool) -> None:
        """The policy has come trained. One that is its own critic has to learn, so a copy of it acts."""
        self.memory.intake.adopt()
        if self.source.plays:
            self.actor.settling.begin(self.memory.steps, network)
            self.actor.exploration.skip_schedules()
            self.learner.forget_trace()
            self.actor.lagging = None
            if policy_learns_values:
                self.actor.hold()

    def trace(self) -> None:
        self.learner.prepare(self.memory.program, self.actor.runner.weights)

    def play(self, until: Room, stopping: Callable[[], bool], listeners: Listeners) -> list[Episode]:
        """Trains until the total of steps or of episodes reaches `until`, and returns the episodes that ended."""
        source, memory, actor, finished = self.source, self.memory, self.actor, []
        source.keep_actions = bool(listeners.episode_end)
        with _deferring_interrupt() as interrupts, contextlib.ExitStack() as cleanup:
            cleanup.callback(self.learner.wait)
            self._resume()
            cleanup.callback(source.lend)

            def stop() -> bool:
                return bool(interrupts) or stopping()

            steps, episodes = self._learn_if_due(listeners, self._overlap)
            while memory.steps < until.steps and self.episodes < until.episodes and not stop():
                room = Room(min(steps, until.steps - memory.steps), min(episodes, until.episodes - self.episodes))
                if rows := source.take(room, memory.steps, actor.explore, stop):
                    memory.add(rows)
                    finished += (ended := source.pop_episodes(rows))
                    self.episodes += len(ended)
                    steps, episodes = self._learn_if_due(listeners, self._overlap)
                    if ended and listeners.episode_end:
                        self._tell(listeners.episode_end, *zip(ended))
        return finished

    def _learn_if_due(self, listeners: Listeners, overlap: float) -> Room:
        """Returns the room that the memory has afterwards."""
        memory, learner, actor = self.memory, self.learner, self.actor
        if min(room := memory.room()) > 0:
            return room
        learner.wait()
        if listeners.block_begin and memory.will_update():
            self._tell(listeners.block_begin, (learner.updates, {}))
        self.trace()
        plan = memory.plan(self._random, learner.updates)
        if actor.settling.active:
            actor.follow(learner.run(plan, memory.steps))
        elif plan.updates >= overlap or (plan.updates and overlap < math.inf and actor.runner.heavy):
            actor.hold()  # Until the next block starts, however soon this one ends: no action depends on timing.
            learner.start(plan, memory.steps)
        else:
            actor.lagging = None if plan.updates else actor.lagging
            actor.follow(learner.run(plan, memory.steps))
        if actor.settling.anchor and plan.updates and actor.settling.advance(memory.steps):
            learner.forget_trace()
        if listeners.block_end and plan.updates:
            learner.wait()
            self._tell(listeners.block_end, (learner.updates, learner.latest))
        return memory.room()

    def _tell(self, listeners: Sequence[Callable[..., None]], *events: tuple[object, ...]) -> None:
        self.learner.wait()
        self.source.lend()
        for arguments, listener in itertools.product(events, listeners):
            listener(*arguments)
        self._resume()

    def _resume(self) -> None:
        """Others have had the environment and the weights."""
        self.source.attach(self._env, self.memory.steps)
        self.actor.follow()

    def predict(self, observed: Observed, state: np.ndarray | None) -> Decision:
        """Greedy actions from the current weights, for any thread."""
        self.learner.join()
        with self.learner.lock:
            return self.actor.decide(observed, state, follow=True)

    def act(self, observed: Observed, explore: bool) -> np.ndarray:
        """An action for the program's own loop, whose state it carries."""
        own, actor = self.own_loop, self.actor
        if not (explore or actor.state_size):
            return self.predict(observed, None)[0]
        self.learner.join()
        with self.learner.lock:
            actor.follow()
            if actor.state_size:
                own.forget_if_reset(observed)
            before = actor.start(own.state, 1)
            if explore:
                env_actions, actions, own.state = actor.try_out(observed, own.first, self.memory.steps, before)
                own.proposed = env_actions, actions
            else:
                env_actions, actions, own.state = actor.decide(observed, before)
            own.acted = None if before is None else (before, actions)
            return env_actions.copy()

    def observe(self, rows: Rows) -> None:
        """Takes a transition from the program's own loop."""
        self._learn_if_due(Listeners(), overlap=math.inf)
        if self.actor.state_size:
            self._carry_own_state(rows)
        self.memory.add(rows)
        self.episodes += int(rows["ended"][0])
        self._learn_if_due(Listeners(), overlap=math.inf)

    def _carry_own_state(self, rows: Rows) -> None:
        """The program may not have asked `act`, or may have taken another action."""
        own = self.own_loop
        before, chosen = own.acted or (own.state, None)
        rows["states"] = (
            np.zeros((1, self.actor.state_size), np.float32) if rows["first"][0] or before is None else before
        )
        if rows["ended"][0]:
            own.state = None
        elif not (np.array_equal(before, rows["states"]) and np.array_equal(chosen, rows["actions"])):  # type: ignore[arg-type]
            observed = Observed(rows.leaves("before", len(self.memory.intake.encoder.layout.leaves)))
            own.state = self.actor.after(observed, rows["states"], rows["actions"])
        own.acted = None

    def _parts(self) -> dict[str, Source | OwnLoop | Memory | Actor]:
        return {"source": self.source, "own_loop": self.own_loop, "memory": self.memory, "actor": self.actor}

    def get_state(self) -> State:
        counts = [self.episodes, self.learner.updates, self.epochs]
        parts = {name: part.get_state() for name, part in self._parts().items()}
        return {"counts": counts, "random": self._random.bit_generator.state, **parts}

    def set_state(self, state: State) -> None:
        self.episodes, self.learner.updates, self.epochs = state["counts"]
        self._random.bit_generator.state = state["random"]
        self.learner.forget_trace()
        for name, part in self._parts().items():
            part.set_state(state[name])
