"""One loaded program, called with PyTorch's tensors."""

from collections.abc import Mapping, Sequence
from itertools import islice
from operator import attrgetter
from typing import Any

import torch

from ._arguments import flatten
from ._cache import Entry
from ._checks import Checks
from ._native import runtime, to_dlpack
from .importer import Signature

_wants_gradient = attrgetter("requires_grad")


class _NoBackward(torch.autograd.Function):
    """Ties outputs to what they depend on, so that `backward` fails instead of doing nothing."""

    @staticmethod
    def forward(_context: Any, outputs: list[torch.Tensor], *_sources: torch.Tensor) -> Any:
        return tuple(outputs)

    @staticmethod
    def backward(*_: Any) -> Any:
        raise NotImplementedError(
            "fp8c.compile is for inference: gradients cannot pass through a compiled module."
            " Call the original module to train it, or detach() the compiled one's output"
        )


class Program:
    def __init__(
        self,
        entry: Entry,
        session: runtime.Session,
        device: torch.device,
        checks: Checks,
        buffers: Mapping[str, torch.Tensor],
    ) -> None:
        """`buffers` are those that the module changes, by the name of the state that holds each."""
        self.entry, self.session, self.buffers = entry, session, buffers
        self.report = entry.report
        self._checks = checks
        self._device = device
        # The runtime copies between the host and a GPU program, but a CPU program knows no GPU.
        self._staging = torch.device("cpu") if entry.program.target == "cpu" else device
        self._is_staged = self._staging != device
        self._is_on_gpu = self._staging.type == "cuda"

        (main,) = entry.program.entries
        leaf_of = {each.name: each.leaf for each in entry.signature.inputs}
        dtype_of = {each.name: getattr(torch, each.dtype) for each in entry.signature.outputs}
        self._leaves = [leaf_of[each.name] for each in main.inputs]
        self._outputs = [
            (each.name, self._whole_shape(each), dtype_of.get(each.name, torch.bool))
            for each in main.outputs
        ]
        self._state = [
            (each.index, self._whole_shape(each), buffers[each.name])
            for each in entry.program.tensors
            if each.role == "state" and each.name in buffers
        ]

    def _whole_shape(self, tensor: runtime.Tensor) -> tuple[int, ...]:
        if self.session.local_shape(tensor.index) != tensor.shape:
            raise NotImplementedError(f"'{tensor.name}' is split among processes")
        return tuple(tensor.shape)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.run(args, kwargs)

    def run(
        self,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        parameters: Sequence[torch.Tensor] = (),
    ) -> Any:
        """If one of `parameters` or of the inputs wants a gradient, `backward` will refuse."""
        if self._checks.pending:
            self._checks.collect(wait=False)
        leaves, _ = flatten(args, kwargs)
        inputs = [leaves[index] for index in self._leaves]
        staging, signature = self._staging, self.entry.signature
        outputs = {
            name: torch.empty(shape, dtype=dtype, device=staging)
            for name, shape, dtype in self._outputs
        }
        given = [each.to(staging) for each in inputs] if self._is_staged else inputs
        self.session.call(
            0,
            [to_dlpack(each.contiguous()) for each in given],
            [to_dlpack(each) for each in outputs.values()],
            torch.cuda.current_stream(staging).cuda_stream if self._is_on_gpu else None,
        )
        if self._state:
            self._write_buffers()
        if signature.checks:
            self._checks.submit(outputs.pop(Signature.CHECKS), signature.checks)
        if self._is_staged:
            outputs = {name: each.to(self._device) for name, each in outputs.items()}
        if torch.is_grad_enabled():
            sources = [
                *filter(_wants_gradient, inputs),
                *islice(filter(_wants_gradient, parameters), 1),
            ]
            if sources and outputs:
                tied = _NoBackward.apply(list(outputs.values()), *sources)  # type: ignore[no-untyped-call]
                outputs = dict(zip(outputs, tied, strict=True))
        return signature.rebuild(outputs)

    def _write_buffers(self) -> None:
        for index, shape, buffer in self._state:
            value = torch.empty(shape, dtype=buffer.dtype, device="cpu")
            self.session.read(index, to_dlpack(value))
            with torch.inference_mode(buffer.is_inference()), torch.no_grad():
                buffer.copy_(value)
