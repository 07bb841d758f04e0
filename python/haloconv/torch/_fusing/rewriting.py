"""Replaces each marked convolution and its neighbours by one call, ahead of autograd."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo import config as dynamo
from torch._inductor import config
from torch._inductor.pattern_matcher import (
    CallFunctionVarArgs,
    Match,
    PatternMatcherPass,
    register_graph_pattern,
)
from torch.fx import Graph, Node

from haloconv.torch._fusing import layers
from haloconv.torch._fusing.matching import Epilogue, Prologue
from haloconv.torch._fusing.nodes import (
    ACTIVATIONS,
    NORMS,
    example,
    kind,
    mark_regions,
    read,
    region,
)
from haloconv.torch._fusing.reporting import LAYERS, FusedLayer
from haloconv.torch._operators import FUSABLE

# Past its limit of 8, the compiler runs a function eagerly, and so unfused. After a graph break,
# one block's `forward` takes a graph for each of its widths and each state of its cache.
RECOMPILE_LIMIT = 32

_PATTERNS = PatternMatcherPass(pass_name="haloconv")
_OURS = (layers.fused_layer, layers.normalized)
_DTYPES = (torch.float32, torch.float16, torch.bfloat16)


def _insert(before: Node, target: Callable[..., Any], *arguments: Any, like: Node) -> Node:
    with before.graph.inserting_before(before):
        node = before.graph.call_function(target, arguments)
    node.meta.update(like.meta, haloconv_region=region(before))
    return node


def _erase_unused(node: Node) -> None:
    """Only calls that are known to change nothing."""
    if (
        not node.users
        and not node._erased
        and (kind(node) or node.target is layers.in_order)
        and region(node) % 2 == 0
    ):
        inputs = node.all_input_nodes
        node.graph.erase_node(node)
        for each in inputs:
            _erase_unused(each)


def _replace(
    old: Node, target: Callable[..., Any], *arguments: Any, keeps_layout: bool = True
) -> Node:
    new = result = _insert(old, target, *arguments, like=old)
    if keeps_layout:
        result = _insert(old, layers.in_order, new, example(old).dim_order(), like=old)
    old.replace_all_uses_with(result)
    _erase_unused(old)
    return new


def _module(node: Node) -> str:
    path, _ = next(reversed(node.meta.get("nn_module_stack", {"": ("self", None)}).values()))
    for old, new in (
        ("__dict__['_modules']", "_modules"),
        ("._modules['", "."),
        ("L['", ""),
        ("']", ""),
    ):
        path = path.replace(old, new)
    return str(path).removeprefix("self.")


@register_graph_pattern(CallFunctionVarArgs(FUSABLE.forward), pass_dict=_PATTERNS)
def _fuse_layer(match: Match, *_: Any) -> None:
    node = match.output_node()
    x, w, bias, stride, padding, dilation, transposed, output_padding, groups = node.args
    sizes: list[Any] = [stride, padding, dilation, output_padding]
    if example(node).requires_grad or example(node).dtype not in _DTYPES:
        reason = "all: it needs a gradient" if example(node).requires_grad else "all: its dtype"
        LAYERS.append(FusedLayer(_module(node), (), (reason,)))
        return
    stride, before, dilation, output_padding = ([int(example(n)) for n in each] for each in sizes)
    after = list(before)
    assert isinstance(x, Node)
    prologue, epilogue = Prologue(node, x), Epilogue(node)
    if not transposed:
        prologue.take_padding(before, after)
        prologue.take_cache(before)
    prologue.take_norm()
    prologue.take_join()
    if not transposed:
        prologue.take_upsampling()
        # A norm and an activation give the same before upsampling as after.
        if prologue.norm is None and "join" not in prologue.tensors:
            prologue.take_norm()
    for frames in prologue.slices:
        part = _insert(
            frames, operator.getitem, prologue.normalized_input, frames.args[1], like=frames
        )
        # They are the next call's cache, which is best left channels-last.
        _replace(frames, layers.normalized, part, prologue.norm, keeps_layout=False)
    geometry = [stride, before, dilation, transposed, output_padding, int(example(groups)), after]
    numbers = {"geometry": geometry, **prologue.numbers, **epilogue.numbers}
    module, tensors = _module(node), prologue.tensors | epilogue.tensors
    layer = _replace(
        epilogue.last,
        layers.fused_layer,
        prologue.source,
        w,
        bias,
        tensors,
        numbers,
        prologue.norm,
        epilogue.norm,
    )
    layer.meta["haloconv_layer"] = module, (*prologue.names, *epilogue.names)


def _fuse_chain_ends(graph: Graph) -> None:
    """Norms that measure a layer's output, and that no later layer has taken."""
    for node in reversed(graph.nodes):
        if node._erased or kind(node) not in (*NORMS, *ACTIVATIONS):
            continue
        end = Prologue(node, node)
        end.take_norm(shared=True)
        if end.norm and "groups" in end.norm and end.source.target is layers.in_order:
            _replace(node, layers.normalized, end.source, end.norm)


