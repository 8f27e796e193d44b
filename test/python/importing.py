"""Runs many small functions as one program, and compares each with PyTorch."""

import inspect

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_leaves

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


def check_gradients(cases, tensors, target="cpu", tolerance=2e-5, **options):
    """Each case gets floats of its own, and each of its results a random gradient."""
    names = [list(inspect.signature(case).parameters) for case in cases]

    def run_all(_, arguments):
        return [case(*own) for case, own in zip(cases, arguments, strict=True)]

    def differentiate(module):
        arguments = [[tensors[name].clone() for name in own] for own in names]
        for each in tree_leaves(arguments):
            each.requires_grad_(each.is_floating_point())
        results, seeds = [], []
        for index, each in enumerate(tree_leaves(module(arguments))):
            if each.requires_grad:
                results.append(each)
                random = torch.Generator().manual_seed(index)
                seeds.append(torch.randn(each.shape, generator=random).to(each.dtype))
        torch.autograd.backward(results, seeds)
        return [
            [torch.zeros_like(each) if each.grad is None else each.grad for each in own]
            for own in arguments
        ]

    module = Function(run_all)
    actual = differentiate(fp8c.compile(module, recipe="none", target=target, **options))
    # The fused kernel's gradient is wrong in a row that the least finite number masks whole.
    with sdpa_kernel(SDPBackend.MATH):
        expected = differentiate(module)
    failures = []
    for case, ours, theirs in zip(cases, actual, expected, strict=True):
        try:
            torch.testing.assert_close(ours, theirs, equal_nan=True, rtol=tolerance, atol=tolerance)
        except AssertionError as error:
            failures.append(f"{inspect.getsource(case).strip()}\n{error}")
    assert not failures, "\n\n".join(failures)
