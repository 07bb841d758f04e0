"""Converts a model's convolution modules in place.

A module gets a new class, which puts one of ours just ahead of PyTorch's in the method order. So a
subclass keeps its own `forward`, and its `super().forward` reaches haloconv.
"""

import operator
from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.conv import _ConvNd
from torch.nn.utils.parametrize import is_parametrized, type_before_parametrizations

from haloconv import _native
from haloconv.torch._dispatch import convolve
from haloconv.torch._fused import suits_kernels
from haloconv.torch._kernels import Ints, native

Model = TypeVar("Model", bound=nn.Module)

_CPU_IS_TUNED = _native.cpu_instruction_set().startswith(("AVX2", "AVX3"))


@cache
def _is_hopper(index: int) -> bool:
    return torch.cuda.get_device_capability(index) == (9, 0)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _gpu_is_tuned(index: int) -> bool:
    return _is_hopper(index)


def _may_be_tuned(x: Tensor) -> bool:
    """Whether the device and the dtype have tuned kernels at all."""
    if not (x.is_cuda or x.is_cpu):
        return False
    device = "cuda" if x.is_cuda else "cpu"
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype
    if x.is_cuda:
        return dtype in (torch.bfloat16, torch.float16, torch.float32) and _gpu_is_tuned(
            x.get_device()
        )
    return dtype == torch.float32 and _CPU_IS_TUNED


class _State:
    """What a converted module keeps. It is no part of the state_dict."""

    def __init__(self, freeze: bool, fuse: bool = False) -> None:
        self.freeze = freeze
        self.fuse = fuse
        if fuse:
            # Inductor takes seconds to import.
            from haloconv.torch._fusing.rewriting import install

            install()
        self.calls: Counter[str] = Counter()
        self.thaw()

    def __reduce__(self) -> tuple[Any, ...]:
        return _State, (self.freeze, self.fuse)

    def thaw(self) -> None:
        self._packed: tuple[object, _native.Frozen] | None = None

    def frozen(self, weight: Tensor) -> _native.Frozen | None:
        # Anything but a parameter is computed anew for each call.
        if type(weight) is not nn.Parameter or (weight.requires_grad and torch.is_grad_enabled()):
            return None
        if weight.is_cuda and torch.cuda.is_current_stream_capturing():
            return None
        version = 0 if weight.is_inference() else weight._version
        # Holding the storage keeps another weight from taking its address.
        key = (weight.untyped_storage(), weight.data_ptr(), weight.stride(), version)
        packed = self._packed
        if packed is None or packed[0] != key:
            packed = self._packed = key, _native.Frozen()
        return packed[1]


class _Accelerated(_ConvNd):
    _haloconv: _State
    _haloconv_original: type

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._haloconv = _State(freeze=False)

    def _convolve(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        padding: Ints | str,
        output_padding: Ints,
    ) -> Tensor | None:
        state, eager, result = self._haloconv, not torch.compiler.is_compiling(), None
        if isinstance(x, Tensor) and _may_be_tuned(x):
            frozen = state.frozen(weight) if eager and state.freeze else None
            result = convolve(
                len(self.kernel_size),
                x,
                weight,
                bias,
                self.stride,
                padding,
                self.dilation,
                self.transposed,
                output_padding,
                self.groups,
                True,
                frozen,
                state.fuse,
            )
        if eager:
            state.calls[result[1] if result else "pytorch"] += 1
        return result[0] if result else None

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        self._haloconv.thaw()
        return super()._apply(*args, **kwargs)  # type: ignore[no-untyped-call]

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._haloconv.thaw()
        super()._load_from_state_dict(*args, **kwargs)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _new_module, (self._haloconv_original,), self.__getstate__()  # type: ignore[no-untyped-call]


@cache
def _padding_in(mode: str) -> _native.Fusion:
    return _native.Fusion({"padding_mode": mode})


