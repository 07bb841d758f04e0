"""All that a convolution can fuse, in PyTorch's own operators, which differentiate and trace."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from haloconv.torch import _functional
from haloconv.torch._kernels import Geometry, Ints, per_axis

Given = Mapping[str, Any]

_ACTIVATIONS: dict[str | None, Callable[..., Tensor]] = {
    None: lambda y: y,
    "relu": lambda y: y.relu(),
    "clamp": lambda y, low=-torch.inf, high=torch.inf: y.clamp(low, high),
    "leaky_relu": lambda y, slope=0.01: F.leaky_relu(y, slope),
    "silu": F.silu,
    "gelu": F.gelu,
    "hard_swish": F.hardswish,
}
_OWNERS = {"low": "clamp", "high": "clamp", "slope": "leaky_relu"}


def output_dtype(given: Given, otherwise: torch.dtype) -> torch.dtype:
    dtype = given.get("output_dtype") or otherwise
    if not isinstance(dtype, torch.dtype):
        raise TypeError(f"output_dtype must be a torch.dtype, not {dtype!r}")
    return dtype


def _activate(y: Tensor, given: Given, prefix: str = "") -> Tensor:
    activation = given.get(f"{prefix}activation")
    if activation not in _ACTIVATIONS or (prefix and activation == "clamp"):
        raise ValueError(f"there is no {prefix}activation {activation!r}")
    settings = {
        name: given[prefix + name] for name in _OWNERS if given.get(prefix + name) is not None
    }
    for name in settings:
        if activation != _OWNERS[name]:
            raise ValueError(f"{prefix}{name} is only for the {_OWNERS[name]} activation")
    return _ACTIVATIONS[activation](y, **settings)


def _widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _over_space(numbers: Any, like: Tensor) -> Any:
    return numbers[(..., *[None] * (like.dim() - 2))] if isinstance(numbers, Tensor) else numbers


def statistics(x: Tensor) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(_widened(x), list(range(2, x.dim())), correction=0)
    return mean, variance


def normalize(x: Tensor, given: Given) -> Tensor:
    names = ("rms_epsilon", "input_scale", "input_shift", "input_activation", "input_slope")
    if all(given.get(name) is None for name in names):
        return x
    y = _widened(x)
    if (epsilon := given.get("rms_epsilon")) is not None:
        y = y * (y.square().mean(1, keepdim=True) + epsilon).rsqrt()
    if (scale := given.get("input_scale")) is not None:
        y = y * _over_space(scale, x)
    if (shift := given.get("input_shift")) is not None:
        y = y + _over_space(shift, x)
    return _activate(y, given, "input_").to(x.dtype)


def _upsample(x: Tensor, given: Given) -> Tensor:
    factors, crops = (
        per_axis(given.get("upsample", 1), x.dim() - 2),
        per_axis(given.get("crop", 0), x.dim() - 2),
    )
    for axis, factor, crop in zip(range(2, x.dim()), factors, crops, strict=True):
        if not 0 <= crop < factor:
            raise ValueError(f"crop must be from 0 to upsample - 1, not {crop} for {factor}")
        if factor > 1:
            x = x.repeat_interleave(factor, axis).narrow(axis, crop, x.shape[axis] * factor - crop)
    return x


def _pad(x: Tensor, axis: int, before: int, after: int, mode: str) -> Tensor:
    if mode == "zeros":
        return F.pad(x, [0, 0] * (x.dim() - 1 - axis) + [before, after])
    size = x.shape[axis]
    index = torch.arange(-before, size + after, device=x.device)
    if mode == "replicate":
        index = index.clamp(0, size - 1)
    elif mode == "circular":
        index = index % size
    elif mode == "reflect":
        index = size - 1 - (index % max(2 * size - 2, 1) - size + 1).abs()
    else:
        raise ValueError(
            f"padding_mode must be zeros, replicate, reflect or circular, not {mode!r}"
        )
    return x.index_select(axis, index)


def _prologue(
    x: Tensor, before: list[int], after: list[int], given: Given
) -> tuple[Tensor, list[int], list[Tensor]]:
    """The source, the zeros that it still needs on both sides, and the next cache if wanted."""
    x = _upsample(x, given)
    if (join := given.get("join")) is not None:
        x = torch.cat([x, join], 1)
    x, frames, rank = normalize(x, given), before[0], x.dim() - 2
    if (cache := given.get("cache")) is not None:
        if not 1 <= cache.shape[2] <= frames:
            raise ValueError(f"a cache must have from 1 to {frames} frames, not {cache.shape[2]}")
        x, before = torch.cat([cache, x], 2), [frames - cache.shape[2], *before[1:]]
    if given.get("return_cache") and frames == 0:
        raise ValueError("return_cache needs padding ahead of the first axis")
    caches = [x[:, :, -frames:].clone()] if given.get("return_cache") else []
    modes = given.get("padding_mode", "zeros")
    modes = [modes] if isinstance(modes, str) else list(modes)
    zeros = []
    for axis, first, last, mode in zip(
        range(2, x.dim()), before, after, modes * rank if len(modes) == 1 else modes, strict=True
    ):
        left = mode == "zeros" and first == last
        x = x if left else _pad(x, axis, first, last, mode)
        zeros.append(first if left else 0)
    return x, zeros, caches


def _epilogue(y: Tensor, bias: Tensor | None, given: Given) -> Tensor:
    dtype, y = output_dtype(given, y.dtype), _widened(y)
    if (scale := given.get("scale")) is not None:
        y = y * _over_space(scale, y)
    if bias is not None:
        y = y + _over_space(bias, y)
    if (residual := given.get("residual")) is not None:
        if residual.shape != y.shape:
            raise ValueError(
                f"residual must have shape {tuple(y.shape)}, not {tuple(residual.shape)}"
            )
        y = y.add(residual, alpha=given.get("residual_scale", 1))
    return _activate(y, given).to(dtype)


def convolve(
    x: Tensor, w: Tensor, bias: Tensor | None, geometry: Geometry, after: Ints, given: Given
) -> list[Tensor]:
    """The outputs in the order of the fused operator's."""
    stride, before, dilation, transposed, output_padding, groups = geometry
    rank = x.dim() - 2
    if x.dim() != w.dim():
        raise ValueError(f"input must have as many dimensions as weight, not {x.dim()}")
    if transposed:
        steps = ("upsample", "crop", "cache", "return_cache")
        if any(name in given for name in steps) or given.get("padding_mode", "zeros") != "zeros":
            raise ValueError("a transposed convolution takes no padding mode, upsampling or cache")
        x, _, others = _prologue(x, [0] * rank, [0] * rank, given)
        sides = list(zip(per_axis(before, rank), per_axis(after, rank), strict=True))
        zeros = [min(pair) for pair in sides]
    else:
        x, zeros, others = _prologue(x, per_axis(before, rank), per_axis(after, rank), given)
    y = _functional.of_any_rank(
        x, w, None, (stride, zeros, dilation, transposed, output_padding, groups)
    )
    if transposed and any(first != last for first, last in sides):
        y = F.pad(y, [min(pair) - side for pair in reversed(sides) for side in pair])
    y = _epilogue(y, bias, given)
    return [*others, *(statistics(y) if given.get("return_statistics") else ()), y]
