"""Lets a DTensor gather its quantized shards, as it may choose to before a product."""

from typing import Any

import torch
import torch.distributed._functional_collectives  # It defines the ops.
from torch._C._distributed_c10d import _resolve_process_group

from .distributed import all_gather_into_tensor
from .quantized.formats import WHOLE, codes_shape, scales_shape
from .quantized.tensor import QuantizedTensor, derive, implements, unsupported

_functional = torch.ops._c10d_functional


@implements(_functional.all_gather_into_tensor.default)
def _gather(x: QuantizedTensor, ranks: int, group: Any) -> QuantizedTensor:
    """By our own collective, whose ranks first check that their blocks agree."""
    if type(x.qdata) is not torch.Tensor:
        raise unsupported("a gather under torch.compile")
    rows = len(x)
    shape = [ranks * rows, *x.shape[1:]]
    block = [rows if x.block[0] == WHOLE else min(rows, x.block[0]), *x.block[1:]]
    whole = derive(
        x,
        lambda part: part.new_empty(scales_shape(shape, block)),
        qdata=x.qdata.new_empty(codes_shape(shape, x.packed_dim)),
        shape=shape,
        block=block,
        strides=None,
    )
    resolve: Any = _resolve_process_group
    all_gather_into_tensor(whole, x, resolve(group) if isinstance(group, str) else group)
    return whole


# Older versions of PyTorch lack the second.
_WAITS = [getattr(_functional, name, None) for name in ("wait_tensor", "_wrap_tensor_autograd")]


@implements(*(each.default for each in _WAITS if each))
def _wait(x: QuantizedTensor) -> QuantizedTensor:
    """The gather is complete already."""
    return derive(x, torch.detach)
