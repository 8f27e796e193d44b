"""Tells tensors apart without keeping or sending them."""

import zlib

import torch


def checksum(tensor: torch.Tensor) -> int:
    data = tensor.detach().to("cpu").contiguous().flatten().view(torch.uint8)
    return zlib.crc32(data.numpy().data)
