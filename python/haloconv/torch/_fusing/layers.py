"""What a rewritten graph calls. The compiler traces these, and fuses their small arithmetic."""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from haloconv import _native
from haloconv._fusion import Arrays
from haloconv.torch import _composed
from haloconv.torch._kernels import native

Spec = Mapping[str, Any]

_TAGS = (torch.Tag.needs_exact_strides, torch.Tag.pt2_compliant_tag)
_library = torch.library.Library("haloconv", "FRAGMENT")


def in_order(x: Tensor, order: Sequence[int]) -> Tensor:
    """Dense, with its dimensions in this order in memory."""
    return x.permute(*order).contiguous().permute(*map(order.index, range(x.dim())))


def channels_last(x: Tensor) -> Tensor:
    return in_order(x, [0, *range(2, x.dim()), 1])


def _empty_channels_last(like: Tensor) -> Tensor:
    return like.new_empty([like.shape[0], *like.shape[2:], like.shape[1]]).movedim(-1, 1)


@lru_cache(maxsize=4096)
def _parse(settings: str) -> tuple[Any, _native.Fusion]:
    numbers = json.loads(settings)
    return tuple(numbers.pop("geometry", ())), _native.Fusion(numbers | {"channels_last": True})


def _run_convolution(
    x: Tensor, w: Tensor, bias: Tensor | None, arrays: list[Tensor | None], settings: str
) -> Tensor:
    return native.fused_forward(x, w, bias, *_parse(settings), tuple(arrays))[0]


def _fake_convolution(
    x: Tensor, w: Tensor, bias: Tensor | None, arrays: list[Tensor | None], settings: str
) -> Tensor:
    given = json.loads(settings) | Arrays(*arrays)._asdict()
    given = {name: value for name, value in given.items() if value is not None}
    *geometry, after = given["geometry"]
    return _empty_channels_last(_composed.convolve(x, w, bias, tuple(geometry), after, given)[-1])


def _fake_statistics(x: Tensor) -> tuple[Tensor, ...]:
    return tuple(x.new_empty(x.shape[:2], dtype=torch.float32) for _ in range(2))


def _define(schema: str, real: Any, fake: Any) -> Any:
    name = _library.define(schema, tags=_TAGS)
    for device in ("CPU", "CUDA"):
        _library.impl(name, real, device)
    torch.library.register_fake(f"haloconv::{name}", fake, lib=_library)
    return getattr(torch.ops.haloconv, name).default


# `settings` is the numbers of haloconv.Fusion, as JSON. Outputs are channels-last.
_convolution = _define(
    "_fused_convolution(Tensor input, Tensor weight, Tensor? bias, Tensor?[] arrays, "
    "str settings) -> Tensor",
    _run_convolution,
    _fake_convolution,
)
_normalize = _define(
    "_normalize(Tensor input, Tensor?[] arrays, str settings) -> Tensor",
    lambda x, arrays, settings: native.normalize(x, _parse(settings)[1], tuple(arrays))[0],
    lambda x, *_: _empty_channels_last(x),
)
_statistics = _define(
    "_statistics(Tensor input) -> (Tensor, Tensor)",
    lambda x: tuple(native.statistics(x)),
    _fake_statistics,
)


def _group_statistics(parts: Sequence[Tensor], groups: int) -> tuple[Tensor, Tensor]:
    mean, variance = (
        torch.cat(each, 1).unflatten(1, (groups, -1))
        for each in zip(*map(_statistics, parts), strict=True)
    )
    whole = mean.mean(2, keepdim=True)
    spread = (variance + (mean - whole).square()).mean(2, keepdim=True)
    return whole.expand_as(mean).flatten(1), spread.expand_as(mean).flatten(1)


def _scale_and_shift(norm: Spec, parts: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """For the channels of all parts. An RMS norm's division comes before them."""
    channels = sum(part.shape[1] for part in parts)
    scale = parts[0].new_ones(channels, dtype=torch.float32)
    shift = torch.zeros_like(scale)
    if norm["kind"] == "rms_norm":
        scale = scale * channels**-0.5
    else:
        mean, variance = norm.get("moments") or _group_statistics(parts, norm["groups"] or channels)
        scale = (variance.float() + norm["epsilon"]).rsqrt()
        shift = -mean.float() * scale
    for multiplies, number in norm["affine"]:
        if isinstance(number, Tensor):
            number = number.float().reshape(-1, channels).squeeze(0)
        scale, shift = (scale * number, shift * number) if multiplies else (scale, shift + number)
    return scale.contiguous(), shift.contiguous()


def _prologue(norm: Spec | None, parts: Sequence[Tensor]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arrays, and the numbers."""
    if norm is None:
        return {}, {}
    scale, shift = _scale_and_shift(norm, parts)
    numbers = {f"input_{name}": value for name, value in norm["activation"].items()}
    if norm["kind"] == "rms_norm":
        # F.normalize bounds the length from below.
        numbers["rms_epsilon"] = norm["epsilon"] ** 2 / int(scale.shape[-1])
    return {"input_scale": scale, "input_shift": shift}, numbers


def normalized(x: Tensor, norm: Spec) -> Tensor:
    arrays, numbers = _prologue(norm, [x])
    result: Tensor = _normalize(x, Arrays(**arrays), json.dumps(numbers))
    return result


def normalized_in_parts(x: Tensor, norm: Spec) -> Tensor:
    """The same in PyTorch's operators, which the compiler joins to a change of layout."""
    arrays, numbers = _prologue(norm, [x])
    return _composed.normalize(x, arrays | numbers)


def fused_layer(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    tensors: Spec,
    numbers: Spec,
    norm: Spec | None,
    output_norm: Spec | None,
) -> Tensor:
    """`output_norm` has fixed moments."""
    arrays, more = _prologue(norm, [x, tensors["join"]] if "join" in tensors else [x])
    if output_norm is not None:
        scale, shift = _scale_and_shift(output_norm, [output_norm["moments"][0][None]])
        arrays["scale"], bias = scale, (shift if bias is None else shift + scale * bias).to(w.dtype)
    result: Tensor = _convolution(
        x, w, bias, Arrays(**tensors, **arrays), json.dumps({**numbers, **more})
    )
    return result
