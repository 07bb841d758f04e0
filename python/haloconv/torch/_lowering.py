"""Has Inductor call the operators cheaply, and keep the tensors between them channels-last.

Inductor picks that layout around ATen's convolutions, but not around another library's.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._inductor import ir
from torch._inductor.graph import SubgraphLowering
from torch._inductor.lowering import constrain_to_fx_strides, lowerings, make_fallback
from torch._inductor.virtualized import V
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import has_free_symbols

from haloconv.torch._operators import ALWAYS, FUSABLE, WHERE_TUNED, training_graphs

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
# For each operator, how many of its first arguments are activations or their gradients.
_ACTIVATIONS = {
    operator: count
    for pair in (ALWAYS, WHERE_TUNED, FUSABLE)
    for operator, count in ((pair.forward, 1), (pair.backward, 2))
}
_LAYOUT = "haloconv_memory_format"


def _needs_traced_strides(node: Node) -> bool:
    example = node.meta.get("val")
    return str(node.target).startswith(("aten.as_strided", "aten.resize")) or (
        isinstance(example, Tensor) and has_free_symbols(example)
    )


def _is_view(node: Node) -> bool:
    return getattr(node.target, "is_view", False)


def _followers(graph: Graph, layers: list[Node]) -> Iterator[Node]:
    """The layers' inputs, and all that is computed from their outputs with its axes in place."""
    inputs = {layer.args[0] for layer in layers}
    reached = set(layers)
    for node in graph.nodes:
        if node.op != "call_function" or _is_view(node):
            continue
        if node in reached or node in inputs or not reached.isdisjoint(node.all_input_nodes):
            reached.add(node)
            yield node


def _only_saved(graph: Graph) -> set[Node]:
    """The outputs that only the backward pass sees. The others include the bases of views."""
    if V.graph.is_inference or V.graph.is_backward or not training_graphs():
        return set()
    outputs: Any = graph.output_node().args[0]
    metadata: Any = torch._guards.TracingContext.get().fw_metadata
    returned = metadata.num_forward
    return set(outputs[returned:]) - set(outputs[:returned])


def _save_channels_last(graph: Graph, layers: list[Node]) -> None:
    """Inductor gives a saved tensor the strides of its example."""
    for node in _only_saved(graph).intersection(_followers(graph, layers)):
        example = node.meta.get("val")
        if isinstance(example, Tensor) and example.dim() in _CHANNELS_LAST:
            with V.graph.fake_mode:
                node.meta["val"] = example.contiguous(memory_format=_CHANNELS_LAST[example.dim()])


def _choose_layouts(graph: Graph) -> None:
    ours = [node for node in graph.nodes if node.target in _ACTIVATIONS]
    examples = {node: node.all_input_nodes[0].meta["val"] for node in ours}
    layers = [node for node in ours if examples[node].dim() in _CHANNELS_LAST]
    # The backward pass may read the strides of what is saved for it.
    nodes = (node for each in (graph, *training_graphs()) for node in each.nodes)
    # A lone layer would only gain two copies.
    converts = len(layers) > 1 and not (
        isinstance(V.graph, SubgraphLowering) or any(map(_needs_traced_strides, nodes))
    )
    for node in ours:
        node.meta[_LAYOUT] = _CHANNELS_LAST.get(examples[node].dim()) if converts else None
    if converts:
        _save_channels_last(graph, layers)


def _constrain(node: Node, *arguments: Any) -> Any:
    if _LAYOUT not in node.meta:
        _choose_layouts(node.graph)
    if (layout := node.meta[_LAYOUT]) is None:
        return constrain_to_fx_strides(node, *arguments)
    count = _ACTIVATIONS[node.target]
    activations = [
        ir.ExternKernel.require_exact_strides(
            tensor, ir.FlexibleLayout.stride_ordered_for_memory_format(tensor.get_size(), layout)
        )
        for tensor in arguments[:count]
    ]
    return (*activations, *arguments[count:]), {}


def _skip_dispatcher(operator: Any, fallback: Callable[..., Any], *arguments: Any) -> Any:
    first = len(V.graph.operations)
    outputs = fallback(*arguments)
    if not (V.graph.cpp_wrapper or V.graph.fx_wrapper):
        for operation in V.graph.operations[first:]:
            if isinstance(operation, ir.FallbackKernel) and operation.op_overload is operator:
                operation.python_kernel_name = f"torch.ops.{operator}.undispatched"
    return outputs


for _operator in _ACTIVATIONS:
    make_fallback(_operator, _constrain)
    lowerings[_operator] = partial(_skip_dispatcher, _operator, lowerings[_operator])
