"""Fast convolution for NVIDIA GPUs and CPUs, on any DLPack array.

For autograd and modules, import `haloconv.torch`.
"""

from haloconv._functions import Options, conv, conv_transpose, plan
from haloconv._plans import Plan, load_plan
from haloconv._registry import Kernel, kernels, load_plugin

__all__ = [
    "Kernel",
    "Options",
    "Plan",
    "conv",
    "conv_transpose",
    "kernels",
    "load_plan",
    "load_plugin",
    "plan",
]
