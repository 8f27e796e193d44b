"""What each of four processes checks under torchrun. The argument is a tiny Llama's folder."""

import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import transformers
from collectives_as_a_rank import check_collectives
from models import MLP, decibels, token_ids
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from training_as_a_rank import check_training

import fp8c
from fp8c._fingerprint import Fingerprint


def same_weights(make):
    torch.manual_seed(0)
    return make()


def check(module, replica, **options):
    """Replicas differ in their values, their shapes and their number of calls."""
    compiled = fp8c.compile(module, recipe="none", fsdp=False, timeout=120, **options)
    torch.manual_seed(replica)
    for rows in [3, 4, 3][replica % 2 :]:
        x = torch.randn(rows, 16)
        assert decibels(compiled(x), module(x)) > 100
    return compiled


def meshes(rank):
    module = same_weights(MLP)
    assert check(module, rank // 2, mesh={"dp": 2, "tp": 2}).report()["mesh"] == {"tp": 2}
    assert check(module, rank).report()["collectives"] == []
    check(module, rank // 2, mesh=init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp")))
    tp_slowest = init_device_mesh("cpu", (2, 2), mesh_dim_names=("tp", "dp"))
    check(module, rank % 2, mesh=tp_slowest)
    compiled = check(module, rank % 2, mesh=tp_slowest["tp"])

    module.load_state_dict(MLP().state_dict())
    x = torch.randn(3, 16)
    assert decibels(compiled(x), module(x)) > 100


def refusals(rank):
    with pytest.raises(ValueError, match="mesh has 2 ranks, but torch.distributed has 4"):
        fp8c.compile(MLP(), mesh={"tp": 2})
    with pytest.raises(ValueError, match="global_scales"):
        fp8c.compile(MLP().to("meta"), weights=sys.argv[1], global_scales=True)
    with pytest.raises(ValueError, match="mesh_dim_names"):
        fp8c.compile(MLP(), mesh=DeviceMesh("cpu", [0, 1, 2, 3]))
    compiled = fp8c.compile(MLP(), recipe="none", mesh={"dp": 2, "tp": 2}, fsdp=False, timeout=120)
    with pytest.raises(RuntimeError, match="program"):
        compiled(torch.ones(3 + rank % 2, 16))
    assert compiled(torch.ones(3, 16)).shape == (3, 16)


def llama_from_a_folder(rank, folder):
    with torch.device("meta"):
        config = transformers.AutoConfig.from_pretrained(folder)
        empty = transformers.AutoModelForCausalLM.from_config(config).eval()
    compiled = fp8c.compile(
        empty, recipe="none", mesh={"dp": 2, "tp": 2}, weights=folder, device="cpu", timeout=120
    )
    torch.manual_seed(rank // 2)
    ids = token_ids(2, 6)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    actual, expected = compiled(ids, labels=ids), model(ids, labels=ids)
    assert decibels(actual.logits, expected.logits) > 80
    assert decibels(actual.loss, expected.loss) > 80

    # Every process must find the same entries in the cache, whatever its hash seed.
    digests = [None] * dist.get_world_size()
    dist.all_gather_object(digests, Fingerprint(model).hexdigest())
    assert len(set(digests)) == 1

    whole = sum(each.nbytes for each in model.parameters())
    assert 0.4 * whole < compiled._programs._session.memory()["loaded"] < 0.6 * whole
    with pytest.raises(IndexError):
        compiled(ids + config.vocab_size, labels=ids)


def exporting(folder):
    """The first process writes, and all hear of its failures, before the first weight or later."""
    model, path = transformers.AutoModelForCausalLM.from_pretrained(folder), Path(folder, "export")
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    options = {"recipe": "none", "mesh": {"dp": 2, "pp": 2}, "timeout": 120}
    trainer = fp8c.Trainer(model, optimizer, lambda m, ids: m(ids, labels=ids).loss, **options)
    trainer.step(torch.arange(12).view(2, 6))
    trainer.export_hf(path)
    with pytest.raises(RuntimeError, match="Use row scales"):
        trainer.export_hf(path, recipe="blockwise")
    expected = trainer.state_dict()
    trainer.update_module()
    with torch.no_grad():
        model.model.layers[0].mlp.up_proj.weight[0, 0] = torch.nan
    with pytest.raises(RuntimeError, match="up_proj.weight': it holds NaN"):
        trainer.export_hf(path, recipe="fp8_weight")
    exported = transformers.AutoModelForCausalLM.from_pretrained(path).state_dict()
    torch.testing.assert_close(exported, dict(expected), rtol=0, atol=0)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    meshes(dist.get_rank())
    refusals(dist.get_rank())
    llama_from_a_folder(dist.get_rank(), sys.argv[1])
    exporting(sys.argv[1])
    check_training(dist.get_rank())
    check_collectives(dist.get_rank(), dist.get_world_size())
    dist.barrier()
    dist.destroy_process_group()
    print("all checked")