def _keep_channels_last(graph: Graph) -> None:
    """Our calls read each other's outputs directly, and other inputs are written channels-last."""
    converted: dict[tuple[Node, int], Node] = {}

    def prepare(tensor: Node, user: Node) -> Node:
        while (tensor.target is layers.in_order or read(tensor, "contiguous")) and region(
            tensor
        ) == region(user):
            tensor = tensor.all_input_nodes[0]
        if tensor.op == "placeholder" or tensor.target in _OURS:
            return tensor
        if (
            (call := read(tensor, "index"))
            and isinstance(call["index"], tuple)
            and len(tensor.users) == 1
            and user.target is layers.normalized
        ):
            tensor.update_arg(0, prepare(call["input"], tensor))
            return tensor
        key = tensor, region(user)
        if key not in converted:
            converted[key] = _insert(user, layers.channels_last, tensor, like=tensor)
        return converted[key]

    for node in [node for node in graph.nodes if node.target in _OURS]:
        inputs, arguments = node.all_input_nodes, list[Any](node.args)
        node.update_arg(0, prepare(arguments[0], node))
        if node.target is layers.fused_layer:
            node.update_arg(
                3, {name: prepare(tensor, node) for name, tensor in arguments[3].items()}
            )
        for each in inputs:
            _erase_unused(each)


def _spare_copies(graph: Graph) -> None:
    """A norm that none of our calls reads is written straight in the layout that its users see."""
    for node in graph.find_nodes(op="call_function", target=layers.normalized):
        if node.users and all(user.target is layers.in_order for user in node.users):
            node.replace_all_uses_with(
                _insert(node, layers.normalized_in_parts, *node.args, like=node)
            )
            graph.erase_node(node)


def _report(graph: Graph) -> None:
    for node in graph.find_nodes(op="call_function", target=layers.fused_layer):
        outputs = [node, *(user for user in node.users if user.target is layers.in_order)]
        before, after = (
            kind(node.args[0]),
            [kind(user) for output in outputs for user in output.users],
        )
        left = [f"{before} before"] * (before in ("pad", "cat", "upsample", *NORMS, *ACTIVATIONS))
        left += [f"{name} after" for name in after if name in ("add", *NORMS, *ACTIVATIONS)]
        module, fused = node.meta["haloconv_layer"]
        LAYERS.append(FusedLayer(module, fused, tuple(left)))


class _Pass:
    def __init__(self, earlier: Any) -> None:
        # The setting holds None, a pass or, in later versions of PyTorch, several.
        self._earlier = earlier if isinstance(earlier, list | tuple) else [earlier]

    def __call__(self, graph: Graph) -> None:
        for earlier in filter(None, self._earlier):
            earlier(graph)
        if not graph.find_nodes(op="call_function", target=FUSABLE.forward):
            return
        mark_regions(graph)
        _PATTERNS.apply(graph)
        _fuse_chain_ends(graph)
        _report(graph)
        _keep_channels_last(graph)
        _spare_copies(graph)


def install() -> None:
    """The pass leaves every graph without a marked convolution as it is."""
    dynamo.recompile_limit = max(dynamo.recompile_limit, RECOMPILE_LIMIT)
    if not isinstance(config.pre_grad_custom_pass, _Pass):
        config.pre_grad_custom_pass = _Pass(config.pre_grad_custom_pass)
