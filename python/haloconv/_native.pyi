from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any

from torch import Tensor

_Ints = int | Sequence[int]
_Geometry = tuple[_Ints, _Ints, _Ints, bool, _Ints, int]
# With the padding after each axis.
_UnevenGeometry = tuple[_Ints, _Ints, _Ints, bool, _Ints, int, _Ints]

class View:
    def __init__(self, capsule: object) -> None: ...
    def resized(self, shape: Sequence[int], /) -> View: ...
    def for_each_sample(self, input: View, /) -> View: ...

class Window:
    def __init__(self, input_origin: Sequence[int], output_origin: Sequence[int], /) -> None: ...

class PackedWeights: ...

class Fusion:
    def __init__(self, numbers: dict[str, Any], /) -> None: ...

class Operand:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> str: ...

class Operator:
    @property
    def kernel(self) -> str: ...
    @property
    def text(self) -> str: ...
    @property
    def output_shape(self) -> tuple[int, ...]: ...
    @property
    def outputs(self) -> list[Operand]: ...
    @property
    def has_weight_zero_points(self) -> bool: ...
    @property
    def grid(self) -> tuple[int, ...]: ...
    def input_range(self, dimension: int, begin: int, end: int, /) -> tuple[int, int]: ...
    def workspace_bytes(self, prepacked: bool, /) -> int: ...
    def allocate(self, operand: Operand, /) -> Any: ...
    def allocate_bytes(self, count: int, /) -> Any: ...
    def synchronize(self) -> None: ...
    def save(self, path: str | PathLike[str], /) -> None: ...
    def pack(self, weight: View, zero_points: View | None, stream: int) -> PackedWeights: ...
    def run(
        self,
        tensors: Sequence[View],
        workspace: View | None,
        stream: int,
        packed: PackedWeights | None,
        window: Window | None,
    ) -> None: ...

def check_apart(out: View, input: View, /) -> None: ...
def find(
    input: View,
    weight: View,
    bias: View | None,
    arrays: tuple[View | None, ...],
    out: View | None,
    fusion: Fusion | None,
    stride: _Ints,
    padding: _Ints,
    padding_after: _Ints,
    same: bool,
    dilation: _Ints,
    groups: int,
    ceil_mode: bool,
    transposed: bool,
    output_padding: _Ints,
    batch_invariant: bool,
    direct_sum: bool,
    allow_tf32: bool,
    channels_first: bool,
    threads: int,
    kernels: Sequence[str],
    workspace_limit: int | None,
    prepacked: bool,
) -> Operator: ...
def find_statistics(input: View, /) -> Operator: ...
def find_normalize(
    input: View,
    arrays: tuple[View | None, ...],
    out: View | None,
    fusion: Fusion | None,
    channels_first: bool,
) -> Operator: ...
def load(path: str | PathLike[str], /) -> Operator: ...
def kernels() -> list[tuple[str, str, str, str]]: ...
def load_plugin(path: str | PathLike[str], /) -> None: ...
def cpu_instruction_set() -> str: ...

class Halos:
    def __init__(self, input: _Ints, weight: _Ints, geometry: _Geometry, /) -> None: ...
    def output_size(self, dimension: int, /) -> int: ...
    def input_range(self, dimension: int, begin: int, end: int, /) -> tuple[int, int]: ...

DEFAULT_CANDIDATES: int

class TuneResult:
    kernel: str
    microseconds: float
    default_microseconds: float | None
    gain: float | None
    candidates: int
    failures: list[str]

class Tuner:
    def tune(
        self,
        operator: Operator,
        candidates: int,
        prepacked: bool,
        kernels: Sequence[str],
        workspace_limit: int | None,
    ) -> TuneResult: ...
    def has_tuned(self, operator: Operator, prepacked: bool, /) -> bool: ...

def open_tuner(file: str | PathLike[str] | None) -> Tuner: ...
def load_tuning(path: str | PathLike[str], /) -> None: ...

class Frozen: ...

# With only_tuned, each method returns None in place of running one of the `untuned` kernels.
class Torch:
    def __init__(
        self,
        exchange: object,
        parallel: int,
        thread_count: Callable[[], int],
        allows_tf32: Callable[[], bool],
        new_tensor: Callable[[Tensor, tuple[int, ...], tuple[int, ...], str], Tensor],
        untuned: Sequence[str],
        /,
    ) -> None: ...
    # Each is called after every run, with the operator and whether its weights were packed.
    @property
    def observers(self) -> list[Callable[[Operator, bool], None]]: ...
    def forward(
        self,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        geometry: _Geometry,
        only_tuned: bool,
        frozen: Frozen | None,
        fusion: Fusion | None = None,
    ) -> tuple[Tensor, str] | None: ...
    def fused_forward(
        self,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        geometry: _UnevenGeometry,
        fusion: Fusion | None,
        arrays: tuple[Tensor | None, ...],
    ) -> list[Tensor]: ...
    def normalize(
        self, input: Tensor, fusion: Fusion | None, arrays: tuple[Tensor | None, ...]
    ) -> list[Tensor]: ...
    def statistics(self, input: Tensor, /) -> list[Tensor]: ...
    def input_gradient(
        self,
        gradient: Tensor,
        input: Tensor,
        weight: Tensor,
        geometry: _Geometry,
        only_tuned: bool,
        /,
    ) -> Tensor | None: ...
    def weight_gradient(
        self,
        gradient: Tensor,
        input: Tensor,
        weight: Tensor,
        geometry: _Geometry,
        only_tuned: bool,
        with_bias: bool,
        /,
    ) -> tuple[Tensor, Tensor | None] | None: ...
