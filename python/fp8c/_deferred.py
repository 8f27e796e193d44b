"""Gradients for a call that ran the inference program, in case a backward pass comes after all.

Most calls without `no_grad` are inference. So such a call keeps only its arguments. A backward
pass then runs both entries of the differentiable program on them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch

from . import _weights
from ._arguments import Circumstances
from ._autograd import Gradients, refuse_double_backward
from ._observation import Observation, wants_gradient
from ._programs import ProgramSet


class Owner(Protocol):
    inference: ProgramSet
    training: ProgramSet

    def note_backward(self, *, is_training: bool) -> None: ...


class Hub:
    """One tensor through which calls depend on all trained weights.

    An edge to each of hundreds of weights would cost every call as much as a small layer does.
    Their gradients go past `token`, in `inbox`.
    """

    def __init__(self, seen: Observation, wanted: list[bool]) -> None:
        self.seen, self.wanted = seen, wanted
        self.trained = list(filter(wants_gradient, seen.weights))
        self._inbox: dict[int, Gradients] = {}
        self.token: torch.Tensor = _Fan.apply(self._inbox, *self.trained)  # type: ignore[no-untyped-call]

    def post(self, gradients: Gradients) -> None:
        node = self.token.grad_fn
        if node is None or not torch._C._will_engine_execute_node(node):
            return
        task = torch._C._current_graph_task_id()
        if earlier := self._inbox.get(task):
            pairs = zip(earlier, gradients, strict=True)
            gradients = [a if b is None else b if a is None else a + b for a, b in pairs]
        self._inbox[task] = gradients


class _Fan(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inbox: dict[int, Gradients], *weights: torch.Tensor) -> Any:
        context.inbox, context.count = inbox, len(weights)
        context.set_materialize_grads(False)
        is_on_gpu = weights and weights[0].is_cuda
        return torch.empty(0, device=weights[0].device if is_on_gpu else "cpu")

    @staticmethod
    def backward(context: Any, *_: Any) -> Any:
        task = torch._C._current_graph_task_id()
        return None, *context.inbox.pop(task, [None] * context.count)


@dataclass(slots=True)
class Call:
    """All but the tensors of what it takes to make a call again."""

    owner: Owner
    module: torch.nn.Module
    hub: Hub
    values: _weights.Values | None
    """None if the call has changed buffers."""
    circumstances: Circumstances
    others: list[Any]
    """The leaves of the arguments, with `torch.Tensor` itself in the place of each tensor."""
    seed: torch.Tensor | None

    def attach(
        self, outputs: Mapping[str, torch.Tensor], tensors: Sequence[Any], watched: Sequence[Any]
    ) -> dict[str, torch.Tensor]:
        """`tensors` are the arguments', and `watched` others that must not be written meanwhile."""
        results = _Deferred.apply(self, outputs, watched, self.hub.token, *tensors)  # type: ignore[no-untyped-call]
        return dict(zip(outputs, results, strict=True))

    def replay(self, tensors: list[torch.Tensor], gradients: Mapping[str, Any]) -> Gradients:
        """Posts the gradients of the weights, and returns those of `tensors`."""
        module, programs, seen = self.module, self.owner.training, self.hub.seen
        remaining = iter(tensors)
        leaves = [next(remaining) if each is torch.Tensor else each for each in self.others]
        with self.owner.inference.lock:
            obstacle = self._obstacle()
            with seen.restored(module, self.hub.wanted):
                if obstacle:
                    self.owner.note_backward(is_training=module.training)
                    raise RuntimeError(obstacle)
                with self.circumstances.restored(leaves) as (args, kwargs):
                    program = programs.find(module, args, kwargs)
                self.owner.note_backward(is_training=module.training)
            operands = program.operands(leaves, seen.stored, self.seed)
            kept = program.kept_for_backward(operands, program.forward(operands))
        parts = program.backward(kept, [gradients[name] for name in program.results])
        found = {id(x): _weights.Home(x).take(y) for x, y in zip(operands, parts, strict=True)}
        self.hub.post([found.get(id(each)) for each in self.hub.trained])
        return [found.get(id(each)) for each in tensors]

    def _obstacle(self) -> str | None:
        name, programs = type(self.module).__name__, self.owner.inference
        advice = "Call it again: from now on, calls keep what their backward pass needs"
        if self.values is None:
            return f"{name} changes a buffer, so backward cannot repeat its call. {advice}"
        if not self.values.are_current():
            return (
                "one of the variables needed for gradient computation has been modified by an"
                f" inplace operation: a weight of {name}"
            )
        if not self.hub.seen.still_describes(
            self.module, programs.options, sharded=programs.is_sharded
        ):
            return f"{name} has changed between a call and its backward pass. {advice}"
        return None


class _Deferred(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        call: Call,
        outputs: Mapping[str, torch.Tensor],
        watched: Sequence[torch.Tensor],
        _token: torch.Tensor,
        *tensors: torch.Tensor,
    ) -> Any:
        context.call, context.names = call, list(outputs)
        context.save_for_backward(
            *[x.clone() if x.is_inference() else x for x in tensors], *watched
        )
        context.set_materialize_grads(False)
        return tuple(outputs.values())

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor | None) -> Any:
        refuse_double_backward()
        pairs = zip(context.saved_tensors, context.needs_input_grad[4:], strict=False)
        tensors = [each.detach().requires_grad_(is_wanted) for each, is_wanted in pairs]
        found = context.call.replay(tensors, dict(zip(context.names, gradients, strict=True)))
        return None, None, None, None, *found
