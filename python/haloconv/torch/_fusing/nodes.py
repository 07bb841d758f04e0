"""Reads the nodes of a graph as Dynamo records them: with PyTorch's public calls, and mutation."""

import operator
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._inductor.pattern_matcher import is_mutation_op
from torch.fx import Graph, Node

from haloconv.torch._operators import FUSABLE

# Each kind of call: its targets, and its parameters after the input, with their defaults.
_KINDS: dict[str, tuple[tuple[Any, ...], dict[str, Any]]] = {
    "convolution": (
        (FUSABLE.forward,),
        dict.fromkeys(
            ("w", "bias", "stride", "padding", "dilation", "transposed", "output_padding", "groups")
        ),
    ),
    "pad": ((F.pad, torch._C._nn.pad), {"pad": None, "mode": "constant", "value": None}),
    "cat": ((torch.cat, torch.concat), {"dim": 0}),
    "upsample": (
        (F.interpolate,),
        {
            "size": None,
            "scale_factor": None,
            "mode": "nearest",
            "align_corners": None,
            "recompute_scale_factor": None,
            "antialias": False,
        },
    ),
    "group_norm": (
        (F.group_norm,),
        {"num_groups": None, "weight": None, "bias": None, "eps": 1e-5},
    ),
    "instance_norm": (
        (F.instance_norm,),
        {
            "running_mean": None,
            "running_var": None,
            "weight": None,
            "bias": None,
            "use_input_stats": True,
            "momentum": None,
            "eps": 1e-5,
        },
    ),
    "batch_norm": (
        (F.batch_norm,),
        {
            "running_mean": None,
            "running_var": None,
            "weight": None,
            "bias": None,
            "training": False,
            "momentum": None,
            "eps": 1e-5,
        },
    ),
    "rms_norm": ((F.normalize,), {"p": 2, "dim": 1, "eps": 1e-12}),
    "relu": ((F.relu, torch.relu, "relu"), {"inplace": False}),
    "leaky_relu": ((F.leaky_relu,), {"negative_slope": 0.01, "inplace": False}),
    "silu": ((F.silu,), {"inplace": False}),
    "gelu": ((F.gelu,), {"approximate": "none"}),
    "hard_swish": ((F.hardswish,), {"inplace": False}),
    "clamp": ((F.hardtanh,), {"min_val": -1.0, "max_val": 1.0, "inplace": False}),
    "dropout": ((F.dropout,), {"p": 0.5, "training": True, "inplace": False}),
    "add": ((operator.add, torch.add, "add"), {"other": None}),
    "mul": ((operator.mul, torch.mul, "mul"), {"other": None}),
    "cast": (("float", "type_as", "to"), {"other": None}),
    "contiguous": (("contiguous",), {"memory_format": None}),
    "index": ((operator.getitem,), {"index": None}),
    "split": (("split", torch.split), {"sizes": None, "dim": 0}),
    "squeeze": (("squeeze",), {"dim": None}),
    "unsqueeze": (("unsqueeze",), {"dim": None}),
}
_KIND_OF = {target: name for name, (targets, _) in _KINDS.items() for target in targets}
NORMS = ("group_norm", "instance_norm", "batch_norm", "rms_norm")
ACTIVATIONS = ("relu", "leaky_relu", "silu", "gelu", "hard_swish", "clamp")


def kind(node: Any) -> str | None:
    is_call = isinstance(node, Node) and node.op in ("call_function", "call_method")
    return _KIND_OF.get(node.target) if is_call else None


def read(node: Any, *kinds: str) -> Mapping[str, Any] | None:
    """A call of one of these kinds as its arguments by name, with "input" and "kind"."""
    name = kind(node)
    if name is None or name not in kinds or not node.args:
        return None
    defaults = _KINDS[name][1]
    if len(node.args) > 1 + len(defaults) or not node.kwargs.keys() <= defaults.keys():
        return None
    return {
        "kind": name,
        **defaults,
        **dict(zip(("input", *defaults), node.args, strict=False)),
        **node.kwargs,
    }


def example(value: Any) -> Any:
    """What a node held when it was traced."""
    return value.meta.get("example_value") if isinstance(value, Node) else value


def is_like(a: Any, b: Any) -> bool:
    """Whether both are tensors of one dtype, device and rank, and need no gradient."""
    x, y = example(a), example(b)
    return (
        isinstance(x, Tensor)
        and isinstance(y, Tensor)
        and (x.dtype, x.device, x.dim()) == (y.dtype, y.device, y.dim())
        and not (x.requires_grad or y.requires_grad)
    )


def _mutates(node: Node) -> bool:
    if node.op not in ("call_function", "call_method"):
        return node.op == "call_module"
    if kind(node) is not None:
        call = read(node, *_KINDS)
        return call is None or bool(call.get("inplace"))
    name = getattr(node.target, "__name__", str(node.target)).strip("_")
    in_place = name in ("setitem", "delitem") or (
        name[0] == "i" and hasattr(operator, f"__{name}__") and hasattr(operator, f"__{name[1:]}__")
    )
    opaque = isinstance(node.target, torch._ops.HigherOrderOperator | torch._ops.OpOverloadPacket)
    flagged = (
        any(value is True for value in (*node.args[1:], node.kwargs.get("inplace")))
        and getattr(node.target, "__module__", "") == F.__name__
    )
    return bool(in_place or opaque or flagged or is_mutation_op(node))


def _make_functional(node: Node) -> None:
    """An in-place call on a new tensor that nothing else sees may as well return another."""
    first = node.args[0] if node.args else None
    if (
        not isinstance(first, Node)
        or len(first.users) > 1
        or kind(first) not in ("convolution", "add", *NORMS)
    ):
        return
    if node.target is operator.iadd and is_like(first, node.args[1]):
        node.target = operator.add
    elif (call := read(node, *ACTIVATIONS)) and call.get("inplace"):
        node.args = (first,)
        node.kwargs = {
            name: value for name, value in call.items() if name not in ("kind", "input", "inplace")
        }


def mark_regions(graph: Graph) -> None:
    """Numbers the stretches between mutations. No read may move from one to another."""
    for node in reversed(graph.nodes):
        # Dynamo records these questions even where it knows the answer.
        if node.target in (getattr, "size") and not node.users:
            graph.erase_node(node)
    number = 0
    for node in graph.nodes:
        _make_functional(node)
        mutates = _mutates(node)
        node.meta["haloconv_region"] = number + mutates
        number += 2 * mutates


def region(node: Node) -> int:
    return int(node.meta["haloconv_region"])
