"""One loaded program, called with PyTorch's tensors."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from . import _weights
from ._arguments import Circumstances, flatten
from ._cache import Entry
from ._checks import Checks
from ._native import DTYPES, runtime, to_dlpack
from ._ranks import Ranks
from ._replicas import Turn
from .importer import Signature


class Function:
    """One entry of a program."""

    def __init__(
        self,
        entry: Entry,
        index: int,
        session: runtime.Session,
        staging: torch.device,
        *,
        votes: bool,
    ) -> None:
        ports = entry.program.entries[index]
        self.inputs = {each.name: DTYPES[each.dtype] for each in ports.inputs}
        self.outputs = [
            (each.name, tuple(session.local_shape(each.index)), DTYPES[each.dtype])
            for each in ports.outputs
        ]
        self._index, self._session, self._staging = index, session, staging
        self._is_on_gpu = staging.type == "cuda"
        self._turn = Turn(entry, ports.name, session) if votes else None
        if len(self.inputs) < len(ports.inputs):
            names = [each.name for each in ports.inputs]
            twice = next(name for name in names if names.count(name) > 1)
            raise ValueError(f"'{twice}' names both a weight and an argument; rename the argument")

    def convert(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """Copies only what has another type or device than the program's."""
        return [
            _weights.signless(_weights.local_part(each)).to(self._staging, dtype)
            for each, dtype in zip(inputs, self.inputs.values(), strict=True)
        ]

    def call(self, inputs: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
        staging = self._staging
        outputs = {
            name: torch.empty(shape, dtype=dtype, device=staging)
            for name, shape, dtype in self.outputs
        }
        if self._turn:
            self._turn.take()
        self._session.call(
            self._index,
            [to_dlpack(each.contiguous()) for each in inputs],
            [to_dlpack(each) for each in outputs.values()],
            torch.cuda.current_stream(staging).cuda_stream if self._is_on_gpu else None,
        )
        return outputs


class Program:
    """Its operands are the inputs of `main`: arguments, weights that it does not hold, a seed."""

    circumstances: Circumstances

    def __init__(
        self,
        entry: Entry,
        session: runtime.Session,
        device: torch.device,
        checks: Checks,
        buffers: Mapping[str, torch.Tensor],
        paths: Mapping[str, str],
        ranks: Ranks,
        *,
        votes: bool,
        casts: bool,
    ) -> None:
        """`buffers` are those that the module changes, by the name of the state that holds each.

        `paths` leads from the names of weights to the module's.
        """
        self.entry, self.session, self.buffers = entry, session, buffers
        self.report, self.signature = entry.report, entry.signature
        self._checks, self._device, self._ranks = checks, device, ranks
        # The runtime copies between the host and a GPU program, but a CPU program knows no GPU.
        staging = torch.device("cpu") if entry.program.target == "cpu" else device
        self._is_staged = staging != device

        self.main, *others = [
            Function(entry, index, session, staging, votes=votes)
            for index in range(len(entry.program.entries))
        ]
        self._backward = others[0] if others else None
        self.is_differentiable = self._backward is not None
        self.results = [each.name for each in self.signature.outputs]
        """The outputs that make up the module's result."""

        leaf_of = {each.name: each.leaf for each in self.signature.inputs}
        self._sources: list[Any] = [leaf_of.get(x, paths.get(x)) for x in self.main.inputs]
        """For each operand: the index of a leaf, the path of a weight, or None for the seed."""
        self._takes_only_leaves = leaf_of.keys() >= self.main.inputs.keys()
        has_bytes = any(each.dtype == "uint8" for each in self.signature.inputs)
        self._converts = casts or has_bytes or self._is_staged or not self._takes_only_leaves
        state = [x for x in entry.program.tensors if x.role == "state" and x.name in buffers]
        self._state = [(each.index, each.shape, buffers[each.name]) for each in state]
        results = [x for x in entry.program.entries[0].outputs if x.name in self.results]
        for each in *results, *state:
            if session.local_shape(each.index) != each.shape:
                raise NotImplementedError(f"'{each.name}' is split among processes")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """For a program that holds all its weights. Autograd does not see the call."""
        leaves, _ = flatten(args, kwargs)
        return self.signature.rebuild(self.forward(self.operands(leaves, {}, self.draw_seed())))

    def draw_seed(self) -> torch.Tensor | None:
        """One for dropout, from PyTorch's generator, if the program needs it."""
        if self.signature.seed is None:
            return None
        seed = torch.randint(2**62, (), device="cpu")
        if len(self._ranks.peers) > self._ranks.mesh.dp:
            # A replica's ranks must drop the same elements, however they were seeded.
            seed.fill_(self.session.maximum(int(seed)) ^ (self._ranks.dp_rank << 40))
        return seed

    def operands(
        self, leaves: Sequence[Any], stored: Mapping[str, torch.Tensor], seed: torch.Tensor | None
    ) -> list[Any]:
        if self._takes_only_leaves:
            return [leaves[index] for index in self._sources]
        return [
            seed if x is None else stored[x] if isinstance(x, str) else leaves[x]
            for x in self._sources
        ]

    def forward(self, operands: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
        """The `results`, and what is saved for `backward`."""
        if self._checks.pending:
            self._checks.collect(wait=False)
        outputs = self.main.call(self.main.convert(operands) if self._converts else operands)
        if self._state:
            self._write_buffers()
        if checks := self.signature.checks:
            self._checks.submit(outputs.pop(Signature.CHECKS), checks)
        if self._is_staged:
            outputs |= {name: outputs[name].to(self._device) for name in self.results}
        return outputs

    def takes_gradient(self, result: str) -> bool:
        return self._backward is not None and f"{result}.grad" in self._backward.inputs

    def kept_for_backward(
        self, operands: Sequence[torch.Tensor], outputs: Mapping[str, torch.Tensor]
    ) -> dict[str, torch.Tensor]:
        known = {**outputs, **dict(zip(self.main.inputs, operands, strict=True))}
        needed = self._backward.inputs if self._backward else {}
        return {name: known[name] for name in needed if name in known}

    def backward(
        self, kept: Mapping[str, torch.Tensor], gradients: Sequence[torch.Tensor | None]
    ) -> list[torch.Tensor | None]:
        """From the gradients of `results`, this process's parts of those of the operands."""
        if self._backward is None:
            return [None] * len(self._sources)
        known, reached = dict(kept), set[str]()
        for result, gradient in zip(self.signature.outputs, gradients, strict=True):
            name = f"{result.name}.grad"
            if gradient is not None:
                known[name] = gradient
                reached.update(self.signature.reaches.get(result.name, ()))
            elif dtype := self._backward.inputs.get(name):
                known[name] = torch.zeros(result.shape, dtype=dtype, device=self._device)
        found = self._backward.call(
            self._backward.convert([known[name] for name in self._backward.inputs])
        )
        return [found.get(f"{name}.grad") if name in reached else None for name in self.main.inputs]

    def _write_buffers(self) -> None:
        for index, shape, buffer in self._state:
            value = torch.empty(shape, dtype=buffer.dtype, device="cpu")
            self.session.read(index, to_dlpack(_weights.signless(value)))
            with torch.inference_mode(buffer.is_inference()), torch.no_grad():
                buffer.copy_(value)
