"""What a caller can ask of the importer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Options:
    whole_outputs: bool = False
    """Gives every rank all of each output, instead of the split that it ends with."""

    strip_prefix: str = ""
    """Taken off the names of weights and modules: "lm." for a wrapper that holds `self.lm`."""

    lowerings: Mapping[Any, Callable[..., Any]] = field(default_factory=dict)
    """Rules for custom ops, by overload (`torch.ops.mine.op.default`).

    A rule is called as `rule(builder, *args)`, with a `Builder` and the arguments of the op's
    schema, tensors as `Value`s. It returns a `Value` or a sequence of them. It may keep state, so
    every call is lowered, in the order of the trace, even if nothing uses its result.
    """
