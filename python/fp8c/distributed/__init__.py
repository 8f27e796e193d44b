"""torch.distributed's collectives, over a narrow wire.

fp8c.distributed.all_gather(outputs, x, wire="e4m3")

`wire` is "f16", "bf16", "e4m3", "e5m2" or None. Floats that are wider travel in that format, and
every rank gets the rounded values. All else travels as it is, and a `QuantizedTensor` as its own
bytes and scales. Arguments that are bad on one rank, or that differ between ranks, are an error on
all of them. docs/wires.md has the rest.
"""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed import ProcessGroup, ReduceOp, Work

from .._native import runtime
from . import quantized
from .links import Link, submit
from .transfers import Transfer

__all__ = [
    "all_gather",
    "all_gather_into_tensor",
    "all_gather_single",
    "all_reduce",
    "all_to_all",
    "all_to_all_single",
    "broadcast",
    "reduce_scatter",
    "reduce_scatter_single",
    "reduce_scatter_tensor",
    "traffic",
]

_REDUCTIONS = [
    (ReduceOp.SUM, runtime.Reduction.sum),
    (ReduceOp.AVG, runtime.Reduction.mean),
    (ReduceOp.PRODUCT, runtime.Reduction.product),
    (ReduceOp.MIN, runtime.Reduction.min),
    (ReduceOp.MAX, runtime.Reduction.max),
]


def all_gather(
    tensor_list: Sequence[torch.Tensor],
    tensor: torch.Tensor,
    group: ProcessGroup | None = None,
    async_op: bool = False,
    *,
    wire: str | None = "bf16",
) -> Work | None:
    """Rank i's `tensor` becomes every rank's `tensor_list[i]`. Their sizes may differ."""

    def plan(link: Link) -> Transfer:
        outputs = _one_for_each(link, "tensor_list", tensor_list)
        return Transfer(_gather, [tensor], outputs)

    return submit("all_gather", plan, group, async_op, wire)


def all_gather_into_tensor(
    output_tensor: torch.Tensor,
    input_tensor: torch.Tensor,
    group: ProcessGroup | None = None,
    async_op: bool = False,
    *,
    wire: str | None = "bf16",
) -> Work | None:
    """Joins or stacks the ranks' inputs along dimension 0."""

    def plan(link: Link) -> Transfer:
        outputs = [output_tensor]
        if quantized.is_among(input_tensor, output_tensor):
            outputs = quantized.cut_like(output_tensor, input_tensor, link.size)
        return Transfer(_gather, [input_tensor], outputs)

    return submit("all_gather_into_tensor", plan, group, async_op, wire)


def all_to_all(
    output_tensor_list: Sequence[torch.Tensor],
    input_tensor_list: Sequence[torch.Tensor],
    group: ProcessGroup | None = None,
    async_op: bool = False,
    *,
    wire: str | None = "bf16",
) -> Work | None:
    """Rank i's `input_tensor_list[j]` becomes rank j's `output_tensor_list[i]`."""

    def plan(link: Link) -> Transfer:
        inputs = _one_for_each(link, "input_tensor_list", input_tensor_list)
        outputs = _one_for_each(link, "output_tensor_list", output_tensor_list)
        return Transfer(runtime.Group.all_to_all, inputs, outputs)

    return submit("all_to_all", plan, group, async_op, wire)


def all_to_all_single(
    output: torch.Tensor,
    input: torch.Tensor,
    output_split_sizes: Sequence[int] | None = None,
    input_split_sizes: Sequence[int] | None = None,
    group: ProcessGroup | None = None,
    async_op: bool = False,
    *,
    wire: str | None = "bf16",
) -> Work | None:
    """The same for runs of rows, which are by default equal."""

    def plan(link: Link) -> Transfer:
        sent, received = _splits(input_split_sizes), _splits(output_split_sizes)
        if quantized.is_among(input, output):
            inputs = quantized.split_rows(input, sent, link.size)
            outputs = quantized.split_rows(output, received, link.size)
            outputs = quantized.with_blocks_of(inputs[0], outputs)
            return Transfer(runtime.Group.all_to_all, inputs, outputs)

        def run(ranks: runtime.Group, inputs: Any, outputs: Any, options: Any) -> None:
            ranks.all_to_all_single(inputs[0], sent, outputs[0], received, options)

        return Transfer(run, [input], [output])

    return submit("all_to_all_single", plan, group, async_op, wire)


