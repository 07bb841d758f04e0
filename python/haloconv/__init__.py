"""Fast convolution for NVIDIA GPUs and CPUs, on any DLPack array.

For autograd and modules, import `haloconv.torch`.
"""

from haloconv._functions import Options, conv, conv_transpose, plan, tune
from haloconv._fusion import Fusion
from haloconv._normalization import normalize, statistics
from haloconv._plans import Plan, load_plan
from haloconv._registry import Kernel, kernels, load_plugin
from haloconv._tuning import Tuned, load_tuning

__all__ = [
    "Fusion",
    "Kernel",
    "Options",
    "Plan",
    "Tuned",
    "conv",
    "conv_transpose",
    "kernels",
    "load_plan",
    "load_plugin",
    "load_tuning",
    "normalize",
    "plan",
    "statistics",
    "tune",
]
