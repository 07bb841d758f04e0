"""Classifies an image with a pretrained ResNet-18, on PyTorch and on haloconv.

usage: classify.py [IMAGE]      (needs timm; without IMAGE, scikit-image's photograph of a cat)
"""

import sys
from collections import Counter

import timm
import torch
from PIL import Image

import haloconv.torch


def load_model() -> torch.nn.Module:
    model: torch.nn.Module = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True)
    return model.eval()


def sample_image() -> Image.Image:
    from skimage import data

    return Image.fromarray(data.chelsea())


@torch.no_grad()
def compare(
    model: torch.nn.Module, image: Image.Image
) -> tuple[torch.Tensor, torch.Tensor, Counter[str]]:
    """PyTorch's logits, haloconv's, and how many calls each kernel took."""
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    x = prepare(image.convert("RGB")).unsqueeze(0)
    theirs = model(x)
    ours = haloconv.torch.accelerate(model, freeze=True)(x)
    return theirs, ours, sum(map(Counter, haloconv.torch.report(model).values()), Counter())


if __name__ == "__main__":
    theirs, ours, calls = compare(
        load_model(), Image.open(sys.argv[1]) if sys.argv[1:] else sample_image()
    )
    label = timm.data.ImageNetInfo().index_to_description(int(ours.argmax()))
    print(f"{label}: {ours.softmax(1).max():.0%}")
    print(f"logits differ from PyTorch's by at most {(ours - theirs).abs().max():.1e}")
    print("convolutions ran on", dict(calls))
