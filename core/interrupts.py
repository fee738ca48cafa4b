"""Ctrl-C as a request to stop at the next safe point."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager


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

    with _handled_by(request_stop):
        yield requested
    if requested.is_set():
        raise KeyboardInterrupt


def prompt_interrupt() -> AbstractContextManager[None]:
    """Mark a block in which it is safe for Ctrl-C or SIGTERM to raise `KeyboardInterrupt`."""
    return _handled_by(signal.default_int_handler)


@contextmanager
def _handled_by(handler: Callable[..., object]) -> Iterator[None]:
    with ExitStack() as stack:
        # Python lets only the main thread handle signals.
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, handler))
        yield
