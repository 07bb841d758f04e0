import re
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import assert_within_contract, channels_last, without_aten
from torch import nn

import haloconv
import haloconv.torch

# Tuning stays loaded for the life of the process, so each test has shapes of its own.


def command(*arguments):
    return subprocess.check_output(
        [sys.executable, "-m", "haloconv", *map(str, arguments)], text=True
    )


def entries(file):
    return file.read_text().count("entries {")


def test_tune_leaves_the_arrays_alone_and_serves_the_command_line(tmp_path):
    file = tmp_path / "tuning.txtpb"
    x, w = np.ones((1, 8, 11, 13), np.float32), np.ones((16, 8, 3, 3), np.float32)
    out = np.full((1, 16, 11, 13), 7, np.float32)
    tuned = haloconv.tune(x, w, out=out, padding="same", file=file, candidates=3)
    assert (tuned.candidates, tuned.output_shape) == (3, out.shape)
    assert tuned.gain == tuned.default_microseconds / tuned.microseconds >= 1
    assert [np.unique(array).tolist() for array in (x, w, out)] == [[1], [1], [7]]
    assert haloconv.plan(x, w, padding=1).kernel == tuned.kernel

    layer = "--input 1x8x11x13 --weight 16x8x3x3 --padding 1 --layout channels-first --device cpu"
    assert re.search("chosen by +tuning", command("plan", *layer.split(), "--tuning", file))


def test_a_loaded_entry_replaces_the_choice_of_arrays_and_frozen_modules(tmp_path):
    file = tmp_path / "tuning.txtpb"
    model = haloconv.torch.accelerate(nn.Conv2d(8, 16, 3), freeze=True).requires_grad_(False)
    x, threads = torch.randn(1, 8, 12, 17), torch.get_num_threads()
    layer = (x, model.weight, model.bias)
    before = model(x)
    for freeze in (False, True):
        haloconv.tune(*layer, threads=threads, freeze=freeze, file=file, candidates=1)
    assert "workers: 37" not in str(haloconv.plan(*layer, threads=threads))
    file.write_text(re.sub(r"workers: \d+", "workers: 37", file.read_text()))
    haloconv.load_tuning(file)

    assert "workers: 37" in str(haloconv.plan(*layer, threads=threads))
    plans = []
    observers = haloconv.torch._kernels.native.observers
    observers.append(lambda operator, prepacked: plans.append((operator.text, prepacked)))
    after = model(x)
    observers.pop()
    assert [("workers: 37" in text, prepacked) for text, prepacked in plans] == [(True, True)]
    assert torch.equal(after, before)


@pytest.mark.parametrize("layout", ["channels-last", "channels-first"])
@pytest.mark.parametrize(
    ("input_shape", "weight_shape", "stride", "transposed"),
    [
        ((1, 16, 9, 14), (16, 16, 3, 3), 2, False),
        ((2, 16, 1, 15), (32, 16, 1, 1), 1, False),
        ((2, 1, 3, 7, 9), (16, 1, 1, 3, 3), 1, False),
        ((1, 16, 5, 6), (8, 16, 2, 2), 2, True),
    ],
)
def test_a_command_line_tune_serves_pytorch(
    tmp_path, device, tuned_dtype, layout, input_shape, weight_shape, stride, transposed
):
    file = tmp_path / "tuning.txtpb"
    if transposed:
        weight_shape = (weight_shape[1], weight_shape[0], *weight_shape[2:])
    flags = ["--input", "x".join(map(str, input_shape)), "--stride", stride, "--layout", layout]
    flags += ["--weight", "x".join(map(str, weight_shape)), *["--transposed"] * transposed]
    flags += ["--device", device, "--threads", torch.get_num_threads(), "--candidates", 1]
    for name in ("forward", "data-gradient", "weight-gradient"):
        command("tune", *flags, "--pass", name, "--tuning", file)

    last = torch.channels_last if len(input_shape) == 4 else torch.channels_last_3d
    x, w = (
        torch.randn(shape, device=device, dtype=tuned_dtype)
        .to(memory_format=last if layout == "channels-last" else torch.contiguous_format)
        .requires_grad_()
        for shape in (input_shape, weight_shape)
    )
    function = getattr(haloconv.torch, f"conv{'_transpose' * transposed}{x.dim() - 2}d")
    with haloconv.torch.tuning(file, candidates=1) as outcomes:
        y = without_aten(lambda: function(x, w, stride=stride))
        without_aten(lambda: y.backward(torch.randn_like(y)))
    assert outcomes == []
    assert entries(file) == 3


def test_tuning_a_model_covers_each_pass_once(tmp_path, device, tuned_dtype):
    file = tmp_path / "tuning.txtpb"
    x = channels_last(torch.randn(2, 16, 10, 19, device=device, dtype=tuned_dtype))
    w = channels_last(torch.randn(16, 16, 3, 3, device=device, dtype=tuned_dtype))
    x, w = x.requires_grad_(), w.requires_grad_()

    def step():
        y = haloconv.torch.conv2d(x, w, padding=1)
        return y, torch.autograd.grad(y, (x, w), x.detach())

    with haloconv.torch.tuning(file, candidates=4) as outcomes:
        step()
        step()
    assert [tuned.output_shape for tuned in outcomes] == [x.shape, x.shape, w.shape]
    assert entries(file) == 3

    with haloconv.torch.tuning(file) as outcomes:
        y, gradients = step()
    assert outcomes == []
    exact = [t.detach().cpu().double().requires_grad_() for t in (x, w)]
    exact_y = F.conv2d(*exact, padding=1)
    exact_gradients = torch.autograd.grad(exact_y, exact, exact[0].detach())
    for ours, theirs in zip((y, *gradients), (exact_y, *exact_gradients), strict=True):
        assert_within_contract(ours.cpu(), theirs)


def test_ctrl_c_stops_a_tune_and_keeps_the_earlier_entries(tmp_path):
    file = tmp_path / "tuning.txtpb"
    # The second tune is far from its end when the signal comes.
    code = f"""
import numpy as np, haloconv, signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
w = np.ones((256, 256, 3, 3), np.float32)
haloconv.tune(np.ones((1, 256, 3, 3), np.float32), w, file={str(file)!r}, candidates=1)
x = np.ones((1, 256, 64, 64), np.float32)
threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
haloconv.tune(x, w, file={str(file)!r}, candidates=100000)
"""
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert process.returncode == -signal.SIGINT
    assert "KeyboardInterrupt" in process.stderr
    assert entries(file) == 1


def test_bad_arguments_name_their_cause(tmp_path):
    file = tmp_path / "tuning.txtpb"
    x, w = np.ones((1, 4, 9), np.float32), np.ones((4, 4, 3), np.float32)
    with pytest.raises(ValueError, match="cannot read"):
        haloconv.load_tuning(file)
    with pytest.raises(ValueError, match="candidates must be at least 1"):
        haloconv.tune(x, w, candidates=0)
    with pytest.raises(ValueError, match="batch_invariant"):
        haloconv.tune(x, w, batch_invariant=True)
    file.write_text("format_version: 2")
    with pytest.raises(ValueError, match="newer than"):
        haloconv.tune(x, w, file=file)
    with pytest.raises(ValueError, match="newer than"), haloconv.torch.tuning(file):
        pytest.fail("the block must not start")
    assert file.read_text() == "format_version: 2"
