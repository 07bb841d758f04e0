"""The host's time for a call on the GPU: on a new shape, and on a known one."""

import statistics
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

import haloconv.torch


def tensor(*shape: int) -> Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16).to(
        memory_format=torch.channels_last
    )


def microseconds(conv: Callable[..., Tensor], x: Tensor, w: Tensor, calls: int) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        conv(x, w, padding=1)
    return (time.perf_counter() - start) * 1e6 / calls


def main() -> None:
    w = tensor(64, 64, 3, 3)
    trained = w.clone().requires_grad_()
    inputs = [tensor(4, 64, 48, width) for width in range(90, 130)]
    print(f"{'us':10}{'new shape':>12}{'known shape':>13}{'with autograd':>15}")
    convs: dict[str, Callable[..., Tensor]] = {
        "PyTorch": F.conv2d,
        "haloconv": haloconv.torch.conv2d,
    }
    for name, conv in convs.items():
        new = statistics.median(microseconds(conv, x, w, 1) for x in inputs)
        known, recorded = (
            statistics.median(microseconds(conv, inputs[0], weight, 500) for _ in range(7))
            for weight in (w, trained)
        )
        print(f"{name:10}{new:12.0f}{known:13.1f}{recorded:15.1f}")


if __name__ == "__main__":
    main()
