"""Follows where a module is while `torch.export` runs it, and gets it past branches on data."""

import contextlib
import inspect
import os
import re
import traceback
from collections import Counter, OrderedDict
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._dynamo.exc import UncapturedHigherOrderOpError
from torch._subclasses import FakeTensor, fake_tensor
from torch.fx.experimental import symbolic_shapes
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils.hooks import RemovableHandle

from ..quantized.tensor import QuantizedTensor, derive
from .autograd import describe_lost_hook, find_callers
from .errors import Place, Problem
from .quantized import recording_parts

_KEY = "fp8c"
_TORCH = os.path.dirname(torch.__file__) + os.sep
_IMPORTER = os.path.dirname(__file__) + os.sep
_QUANTIZED = os.path.join(os.path.dirname(os.path.dirname(__file__)), "quantized", "")

_NEEDS_DATA = (
    symbolic_shapes.GuardOnDataDependentSymNode,
    symbolic_shapes.PendingUnbackedSymbolNotFound,
    fake_tensor.DataDependentOutputException,
    fake_tensor.DynamicOutputShapeException,
)
_BRANCHES = {"__bool__", "is_nonzero", "equal", "allclose", "__contains__"}
_READS = {"item", "__int__", "__float__", "__index__", "tolist", "numpy", "__array__"}
_BRANCH = "a branch depends on the values in a tensor; use torch.where"
_READ = "the values in a tensor are read into Python; keep computing on tensors"
_FOREIGN = (
    "a parameter does not belong to the module; hold it, or its layer, in an attribute,"
    " an nn.ParameterList or an nn.ModuleList"
)
_ROPE = (
    "dynamic RoPE scaling (rope_type 'dynamic' or 'longrope') branches on the positions;"
    " configure a static rope_type, such as 'default', 'linear' or 'yarn'"
)


@contextlib.contextmanager
def keeping_places() -> Iterator[None]:
    """Has an export keep our places, instead of its stack traces, which are slow to make."""
    before, fx.config.do_not_emit_stack_traces = fx.config.do_not_emit_stack_traces, True
    try:
        with fx.traceback.preserve_node_meta():
            yield
    finally:
        fx.config.do_not_emit_stack_traces = before


class Mark(NamedTuple):
    place: Place
    has_gradients: bool = True
    """False under `torch.no_grad()`."""
    autocasts: bool = False
    function: type | None = None
    """The custom `autograd.Function` around the op, if its backward is wanted."""


def mark_of(node: fx.Node) -> Mark | None:
    mark: Mark | None = node.meta.get("custom", {}).get(_KEY)
    return mark


