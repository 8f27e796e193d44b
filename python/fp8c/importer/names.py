"""What a module's weights, layers and submodules are called in the program."""

from collections.abc import Sequence

import torch

from .huggingface import FileNames
from .sources import Source


class Names:
    def __init__(self, module: torch.nn.Module, held: Sequence[Source], strip_prefix: str) -> None:
        self._prefix = strip_prefix
        self._in_files = FileNames(module)
        self._taken = {name for each in held for name in self._all_of(each)}
        self._tied: dict[str, list[str]] = {}
        for each in held:
            layers = self._layers(each)
            self._tied |= dict.fromkeys(layers, layers)
        self.modules = {
            each: f"{path}.".removeprefix(strip_prefix)[:-1]
            for path, each in module.named_modules()
        }

    def of(self, source: Source) -> str:
        return source.stored[1].name if source.stored else self._all_of(source)[0]

    def aliases(self, source: Source) -> list[str]:
        """The names of the weights that it is tied to, and those that a file may use."""
        in_files = [name for path in source.paths for name in self._in_files(path)]
        others = [*self._all_of(source)[1:], *(x for x in in_files if x not in self._taken)]
        return list(dict.fromkeys(others))

    def layer(self, source: Source) -> str:
        return self._layers(source)[0]

    def layer_in(self, layer: str, module: str) -> str:
        """Of a tied layer's names, the one inside `module`: a tied head is `lm_head`."""
        inside = (each for each in self._tied[layer] if f"{each}.".startswith(f"{module}."))
        return next(inside, self._tied[layer][0])

    def _layers(self, source: Source) -> list[str]:
        """The parts of a quantized weight are one layer's."""
        names = self._all_of(source)
        if source.whole is not None:
            names = [name.rpartition(".")[0] for name in names]
        return [name.removesuffix(".weight") for name in names]

    def _all_of(self, source: Source) -> list[str]:
        if source.leaf is not None:
            return source.paths
        return [path.removeprefix(self._prefix) for path in source.paths]
