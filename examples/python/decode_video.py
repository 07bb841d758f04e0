"""Decodes a video with an unmodified diffusers VAE, fused. Its weights are random."""

import argparse
from collections import Counter

import torch
from diffusers import AutoencoderKLWan

import haloconv.torch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--width", type=int, default=96, help="channels of the narrowest layer")
parser.add_argument("--latents", type=int, nargs=3, default=(4, 60, 104), metavar=("T", "H", "W"))
arguments = parser.parse_args()

device, dtype = ("cuda", torch.bfloat16) if torch.cuda.is_available() else ("cpu", torch.float32)
vae = AutoencoderKLWan(arguments.width).eval().to(device, dtype)
latents = torch.randn(1, 16, *arguments.latents, device=device, dtype=dtype)

haloconv.torch.accelerate(vae, fuse=True)
vae.decoder.compile()
with torch.no_grad():
    video = vae.decode(latents).sample

print("video", tuple(video.shape))
for steps, layers in Counter(layer.fused for layer in haloconv.torch.fusion_report()).items():
    print(layers, "layers with", ", ".join(steps) or "nothing fused")
