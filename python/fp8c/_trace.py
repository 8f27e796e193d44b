"""Records when each step of each program runs."""

import os
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ._native import runtime
from ._options import Options
from ._ranks import Ranks, process_rank


@contextmanager
def trace(path: str | os.PathLike[str], *, max_steps: int = 1_000_000) -> Iterator[None]:
    """Writes a file for Perfetto, with every kernel, matmul and collective that runs in the block.

    It covers compiled modules, `generate` and `Trainer`, on all threads. Under torch.distributed
    every process must enter the block, and rank 0 writes the one file. If the block raises,
    nothing is written.

    A process keeps its first calls, up to `max_steps` steps, and warns if there were more.
    """
    if not isinstance(max_steps, int) or not 1 <= max_steps < 2**64:
        raise ValueError(f"max_steps must be a positive whole number, not {max_steps!r}")
    file = Path(path).resolve()
    meeting = Ranks.of_all(Options()).meeting()
    with closing(runtime.Trace(max_steps=max_steps, **meeting)) as recording:
        if process_rank() == 0:
            _check_writable(file)
        yield
        dropped = recording.finish(file)
    if dropped:
        message = f"the trace lacks the last {dropped} steps; trace fewer calls, or raise max_steps"
        warnings.warn(message, stacklevel=3)


def _check_writable(file: Path) -> None:
    """Before the work, which may be long."""
    if file.is_dir():
        raise IsADirectoryError(f"cannot write the trace '{file}': it is a folder")
    if not file.parent.is_dir():
        raise FileNotFoundError(f"cannot write the trace '{file}': its folder does not exist")
