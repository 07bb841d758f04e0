"""Times one pass of one layer on haloconv and on its peers."""

import csv
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from layers import DTYPES, Layer

from haloconv.torch import fused_conv

ONEDNN_PEER = Path(__file__).parents[2] / "bazel-bin/tests/bench/onednn_peer"
# In a microsecond.
H100_BYTES_RATE = 3e6
H100_OPERATIONS_RATES = {
    "fp32": 200e6,
    "tf32": 400e6,
    "fp16": 800e6,
    "bf16": 800e6,
    "uint8": 1600e6,
}


class Case(NamedTuple):
    device: str
    which: str
    dtype: str
    layout: str
    avx2: bool = False


class Times(NamedTuple):
    """In microseconds."""

    ours: float
    peer: float


def _graph_time(calls: list[Callable[[], Any]]) -> float:
    calls[0]()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = [call() for call in calls]
    times = []
    for _ in range(6):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1e3 / len(outputs))
    return float(statistics.median(times[1:]))


def _wall_time(call: Callable[[], Any]) -> float:
    times: list[float] = []
    while len(times) < 3 or (sum(times) < 1e5 and len(times) < 200):
        start = time.perf_counter()
        call()
        times.append((time.perf_counter() - start) * 1e6)
    return statistics.median(times)


def _copies(layer: Layer, dtype: torch.dtype) -> range:
    """Enough to overflow the L2 cache."""
    return range(min(256, max(2, math.ceil(200e6 / (layer.elements * dtype.itemsize)))))


def _time(layer: Layer, case: Case, operators: Any, layout: str) -> float:
    dtype = DTYPES[case.dtype]

    def call() -> Callable[[], Any]:
        return layer.call(
            operators, case.which, layer.tensors(case.device, dtype, layout, case.which)
        )

    if case.device == "cpu":
        return _wall_time(call())
    return _graph_time([call() for _ in _copies(layer, dtype)])


def _check(layer: Layer, case: Case) -> None:
    """Both sides round, so this only catches a wrong answer."""
    tensors = layer.tensors(case.device, DTYPES[case.dtype], case.layout, case.which)
    ours = layer.call(torch.ops.haloconv, case.which, tensors)().float()
    # The peer keeps no contract, so float64 settles a difference.
    for dtype in (DTYPES[case.dtype], torch.float64):
        theirs = layer.call(torch.ops.aten, case.which, [t.to(dtype) for t in tensors])().float()
        error = (ours - theirs).norm() / theirs.norm()
        if error <= {"fp32": 1e-4, "tf32": 2e-3, "fp16": 2e-3, "bf16": 1e-2}[case.dtype]:
            return
    raise SystemExit(f"{layer.name}: haloconv differs from float64 by {error:.1e}")


_peer_times: dict[tuple[object, ...], float] = {}


def _peer_time(layer: Layer, case: Case) -> float:
    key = (*layer.row.values(), case)
    if key not in _peer_times:
        _peer_times[key] = _time(layer, case, torch.ops.aten, case.layout)
    return _peer_times[key]


def beside_pytorch(layer: Layer, case: Case) -> Times:
    """With plain weights. For channels-last, a GPU peer gets the faster of the two layouts."""
    torch.backends.cudnn.allow_tf32 = case.dtype == "tf32"
    _check(layer, case)
    layouts = {case.layout, "channels-first"} if case.device == "cuda" else {case.layout}
    peer = min(_peer_time(layer, case._replace(layout=layout)) for layout in sorted(layouts))
    return Times(_time(layer, case, torch.ops.haloconv, case.layout), peer)


def _fused_time(layer: Layer, case: Case) -> float:
    """Bytes are requantized with a scale for each channel. Floats take a residual and a ReLU."""
    names = ("stride", "padding", "dilation", "transposed", "output_padding", "groups")
    geometry = dict(zip(names, layer.geometry, strict=True))
    dtype, channels = DTYPES[case.dtype], layer.shapes[2][1]

    def call() -> Callable[[], Any]:
        drawn = dtype if dtype.is_floating_point else torch.bfloat16
        x, w, residual = layer.tensors(case.device, drawn, case.layout, "data-gradient")
        if dtype.is_floating_point:
            bias = w.new_ones(channels)
            return partial(fused_conv, x, w, bias, residual=residual, activation="relu", **geometry)
        x, w = (x.abs() * 50).to(dtype), (w * 25).to(torch.int8)
        scale = torch.full([channels], 3e-4, device=case.device)
        return partial(fused_conv, x, w, scale=scale, output_dtype=dtype, **geometry)

    return _graph_time([call() for _ in _copies(layer, dtype)])


def beside_plain(layer: Layer, case: Case) -> Times:
    """int8 beside our own bf16, or an epilogue beside the same layer and its residual's bytes."""
    torch.backends.cudnn.allow_tf32 = case.dtype == "tf32"
    dtype = DTYPES[case.dtype]
    plain = case if dtype.is_floating_point else case._replace(dtype="bf16")
    residual = math.prod(layer.shapes[2]) * dtype.itemsize * dtype.is_floating_point
    peer = _time(layer, plain, torch.ops.haloconv, case.layout) + residual / H100_BYTES_RATE
    return Times(_fused_time(layer, case), peer)


