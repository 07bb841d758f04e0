"""Sends a call the cheapest way that keeps all of PyTorch's machinery working."""

import importlib
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling, is_dynamo_compiling
from torch.nn import Parameter

from haloconv import _native
from haloconv.torch import _kernels, _operators
from haloconv.torch._kernels import Geometry, Ints, aten_arguments, per_axis

_DTYPES = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
_PLAIN = (Tensor, Parameter)

_native_forward = _kernels.native.forward
_any_autocast = torch._C._is_any_autocast_enabled
_functorch_active = torch._C._are_functorch_transforms_active
_dispatch_modes = torch._C._len_torch_dispatch_stack
_jit_tracing = torch._C._is_tracing


def _is_plain(tensor: Tensor) -> bool:
    return type(tensor) in _PLAIN and not tensor.is_neg()


def is_plain_eager(tensors: list[Tensor]) -> bool:
    """Whether nothing traces, transforms or casts the operators that these tensors go through."""
    return not (
        is_compiling()
        or _functorch_active()
        or forward_ad._current_level >= 0
        or _jit_tracing()
        or _any_autocast()
        or _dispatch_modes()
    ) and all(map(_is_plain, tensors))


class _Attach(torch.autograd.Function):
    """Joins an output that has already been computed to the graph."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, w: Tensor, bias: Tensor | None, call: tuple[Tensor, Geometry, bool]
    ) -> Tensor:
        ctx.save_for_backward(x, w)
        output, ctx.geometry, ctx.only_tuned = call
        return output

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor) -> tuple[Any, ...]:
        (gradient,), (x, w), mask = incoming, ctx.saved_tensors, list(ctx.needs_input_grad[:3])
        if _functorch_active() or torch._C._functorch.is_legacy_batchedtensor(gradient):
            sizes = [gradient.shape[1]]
            return *torch.ops.aten.convolution_backward(
                gradient, x, w, sizes, *aten_arguments(ctx.geometry, w), mask
            ), None
        if (
            torch.is_grad_enabled()
            or _dispatch_modes()
            or not _is_plain(gradient)
            or gradient._is_zerotensor()
        ):
            operators = _operators.WHERE_TUNED if ctx.only_tuned else _operators.ALWAYS
            return *operators.backward(
                gradient, x, w, None, *aten_arguments(ctx.geometry, w), mask
            ), None
        return *_kernels.gradients(gradient, x, w, ctx.geometry, mask, ctx.only_tuned), None


# Function.apply spends microseconds on functorch, which never gets this far.
_attach: Any = super(torch.autograd.Function, _Attach).apply


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _prepare_inductor() -> None:
    """Runs while a call is traced, since Inductor takes seconds to import."""
    importlib.import_module("haloconv.torch._lowering")


def _allows_same(rank: int, x: Tensor, stride: Ints, dilation: Ints) -> bool:
    return (
        x.dim() == rank + 2
        and per_axis(stride, rank) == [1] * rank
        and len(per_axis(dilation, rank)) == rank
    )


def _pad_as_same(x: Tensor, w: Tensor, dilation: Ints) -> tuple[Tensor, list[int]]:
    rank = w.dim() - 2
    totals = [d * (k - 1) for d, k in zip(per_axis(dilation, rank), w.shape[2:], strict=True)]
    if any(total % 2 for total in totals):
        x = F.pad(x, [side for total in reversed(totals) for side in (0, total % 2)])
    return x, [total // 2 for total in totals]


def convolve(
    rank: int,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints | str,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
    only_tuned: bool = False,
    frozen: _native.Frozen | None = None,
    fusable: bool = False,
) -> tuple[Tensor, str] | None:
    """The output and the kernel's name, or None for a call that is PyTorch's to run or refuse."""
    if not (isinstance(x, Tensor) and isinstance(w, Tensor)) or w.dim() != rank + 2:
        return None
    if x.dtype not in _DTYPES or not (x.is_cuda or x.is_cpu):
        return None
    compiling = is_compiling()
    if _functorch_active() or forward_ad._current_level >= 0 or (not compiling and _jit_tracing()):
        return None
    if _any_autocast():
        x, cast, bias = _operators.autocast(x), _operators.autocast(w), _operators.autocast(bias)
        w, frozen = cast, frozen if cast is w else None
    unbatched = x.dim() == rank + 1
    if unbatched:
        x = x.unsqueeze(0)
    if isinstance(padding, str):
        if padding == "valid" and not transposed:
            padding = 0
        elif padding == "same" and not transposed and _allows_same(rank, x, stride, dilation):
            x, padding = _pad_as_same(x, w, dilation)
        else:
            return None

    geometry = (stride, padding, dilation, transposed, output_padding, groups)
    if (
        compiling
        or _dispatch_modes()
        or not (_is_plain(x) and _is_plain(w) and (bias is None or _is_plain(bias)))
    ):
        if is_dynamo_compiling():
            _prepare_inductor()
        operators = _operators.WHERE_TUNED if only_tuned else _operators.ALWAYS
        operators = _operators.FUSABLE if fusable else operators
        y, kernel = (
            operators.forward(x, w, bias, *aten_arguments(geometry, w)),
            "torch.ops.haloconv",
        )
    else:
        try:
            result = _native_forward(x, w, bias, geometry, only_tuned, frozen)
        except ValueError:
            return None
        if result is None:
            return None
        y, kernel = result
        if torch.is_grad_enabled() and (
            x.requires_grad or w.requires_grad or (bias is not None and bias.requires_grad)
        ):
            y = _attach(x, w, bias, (y, geometry, only_tuned))
    return y.squeeze(0) if unbatched else y, kernel
