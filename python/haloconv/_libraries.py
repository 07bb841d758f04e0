"""What DLPack leaves to each array library: its stream, and how it makes an array."""

import sys
from typing import Any

from haloconv import _native
from haloconv._fusion import library_name

_CUDA = 2
# DLPack's number for CUDA's default stream.
_DEFAULT_STREAM = 1


class Library:
    """Any library, such as JAX. We allocate the result, and wait for it before handing it over."""

    row_major_only = True

    def __init__(self, like: Any) -> None:
        self.like = like
        self.on_cuda = like.__dlpack_device__()[0] == _CUDA
        self.stream = self.current_stream() if self.on_cuda else 0

    def current_stream(self) -> int:
        return 0

    def view(self, array: Any, name: str) -> _native.View:
        _check_array(array, name)
        options = {}
        if self.on_cuda and array.__dlpack_device__()[0] == _CUDA:
            options["stream"] = self.stream or _DEFAULT_STREAM
        try:
            return _native.View(array.__dlpack__(max_version=(1, 0), **options))
        except TypeError:
            # The protocol before version 1.
            return _native.View(array.__dlpack__(**options))
        except BufferError as error:
            raise ValueError(f"{name}: {error}") from error

    def new_output(self, operator: _native.Operator, operand: _native.Operand) -> Any:
        return operator.allocate(operand)

    def new_bytes(self, operator: _native.Operator, count: int) -> Any:
        return operator.allocate_bytes(count)

    def finish(self, operator: _native.Operator, output: Any, ours: bool) -> Any:
        operator.synchronize()
        namespace = getattr(self.like, "__array_namespace__", None)
        return namespace().from_dlpack(output) if ours and namespace else output


class NumPyLike(Library):
    """NumPy and CuPy."""

    row_major_only = False

    def __init__(self, like: Any, module: Any) -> None:
        self.module = module
        super().__init__(like)

    def current_stream(self) -> int:
        return int(self.module.cuda.get_current_stream(self.like.device.id).ptr)

    def _empty(self, shape: list[int], dtype: Any) -> Any:
        if not self.on_cuda:
            return self.module.empty(shape, dtype)
        with self.like.device:
            return self.module.empty(shape, dtype)

    def new_output(self, operator: _native.Operator, operand: _native.Operand) -> Any:
        shape, strides = operand.shape, operand.strides
        order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
        dense = self._empty([shape[axis] for axis in order], library_name(operand.dtype))
        return dense.transpose([order.index(axis) for axis in range(len(shape))])

    def new_bytes(self, operator: _native.Operator, count: int) -> Any:
        return self._empty([count], "uint8")

    def finish(self, operator: _native.Operator, output: Any, ours: bool) -> Any:
        return output


class Torch(Library):
    row_major_only = False

    def __init__(self, like: Any, module: Any) -> None:
        self.module = module
        super().__init__(like)

    def current_stream(self) -> int:
        return int(self.module.cuda.current_stream(self.like.device).cuda_stream)

    def view(self, array: Any, name: str) -> _native.View:
        if isinstance(array, self.module.Tensor):
            if array.requires_grad and self.module.is_grad_enabled():
                raise ValueError(f"{name} requires a gradient: use haloconv.torch, or detach it")
            if array.is_neg():
                raise ValueError(f"{name} is a lazily negated view: call resolve_neg() on it")
            array = array.detach()
        return super().view(array, name)

    def new_output(self, operator: _native.Operator, operand: _native.Operand) -> Any:
        dtype = getattr(self.module, library_name(operand.dtype))
        return self.like.new_empty_strided(operand.shape, operand.strides, dtype=dtype)

    def new_bytes(self, operator: _native.Operator, count: int) -> Any:
        return self.like.new_empty(count, dtype=self.module.uint8)

    def finish(self, operator: _native.Operator, output: Any, ours: bool) -> Any:
        if not ours:
            # Autograd must notice that a tensor it saved has been overwritten.
            self.module.autograd.graph.increment_version(output)
        return output


def _check_array(array: Any, name: str) -> None:
    if not hasattr(array, "__dlpack__"):
        raise TypeError(f"{name} must be an array that supports DLPack, not {type(array).__name__}")


def library_of(x: Any) -> Library:
    _check_array(x, "x")
    for name, array_type, library in (
        ("numpy", "ndarray", NumPyLike),
        ("torch", "Tensor", Torch),
        ("cupy", "ndarray", NumPyLike),
    ):
        module = sys.modules.get(name)
        if module is not None and isinstance(x, getattr(module, array_type)):
            return library(x, module)
    return Library(x)
