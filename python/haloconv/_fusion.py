"""The keywords for zero points and the epilogue."""

from numbers import Number
from typing import Any, Literal, NamedTuple, TypedDict

from haloconv import _native

Activation = Literal["relu", "clamp", "leaky_relu", "silu", "gelu", "hard_swish"]

_LONG_NAMES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16", "fp64": "float64"}
_SHORT_NAMES = {long: short for short, long in _LONG_NAMES.items()}


class Fusion(TypedDict, total=False):
    """The output is `activation(scale * sum + bias + residual_scale * residual)`."""

    input_zero_point: int
    """Of an 8-bit input. Padding equals it."""
    weight_zero_point: Any
    """A number, or an array of the weight's dtype with one for each output channel."""
    scale: Any
    """A number, or an fp32 array with one for each output channel."""
    residual: Any
    """Of the output's shape. It may be `out` itself."""
    residual_scale: float
    residual_zero_point: int
    activation: Activation | None
    low: float
    """Of the clamp."""
    high: float
    slope: float
    """Of the leaky ReLU; 0.01 by default."""
    output_dtype: Any
    """By default the input's, or int32 for an 8-bit input."""
    output_scale: float
    """An integer output is `round(value / output_scale) + output_zero_point`, saturated."""
    output_zero_point: int


class Arrays(NamedTuple):
    """In the order that an operator takes them."""

    weight_zero_point: Any = None
    scale: Any = None
    residual: Any = None


def library_name(dtype: str) -> str:
    """What NumPy and PyTorch call one of our dtypes."""
    return _LONG_NAMES.get(dtype, dtype)


def _own_name(dtype: Any) -> str:
    name = getattr(dtype, "__name__", None) or str(dtype).removeprefix("torch.")
    return _SHORT_NAMES.get(name, name)


def split(options: Fusion) -> tuple[_native.Fusion | None, Arrays]:
    """The numbers, or None if nothing is fused, and the arrays."""
    if Fusion.__optional_keys__.isdisjoint(options):
        return None, Arrays()
    given: dict[str, Any] = {
        name: value
        for name, value in options.items()
        if name in Fusion.__optional_keys__ and value is not None
    }
    if not given:
        return None, Arrays()
    if "output_dtype" in given:
        given["output_dtype"] = _own_name(given["output_dtype"])
    arrays = {
        name: given.pop(name)
        for name in Arrays._fields
        if name in given and (name == "residual" or not isinstance(given[name], Number))
    }
    return _native.Fusion(given), Arrays(**arrays)
