"""Runs the three passes on plain tensors, outside autograd."""

import ctypes
from collections.abc import Sequence

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from haloconv import _native
from haloconv._fusion import library_name

Ints = int | Sequence[int]
# ATen's stride, padding, dilation, transposed, output_padding and groups.
Geometry = tuple[Ints, Ints, Ints, bool, Ints, int]
Gradients = tuple[Tensor | None, Tensor | None, Tensor | None]

# Right on every problem, but no match for PyTorch's own.
_UNTUNED = ("reference", "cuda_reference", "cuda_gather", "cuda_gather_weight_gradient")


def allows_tf32() -> bool:
    """Whether PyTorch's own convolutions on a GPU may round to TF32."""
    return (
        torch._C._get_cudnn_enabled()
        and torch._C._get_fp32_precision_getter("cuda", "conv") == "tf32"
    )


def _new_tensor(like: Tensor, shape: Sequence[int], strides: Sequence[int], dtype: str) -> Tensor:
    return like.new_empty_strided(shape, strides, dtype=getattr(torch, library_name(dtype)))


def _connect() -> _native.Torch:
    if torch.__version__ < "2.11":
        raise ImportError(f"haloconv.torch needs PyTorch 2.11 or later, not {torch.__version__}")
    parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    address = ctypes.cast(parallel, ctypes.c_void_p).value if parallel else 0
    return _native.Torch(
        Tensor.__dlpack_c_exchange_api__,
        address or 0,
        torch.get_num_threads,
        allows_tf32,
        _new_tensor,
        _UNTUNED,
    )


native = _connect()


def per_axis(value: Ints, rank: int) -> list[int]:
    values = list(value) if isinstance(value, Sequence) else [value]
    return values * rank if len(values) == 1 else values


def aten_arguments(
    geometry: Geometry, weight: Tensor
) -> tuple[list[int], list[int], list[int], bool, list[int], int]:
    stride, padding, dilation, transposed, output_padding, groups = geometry
    rank = weight.dim() - 2
    return (
        per_axis(stride, rank),
        per_axis(padding, rank),
        per_axis(dilation, rank),
        transposed,
        per_axis(output_padding, rank),
        groups,
    )


def memory_format(x: Tensor, w: Tensor) -> torch.memory_format:
    """Of a layer's output and gradients."""
    own = suggest_memory_format(x)
    return suggest_memory_format(w) if own == torch.contiguous_format else own


def gradients(
    gradient: Tensor,
    x: Tensor,
    w: Tensor,
    geometry: Geometry,
    mask: Sequence[bool],
    only_tuned: bool,
) -> Gradients:
    """With `only_tuned`, PyTorch computes those for which haloconv has no tuned kernel."""
    of_x = native.input_gradient(gradient, x, w, geometry, only_tuned) if mask[0] else None
    of_w = of_bias = None
    if mask[1]:
        # A transposed layer's bias lies on the side that the kernels do not sum.
        with_bias = mask[2] and not geometry[3]
        of_w, of_bias = native.weight_gradient(gradient, x, w, geometry, only_tuned, with_bias) or (
            None,
            None,
        )
    left = [mask[0] and of_x is None, mask[1] and of_w is None, False]
    if any(left):
        theirs = torch.ops.aten.convolution_backward(
            gradient, x, w, None, *aten_arguments(geometry, w), left
        )
        # They must have the layout that tracing was promised.
        layout = memory_format(x, w)
        of_x = theirs[0].contiguous(memory_format=layout) if left[0] else of_x
        of_w = theirs[1].contiguous(memory_format=layout) if left[1] else of_w
    if mask[2] and of_bias is None:
        of_bias = gradient.sum([0, *range(2, gradient.dim())])
    return of_x, of_w, of_bias
