"""Convolution of a volume that stays in host memory or in a file, a window at a time."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, Unpack

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from haloconv import _native
from haloconv._functions import Options, find
from haloconv._fusion import library_name, split
from haloconv._plans import Call
from haloconv.torch._cutting import IN_FLIGHT, Window, cut


def _on_host(array: Any, name: str) -> Tensor:
    if not isinstance(array, Tensor):
        if min(getattr(array, "strides", ()), default=0) < 0:
            raise ValueError(f"{name} has negative strides, which PyTorch cannot view")
        array = from_dlpack(array)
    if not array.is_cpu:
        raise ValueError(f"{name} must be in host memory, not on {array.device}")
    if array.requires_grad and torch.is_grad_enabled():
        raise ValueError(f"{name} requires a gradient, and conv_in_windows gives none")
    tensor: Tensor = array
    return tensor


def _check_output(out: Tensor, x: Tensor, shape: Sequence[int], dtype: torch.dtype) -> None:
    if (out.shape, out.dtype) != (shape, dtype):
        raise ValueError(
            f"out must be {dtype} of shape {shape}, not {out.dtype} of shape {tuple(out.shape)}"
        )
    _native.check_apart(
        _native.View(out.detach().__dlpack__()), _native.View(x.detach().__dlpack__())
    )


def _dense_like(part: Tensor, **where: Any) -> Tensor:
    return torch.empty_permuted(part.shape, part.dim_order(), dtype=part.dtype, **where)


def _channels_last(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.empty([shape[0], *shape[2:], shape[1]], dtype=dtype, device=device).movedim(-1, 1)


def conv_in_windows(
    input: Any,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    out: Any = None,
    transposed: bool = False,
    memory_limit: int = 1 << 30,
    progress: Callable[[int, int], object] | None = None,
    **options: Unpack[Options],
) -> Any:
    """`haloconv.conv` of a host tensor or array, such as a `numpy.memmap`, on `weight`'s device.

    The result is `out`, or a new host tensor. Windows take about `memory_limit` bytes there.
    `progress(done, total)` counts those that are in `out`.
    """
    if options.get("residual") is not None:
        raise ValueError("conv_in_windows takes no residual")
    if not getattr(getattr(out, "flags", None), "writeable", True):
        raise ValueError("out is read-only")
    x, device = _on_host(input, "input"), weight.device
    on_gpu = device.type == "cuda"
    options.setdefault("threads", torch.get_num_threads())

    sample = torch.empty(1, dtype=x.dtype, device=device)
    _, operator = find(sample, weight, bias, None, options, transposed, shapes=(x.shape, ()))
    shape, dtype = operator.output_shape, getattr(torch, library_name(operator.outputs[-1].dtype))
    _, operator = find(
        sample, weight, bias, sample.to(dtype), options, transposed, shapes=(x.shape, shape)
    )
    if not operator.grid:
        raise ValueError("conv_in_windows takes neither a prologue nor statistics")
    if out is None:
        out = torch.empty_permuted(shape, x.dim_order(), dtype=dtype)
    y = _on_host(out, "out")
    _check_output(y, x, shape, dtype)
    windows = cut(operator, x.shape, (x.itemsize, y.itemsize), memory_limit) if y.numel() else []
    _, fused = split(options)

    def start(window: Window) -> tuple[Tensor, Tensor]:
        """Where the window's result belongs, and where it will be when the stream has finished."""
        source, place = window.input.of(x), window.output.of(y)
        if on_gpu:
            source = (
                _dense_like(source, pin_memory=True).copy_(source).to(device, non_blocking=True)
            )
        source = _channels_last(source.shape, x.dtype, device).copy_(source)
        result = _channels_last(place.shape, dtype, device)
        Call(source, weight, bias, fused, result).run(
            operator, window=_native.Window(window.input.origin, window.output.origin)
        )
        if on_gpu:
            # Only a copy between equal layouts is asynchronous.
            result = _dense_like(place, device=device).copy_(result)
            result = _dense_like(place, pin_memory=True).copy_(result, non_blocking=True)
        return place, result

    streams = [torch.cuda.Stream(device) if on_gpu else None for _ in range(IN_FLIGHT)]
    for each in filter(None, streams):
        each.wait_stream(torch.cuda.current_stream(device))
    pending: deque[tuple[Tensor, Tensor]] = deque()
    try:
        for index in range(len(windows) + IN_FLIGHT):
            stream = streams[index % IN_FLIGHT]
            if index >= IN_FLIGHT:
                if stream:
                    stream.synchronize()
                Tensor.copy_(*pending.popleft())
                if progress:
                    progress(index + 1 - IN_FLIGHT, len(windows))
            if index < len(windows):
                with torch.cuda.stream(stream) if stream else nullcontext():
                    pending.append(start(windows[index]))
    finally:
        # After Ctrl-C, nothing may still be reading the weights.
        for each in filter(None, streams):
            each.synchronize()
    return out
