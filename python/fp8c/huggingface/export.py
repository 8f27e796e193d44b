"""A model of transformers as a folder. The runtime's writer does the rest, as for fp8-ckpt."""

import copy
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import try_to_load_from_cache
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D
from transformers.quantizers.quantizers_utils import should_convert_module

from .._native import DTYPE_NAMES, runtime, to_dlpack
from .._options import DTYPES, Options
from ..quantized import QuantizedTensor
from .folder import find_layers

_PLAIN, _LINEAR, _TRANSPOSED, _UNREPLACED = range(4)  # fp8rt_export_kind
_TOKENIZERS = "tokenizer*", "vocab.*", "*.model"


@dataclass(frozen=True)
class Export:
    """Making one checks the module, alike in all processes."""

    model: PreTrainedModel
    prefix: str
    """Of the model's paths in the module that holds it."""
    tensors: dict[str, torch.Tensor]
    """The model's state, without what is tied to another."""
    ties: dict[str, str]

    @staticmethod
    def of(module: torch.nn.Module, options: Options) -> "Export":
        prefix, model = _find_model(module)
        state = model.state_dict(keep_vars=True)
        coded = [name for name, each in state.items() if isinstance(each, QuantizedTensor)]
        for name in *coded, *find_layers(options.weights):
            raise ValueError(f"'{name}' holds codes already; an export starts from wide weights")
        with torch.device("meta"):
            fresh = type(model)(copy.deepcopy(model.config))
        _check_like(state, fresh)
        ties = dict(fresh.all_tied_weights_keys)
        if any(state[name] is not state[source] for name, source in ties.items()):
            ties = {}
        return Export(model, prefix, {x: state[x] for x in state if x not in ties}, ties)

    def write(
        self,
        path: Path,
        options: Options,
        format: str | None,
        tokenizer: Any,
        values: Iterator[torch.Tensor],
        check_in: Callable[[], None],
    ) -> None:
        """`values` are those of `tensors`. `check_in` is called once the export is under way."""
        with self._base(path, options, tokenizer) as base:
            writer = runtime.Export(
                path,
                [self._announce(name) for name in [*self.tensors, *self.ties]],
                base=base,
                recipe=self._within_model(options.recipe),
                skip=self._within_model(options.skip),
                format=format or "",
                dtype=options.param_dtype or "",
            )
        with closing(writer):
            check_in()
            for (name, like), value in zip(self.tensors.items(), values, strict=True):
                # Layers run in the module's type, so that is what a recipe rounds further.
                writer.write(name, to_dlpack(value.to("cpu", like.dtype).contiguous()))
                del value
            writer.finish()

    def _announce(self, name: str) -> tuple[str, str, Sequence[int], int, str | None]:
        tensor = self.tensors[self.ties.get(name, name)]
        return name, DTYPE_NAMES[tensor.dtype], tensor.shape, self._kind(name), self.ties.get(name)

    def _kind(self, name: str) -> int:
        path, _, attribute = name.rpartition(".")
        owner = self.model.get_submodule(path) if attribute == "weight" else None
        if not isinstance(owner, torch.nn.Linear):
            return _TRANSPOSED if isinstance(owner, Conv1D) else _PLAIN
        kept = list(self.model._keep_in_fp32_modules or ())
        is_replaced = type(owner) is torch.nn.Linear and should_convert_module(path, kept)
        return _LINEAR if is_replaced else _UNREPLACED

    def _within_model(self, globs: str) -> str:
        return ",".join(each.removeprefix(self.prefix) for each in globs.split(","))

    @contextmanager
    def _base(self, path: Path, options: Options, tokenizer: Any) -> Iterator[Path]:
        """A folder with the model's config as it is now, and its tokenizer."""
        origin, weights = _folder_of_config(self.model), options.weights
        sources = origin, weights and (weights.parent if weights.is_file() else weights)
        if path.exists() and any(x and x.exists() and x.samefile(path) for x in sources):
            raise ValueError(f"'{path}' is where the model came from; export to another folder")
        if weights and (weights / "config.json").is_file():
            origin = weights
        if isinstance(tokenizer, str | Path):
            origin, tokenizer = Path(tokenizer).expanduser().absolute(), None
            if not _has_tokenizer(origin):
                raise FileNotFoundError(f"tokenizer: there is none in the folder '{origin}'")
        config = copy.deepcopy(self.model.config)
        config.architectures = [type(self.model).__name__]
        config.dtype = DTYPES[options.param_dtype] if options.param_dtype else self.model.dtype
        if not self.ties and getattr(config, "tie_word_embeddings", False):
            config.tie_word_embeddings = False
        with tempfile.TemporaryDirectory() as name:
            base = Path(name)
            config.save_pretrained(base)
            if self.model.can_generate():
                # Its save_pretrained refuses settings that many published models have.
                self.model.generation_config.to_json_file(base / "generation_config.json")
            if tokenizer is not None:
                tokenizer.save_pretrained(base)
            elif origin:
                for file in origin.iterdir():
                    if not (base / file.name).exists():
                        (base / file.name).symlink_to(file)
            if not _has_tokenizer(base):
                place = f"in '{origin}'" if origin else "since the model came from no folder"
                message = f"no tokenizer was found {place}; pass one as tokenizer="
                warnings.warn(message, stacklevel=1)
            yield base


def _find_model(module: torch.nn.Module) -> tuple[str, PreTrainedModel]:
    models = [(path, x) for path, x in module.named_modules() if isinstance(x, PreTrainedModel)]
    if not models:
        raise TypeError(
            f"{type(module).__name__} holds no model of transformers, so it has no config to"
            " export; save a checkpoint, and give that to fp8-ckpt export with a --base"
        )
    path, model = models[0]
    inside = set(model.parameters())
    for name, each in module.named_parameters():
        if each not in inside and each.requires_grad:
            raise ValueError(f"'{name}' is outside the {type(model).__name__}, and would be lost")
    return path and f"{path}.", model


def _check_like(state: dict[str, Any], fresh: PreTrainedModel) -> None:
    """transformers builds a model from its config alone."""
    expected = fresh.state_dict()
    for name in *state, *expected:
        ours, theirs = (
            f"is {list(each[name].shape)}" if name in each else "is absent"
            for each in (state, expected)
        )
        if ours != theirs:
            raise ValueError(
                f"'{name}' {ours}, but {theirs} in the {type(fresh).__name__} that the config"
                " describes. Merge any adapters, and bring the config up to date"
            )


def _folder_of_config(model: PreTrainedModel) -> Path | None:
    """It may be in the hub's cache."""
    name = model.config.name_or_path
    if not name:
        return None
    if Path(name).is_dir():
        return Path(name).absolute()
    try:
        revision = getattr(model.config, "_commit_hash", None)
        config = try_to_load_from_cache(name, "config.json", revision=revision)
    except ValueError:  # It is no name on the hub.
        return None
    return Path(config).parent if isinstance(config, str) else None


def _has_tokenizer(folder: Path) -> bool:
    return any(any(folder.glob(each)) for each in _TOKENIZERS)
