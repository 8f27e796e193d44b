"""One call of the runtime's group, on PyTorch's tensors."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from .._native import runtime, to_dlpack
from ..quantized.programs import forget


@dataclass
class Transfer:
    collective: Callable[[runtime.Group, Any, Any, runtime.CollectiveOptions], None]
    """It takes the inputs and the outputs as lists of DLPack capsules."""
    inputs: list[torch.Tensor]
    outputs: list[torch.Tensor]
    tag: str = ""
    """If not empty, the tensors are parts of quantized ones, as it says. No wire applies."""

    @property
    def tensors(self) -> list[torch.Tensor]:
        return self.inputs + self.outputs

    def check(self) -> None:
        for each in self.tensors:
            if not isinstance(each, torch.Tensor):
                raise TypeError(f"expected a tensor, not a {type(each).__name__}")
            if each.layout != torch.strided or hasattr(each, "__tensor_flatten__"):
                raise TypeError(f"expected a plain, dense tensor, not a {type(each).__name__}")
            if each.device.type not in ("cpu", "cuda"):
                raise ValueError(f"a tensor is on {each.device}, not on the CPU or a CUDA device")
        for each in self.outputs:
            if any(n > 1 and step == 0 for n, step in zip(each.shape, each.stride(), strict=True)):
                raise ValueError("an output is expanded, so that its elements share memory")

    def run(self, group: runtime.Group, wire: runtime.Wire, stream: int | None) -> None:
        try:
            inputs, outputs = list(map(_dense, self.inputs)), list(map(_dense, self.outputs))
            capsules = _capsules(inputs), _capsules(outputs)
        except Exception as error:
            # Otherwise the peers would pair this call with our next.
            with contextlib.suppress(runtime.Error):
                group.refuse(str(error))
            raise
        options = runtime.CollectiveOptions(
            runtime.Wire.none if self.tag else wire, stream, self.tag
        )
        self.collective(group, *capsules, options)
        for output, written in zip(self.outputs, outputs, strict=True):
            forget(output)
            if written.data_ptr() != output.data_ptr():
                with torch.inference_mode(output.is_inference()):
                    output.detach().copy_(written)
            elif not output.is_inference():
                torch.autograd.graph.increment_version(output)


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().resolve_conj().resolve_neg().contiguous()


def _capsules(tensors: list[torch.Tensor]) -> list[Any]:
    return [to_dlpack(torch.view_as_real(each) if each.is_complex() else each) for each in tensors]
