"""What each of four processes checks of `Trainer` under torchrun."""

import math
import sys

import pytest
import torch
import torch.distributed as dist
from models import MLP
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from training import Twins, adamw, batch, flat, sgd, squared_error

import fp8c


def whole_batch(rank):
    """However the replicas divide it, the step is that of one process with all of it."""
    torch.manual_seed(0)
    tp_slowest = init_device_mesh("cpu", (2, 2), mesh_dim_names=("tp", "dp"))
    twins = Twins(MLP(), adamw, mesh=tp_slowest, clip_grad_norm=0.1, timeout=120)
    trainer = twins.trainer
    assert (trainer.dp_rank, trainer.dp_size) == (rank % 2, 2)

    def parts(tensors, rows):
        return [each.split(rows)[trainer.dp_rank] for each in tensors]

    for rows in [4, 4], [1, 7], [8, 0], [4, 4]:
        tensors = batch()
        twins.step(*tensors, parts=parts(tensors, rows))

    x, target = parts(batch(), 4)
    trainer.step(x, target * (math.nan if trainer.dp_rank else 1))
    assert (trainer.step_count, trainer.skipped) == (4, 1)
    with pytest.raises(ValueError, match="ranks 0 and 2 make different calls"):
        trainer.step(x[:, : 16 - trainer.dp_rank], target)
    twins.check_weights()
    trainer.update_module()
    assert torch.equal(flat(twins.module.state_dict()), flat(trainer.state_dict()))


def microbatches_and_dropout(rank):
    def loss_fn(module, x, target):
        return squared_error(module, x, target), module(x)

    torch.manual_seed(0)
    twins, (x, target) = Twins(MLP(), sgd, microbatches=2, timeout=120), batch()
    twins.step(x, target, parts=[x.chunk(4)[rank], target.chunk(4)[rank]])
    twins.check_weights()

    module = nn.Sequential(MLP(), nn.Dropout(0.5))
    trainer = fp8c.Trainer(module, sgd(module), loss_fn, mesh={"tp": 4}, timeout=120)
    torch.manual_seed(rank)
    _, y = trainer.step(x, target)
    everyone = [torch.empty_like(y) for _ in range(4)]
    dist.all_gather(everyone, y)
    assert (y == 0).any() and all(torch.equal(each, y) for each in everyone)


def what_is_no_batch(rank):
    def loss_fn(module, x, row, gain):
        return gain * (module(x).square().mean() + module(row).sum())

    torch.manual_seed(rank)
    with pytest.raises(ValueError, match="'up.weight' differs between ranks 0 and 1"):
        Twins(MLP(), sgd)
    torch.manual_seed(0)
    twins, (x, rows), one = Twins(MLP(), sgd, loss_fn, timeout=120), batch(), torch.tensor(1.0)
    twins.step(x, rows[:1], one, parts=[x.chunk(4)[rank], rows[:1], one])
    twins.step(x, rows[:4], one, parts=[x.chunk(4)[rank], rows[rank][None], one])
    with pytest.raises(ValueError, match="argument 2 is a scalar that differs"):
        twins.trainer.step(x.chunk(4)[rank], rows[:1], one * rank)


def resuming(rank, path):
    def parts(tensors):
        return [each.chunk(4)[rank] for each in tensors]

    torch.manual_seed(0)
    twins = Twins(MLP(), sgd, microbatches=2, timeout=120)
    for _ in range(2):
        tensors = batch()
        twins.step(*tensors, parts=parts(tensors))
        twins.trainer.save(path, extra={"rank": rank})
        twins.trainer = Twins(MLP(), sgd, microbatches=2, timeout=120).trainer
        assert twins.trainer.load(path) == {"rank": rank}
    twins.check_weights()


def one_stale_module(rank, path):
    torch.manual_seed(0)
    twins, tensors = Twins(MLP(), sgd, microbatches=2, timeout=120), batch()
    trainer, parts = twins.trainer, [each.chunk(4)[rank] for each in tensors]
    twins.step(*tensors, parts=parts)
    if rank == 2:
        with torch.no_grad():
            twins.module.up.weight.mul_(2)
    message = "'up.weight' was changed" if rank == 2 else "changed in the module of process 2"
    for call in lambda: trainer.save(path), trainer.state_dict, lambda: trainer.step(*parts):
        with pytest.raises(RuntimeError, match=message):
            call()
    trainer.update_module()
    twins.step(*tensors, parts=parts)
    twins.check_weights()


def equal_weights_of_any_kind(rank):
    def make(value):
        module = nn.Linear(16, 1)
        module.weight.data.fill_(value)
        module.bias = nn.Parameter(torch.ones(1, 16)[:, 0])
        fp8c.quantize_(module, "int8_weight")
        return fp8c.Trainer(module, torch.optim.SGD([module.bias]), squared_error)

    make(1)
    with pytest.raises(ValueError, match="'weight.scale' differs between ranks 0 and 1"):
        make(2**rank)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    whole_batch(dist.get_rank())
    microbatches_and_dropout(dist.get_rank())
    what_is_no_batch(dist.get_rank())
    resuming(dist.get_rank(), sys.argv[1])
    one_stale_module(dist.get_rank(), sys.argv[1])
    equal_weights_of_any_kind(dist.get_rank())
    dist.barrier()
    dist.destroy_process_group()
    print("all checked")
