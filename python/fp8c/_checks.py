"""Raises the IndexError that PyTorch would, for indices that a program found out of range."""

from collections import deque
from collections.abc import Sequence

import torch

from .importer import Check


class Checks:
    """On a GPU, looking at once would make every call wait. So flags are read when they arrive."""

    def __init__(self) -> None:
        self.pending: deque[tuple[torch.Event, torch.Tensor, Sequence[Check]]] = deque()

    def submit(self, failed: torch.Tensor, checks: Sequence[Check]) -> None:
        if failed.is_cpu:
            _raise_first(failed, checks, "")
            return
        on_host = failed.to("cpu", non_blocking=True)
        arrived = torch.cuda.current_stream(failed.device).record_event()
        self.pending.append((arrived, on_host, checks))

    def collect(self, *, wait: bool) -> None:
        while self.pending:
            arrived, failed, checks = self.pending[0]
            if wait:
                arrived.synchronize()
            elif not arrived.query():
                return
            self.pending.popleft()
            _raise_first(failed, checks, "in an earlier call, ")


def _raise_first(failed: torch.Tensor, checks: Sequence[Check], when: str) -> None:
    flags = failed.tolist()
    if True in flags:
        raise IndexError(f"{when}{checks[flags.index(True)]}")