def broadcast(
    tensor: torch.Tensor,
    src: int | None = None,
    group: ProcessGroup | None = None,
    async_op: bool = False,
    group_src: int | None = None,
    *,
    wire: str | None = "bf16",
) -> Work | None:
    """`src` is a rank of the world, and `group_src` one of the group. It too is rounded."""

    def plan(link: Link) -> Transfer:
        if (src is None) == (group_src is None):
            raise ValueError("give either src or group_src")
        if src is not None and src not in link.ranks:
            raise ValueError(f"src={src!r} is not among the group's ranks {list(link.ranks)}")
        if group_src is not None and group_src not in range(link.size):
            raise ValueError(f"there is no group_src={group_src!r} in a group of {link.size}")
        root = link.ranks.index(src) if group_src is None else int(group_src)

        def run(ranks: runtime.Group, _: Any, outputs: Any, options: Any) -> None:
            ranks.broadcast(outputs[0], root, options)

        return Transfer(run, [], [tensor])

    return submit("broadcast", plan, group, async_op, wire)


def reduce_scatter(
    output: torch.Tensor,
    input_list: Sequence[torch.Tensor],
    op: Any = ReduceOp.SUM,
    group: ProcessGroup | None = None,
    async_op: bool = False,
    *,
    wire: str | None = "bf16",
) -> Work | None:
    """Combines every rank's `input_list[i]` into rank i's `output`, as `all_reduce` does."""

    def plan(link: Link) -> Transfer:
        return _scatter(output, _one_for_each(link, "input_list", input_list), op)

    return submit("reduce_scatter", plan, group, async_op, wire)


def reduce_scatter_tensor(
    output: torch.Tensor,
    input: torch.Tensor,
    op: Any = ReduceOp.SUM,
    group: ProcessGroup | None = None,
    async_op: bool = False,
    *,
    wire: str | None = "bf16",
) -> Work | None:
    """The same for equal pieces of one tensor."""

    def plan(_: Link) -> Transfer:
        return _scatter(output, [input], op)

    return submit("reduce_scatter_tensor", plan, group, async_op, wire)


def all_reduce(
    tensor: torch.Tensor,
    op: Any = ReduceOp.SUM,
    group: ProcessGroup | None = None,
    async_op: bool = False,
    *,
    wire: str | None = "bf16",
) -> Work | None:
    """Combines in rank order, and floats in at least f32. Only SUM and AVG are narrowed."""

    def plan(_: Link) -> Transfer:
        reduction = _reduction(op, tensor)

        def run(ranks: runtime.Group, _: Any, outputs: Any, options: Any) -> None:
            ranks.all_reduce(outputs[0], reduction, options)

        return Transfer(run, [], [tensor])

    return submit("all_reduce", plan, group, async_op, wire)


# The names that PyTorch 2.13 prefers.
all_gather_single = all_gather_into_tensor
reduce_scatter_single = reduce_scatter_tensor


def traffic(group: ProcessGroup | None = None) -> dict[str, tuple[int, int]]:
    """The calls of each collective so far, and the bytes that this rank sent in them."""
    link = Link.of(group)
    return link.traffic() if link else {}


def _one_for_each(link: Link, name: str, tensors: Any) -> list[torch.Tensor]:
    if not isinstance(tensors, list | tuple):
        raise TypeError(f"{name} must be a list of tensors, not a {type(tensors).__name__}")
    if len(tensors) != link.size:
        raise ValueError(f"{name} has {len(tensors)} tensors for {link.size} ranks")
    return list(tensors)


def _gather(ranks: runtime.Group, inputs: Any, outputs: Any, options: Any) -> None:
    ranks.all_gather(inputs[0], outputs, options)


def _scatter(output: torch.Tensor, terms: list[torch.Tensor], op: Any) -> Transfer:
    reduction = _reduction(op, output, *terms)

    def run(ranks: runtime.Group, inputs: Any, outputs: Any, options: Any) -> None:
        ranks.reduce_scatter(inputs, outputs[0], reduction, options)

    return Transfer(run, terms, [output])


def _reduction(op: Any, *tensors: torch.Tensor) -> runtime.Reduction:
    if quantized.is_among(*tensors):
        raise TypeError("the codes of a QuantizedTensor cannot be combined; call .dequantize()")
    kind = op.op if isinstance(op, ReduceOp) and hasattr(op, "op") else op
    for known, reduction in _REDUCTIONS:
        if isinstance(kind, ReduceOp.RedOpType) and kind == known:
            return reduction
    raise ValueError(f"op={kind!r}: choose from ReduceOp's SUM, AVG, PRODUCT, MIN and MAX")


def _splits(sizes: Sequence[int] | None) -> list[int]:
    splits = [] if sizes is None else list(map(operator.index, sizes))
    if not all(0 <= size < 2**63 for size in splits):
        raise ValueError(f"the splits {splits} are not counts of rows")
    return splits
