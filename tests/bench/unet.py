"""A 3-D U-Net as nnU-Net builds it."""

from itertools import pairwise

import torch
from torch import Tensor, nn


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
