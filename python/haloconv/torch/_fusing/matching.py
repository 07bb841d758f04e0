"""Finds what can be fused before and after a convolution."""

from collections.abc import Mapping
from typing import Any

from torch import SymFloat, Tensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from haloconv.torch._fusing.nodes import ACTIVATIONS, NORMS, example, is_like, kind, read, region

Call = Mapping[str, Any]


def same_shape(a: Any, b: Any) -> bool:
    return bool(statically_known_true(sym_eq(tuple(a), tuple(b))))


def activation_of(call: Call | None) -> dict[str, Any] | None:
    """As keywords of `haloconv.Fusion`."""
    if call is None or call.get("approximate", "none") != "none":
        return None
    names = {"negative_slope": "slope", "min_val": "low", "max_val": "high"}
    numbers = {ours: call[theirs] for theirs, ours in names.items() if theirs in call}
    constant = all(isinstance(number, int | float) for number in numbers.values())
    return {"activation": call["kind"], **numbers} if constant else None


def norm_of(call: Call) -> dict[str, Any] | None:
    """See layers.py."""
    affine = [
        (name == "weight", call[name]) for name in ("weight", "bias") if call.get(name) is not None
    ]
    norm = {"kind": call["kind"], "epsilon": call["eps"], "affine": affine, "activation": {}}
    if not isinstance(call["eps"], int | float):
        return None
    if call["kind"] == "rms_norm":
        return norm if (call["p"], call["dim"]) == (2, 1) else None
    measures = call.get("training", call.get("use_input_stats", True))
    if not measures:
        return norm | {"moments": (call["running_mean"], call["running_var"])}
    # Training also updates the running moments.
    if call["kind"] == "batch_norm" or call.get("running_mean") is not None:
        return None
    return norm | {"groups": call.get("num_groups")}


def _is_per_channel(number: Any, like: Tensor) -> bool:
    value = example(number)
    if not isinstance(value, Tensor):
        return isinstance(value, int | float | SymFloat)
    shape = [1] * (like.dim() - value.dim()) + list(value.shape)
    return any(
        same_shape(shape, [batch, like.shape[1]] + [1] * (like.dim() - 2))
        for batch in (1, like.shape[0])
    )


