"""By default SIGTERM ends Python on the spot, which leaves children running and drafts on disk."""

import ctypes
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


def _is_default(number: int) -> bool:
    """`signal.getsignal` does not see a handler that native code has set."""
    ask = ctypes.pythonapi["PyOS_getsig"]
    ask.restype = ctypes.c_void_p
    return not ask(number)


@contextmanager
def unwinding_first() -> Iterator[None]:
    """Lets the body clean up, as after Ctrl-C, before SIGTERM or SIGHUP ends the process.

    The process's own handlers stay in charge, and only the main thread can have any.
    """
    is_main = threading.current_thread() is threading.main_thread()
    fatal = [each for each in (signal.SIGTERM, signal.SIGHUP) if is_main and _is_default(each)]
    received: list[int] = []

    def unwind(number: int, _frame: object) -> None:
        # `timeout` signals twice, and the second must not cut the cleaning short.
        if not received:
            received.append(number)
            raise SystemExit(128 + number)

    try:
        for number in fatal:
            signal.signal(number, unwind)
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])
