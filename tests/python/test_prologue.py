import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import assert_within_contract, channels_last, without_aten
from torch import nn

import haloconv
from haloconv.torch import accelerate, fused_conv, normalize, report, statistics

DTYPES = [torch.float32, torch.bfloat16]


def draw(device, dtype, *shapes):
    return [torch.randn(shape, device=device).to(dtype) for shape in shapes]


def over_space(numbers, like):
    return numbers.double()[(..., *[None] * (like.dim() - 2))]


def rms(x):
    return x * (x.square().mean(1, keepdim=True) + 1e-6).rsqrt()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("modes", [("zeros", "replicate"), ("reflect", "circular")])
def test_each_axis_has_its_own_padding_mode(device, dtype, modes):
    x, w = draw(device, dtype, (2, 24, 9, 11), (16, 24, 3, 4))
    y = without_aten(lambda: fused_conv(x, w, padding=[(2, 0), (1, 3)], padding_mode=modes))
    padded = F.pad(x.double(), (0, 0, 2, 0), modes[0].replace("zeros", "constant"))
    assert_within_contract(y, F.conv2d(F.pad(padded, (1, 3, 0, 0), modes[1]), w.double()))


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_a_module_with_a_padding_mode_makes_no_padded_copy(device, tuned_dtype, mode, monkeypatch):
    layer = nn.Conv2d(16, 16, 3, padding=1, padding_mode=mode).to(device, torch.float64)
    (x,) = draw(device, tuned_dtype, (2, 16, 12, 12))
    exact = layer.to(tuned_dtype).double()(x.double())
    accelerate(layer.to(tuned_dtype), freeze=True)
    monkeypatch.delattr(F, "pad")
    with torch.no_grad():
        assert_within_contract(layer(x), exact)
    assert "pytorch" not in report(layer)[""]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("mode", ["zeros", "replicate"])
def test_upsampling_with_a_crop_goes_through_phases(device, dtype, mode):
    x, w = draw(device, dtype, (1, 64, 3, 20, 24), (64, 64, 3, 3, 3))
    options = {"padding": [(2, 0), 1, 1], "padding_mode": mode, "upsample": 2, "crop": [1, 0, 0]}
    plan = haloconv.plan(channels_last(x), w, **options)
    large = F.interpolate(x.double(), scale_factor=2)[:, :, 1:]
    padded = F.pad(large, (1, 1, 1, 1, 2, 0), mode.replace("zeros", "constant"))
    assert "upsamples_in_phases: true" in str(plan)
    assert_within_contract(plan(channels_last(x), w), F.conv3d(padded, w.double()))


def test_upsampling_keeps_the_contract_with_few_weights(device):
    # Their sum lies halfway between two fp16 numbers.
    w = torch.tensor([[[1, 2**-11, 0]]], dtype=torch.float16, device=device)
    x = (1 + torch.rand(1, 1, 4000, device=device)).half()
    exact = F.conv1d(F.interpolate(x.double(), scale_factor=2), w.double(), padding=1)
    assert torch.equal(haloconv.conv(x, w, padding=1, upsample=2), exact.half())


@pytest.mark.parametrize("transposed", [False, True])
def test_a_norm_of_few_values_is_not_rounded(device, transposed):
    x, w, bias = draw(device, torch.float16, (1, 4, 9), (4, 4, 3), (4,))
    (scale,) = draw(device, torch.float32, (4,))
    y = fused_conv(x, w, bias, input_scale=scale, transposed=transposed)
    convolve = F.conv_transpose1d if transposed else F.conv1d
    exact = convolve(x.double() * over_space(scale, x), w.double(), bias.double())
    assert torch.equal(y, exact.half())


