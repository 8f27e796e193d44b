"""Turns a trace into a table of the steps of one call."""

import json
from pathlib import Path


def describe_last_call(trace: Path) -> str:
    """A step's time includes its launch, since a traced call uses no CUDA graph."""
    events = [event for event in json.loads(trace.read_text())["traceEvents"] if "dur" in event]
    start = max(event["ts"] for event in events if event["cat"] == "call")
    steps = [event for event in events if event["cat"] != "call" and event["ts"] >= start]
    totals: dict[str, float] = {}
    lines = []
    for step in steps:
        micros, args = max(step["dur"], 1e-3), step["args"]
        totals[step["cat"]] = totals.get(step["cat"], 0) + micros
        if "flops" in args:
            rate = f"{args['flops'] / micros / 1e6:6.0f} TFLOP/s"
        else:
            rate = f"{args['operand_bytes'] / micros / 1e3:6.0f} GB/s   "
        lines.append(f"{micros:9.1f} us {rate}  {args['step'][:70]:<72}{args['layer'][-40:]}")
    summary = ", ".join(f"{kind} {micros:.0f} us" for kind, micros in totals.items())
    return "\n".join([f"{len(steps)} steps; {summary}", *lines])
