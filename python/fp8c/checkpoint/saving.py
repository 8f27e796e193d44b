"""The result of a save, which may still be going on."""

import atexit
import time
import warnings

from .._native import runtime

_POLL_SECONDS = 0.005

_unawaited: list["Saving"] = []


class Saving:
    def __init__(self, saved: runtime.Saved) -> None:
        self.written = saved.written
        """The bytes of tensors that this process writes."""
        self._saved = saved
        _unawaited.append(self)

    def done(self) -> bool:
        """Whether `wait` would return or raise at once."""
        return self._saved.done

    def wait(self) -> None:
        """Returns once the checkpoint is in place, or raises why it is not. It is no collective."""
        while not self.done():  # The runtime's own wait would not heed Ctrl-C.
            time.sleep(_POLL_SECONDS)
        if self in _unawaited:
            _unawaited.remove(self)
        self._saved.wait()


@atexit.register
def finish_earlier() -> None:
    """So that a process holds one copy of its state at most, and no failure passes unseen."""
    for each in list(_unawaited):
        try:
            each.wait()
        except runtime.Error as error:
            warnings.warn(f"a save in the background has failed: {error}", RuntimeWarning, 4)
