"""What a caller can ask of the importer."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ..huggingface.folder import Layer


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

    gradients: bool = False
    """The program will be differentiated, so its gradients must be PyTorch's too.

    Marks the inputs that require one, and refuses a custom `backward` or a hook that would be lost.
    """

    frozen: Collection[str] = ()
    """Parameters that are not trained though they require a gradient, by path in the module."""

    groups: Mapping[str, int] = field(default_factory=dict)
    """The optimizer's group of each parameter, by path in the module. By default, 0."""

    param_dtype: torch.dtype | None = None
    """The type that floating parameters and inputs are taken to have. Buffers keep theirs."""

    seed_is_state: bool = False
    """Makes dropout's seed state that each call advances, instead of an input."""

    stored: Mapping[str, Layer] = field(default_factory=dict)
    """The layers that the weights of a module on the meta device hold as float8 codes."""

    wide_inputs: Sequence[tuple[str, bool]] = ()
    """Globs of layers, and whether their activations stay wide after all. The last match wins."""
