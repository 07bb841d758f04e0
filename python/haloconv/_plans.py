"""A chosen kernel and tiling, ready to run."""

from os import PathLike
from typing import Any, NamedTuple

from haloconv import _native
from haloconv._fusion import Arrays, as_returned
from haloconv._libraries import library_of


class Views(NamedTuple):
    x: _native.View
    w: _native.View | None
    bias: _native.View | None
    fused: Arrays
    out: _native.View | None


class Call:
    """The arrays of one call."""

    def __init__(self, x: Any, w: Any, bias: Any, fused: Arrays, out: Any) -> None:
        self.library = library = library_of(x)
        self.out = out
        if out is not None and type(out).__module__.startswith("jax"):
            raise ValueError("out cannot be a JAX array, which is immutable")
        of_x = library.view(x, "x")

        def view(array: Any, name: str) -> _native.View | None:
            if array is None:
                return None
            own = library.view(array, name)
            return own.for_each_sample(of_x) if name.startswith("input_") else own

        fused = Arrays(*map(view, fused, fused._fields))
        self.views = Views(of_x, view(w, "w"), view(bias, "bias"), fused, view(out, "out"))

    def run(
        self,
        operator: _native.Operator,
        packed: _native.PackedWeights | None = None,
        window: _native.Window | None = None,
    ) -> list[Any]:
        """Returns the outputs in the operator's order. `out` is the last."""
        library, (x, w, bias, fused, out) = self.library, self.views
        fresh = [
            library.new_output(operator, operand)
            for operand in operator.outputs[: -1 if out else None]
        ]
        outputs = [*(library.view(array, "out") for array in fresh), out]
        count = operator.workspace_bytes(packed is not None)
        workspace = library.view(library.new_bytes(operator, count), "workspace") if count else None
        tensors = [*filter(None, (x, w, bias, *fused, *outputs))]
        operator.run(tensors, workspace, library.stream, packed, window)
        given = [library.finish(operator, self.out, ours=False)] if out else []
        return [library.finish(operator, array, ours=True) for array in fresh] + given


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
        self, x: Any, w: Any = None, bias: Any = None, *, out: Any = None, **arrays: Any
    ) -> Any:
        """Takes the arrays that it was made with; if frozen, all but `w` and its zero points."""
        fused = Arrays(**arrays)
        if self._packed is None and w is None:
            raise TypeError("this plan is not frozen, so it needs w")
        if self._packed is not None and (w is not None or fused.weight_zero_point is not None):
            raise TypeError("this plan is frozen with its own weights, so it takes no w")
        # The operator ignores the weights' place when it has packed ones.
        if self._packed is not None:
            w = x
            if self._operator.has_weight_zero_points:
                fused = fused._replace(weight_zero_point=x)
        return as_returned(Call(x, w, bias, fused, out).run(self._operator, self._packed))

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
