"""Who computes which outputs along a sharded axis, and which inputs each needs for them."""

from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

from haloconv import _native

# ATen's arguments, with a value for each axis.
Geometry = tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...], bool, tuple[int, ...], int]


class Part(NamedTuple):
    """One rank's. Ranges count along the whole tensors."""

    held: range
    needed: range
    """The inputs that its outputs read."""
    slab: range
    """Those, and zeros around them: what it convolves, with no padding along the axis."""
    kept: range
    """Its outputs, among those of the slab."""


def overlap(first: range, second: range) -> range:
    return range(max(first.start, second.start), min(first.stop, second.stop))


def _ceil_divide(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


@lru_cache(maxsize=1024)
def divide(
    shape: tuple[int, ...],
    weight: tuple[int, ...],
    geometry: Geometry,
    dim: int,
    sizes: tuple[int, ...],
) -> tuple[Part, ...]:
    """An output goes to the rank that holds the input under the middle of its filter."""
    halos = _native.Halos(shape, weight, geometry)
    stride, padding, dilation = (values[dim - 2] for values in geometry[:3])
    halo, transposed, outputs = dilation * (weight[dim] - 1), geometry[3], halos.output_size(dim)
    shift = padding - halo // 2

    def first_output(start: int) -> int:
        if start in (0, shape[dim]):
            return outputs if start else 0
        first = start * stride - shift if transposed else _ceil_divide(start + shift, stride)
        return min(max(first, 0), outputs)

    parts = []
    for start, stop in pairwise(accumulate(sizes, initial=0)):
        begin, end = first_output(start), first_output(stop)
        needed = range(*halos.input_range(dim, begin, end))
        # A rank with no outputs computes one and drops it, so that it joins the backward pass.
        last = max(end - 1, begin)
        if transposed:
            low = min(needed.start, (begin + padding) // stride)
            high = max(needed.stop, low + 1, _ceil_divide(last + padding - halo, stride) + 1)
            skipped = begin + padding - low * stride
        else:
            low, high, skipped = begin * stride - padding, last * stride - padding + halo + 1, 0
        kept = range(skipped, skipped + end - begin)
        parts.append(Part(range(start, stop), needed, range(low, high), kept))
    return tuple(parts)
