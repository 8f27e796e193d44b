"""What transformers knows about its models: names in files, and how to fill buffers."""

import sys
from collections.abc import Sequence

import torch

from .sources import Source, holding


def _find_models(module: torch.nn.Module) -> dict[str, torch.nn.Module]:
    """The models of transformers in `module`, by the prefix of their paths, outermost first."""
    library = sys.modules.get("transformers.modeling_utils")
    return {
        path and f"{path}.": each
        for path, each in module.named_modules()
        if library and isinstance(each, library.PreTrainedModel)
    }


class FileNames:
    """Gives the names that a weight may have in the files of the model that holds it."""

    def __init__(self, module: torch.nn.Module) -> None:
        models = _find_models(module)
        self.prefix = next(iter(models), "")
        # With two models side by side, a short name could be either one's.
        is_single = models and all(each.startswith(self.prefix) for each in models)
        self.model = models[self.prefix] if is_single else None
        self.renamings = []
        if self.model and (conversions := sys.modules.get("transformers.conversion_mapping")):
            self.renamings = [
                each.reverse_transform()
                for each in conversions.get_model_conversion_mapping(self.model)
                if isinstance(each, conversions.WeightRenaming)
            ]

    def __call__(self, path: str) -> list[str]:
        if self.model is None or not path.startswith(self.prefix):
            return []
        names = [path.removeprefix(self.prefix)]
        for renaming in self.renamings:
            names = list(dict.fromkeys([*names, renaming.rename_source_key(names[-1])[0]]))
        # A file holds the base model alone, or under a prefix and beside a head.
        base = f"{self.model.base_model_prefix}."
        if self.model.base_model is self.model:
            return names + [base + name for name in names if base != "."]
        return names + [name.removeprefix(base) for name in names]


def rebuild_constant(
    module: torch.nn.Module, sources: Sequence[Source], constant: Source
) -> torch.Tensor | None:
    """The value of a non-persistent buffer that is on the meta device, and so in no file.

    As when transformers loads a model, the owner is initialized again; here on stand-ins.
    """
    owner, name = constant.slots[0]
    models = _find_models(module)
    around = [model for prefix, model in models.items() if constant.paths[0].startswith(prefix)]
    inside = set(owner.modules())
    stand_ins = {
        each: torch.empty(each.tensor.shape, dtype=each.tensor.dtype, device="meta")
        for each in sources
        if any(holder in inside for holder, _ in each.slots)
    }
    blank = stand_ins[constant] = torch.empty_like(stand_ins[constant], device="cpu")
    with (
        holding(module, stand_ins),
        torch.no_grad(),
        torch.device("cpu"),
        torch.random.fork_rng([]),
    ):
        if around:
            around[-1]._init_weights(owner)  # type: ignore[operator]
        elif hasattr(owner, "reset_parameters"):
            owner.reset_parameters()  # type: ignore[operator]
        value: torch.Tensor = getattr(owner, name)
    is_filled = not value.is_meta and (value is not blank or blank._version > 0)
    return value.to(blank.dtype) if is_filled else None
