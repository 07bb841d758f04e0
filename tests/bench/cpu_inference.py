"""Times whole models on the CPU, before and after `accelerate(model, freeze=True)`."""

import copy
import statistics
import time
from collections.abc import Callable
from itertools import pairwise

import torch
import torchvision
from torch import Tensor, nn

import haloconv.torch


def _stage(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    layers: list[nn.Module] = []
    for channels, step in ((inputs, stride), (outputs, 1)):
        layers += [
            nn.Conv3d(channels, outputs, 3, step, 1),
            nn.InstanceNorm3d(outputs, affine=True),
            nn.LeakyReLU(inplace=True),
        ]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    """With nnU-Net's widths."""

    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256, 320)) -> None:
        super().__init__()
        self.enter = _stage(1, widths[0])
        self.down = nn.ModuleList(_stage(a, b, 2) for a, b in pairwise(widths))
        self.grow = nn.ModuleList(nn.ConvTranspose3d(b, a, 2, 2) for a, b in pairwise(widths))
        self.up = nn.ModuleList(_stage(2 * a, a) for a in widths[:-1])
        self.head = nn.Conv3d(widths[0], 3, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = [self.enter(x)]
        for stage in self.down:
            skips.append(stage(skips[-1]))
        x = skips.pop()
        for grow, up in zip(reversed(self.grow), reversed(self.up), strict=True):
            x = up(torch.cat([grow(x), skips.pop()], 1))
        logits: Tensor = self.head(x)
        return logits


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
            model = make().eval().to(memory_format=form)  # type: ignore[call-overload]
            theirs, ours = compare(model, torch.randn(shape).to(memory_format=form))
            size = "x".join(map(str, shape))
            print(f"{name:12}{size:>16}{layout:>16}{ours:13.1f}{theirs:10.1f}{theirs / ours:8.2f}")


if __name__ == "__main__":
    main()
