"""The runtime's group that stands behind a ProcessGroup, and the order of its calls."""

import contextlib
import functools
import warnings
import weakref
from collections.abc import Callable
from concurrent import futures
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from .._native import runtime
from .._options import WIRES, Mesh
from .._ranks import Ranks
from .quantized import by_part
from .transfers import Transfer

_T = TypeVar("_T")
_Job = Callable[[runtime.Group], None]

_LINKS: "weakref.WeakKeyDictionary[dist.ProcessGroup, Link]" = weakref.WeakKeyDictionary()


class Link:
    """Runs a group's collectives in the order that they were called."""

    @staticmethod
    def of(group: dist.ProcessGroup | None) -> "Link | None":
        """None if this process is no member."""
        if dist.distributed_c10d._rank_not_in_group(group):
            return None
        group = dist.distributed_c10d._get_default_group() if group is None else group
        if group not in _LINKS:
            _LINKS[group] = Link(tuple(dist.get_process_group_ranks(group)), _timeout_of(group))
        return _LINKS[group]

    def __init__(self, ranks: tuple[int, ...], timeout: timedelta) -> None:
        self.ranks, self.size = ranks, len(ranks)
        self._timeout = timeout.total_seconds()
        self._meeting: dict[str, Any] | None = None
        self._group: runtime.Group | None = None
        self._failure: BaseException | None = None
        self._worker = futures.ThreadPoolExecutor(1, "fp8c.distributed")
        self._latest: futures.Future[None] | None = None

    def run(self, job: Callable[[runtime.Group], _T]) -> _T:
        """On the caller's thread, where Ctrl-C reaches it."""
        self._reserve_meeting()
        self._drain()
        return job(self._connect())

    def queue(self, job: _Job) -> "futures.Future[None]":
        self._reserve_meeting()
        self._latest = self._worker.submit(lambda: job(self._connect()))
        return self._latest

    def traffic(self) -> dict[str, tuple[int, int]]:
        self._drain()
        return self._group.traffic() if self._group else {}

    def _drain(self) -> None:
        if self._latest:
            futures.wait([self._latest])
            self._latest = None

    def _reserve_meeting(self) -> None:
        """Peers count their meetings, so the order is that of the calls, not of the threads."""
        self._meeting = self._meeting or Ranks(Mesh(), self.ranks).meeting()

    def _connect(self) -> runtime.Group:
        if self._failure:
            raise runtime.Error(f"the group has ended after a failure: {self._failure!r}")
        if not self._group:
            try:
                self._group = runtime.Group(timeout=self._timeout, **(self._meeting or {}))
            except BaseException as error:
                self._failure = error
                raise
        return self._group


class _GpuQueue:
    """One order for all groups on a GPU, since concurrent NCCL communicators can deadlock."""

    def __init__(self, device: torch.device) -> None:
        self.stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        self._latest: list[futures.Future[None]] = []

    def run(self, link: Link, job: _Job) -> None:
        futures.wait(self._latest)
        torch.cuda.current_stream(self.stream.device).wait_stream(self.stream)
        link.run(job)

    def queue(self, link: Link, job: _Job, tensors: list[torch.Tensor]) -> "futures.Future[None]":
        self.stream.wait_stream(torch.cuda.current_stream(self.stream.device))
        for tensor in tensors:
            tensor.record_stream(self.stream)
        earlier = self._latest

        def in_turn(ranks: runtime.Group) -> None:
            futures.wait(earlier)
            torch.cuda.set_stream(self.stream)  # For good: the thread is the group's own.
            job(ranks)

        self._latest = [link.queue(in_turn)]
        return self._latest[0]


_queue_of = functools.cache(_GpuQueue)


class Work(dist.Work):
    """A collective on the group's own thread, and for CUDA tensors on a side stream."""

    def __init__(
        self,
        done: "futures.Future[None]",
        outputs: list[torch.Tensor],
        stream: torch.cuda.Stream | None,
    ) -> None:
        super().__init__()
        self._done, self._outputs, self._stream = done, outputs, stream

    def wait(self, timeout: timedelta = timedelta()) -> bool:
        """Raises the collective's error. The current CUDA stream then follows its work."""
        self._done.result(timeout.total_seconds() or None)
        if self._stream:
            torch.cuda.current_stream(self._stream.device).wait_stream(self._stream)
        return True

    def is_completed(self) -> bool:
        return self._done.done() and (not self._stream or self._stream.query())

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> BaseException | None:
        return self._done.exception() if self._done.done() else None

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._outputs

    def get_future(self) -> "torch.futures.Future[Any]":
        future: torch.futures.Future[Any] = torch.futures.Future(
            devices=[self._stream.device] if self._stream else None
        )

        def complete(done: "futures.Future[None]") -> None:
            with _on(self._stream):
                if isinstance(error := done.exception(), Exception):
                    future.set_exception(error)
                else:
                    future.set_result(self._outputs)

        self._done.add_done_callback(complete)
        return future


def submit(
    name: str,
    plan: Callable[[Link], Transfer],
    group: dist.ProcessGroup | None,
    async_op: bool,
    wire: str | None,
) -> Work | None:
    """Runs the collective that `plan` describes. If that raises, the peers' calls fail too."""
    link = Link.of(group)
    if link is None:
        warnings.warn(f"{name}: rank {dist.get_rank()} is not in the group", stacklevel=3)
        return None
    try:
        if wire is not None and wire not in WIRES:
            raise ValueError(f"unknown wire {wire!r}; choose from {', '.join(WIRES)} and None")
        whole = plan(link)
        parts = by_part(whole)
        for part in parts:
            part.check()
    except Exception as error:
        reason = f"{name}: {error}"
        link.queue(lambda ranks: ranks.refuse(reason))
        raise

    device = parts[0].tensors[0].device
    is_cuda = device.type == "cuda"

    def job(ranks: runtime.Group) -> None:
        stream = torch.cuda.current_stream(device).cuda_stream if is_cuda else None
        for part in parts:
            part.run(ranks, runtime.Wire[wire or "none"], stream)

    if async_op and is_cuda:
        gpu, tensors = _queue_of(device), [x for part in parts for x in part.tensors if x.is_cuda]
        return Work(gpu.queue(link, job, tensors), whole.outputs, gpu.stream)
    if async_op:
        return Work(link.queue(job), whole.outputs, None)
    if is_cuda:
        _queue_of(device).run(link, job)
    else:
        link.run(job)
    return None


def _on(stream: torch.cuda.Stream | None) -> contextlib.AbstractContextManager[Any]:
    return torch.cuda.stream(stream) if stream else contextlib.nullcontext()


def _timeout_of(group: dist.ProcessGroup) -> timedelta:
    options = getattr(group._get_backend(group._device_types[0]), "options", None)
    return options._timeout if options else dist.constants.default_pg_timeout
