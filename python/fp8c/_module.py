"""`compile`, and the module that it returns."""

import copy
import warnings
from typing import Any, Self

import torch

from ._cache import Entry
from ._caller import Caller
from ._nesting import StandIn, check_parts
from ._options import Options
from ._programs import ProgramSet, last_entries

_MANY_PROGRAMS = 8
_SHARED = "_parameters", "_buffers", "_non_persistent_buffers_set", "_modules"


class RecompileWarning(UserWarning):
    """A compiled module keeps needing new programs."""


class CompiledModule(StandIn):
    """Stands in for `original`: it has the same weights, submodules and attributes."""

    _caller: Caller
    _programs: ProgramSet
    """Those for inference."""

    def __init__(self, original: torch.nn.Module, options: Options) -> None:
        super().__init__()
        own = vars(self)
        own.update({name: vars(original)[name] for name in _SHARED})
        caller = Caller(original, options)
        own.update(original=original, _options=options, _caller=caller, _programs=caller.inference)
        del own["training"]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        caller = self._caller
        with caller.inference.lock:
            loads = caller.inference.loads, caller.training.loads
            result = caller.call(self.original, args, kwargs)
        if caller.last.loads >= _MANY_PROGRAMS > max(loads):
            warnings.warn(
                f"{type(self.original).__name__} has needed {_MANY_PROGRAMS} programs so far. Each"
                " new shape, dtype, Python number or value of an attribute needs its own. Pad"
                " inputs to a few shapes, and pass numbers that vary as tensors",
                RecompileWarning,
                stacklevel=4,  # Past the two frames of Module.__call__.
            )
        return result

    def report(self) -> dict[str, Any]:
        """The compiler's report on the program of the last call."""
        return copy.deepcopy(_called(self._caller.last.last_entry).report)

    def inspect(self) -> str:
        """The steps of the last call's program, as `fp8-run --inspect` lists them."""
        return _called(self._caller.last.last_entry).program.listing

    def synchronize(self) -> None:
        """Raises the IndexError of any call on a GPU that has not reported its own yet."""
        with self._programs.lock:
            self._programs.check()
            self._caller.training.check()

    def refresh(self) -> None:
        """Unloads programs and weights, so that the next call sees even an uncounted change."""
        with self._programs.lock:
            self._programs.forget()
            self._caller.training.forget()

    def train(self, mode: bool = True) -> Self:
        self.original.train(mode)
        if mode:
            self._caller.expect_training()
        return self

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.original.state_dict(*args, **kwargs)

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.original.load_state_dict(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "original" not in vars(self):
            raise AttributeError(name)
        value = getattr(self.original, name)
        if getattr(value, "__self__", None) is self.original:
            hint = "fp8c.generate" if name == "generate" else "a module whose forward calls it"
            raise AttributeError(
                f"only forward is compiled, and {name}() would run in PyTorch. Use {hint}, or ask"
                f" for PyTorch with .original.{name}()"
            )
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.original, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self.original, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.original, self._options)


def compile(module: torch.nn.Module, **options: Any) -> CompiledModule:
    """Returns a module that computes what `module` does, quantized and in parallel.

    The first call with each shape compiles a program, or finds it in the cache on disk. Later
    changes to `module` are picked up, and `backward()` gives its parameters their gradients.
    Under torch.distributed with dp > 1, they become DTensors at once: make the optimizer after.

    recipe: "tensorwise" (the default), "rowwise", "int8_weight", "none" or another of
        docs/recipes.md; or a dict from globs of layers to recipes.
    group_size: the input features that share a scale under "uint8_weight" and "int4_weight".
    skip: globs of layers to leave unquantized.
    mesh: such as {"dp": 2, "tp": 2, "pp": 2}, or a DeviceMesh.
    split_at, microbatches: with pp, the modules that start its later stages, and the parts of the
        batch that go through them in turn.
    plan: "auto", or a dict from globs of layers to "colwise", "rowwise" or "replicated".
    sequence_parallel, global_scales, fuse, plain_attention: as fp8-compile's flags.
    memory, overlap_memory, overlap_pieces: likewise; sizes are bytes, or text such as "80GB".
    fsdp: False keeps weights whole in each replica, and averages their gradients.
    param_dtype, reduce_dtype: the types in which layers run, and in which ranks add gradients.
    recompute: globs of blocks that run again in the backward pass, to save memory.
    target: "cpu", "sm_89", "sm_90" or "sm_100". By default it follows the tensors' device.
    weights, device: for a module on the meta device, a safetensors file or a Hugging Face folder,
        and the device of inputs and outputs.
    dump_dir: where to write the IR after each stage.
    check_finite: stop at the first NaN or infinity, naming its layer.
    threads, timeout: the CPU threads to use, and the seconds that a rank waits for another.
    """
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"fp8c.compile takes a torch.nn.Module, not a {type(module).__name__}")
    module = module.original if isinstance(module, CompiledModule) else module
    parsed = Options.parse(options)
    parsed.refuse_those_of_a_step()
    check_parts(module, parsed)
    return CompiledModule(module, parsed)


def original_of(module: torch.nn.Module) -> torch.nn.Module:
    """The module to trace. A compiled part would hide its layers behind a call of the runtime."""
    if isinstance(module, CompiledModule):
        module = module.original
    for path, part in module.named_modules():
        if isinstance(part, CompiledModule):
            raise ValueError(f"'{path}' is compiled already; put its .original in its place")
    return module


def report(model: torch.nn.Module) -> dict[str, Any]:
    """The compiler's report on the program that last ran for `model`, in a call or `generate`."""
    if isinstance(model, CompiledModule):
        model = model.original
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"fp8c.report takes a torch.nn.Module, not a {type(model).__name__}")
    return copy.deepcopy(_called(last_entries.get(model)).report)


def _called(entry: Entry | None) -> Entry:
    if entry is None:
        raise RuntimeError("there is no program yet: the first call compiles it")
    return entry
