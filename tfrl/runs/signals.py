"""Ctrl-C and SIGTERM as requests to stop."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any


@contextlib.contextmanager
def handling_signals(handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Only the main thread can handle signals, so elsewhere this does nothing."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, old in previous.items():
            signal.signal(number, old)


@contextlib.contextmanager
def stopping_on_signals(agent: Any) -> Iterator[list[int]]:
    """A signal ends `fit` between two steps, where the state is whole. Gives the signals received."""
    received: list[int] = []

    def stop(number: int, _: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)
        agent.stop_training = True

    with handling_signals(stop):
        yield received
