"""Running a memory's plans as blocks of updates: the traces, the thread and the logs."""

import math
import operator
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import keras
import numpy as np

from tfrl.compiled.optimizers import innermost
from tfrl.errors import NonFiniteError
from tfrl.memory.base import Plan, Program
from tfrl.settings import AgentSettings
from tfrl.training.block import Block, Hooks, Results


class Learner:
    """Any thread may call `join` and hold `lock`. The rest is for the one that trains."""

    def __init__(self, hooks: Hooks, settings: AgentSettings) -> None:
        self._hooks, self._settings = hooks, settings
        self._variables: list[keras.Variable] = []
        self._optimizers = list(map(innermost, hooks.optimizers))
        self.updates = 0
        self.lock = threading.RLock()  # Held while a block runs.
        self.updating: int | None = None  # The thread that runs it.
        self.block: Block
        self._traced_with: list[object] = []
        self._thread = ThreadPoolExecutor(1, "tfrl-updates")
        self._running: Future[Results] | None = None
        self._started_at = 0
        self._latest: list[float] = []
        self._sums: list[float] = []
        self._blocks = 0

    def _frozen_by_tracing(self) -> list[object]:
        """What is trainable, and what each optimizer holds: a new schedule is another object."""
        frozen: list[object] = [variable.trainable for variable in self._variables]
        for optimizer in self._optimizers:
            frozen += vars(optimizer).values()
        return frozen

    def prepare(self, program: Program, outputs: list[keras.Variable]) -> None:
        """Traces the block, unless nothing that it froze has changed. `run` will return the values of `outputs`."""
        traced = self._traced_with
        if not (traced and all(map(operator.is_, traced, self._frozen_by_tracing())) and self.block.program is program):
            self.wait()
            self.block = Block(program, self._hooks, outputs, self._settings)
            self._variables = [variable for network in self._hooks.networks for variable in network.weights]
            self._traced_with, self._sums, self._blocks = self._frozen_by_tracing(), [], 0

    def forget_trace(self) -> None:
        self._traced_with = []

    def run(self, plan: Plan, step: int) -> np.ndarray | None:
        """Returns the values of the outputs, if they are known."""
        weights, self._started_at = None, step
        if plan.updates:
            count, logs, weights = self._execute(plan)
            self.updates += count
            self._note(logs)
        if plan.afterwards:
            plan.afterwards()
            return None
        return weights

    def start(self, plan: Plan, step: int) -> None:
        """`run` on another thread. Until `wait`, leave the variables and the memory behind the plan alone."""
        (starting := threading.Lock()).acquire()
        self._running, self._started_at = self._thread.submit(self._execute, plan, starting.release), step
        self.updates += plan.updates
        # Else this thread's Python would keep the interpreter, and the other would not get as far as TensorFlow.
        starting.acquire()

    def join(self) -> None:
        if (running := self._running) and self.updating != threading.get_ident():
            running.exception()

    def wait(self) -> None:
        """Lets a running block end, and takes its logs."""
        if running := self._running:
            self.join()  # If Ctrl-C ends this, the block is still there to wait for.
            self._running = None
            self._note(running.result()[1])

    def _execute(self, plan: Plan, on_start: Callable[[], None] = lambda: None) -> Results:
        on_start()
        with self.lock:
            self.updating = threading.get_ident()
            try:
                return self.block(plan.tensors)
            finally:
                self.updating = None

    def _note(self, logs: list[float]) -> None:
        for name, value in () if math.isfinite(sum(logs)) else zip(self.block.log_names, logs):
            if "loss" in name and not math.isfinite(value):
                raise NonFiniteError(
                    f"NaN or infinity in {name} at step {self._started_at} (update {self.updates}). Go back to the "
                    "last checkpoint; a lower learning_rate or a max_gradient_norm may help."
                )
        self._latest, self._blocks = logs, self._blocks + 1
        self._sums = list(map(operator.add, self._sums, logs)) if self._sums else logs

    @property
    def latest(self) -> dict[str, float]:
        """The last block's logs."""
        return dict(zip(self.block.log_names, self._latest))

    def pop_logs(self) -> dict[str, float]:
        """Means since the last call. Every key is there from the start, as CSVLogger needs."""
        means = [total / self._blocks for total in self._sums] or [math.nan] * len(self.block.log_names)
        self._sums, self._blocks = [], 0
        return dict(zip(self.block.log_names, means))
