"""Lets a command answer Ctrl-C with a report of what it has done. A second Ctrl-C ends it at once."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def first_interrupt_held() -> Iterator[Callable[[], bool]]:
    """Gives a test for whether one has come. If so, it takes its usual effect when the `with` statement ends."""
    usual, came = signal.getsignal(signal.SIGINT), threading.Event()

    def hold(*_: object) -> None:
        came.set()
        signal.signal(signal.SIGINT, usual)

    if not callable(usual) or threading.current_thread() is not threading.main_thread():
        yield came.is_set
        return
    signal.signal(signal.SIGINT, hold)
    try:
        yield came.is_set
    finally:
        signal.signal(signal.SIGINT, usual)
        if came.is_set():
            signal.raise_signal(signal.SIGINT)
