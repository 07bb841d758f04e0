"""A chosen kernel and tiling, ready to run."""

from os import PathLike
from typing import Any, NamedTuple, TypeVar

from haloconv import _native
from haloconv._fusion import Arrays
from haloconv._libraries import library_of

Array = TypeVar("Array")


class Views(NamedTuple):
    x: _native.View
    w: _native.View
    bias: _native.View | None
    weight_zero_point: _native.View | None
    scale: _native.View | None
    residual: _native.View | None
    out: _native.View | None


class Call:
    """The arrays of one call."""

    def __init__(self, x: Any, w: Any, bias: Any, fused: Arrays, out: Any) -> None:
        self.library = library = library_of(x)
        self.out = out
        if out is not None and type(out).__module__.startswith("jax"):
            raise ValueError("out cannot be a JAX array, which is immutable")
        self.views = Views(
            library.view(x, "x"),
            library.view(w, "w"),
            *[
                None if array is None else library.view(array, name)
                for array, name in zip((bias, *fused, out), Views._fields[2:], strict=True)
            ],
        )

    def run(
        self,
        operator: _native.Operator,
        packed: _native.PackedWeights | None = None,
        window: _native.Window | None = None,
    ) -> Any:
        library, (*inputs, out) = self.library, self.views
        output = library.new_output(operator) if self.out is None else self.out
        tensors = [*filter(None, inputs), out or library.view(output, "out")]
        count = operator.workspace_bytes(packed is not None)
        workspace = library.view(library.new_bytes(operator, count), "workspace") if count else None
        operator.run(tensors, workspace, library.stream, packed, window)
        return library.finish(operator, output, ours=self.out is None)


class Plan:
    """Runs arrays of the shapes, strides and dtype that it was made for. `str` gives its text."""

    def __init__(
        self, operator: _native.Operator, packed: _native.PackedWeights | None = None
    ) -> None:
        self._operator = operator
        self._packed = packed

    @property
    def kernel(self) -> str:
        return self._operator.kernel

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self._operator.output_shape

    @property
    def workspace_bytes(self) -> int:
        return self._operator.workspace_bytes(self._packed is not None)

    def __call__(
        self,
        x: Array,
        w: Any = None,
        bias: Any = None,
        *,
        out: Any = None,
        weight_zero_point: Any = None,
        scale: Any = None,
        residual: Any = None,
    ) -> Array:
        """Takes the arrays that it was made with; if frozen, all but `w` and its zero points."""
        if self._packed is None and w is None:
            raise TypeError("this plan is not frozen, so it needs w")
        if self._packed is not None and (w is not None or weight_zero_point is not None):
            raise TypeError("this plan is frozen with its own weights, so it takes no w")
        # The operator ignores the weights' place when it has packed ones.
        if self._packed is not None:
            w, weight_zero_point = x, x if self._operator.has_weight_zero_points else None
        call = Call(x, w, bias, Arrays(weight_zero_point, scale, residual), out)
        result: Array = call.run(self._operator, self._packed)
        return result

    def save(self, path: str | PathLike[str]) -> None:
        """Writes the text that `load_plan` and `haloconv run --plan` read. It holds no weights."""
        self._operator.save(path)

    def __str__(self) -> str:
        return self._operator.text

    def __repr__(self) -> str:
        return f"<haloconv.Plan {self.kernel} for an output of shape {self.output_shape}>"


def load_plan(path: str | PathLike[str]) -> Plan:
    """Reads a saved plan of a forward or transposed convolution, which may have been edited."""
    return Plan(_native.load(path))
