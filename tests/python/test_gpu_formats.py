import pytest
import torch
import torch.nn.functional as F
from support import assert_within_contract, channels_last

import haloconv
import haloconv.torch


def passes(conv, x, w, incoming):
    x, w = x.detach().requires_grad_(), w.detach().requires_grad_()
    y = conv(x, w, padding=1)
    return y, *torch.autograd.grad(y, (x, w), incoming)


def layer(device, channels=96):
    shapes = ((4, channels, 24, 24), (64, channels, 3, 3), (4, 64, 24, 24))
    return [channels_last(torch.randn(shape, device=device)) for shape in shapes]


def error(actual, exact):
    return ((actual.double() - exact).norm() / exact.norm()).item()


@pytest.mark.parametrize("kernel", ["cuda_halo", "cuda_gather"])
@pytest.mark.parametrize(
    ("x_scale", "w_scale"),
    [(1e-37, 1e30), (1e30, 1e-37), (5e37, 1e-6), (1e-6, 5e37), (1e-18, 1e-18)],
)
def test_strict_fp32_holds_over_its_whole_range(cuda, kernel, x_scale, w_scale):
    x, w, _ = layer(cuda)
    x, w = x * x_scale, w * w_scale
    y = haloconv.conv(x, w, padding=1, kernels=kernel)
    assert_within_contract(y, F.conv2d(x.double(), w.double(), padding=1))


@pytest.mark.parametrize("channels", [32, 1024])
@pytest.mark.parametrize(
    ("x_scale", "incoming_scale"), [(1e-37, 1e30), (1e30, 1e-37), (5e37, 1e-6), (1e-6, 5e37)]
)
def test_a_strict_weight_gradient_holds_over_the_whole_range(
    cuda, channels, x_scale, incoming_scale
):
    x, w, incoming = layer(cuda, channels)
    tensors = (x * x_scale, w, incoming * incoming_scale)
    exact = passes(F.conv2d, *(tensor.double() for tensor in tensors))[2]
    assert_within_contract(passes(haloconv.torch.conv2d, *tensors)[2], exact)


def test_the_largest_float_stays_finite_and_an_infinity_keeps_its_sign(cuda):
    x = channels_last(torch.zeros(1, 32, 8, 8, device=cuda))
    x[0, 3, 0, 0], x[0, 4, 1, 1] = torch.finfo(torch.float32).max, -torch.inf
    w = torch.full((32, 32, 1, 1), 0.5, device=cuda)
    y = haloconv.conv(x, w, kernels="cuda_halo")
    torch.testing.assert_close(y.double(), F.conv2d(x.double(), w.double()), rtol=5e-6, atol=0)


@pytest.mark.parametrize("draw", [torch.randn_like, torch.rand_like])
@pytest.mark.parametrize("scale", [1, 1e-30, 1e30])
def test_long_strict_sums_do_not_drift_in_any_pass(cuda, draw, scale):
    x, w, incoming = (draw(tensor) for tensor in layer(cuda, 1024))
    tensors = (x * scale, w, incoming)
    wanted = passes(F.conv2d, *(tensor.double() for tensor in tensors))
    for actual, exact in zip(passes(haloconv.torch.conv2d, *tensors), wanted, strict=True):
        assert_within_contract(actual, exact)


def test_tf32_follows_pytorchs_switch_and_rounds_to_nearest(cuda):
    # Truncating positive operands would lose 7e-4 of each sum.
    tensors = [tensor.abs() for tensor in layer(cuda)]
    wanted = passes(F.conv2d, *(tensor.double() for tensor in tensors))
    strict = passes(haloconv.torch.conv2d, *tensors)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
        rounded = passes(haloconv.torch.conv2d, *tensors)
    assert not torch.equal(rounded[0], strict[0])
    for actual, exact in zip(rounded, wanted, strict=True):
        assert error(actual, exact) < 1e-4


@pytest.mark.parametrize("groups", [1, 8, 64])
@pytest.mark.parametrize("zero_point", [0, 131])
@pytest.mark.parametrize("output_dtype", [torch.int32, torch.int8])
def test_bytes_match_the_cpu_bit_for_bit(cuda, groups, zero_point, output_dtype):
    x = channels_last(torch.randint(0, 256, (2, 64, 19, 23), dtype=torch.uint8))
    w = torch.randint(-128, 128, (64, 64 // groups, 3, 3), dtype=torch.int8)
    bias, scale = torch.randint(-999, 999, [64], dtype=torch.int32), torch.rand(64) / 999

    def on(device):
        options = {"padding": 1, "groups": groups, "input_zero_point": zero_point}
        if output_dtype == torch.int8:
            options |= {"scale": scale.to(device), "output_scale": 0.7, "output_zero_point": -5}
        tensors = (tensor.to(device) for tensor in (x, w, bias))
        return haloconv.torch.fused_conv(*tensors, output_dtype=output_dtype, **options).cpu()

    assert torch.equal(on(cuda), on("cpu"))
