"""The C API of libfp8rt, which `fp8rt.h` and docs/runtime.md describe in full."""

import enum
import os
from collections.abc import Mapping, Sequence, Sized
from typing import Any, Final, Literal, Protocol, TypeAlias, final

# A dense row-major tensor in host or CUDA memory: anything with `__dlpack__`, or a
# capsule. `torch.utils.dlpack.to_dlpack(tensor)` is the fastest; a capsule serves once.
_Array: TypeAlias = object
_Path: TypeAlias = str | os.PathLike[str]

class Error(RuntimeError):
    """A failure in the runtime, with its message."""

class _Store(Protocol):
    """Where ranks meet, such as a `torch.distributed.PrefixStore`. It starts empty."""

    def set(self, key: str, value: bytes, /) -> None: ...
    def check(self, keys: list[str], /) -> bool: ...
    def get(self, key: str, /) -> bytes: ...

@final
class Tensor:
    @property
    def index(self) -> int: ...
    @property
    def name(self) -> str: ...
    @property
    def role(self) -> Literal["input", "output", "weight", "state", "constant"]: ...
    @property
    def dtype(self) -> str:
        """f32, f16, bf16, f64, e4m3, e5m2, bool, i8, u8, i16, i32, i64 and so on."""
    @property
    def shape(self) -> list[int]:
        """That of the whole tensor."""
    @property
    def aliases(self) -> list[str]: ...
    @property
    def trained(self) -> bool:
        """Whether it is state or an input that is one of the model's weights."""

@final
class Entry:
    @property
    def name(self) -> str: ...
    @property
    def inputs(self) -> list[Tensor]: ...
    @property
    def outputs(self) -> list[Tensor]: ...

@final
class Program:
    """A checked .fp8x file. The file is not needed afterwards."""

    def __init__(self, path: _Path) -> None: ...
    @property
    def target(self) -> str: ...
    @property
    def checksum(self) -> int: ...
    @property
    def mesh(self) -> dict[str, int]: ...
    @property
    def tensors(self) -> list[Tensor]: ...
    @property
    def entries(self) -> list[Entry]: ...
    @property
    def listing(self) -> str: ...

@final
class Weights:
    """Whole tensors by name. Those given hide those of `path`.

    `path` is a safetensors file or a Hugging Face folder. Work queued on a CUDA
    tensor must have finished before it is loaded. With `lend`, sessions may keep a
    given tensor and read it in place, instead of copying it.
    """

    def __init__(
        self,
        tensors: Mapping[str, _Array] = {},
        path: _Path | None = None,
        *,
        lend: bool = False,
    ) -> None: ...
    def __contains__(self, name: str) -> bool: ...

class Packing(enum.Enum):
    none = 0
    int4 = 1
    uint4 = 2

class Exchange(enum.Enum):
    broadcast = 0
    gather_rounds = 1
    none = 2

@final
class Shard:
    """A box of a tensor to save or to fill, which `fp8rt/checkpoint.h` describes."""

    def __init__(
        self,
        name: str,
        data: _Array,
        offsets: Sequence[int],
        shape: Sequence[int],
        replica: int,
        *,
        attributes: str = "",
        block: Sequence[int] | None = None,
        scale: _Array | None = None,
        zero_point: _Array | None = None,
        packing: Packing = ...,
        packed_dim: int = 0,
    ) -> None:
        """With a `block`, `data` holds codes."""

@final
class SavedTensor:
    index: Final[int]
    name: Final[str]
    dtype: Final[str]
    attributes: Final[str]
    shape: Final[list[int]]
    bytes: Final[int]
    block: Final[list[int] | None]
    """If it is quantized, the largest with which all of it can be read."""
    scale_dtype: Final[str | None]
    zero_point_dtype: Final[str | None]
    packing: Final[Packing]
    packed_dim: Final[int]

