"""What each of four processes checks of a pipeline under torchrun."""

import json
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from models import MLP, decibels, tiny, token_ids
from torch.distributed.device_mesh import init_device_mesh
from training import Twins, adamw, batch, squared_error

import fp8c


def training(rank):
    torch.manual_seed(0)
    pp_fastest = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "pp"))
    twins = Twins(MLP(), adamw, mesh=pp_fastest, microbatches=2, clip_grad_norm=0.1, timeout=120)
    trainer = twins.trainer
    assert (trainer.dp_rank, trainer.dp_size) == (rank // 2, 2)
    for rows in [4, 4], [1, 7]:
        tensors = batch()
        parts = [each.split(rows)[trainer.dp_rank] for each in tensors]
        twins.step(*tensors, parts=parts)
    expected = squared_error(twins.twin, *tensors).item()
    assert trainer.evaluate(*parts).item() == pytest.approx(expected, rel=1e-4)
    assert (trainer.step_count, trainer.skipped) == (2, 0)
    twins.check_weights()


def inference(rank):
    """Every stage gets its replica's outputs."""
    torch.manual_seed(0)
    module = MLP()
    compiled = fp8c.compile(module, recipe="none", mesh={"dp": 2, "pp": 2}, timeout=120)
    torch.manual_seed(rank % 2)
    x = torch.randn(3 + rank % 2, 16)
    assert decibels(y := compiled(x), module(x)) > 100
    with pytest.raises(RuntimeError, match="Train it with fp8c.Trainer"):
        y.sum().backward()

    torch.manual_seed(0)
    model, ids = tiny("llama"), token_ids(1, 4)
    options = {"recipe": "none", "mesh": {"tp": 2, "pp": 2}, "timeout": 120}
    expected = model.generate(ids, max_new_tokens=4)
    assert torch.equal(fp8c.generate(model, ids, max_new_tokens=4, **options), expected)


def tracing(rank, path):
    """Each replica generates in a session of its own, whose ranks are 0 and 1."""
    torch.manual_seed(0)
    options = {"recipe": "none", "mesh": {"dp": 2, "pp": 2}, "timeout": 120}
    with fp8c.trace(path):
        fp8c.generate(tiny("llama"), token_ids(1, 4), max_new_tokens=2, **options)
    if rank == 0:
        events = json.loads(path.read_text())["traceEvents"]
        assert {each["pid"] for each in events if each.get("cat") == "call"} == {0, 1, 2, 3}
        assert {each["pid"] for each in events if each["name"] == "matmul lm_head"} == {2, 3}


if __name__ == "__main__":
    dist.init_process_group("gloo")
    training(dist.get_rank())
    inference(dist.get_rank())
    tracing(dist.get_rank(), Path(sys.argv[1]))
    dist.barrier()
    dist.destroy_process_group()
    print("all checked")
