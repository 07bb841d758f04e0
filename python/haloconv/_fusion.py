"""The keywords for all that is fused with a convolution."""

from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any, Literal, NamedTuple, TypedDict

from haloconv import _native

Activation = Literal["relu", "clamp", "leaky_relu", "silu", "gelu", "hard_swish"]
PaddingMode = Literal["zeros", "replicate", "reflect", "circular"]

_LONG_NAMES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16", "fp64": "float64"}
_SHORT_NAMES = {long: short for short, long in _LONG_NAMES.items()}


class Fusion(TypedDict, total=False):
    """The output is `activation(scale * sum + bias + residual_scale * residual)`.

    Before that, the input is upsampled, joined, normalized, put behind the cache and padded.
    """

    upsample: int | Sequence[int]
    """Repeats each element so often: one factor, or one per axis."""
    crop: int | Sequence[int]
    """Drops so many of the first element's repeats."""
    join: Any
    """More channels, after the input's. They already have the upsampled size."""
    rms_epsilon: float
    """Divides by `sqrt(mean square over the channels + rms_epsilon)`."""
    input_scale: Any
    """An fp32 array, for each channel or for each sample and channel."""
    input_shift: Any
    input_activation: Activation | None
    """Any but the clamp."""
    input_slope: float
    cache: Any
    """Frames, already normalized, that take the place of the first axis's leading padding."""
    padding_mode: PaddingMode | Sequence[PaddingMode]
    return_cache: bool
    """Also returns the next call's cache."""
    return_statistics: bool
    """Also returns the output's mean and biased variance, for each sample and channel."""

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
    join: Any = None
    cache: Any = None
    input_scale: Any = None
    input_shift: Any = None


_KEYS = Fusion.__optional_keys__ | {"channels_last"}


def library_name(dtype: str) -> str:
    """What NumPy and PyTorch call one of our dtypes."""
    return _LONG_NAMES.get(dtype, dtype)


def _own_name(dtype: Any) -> str:
    name = getattr(dtype, "__name__", None) or str(dtype).removeprefix("torch.")
    return _SHORT_NAMES.get(name, name)


def split(options: Mapping[str, Any]) -> tuple[_native.Fusion | None, Arrays]:
    """The numbers, or None if nothing is fused, and the arrays."""
    if _KEYS.isdisjoint(options):
        return None, Arrays()
    given: dict[str, Any] = {
        name: value for name, value in options.items() if name in _KEYS and value is not None
    }
    if not given:
        return None, Arrays()
    if "output_dtype" in given:
        given["output_dtype"] = _own_name(given["output_dtype"])
    arrays = {
        name: given.pop(name)
        for name in Arrays._fields
        if name in given
        and not (name in ("weight_zero_point", "scale") and isinstance(given[name], Number))
    }
    return _native.Fusion(given), Arrays(**arrays)


def as_returned(outputs: Sequence[Any]) -> Any:
    """An operator's last output is the main one."""
    return outputs[0] if len(outputs) == 1 else (outputs[-1], *outputs[:-1])
