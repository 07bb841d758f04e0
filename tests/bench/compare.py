"""Times haloconv and its peers side by side on the layers of real networks.

On a GPU the peer is PyTorch with cuDNN autotuned. On a CPU the peers are oneDNN, which needs
`./bazelw build //tests/bench:onednn_peer`, and PyTorch as installed; batches there are n / 16.
`--peer ncnn` needs `pip install ncnn`, and takes the 2-D layers' fp32 forward pass.
`--peer plain` times the epilogue, or int8, on a GPU beside haloconv without it.
`--peer smaller` times ten times the batch beside haloconv at the usual one.
"""

import argparse
import itertools
import math
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import torch
from layers import DTYPES, PASSES, Layer, read_layers
from timing import (
    ONEDNN_PEER,
    Case,
    beside_ncnn,
    beside_onednn,
    beside_plain,
    beside_pytorch,
    beside_smaller,
    floor,
    suits_ncnn,
)

PEERS = {
    "pytorch": beside_pytorch,
    "onednn": beside_onednn,
    "ncnn": beside_ncnn,
    "plain": beside_plain,
    "smaller": beside_smaller,
}


class Result(NamedTuple):
    layer: Layer
    ratio: float
    over_floor: float


def measure(layers: list[Layer], case: Case, peer: str) -> list[Result]:
    print(f"\n{case.which}, {case.dtype}, {case.layout}, beside {peer}")
    print(f"{'layer':24}{'haloconv us':>13}{'peer us':>13}{'ratio':>8}{'/ floor':>9}")
    results = []
    for layer in filter(suits_ncnn, layers) if peer == "ncnn" else layers:
        ours, theirs = PEERS[peer](layer, case)
        result = Result(layer, theirs / ours, ours / floor(layer, case))
        print(
            f"{layer.name:24}{ours:13.1f}{theirs:13.1f}{result.ratio:8.2f}{result.over_floor:9.2f}",
            flush=True,
        )
        # oneDNN has only its reference for some layers.
        if math.isfinite(theirs):
            results.append(result)
    return results


def summarize(results: list[Result]) -> None:
    families = defaultdict(list)
    for result in results:
        families[result.layer.family].append(result)
    dense = [result for result in results if result.layer.family.startswith("dense")]
    print(f"\n{'geometric means':24}{'layers':>13}{'worst ratio':>13}{'ratio':>8}{'/ floor':>9}")
    plain = {
        f"stride-1 {kernel}": [
            result
            for result in results
            if [result.layer.row[key] for key in ("kernel", "stride", "groups")]
            == [kernel, "1", "1"]
            and result.layer.family != "thin"
        ]
        for kernel in ("3x3", "3x3x3")
    }
    for name, members in (*families.items(), *plain.items(), ("dense", dense), ("all", results)):
        if members:
            ratios, distances = [m.ratio for m in members], [m.over_floor for m in members]
            print(
                f"{name:24}{len(members):13}{min(ratios):13.2f}{geometric_mean(ratios):8.2f}{geometric_mean(distances):9.2f}"
            )


def draw(results: list[Result], title: str, path: Path) -> None:
    import matplotlib

    matplotlib.use("agg")
    from matplotlib import pyplot

    families = list(dict.fromkeys(result.layer.family for result in results))
    figure, axes = pyplot.subplots(figsize=(12, 4.8), layout="constrained")
    for family in families:
        members = [result for result in results if result.layer.family == family]
        axes.bar(
            [m.layer.name for m in members], [m.ratio - 1 for m in members], bottom=1, label=family
        )
    axes.set_yscale("log", base=2)
    axes.yaxis.set_major_formatter("{x:g}x")
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set(title=title, ylabel="the peer's time over haloconv's", xlim=(-1, len(results)))
    axes.tick_params("x", rotation=90, labelsize=7)
    axes.legend(ncols=3, fontsize=8, frameon=False)
    figure.savefig(path, dpi=110)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--device", choices=("cuda", "cpu"), default="cuda" if torch.cuda.is_available() else "cpu"
    )
    parser.add_argument("--table", type=Path, default=Path(__file__).with_name("layers.tsv"))
    parser.add_argument("--family", nargs="+", help="only these families or layers")
    parser.add_argument("--pass", nargs="+", choices=PASSES, default=["forward"], dest="passes")
    parser.add_argument(
        "--dtype", nargs="+", choices=DTYPES, help="default: bf16 on a GPU, fp32 on a CPU"
    )
    parser.add_argument(
        "--layout",
        nargs="+",
        choices=("channels-last", "channels-first"),
        default=["channels-last"],
    )
    parser.add_argument(
        "--peer", nargs="+", choices=PEERS, help="default: PyTorch, and oneDNN on a CPU"
    )
    parser.add_argument("--avx2", action="store_true", help="holds haloconv and oneDNN to AVX2")
    parser.add_argument("--crop", type=float, help="crops larger layers to about this many GFLOP")
    parser.add_argument("--chart", type=Path, help="draws the first comparison into this image")
    arguments = parser.parse_args()
    on_cpu = arguments.device == "cpu"
    arguments.dtype = arguments.dtype or ["fp32" if on_cpu else "bf16"]
    arguments.peer = arguments.peer or ["onednn"] * on_cpu + ["pytorch"]
    if "onednn" in arguments.peer and not (on_cpu and ONEDNN_PEER.exists()):
        parser.error("oneDNN needs --device cpu and ./bazelw build //tests/bench:onednn_peer")
    if "ncnn" in arguments.peer and not (
        on_cpu and arguments.dtype == ["fp32"] and arguments.passes == ["forward"]
    ):
        parser.error("ncnn needs --device cpu, fp32 and the forward pass")
    forward = arguments.passes == ["forward"]
    if "plain" in arguments.peer and (on_cpu or not forward):
        parser.error("--peer plain needs a GPU and the forward pass")
    if "tf32" in arguments.dtype and on_cpu:
        parser.error("tf32 needs a GPU")
    if "uint8" in arguments.dtype and not (forward and arguments.peer in (["onednn"], ["plain"])):
        parser.error("uint8 needs --peer onednn or plain, and the forward pass")
    if arguments.avx2 and arguments.peer != ["onednn"]:
        parser.error("--avx2 needs --peer onednn")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    on_cpu = arguments.device == "cpu"
    layers = read_layers(arguments.table, 16 if on_cpu else 1)
    if arguments.family:
        if unknown := set(arguments.family) - {
            name for layer in layers for name in (layer.family, layer.name)
        }:
            raise SystemExit(f"no family or layer is called {min(unknown)}")
        layers = [layer for layer in layers if {layer.family, layer.name} & set(arguments.family)]
    if arguments.crop:
        layers = [layer.cropped(arguments.crop * 1e9) for layer in layers]
    torch.backends.cudnn.benchmark = True
    machine = f"CPU, {torch.get_num_threads()} threads" if on_cpu else torch.cuda.get_device_name()
    print(
        f"{machine}; PyTorch {torch.__version__}"
        + ("" if on_cpu else f", cuDNN {torch.backends.cudnn.version()}")
    )

    for which, dtype, layout, peer in itertools.product(
        arguments.passes, arguments.dtype, arguments.layout, arguments.peer
    ):
        results = measure(
            layers, Case(arguments.device, which, dtype, layout, arguments.avx2), peer
        )
        summarize(results)
        if arguments.chart:
            draw(
                results,
                f"{machine}: {which}, {dtype}, {layout}, beside {peer if on_cpu else 'cuDNN'}",
                arguments.chart,
            )
            arguments.chart = None


if __name__ == "__main__":
    main()
