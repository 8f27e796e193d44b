"""The module that is imported: the user's module under its loss function."""

from collections.abc import Callable
from typing import Any

import torch

PREFIX = "module."
"""Of the user's paths in an `Objective`."""


class Objective(torch.nn.Module):
    def __init__(self, module: torch.nn.Module, loss_fn: Callable[..., Any]) -> None:
        super().__init__()
        self.module = module
        self.loss_fn = loss_fn

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        result = self.loss_fn(self.module, *args, **kwargs)
        loss = result[0] if isinstance(result, tuple) and result else result
        if not isinstance(loss, torch.Tensor):
            raise TypeError(
                f"loss_fn must return a loss or (loss, extras), not a {type(loss).__name__}"
            )
        if loss.dim() != 0 or not loss.is_floating_point():
            raise ValueError(
                f"the loss must be a floating-point scalar, not {loss.dtype} of shape"
                f" {list(loss.shape)}"
            )
        return result


class Evaluation(Objective):
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        self.eval()  # The importer puts the module back as it was.
        return super().forward(*args, **kwargs)


def for_evaluation(objective: Any) -> Evaluation:
    return Evaluation(objective.module, objective.loss_fn)
