"""`fp8c.export`: a module as files for `fp8-compile` and `fp8-run`."""

import os
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from . import _options
from ._module import original_of
from ._termination import unwinding_first
from ._weights import device_of, signless
from .importer import Options, Signature, import_module


def export(
    module: torch.nn.Module,
    args: Sequence[Any] | torch.Tensor,
    path: str | os.PathLike[str],
    kwargs: Mapping[str, Any] | None = None,
    *,
    weights: str | os.PathLike[str] | None = None,
    wide_activations: bool = False,
) -> Signature:
    """Writes `module(*args, **kwargs)` as MLIR to `path`, and its weights to a file beside it.

    That file has the suffix `.safetensors`. A module on the meta device has no weights to write,
    which is said in a warning. After an error, older files are as they were.

    weights: for a module on the meta device, the Hugging Face folder that `fp8-run` will get. The
        program takes its float8 layers as they are stored, and is then for inference.
    wide_activations: leaves the activations of those layers wide, whatever the folder asks.

    Returns the names, shapes and dtypes of the program's inputs, weights and outputs.
    """
    program = Path(path)
    values = program.with_suffix(".safetensors")
    if values == program:
        raise ValueError(f"'{program}' is where the weights would go; name a .mlir file")
    if not program.parent.is_dir():
        raise FileNotFoundError(f"cannot write '{program}': there is no folder '{program.parent}'")
    if program.is_dir():
        raise IsADirectoryError(f"cannot write '{program}': it is a folder")
    module = original_of(module)
    args = (args,) if isinstance(args, torch.Tensor) else args
    given = _options.Options.parse({"weights": weights, "skip": ["*"] * wide_activations})
    if weights is not None:
        device_of(module, given)
    stored = given.stored_layers()
    options = Options(
        gradients=torch.is_grad_enabled() and not stored, seed_is_state=True, **stored
    )
    mlir, signature = import_module(module, args, kwargs, options)
    tensors = _find_tensors(module, signature)

    with unwinding_first(), tempfile.TemporaryDirectory(dir=program.parent) as folder:
        new_program, new_weights = Path(folder, program.name), Path(folder, values.name)
        new_program.write_text(mlir)
        absent = [name for name, tensor in tensors.items() if tensor.is_meta]
        if absent and weights is None:
            message = f"'{absent[0]}' is on the meta device, so '{values}' is not written"
            warnings.warn(f"{message}; give fp8-run --weights the model's own files", stacklevel=2)
        elif not absent:
            save_file(_separate(tensors), new_weights)
            new_weights.chmod(new_program.stat().st_mode)  # safetensors makes its files private.
            new_weights.replace(values)
        new_program.replace(program)
    return signature


def _find_tensors(module: torch.nn.Module, signature: Signature) -> dict[str, torch.Tensor]:
    """The weights, and the first value of each state."""
    paths = {each.name: each.path for each in signature.weights}
    paths |= {each.name: each.path for each in signature.state if each.path}
    return {name: signless(attrgetter(path)(module)) for name, path in paths.items()}


def _separate(tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """safetensors takes only dense tensors that share no memory. Copies just the others."""
    seen: set[int] = set()
    separate = {}
    for name, tensor in tensors.items():
        tensor = tensor.detach().contiguous()
        memory = tensor.untyped_storage().data_ptr()
        separate[name] = tensor.clone() if memory in seen else tensor
        seen.add(memory)
    return separate