class Observer(TorchFunctionMode):
    """Gives each traced op a `Mark`.

    Where the module needs a tensor's values, the observer notes a problem and makes up an answer,
    so that one trace finds all such places.
    """

    def __init__(self, paths: dict[torch.nn.Module, str], wants_gradients: bool) -> None:
        super().__init__()
        self.paths = {id(module): path for module, path in paths.items()}
        self.stand_ins: dict[int, torch.Tensor] = {}
        """By the identity of the module's own tensors."""
        self.problems: list[Problem] = []
        self.checkpointed: dict[str, None] = {}
        self._wants_gradients = wants_gradients
        self._has_gradients = True
        self._visits: Counter[Place] = Counter()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        attribute = func.__self__.__name__ if name in ("__get__", "__set__") else None
        if attribute in ("shape", "dtype", "device", "ndim"):
            return func(*args)
        if attribute == "data" and name == "__get__":  # Export loses track of it.
            func = torch.Tensor.detach
        function, checkpointed = find_callers(inspect.currentframe())
        if func is torch._C._set_grad_enabled:
            # The marks tell. Left to export, one such block costs a third of its time.
            if not function:  # That restores the mode unseen when it returns.
                self._has_gradients = args[0]
            with torch._C.DisableTorchFunction():
                return func(*args)
        place = self.locate(traceback.walk_stack(inspect.currentframe()))
        if attribute == "data" and name == "__set__":
            self.note("assigning to a tensor's .data is not supported; use .copy_()", place)
            return None
        if name == "register_hook" and self._wants_gradients:
            self.note(describe_lost_hook("a hook on a tensor's gradient"), place)
            return RemovableHandle(OrderedDict())
        if path := self.paths.get(id(checkpointed)):
            self.checkpointed[path] = None
        if (name in _BRANCHES or name in _READS) and _is_unknown(args):
            self.note(_BRANCH if name in _BRANCHES else _READ, place)
            return self._make_up(name, args[0], place)
        if any(map(_is_real, [*args, *(kwargs or {}).values()])):
            args, kwargs = pytree.tree_map(lambda x: self.stand_in(x, place), (args, kwargs))
        has_gradients = self._has_gradients and not torch.is_inference_mode_enabled()
        mark = Mark(
            place,
            has_gradients,
            torch._C._is_any_autocast_enabled(),
            function if self._wants_gradients else None,
        )
        with fx.traceback.annotate({_KEY: mark}), recording_parts(func, types):
            return func(*args, **(kwargs or {}))

    def stand_in(self, value: Any, place: Place) -> Any:
        """A module may also reach its own tensors through a list or a closure."""
        if id(value) in self.stand_ins:
            return self.stand_ins[id(value)]
        if isinstance(value, QuantizedTensor) and id(value.qdata) in self.stand_ins:
            return derive(value, lambda part: self.stand_ins[id(part)])
        if isinstance(value, torch.nn.Parameter):
            self.note(_FOREIGN, place)
        return value

    def note(self, cause: str, place: Place) -> None:
        is_rope = os.path.basename(place.file) == "modeling_rope_utils.py"
        self.problems.append(Problem(_ROPE if is_rope else cause, place))

    def note_failure(self, error: Exception) -> None:
        """Notes an error that stopped the trace, unless PyTorch would raise it on data too."""
        place = self.locate(reversed(list(traceback.walk_tb(error.__traceback__))))
        if isinstance(error, _NEEDS_DATA):
            self.note("a branch or a shape depends on the values in a tensor", place)
        elif isinstance(error, fake_tensor.UnsupportedOperatorException):
            self.note(f"{error.func.overloadpacket} is not supported", place)
        elif isinstance(error, UncapturedHigherOrderOpError):
            self.note("torch.cond and its kin are not supported; use torch.where", place)
        elif custom := re.match(r"There was no fake impl .*CustomOpDef\((.*?)\)", str(error)):
            self.note(f"{custom[1].replace('::', '.')} is not supported", place)

    def locate(self, frames: Iterable[tuple[FrameType, int]]) -> Place:
        """The innermost module, and the innermost line that is not PyTorch's if there is one."""
        module = own_line = torch_line = None
        for frame, line in frames:
            file = frame.f_code.co_filename
            if file.startswith((_IMPORTER, _QUANTIZED)):
                continue
            if not file.startswith(_TORCH):
                own_line = own_line or (file, line)
            elif frame.f_code.co_name == "forward":
                torch_line = torch_line or (file, line)
            elif frame.f_code.co_name == "_call_impl":
                path = self.paths.get(id(frame.f_locals["self"]))
                module = path if module is None else module
                if path == "":  # What lies further out is the caller's.
                    break
            if module is not None and own_line:
                break
        return Place(module or "", *(own_line or torch_line or ("", 0)))

    def _make_up(self, name: str, tensor: torch.Tensor, place: Place) -> Any:
        self._visits[place] += 1
        if name in _BRANCHES:
            return self._visits[place] % 2 == 0  # Whichever answer ends a loop comes soon.
        if name in ("__int__", "__index__", "__float__"):
            return 1.0 if name == "__float__" else 1
        with torch._C.DisableTorchFunction(), torch.utils._python_dispatch._disable_current_modes():
            made_up = torch.full(tensor.shape, self._visits[place] % 2, dtype=tensor.dtype)
            return getattr(made_up, name)()


def _is_real(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_is_real, value))
    if isinstance(value, QuantizedTensor):
        return _is_real(value.qdata)
    return isinstance(value, torch.Tensor) and not isinstance(value, FakeTensor)


def _is_unknown(args: Any) -> bool:
    """PyTorch remembers the values of single numbers that were made in Python."""
    fakes = [each for each in args if isinstance(each, FakeTensor)]
    return any(each.constant is None for each in fakes)
