"""Times whole models on the CPU, before and after `accelerate(model, freeze=True)`."""

import copy
import statistics
import time
from collections.abc import Callable

import torch
import torchvision
from torch import Tensor, nn
from unet import UNet

import haloconv.torch

MODELS: list[tuple[str, Callable[[], nn.Module], tuple[int, ...]]] = [
    ("ResNet-18", torchvision.models.resnet18, (1, 3, 224, 224)),
    ("ResNet-18", torchvision.models.resnet18, (8, 3, 224, 224)),
    ("3-D U-Net", UNet, (1, 1, 64, 64, 64)),
]


def compare(theirs: nn.Module, x: Tensor) -> list[float]:
    """Median milliseconds of PyTorch and of haloconv, which take turns."""
    ours = haloconv.torch.accelerate(copy.deepcopy(theirs), freeze=True)
    times: dict[nn.Module, list[float]] = {theirs: [], ours: []}
    with torch.inference_mode():
        torch.testing.assert_close(ours(x), theirs(x), rtol=1e-3, atol=1e-3)
        while len(times[theirs]) < 3 or sum(times[theirs]) < 1000:
            for model, taken in times.items():
                start = time.perf_counter()
                model(x)
                taken.append((time.perf_counter() - start) * 1e3)
    return [statistics.median(taken) for taken in times.values()]


def main() -> None:
    print(f"CPU, {torch.get_num_threads()} threads; PyTorch {torch.__version__}")
    print(f"{'model':12}{'input':>16}{'layout':>16}{'haloconv ms':>13}{'peer ms':>10}{'ratio':>8}")
    for name, make, shape in MODELS:
        last = torch.channels_last if len(shape) == 4 else torch.channels_last_3d
        for layout, form in (("channels-first", torch.contiguous_format), ("channels-last", last)):
            model = make().eval().to(memory_format=form)
            theirs, ours = compare(model, torch.randn(shape).to(memory_format=form))
            size = "x".join(map(str, shape))
            print(f"{name:12}{size:>16}{layout:>16}{ours:13.1f}{theirs:10.1f}{theirs / ours:8.2f}")


if __name__ == "__main__":
    main()
