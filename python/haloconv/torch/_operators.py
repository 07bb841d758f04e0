"""`torch.ops.haloconv`, with ATen's signatures, for tracing and tensor subclasses."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from haloconv.torch import _kernels
from haloconv.torch._kernels import Gradients, memory_format

_GEOMETRY = (
    "SymInt[] stride, SymInt[] padding, SymInt[] dilation, bool transposed, "
    "SymInt[] output_padding, SymInt groups"
)
_library = torch.library.Library("haloconv", "DEF")


def autocast(tensor: Tensor | None) -> Any:
    """The tensor as autocast hands it to a convolution."""
    if tensor is None or not tensor.is_floating_point() or tensor.dtype == torch.float64:
        return tensor
    device = tensor.device.type
    if device not in ("cpu", "cuda") or not torch.is_autocast_enabled(device):
        return tensor
    return tensor.to(torch.get_autocast_dtype(device))


def training_graphs() -> set[Graph]:
    """Those of the current compilation that hold a call together with the backward pass."""
    context = torch._guards.TracingContext.try_get()
    graphs: set[Graph] = vars(context).setdefault("haloconv_graphs", set()) if context else set()
    return graphs


def _like(shape: Sequence[int], x: Tensor, w: Tensor) -> Tensor:
    return torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=memory_format(x, w))


def _fake_forward(x: Tensor, w: Tensor, bias: Tensor | None, *geometry: Any) -> Tensor:
    return _like(torch.convolution(x, w, bias, *geometry).shape, x, w)


def _fake_backward(gradient: Tensor, x: Tensor, w: Tensor, *rest: Any) -> Gradients:
    mask = rest[-1]
    return (
        _like(x.shape, x, w) if mask[0] else None,
        _like(w.shape, x, w) if mask[1] else None,
        gradient.new_empty(gradient.shape[1]) if mask[2] else None,
    )


def _register(operator: Any, kernel: Callable[..., Any], device: str) -> None:
    """Calls that need no autograd skip a second trip through the dispatcher."""
    autograd_key, device_key = f"Autograd{device}", getattr(torch.DispatchKey, device)
    differentiable: Any = torch.library.get_kernel(operator, autograd_key)

    def dispatch(keys: Any, *arguments: Any) -> Any:
        if (keys & torch._C._after_autograd_keyset).highestPriorityTypeId() != device_key or (
            torch.is_grad_enabled() and torch._C._any_requires_grad(*arguments)
        ):
            return differentiable.call_boxed(keys, *arguments)
        return kernel(*arguments)

    _library.impl(operator, kernel, device)
    _library.impl(operator, dispatch, autograd_key, with_keyset=True)


class Operators:
    """A forward and a backward operator, each differentiable through the pair."""

    def __init__(self, name: str, only_tuned: bool) -> None:
        self._only_tuned = only_tuned
        # A tag for the layout would override the choice in `_lowering`.
        tags = (torch.Tag.pt2_compliant_tag,)
        _library.define(
            f"{name}(Tensor input, Tensor weight, Tensor? bias, {_GEOMETRY}) -> Tensor", tags=tags
        )
        _library.define(
            f"{name}_backward(Tensor grad_output, Tensor input, Tensor weight, "
            f"SymInt[]? bias_sizes, {_GEOMETRY}, bool[3] output_mask) -> (Tensor, Tensor, Tensor)",
            tags=tags,
        )
        self.forward = getattr(torch.ops.haloconv, name).default
        self.backward = getattr(torch.ops.haloconv, f"{name}_backward").default
        for operator, real, fake, derivative, save in (
            (
                self.forward,
                self._run_forward,
                _fake_forward,
                self._first_derivative,
                self._save_forward,
            ),
            (
                self.backward,
                self._run_backward,
                _fake_backward,
                self._second_derivative,
                self._save_backward,
            ),
        ):
            torch.library.register_fake(operator, fake, lib=_library)
            torch.library.register_autograd(operator, derivative, setup_context=save, lib=_library)
            for device in ("CPU", "CUDA"):
                _register(operator, real, device)
            # For Inductor's code, whose tensors are plain and need no gradient.
            operator.undispatched = real
        for device in ("CPU", "CUDA"):
            _library.impl(
                self.forward, partial(self._autocast, device.lower()), f"Autocast{device}"
            )

    def _autocast(
        self, device: str, x: Tensor, w: Tensor, bias: Tensor | None, *geometry: Any
    ) -> Any:
        tensors = autocast(x), autocast(w), autocast(bias)
        with torch.autocast(device, enabled=False):
            return self.forward(*tensors, *geometry)

    def _run_forward(self, x: Tensor, w: Tensor, bias: Tensor | None, *geometry: Any) -> Tensor:
        ours = _kernels.native.forward(x, w, bias, geometry, self._only_tuned, None)
        if ours is not None:
            return ours[0]
        return torch.convolution(x, w, bias, *geometry).contiguous(
            memory_format=memory_format(x, w)
        )

    def _run_backward(
        self, gradient: Tensor, x: Tensor, w: Tensor, _: Any, *rest: Any
    ) -> Gradients:
        return _kernels.gradients(gradient, x, w, rest[:-1], rest[-1], self._only_tuned)

    @staticmethod
    def _save_forward(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.save_for_backward(*inputs[:2])
        ctx.geometry = inputs[3:]
        if mode := get_proxy_mode():
            training_graphs().add(mode.tracer.graph)

    def _first_derivative(self, ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
        mask, (x, w) = list(ctx.needs_input_grad[:3]), ctx.saved_tensors
        # A compiler then has the gradient made in the layout that the kernels read best.
        gradient = gradient.contiguous(memory_format=memory_format(x, w))
        return *self.backward(gradient, x, w, None, *ctx.geometry, mask), *[None] * 6

    @staticmethod
    def _save_backward(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.save_for_backward(*inputs[:3])
        ctx.set_materialize_grads(False)
        ctx.geometry = inputs[4:-1]

    def _second_derivative(
        self, ctx: Any, for_x: Tensor | None, for_w: Tensor | None, for_bias: Tensor | None
    ) -> tuple[Any, ...]:
        """Each gradient is linear in the output's gradient and in either input or weight."""
        gradient, x, w = ctx.saved_tensors
        terms = []
        if ctx.needs_input_grad[0]:
            if for_x is not None:
                terms.append(self.forward(for_x, w, None, *ctx.geometry))
            if for_w is not None:
                terms.append(self.forward(x, for_w, None, *ctx.geometry))
            if for_bias is not None:
                terms.append(for_bias.view(-1, *[1] * (x.dim() - 2)).expand_as(gradient))
        mask = [
            ctx.needs_input_grad[1] and for_w is not None,
            ctx.needs_input_grad[2] and for_x is not None,
            False,
        ]
        of_x, of_w, _ = self.backward(
            gradient,
            x if for_x is None else for_x,
            w if for_w is None else for_w,
            None,
            *ctx.geometry,
            mask,
        )
        return sum(terms[1:], terms[0]) if terms else None, of_x, of_w, *[None] * 8


ALWAYS = Operators("convolution", only_tuned=False)
# For accelerated modules: these hand to PyTorch what haloconv has no tuned kernel for.
WHERE_TUNED = Operators("_tuned_convolution", only_tuned=True)
# The same, which marks a layer for the compiler's pass to fuse.
FUSABLE = Operators("_fusable_convolution", only_tuned=True)
