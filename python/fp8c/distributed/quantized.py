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
    (model,) = _all_quantized([like])
    runs = split_rows(whole, [], ranks)
    if whole.shape == (ranks, *like.shape):
        runs = [each[0] for each in runs]
    pieces = _all_quantized(runs)
    _check_own_blocks(pieces)
    # One scale for all of `like` is one for so many rows of the whole.
    if _block_extents(pieces[0]) == _block_extents(model):
        return [derive(each, torch.detach, block=model.block) for each in pieces]
    return runs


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


def _block_extents(x: QuantizedTensor) -> list[int]:
    pairs = zip(x.block, x.shape, strict=True)
    return [extent if size == WHOLE else min(size, extent) for size, extent in pairs]


def _describe(x: QuantizedTensor) -> str:
    """All that gives the bytes their meaning, but the number of rows."""
    text = f"{x.format} with rows of {list(x.shape[1:])}, blocks of {x.block}"
    text += f", scales of {x.scale.dtype}" + ", zero points" * (x.zero_point is not None)
    return text + f", packed along {x.packed_dim}" * (x.packed_dim is not None)
