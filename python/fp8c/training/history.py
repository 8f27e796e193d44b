"""What a trainer knows of its past steps beyond the state of its programs."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from .cohorts import Trained


@dataclass
class History:
    steps: dict[Trained, int] = field(default_factory=dict)
    """Those taken of each kind."""
    had_momentum: list[bool] | None = None
    """For each parameter group, at the first step."""
    uncounted: int = 0
    """SGD's earlier state is one step to a program, and none to the user."""

    def to_values(self) -> dict[str, Any]:
        return vars(self) | {"steps": [(sorted(kind), count) for kind, count in self.steps.items()]}

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> Self:
        steps = {frozenset(kind): int(count) for kind, count in values["steps"]}
        return cls(steps, values["had_momentum"], values["uncounted"])

    def account_for(self, steps: int, trained: Collection[str], moments: Collection[str]) -> None:
        """Weights without moments have missed all `steps`, also those that we did not see taken."""
        owners = frozenset(each.rpartition(".")[0] for each in moments)
        unseen = steps - sum(self.steps.values())
        if unseen > 0 and 0 < len(owners) < len(trained):
            self.steps[owners] = self.steps.get(owners, 0) + unseen
