"""A QuantizedTensor travels as its parts, each in a collective of its own."""

from collections.abc import Sequence

import torch

from ..quantized.formats import WHOLE
from ..quantized.tensor import QuantizedTensor, derive, parts_of
from .transfers import Transfer


def is_among(*tensors: object) -> bool:
    return any(isinstance(each, QuantizedTensor) for each in tensors)


def by_part(transfer: Transfer) -> list[Transfer]:
    """`transfer` itself, unless its tensors are quantized."""
    if not is_among(*transfer.tensors):
        return [transfer]
    inputs, outputs = _all_quantized(transfer.inputs), _all_quantized(transfer.outputs)
    layouts = sorted({_describe(each) for each in inputs + outputs})
    if len(layouts) > 1:
        raise ValueError(f"one tensor is {layouts[0]}, but another is {layouts[1]}")
    _check_own_blocks(outputs)
    return [
        Transfer(
            transfer.collective,
            [parts_of(each)[name] for each in inputs],
            [parts_of(each)[name] for each in outputs],
            f"{name} of {layouts[0]}",
        )
        for name in parts_of(outputs[0])
    ]


def split_rows(tensor: torch.Tensor, splits: list[int], ranks: int) -> list[torch.Tensor]:
    """A run of rows for each rank; equal ones if there are no `splits`."""
    _all_quantized([tensor])
    rows = len(tensor)
    splits = splits or [rows // ranks] * ranks
    if len(splits) != ranks or sum(splits) != rows:
        raise ValueError(f"the splits {splits} do not cut up {rows} rows for {ranks} ranks")
    return list(torch.split(tensor, splits))


def cut_like(whole: torch.Tensor, like: torch.Tensor, ranks: int) -> list[torch.Tensor]:
    """The pieces of `whole`, which joins or stacks a tensor such as `like` from each rank."""
    runs = split_rows(whole, [], ranks)
    if whole.shape == (ranks, *like.shape):
        runs = [each[0] for each in runs]
    return with_blocks_of(like, runs)


def with_blocks_of(like: torch.Tensor, outputs: list[torch.Tensor]) -> list[torch.Tensor]:
    """Renames equal blocks: one scale for all of a piece is one for so many rows of the whole."""
    model, *pieces = _all_quantized([like, *outputs])
    _check_own_blocks(pieces)
    if all(_clip(each.block, each.shape) == _clip(model.block, each.shape) for each in pieces):
        return [derive(each, torch.detach, block=model.block) for each in pieces]
    return outputs


def _all_quantized(tensors: Sequence[torch.Tensor]) -> list[QuantizedTensor]:
    quantized = [each for each in tensors if isinstance(each, QuantizedTensor)]
    if len(quantized) < len(tensors):
        raise TypeError("either all tensors are QuantizedTensors, or none is")
    return quantized


def _check_own_blocks(outputs: list[QuantizedTensor]) -> None:
    if any(each.shares_blocks for each in outputs):
        raise ValueError(
            "what one rank sends would fill only part of a block of the output, whose scale serves"
            " other elements too"
        )


def _clip(block: Sequence[int], shape: Sequence[int]) -> tuple[int, list[int]]:
    pairs = zip(block, shape, strict=False)
    return len(block), [extent if size == WHOLE else min(size, extent) for size, extent in pairs]


def _describe(x: QuantizedTensor) -> str:
    """All that gives the bytes their meaning, but the number of rows."""
    text = f"{x.format} with rows of {list(x.shape[1:])}, blocks of {x.block}"
    text += f", scales of {x.scale.dtype}" + ", zero points" * (x.zero_point is not None)
    text += f", packed along {x.packed_dim}" * (x.packed_dim is not None)
    return text + " with a half-filled last byte" * (x.packed_dim == 0 and len(x) % 2)
