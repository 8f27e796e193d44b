"""Times a SwiGLU block on the CPU with weight-only and block-scaled recipes.

.venv/bin/python bench/swiglu_recipes.py [--bin build/bin] [--no-peers]
"""

import json
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from swiglu import DECODE, Block, measure_fp8c, measure_peer, parse_arguments, run, write_model
from tables import Target, print_table, print_verdicts

PREFILL = Block(512, DECODE.dim, DECODE.hidden)
RECIPES = [
    "tensorwise",
    "blockwise",
    "mxfp8",
    "fp8_weight",
    "int8_weight",
    "uint8_weight",
    "int4_weight",
]
PEER = "torchao int8 weights"
ROUNDS = 3

Seconds = dict[str, float]


def measure(block: Block, programs: Path, peers: list[str]) -> tuple[Seconds, float]:
    """Returns each contender's median time over the rounds, and the best bandwidth among them."""
    times: dict[str, list[float]] = defaultdict(list)
    bandwidth = 0.0
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_model(block, folder)
        # Contenders take turns, so that a slow minute falls on all of them.
        for index in range(ROUNDS):
            print(f"timing {block}, round {index + 1} of {ROUNDS}", file=sys.stderr)
            ceilings = json.loads(run(programs / "fp8-bench-ceilings"))
            threads, bandwidth = ceilings["threads"], max(bandwidth, ceilings["bandwidth"])
            for recipe in RECIPES:
                ours = measure_fp8c(folder, programs, threads, f"--recipe={recipe}")
                times[recipe].append(ours.call_seconds)
            for peer in peers:
                times[peer].append(measure_peer(peer, folder, threads))
    return {name: statistics.median(each) for name, each in times.items()}, bandwidth


def list_targets(decode: Seconds, prefill: Seconds, bandwidth: float) -> list[Target]:
    int8 = decode["int8_weight"]
    share, gain = DECODE.weights / int8 / bandwidth, int8 / decode["int4_weight"]
    targets = [
        ("int8_weight, 1 token", f"{share:.0%} of bandwidth", "at least 80%", share >= 0.8),
        ("int4_weight, 1 token", f"{gain:.2f}× as fast as int8", "at least 1.2×", gain >= 1.2),
    ]
    if PEER in decode:
        lead = decode[PEER] / int8
        figure = f"{lead:.2f}× as fast as torchao"
        targets.insert(1, ("int8_weight, 1 token", figure, "at least 1×", lead >= 1))
    for recipe in ["blockwise", "mxfp8"]:
        cost = prefill[recipe] / prefill["tensorwise"]
        figure = f"{cost:.2f}× tensorwise's time"
        targets.append((f"{recipe}, 512 tokens", figure, "at most 1.25×", cost <= 1.25))
    return targets


def main() -> None:
    args = parse_arguments(__doc__)
    programs: Path = args.bin.resolve()
    decode, bandwidth = measure(DECODE, programs, [] if args.no_peers else [PEER])
    prefill, _ = measure(PREFILL, programs, [])

    def describe(seconds: Seconds, name: str) -> str:
        if name not in seconds:
            return ""
        return f"{seconds[name] * 1e3:.1f} ms ({seconds[name] / seconds['tensorwise']:.2f}×)"

    print(f"memory read at {bandwidth / 1e9:.1f} GB/s")
    print_table(
        ["Time of a call", str(DECODE), str(PREFILL)],
        [[name, describe(decode, name), describe(prefill, name)] for name in decode],
    )
    print_verdicts("SwiGLU block", list_targets(decode, prefill, bandwidth))


if __name__ == "__main__":
    main()
