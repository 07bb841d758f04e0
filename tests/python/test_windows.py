import re
import signal

import numpy as np
import pytest
import torch
from support import assert_within_contract, channels_last

import haloconv
from haloconv.torch import conv_in_windows

LAYERS = {
    "dense": ((2, 32, 48, 12, 16), (32, 32, 3, 3, 3), {"padding": 1}),
    "strided": ((1, 16, 301, 40), (24, 16, 5, 3), {"stride": 2, "padding": [(0, 3), 1]}),
    "dilated": ((1, 16, 30000), (16, 16, 3), {"dilation": 40, "padding": "same"}),
    "depthwise": ((1, 32, 200, 40), (32, 1, 7, 7), {"groups": 32, "padding": 3}),
    "thin": ((1, 1, 64, 24, 24), (16, 1, 3, 3, 3), {"padding": 6}),
    "transposed": ((1, 16, 150, 24), (16, 8, 2, 2), {"stride": 3, "transposed": True}),
    "samples": ((70, 16, 9, 9), (16, 16, 3, 3), {}),
}


def least_limit(*arguments, **options):
    with pytest.raises(ValueError, match="smallest window needs") as refusal:
        conv_in_windows(*arguments, memory_limit=0, **options)
    return int(re.findall(r"\d+", str(refusal.value))[-1])


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_windows_give_the_bits_of_the_whole(device, tuned_dtype, name, last):
    input_shape, weight_shape, options = LAYERS[name]
    x = torch.randn(input_shape, dtype=tuned_dtype)
    w = torch.randn(weight_shape, dtype=tuned_dtype, device=device)
    bias = w.new_empty(weight_shape[1 if "transposed" in options else 0]).normal_()
    limit, seen = least_limit(x, w, bias, **options) + x.nbytes, []
    y = conv_in_windows(
        channels_last(x) if last else x,
        w,
        bias,
        memory_limit=limit,
        progress=lambda *counts: seen.append(counts),
        **options,
    )
    assert len(seen) > 1
    assert seen == [(done + 1, len(seen)) for done in range(len(seen))]

    options = dict(options, threads=torch.get_num_threads())
    conv = haloconv.conv_transpose if options.pop("transposed", False) else haloconv.conv
    whole = channels_last(torch.empty_like(y, device=device))
    conv(channels_last(x.to(device)), w, bias, out=whole, **options)
    assert torch.equal(y, whole.cpu())


def test_from_one_file_to_another(device, tmp_path):
    x, w = torch.randn(1, 4, 40, 9, 9), torch.randn(6, 4, 3, 3, 3, device=device)
    np.save(tmp_path / "x.npy", x.numpy())
    source = np.load(tmp_path / "x.npy", mmap_mode="r")
    out = np.lib.format.open_memmap(tmp_path / "y.npy", "w+", np.float32, (1, 6, 38, 7, 7))
    assert conv_in_windows(source, w, out=out, memory_limit=least_limit(source, w)) is out
    out.flush()
    exact = torch.conv3d(x.double(), w.cpu().double())
    assert_within_contract(torch.from_numpy(np.load(tmp_path / "y.npy")), exact)


def test_ctrl_c_leaves_the_finished_windows(device):
    # A shell's background job starts with the signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    x, w = torch.ones(1, 1, 4096, 8), torch.ones(1, 1, 1, 1, device=device)
    out = torch.zeros_like(x)
    with pytest.raises(KeyboardInterrupt):
        conv_in_windows(
            x,
            w,
            out=out,
            memory_limit=least_limit(x, w),
            progress=lambda *_: signal.raise_signal(signal.SIGINT),
        )
    assert (out[0, 0, 0] == 1).all()
    assert (out[0, 0, -1] == 0).all()


def test_the_device_holds_no_more_than_the_limit(cuda):
    x = torch.randn(1, 32, 128, 64, 64, dtype=torch.bfloat16)
    w = torch.randn(32, 32, 3, 3, 3, dtype=torch.bfloat16, device=cuda)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    conv_in_windows(x, w, padding=1, memory_limit=x.nbytes // 2)
    assert torch.cuda.max_memory_allocated() - before <= x.nbytes // 2


def test_bad_calls_are_named_and_write_nothing():
    x, w = torch.ones(1, 2, 8, 8), torch.ones(2, 2, 3, 3)
    frozen = np.zeros((1, 2, 8, 8), np.float32)
    frozen.flags.writeable = False
    for options, message in (
        ({"out": x}, "overlaps"),
        ({"out": x[:, :, :1, :1].clone().expand_as(x)}, "overlaps"),
        ({"out": torch.empty(1, 2, 6, 6)}, r"of shape \(1, 2, 8, 8\)"),
        ({"out": frozen}, "read-only"),
        ({"residual": x}, "no residual"),
        ({"groups": 3}, "groups"),
    ):
        with pytest.raises(ValueError, match=message):
            conv_in_windows(x, w, padding=1, **options)
    with pytest.raises(ValueError, match="negative strides"):
        conv_in_windows(x.numpy()[..., ::-1], w)
    assert (x == 1).all()


def test_an_empty_batch():
    assert conv_in_windows(torch.ones(0, 2, 8), torch.ones(4, 2, 3)).shape == (0, 4, 6)
