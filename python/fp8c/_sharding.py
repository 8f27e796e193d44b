"""Stores parameters as DTensors, split on dimension 0 over `dp`, as PyTorch's FSDP does."""

import weakref
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Placement, Replicate, Shard
from torch.utils.weak import WeakIdKeyDictionary

from ._options import Mesh
from .quantized import QuantizedTensor

_meshes = weakref.WeakKeyDictionary[Any, dict[tuple[str, int, int], DeviceMesh]]()
"""For each process group. Making one opens links, so all modules share it."""

_successors = WeakIdKeyDictionary()
"""What became of each parameter, so that a tie between two compiled modules holds."""


def shard(module: torch.nn.Module, mesh: Mesh) -> None:
    """All processes must hold equal weights. Each keeps its part, and sends nothing."""
    for path, owner in module.named_modules():
        for name, parameter in owner.named_parameters(recurse=False, remove_duplicate=False):
            if isinstance(parameter, QuantizedTensor):
                continue  # It stays whole, as a buffer does.
            replicas = _dp_axis(mesh, parameter.device.type)
            if not isinstance(parameter, DTensor):
                if parameter not in _successors:
                    _successors[parameter] = _split(parameter, replicas)
                owner._parameters[name] = parameter = _successors[parameter]
            _check(parameter, replicas, f"{path}.{name}".removeprefix("."))


def _dp_axis(mesh: Mesh, device_type: str) -> DeviceMesh:
    if mesh.processes is not None:
        return mesh.processes["dp"]
    known, key = _meshes.setdefault(dist.group.WORLD, {}), (device_type, mesh.dp, mesh.tp)
    if key not in known:
        known[key] = init_device_mesh(device_type, key[1:], mesh_dim_names=("dp", "tp"))["dp"]
    return known[key]


def _placement(tensor: torch.Tensor) -> Placement:
    return Shard(0) if tensor.dim() else Replicate()


def _split(parameter: torch.nn.Parameter, replicas: DeviceMesh) -> torch.nn.Parameter:
    part = parameter.detach()
    if part.dim():
        rows = -(-len(part) // replicas.size())
        part = part[rows * replicas.get_local_rank() :][:rows]
    whole = torch.empty(parameter.shape, device="meta")
    split = DTensor.from_local(
        part.clone(memory_format=torch.contiguous_format),
        replicas,
        [_placement(part)],
        shape=whole.shape,
        stride=whole.stride(),
    )
    return torch.nn.Parameter(split, parameter.requires_grad)


def _check(parameter: Any, replicas: DeviceMesh, name: str) -> None:
    has_ranks = parameter.device_mesh.mesh.tolist() == replicas.mesh.tolist()
    if not has_ranks or parameter.placements != (_placement(parameter),):
        raise ValueError(
            f"'{name}' is a DTensor already, but not one split on dimension 0 over this mesh's dp"
        )
