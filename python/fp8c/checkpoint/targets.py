"""The tensors that a load fills. Those that the runtime cannot write directly have stand-ins."""

import math
import warnings
from collections.abc import Mapping, Sequence

import torch

from ..quantized import programs
from ..quantized.formats import WHOLE, scales_shape
from ..quantized.tensor import QuantizedTensor, derive, parts_of
from .reading import Reader
from .shards import Held, Shard, dense, describe, finish_work, shards_of


class Targets:
    def __init__(self, tensors: Mapping[str, Held], reader: Reader, *, strict: bool) -> None:
        self._wholes = [each for each in tensors.values() if isinstance(each, torch.Tensor)]
        self._filled: list[tuple[str, Shard, torch.Tensor]] = []
        for name, held in tensors.items():
            if name in reader.tensors:
                block = reader.tensors[name].block
                shards = shards_of(name, held, 0)
                self._filled += [(name, each, _stand_in(name, each, block)) for each in shards]
            elif strict:
                raise reader.lacks("tensor", name)
        self.shards = [describe(*each) for each in self._filled]
        finish_work(tensor for *_, tensor in self._filled)

    def commit(self) -> None:
        """After the runtime has filled `shards`."""
        refined = []
        for name, place, filled in self._filled:
            target = place.tensor
            if not isinstance(target, QuantizedTensor):
                _write(target, filled)
                continue
            assert isinstance(filled, QuantizedTensor)
            if (alike := _with_blocks(filled, target.block)) is None:
                refined.append(f"'{name}' has blocks of {filled.block} in place of {target.block}")
                target.data = filled
            else:
                for key, part in parts_of(target).items():
                    _write(part, getattr(alike, key))
                programs.forget(target.qdata)
            torch.autograd.graph.increment_version(target)
        torch.autograd.graph.increment_version(self._wholes)
        if refined:
            warnings.warn(
                f"the checkpoint has more scales than {len(refined)} of the tensors to fill. To"
                " keep their values, they now have smaller blocks, in memory of their own:"
                f" {refined[0]}",
                stacklevel=4,
            )


def _write(target: torch.Tensor, filled: torch.Tensor) -> None:
    """PyTorch must count the write, since compiled modules look for it."""
    if (target.data_ptr(), target.is_neg()) == (filled.data_ptr(), False):
        torch.autograd.graph.increment_version(target)
    else:
        with torch.inference_mode(target.is_inference()):
            target.detach().copy_(filled)


def _stand_in(name: str, place: Shard, saved_block: Sequence[int] | None) -> torch.Tensor:
    target = place.tensor
    parts = parts_of(target).values() if isinstance(target, QuantizedTensor) else [target]
    if any(torch._debug_has_internal_overlap(each) == 1 for each in parts):
        raise ValueError(f"'{name}' is expanded, so its elements share memory; clone it first")
    if not isinstance(target, QuantizedTensor):
        return dense(target)
    if target.shares_blocks:
        raise ValueError(
            f"'{name}' is a slice that cuts a block, so loading it would change the rest of the"
            " block; clone it first"
        )
    if saved_block is None or len(saved_block) != target.dim():
        return dense(target)  # The runtime says what is wrong.
    block = tuple(map(_common_block, target.block, saved_block, place.offsets, target.shape))
    if block == target.block:
        return dense(target)
    scales = scales_shape(target.shape, block)
    codes = target.qdata.new_empty(target.qdata.shape)
    return derive(target, lambda x: x.new_empty(scales), qdata=codes, block=block, strides=None)


def _common_block(own: int, saved: int, start: int, extent: int) -> int:
    """Along one dimension, a part of `own` that never crosses a multiple of `saved`."""
    if saved == WHOLE or not extent or start // saved == (start + extent - 1) // saved:
        return own
    return math.gcd(saved, start, 0 if own == WHOLE or own >= extent else own)


def _with_blocks(fine: QuantizedTensor, block: tuple[int, ...]) -> QuantizedTensor | None:
    """The same values in larger blocks, if the scales within each are equal."""
    if fine.block == block:
        return fine
    steps = [
        1 if small == large else max(1, count if large == WHOLE else -(-large // small))
        for small, large, count in zip(fine.block, block, fine.scale.shape, strict=True)
    ]
    firsts = tuple(slice(None, None, step) for step in steps)
    coarse = derive(fine, lambda part: part[firsts], qdata=fine.qdata, block=block)
    for key in parts_of(fine).keys() - {"qdata"}:
        actual, expected = _bits(getattr(fine, key)), _bits(getattr(coarse, key))
        for dim, step in enumerate(steps):
            owners = torch.arange(actual.shape[dim], device=actual.device) // step
            expected = expected.index_select(dim, owners)
        if not torch.equal(actual, expected):
            return None
    return coarse


def _bits(scales: torch.Tensor) -> torch.Tensor:
    return scales.view(torch.uint8 if scales.itemsize == 1 else torch.int32)
