"""Trains a small 3-D U-Net to find balls in noise, on PyTorch and on haloconv."""

import copy
from collections import Counter

import torch
from torch import Tensor, nn

import haloconv.torch


def unit(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv3d(inputs, outputs, 3, stride, 1), nn.GroupNorm(4, outputs), nn.SiLU()
    )


class UNet(nn.Module):
    def __init__(self, width: int = 16) -> None:
        super().__init__()
        self.enter = nn.Sequential(unit(1, width), unit(width, width))
        self.below = nn.Sequential(
            unit(width, 2 * width, stride=2),
            unit(2 * width, 2 * width),
            nn.ConvTranspose3d(2 * width, width, 2, 2),
        )
        self.leave = nn.Sequential(unit(2 * width, width), nn.Conv3d(width, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        skip = self.enter(x)
        logits: Tensor = self.leave(torch.cat([skip, self.below(skip)], 1))
        return logits


def draw_batch(random: torch.Generator, size: int = 16) -> tuple[Tensor, Tensor]:
    grid = torch.stack(torch.meshgrid(*[torch.arange(size)] * 3, indexing="ij"))
    centres = size * torch.rand(2, 3, 1, 1, 1, generator=random)
    balls = ((grid - centres).norm(dim=1, keepdim=True) < size / 3).float()
    return balls + torch.randn(balls.shape, generator=random), balls


def train(model: nn.Module, device: str, steps: int) -> list[float]:
    random = torch.Generator().manual_seed(0)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.8)
    losses = []
    for _ in range(steps):
        volume, balls = (tensor.to(device) for tensor in draw_batch(random))
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            loss = nn.functional.binary_cross_entropy_with_logits(model(volume), balls)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def compare(device: str, steps: int) -> tuple[list[float], list[float], Counter[str]]:
    """PyTorch's losses, haloconv's, and how many forward calls each kernel took."""
    model = UNet().to(device)
    accelerated = haloconv.torch.accelerate(copy.deepcopy(model))
    theirs, ours = train(model, device, steps), train(accelerated, device, steps)
    return theirs, ours, sum(map(Counter, haloconv.torch.report(accelerated).values()), Counter())


if __name__ == "__main__":
    theirs, ours, calls = compare("cuda" if torch.cuda.is_available() else "cpu", steps=40)
    print("step  PyTorch  haloconv")
    for step in range(0, len(ours), 4):
        print(f"{step:4}  {theirs[step]:7.4f}  {ours[step]:8.4f}")
    print("convolutions ran on", dict(calls))
