"""Fused calls: in haloconv's kernels where nothing needs the parts, and otherwise composed."""

from collections.abc import Iterable, Sequence
from typing import Any, Unpack

import torch
from torch import Tensor

from haloconv._functions import sides
from haloconv._fusion import Activation, Fusion, as_returned, split
from haloconv._normalization import as_prologue
from haloconv.torch import _composed, _dispatch
from haloconv.torch._composed import Given
from haloconv.torch._kernels import Ints, native


def _involves_integers(x: Tensor, given: Given) -> bool:
    residual = given.get("residual")
    return (
        not (x.is_floating_point() and _composed.output_dtype(given, x.dtype).is_floating_point)
        or (residual is not None and not residual.is_floating_point())
        or any(name.endswith("zero_point") or name == "output_scale" for name in given)
    )


def _needs_gradient(values: Iterable[Any]) -> bool:
    return torch.is_grad_enabled() and any(
        isinstance(t, Tensor) and t.requires_grad for t in values
    )


def suits_kernels(x: Tensor, *others: Any) -> bool:
    tensors = [t for t in (x, *others) if isinstance(t, Tensor)]
    return (
        (x.is_cpu or x.is_cuda)
        and x.dtype != torch.float64
        and not _needs_gradient(tensors)
        and _dispatch.is_plain_eager(tensors)
    )


def fused_conv(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Ints = 1,
    padding: int | Sequence[Ints] = 0,
    dilation: Ints = 1,
    groups: int = 1,
    transposed: bool = False,
    output_padding: Ints = 0,
    **fusion: Unpack[Fusion],
) -> Any:
    """A convolution of any rank, with all that `haloconv.Fusion` lists around it.

    An axis's padding may be a pair (before, after). With `return_cache` or `return_statistics`, the
    result is a tuple: output, cache, mean, variance. Floating-point calls are differentiable and
    traceable. Those with an integer tensor are neither.
    """
    for name in fusion:
        if name not in Fusion.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {name!r}")
    if isinstance(padding, str):
        raise ValueError(f"padding must be numbers, not {padding!r}")
    given = {name: value for name, value in fusion.items() if value is not None}
    before, after = sides(padding)
    geometry = (stride, before, dilation, transposed, output_padding, groups)
    integers = _involves_integers(input, given)
    if integers and _needs_gradient((input, weight, bias, *given.values())):
        raise ValueError("a call with integer tensors or zero points has no gradients")
    if integers or suits_kernels(input, weight, bias, *given.values()):
        return as_returned(
            native.fused_forward(input, weight, bias, (*geometry, after), *split(given))
        )
    return as_returned(_composed.convolve(input, weight, bias, geometry, after, given))


def statistics(input: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the biased variance over space, in fp32, for each sample and channel."""
    mean, variance = (native.statistics if suits_kernels(input) else _composed.statistics)(input)
    return mean, variance


def normalize(
    input: Tensor,
    scale: Tensor | None = None,
    shift: Tensor | None = None,
    *,
    rms_epsilon: float | None = None,
    activation: Activation | None = None,
    slope: float | None = None,
) -> Tensor:
    """`haloconv.normalize`, which here is also differentiable and traceable."""
    given = as_prologue(scale, shift, rms_epsilon, activation, slope)
    if suits_kernels(input, scale, shift):
        return native.normalize(input, *split(given))[0]
    return _composed.normalize(input, given)
