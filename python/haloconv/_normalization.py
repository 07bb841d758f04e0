"""The two operators that the ends of a chain of fused convolutions need."""

from typing import Any

from haloconv import _native
from haloconv._fusion import Activation, Arrays, split
from haloconv._plans import Call


def statistics(x: Any) -> tuple[Any, Any]:
    """The mean and the biased variance over space, in fp32, for each sample and channel."""
    call = Call(x, None, None, Arrays(), None)
    mean, variance = call.run(_native.find_statistics(call.views.x))
    return mean, variance


def as_prologue(
    scale: Any, shift: Any, rms_epsilon: float | None, activation: str | None, slope: float | None
) -> dict[str, Any]:
    """The arguments of `normalize`, as keywords of a convolution."""
    return {
        "input_scale": scale,
        "input_shift": shift,
        "rms_epsilon": rms_epsilon,
        "input_activation": activation,
        "input_slope": slope,
    }


def normalize(
    x: Any,
    scale: Any = None,
    shift: Any = None,
    *,
    rms_epsilon: float | None = None,
    activation: Activation | None = None,
    slope: float | None = None,
    out: Any = None,
) -> Any:
    """`activation(x * scale + shift)`, with fp32 numbers for each channel, or sample and channel.

    With `rms_epsilon`, `x` is first divided by its root mean square over the channels.
    """
    numbers, arrays = split(as_prologue(scale, shift, rms_epsilon, activation, slope))
    call = Call(x, None, None, arrays, out)
    views, row_major = call.views, call.library.row_major_only
    return call.run(_native.find_normalize(views.x, views.fused, views.out, numbers, row_major))[0]
