import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import haloconv

RNG = np.random.default_rng(0)
X = RNG.integers(-3, 4, (2, 8, 9, 10)).astype(np.float32)
W = RNG.integers(-3, 4, (16, 8, 3, 3)).astype(np.float32)
B = np.arange(16, dtype=np.float32)


def expected(x=X, w=W, bias=None, **options):
    tensors = [None if a is None else torch.tensor(np.array(a, np.float64)) for a in (x, w, bias)]
    return F.conv2d(*tensors, **options).numpy()


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_numpy(dtype):
    y = haloconv.conv(X.astype(dtype), W.astype(dtype), B.astype(dtype), stride=(2, 1), padding=1)
    assert y.dtype == dtype
    assert y.flags.c_contiguous
    np.testing.assert_array_equal(y, expected(bias=B, stride=(2, 1), padding=1))


def test_views_are_read_and_written_in_place():
    x, w = X[:, ::-1, 1:, ::2], np.broadcast_to(W[:1], W.shape)
    whole = np.full((2, 20, 6, 3), -1, np.float32)
    out = whole[:, 2:18]
    assert haloconv.conv(x, w, out=out) is out
    np.testing.assert_array_equal(out, expected(x, w))
    assert (whole[:, :2] == -1).all()
    assert (whole[:, 18:] == -1).all()


def test_channels_last_in_gives_channels_last_out():
    y = haloconv.conv(np.moveaxis(np.moveaxis(X, 1, -1).copy(), -1, 1), W)
    assert np.moveaxis(y, 1, -1).flags.c_contiguous
    np.testing.assert_array_equal(y, expected())


def test_padding_per_side_and_ceil():
    padded = np.pad(X, [(0, 0), (0, 0), (1, 2), (1, 1)])
    np.testing.assert_array_equal(haloconv.conv(X, W, padding=[(1, 2), 1]), expected(padded))
    padded = np.pad(X, [(0, 0), (0, 0), (0, 0), (0, 1)])
    np.testing.assert_array_equal(
        haloconv.conv(X, W, stride=2, ceil_mode=True), expected(padded, stride=2)
    )


def test_torch(device):
    x, w = (torch.tensor(a, device=device, dtype=torch.bfloat16) for a in (X, W))
    assert torch.equal(haloconv.conv(x, w).cpu(), torch.tensor(expected()).bfloat16())
    with pytest.raises(ValueError, match="requires a gradient"):
        haloconv.conv(x, w.requires_grad_())


def test_jax(device):
    jax = pytest.importorskip("jax")
    place = jax.devices(device)[0]
    y = haloconv.conv(jax.device_put(X, place), jax.device_put(W, place))
    assert y.device == place
    np.testing.assert_array_equal(y, expected())
    with pytest.raises(ValueError, match="immutable"):
        haloconv.conv(jax.device_put(X, place), jax.device_put(W, place), out=y)


def test_cupy(cuda):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        y = haloconv.conv(cupy.asarray(X, "float16"), cupy.asarray(W, "float16")).get()
    np.testing.assert_array_equal(y, expected())
    with pytest.raises(ValueError, match="weight is on the CPU"):
        haloconv.conv(cupy.asarray(X), W)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"stride": 0}, ValueError, "stride must be at least 1"),
        ({"stride": 1.5}, ValueError, "stride must be an integer"),
        ({"dilation": (1, 1, 1)}, ValueError, "dilation must have one value or 2"),
        ({"groups": 0}, ValueError, "groups must be"),
        ({"padding": "full"}, ValueError, "padding must be"),
        ({"padding": [(1, 2, 3), 1]}, ValueError, "before, after"),
        ({"padding_mode": "mirror"}, ValueError, "padding_mode"),
        ({"strides": 2}, TypeError, "'strides'"),
        ({"kernels": "fastest"}, ValueError, "no kernel 'fastest'"),
        ({"bias": B[:3]}, ValueError, "bias must have shape 16"),
        ({"bias": [1.0] * 16}, TypeError, "bias must be an array"),
        (
            {"out": np.zeros((2, 16, 7, 7), np.float32)},
            ValueError,
            "out must be fp32 of shape 2x16x7x8",
        ),
        ({"out": np.broadcast_to(np.float32(0), (2, 16, 7, 8))}, ValueError, "read-only"),
    ],
)
def test_bad_arguments_are_named(options, error, message):
    with pytest.raises(error, match=message):
        haloconv.conv(X, W, **options)


def test_an_output_that_overlaps_the_input_is_refused():
    x = X.copy()
    with pytest.raises(ValueError, match="output overlaps input"):
        haloconv.conv(x, W[:8], padding=1, out=x)
    np.testing.assert_array_equal(x, X)


def test_plans(tmp_path):
    w = W.copy()
    plain, frozen = haloconv.plan(X, w), haloconv.plan(X, w, freeze=True)
    assert plain.kernel in [kernel.name for kernel in haloconv.kernels()]
    assert "haloconv.ConvTiling" in str(plain)
    w *= 2
    np.testing.assert_array_equal(plain(X, w), 2 * expected())
    np.testing.assert_array_equal(frozen(X), expected())
    plain.save(tmp_path / "plan.txtpb")
    np.testing.assert_array_equal(haloconv.load_plan(tmp_path / "plan.txtpb")(X, W), expected())
    with pytest.raises(ValueError, match="input has shape"):
        plain(X[:1], w)
    with pytest.raises(ValueError, match="No such file"):
        haloconv.load_plugin(tmp_path / "absent.so")


def test_other_threads_run_during_a_call():
    x, w = np.ones((4, 64, 96, 96)), np.ones((16, 64, 3, 3))
    out = np.zeros((4, 16, 94, 94))
    worker = threading.Thread(target=lambda: haloconv.conv(x, w, out=out, threads=1))
    worker.start()
    seen_half_done = False
    while worker.is_alive():
        seen_half_done |= out.flat[0] != 0 and out.flat[-1] == 0
    assert seen_half_done


@pytest.mark.parametrize("imports", ["haloconv, torch, onnx", "onnx, torch, haloconv"])
def test_import_order(imports):
    code = (
        f"import {imports}; print(haloconv.conv(torch.ones(1, 2, 3), torch.ones(1, 2, 3)).item())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "6.0\n"


def test_the_package_brings_its_command_and_the_cuda_plugin():
    listing = subprocess.check_output([sys.executable, "-m", "haloconv", "list"], text=True)
    assert str(Path(haloconv.__file__).resolve().parent / "haloconv_plugins") in listing
    assert "cuda_halo" in [kernel.name for kernel in haloconv.kernels()]


def test_a_direct_sum_is_exact_on_integers():
    x, w = (np.random.default_rng(1).integers(-9, 9, s) for s in ((1, 64, 30, 30), (64, 64, 3, 3)))
    exact = haloconv.conv(x.astype(np.float64), w.astype(np.float64))
    summed = haloconv.conv(x.astype(np.float32), w.astype(np.float32), direct_sum=True)
    np.testing.assert_array_equal(summed, exact)
