"""Times one pass of one layer on haloconv and on its peers."""

import csv
import math
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
from layers import DTYPES, Layer

import haloconv.torch  # noqa: F401 (registers torch.ops.haloconv)

ONEDNN_PEER = Path(__file__).parents[2] / "bazel-bin/tests/bench/onednn_peer"


class Case(NamedTuple):
    device: str
    which: str
    dtype: str
    layout: str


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


def _time(layer: Layer, case: Case, operators: Any, layout: str) -> float:
    dtype = DTYPES[case.dtype]

    def call() -> Callable[[], Any]:
        return layer.call(
            operators, case.which, layer.tensors(case.device, dtype, layout, case.which)
        )

    if case.device == "cpu":
        return _wall_time(call())
    # Enough copies to overflow the L2 cache.
    copies = min(256, max(2, math.ceil(200e6 / (layer.elements * dtype.itemsize))))
    return _graph_time([call() for _ in range(copies)])


def _check(layer: Layer, case: Case) -> None:
    """Both sides round, and the peer keeps no contract, so this only catches a wrong answer."""
    tensors = layer.tensors(case.device, DTYPES[case.dtype], case.layout, case.which)
    ours, theirs = (
        layer.call(ops, case.which, tensors)().float()
        for ops in (torch.ops.haloconv, torch.ops.aten)
    )
    error = (ours - theirs).norm() / theirs.norm()
    if not error <= {"fp32": 1e-4, "fp16": 2e-3, "bf16": 1e-2}[case.dtype]:
        raise SystemExit(f"{layer.name}: haloconv and PyTorch differ by {error:.1e}")


def beside_pytorch(layer: Layer, case: Case) -> Times:
    """With plain weights. For channels-last, a GPU peer gets the faster of the two layouts."""
    _check(layer, case)
    layouts = {case.layout, "channels-first"} if case.device == "cuda" else {case.layout}
    peer = min(_time(layer, case, torch.ops.aten, layout) for layout in sorted(layouts))
    return Times(_time(layer, case, torch.ops.haloconv, case.layout), peer)


def beside_onednn(layer: Layer, case: Case) -> Times:
    """With weights packed on both sides. The command line checks its own result."""
    table = ["\t".join(layer.row), "\t".join(layer.row.values())]
    command = [
        sys.executable,
        "-m",
        "haloconv",
        "run",
        "--table",
        "/dev/stdin",
        "--device",
        "cpu",
        "--format",
        "tsv",
    ]
    command += ["--pass", case.which, "--dtype", case.dtype, "--layout", case.layout]
    command += ["--prepack"] * (case.which != "weight-gradient")
    ours = subprocess.check_output(command, input="\n".join(table), text=True).splitlines()
    peer = subprocess.check_output([ONEDNN_PEER, case.which, case.dtype, *table], text=True)
    return Times(float(next(csv.DictReader(ours, delimiter="\t"))["us"]), float(peer))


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
        operations_rate, bytes_rate, least = 133e6 if case.dtype == "fp32" else 800e6, 3e6, 2.5
    return max(
        layer.operations / operations_rate,
        layer.elements * DTYPES[case.dtype].itemsize / bytes_rate,
        least,
    )