def beside_smaller(layer: Layer, case: Case) -> Times:
    """Ten times the batch, beside ten calls of our own at the usual one."""
    torch.backends.cudnn.allow_tf32 = case.dtype == "tf32"
    grown = Layer(layer.row | {"n": str(10 * int(layer.row["n"]))})
    large, usual = (_time(each, case, torch.ops.haloconv, case.layout) for each in (grown, layer))
    return Times(large / 10, usual)


def _table(layer: Layer) -> list[str]:
    return ["\t".join(layer.row), "\t".join(layer.row.values())]


@cache
def _avx2_device() -> str:
    listing = subprocess.check_output([sys.executable, "-m", "haloconv", "list"], text=True)
    return next(
        word
        for line in listing.splitlines()
        if "AVX2" in line
        for word in line.split()
        if "cpu:" in word
    )


def _prepacked_time(layer: Layer, case: Case) -> float:
    """The command line checks its own result."""
    command = [
        sys.executable,
        "-m",
        "haloconv",
        "run",
        "--table",
        "/dev/stdin",
        "--device",
        _avx2_device() if case.avx2 else "cpu",
        "--format",
        "tsv",
    ]
    command += ["--pass", case.which, "--dtype", case.dtype, "--layout", case.layout]
    command += ["--prepack"] * (case.which != "weight-gradient")
    if case.dtype == "uint8":
        command += ["--channel-scales", "--output-dtype", "uint8", "--scale", "0.0003"]
    lines = subprocess.check_output(command, input="\n".join(_table(layer)), text=True).splitlines()
    return float(next(csv.DictReader(lines, delimiter="\t"))["us"])


def beside_onednn(layer: Layer, case: Case) -> Times:
    """With weights packed on both sides."""
    peer = subprocess.check_output(
        [ONEDNN_PEER, case.which, case.dtype, *_table(layer)],
        text=True,
        env=os.environ | ({"ONEDNN_MAX_CPU_ISA": "AVX2"} if case.avx2 else {}),
    )
    return Times(_prepacked_time(layer, case), float(peer))


def suits_ncnn(layer: Layer) -> bool:
    return layer.row["input"].count("x") == 1


def beside_ncnn(layer: Layer, case: Case) -> Times:
    """With weights packed on both sides. ncnn takes one sample a call, in its own packed layout."""
    import ncnn

    (batch, *sample), weight, output = layer.shapes
    stride, padding, dilation, transposed, _, groups = layer.geometry
    kind = ("Deconvolution" if transposed else "Convolution") + "DepthWise" * (groups > 1)
    numbers = {0: output[1], 6: math.prod(weight), 7: groups}
    for key, (height, width) in enumerate((weight[2:], dilation, stride, padding), start=1):
        numbers |= {key: width, key + 10: height}
    settings = " ".join(f"{key}={value}" for key, value in numbers.items())
    net = ncnn.Net()
    net.opt.num_threads = torch.get_num_threads()
    net.opt.use_bf16_storage = net.opt.use_fp16_storage = net.opt.use_fp16_packed = False
    with tempfile.TemporaryDirectory() as folder:
        graph, weights = Path(folder, "layer.param"), Path(folder, "layer.bin")
        graph.write_text(f"7767517\n2 2\nInput in 0 1 x\n{kind} conv 1 1 x y {settings}\n")
        # Four zero bytes announce fp32.
        weights.write_bytes(bytes(4) + torch.randn(weight).numpy().tobytes())
        if net.load_param(str(graph)) != 0 or net.load_model(str(weights)) != 0:
            raise SystemExit(f"{layer.name}: ncnn refuses the layer")

    lanes = 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8
    packing = next(count for count in (lanes, 8, 4, 1) if sample[0] % count == 0)
    arrays = [torch.randn(sample).numpy() for _ in range(batch)]
    inputs = [ncnn.convert_packing(ncnn.Mat(array), packing) for array in arrays]

    def call() -> None:
        for x in inputs:
            with net.create_extractor() as extractor:
                extractor.input("x", x)
                # Type 1 leaves the output packed.
                status, y = extractor.extract("y", 1)
                if status != 0 or [y.c * y.elempack, y.h, y.w] != output[1:]:
                    raise SystemExit(f"{layer.name}: ncnn computed another layer")

    return Times(_prepacked_time(layer, case), _wall_time(call))


@cache
def _cpu_rates() -> tuple[float, float]:
    """Of a wide unpadded convolution in PyTorch, and of a copy."""
    x, w = (
        torch.randn(n, 256, size, size).to(memory_format=torch.channels_last)
        for n, size in ((8, 58), (256, 3))
    )
    source, target = torch.ones(1 << 26), torch.ones(1 << 26)
    return 2 * 8 * 56 * 56 * w.numel() / _wall_time(lambda: torch.conv2d(x, w)), 8 * (
        1 << 26
    ) / _wall_time(lambda: target.copy_(source))


def floor(layer: Layer, case: Case) -> float:
    """The least time of a direct method: on an H100, or at this CPU's measured rates."""
    if case.device == "cpu":
        operations_rate, bytes_rate, least = *_cpu_rates(), 0.0
    else:
        operations_rate, bytes_rate, least = H100_OPERATIONS_RATES[case.dtype], H100_BYTES_RATE, 2.5
    return max(
        layer.operations / operations_rate,
        layer.elements * DTYPES[case.dtype].itemsize / bytes_rate,
        least,
    )
