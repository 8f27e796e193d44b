"""Times checkpoints of 2 GiB against plain files and torch.distributed.checkpoint.

.venv/bin/python bench/checkpoint.py [--folder DIR] [--ranks N] [--rounds N]
    [--only sharded|replicated|trainer] [--exchange broadcast|gather_rounds|none] [--no-peers]
"""

import argparse
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from tables import Target, print_table, print_verdicts
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor
from torch.multiprocessing.spawn import spawn

import fp8c

TENSORS, SIDE = 32, 4096
LAYERS = 11
"""Of the trainer's module. With AdamW's two moments, they are 33 such tensors."""
OURS, PLAIN, TORCH = "fp8c", "plain files", "torch.distributed.checkpoint"
OPERATIONS = "save", "load from disk", "load from the page cache"
EXCHANGES = {"broadcast": "broadcast", "gather_rounds": "gather_rounds", "none": None}
FP8_CKPT = Path(__file__).parents[1] / "build" / "bin" / "fp8-ckpt"


class Contender(NamedTuple):
    save: Callable[[Path], object]
    load: Callable[[Path], object]
    other_work: float = 0
    """The seconds that `load` spends on something else."""


def plain_files(tensors: list[torch.Tensor], *, replicated: bool = False) -> Contender:
    """Each byte is written and synced once. Each rank reads all that it holds, in place."""
    rank, ranks, views = dist.get_rank(), dist.get_world_size(), [x.numpy().data for x in tensors]
    files = {str(x): views[x::ranks] for x in range(ranks)} if replicated else {str(rank): views}

    def save(path: Path) -> None:
        path.mkdir(exist_ok=True)
        with (path / str(rank)).open("wb") as file:
            file.writelines(files[str(rank)])
            file.flush()
            os.fsync(file.fileno())

    def load(path: Path) -> None:
        for name in sorted(files, key=lambda each: each != str(rank)):
            with (path / name).open("rb") as file:
                for each in files[name]:
                    file.readinto(each)

    return Contender(save, load)


def timed(work: Callable[..., object], *args: Any) -> float:
    """Until the slowest rank has finished."""
    dist.barrier()
    start = time.perf_counter()
    work(*args)
    dist.barrier()
    return time.perf_counter() - start


def evict(path: Path) -> None:
    for each in path.iterdir():
        with each.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def remove(path: Path) -> None:
    dist.barrier()
    if dist.get_rank() == 0:
        shutil.rmtree(path)
        os.sync()


def race(
    title: str, contenders: Mapping[str, Contender], path: Path, rounds: int
) -> Iterator[Target]:
    """Contenders take turns, so that a slow minute of the disk slows them all."""
    times: dict[tuple[str, str], list[float]] = {}
    for _ in range(rounds):
        for name, (save, load, other_work) in contenders.items():
            saving = timed(save, path)
            evict(path)
            seconds = saving, *(timed(load, path) - other_work for _ in range(2))
            for operation, each in zip(OPERATIONS, seconds, strict=True):
                times.setdefault((name, operation), []).append(each)
            remove(path)

    def cell(seconds: list[float]) -> str:
        return f"{statistics.median(seconds):.2f} s ({min(seconds):.2f}–{max(seconds):.2f})"

    if dist.get_rank() == 0:
        rows = [[name, *(cell(times[name, x]) for x in OPERATIONS)] for name in contenders]
        print_table([title, *OPERATIONS], rows)
    for operation in OPERATIONS:
        medians = {name: statistics.median(times[name, operation]) for name in contenders}
        speed = {name: each / medians[OURS] for name, each in medians.items()}
        what = f"{title}, {operation}"
        yield what, f"{speed[PLAIN]:.0%} of {PLAIN}", "at least 80%", speed[PLAIN] >= 0.8
        if TORCH in speed:
            yield what, f"{speed[TORCH]:.2f}× {TORCH}", "above 1×", speed[TORCH] > 1


def balance(title: str, written: int) -> Target:
    counts = [0] * dist.get_world_size()
    dist.all_gather_object(counts, written)
    ratio = max(counts) / statistics.mean(counts)
    return f"{title}, busiest writer", f"{ratio:.3f}× its share", "at most 1.2×", ratio <= 1.2


def merge_memory(path: Path, largest: int) -> Target:
    """A child's ru_maxrss would count this process too."""
    peak, merged = 0, path.with_suffix(".safetensors")
    with subprocess.Popen([FP8_CKPT, "merge", path, "-o", merged]) as process:
        while process.poll() is None:
            for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
                if line.startswith("VmHWM"):
                    peak = 1024 * int(line.split()[1])
            time.sleep(0.002)
    merged.unlink()  # It exists only after a success.
    measured = f"{peak / 2**20:.0f} MiB, {peak / largest:.2f}× the largest tensor"
    return "fp8-ckpt merge, peak memory", measured, "at most 2×", peak <= 2 * largest


