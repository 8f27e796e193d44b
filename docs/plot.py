"""Draws performance.svg from the tables of performance.md, so that each figure is written once.

python docs/plot.py > docs/performance.svg
"""

import re
from collections.abc import Iterator
from pathlib import Path

TITLE = "SmolLM2-135M on two CPU cores. Shorter is faster."
# A panel's title, how its table's first heading starts, and the column of its times.
PANELS = [
    ("Generating 64 tokens", "Greedy generation", 1),
    ("Taking in 512 tokens", "Prefill of 512 tokens", 1),
    ("An AdamW step on 2 × 128 tokens", "Median time of a step", 2),
]
WIDTH, LABELS, LONGEST_BAR, ROW = 800, 340, 390, 22
OURS, THEIRS = "#1f6feb", "#afb8c1"


def read_seconds(page: str, heading: str, column: int) -> dict[str, float]:
    table = page[page.index(f"| {heading}") :].split("\n\n")[0]
    rows = (line.strip("| ").replace("`", "").split(" | ") for line in table.splitlines()[2:])
    return {cells[0]: float(re.findall(r"^([\d.]+) s\b", cells[column])[0]) for cells in rows}


def draw(page: str) -> Iterator[str]:
    panels = {title: read_seconds(page, heading, column) for title, heading, column in PANELS}
    longest = max(max(times.values()) for times in panels.values())
    height = ROW * (2 + sum(len(times) + 2 for times in panels.values()))
    yield f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}"'
    yield '     font-family="sans-serif" font-size="13" fill="#1f2328">'
    yield '<rect width="100%" height="100%" fill="white"/>'
    y = ROW + 4
    yield f'<text x="16" y="{y}" font-size="15">{TITLE}</text>'
    for title, times in panels.items():
        y += 2 * ROW
        yield f'<text x="16" y="{y}" font-weight="bold">{title}</text>'
        for name, seconds in sorted(times.items(), key=lambda row: row[1]):
            y += ROW
            length = round(LONGEST_BAR * seconds / longest)
            colour = OURS if name.startswith("fp8c") else THEIRS
            yield f'<text x="{LABELS - 8}" y="{y}" text-anchor="end">{name}</text>'
            yield f'<rect x="{LABELS}" y="{y - 13}" width="{length}" height="16" fill="{colour}"/>'
            yield f'<text x="{LABELS + length + 6}" y="{y}">{seconds:.2f} s</text>'
    yield "</svg>"


if __name__ == "__main__":
    print(*draw(Path(__file__).with_name("performance.md").read_text()), sep="\n")