class Prologue:
    """Walks back from a convolution's input, in the reverse of the order of the fused steps."""

    def __init__(self, anchor: Node, source: Node) -> None:
        self.anchor, self.source = anchor, source
        self.names: list[str] = []
        self.tensors: dict[str, Node] = {}
        self.numbers: dict[str, Any] = {}
        self.norm: dict[str, Any] | None = None
        # Users of the normalized tensor that take some of its frames.
        self.slices: list[Node] = []
        self.normalized_input = source

    def _take(self, node: Any, *kinds: str, shared: bool = False) -> Call | None:
        call = read(node, *kinds)
        if call is None or region(node) != region(self.anchor):
            return None
        return call if shared or len(node.users) == 1 else None

    def _step(self, name: str, source: Node) -> None:
        self.names.insert(0, name)
        self.source = source

    def take_padding(self, before: list[int], after: list[int]) -> None:
        """Adds to the convolution's own padding."""
        call = self._take(self.source, "pad")
        if call is None or call["value"] or len(call["pad"]) > 2 * len(before):
            return
        amounts = [int(example(amount)) for amount in call["pad"]]
        amounts += [0] * (2 * len(before) - len(amounts))
        pairs = list(zip(amounts[-2::-2], amounts[::-2], strict=True))
        mode = "zeros" if call["mode"] == "constant" else call["mode"]
        modes = [mode if any(pair) else "zeros" for pair in pairs]
        if min(amounts) < 0 or any(
            own and each != "zeros" for own, each in zip(before, modes, strict=True)
        ):
            return
        for axis, (first, last) in enumerate(pairs):
            before[axis] += first
            after[axis] += last
        self.numbers["padding_mode"] = modes
        self._step("pad", call["input"])

    def _take_pair(self, dim: int) -> tuple[Node, Node] | None:
        call = self._take(self.source, "cat")
        if call is None or call["dim"] != dim or not isinstance(call["input"], list | tuple):
            return None
        parts = call["input"]
        suits = len(parts) == 2 and all(
            is_like(part, self.source) and example(part).shape[dim] > 0 for part in parts
        )
        return (parts[0], parts[1]) if suits else None

    def take_cache(self, before: list[int]) -> None:
        if self._causal_upsampling() is None and (pair := self._take_pair(2)):
            self.tensors["cache"] = pair[0]
            before[0] += int(example(pair[0]).shape[2])
            self._step("cache", pair[1])

    def take_join(self) -> None:
        if pair := self._take_pair(1):
            self.tensors["join"] = pair[1]
            self._step("join", pair[0])

    def _nearest(self, node: Any) -> tuple[Node, list[int]] | None:
        """The input and the factors. A trip through fp32 changes nothing."""
        outer = self._take(node, "cast")
        call = self._take(outer["input"] if outer else node, "upsample")
        if call is None or call["mode"] not in ("nearest", "nearest-exact"):
            return None
        source, factors = call["input"], call["scale_factor"]
        if (inner := self._take(source, "cast")) and example(source).dtype.itemsize >= 4:
            source = inner["input"]
        if not isinstance(factors, list | tuple):
            factors = [factors] * (example(node).dim() - 2)
        whole = all(
            isinstance(factor, int | float) and float(factor) == int(factor) >= 1
            for factor in factors
        )
        return (
            (source, [int(factor) for factor in factors])
            if whole and is_like(source, node)
            else None
        )

    def _causal_upsampling(self) -> tuple[Node, list[int]] | None:
        """The first frame is upsampled apart, in space alone, as in HunyuanVideo."""
        pair = self._take_pair(2)
        lifted = pair and self._take(pair[0], "unsqueeze")
        first, rest = lifted and self._nearest(lifted["input"]), pair and self._nearest(pair[1])
        if not (lifted and first and rest and lifted["dim"] == 2 and first[1] == rest[1][1:]):
            return None
        frame, dense = self._take(first[0], "squeeze"), self._take(rest[0], "contiguous")
        head = frame and self._take(frame["input"], "index")
        tail = self._take(dense["input"] if dense else rest[0], "index")
        if not (frame and head and tail and head["input"] is tail["input"]):
            return None
        split = self._take(head["input"], "split", shared=True)
        if not split or (split["dim"], frame["dim"], head["index"], tail["index"]) != (2, 2, 0, 1):
            return None
        return (split["input"], rest[1]) if len(example(head["input"])) == 2 else None

    def take_upsampling(self) -> None:
        measured = self.norm is not None and "groups" in self.norm
        causal = None if measured else self._causal_upsampling()
        if found := causal or self._nearest(self.source):
            source, factors = found
            self.numbers["upsample"] = factors
            if causal:
                self.numbers["crop"] = [factors[0] - 1] + [0] * (len(factors) - 1)
            self._step("upsample", source)

    def _frame_slices(self, node: Node) -> list[Node]:
        def takes_frames(user: Node) -> bool:
            index = (self._take(user, "index", shared=True) or {}).get("index")
            return (
                isinstance(index, tuple)
                and all(isinstance(each, slice) for each in index)
                and index[:2] == (slice(None),) * 2
            )

        return [user for user in node.users if takes_frames(user)]

    def _norm_call(self, node: Any, shared: bool) -> Call | None:
        """Also one that makes a trip through fp32, in which fused norms compute anyway."""
        outer = self._take(node, "cast", shared=shared)
        if outer is None:
            return self._take(node, *NORMS, shared=shared)
        call = self._take(outer["input"], *NORMS)
        inner = call and self._take(call["input"], "cast")
        if call and inner and example(call["input"]).dtype.itemsize >= 4:
            return {**call, "input": inner["input"]}
        return call

    def take_norm(self, shared: bool = False) -> None:
        """A norm, then any scales and shifts for each channel, then perhaps an activation."""
        top = node = self.source
        slices = [] if shared else self._frame_slices(top)
        if not shared and len(top.users) > 1 + len(slices):
            return
        if (idle := self._take(top, "dropout", shared=True)) and not (
            idle["training"] and idle["p"]
        ):
            node = idle["input"]
        call = self._take(node, *ACTIVATIONS[:-1], shared=node is top)
        activation = activation_of(call)
        node = call["input"] if call and activation else node
        affine: list[tuple[bool, Any]] = []
        while call := self._take(node, "add", "mul", shared=node is top):
            if not (
                is_like(call["input"], top)
                and same_shape(example(call["input"]).shape, example(top).shape)
                and _is_per_channel(call["other"], example(top))
            ):
                return
            affine.insert(0, (call["kind"] == "mul", call["other"]))
            node = call["input"]
        call = self._norm_call(node, shared=node is top)
        norm = call and norm_of(call)
        if not (call and norm and is_like(call["input"], top)) or (slices and "groups" in norm):
            return
        # That costs nothing as the epilogue of the layer before.
        if (
            "moments" in norm
            and kind(call["input"]) == "convolution"
            and len(call["input"].users) == 1
        ):
            return
        self.norm = {**norm, "affine": norm["affine"] + affine, "activation": activation or {}}
        self.slices, self.normalized_input = slices, call["input"]
        if activation:
            self._step(activation["activation"], node)
        self._step(norm["kind"], call["input"])


class Epilogue:
    """Walks on from a convolution: a norm with fixed moments, an addition, an activation."""

    def __init__(self, anchor: Node) -> None:
        self.last = anchor
        self.names: list[str] = []
        self.tensors: dict[str, Node] = {}
        self.numbers: dict[str, Any] = {}
        self.norm: dict[str, Any] | None = None
        call = self._next("batch_norm", "instance_norm")
        if call and call["input"] is self.last and (norm := norm_of(call)) and "moments" in norm:
            self.norm = norm
            self._step(call["kind"])
        if call := self._next("add"):
            other = call["other"] if call["input"] is self.last else call["input"]
            if (
                other is not self.last
                and is_like(other, anchor)
                and same_shape(example(other).shape, example(anchor).shape)
            ):
                self.tensors["residual"] = other
                self._step("add")
        if activation := activation_of(self._next(*ACTIVATIONS)):
            self.numbers = activation
            self._step(activation["activation"])

    def _next(self, *kinds: str) -> Call | None:
        if len(self.last.users) != 1:
            return None
        (user,) = self.last.users
        return (
            read(user, *kinds)
            if is_like(user, self.last) and region(user) == region(self.last)
            else None
        )

    def _step(self, name: str) -> None:
        self.names.append(name)
        (self.last,) = self.last.users
