"""Running blocks of updates, and keeping the logs and the actors' weights in step with them."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

import numpy as np

from tfrl.compiled.actor import Actor
from tfrl.compiled.block import Block
from tfrl.compiled.overlap import OverlappingActor
from tfrl.errors import NonFiniteError

if TYPE_CHECKING:
    from tfrl.agents.agent import Agent


class Learner:
    """Only inside `fitting` can a block be running when `run_block` returns."""

    def __init__(self, agent: "Agent") -> None:
        self._agent = agent
        self.updates = 0
        self.overlapping: OverlappingActor | None = None  # What `fit` explores with, once a block has overlapped.
        self._actor: Actor | None = None
        self._block: Block | None = None
        self._on_block_end: Sequence[Callable[..., None]] | None = None  # None outside `fitting`.
        self._running: Future[tuple[np.ndarray, np.ndarray]] | None = None
        self._started_at = 0
        self._log_sums: Any = 0.0
        self._blocks = 0

    @property
    def actor(self) -> Actor:
        """Acts on the latest weights."""
        self.wait()
        if self._actor is None:
            settings = self._agent.settings
            self._actor = Actor(self._agent.policy, eager=settings.run_eagerly, jit=settings.jit_compile)
        return self._actor

    @property
    def block(self) -> Block:
        if self._block is None:
            self._block = self._agent._make_block()
        return self._block

    def forget_traces(self) -> None:
        self.wait()
        self._block, self._log_sums, self._blocks = None, 0.0, 0

    @contextlib.contextmanager
    def fitting(self, on_block_end: Sequence[Callable[..., None]]) -> Iterator[None]:
        self.actor.stale, self._on_block_end = True, on_block_end
        try:
            yield
        finally:
            self._on_block_end = None
            self.wait()

    def run_block(self, tensors: list[Any], updates: int, *, may_overlap: bool = False) -> None:
        block, self._started_at = self.block, self._agent.trainer.steps
        if may_overlap and self._on_block_end is not None and self.actor.convolves:
            self._running = self._overlapping_actor().start(block, tensors)
            self.updates += updates
            if self._on_block_end:
                self.wait()
        else:
            results, self.overlapping = block(tensors), None
            self.updates += updates
            self._take(*results)

    def wait(self) -> None:
        """Lets a running block end."""
        if running := self._running:
            running.exception()  # If Ctrl-C ends this, the block is still there to wait for.
            self._running = None
            self._take(*running.result())

    def _overlapping_actor(self) -> OverlappingActor:
        if self.overlapping is None:
            self.overlapping = OverlappingActor(self._agent.policy, jit=self._agent.settings.jit_compile)
        return self.overlapping

    def _take(self, logs: np.ndarray, weights: np.ndarray) -> None:
        actor, names = self.actor, self.block.log_names
        actor.load(weights)
        for name, value in zip(names, values := logs.tolist()):
            if "loss" in name and not math.isfinite(value):
                raise NonFiniteError(
                    f"NaN or infinity in {name} at step {self._started_at} (update {self.updates}). Go back to the "
                    "last checkpoint; a lower learning_rate, max_gradient_norm or smaller rewards may help."
                )
        self._log_sums, self._blocks = self._log_sums + logs, self._blocks + 1
        for callback in self._on_block_end or ():
            callback(self.updates, dict(zip(names, values)))
            actor.notice_changes()

    def pop_logs(self) -> dict[str, float]:
        """Means since the last call. Every key is there from the start, as CSVLogger needs."""
        names = self.block.log_names
        means = (self._log_sums / self._blocks).tolist() if self._blocks else [math.nan] * len(names)
        self._log_sums, self._blocks = 0.0, 0
        return dict(zip(names, means))

    def get_state(self) -> list[np.ndarray] | None:
        return None if self.overlapping is None else self.overlapping.get_state()

    def set_state(self, state: list[np.ndarray] | None) -> None:
        if state is not None:
            self._overlapping_actor().set_state(state)