class _Direct(_Accelerated):
    def _pad_and_convolve(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor | None:
        """With no padded copy of `x`. PyTorch may refuse padding as long as an axis."""
        if isinstance(self.padding, str) or not (
            suits_kernels(x, weight, bias) and _may_be_tuned(x)
        ):
            return None
        if x.dim() != weight.dim() or any(map(operator.ge, self.padding, x.shape[2:])):
            return None
        state, geometry = (
            self._haloconv,
            (self.stride, self.padding, self.dilation, False, 0, self.groups),
        )
        frozen = state.frozen(weight) if state.freeze else None
        try:
            result = native.forward(
                x, weight, bias, geometry, True, frozen, _padding_in(self.padding_mode)
            )
        except ValueError:
            return None
        if result is None:
            return None
        state.calls[result[1]] += 1
        return result[0]

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding: Ints | str = self.padding
        if self.padding_mode != "zeros":
            is_tensor = isinstance(input, Tensor)
            if is_tensor and (output := self._pad_and_convolve(input, weight, bias)) is not None:
                return output
            input, padding = (
                F.pad(input, self._reversed_padding_repeated_twice, self.padding_mode),
                0,
            )
        output = self._convolve(input, weight, bias, padding, 0)
        if output is not None:
            return output
        theirs: Callable[..., Tensor] = (F.conv1d, F.conv2d, F.conv3d)[len(self.kernel_size) - 1]
        return theirs(input, weight, bias, self.stride, padding, self.dilation, self.groups)


class _Transposed(_Accelerated):
    def forward(self: Any, input: Tensor, output_size: list[int] | None = None) -> Any:
        if self.padding_mode != "zeros":
            raise ValueError("Only `zeros` padding mode is supported for transposed convolutions")
        rank, weight, bias = len(self.kernel_size), self.weight, self.bias
        extra = self._output_padding(
            input, output_size, self.stride, self.padding, self.kernel_size, rank, self.dilation
        )
        output = self._convolve(input, weight, bias, self.padding, extra)
        if output is not None:
            return output
        theirs: Any = (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)[rank - 1]
        return theirs(
            input, weight, bias, self.stride, self.padding, extra, self.groups, self.dilation
        )


_DIRECT = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_TRANSPOSED = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)


@cache
def _converted(original: type) -> type:
    names = {"__module__": __name__, "_haloconv_original": original}
    if original in _DIRECT or original in _TRANSPOSED:
        return type(
            original.__name__, (_Direct if original in _DIRECT else _Transposed, original), names
        )
    if lazy_target := getattr(original, "cls_to_become", None):
        names["cls_to_become"] = _converted(lazy_target)
    root = next(base for base in (*_DIRECT, *_TRANSPOSED) if issubclass(original, base))
    return type(original.__name__, (original, _converted(root)), names)


def _new_module(original: type) -> object:
    return object.__new__(_converted(original))


def accelerate(model: Model, *, freeze: bool = False, fuse: bool = False) -> Model:
    """Makes the model's convolution modules run on haloconv, in place, and returns the model.

    Each call is left to PyTorch if haloconv has no tuned kernel for it. With `freeze`, calls that
    need no weight gradient use weights that are packed once. They are packed again after
    `load_state_dict`, `.to()` or an in-place change, but not after a change through `.data`.

    With `fuse`, `torch.compile` also fuses the padding, norms, activations and additions around
    these modules, where no gradient is needed. `fusion_report` says what it did.
    """
    for module in model.modules():
        if not isinstance(module, (*_DIRECT, *_TRANSPOSED)):
            continue
        if not isinstance(module, _Accelerated):
            converted = _converted(type_before_parametrizations(module))
            if is_parametrized(module):
                # PyTorch expects its own class for parametrizations to be the outermost.
                converted = type(type(module).__name__, (converted,), dict(vars(type(module))))
            module.__class__ = converted
        vars(module)["_haloconv"] = _State(freeze, fuse)
    return model


def report(model: nn.Module) -> dict[str, dict[str, int]]:
    """By converted module, how many eager forward calls ran on each kernel or on "pytorch"."""
    return {
        name: dict(module._haloconv.calls)
        for name, module in model.named_modules()
        if isinstance(module, _Accelerated)
    }
