"""Where something happens in a model, and what cannot be imported."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Place:
    module: str = ""
    """The innermost module's path; empty for the root."""
    file: str = ""
    line: int = 0

    def __str__(self) -> str:
        module = f"module '{self.module}'" if self.module else "the top module"
        return f"{module} at {self.file}:{self.line}" if self.file else module


@dataclass(frozen=True)
class Problem:
    cause: str
    place: Place


class Refusal(Exception):
    """One op cannot be imported. The importer notes the place and goes on to find the others."""


class UnsupportedError(NotImplementedError):
    """Lists all that keeps a module from being imported."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(dict.fromkeys(problems))
        super().__init__(self.problems)

    def __str__(self) -> str:
        # A model repeats its layers, and with them each problem.
        repeats: dict[tuple[str, str, int], list[Place]] = {}
        for problem in self.problems:
            place = problem.place
            repeats.setdefault((problem.cause, place.file, place.line), []).append(place)
        lines = ["fp8c cannot import this module:"]
        for (cause, _, _), (first, *others) in repeats.items():
            lines += [f"  - {cause}", f"    in {first}"]
            if others:
                lines.append("    and in " + ", ".join(f"'{each.module}'" for each in others))
        return "\n".join(lines)
