"""What each of eight processes checks of checkpoints. They are forked, to import PyTorch once."""

import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from resuming import squared_error
from saving import alter, bits
from torch import nn
from torch.distributed import tensor as dtensor
from torch.distributed.device_mesh import init_device_mesh

import fp8c
from fp8c import checkpoint
from fp8c.checkpoint import Shard

TP, PP = 2, 4
RANKS = TP * PP
MIB = 1 << 20


def everyones(value):
    values = [None] * RANKS
    dist.all_gather_object(values, value)
    return values


def alter_once(path, name):
    dist.barrier()
    return everyones(alter(path, name).name if dist.get_rank() == 0 else None)[0]


def sharded_and_replicated_float8(rank, path):
    def state(value):
        a, b, c = (fp8c.quantize(torch.full([3], value), "e4m3") for _ in range(3))
        return {
            "sharded": Shard(a, [3 * rank], [3 * RANKS]),
            "over tp": Shard(b, [3 * (rank % TP)], [3 * TP], replica=rank // TP),
            "everywhere": Shard(c, [0], [3], replica=rank),
        }

    for parallel, exchange in (True, "broadcast"), (True, "gather_rounds"), (False, None):
        checkpoint.save(state(4.0), path / str(exchange), parallel=parallel)
        checkpoint.load(loaded := state(8.0), path / str(exchange), exchange=exchange)
        assert [each.tensor.dequantize().tolist() for each in loaded.values()] == [[4, 4, 4]] * 3


def replicas_share_the_work(rank, path):
    torch.manual_seed(0)
    state = {str(index): torch.randn(MIB // 4) for index in range(RANKS)}
    assert everyones(checkpoint.save(state, path, parallel=False).written) == [8 * MIB] + [0] * 7
    assert checkpoint.save(state, path).written == MIB
    for exchange, counts in ("broadcast", (1, 7)), ("gather_rounds", (1, 7)), (None, (8, 0)):
        loaded = {name: torch.zeros_like(each) for name, each in state.items()}
        assert checkpoint.load(loaded, path, exchange=exchange) == (
            counts[0] * MIB,
            counts[1] * MIB,
        )
        assert bits(loaded) == bits(state)


def dtensors_and_values(rank, path):
    def split(tensor, *placements):
        return dtensor.distribute_tensor(tensor, mesh, placements, src_data_rank=None)

    torch.manual_seed(0)
    mesh, whole = init_device_mesh("cpu", (PP, TP)), torch.randn(5, 7)
    q = fp8c.quantize(torch.randn(8, 6), "e4m3", block=(1, -1))
    rows = dtensor.DTensor.from_local(
        q[2 * (rank // TP) :][:2], mesh, [dtensor.Shard(0), dtensor.Replicate()]
    )
    state = {"w": split(whole, dtensor.Shard(0), dtensor.Shard(1)), "q": rows, "position": rank}
    checkpoint.save(state, path, background=True).wait()
    assert bits(checkpoint.read(path)) == bits({"w": whole, "q": q})
    w = split(torch.zeros(5, 7), dtensor.Replicate(), dtensor.Shard(0))
    checkpoint.load(loaded := {"w": w, "position": None}, path)
    assert torch.equal(w.full_tensor(), whole) and loaded["position"] == rank

    three = dist.new_group([1, 4, 6])
    if rank in (1, 4, 6):
        start = 2 * dist.get_rank(three)
        part = torch.empty_like(whole[start:][:2])
        checkpoint.load({"w": Shard(part, [start, 0], [5, 7])}, path, group=three)
        assert torch.equal(part, whole[start:][:2])


def one_ranks_error_is_everyones(rank, path):
    state = {"w": Shard(torch.full([4], 1.0), [4 * rank], [4 * RANKS])}
    checkpoint.save(state, path)
    for background in False, True:
        with pytest.raises((TypeError, RuntimeError), match="cannot save f"):
            checkpoint.save(state | {"f": print if rank == 5 else 0}, path, background=background)
    state["w"].tensor.zero_()
    with pytest.raises(RuntimeError, match="no tensor 'more'"):
        checkpoint.load(state | ({"more": torch.ones(1)} if rank == 3 else {}), path)
    file = alter_once(path, "w")
    with pytest.raises(RuntimeError, match=file):
        checkpoint.load(state, path)
    assert not state["w"].tensor.any()


def a_trainer(rank, path):
    def make(seed, mesh):
        torch.manual_seed(seed)
        module = nn.Sequential(*(nn.Linear(16, 16) for _ in range(4)), nn.Dropout(0.25))
        optimizer = torch.optim.AdamW(module.parameters(), 0.01)
        return fp8c.Trainer(module, optimizer, squared_error, recipe="delayed", mesh=mesh)

    def train(trainer, steps, gain=1.0):
        batches = [gain * torch.randn(8, 16) for _ in range(steps)]
        return [trainer.step(x.chunk(trainer.dp_size)[trainer.dp_rank]) for x in batches]

    pipeline = make(0, {"tp": TP, "pp": PP})
    train(pipeline, 2)
    saving = pipeline.save(path / "a", extra={"rank": rank}, background=True)
    expected = bits([train(pipeline, 2), pipeline.state_dict()])
    saving.wait()

    replicas = make(1, {"dp": 4, "tp": 2})
    assert replicas.load(path / "a", exchange="gather_rounds") == {"rank": rank}
    with torch.random.fork_rng([]):
        train(replicas, 1, torch.nan)
    replicas.save(path / "b")
    a, b = (checkpoint.read(path / name) for name in "ab")
    assert bits(b) == bits(a | {"optimizer.skipped": torch.tensor(1)})

    alter_once(path / "a", "3.weight.exp_avg")
    with pytest.raises(RuntimeError, match="'3.weight.exp_avg'"):
        pipeline.load(path / "a")
    assert pipeline.step_count == 4
    pipeline.load(path / "b")
    assert bits([train(pipeline, 2), pipeline.state_dict()]) == expected


CHECKS = [
    sharded_and_replicated_float8,
    replicas_share_the_work,
    dtensors_and_values,
    one_ranks_error_is_everyones,
    a_trainer,
]


def main(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", world_size=RANKS, rank=rank)
    for check in CHECKS:
        check(rank, folder / check.__name__)
    dist.barrier()
    dist.destroy_process_group()
    print("all checked", flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.optim.SGD([torch.ones(1)])  # A first optimizer imports the rest of PyTorch.
    torch.multiprocessing.start_processes(main, (Path(sys.argv[1]),), RANKS, start_method="fork")