@final
class Checkpoint:
    """An open one, which outlasts a save over its path."""

    def __init__(self, path: _Path, /) -> None: ...
    @staticmethod
    def exists(path: _Path, /) -> bool: ...
    @property
    def tensors(self) -> list[SavedTensor]: ...
    def verify(self, tensor: int, /) -> None:
        """Checks the data of `tensors[tensor]` against its checksums."""

@final
class Saved:
    @property
    def written(self) -> int: ...
    @property
    def done(self) -> bool: ...
    def wait(self) -> None:
        """Raises the failure of a save in the background."""

@final
class Save:
    """The arguments of a save. With a `refusal`, it fails on all ranks for that reason."""

    def __init__(
        self,
        path: _Path,
        shards: list[Shard],
        *,
        serial: bool = False,
        background: bool = False,
        refusal: str | None = None,
    ) -> None: ...
    def run(self) -> Saved:
        """In this process alone."""

@final
class Loaded:
    read: Final[int]
    received: Final[int]

@final
class Load:
    """The arguments of a load, likewise."""

    def __init__(
        self,
        checkpoint: Checkpoint | None,
        shards: list[Shard],
        *,
        exchange: Exchange = ...,
        refusal: str | None = None,
    ) -> None: ...
    def run(self) -> Loaded: ...

