"""Ctrl-C and SIGTERM as requests to stop."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Protocol

from tfrl.errors import Interrupted


class _Stoppable(Protocol):
    stop_training: bool


@contextlib.contextmanager
def handling_signals(handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    """Only the main thread can handle signals, so elsewhere this does nothing."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, old in previous.items():
            signal.signal(number, old)


@contextlib.contextmanager
def stopping_on_signals(agent: _Stoppable) -> Iterator[list[int]]:
    """A signal ends `fit` between two steps, where the state is whole. Gives the signals received."""
    received: list[int] = []

    def stop(number: int, _: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)
        agent.stop_training = True

    with handling_signals(stop):
        yield received


@contextlib.contextmanager
def leaving_on_signals(message: str) -> Iterator[None]:
    """A signal leaves the block at once, as `Interrupted`. For work that can be done again."""
    received: list[int] = []

    def leave(number: int, _: object) -> None:
        received.append(number)
        raise KeyboardInterrupt  # Which no `except Exception` on the way out mistakes for its own.

    try:
        with handling_signals(leave):
            yield
    except KeyboardInterrupt:
        raise Interrupted(message, received[0] if received else signal.SIGINT) from None
