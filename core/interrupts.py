"""Ctrl-C as a request to stop at the next safe point."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def deferred_interrupt() -> Iterator[threading.Event]:
    """Yield an event that the first Ctrl-C or SIGTERM sets. A second one interrupts at once.

    If the event is set when the block ends, `KeyboardInterrupt` is raised then.
    """
    requested = threading.Event()

    def request_stop(*_: object) -> None:
        if requested.is_set():
            raise KeyboardInterrupt
        requested.set()

    previous_handlers = {}
    # Python lets only the main thread handle signals.
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            previous_handlers[number] = signal.signal(number, request_stop)

    try:
        yield requested
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
    if requested.is_set():
        raise KeyboardInterrupt
