"""What the tests of checkpoints share."""

import json

import torch
from torch.utils._pytree import tree_flatten

import fp8c


def bits(value):
    """Equal only for values of one type, shape and bit pattern."""
    if isinstance(value, fp8c.QuantizedTensor):
        parts = value.qdata, value.scale, value.zero_point
        return value.format, value.dtype, value.shape, *map(bits, parts)
    if isinstance(value, torch.Tensor):
        data = value.detach().cpu().flatten().clone(memory_format=torch.contiguous_format)
        return value.dtype, value.shape, data.view(torch.uint8).numpy().tobytes()
    if isinstance(value, dict | list | tuple):
        leaves, _ = tree_flatten(value if not isinstance(value, dict) else sorted(value.items()))
        return [bits(each) for each in leaves]
    return value


def largest_shard(path):
    return max(path.glob("*.safetensors"), key=lambda file: file.stat().st_size)


def alter(path, name):
    """Flips the last bit of a piece of the tensor `name`, and returns its file."""
    for file in sorted(path.glob("*.safetensors")):
        data = bytearray(file.read_bytes())
        start = 8 + int.from_bytes(data[:8], "little")
        if entry := json.loads(data[8:start]).get(name):
            data[start + entry["data_offsets"][1] - 1] ^= 1
            file.write_bytes(data)
            return file
    raise KeyError(name)