def dict_of(
    title: str, state: dict[str, Any], plain: Contender, path: Path, args: argparse.Namespace
) -> Iterator[Target]:
    contenders = {
        PLAIN: plain,
        OURS: Contender(
            lambda path: fp8c.checkpoint.save(state, path),
            lambda path: fp8c.checkpoint.load(state, path, exchange=EXCHANGES[args.exchange]),
        ),
        TORCH: Contender(
            lambda path: dcp.state_dict_saver.save(state, checkpoint_id=path),
            lambda path: dcp.state_dict_loader.load(state, checkpoint_id=path),
        ),
    }
    if args.no_peers:
        del contenders[TORCH]
    yield from race(title, contenders, path, args.rounds)
    savings = []
    pause = timed(lambda: savings.append(fp8c.checkpoint.save(state, path, background=True)))
    savings[0].wait()
    yield balance(title, savings[0].written)
    if dist.get_rank() == 0:
        print(f"\nA save in the background returns after {pause:.2f} s.")


def sharded(path: Path, args: argparse.Namespace) -> Iterator[Target]:
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    state = {
        str(index): distribute_tensor(torch.rand(SIDE, SIDE), mesh, [Shard(0)], src_data_rank=None)
        for index in range(TENSORS)
    }
    plain = plain_files([each.to_local() for each in state.values()])
    yield from dict_of("sharded", state, plain, path, args)
    if dist.get_rank() == 0:
        yield merge_memory(path, state["0"].nbytes)
    remove(path)


def replicated(path: Path, args: argparse.Namespace) -> Iterator[Target]:
    state = {str(index): torch.rand(SIDE, SIDE) for index in range(TENSORS)}
    plain = plain_files(list(state.values()), replicated=True)
    yield from dict_of("replicated", state, plain, path, args)
    remove(path)


def trainer(path: Path, args: argparse.Namespace) -> Iterator[Target]:
    """The step after a load moves the state into its program, so what that adds is counted."""
    module = torch.nn.Sequential(*(torch.nn.Linear(SIDE, SIDE, False) for _ in range(LAYERS)))
    optimizer, x = torch.optim.AdamW(module.parameters()), torch.randn(1, SIDE)
    ours = fp8c.Trainer(module, optimizer, lambda module, x: module(x).square().mean())
    ours.step(x)
    step = min(timed(ours.step, x) for _ in range(2))
    calls = []

    def resume(path: Path) -> None:
        calls.append(timed(lambda: ours.load(path, exchange=EXCHANGES[args.exchange])))
        ours.step(x)

    share = [torch.rand(SIDE // ours.dp_size, SIDE) for _ in range(3 * LAYERS)]
    contenders = {PLAIN: plain_files(share), OURS: Contender(ours.save, resume, step)}
    yield from race("Trainer", contenders, path, args.rounds)
    yield balance("Trainer", ours.save(path).written)
    remove(path)
    if dist.get_rank() == 0:
        cold, warm = (statistics.median(calls[first::2]) for first in range(2))
        print(f"\nTrainer.load alone takes {cold:.2f} s and {warm:.2f} s; a step, {step:.2f} s.")


PARTS = {"sharded": sharded, "replicated": replicated, "trainer": trainer}


def run_rank(rank: int, args: argparse.Namespace, folder: Path) -> None:
    torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // args.ranks))
    torch.manual_seed(0)
    dist.init_process_group("gloo", f"file://{folder}/store", world_size=args.ranks, rank=rank)
    parts = [PARTS[args.only]] if args.only else PARTS.values()
    targets = [target for part in parts for target in part(folder / "saved", args)]
    if rank == 0:
        print_verdicts(f"{args.ranks} processes", targets)
    dist.barrier()
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=PARTS, help="run one part")
    parser.add_argument("--folder", default=".", help="on the disk to measure; needs 5 GB")
    parser.add_argument("--ranks", type=int, default=2, help="processes")
    parser.add_argument("--rounds", type=int, default=3, help="timed saves and loads")
    parser.add_argument("--exchange", choices=EXCHANGES, default="broadcast", help="of our loads")
    parser.add_argument("--no-peers", action="store_true", help=f"leave out {TORCH}")
    args = parser.parse_args()
    if min(args.ranks, args.rounds) < 1:
        parser.error("--ranks and --rounds must be positive")

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        spawn(run_rank, (args, Path(folder).absolute()), args.ranks)  # type: ignore[no-untyped-call]


if __name__ == "__main__":
    main()
