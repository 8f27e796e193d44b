"""What each of four processes checks of quantized weights under torchrun."""

import pytest
import torch
import torch.distributed as dist
from models import MLP, decibels
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor

import fp8c


def keep_slice(layer, mesh, dim):
    mine = layer.weight.chunk(mesh.size(), dim)[mesh.get_local_rank()]
    layer.weight = nn.Parameter(DTensor.from_local(mine, mesh, [Shard(dim)]), requires_grad=False)
    assert type(layer.weight.to_local()) is fp8c.QuantizedTensor


def slices_as_local_shards(mesh, dtype):
    torch.manual_seed(0)
    pair = nn.Sequential(nn.Linear(1024, 2048, False), nn.Linear(2048, 1024, False)).to(dtype)
    x = (100 * torch.randn(128, 1024)).to(dtype)
    expected = x.float() @ pair[0].weight.float().T @ pair[1].weight.float().T
    fp8c.quantize_(pair, "int8_weight")
    for dim, layer in enumerate(pair):
        keep_slice(layer, mesh, dim)
    x = DTensor.from_local(x, mesh, [Replicate()])
    torch.compiler.reset()
    for model in pair, torch.compile(pair, backend="aot_eager", fullgraph=True):
        y = model(x).full_tensor()
        assert y.dtype == dtype and decibels(y, expected) > 40


def shards_are_gathered(mesh):
    for recipe in "int8_weight", "int4_weight":
        torch.manual_seed(0)
        pair = nn.Sequential(nn.Linear(64, 128), nn.Linear(128, 64))
        fp8c.quantize_(pair, recipe)
        x, wholes = torch.randn(512, 64), [layer.weight.dequantize() for layer in pair]
        expected = pair(x)
        for dim, (layer, placement) in enumerate(zip(pair, [Shard(0), Replicate()], strict=True)):
            keep_slice(layer, mesh, dim)
            layer.bias = nn.Parameter(distribute_tensor(layer.bias, mesh, [placement]))
            assert layer.weight.full_tensor().dequantize().equal(wholes[dim])
        with torch.inference_mode():
            y = pair(distribute_tensor(x, mesh, [Shard(0)]))
            assert decibels(y.full_tensor(), expected) > 120


def compiled_over_processes(rank):
    torch.manual_seed(0)
    module = MLP(48)
    fp8c.quantize_(module, "int4_weight")
    torch.manual_seed(rank // 2)
    x = torch.randn(3, 48)
    expected = module(x)
    compiled = fp8c.compile(module, mesh={"dp": 2, "tp": 2}, timeout=120)
    assert decibels(compiled(x), expected) > 100
    with pytest.raises(TypeError, match="quantize the whole tensor"):
        fp8c.quantize(module.up.bias)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    with torch.no_grad():
        for tp in 1, 2, 4:
            whole = init_device_mesh("cpu", (4 // tp, tp), mesh_dim_names=("dp", "tp"))
            for each in torch.float32, torch.bfloat16, torch.float16:
                slices_as_local_shards(whole["tp"], each)
        shards_are_gathered(whole["tp"])
        compiled_over_processes(dist.get_rank())
    dist.barrier()
    dist.destroy_process_group()
    print("all checked")
