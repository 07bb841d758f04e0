"""The six functions of `torch.nn.functional`.

What haloconv does not take goes to PyTorch's function, which runs it (complex numbers, say) or
raises the error that a caller expects.
"""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

from haloconv.torch._dispatch import convolve
from haloconv.torch._kernels import Geometry, Ints


class Conv(Protocol):
    def __call__(
        self,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Ints = 1,
        padding: Ints | str = 0,
        dilation: Ints = 1,
        groups: int = 1,
    ) -> Tensor: ...


class ConvTranspose(Protocol):
    def __call__(
        self,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Ints = 1,
        padding: Ints = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        dilation: Ints = 1,
    ) -> Tensor: ...


def _name_after(function: Callable[..., Tensor], original: Callable[..., Tensor]) -> None:
    function.__name__ = function.__qualname__ = original.__name__
    function.__doc__ = f"`torch.nn.functional.{original.__name__}`, on haloconv's kernels."


def _conv(rank: int, original: Callable[..., Tensor]) -> Conv:
    def conv(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Ints = 1,
        padding: Ints | str = 0,
        dilation: Ints = 1,
        groups: int = 1,
    ) -> Tensor:
        if result := convolve(
            rank, input, weight, bias, stride, padding, dilation, False, 0, groups
        ):
            return result[0]
        return original(input, weight, bias, stride, padding, dilation, groups)

    _name_after(conv, original)
    return conv


def _conv_transpose(rank: int, original: Callable[..., Tensor]) -> ConvTranspose:
    def conv_transpose(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Ints = 1,
        padding: Ints = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        dilation: Ints = 1,
    ) -> Tensor:
        if result := convolve(
            rank, input, weight, bias, stride, padding, dilation, True, output_padding, groups
        ):
            return result[0]
        return original(input, weight, bias, stride, padding, output_padding, groups, dilation)

    _name_after(conv_transpose, original)
    return conv_transpose


conv1d = _conv(1, torch.conv1d)
conv2d = _conv(2, torch.conv2d)
conv3d = _conv(3, torch.conv3d)
conv_transpose1d = _conv_transpose(1, torch.conv_transpose1d)
conv_transpose2d = _conv_transpose(2, torch.conv_transpose2d)
conv_transpose3d = _conv_transpose(3, torch.conv_transpose3d)


def of_any_rank(x: Tensor, w: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
    stride, padding, dilation, transposed, output_padding, groups = geometry
    if not 3 <= w.dim() <= 5:
        raise ValueError(f"weight must have 3 to 5 dimensions, not {w.dim()}")
    if transposed:
        transpose = (conv_transpose1d, conv_transpose2d, conv_transpose3d)[w.dim() - 3]
        return transpose(x, w, bias, stride, padding, output_padding, groups, dilation)
    return (conv1d, conv2d, conv3d)[w.dim() - 3](x, w, bias, stride, padding, dilation, groups)
