"""A run with dropout and a schedule. As a script, it finishes the runs that a folder holds."""

import sys
from pathlib import Path

import torch
from torch import nn

import fp8c


def squared_error(module, x):
    return (module(x) - x).square().mean()


class Run:
    """Its batches come from PyTorch's generator, as its dropout does."""

    def __init__(self, seed, recipe, **options):
        torch.manual_seed(seed)
        layers = nn.Linear(32, 64), nn.ReLU(), nn.Dropout(0.25), nn.Linear(64, 32)
        module = nn.Sequential(*layers)
        optimizer = torch.optim.AdamW(module.parameters(), 0.01)
        self.schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
        self.trainer = fp8c.Trainer(module, optimizer, squared_error, recipe=recipe, **options)
        self.losses = []

    def train(self, steps):
        for _ in range(steps):
            # Shrinking inputs make a history's scale differ from a fresh one.
            self.losses.append(self.trainer.step(torch.randn(32, 32) / (1 + len(self.losses))))
            self.schedule.step()
        return self

    def save(self, path, **options):
        extra = {"schedule": self.schedule.state_dict(), "losses": self.losses}
        return self.trainer.save(path, extra=extra, **options)

    def load(self, path):
        extra = self.trainer.load(path)
        self.schedule.load_state_dict(extra["schedule"])
        self.losses = extra["losses"]
        return self


if __name__ == "__main__":
    torch.set_num_threads(1)
    for path in sorted(Path(sys.argv[1]).iterdir()):
        Run(1, path.name).load(path).train(5).save(path)
