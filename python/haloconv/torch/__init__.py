"""haloconv for PyTorch: drop-in functions, `torch.ops.haloconv`, `accelerate` and `tuning`."""

from haloconv.torch._functional import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)
from haloconv.torch._fused import fused_conv, normalize, statistics
from haloconv.torch._fusing.reporting import fusion_report
from haloconv.torch._modules import accelerate, report
from haloconv.torch._tuning import tuning
from haloconv.torch._windows import conv_in_windows

__all__ = [
    "accelerate",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_in_windows",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "fused_conv",
    "fusion_report",
    "normalize",
    "report",
    "statistics",
    "tuning",
]
