"""The rule of each op.

A rule is called as `rule(builder, *args, **kwargs)` with the arguments of the op's schema, less the
keywords that say where and in what type to make the result: `builder.result` has its type. The
caller rounds and reshapes what the rule returns to that type, so a rule leaves 16-bit results in
f32, and reduced dimensions in place.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

aten = torch.ops.aten

Rule = Callable[..., Any]
_R = TypeVar("_R", bound=Rule)
_RULES: dict[Any, Rule] = {}


def rule(*ops: Any) -> Callable[[_R], _R]:
    """`ops` are single overloads, such as `aten.max.dim`, or all of an op's, as `aten.add`."""

    def register(function: _R) -> _R:
        _RULES.update(dict.fromkeys(ops, function))
        return function

    return register


def find_rule(op: Any) -> Rule | None:
    return _RULES.get(op) or _RULES.get(getattr(op, "overloadpacket", None))
