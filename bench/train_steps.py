"""The training steps that train.py and gpu_train.py time: models with their loss, and peers."""

import dataclasses
from collections.abc import Callable

import torch
from torch import Tensor, nn

LEARNING_RATE = 1e-4

Step = Callable[[], Tensor]


class Regression(nn.Module):
    """A SwiGLU block's mean squared error."""

    def __init__(self, dim: int, hidden: int) -> None:
        super().__init__()
        self.w1 = nn.Linear(dim, hidden, bias=False)
        self.w2 = nn.Linear(dim, hidden, bias=False)
        self.out_proj = nn.Linear(hidden, dim, bias=False)

    def forward(self, x: Tensor, target: Tensor) -> Tensor:
        y: Tensor = self.out_proj(nn.functional.silu(self.w1(x)) * self.w2(x))
        return (y.float() - target.float()).square().mean()


class NextToken(nn.Module):
    """A causal language model's cross entropy."""

    def __init__(self, lm: nn.Module) -> None:
        super().__init__()
        self.lm = lm

    def forward(self, ids: Tensor) -> Tensor:
        loss: Tensor = self.lm(ids, labels=ids, use_cache=False).loss
        return loss


def to_torchao(model: nn.Module, recipe: str = "tensorwise", *, emulate: bool) -> None:
    """Every linear layer, the head included, becomes float8."""
    # Imported late, so that a torchao that does not suit this PyTorch loses only its own rows.
    from torchao.float8 import Float8LinearConfig, convert_to_float8_training

    config = dataclasses.replace(Float8LinearConfig.from_recipe_name(recipe), emulate=emulate)
    convert_to_float8_training(model, config=config)


def torch_step(model: nn.Module, batch: list[Tensor], *, in_bf16: bool = False) -> Step:
    """With PyTorch's fastest AdamW, on f32 weights."""
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, fused=True)

    def step() -> Tensor:
        optimizer.zero_grad()
        with torch.autocast(batch[0].device.type, torch.bfloat16, enabled=in_bf16):
            loss: Tensor = model(*batch)
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        return loss.detach()

    return step
