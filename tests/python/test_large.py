"""Tensors past 2^31 elements, checked in patches that include the first and the last elements.

On the CPU these run only with --large, and take 18 GB.
"""

import pytest
import torch
import torch.nn.functional as F
from support import TOLERANCES, assert_within_contract

import haloconv.torch  # noqa: F401

# dtype, input, weight, padding and groups.
LAYERS = {
    "byte_offsets": (torch.bfloat16, (1, 16, 124, 1282, 722), (16, 16, 1, 3, 3), 0, 1),
    "one_sample": (torch.float32, (1, 2, 32800, 32800), (2, 1, 3, 3), 1, 2),
    "wide_output": (torch.bfloat16, (1, 3, 24, 1008, 1792), (128, 3, 3, 3, 3), 1, 1),
}
PATCH = 4
TILE = 8


def empty(shape, last, **options):
    if last:
        return torch.empty(shape[0], *shape[2:], shape[1], **options).movedim(-1, 1)
    return torch.empty(shape, **options)


def patches(sizes, count=24):
    """Their corners. No two read the same input, since each has rows of its own."""
    corners = [[int(torch.randint(size - PATCH + 1, ())) for size in sizes] for _ in range(count)]
    for index, corner in enumerate(corners):
        corner[-2] = (sizes[-2] - PATCH) * index // (count - 1)
    return [[0] * len(sizes), *corners[1:-1], [size - PATCH for size in sizes]]


def box(corner, sizes):
    return (..., *(slice(max(at, 0), at + size) for at, size in zip(corner, sizes, strict=True)))


def within_the_cap(call, device):
    if device == "cpu":
        return call()
    torch.cuda.reset_peak_memory_stats()
    result = call()
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() <= 256 << 20
    return result


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_all_passes_are_right_to_the_last_element(request, device, name, last):
    if device == "cpu" and not request.config.getoption("--large"):
        pytest.skip("needs --large")
    dtype, shape, filter_shape, padding, groups = LAYERS[name]
    rank = len(shape) - 2
    geometry = ([1] * rank, [padding] * rank, [1] * rank, False, [0] * rank, groups)
    x = empty(shape, last, dtype=dtype, device=device)
    x.as_strided([x.numel()], [1]).uniform_(-1, 1)
    w = torch.randn(filter_shape, dtype=dtype, device=device)
    y = within_the_cap(lambda: torch.ops.haloconv.convolution(x, w, None, *geometry), device)

    exact_w = w.cpu().double().requires_grad_()
    corners, inputs, incoming = patches(y.shape[2:]), [], []
    spans = [PATCH + taps - 1 for taps in filter_shape[2:]]
    for corner in corners:
        begins = [at - padding for at in corner]
        crop = x[box(begins, spans)].cpu().double().requires_grad_()
        inputs.append((begins, crop))
        pads = []
        for begin, span, size in zip(begins, spans, shape[2:], strict=True):
            pads = [max(-begin, 0), max(begin + span - size, 0), *pads]
        exact = torch.convolution(
            F.pad(crop, pads), exact_w, None, geometry[0], [0] * rank, *geometry[2:]
        )
        assert_within_contract(y[box(corner, [PATCH] * rank)].cpu(), exact.detach())
        incoming.append(torch.randn_like(exact, dtype=dtype))
        exact.backward(incoming[-1].double())

    y.zero_()
    for corner, values in zip(corners, incoming, strict=True):
        y[box(corner, [PATCH] * rank)] = values

    def gradient(index):
        mask = [index == 0, index == 1, False]
        return torch.ops.haloconv.convolution_backward(y, x, w, None, *geometry, mask)[index]

    assert_within_contract(within_the_cap(lambda: gradient(1), device).cpu(), exact_w.grad)
    # The data gradient reads only the layout, and pages that nothing touches take no memory.
    x = torch.empty_like(x)
    of_x = within_the_cap(lambda: gradient(0), device)
    for begins, crop in inputs:
        place = box(begins, spans)
        assert_within_contract(of_x[place].cpu(), crop.grad)
        of_x[place] = 0
        # Winograd's fp32 rounding reaches the rest of a tile.
        around = of_x[box([at - TILE for at in begins], [span + 2 * TILE for span in spans])]
        assert around.cpu().double().norm() <= TOLERANCES[torch.float32] * crop.grad.norm()
        around.zero_()
    assert of_x.amax() == of_x.amin() == 0
