"""Keeps count of the steps in which a weight had no gradient, as PyTorch does for each one.

A program has a single count of steps, and for each group the number of them that it has missed.
So the compiler's groups are the optimizer's, split until their weights have all met the same
programs. As long as all programs train the same weights, nothing is split.
"""

from collections.abc import Callable, Mapping

Trained = frozenset[str]
"""The paths of the weights to which a program gives gradients."""

Cohort = tuple[int, tuple[Trained, ...]]
"""A parameter group, and the kinds of step that leave these of its weights out."""


class Cohorts:
    def __init__(self, steps: Mapping[Trained, int]) -> None:
        self._steps = dict(steps)
        """Those taken of each kind, apart from the current run."""
        self._current: Trained | None = None
        self._start = 0

    def admit(self, trained: Trained) -> bool:
        """Returns whether the cohorts have changed."""
        is_new = trained not in self._steps
        self._steps.setdefault(trained, 0)
        return is_new and len(self._steps) > 1

    def divide(self, groups: Mapping[str, int]) -> dict[str, Cohort]:
        kinds = list(self._steps) if len(self._steps) > 1 else []
        return {
            path: (group, tuple(each for each in kinds if path not in each))
            for path, group in groups.items()
        }

    def enter(self, trained: Trained, count_steps: Callable[[], int]) -> None:
        """Before each step. Only a change of kind waits for the count."""
        if trained is not self._current and trained != self._current:
            now = count_steps()
            if self._current is not None:
                self._steps[self._current] += now - self._start
            self._start = now
        self._current = trained

    def steps(self, now: int) -> dict[Trained, int]:
        """Those taken of each kind, when the count of steps is `now`."""
        return {
            kind: n + (now - self._start) * (kind == self._current)
            for kind, n in self._steps.items()
        }

    def missed(self, cohort: Cohort) -> int:
        return sum(self._steps[each] for each in cohort[1])
