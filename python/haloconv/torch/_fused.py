"""A convolution with its epilogue, in one pass where nothing needs the parts."""

from collections.abc import Callable
from typing import Any, Unpack

import torch
import torch.nn.functional as F
from torch import Tensor

from haloconv import _fusion
from haloconv._fusion import Fusion
from haloconv.torch import _dispatch, _functional, _kernels
from haloconv.torch._kernels import Geometry, Ints

_ACTIVATIONS: dict[str | None, Callable[[Tensor, Fusion], Tensor]] = {
    None: lambda y, _: y,
    "relu": lambda y, _: y.relu(),
    "clamp": lambda y, given: y.clamp(given.get("low", -torch.inf), given.get("high", torch.inf)),
    "leaky_relu": lambda y, given: F.leaky_relu(y, given.get("slope", 0.01)),
    "silu": lambda y, _: F.silu(y),
    "gelu": lambda y, _: F.gelu(y),
    "hard_swish": lambda y, _: F.hardswish(y),
}


def _output_dtype(given: Fusion, otherwise: torch.dtype) -> torch.dtype:
    dtype = given.get("output_dtype") or otherwise
    if not isinstance(dtype, torch.dtype):
        raise TypeError(f"output_dtype must be a torch.dtype, not {dtype!r}")
    return dtype


def _in_one_pass(
    x: Tensor, w: Tensor, bias: Tensor | None, geometry: Geometry, given: Fusion
) -> Tensor:
    numbers, arrays = _fusion.split(given)
    like = x.new_empty(
        0, dtype=_output_dtype(given, x.dtype if x.is_floating_point() else torch.int32)
    )
    return _kernels.native.fused_forward(x, w, bias, geometry, numbers, *arrays, like)


def _in_steps(
    x: Tensor, w: Tensor, bias: Tensor | None, geometry: Geometry, given: Fusion
) -> Tensor:
    def by_channel(values: Any) -> Any:
        return values.view(-1, *[1] * (w.dim() - 2)) if isinstance(values, Tensor) else values

    activation = given.get("activation")
    if activation not in _ACTIVATIONS:
        raise ValueError(f"there is no activation {activation!r}")
    for name, owner in (("low", "clamp"), ("high", "clamp"), ("slope", "leaky_relu")):
        if name in given and activation != owner:
            raise ValueError(f"{name} is only for the {owner} activation")
    y = _functional.of_any_rank(x, w, None, geometry)
    dtype = _output_dtype(given, y.dtype)
    y = y.to(torch.promote_types(y.dtype, torch.float32))
    if (scale := given.get("scale")) is not None:
        y = y * by_channel(scale)
    if bias is not None:
        y = y + by_channel(bias)
    if (residual := given.get("residual")) is not None:
        if residual.shape != y.shape:
            raise ValueError(
                f"residual must have shape {tuple(y.shape)}, not {tuple(residual.shape)}"
            )
        y = y.add(residual, alpha=given.get("residual_scale", 1))
    return _ACTIVATIONS[activation](y, given).to(dtype)


def _involves_integers(x: Tensor, given: Fusion) -> bool:
    residual = given.get("residual")
    return (
        not (x.is_floating_point() and _output_dtype(given, x.dtype).is_floating_point)
        or (residual is not None and not residual.is_floating_point())
        or any(name.endswith("zero_point") or name == "output_scale" for name in given)
    )


def fused_conv(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
    transposed: bool = False,
    output_padding: Ints = 0,
    **fusion: Unpack[Fusion],
) -> Tensor:
    """`activation(scale * conv(input, weight) + bias + residual_scale * residual)`, of any rank.

    `haloconv.Fusion` lists the keywords. Floating-point calls are differentiable and traceable.
    Those with an integer tensor are neither.
    """
    for name in fusion:
        if name not in Fusion.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {name!r}")
    geometry = (stride, padding, dilation, transposed, output_padding, groups)
    tensors = [t for t in (input, weight, bias, *fusion.values()) if isinstance(t, Tensor)]
    needs_gradient = torch.is_grad_enabled() and any(t.requires_grad for t in tensors)
    if _involves_integers(input, fusion):
        if needs_gradient:
            raise ValueError("a call with integer tensors or zero points has no gradients")
        return _in_one_pass(input, weight, bias, geometry, fusion)
    has_kernel = input.is_cpu or (input.is_cuda and input.dtype != torch.float64)
    fusable = has_kernel and not needs_gradient and _dispatch.is_plain_eager(tensors)
    return (_in_one_pass if fusable else _in_steps)(input, weight, bias, geometry, fusion)
