import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import assert_within_contract, channels_last, without_aten

import haloconv
from haloconv.torch import fused_conv

RNG = np.random.default_rng(0)
ACTIVATIONS = [
    ({}, lambda y: y),
    ({"activation": "relu"}, F.relu),
    ({"activation": "clamp", "low": 0, "high": 6}, F.relu6),
    ({"activation": "leaky_relu", "slope": 0.25}, lambda y: F.leaky_relu(y, 0.25)),
    ({"activation": "silu"}, F.silu),
    ({"activation": "gelu"}, F.gelu),
    ({"activation": "hard_swish"}, F.hardswish),
]


def integers(dtype, *shape):
    return RNG.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def exact_sums(x, w, pad=(0, 0, 0, 0), **options):
    x, w = (torch.tensor(np.array(a, np.float64)) for a in (x, w))
    return F.conv2d(F.pad(x, pad), w, **options).numpy()


def block(device="cpu", dtype=torch.float32):
    shapes = ((2, 32, 20, 20), (48, 32, 3, 3), (48,), (2, 48, 20, 20))
    x, w, bias, residual = (torch.randn(shape, device=device, dtype=dtype) for shape in shapes)
    return channels_last(x), w, bias, torch.rand(48, device=device) / 8, residual


def exact_block(x, w, bias, scale, residual, activate):
    y = F.conv2d(x.double(), w.double(), padding=1) * scale.double()[:, None, None]
    return activate(y + bias.double()[:, None, None] + 0.5 * residual.double())


@pytest.mark.parametrize("kernel", ["cpu", "cpu_direct"])
def test_the_largest_bytes_do_not_saturate(kernel):
    x, w = np.full((1, 4, 1, 1), 255, np.uint8), np.full((4, 4, 1, 1), 127, np.int8)
    y = haloconv.conv(x, w, kernels=kernel)
    assert y.dtype == np.int32
    assert (y == 129540).all()


@pytest.mark.parametrize("kernel", ["cpu", "cpu_direct"])
def test_sums_past_the_precision_of_fp32_are_exact(kernel):
    x, w = integers(np.uint8, 1, 2048, 4, 4) | 0x80, integers(np.int8, 8, 2048, 3, 3) & 0x7F
    bias = np.arange(8, dtype=np.int32) + 2**24
    expected = exact_sums(x, w) + bias[:, None, None]
    np.testing.assert_array_equal(haloconv.conv(x, w, bias, kernels=kernel), expected)


@pytest.mark.parametrize("kernel", ["cpu", "cpu_direct"])
def test_uneven_padding_equals_the_zero_point(kernel):
    x, w = np.moveaxis(integers(np.int8, 2, 5, 9, 16), -1, 1), integers(np.int8, 8, 16, 1, 4)
    y = haloconv.conv(x, w, padding=[0, (1, 2)], input_zero_point=-37, kernels=kernel)
    np.testing.assert_array_equal(y, exact_sums(x.astype(int) + 37, w, (1, 2, 0, 0)))


@pytest.mark.parametrize("channels", [16, 1100])
def test_long_depthwise_sums_of_extreme_bytes_are_exact(channels):
    x = np.moveaxis(integers(np.uint8, 1, 2, 520, channels) | 0xFC, -1, 1)
    w = np.full((channels, 1, 1, 514), -128, np.int8) | integers(np.int8, channels, 1, 1, 514) & 1
    bias = np.arange(channels, dtype=np.int32)
    y = haloconv.conv(x, w, bias, groups=channels, kernels="cpu_sliding")
    np.testing.assert_array_equal(y, exact_sums(x, w, groups=channels) + bias[:, None, None])


@pytest.mark.parametrize(
    ("channels", "weight", "padding"),
    [(20, (20, 1, 31, 31), 15), (16, (16, 1, 1, 1500), 0), (64, (3, 64, 5, 5), 6)],
)
def test_sliding_sums_of_bytes_stay_exact_past_the_precision_of_fp32(channels, weight, padding):
    x = np.moveaxis(integers(np.uint8, 2, 37, weight[3] + 9, channels) | 0xF8, -1, 1)
    w, groups = integers(np.int8, *weight) & 0x07 | 0x78, channels // weight[1]
    y = haloconv.conv(x, w, padding=padding, groups=groups, kernels="cpu_sliding")
    assert y.max() > 2**24
    np.testing.assert_array_equal(y, exact_sums(x, w, padding=padding, groups=groups))


@pytest.mark.parametrize("in_place", [False, True])
def test_an_output_too_large_for_the_caches_takes_its_epilogue(in_place):
    x, w = channels_last(torch.randn(1, 2, 512, 512)), torch.randn(32, 2, 1, 1)
    residual = channels_last(torch.randn(1, 32, 512, 512))
    expected = F.relu(F.conv2d(x.double(), w.double()) + residual)
    y = haloconv.conv(
        x, w, residual=residual, activation="relu", out=residual if in_place else None
    )
    assert_within_contract(y, expected)


def test_requantizing_rounds_ties_to_even_before_the_zero_point():
    x, w = np.arange(-128, 128, dtype=np.int8).reshape(1, 1, -1), np.full((1, 1, 1), 5, np.int8)
    y = haloconv.conv(x, w, output_dtype=np.uint8, output_scale=2, output_zero_point=101)
    assert y.dtype == np.uint8
    np.testing.assert_array_equal(y, np.clip(np.round(x * 2.5) + 101, 0, 255))


