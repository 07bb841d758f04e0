from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any

from torch import Tensor

_Ints = int | Sequence[int]
_Geometry = tuple[_Ints, _Ints, _Ints, bool, _Ints, int]

class View:
    def __init__(self, capsule: object) -> None: ...
    def resized(self, shape: Sequence[int], /) -> View: ...

class Window:
    def __init__(self, input_origin: Sequence[int], output_origin: Sequence[int], /) -> None: ...

class PackedWeights: ...

class Fusion:
    def __init__(self, numbers: dict[str, Any], /) -> None: ...

class Operator:
    @property
    def kernel(self) -> str: ...
    @property
    def text(self) -> str: ...
    @property
    def output_shape(self) -> tuple[int, ...]: ...
    @property
    def output_strides(self) -> tuple[int, ...]: ...
    @property
    def output_dtype(self) -> str: ...
    @property
    def has_weight_zero_points(self) -> bool: ...
    @property
    def grid(self) -> tuple[int, ...]: ...
    def input_range(self, dimension: int, begin: int, end: int, /) -> tuple[int, int]: ...
    def workspace_bytes(self, prepacked: bool, /) -> int: ...
    def allocate_output(self) -> Any: ...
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
    weight_zero_points: View | None,
    scales: View | None,
    residual: View | None,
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
    ) -> tuple[Tensor, str] | None: ...
    def fused_forward(
        self,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        geometry: _Geometry,
        fusion: Fusion | None,
        weight_zero_points: Tensor | None,
        scales: Tensor | None,
        residual: Tensor | None,
        like: Tensor,
    ) -> Tensor: ...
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