def test_a_prologue_does_not_hide_broadcast_channels_from_winograd():
    x, w = draw("cpu", torch.float32, (1, 32, 12, 12), (16, 32, 3, 3))
    options = {"input_activation": "relu", "kernels": "cpu_winograd"}
    haloconv.plan(x, w, **options)
    with pytest.raises(ValueError, match="direct sum"):
        haloconv.plan(x[:, :1].expand_as(x), w, **options)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_skip_joins_an_upsampled_input_before_the_norm(device, dtype):
    x, skip, w = draw(device, dtype, (2, 24, 5, 7), (2, 8, 10, 14), (16, 32, 3, 3))
    scale, shift = draw(device, torch.float32, (2, 32), (32,))
    norm = {"input_scale": scale, "input_shift": shift, "input_activation": "gelu"}
    y = haloconv.conv(x, w, padding=1, upsample=2, join=skip, **norm)
    joined = torch.cat([F.interpolate(x.double(), scale_factor=2), skip.double()], 1)
    active = F.gelu(joined * over_space(scale, x) + over_space(shift, x))
    assert_within_contract(y, F.conv2d(active, w.double(), padding=1))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("mode", ["zeros", "replicate"])
def test_decoding_in_chunks_matches_decoding_at_once(device, dtype, mode):
    x, w = draw(device, dtype, (1, 32, 9, 10, 12), (32, 32, 3, 3, 3))
    (gamma,) = draw(device, torch.float32, (32,))
    options = {"padding": [(2, 0), 1, 1], "padding_mode": mode, "rms_epsilon": 1e-6}
    options |= {"input_scale": gamma, "input_activation": "silu", "return_cache": True}
    cache, parts = None, []
    for chunk in channels_last(x).split([1, 1, 4, 3], 2):
        y, cache = fused_conv(chunk, w, cache=cache, **options)
        parts.append(y)
    active = F.silu(rms(x.double()) * over_space(gamma, x))
    padded = F.pad(active, (1, 1, 1, 1, 2, 0), mode.replace("zeros", "constant"))
    assert_within_contract(torch.cat(parts, 2), F.conv3d(padded, w.double()))
    assert_within_contract(cache, active[:, :, -2:])


@pytest.mark.parametrize("own", [16, 21, 1200])
@pytest.mark.parametrize("last", range(8))
def test_input_join_and_cache_may_each_have_either_layout(device, tuned_dtype, own, last):
    shapes = [(2, own, 3, 50), (2, 24, 3, 50), (2, own + 24, 2, 50), (8, own + 24, 3, 1)]
    *tensors, w = draw(device, tuned_dtype, *shapes)
    x, join, cache = (channels_last(t) if last >> i & 1 else t for i, t in enumerate(tensors))
    options = {"padding": [(2, 0), 0], "rms_epsilon": 1e-6, "return_cache": True}
    y, frames = fused_conv(x, w, join=join, cache=cache, **options)
    prepared = torch.cat([cache.double(), rms(torch.cat([x, join], 1).double())], 2)
    assert_within_contract(y, F.conv2d(prepared, w.double()))
    assert_within_contract(frames, prepared[:, :, -2:])


def test_a_large_input_is_staged_in_windows_under_the_workspace_limit(device):
    x, w = draw(device, torch.float32, (2, 16, 6, 100, 120), (8, 16, 3, 3, 3))
    options = {"padding": 1, "padding_mode": "reflect", "input_activation": "relu"}
    plan = haloconv.plan(x, w, workspace_limit=2 << 20, **options)
    assert plan.workspace_bytes <= 2 << 20 < x.nbytes
    exact = F.conv3d(F.pad(x.double().relu(), [1] * 6, "reflect"), w.double())
    assert_within_contract(plan(x, w), exact)


@pytest.mark.parametrize("layout", [channels_last, torch.clone])
def test_statistics_stay_precise_when_the_mean_is_large(device, layout):
    x = layout(torch.randn(2, 24, 70, 300, device=device) + 1e5)
    x[1, :, 0, 0] = 0
    variance, mean = torch.var_mean(x.double(), (2, 3), correction=0)
    found = statistics(x)
    torch.testing.assert_close(found, (mean.float(), variance.float()), rtol=1e-6, atol=0)
    assert all(map(torch.equal, found, haloconv.statistics(x)))


