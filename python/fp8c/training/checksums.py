"""Tells tensors apart without keeping or sending them."""

import zlib

import torch

from .._weights import bytes_of


def checksum(tensor: torch.Tensor) -> int:
    return zlib.crc32(bytes_of(tensor))
