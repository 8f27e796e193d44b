"""Runs many small functions as one program, and compares each with PyTorch."""

import inspect

import torch

import fp8c
from fp8c.importer import import_module


class Function(torch.nn.Module):
    """A module that calls `function(self, ...)`, with the given attributes."""

    def __init__(self, function, **attributes):
        super().__init__()
        self.function = function
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def mlir_of(function, *args, **attributes):
    return import_module(Function(function, **attributes).eval(), args).mlir


def check_cases(cases, tensors, target="cpu", **options):
    """Each case takes the `tensors` that its parameters name."""

    def run_all(_, **tensors):
        return [
            case(*(tensors[name] for name in inspect.signature(case).parameters)) for case in cases
        ]

    module = Function(run_all)
    actual = fp8c.compile(module, recipe="none", target=target, **options)(**tensors)
    failures = []
    for case, ours, theirs in zip(cases, actual, module(**tensors), strict=True):
        try:
            torch.testing.assert_close(ours, theirs, equal_nan=True)
        except AssertionError as error:
            failures.append(f"{inspect.getsource(case).strip()}\n{error}")
    assert not failures, "\n\n".join(failures)
