"""Times blocks and models on a GPU: eager, compiled, and compiled with `accelerate(fuse=True)`.

The models need diffusers. Weights are random. A model's time is wall time, and a block's is
the GPU's, from Triton's `do_bench`.
"""

import argparse
import copy
from collections.abc import Callable
from functools import partial
from statistics import geometric_mean
from typing import Any

import torch
import torch.nn.functional as F
from gpu_training import Cost, measure
from torch import Tensor, nn
from triton.testing import do_bench
from unet import UNet

import haloconv.torch
from haloconv.torch._fusing.rewriting import RECOMPILE_LIMIT


class Wan(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.randn(96))
        self.conv = nn.Conv3d(96, 96, 3, padding=(0, 1, 1))

    def forward(self, x: Tensor, cache: Tensor, skip: Tensor) -> Any:
        x = F.silu(F.normalize(x, dim=1) * 96**0.5 * self.gamma.view(-1, 1, 1, 1))
        return self.conv(torch.cat([cache, x], 2)) + skip


class Hunyuan(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm, self.conv = nn.GroupNorm(32, 128), nn.Conv3d(128, 128, 3)

    def forward(self, x: Tensor, skip: Tensor) -> Any:
        return self.conv(F.pad(F.silu(self.norm(x)), (1, 1, 1, 1, 2, 0), "replicate")) + skip


class Residual(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(64, 64, 3, padding=1)

    def forward(self, x: Tensor, skip: Tensor) -> Any:
        return F.relu(self.conv(x) + skip)


class Decoding(nn.Module):
    def __init__(self, name: str) -> None:
        import diffusers

        super().__init__()
        self.vae = getattr(diffusers, name)()

    def forward(self, latents: Tensor) -> Any:
        return self.vae.decode(latents).sample


Case = tuple[Callable[[], nn.Module], list[tuple[int, ...]]]
BLOCKS: dict[str, Case] = {
    "wan": (Wan, [(1, 96, frames, 480, 832) for frames in (4, 2, 4)]),
    "hunyuan": (Hunyuan, [(1, 128, 17, 256, 256)] * 2),
    "upsample": (
        lambda: nn.Sequential(nn.Upsample(scale_factor=2), nn.Conv2d(256, 256, 3, padding=1)),
        [(1, 256, 512, 512)],
    ),
    "resnet": (Residual, [(64, 64, 56, 56)] * 2),
    "nnunet": (
        lambda: nn.Sequential(
            nn.Conv3d(32, 32, 3, padding=1), nn.InstanceNorm3d(32, affine=True), nn.LeakyReLU()
        ),
        [(2, 32, 128, 128, 128)],
    ),
}
MODELS: dict[str, Case] = {
    "wan_vae": (partial(Decoding, "AutoencoderKLWan"), [(1, 16, 5, 60, 104)]),
    "hunyuan_vae": (partial(Decoding, "AutoencoderKLHunyuanVideo"), [(1, 16, 5, 32, 32)]),
    "unet3d": (partial(UNet, (32, 64, 128, 256, 320, 320)), [(2, 1, 128, 128, 128)]),
}


def build(name: str, dtype: torch.dtype) -> tuple[nn.Module, list[Tensor]]:
    """Blocks are channels-last, and models as they come."""
    make, shapes = (BLOCKS | MODELS)[name]
    form = torch.channels_last if len(shapes[0]) == 4 else torch.channels_last_3d
    form = form if name in BLOCKS else torch.preserve_format
    with torch.device("cuda"):
        model = make().eval().to(dtype, memory_format=form)  # type: ignore[call-overload]
        return model, [torch.randn(shape, dtype=dtype).to(memory_format=form) for shape in shapes]


def prepare(model: nn.Module, mode: str | None) -> Callable[..., Tensor]:
    torch.compiler.reset()
    if mode is None:
        return model
    if not isinstance(model, Decoding):
        return torch.compile(model, mode=mode)
    model.vae.decoder.compile(mode=mode)
    return model


def cost_of(name: str, step: Callable[[], Any]) -> Cost:
    (cost,) = measure(step, warm_ups=2, runs=3)
    if name not in BLOCKS:
        return cost
    return cost._replace(milliseconds=do_bench(step, return_mode="median"))


def run(name: str, model: nn.Module, inputs: list[Tensor], mode: str | None) -> tuple[Cost, Tensor]:
    step = partial(prepare(model, mode), *inputs)
    return cost_of(name, step), step().float().cpu()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", nargs="+", choices=BLOCKS | MODELS, default=list(BLOCKS))
    parser.add_argument("--fp32", action="store_true", help="with PyTorch's default, TF32")
    parser.add_argument("--mode", nargs="+", default=["default", "max-autotune-no-cudagraphs"])
    arguments = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    torch.set_grad_enabled(False)
    # Both sides get what `fuse=True` sets.
    torch._dynamo.config.recompile_limit = RECOMPILE_LIMIT
    print(f"{torch.cuda.get_device_name()}; PyTorch {torch.__version__}; ms and peak MiB")
    print(f"{'':12}{'eager':>17}{'compiled':>17}{'fused':>17}{'ratio':>7}{'difference':>12}")
    ratios = []
    for name in arguments.case:
        model, inputs = build(name, torch.float32 if arguments.fp32 else torch.bfloat16)
        eager, expected = run(name, model, inputs, None)
        compiled = min(run(name, copy.deepcopy(model), inputs, mode)[0] for mode in arguments.mode)
        fused, actual = run(name, haloconv.torch.accelerate(model, fuse=True), inputs, "default")
        ratios.append(compiled.milliseconds / fused.milliseconds)
        costs = "".join(f"{cost[0]:10.3f}{cost[1]:7.0f}" for cost in (eager, compiled, fused))
        difference = (actual - expected).norm() / expected.norm()
        print(f"{name:12}{costs}{ratios[-1]:7.2f}{difference:12.1e}", flush=True)
    print(f"geometric mean {geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