@final
class Session:
    """A program on this process's ranks.

    A session and its siblings are a family, which one thread uses at a time. A call
    refused for its arguments changes nothing. Any other failure, Ctrl-C and a failed
    `check_finite` among them, ends the family: see `ended`.

    With a `store`, this process is one rank, and all make the same calls in one order.
    """

    def __init__(
        self,
        program: Program,
        *,
        threads: int = 0,
        timeout: float = 300,
        gpu: int = 0,
        check_finite: bool = False,
        store: _Store | None = None,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        """`gpu` is that of this process's first rank; other ranks take the next ones."""
    def sibling(self, program: Program, *, share_state: bool = False) -> Session:
        """A session for another program with the same target and mesh.

        It shares the family's threads, links, weights and prepared weights, and with
        `share_state` this session's state, by name. It still needs `load`.
        """
    def load(self, weights: Weights) -> None:
        """Brings in what the family lacks, once. Absent state starts as zeros, unless trained."""
    def reload(self, weights: Weights) -> None:
        """Replaces the weights of the whole family. State stays."""
    def reset_state(self, values: Weights | None = None) -> None:
        """Sets all of this program's state from `values`, as a first load does."""
    def write_state(self, values: Weights) -> None:
        """Sets the state that `values` name, and leaves the rest."""
    def save(self, save: Save, /) -> Saved:
        """Saves the family's state along with the shards."""
    def restore(self, checkpoint: Checkpoint, names: Sequence[str], exchange: Exchange, /) -> None:
        """Sets this state, which a later `load` then leaves alone."""
    def call(
        self,
        entry: int,
        inputs: Sequence[_Array],
        outputs: Sequence[_Array],
        stream: int | None = None,
    ) -> int:
        """Calls `program.entries[entry]`, and returns the number of bytes copied.

        The tensors come in the entry's order. Outputs have `local_shape`; inputs have
        that or their whole shape. They are used in place where that is possible.

        `stream` is `torch.cuda.current_stream().cuda_stream`, for CUDA tensors. The
        call is ordered on it and may only be queued. Without it, the call is waited for.
        """
    def local_shape(self, tensor: int) -> list[int]:
        """The shape of `program.tensors[tensor]`, or with a store of this rank's part."""
    def read(self, tensor: int, into: _Array) -> None:
        """Copies state into a tensor of `local_shape`."""
    def gather(self, tensor: int, into: _Array) -> None:
        """Copies state, whole, into a tensor on the host. All processes call it."""
    def memory(self) -> dict[str, int]:
        """The bytes that the family holds in this process.

        The keys are weights, borrowed (weights read in place), prepared, state and
        scratch; and loaded, the bytes read from `Weights` so far.
        """
    def traffic(self, entry: int | None, rank: int) -> dict[str, tuple[int, int]]:
        """Calls and bytes of each collective used in one call, or with None at load."""
    def maximum(self, value: int) -> int:
        """Waits for all processes, and returns the largest of their values."""
    def abort(self, reason: str) -> None:
        """Ends the family, so that its peers fail at once with `reason`."""
    @property
    def ended(self) -> bool: ...

class Wire(enum.Enum):
    none = 0
    f16 = 1
    bf16 = 2
    e4m3 = 3
    e5m2 = 4

class Reduction(enum.Enum):
    sum = 0
    mean = 1
    product = 2
    min = 3
    max = 4

@final
class CollectiveOptions:
    def __init__(self, wire: Wire, stream: int | None = None, tag: str = "") -> None:
        """`stream` is as for `Session.call`. The ranks must agree on `tag`."""

@final
class Group:
    """This process's end of a group, whose collectives `fp8rt/collectives.h` describes."""

    def __init__(
        self, *, store: _Store, rank: int, world_size: int, timeout: float = 300
    ) -> None: ...
    def all_gather(
        self, input: _Array, outputs: Sequence[_Array], options: CollectiveOptions, /
    ) -> None: ...
    def all_to_all(
        self, inputs: Sequence[_Array], outputs: Sequence[_Array], options: CollectiveOptions, /
    ) -> None: ...
    def all_to_all_single(
        self,
        input: _Array,
        input_splits: Sequence[int],
        output: _Array,
        output_splits: Sequence[int],
        options: CollectiveOptions,
        /,
    ) -> None: ...
    def broadcast(self, tensor: _Array, root: int, options: CollectiveOptions, /) -> None: ...
    def reduce_scatter(
        self,
        inputs: Sequence[_Array],
        output: _Array,
        reduction: Reduction,
        options: CollectiveOptions,
        /,
    ) -> None: ...
    def all_reduce(
        self, tensor: _Array, reduction: Reduction, options: CollectiveOptions, /
    ) -> None: ...
    def save(self, save: Save, /) -> Saved: ...
    def load(self, load: Load, /) -> Loaded: ...
    def refuse(self, reason: str, /) -> None:
        """Stands in for a call with bad arguments. It raises, as the peers' calls do."""
    def traffic(self) -> dict[str, tuple[int, int]]:
        """Calls and bytes of each collective used so far."""

@final
class Export:
    """A Hugging Face folder that is being written. See fp8rt/export.h."""

    def __init__(
        self,
        path: _Path,
        tensors: Sequence[tuple[str, str, Sequence[int], int, str | None]],
        *,
        base: _Path,
        recipe: str,
        skip: str = "",
        format: str = "",
        dtype: str = "",
        max_shard_bytes: int = 0,
    ) -> None:
        """A tensor is its name, dtype, shape, kind, and the tensor that it is tied to."""
    def write(self, name: str, tensor: _Array) -> None: ...
    def finish(self) -> None: ...
    def close(self) -> None:
        """Unless it is finished, this removes what was written."""

@final
class Trace:
    """Records every session of the process from now on. With a store, processes share a file."""

    def __init__(
        self,
        *,
        store: _Store | None = None,
        rank: int = 0,
        world_size: int = 1,
        timeout: float = 300,
        max_steps: int = 0,
    ) -> None: ...
    def finish(self, path: _Path) -> int:
        """Writes the file, and returns how many steps were past the limit."""
    def close(self) -> None:
        """Discards what has not been written."""

@final
class Snapshot:
    """Whether containers and tensors are as they were."""

    def add_entries(self, mapping: dict[Any, Any], keys: set[Any], /) -> None: ...
    def add_items(self, items: list[Any], /) -> None: ...
    def add_length(self, container: Sized, /) -> None: ...
    def add_tensor(self, tensor: object, has_version: bool, /) -> None:
        """Its address, layout, `_version`, and on the CPU its first bytes."""
    def is_current(self) -> bool: ...
