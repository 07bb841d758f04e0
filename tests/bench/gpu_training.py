"""Times whole training steps on a GPU, before and after `accelerate(model)`.

The times are wall time, so host overhead counts. The peer is PyTorch with cuDNN autotuned.
"""

import argparse
import copy
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
import torchvision
from torch import Tensor, nn
from unet import UNet

import haloconv.torch

MODELS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "resnet50": (torchvision.models.resnet50, (64, 3, 224, 224)),
    "convnext_tiny": (torchvision.models.convnext_tiny, (64, 3, 224, 224)),
    "r2plus1d_18": (torchvision.models.video.r2plus1d_18, (16, 3, 16, 112, 112)),
    "unet3d": (partial(UNet, (32, 64, 128, 256, 320, 320)), (2, 1, 128, 128, 128)),
}


class Cost(NamedTuple):
    milliseconds: float
    peak_mib: float


def measure(*steps: Callable[[], None], warm_ups: int = 3, runs: int = 21) -> list[Cost]:
    """The steps take turns, since a host's speed drifts."""

    def once(step: Callable[[], None]) -> Cost:
        torch.cuda.reset_peak_memory_stats()
        torch.cuda.synchronize()
        start = time.perf_counter()
        step()
        torch.cuda.synchronize()
        return Cost((time.perf_counter() - start) * 1e3, torch.cuda.max_memory_allocated() / 2**20)

    rounds = [[once(step) for step in steps] for _ in range(warm_ups + runs)][warm_ups:]
    return [
        Cost(statistics.median(c.milliseconds for c in costs), max(c.peak_mib for c in costs))
        for costs in zip(*rounds, strict=True)
    ]


def build(name: str, last: bool, dtype: torch.dtype) -> tuple[nn.Module, Tensor]:
    make, shape = MODELS[name]
    form = torch.channels_last if len(shape) == 4 else torch.channels_last_3d
    form = form if last else torch.contiguous_format
    with torch.device("cuda"):
        model = make().to(dtype, memory_format=form)  # type: ignore[call-overload]
        return model, torch.randn(shape, dtype=dtype).to(memory_format=form)


def training_step(model: nn.Module, x: Tensor, mode: str | None) -> Callable[[], None]:
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    forward = torch.compile(model, mode=mode) if mode else model

    def step() -> None:
        forward(x).float().square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def compare(name: str, last: bool, dtype: torch.dtype, mode: str | None) -> list[Cost]:
    """PyTorch's cost, and haloconv's."""
    torch.compiler.reset()
    theirs, x = build(name, last, dtype)
    ours = haloconv.torch.accelerate(copy.deepcopy(theirs))
    return measure(training_step(theirs, x, mode), training_step(ours, x, mode))


def overflow_ratio(name: str) -> float:
    """Under fp16 autocast: a step whose gradients overflow, over an ordinary one."""
    model, x = build(name, last=True, dtype=torch.float32)
    haloconv.torch.accelerate(model)

    def step(scale: float) -> None:
        model.zero_grad()
        with torch.autocast("cuda", torch.float16):
            loss = model(x).float().square().mean()
        (loss * scale).backward()

    ordinary, overflowing = measure(partial(step, 1.0), partial(step, 2.0**60), warm_ups=1, runs=3)
    first_gradient = next(model.parameters()).grad
    if first_gradient is None or first_gradient.isfinite().all():
        raise SystemExit(f"{name}: the overflow did not reach the first layer")
    return overflowing.milliseconds / ordinary.milliseconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument(
        "--compile",
        nargs="?",
        const="default",
        metavar="MODE",
        help="of torch.compile, on both sides",
    )
    arguments = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    print(f"{torch.cuda.get_device_name()}; PyTorch {torch.__version__}; bf16")
    print(
        f"{'model':15}{'layout':16}{'haloconv ms':>12}{'peer ms':>9}{'ratio':>7}"
        f"{'MiB':>7}{'peer':>7}"
    )
    for name in arguments.model:
        for layout in ("channels-first", "channels-last"):
            theirs, ours = compare(
                name, layout == "channels-last", torch.bfloat16, arguments.compile
            )
            print(
                f"{name:15}{layout:16}{ours.milliseconds:12.1f}{theirs.milliseconds:9.1f}"
                f"{theirs.milliseconds / ours.milliseconds:7.2f}"
                f"{ours.peak_mib:7.0f}{theirs.peak_mib:7.0f}",
                flush=True,
            )
        if not arguments.compile:
            print(f"{name:15}an overflowing step takes {overflow_ratio(name):.1f} ordinary ones")


if __name__ == "__main__":
    main()
