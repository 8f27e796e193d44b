"""Shows, on a terminal, what a long wait is for."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

_TICK_SECONDS = 0.5


@contextmanager
def progress(activity: str) -> Iterator[None]:
    """The line appears only if the work takes a while, and goes when it ends."""
    done = threading.Event()
    with tqdm(
        desc=f"fp8c: {activity}",
        bar_format="{desc} [{elapsed}]",
        delay=_TICK_SECONDS,
        disable=None,
        leave=False,
        miniters=0,
    ) as line:

        def tick() -> None:
            while not done.wait(_TICK_SECONDS):
                line.update(0)

        clock = threading.Thread(target=tick, daemon=True)
        try:
            clock.start()
            yield
        finally:
            done.set()
            if clock.is_alive():
                clock.join()
