"""haloconv for PyTorch: drop-in functions, `torch.ops.haloconv`, and `accelerate` ."""

from haloconv.torch._functional import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)
from haloconv.torch._modules import accelerate, report

__all__ = [
    "accelerate",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "report",
]
