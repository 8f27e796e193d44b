"""A differentiable program as one node of PyTorch's autograd."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from . import _weights
from ._program import Program
from ._programs import ProgramSet

Gradients = Sequence[torch.Tensor | None]


def differentiate(
    programs: ProgramSet, program: Program, operands: Sequence[torch.Tensor]
) -> Mapping[str, torch.Tensor]:
    """Runs `main`, and gives results whose gradients run `backward`."""
    if not program.is_differentiable:
        with torch.no_grad():
            return program.forward(operands)
    results = _Compiled.apply(programs, program, *operands)  # type: ignore[no-untyped-call]
    return dict(zip(program.results, results, strict=True))


def refuse_double_backward() -> None:
    if torch.is_grad_enabled():
        raise NotImplementedError(
            "a compiled module's gradients cannot be differentiated again, as create_graph=True"
            " asks. Call its .original for that"
        )


class _Compiled(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, programs: ProgramSet, program: Program, *operands: Any) -> Any:
        outputs = program.forward(operands)
        kept = program.kept_for_backward(operands, outputs)
        # Frozen weights are saved only so that PyTorch notices if they are written meanwhile.
        held = [each for each in programs.held_weights() if not each.is_inference()]
        context.save_for_backward(*kept.values(), *held)
        context.programs, context.reloads = programs, programs.reloads
        context.program, context.names = program, list(kept)
        context.homes = [_weights.Home(each) if each.requires_grad else None for each in operands]
        context.set_materialize_grads(False)
        context.mark_non_differentiable(
            *(outputs[name] for name in program.results if not program.takes_gradient(name))
        )
        return tuple(outputs[name] for name in program.results)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor | None) -> Any:
        refuse_double_backward()
        kept = dict(zip(context.names, context.saved_tensors, strict=False))
        if context.reloads != context.programs.reloads:
            raise RuntimeError("a frozen weight was replaced between a call and its backward pass")
        parts = zip(context.homes, context.program.backward(kept, gradients), strict=True)
        return None, None, *(home.take(part) if home else None for home, part in parts)
