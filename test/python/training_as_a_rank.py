"""What each of four processes checks about `backward()` under torchrun."""

import copy

import pytest
import torch
import torch.distributed as dist
from models import FFN, MLP, decibels, gradients, tiny, token_ids
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard
from torchao.float8 import Float8LinearConfig, convert_to_float8_training

import fp8c

PATIENCE = {"timeout": 120}


def seeded(make):
    torch.manual_seed(0)
    return make()


def average(tensor, replicas, dtype=torch.float32):
    """Gathered, summed in rank order in `dtype`, and divided."""
    parts = [torch.empty_like(tensor, dtype=dtype) for _ in range(replicas.size())]
    dist.all_gather(parts, tensor.to(dtype), replicas.get_group())
    return sum(parts[1:], parts[0]).float() / len(parts)


def train(module, run, replica, shapes, settle=None):
    """Ten steps, and their losses. `settle` makes the gradients ready for the optimizer."""
    optimizer, losses = torch.optim.Adam(module.parameters(), 0.01), []
    torch.manual_seed(100 + replica)
    for step in range(10):
        optimizer.zero_grad(set_to_none=step % 2 == 0)
        loss = run(torch.randn(shapes[step % len(shapes)])).float().square().sum()
        loss.backward()
        if settle:
            settle()
        optimizer.step()
        losses.append(loss.item())
    return losses


def train_replicated(masters, copied, run, replicas, shapes, reduce_dtype=torch.float32):
    """`run` computes with `copied`: `masters` itself, or a narrower copy."""
    pairs = list(zip(masters.parameters(), copied.parameters(), strict=True))

    def refreshed(x):
        for master, weight in pairs:
            weight.detach().copy_(master)
        return run(x.to(weight.dtype))

    def settle():
        for master, weight in pairs:
            if weight.requires_grad:
                own, weight.grad = weight.grad, None
                master.grad = average(own, replicas, reduce_dtype)

    return train(masters, refreshed, replicas.get_local_rank(), shapes, settle)


def whole(module, **options):
    return fp8c.compile(module, **options, **PATIENCE).train()


def by_blocks(module, **options):
    for index, block in enumerate(module):
        module[index] = whole(block, **options)
    return module


def same_as_replicated(mesh, make, shapes, wrap=whole, fsdp=True, narrow=None, **options):
    """`narrow` is the `reduce_dtype` of bf16 mixed precision. Returns the losses."""
    module, masters, replicas = seeded(make), seeded(make), mesh["dp"]
    mixed = {"param_dtype": torch.bfloat16, "reduce_dtype": narrow} if narrow else {}
    run = wrap(module, mesh=mesh, fsdp=fsdp, **mixed, **options)
    for ours, master in zip(module.parameters(), masters.parameters(), strict=True):
        assert ours.requires_grad == master.requires_grad and isinstance(ours, DTensor) == fsdp
        assert not fsdp or ours.placements == (Shard(0),)
    losses = train(module, run, replicas.get_local_rank(), shapes)

    copied = copy.deepcopy(masters).bfloat16() if narrow else masters
    alone = wrap(copied, mesh=mesh["tp"], **options)
    expected = train_replicated(masters, copied, alone, replicas, shapes, narrow or torch.float32)
    assert losses == expected, (losses, expected)
    for ours, master in zip(module.parameters(), masters.parameters(), strict=True):
        assert torch.equal(ours.full_tensor() if fsdp else ours, master)
    return losses


def partly_frozen():
    """Four replicas split 18 rows unevenly."""
    blocks = nn.Sequential(MLP(18), MLP(18), MLP(18))
    blocks[0].up.requires_grad_(False)
    blocks[1].requires_grad_(False)
    return blocks


def ten_steps(flat, square):
    shapes = [(16, 32)]
    for mesh in flat, square:
        losses = same_as_replicated(mesh, FFN, shapes)
        peer = convert_to_float8_training(seeded(FFN), config=Float8LinearConfig(emulate=True))
        expected = train_replicated(peer, peer, peer, mesh["dp"], shapes)
        assert losses == pytest.approx(expected, rel=5e-3)
    same_as_replicated(flat, FFN, shapes, fsdp=False)
    same_as_replicated(flat, FFN, shapes, narrow=torch.float32)
    same_as_replicated(square, FFN, shapes, narrow=torch.bfloat16, recipe="rowwise")

    # Replicas meet a new shape at different steps.
    rows = [[3], [3, 5], [5, 5, 3], [5]][dist.get_rank()]
    same_as_replicated(flat, partly_frozen, [(each, 18) for each in rows], by_blocks)


