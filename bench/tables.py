"""Prints the benchmarks' results as Markdown."""

from collections.abc import Iterable

Target = tuple[str, str, str, bool]
"""What was measured, the figure, the target, and whether it is met."""


def print_table(header: list[str], rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    print()
    for row in [header, ["-" * width for width in widths], *rows]:
        cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        print(f"| {' | '.join(cells)} |")


def print_verdicts(title: str, targets: Iterable[Target]) -> None:
    print_table(
        [title, "Measured", "Target", "Verdict"],
        [[*cells, "pass" if met else "miss"] for *cells, met in targets],
    )
