"""Imports one call of an op that has a rule, with no trace."""

from collections.abc import Container, Sequence
from typing import Any

import torch

from .builder import Builder
from .function import Port, write_function
from .ops import find_rule
from .syntax import string


def import_operator(op: Any, args: Sequence[Any], weights: Container[int]) -> str:
    """The tensors among `args` are the inputs, in order, but for those at the indices `weights`."""
    b, rule = Builder(), find_rule(op)
    assert rule
    operands: list[Any] = list(args)
    ports: list[Port] = []
    for index, (argument, declared) in enumerate(zip(args, op._schema.arguments, strict=True)):
        if isinstance(argument, torch.Tensor):
            operands[index] = b.argument(argument.shape, argument.dtype)
            role = "param" if index in weights else "input"
            ports.append((operands[index], f"fp8.{role} = {string(declared.name)}"))
    result = rule(b, *operands)
    values = result if isinstance(result, list) else [result]
    results = [(value, f'fp8.output = "out{index}"') for index, value in enumerate(values)]
    return write_function(ports, results, b.finish(values)[0], b.place)