def llama(rank):
    """Tied weights, batches of two shapes, a deferred backward pass, and evaluation."""
    torch.manual_seed(0)
    model = tiny("llama", num_hidden_layers=1, tie_word_embeddings=True)
    eager, batches = copy.deepcopy(model), [token_ids(2, 6), token_ids(1, 6)]
    compiled = fp8c.compile(model, recipe="none", mesh={"dp": 2, "tp": 2}, **PATIENCE)
    assert model.lm_head.weight is model.model.embed_tokens.weight
    ids = batches[rank // 2]
    compiled(ids, labels=ids).loss.backward()
    (sum(eager(each, labels=each).loss for each in batches) / 2).backward()
    assert decibels(gradients(model), gradients(eager)) > 80
    norms = [nn.utils.clip_grad_norm_(each.parameters(), 0.1) for each in (model, eager)]
    assert decibels(norms[0].full_tensor(), norms[1]) > 80
    for each in model, eager:
        torch.optim.SGD(each.parameters(), 1).step()
    with torch.no_grad():
        assert decibels(compiled(ids, labels=ids).logits, eager(ids).logits) > 80
    with pytest.raises(TypeError, match="DTensor.*fsdp=False"):
        fp8c.generate(compiled, ids, max_new_tokens=1)


class Scaled(nn.Module):
    """A block, a parameter without dimensions, a buffer, and one with fewer rows than replicas."""

    def __init__(self):
        super().__init__()
        self.block, self.head = MLP(), nn.Linear(16, 1)
        self.scale = nn.Parameter(torch.tensor(0.5))
        self.register_buffer("shift", torch.randn(16))

    def forward(self, x):
        return self.head(self.block(x * self.scale + self.shift))


def nested(rank):
    module, eager, inputs = seeded(Scaled), seeded(Scaled), torch.randn(4, 3, 16)
    module.block = whole(module.block, recipe="none")
    compiled, x = whole(module, recipe="none"), inputs[rank].clone().requires_grad_()
    compiled(x).sum().backward()
    eager(inputs.requires_grad_()).sum().backward()
    assert decibels(4 * gradients(module), gradients(eager)) > 100
    assert decibels(x.grad, inputs.grad[rank]) > 100

    module.block(x)
    with pytest.raises(RuntimeError, match="processes are at different calls"):
        (compiled if rank else module.block)(x)
    dist.barrier()
    assert decibels(compiled(x), eager(x)) > 100


class Positioned(MLP):
    def __init__(self):
        super().__init__()
        self.positions = nn.Parameter(torch.randn(1, 8, 16))

    def forward(self, x):
        return super().forward(x + self.positions[:, : x.shape[1]])


def ragged(rank):
    """Replicas read different lengths of a table, and one has no rows."""
    for fsdp in True, False:
        module, eager = seeded(Positioned), seeded(Positioned)
        batches = [torch.randn(*shape, 16) for shape in [(2, 3), (0, 3), (1, 7), (2, 8)]]
        whole(module, recipe="none", fsdp=fsdp)(batches[rank]).sum().backward()
        sum(eager(each).sum() for each in batches).backward()
        assert decibels(4 * gradients(module), gradients(eager)) > 100


def dropout(square):
    """Every process has another seed, but a replica's ranks drop the same elements."""
    compiled, x = whole(nn.Dropout(), mesh=square), torch.ones(8, 64, requires_grad=True)
    torch.manual_seed(dist.get_rank())
    y = compiled(x)
    y.sum().backward()
    found = [torch.empty_like(y) for _ in range(4)]
    dist.all_gather(found, y.detach())
    assert torch.equal(x.grad, y) and torch.equal(found[0], found[1])
    assert not torch.equal(found[0], found[2])


def check_training(rank):
    flat, square = (
        init_device_mesh("cpu", shape, mesh_dim_names=("dp", "tp")) for shape in ((4, 1), (2, 2))
    )
    ten_steps(flat, square)
    llama(rank)
    ragged(rank)
    dropout(square)
    nested(rank)