def test_a_convolution_returns_the_statistics_of_what_it_stored(device, tuned_dtype):
    x, w, bias = draw(device, tuned_dtype, (3, 16, 20, 20), (24, 16, 3, 3), (24,))
    y, mean, variance = fused_conv(x, w, bias, activation="relu", return_statistics=True)
    wanted = torch.var_mean(y.double(), (2, 3), correction=0)
    torch.testing.assert_close((variance, mean), [each.float() for each in wanted])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("channels", [3, 96, 1100])
def test_normalize_takes_any_channels(device, dtype, channels):
    (x,) = draw(device, dtype, (2, channels, 5, 9))
    scale, shift = draw(device, torch.float32, (channels,), (2, channels))
    exact = F.leaky_relu(rms(x.double()) * over_space(scale, x) + over_space(shift, x), 0.2)
    options = {"rms_epsilon": 1e-6, "activation": "leaky_relu", "slope": 0.2}
    assert_within_contract(normalize(channels_last(x), scale, shift, **options), exact)
    assert_within_contract(haloconv.normalize(x, scale, shift, **options), exact)


@pytest.mark.parametrize("mode", ["zeros", "replicate", "reflect", "circular"])
def test_a_call_with_gradients_gives_the_same_outputs_and_right_gradients(device, mode):
    shapes = [(1, 2, 2, 2), (2, 3, 3, 2), (1, 1, 3, 4), (1, 3, 1, 4), (3,), (1, 3)]
    tensors = draw(device, torch.float32, *shapes)

    def call(x, w, join, cache, scale, shift):
        arrays = {"join": join, "cache": cache, "input_scale": scale, "input_shift": shift}
        options = {"padding": [(2, 0), (1, 2)], "padding_mode": mode, "upsample": 2, "crop": [1, 0]}
        options |= {"rms_epsilon": 0.1, "input_activation": "silu"}
        return fused_conv(x, w, **arrays, **options, return_cache=True, return_statistics=True)

    wide = [tensor.double().requires_grad_() for tensor in tensors]
    for fused, composed in zip(call(*tensors), call(*wide), strict=True):
        assert_within_contract(fused, composed)
    assert torch.autograd.gradcheck(call, wide)


@pytest.mark.parametrize("padding", [1, [(0, 2), (1, 0)]])
def test_a_transposed_layer_takes_a_norm_with_or_without_gradients(device, padding):
    x, w, scale = draw(device, torch.float32, (2, 8, 5, 6), (8, 4, 4, 4), (8,))
    options = {"transposed": True, "stride": 2, "padding": padding, "input_scale": scale}
    composed = fused_conv(x.double(), w.double(), **options)
    assert_within_contract(fused_conv(x, w, **options), composed)


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"padding_mode": "mirror"}, "padding_mode must be zeros, replicate, reflect or circular"),
        ({"padding_mode": ["zeros"] * 3}, "padding_mode must have one value or 2"),
        ({"upsample": 0}, "upsampling must be at least 1"),
        ({"upsample": 1 << 29}, "upsampling must be at most"),
        ({"upsample": 2, "crop": 2}, "crop must be at most 1"),
        ({"join": ones(1, 1, 4, 4)}, "input has 3 channels"),
        ({"cache": ones(1, 2, 2, 4), "padding": 1}, "from 1 to 1 frames, not 2"),
        ({"cache": ones(1, 2, 1, 5), "padding": 1}, "cache must have shape 1x2x1x4"),
        ({"return_cache": True}, "needs padding"),
        ({"input_scale": ones(3)}, "input_scale must have shape 1x2"),
        ({"input_shift": np.ones(2)}, "shift is fp64 but must be fp32"),
        ({"rms_epsilon": -1}, "rms_epsilon must be finite and at least 0"),
        ({"input_activation": "clamp"}, "any activation but the clamp"),
        ({"return_statistics": True, "output_dtype": "int8"}, "take fp32, fp16 or bf16, not int8"),
    ],
)
def test_bad_steps_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        haloconv.conv(ones(1, 2, 4, 4), ones(2, 2, 1, 1), **options)
