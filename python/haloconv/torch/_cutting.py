"""Cuts a convolution into windows that fit a memory limit.

A window is whole samples, or slices of one sample's first spatial axis. Its channels-last tensors
then have the strides of the whole, so one plan runs them all.
"""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

from torch import Tensor

from haloconv import _native

# While the device computes one window, the host copies the other.
IN_FLIGHT = 2


class Box(NamedTuple):
    origin: Sequence[int]
    shape: Sequence[int]

    def of(self, tensor: Tensor) -> Tensor:
        return tensor[tuple(slice(at, at + size) for at, size in zip(*self, strict=True))]


class Window(NamedTuple):
    input: Box
    output: Box


def cut(
    operator: _native.Operator, input_shape: Sequence[int], itemsizes: tuple[int, int], limit: int
) -> list[Window]:
    """Each begins on the plan's grid. `itemsizes` are the input's and the output's."""
    batch, _, length, *_ = operator.output_shape
    # A kernel without a grid takes only the whole.
    sample_step, slice_step, *_ = operator.grid or (batch, length)

    def window(sample: int, samples: int, first: int, slices: int) -> Window:
        def box(shape: Sequence[int], begin: int, end: int) -> Box:
            sizes = [min(samples, batch - sample), shape[1], end - begin, *shape[3:]]
            return Box([sample, 0, begin, *[0] * (len(shape) - 3)], sizes)

        end = min(first + slices, length)
        read = operator.input_range(2, first, end) if slices < length else (0, input_shape[2])
        return Window(box(input_shape, *read), box(operator.output_shape, first, end))

    def needs(samples: int, slices: int) -> int:
        middle = window(0, samples, max(length - slices, 0) // 2, slices)
        # Each tensor may be on the device in two layouts.
        held = sum(2 * size * prod(box.shape) for size, box in zip(itemsizes, middle, strict=True))
        return IN_FLIGHT * (held + operator.workspace_bytes(False))

    def most(total: int, step: int, cost: Callable[[int], int]) -> int:
        return step * bisect_right(range(step, total + step, step), limit, key=cost)

    samples, slices = most(batch, sample_step, lambda count: needs(count, length)), length
    if not samples:
        least = needs(sample_step, slice_step if sample_step == 1 else length)
        if least > limit:
            raise ValueError(
                f"memory_limit is {limit} bytes, and the smallest window needs {least}"
            )
        samples, slices = 1, most(length, slice_step, lambda count: needs(1, count))
    starts = product(range(0, batch, samples), range(0, length, slices))
    return [window(sample, samples, first, slices) for sample, first in starts]
