"""A module's weights: where they are, how the runtime gets them, and whether they have changed."""

import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from ._native import runtime, to_dlpack
from ._options import Options
from .quantized.tensor import named_parts


def stored_wholes(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Parameters and persistent buffers, under all their names."""
    tensors: dict[str, torch.Tensor] = dict(module.named_parameters(remove_duplicate=False))
    for path, owner in module.named_modules(remove_duplicate=False):
        for name, buffer in owner.named_buffers(path, recurse=False, remove_duplicate=False):
            if name.rpartition(".")[2] not in owner._non_persistent_buffers_set:
                tensors[name] = buffer
    return tensors


def stored_tensors(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """The same, with quantized ones as their parts."""
    wholes = stored_wholes(module)
    return {at: x for name, each in wholes.items() for at, x in named_parts(name, each).items()}


def signless(tensor: torch.Tensor) -> torch.Tensor:
    """Programs know bytes only as i8."""
    return tensor.view(torch.int8) if tensor.dtype == torch.uint8 else tensor


def bytes_of(tensor: torch.Tensor) -> memoryview:
    """Of the elements in order, on the CPU."""
    values = tensor.detach().to_dense().cpu().resolve_conj().resolve_neg().contiguous()
    # A single element counts as contiguous whatever its stride, which `view` then refuses.
    return values.as_strided([values.numel()], [1]).view(torch.uint8).numpy().data


def device_of(
    module: torch.nn.Module, options: Options, *, sharded: bool = False
) -> torch.device | None:
    """Where inputs and outputs belong, or None if only the inputs can tell. Checks the weights."""
    examples: dict[torch.device, str] = {}
    for name, tensor in stored_tensors(module).items():
        if _is_split(tensor) and not sharded:
            raise TypeError(
                f"'{name}' is a DTensor, but this needs whole weights. Under torch.distributed,"
                " fp8c.compile splits them over dp unless it is given fsdp=False"
            )
        if type(local_part(tensor)).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            raise TypeError(f"'{name}' is a {type(tensor).__name__}; weights must be plain tensors")
        if torch.nn.parameter.is_lazy(tensor):
            raise ValueError(f"'{name}' has no shape yet; call the lazy module once first")
        examples.setdefault(tensor.device, name)

    without_values = examples.pop(torch.device("meta"), None)
    if without_values and not options.weights:
        raise ValueError(f"'{without_values}' is on the meta device; give its values with weights=")
    if options.weights and not without_values:
        raise ValueError("weights= is for a module on the meta device, but this one has its own")
    if options.device:
        return torch.empty(0, device=options.device).device  # "cuda" gains its number.
    if len(examples) > 1:
        places = " and ".join(f"'{name}' is on {device}" for device, name in examples.items())
        raise ValueError(f"{places}; move the module to one device, or name one with device=")
    return next(iter(examples), None)


def check_trainable(stored: Mapping[str, torch.Tensor], *, as_operands: bool) -> None:
    """`as_operands` says that even frozen weights must be passed to each call."""
    for name, tensor in stored.items():
        if tensor.is_meta and (as_operands or tensor.requires_grad):
            remedy = "" if as_operands else "freeze it with requires_grad_(False), "
            raise ValueError(
                f"a backward pass needs '{name}' in the module, but it is on the meta device;"
                f" {remedy}load it before fp8c.compile, or use fp8c.Trainer"
            )


def _is_split(tensor: torch.Tensor) -> bool:
    """Tells a DTensor without importing the class."""
    return hasattr(tensor, "_local_tensor")


def local_part(tensor: torch.Tensor) -> torch.Tensor:
    return getattr(tensor, "_local_tensor", tensor)


class Home:
    """What a tensor's gradient must be like. It does not keep an argument alive."""

    def __init__(self, tensor: Any) -> None:
        self._device, self._dtype, self._shape = tensor.device, tensor.dtype, tensor.shape
        self._split = tensor if _is_split(tensor) else None

    def take(self, part: torch.Tensor | None) -> torch.Tensor | None:
        """The gradient of which this process has computed `part`."""
        if part is None:
            return None
        part = part.to(self._device, self._dtype)
        if (like := self._split) is not None:
            mesh, placements = like.device_mesh, like.placements
            part = like.from_local(part, mesh, placements, shape=like.shape, stride=like.stride())
        if part.shape != self._shape:
            raise RuntimeError(
                f"a tensor of shape {list(self._shape)} is whole, but its gradient is split. After"
                " giving a sharded module a new parameter, pass it to fp8c.compile again"
            )
        return part


def lend(tensors: Mapping[str, torch.Tensor], options: Options) -> runtime.Weights:
    """Tensors on the meta device are left for the runtime to read from `weights=`."""
    # Detached, a tensor keeps its memory whatever becomes of the parameter.
    given = {name: each.detach().contiguous() for name, each in tensors.items() if not each.is_meta}
    for device in {each.device for each in given.values() if each.is_cuda}:
        torch.cuda.synchronize(device)
    # The runtime allocates from the driver, which cannot reach what PyTorch keeps for reuse.
    torch.cuda.empty_cache()
    capsules = {name: to_dlpack(signless(each)) for name, each in given.items()}
    return runtime.Weights(capsules, options.weights, lend=True)


class Values:
    """Notices that tensors were written or moved, quickly enough to ask before every call.

    PyTorch counts writes, except those through `.data` or NumPy and those to tensors made under
    `inference_mode`. For their sake, the first bytes of each tensor on the CPU are compared too.
    """

    def __init__(self, tensors: Iterable[torch.Tensor]) -> None:
        self.tensors = [each for each in tensors if _has_memory(each)]
        # While these live, no other tensor can take their addresses.
        self._storages = [each.untyped_storage() for each in self.tensors]
        snapshot = runtime.Snapshot()
        for each in self.tensors:
            snapshot.add_tensor(each, not each.is_inference())
        self.are_current: Callable[[], bool] = snapshot.is_current
        _all_values.add(self)

    def watches_the_same(self, other: Self) -> bool:
        return list(map(id, self.tensors)) == list(map(id, other.tensors))


_all_values = weakref.WeakSet[Values]()


def _note_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    """PyTorch does not count the writes of a fused optimizer either."""
    fused = [group["params"] for group in optimizer.param_groups if group.get("fused")]
    if stepped := {id(each) for group in fused for each in group if each.grad is not None}:
        for values in list(_all_values):
            if not stepped.isdisjoint(map(id, values.tensors)):
                values.are_current = lambda: False


register_optimizer_step_post_hook(_note_step)


def _has_memory(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and tensor.data_ptr() != 0 and tensor.numel() > 0
