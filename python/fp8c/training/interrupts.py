"""An interrupted call ends its session, and with it go all the trained weights."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds back a first Ctrl-C until the body ends. A second one gets through."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return

    held: list[int] = []

    def hold_back(number: int, _frame: object) -> None:
        signal.signal(number, handler)
        held.append(number)

    signal.signal(signal.SIGINT, hold_back)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
    if held:
        signal.raise_signal(held[0])