def test_a_frozen_plan_takes_new_scales_and_residuals():
    x, w, zeros = (
        integers(np.uint8, 1, 8, 6, 6),
        integers(np.int8, 4, 8, 3, 3),
        integers(np.int8, 4),
    )
    scale, out = np.ones(4, np.float32), np.zeros((1, 4, 4, 4), np.float32)
    plan = haloconv.plan(
        x, w, freeze=True, weight_zero_point=zeros, scale=scale, residual=out, out=out
    )
    for _ in range(2):
        plan(x, scale=scale / 2, residual=out, out=out)
    np.testing.assert_array_equal(out, exact_sums(x, w.astype(int) - zeros[:, None, None, None]))


@pytest.mark.parametrize(("options", "activate"), ACTIVATIONS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_block_matches_pytorch(device, dtype, options, activate):
    x, w, bias, scale, residual = tensors = block(device, dtype)
    given = {"padding": 1, "scale": scale, "residual": residual, "residual_scale": 0.5, **options}
    assert_within_contract(
        without_aten(lambda: fused_conv(x, w, bias, **given)), exact_block(*tensors, activate)
    )


@pytest.mark.parametrize(("options", "activate"), ACTIVATIONS)
def test_gradients_reach_every_tensor(device, options, activate):
    x, w, bias, scale, residual = tensors = [t.requires_grad_() for t in block(device)]
    y = fused_conv(
        x, w, bias, padding=1, scale=scale, residual=residual, residual_scale=0.5, **options
    )
    exact, incoming = exact_block(*tensors, activate), torch.randn_like(y)
    wanted = torch.autograd.grad(exact, tensors, incoming.double())
    for actual, expected in zip(torch.autograd.grad(y, tensors, incoming), wanted, strict=True):
        assert_within_contract(actual, expected)


def test_a_fused_call_compiles_whole():
    x, w, bias, scale, residual = tensors = block()
    compiled = torch.compile(fused_conv, fullgraph=True, backend="aot_eager")
    y = compiled(
        x, w, bias, padding=1, scale=scale, residual=residual, residual_scale=0.5, activation="relu"
    )
    assert_within_contract(y, exact_block(*tensors, F.relu))


def test_pytorch_bytes_are_dequantized():
    x, w = torch.tensor(integers(np.uint8, 2, 8, 5, 5)), torch.tensor(integers(np.int8, 8, 4, 2, 2))
    y = fused_conv(
        x, w, transposed=True, stride=2, input_zero_point=3, scale=0.25, output_dtype=torch.float32
    )
    assert torch.equal(y, F.conv_transpose2d(x.float() - 3, w.float(), stride=2) / 4)


def test_a_clamp_hides_no_nan_and_spreads_none():
    x, w = channels_last(torch.randn(1, 64, 28, 28)), torch.randn(64, 64, 3, 3)
    x[0, 5, 10, 10], x[0, 7, 20, 20] = torch.nan, torch.inf
    y = haloconv.conv(x, w, padding=1, activation="clamp", low=-1, high=1, kernels="cpu_winograd")
    torch.testing.assert_close(
        y, F.conv2d(x, w, padding=1).clamp(-1, 1), rtol=0, atol=1e-3, equal_nan=True
    )


@pytest.mark.parametrize(
    ("dtype", "options", "message"),
    [
        (np.float32, {"activation": "tanh"}, "no activation 'tanh'"),
        (np.float32, {"activation": "clamp", "low": 2, "high": 1}, "low <= high"),
        (np.float32, {"activation": "relu", "slope": 0.1}, "slope is only for"),
        (np.float32, {"input_zero_point": 1}, "only for int8 and uint8"),
        (np.float32, {"residual_scale": 2}, "need a residual"),
        (
            np.float32,
            {"residual": np.zeros((1, 2, 3), np.float32)},
            "residual must have shape 1x2x4",
        ),
        (np.float32, {"scale": np.ones(3, np.float32)}, "scale must have shape 2"),
        (np.float32, {"scale": np.ones(2)}, "scales is fp64 but must be fp32"),
        (np.float32, {"scale": np.nan}, "must be finite"),
        (np.float32, {"output_scale": 0.5}, "only for an integer output"),
        (np.float32, {"output_dtype": np.complex64}, "output_dtype cannot be complex64"),
        (np.int8, {"input_zero_point": 128}, "from -128 to 127"),
        (np.int8, {"input_zero_point": 0.5}, "must be an integer"),
        (np.int8, {"output_dtype": "int8", "output_scale": 0}, "above 0"),
        (np.int8, {"bias": np.zeros(2, np.int8)}, "bias must be int32 or fp32"),
    ],
)
def test_bad_fusions_are_named(dtype, options, message):
    with pytest.raises(ValueError, match=message):
        haloconv.conv(np.ones((1, 2, 4), dtype), np.ones((2, 2, 1), dtype), **options)


def test_a_sum_that_could_overflow_is_refused():
    with pytest.raises(ValueError, match="could overflow int32"):
        haloconv.conv(np.ones((1, 70000, 1), np.uint8), np.ones((1, 70000, 1), np.int8))


def test_a_residual_may_not_overlap_the_output_in_part():
    x, w, whole = (np.ones(shape, np.float32) for shape in ((1, 2, 4), (2, 2, 1), (1, 2, 5)))
    with pytest.raises(ValueError, match="not the very same view"):
        haloconv.conv(x, w, residual=whole[..., 1:], out=whole[..., :-1])
    assert (whole == 1).all()


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_a_setting_of_another_activation_is_refused(needs_gradient):
    x, w, *_ = block()
    with pytest.raises(ValueError, match="slope is only for"):
        fused_conv(x, w.requires_grad_(needs_gradient), activation="relu", slope=0.1)
