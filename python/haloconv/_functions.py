"""Convolution as a function of arrays."""

from collections.abc import Sequence
from os import PathLike
from typing import Any, Literal, Unpack

from haloconv import _native
from haloconv._fusion import Fusion, as_returned, split
from haloconv._plans import Call, Plan
from haloconv._tuning import Tuned, outcome

Ints = int | Sequence[int]
Padding = int | Literal["same", "valid"] | Sequence[int | Sequence[int]]


class Options(Fusion, total=False):
    """The keywords of `conv`, `conv_transpose`, `plan` and `tune`."""

    stride: Ints
    """One number, or one per axis."""
    padding: Padding
    """Likewise, where an axis may have a pair (before, after); or "same" or "valid"."""
    dilation: Ints
    groups: int
    ceil_mode: bool
    """Rounds the output's size up."""
    output_padding: Ints
    """Of a transposed convolution."""
    batch_invariant: bool
    """A sample's bits do not depend on the batch around it."""
    direct_sum: bool
    """Rules out Winograd's method."""
    allow_tf32: bool
    """A GPU may round fp32 operands to TF32."""
    kernels: str | Sequence[str]
    """Considers only these kernels or plugins."""
    workspace_limit: int
    """In bytes; 256 MiB by default."""
    threads: int
    """On a CPU; all by default."""


def sides(padding: Padding) -> tuple[Ints, Ints]:
    if isinstance(padding, str):
        if padding not in ("same", "valid"):
            raise ValueError(f'padding must be numbers, "same" or "valid", not {padding!r}')
        return 0, 0
    if not isinstance(padding, Sequence):
        return padding, padding
    pairs: list[Sequence[Any]] = [
        each if isinstance(each, Sequence) else (each, each) for each in padding
    ]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError(
            f"an axis's padding is a number or a pair (before, after), not {padding!r}"
        )
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


def _kernels(options: Options) -> Sequence[str]:
    kernels = options.get("kernels", ())
    return [kernels] if isinstance(kernels, str) else kernels


def find(
    x: Any,
    w: Any,
    bias: Any,
    out: Any,
    options: Options,
    transposed: bool,
    freeze: bool = False,
    shapes: tuple[Sequence[int], Sequence[int]] | None = None,
) -> tuple[Call, _native.Operator]:
    """With `shapes`, `x` and `out` only stand for channels-last arrays of those shapes."""
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    padding = options.get("padding", 0)
    before, after = sides(padding)
    numbers, arrays = split(options)
    call = Call(x, w, bias, arrays, out)
    views = call.views
    if views.w is None:
        raise TypeError("w must be an array that supports DLPack, not NoneType")
    of_w = views.w
    if shapes:
        views = views._replace(
            x=views.x.resized(shapes[0]), out=views.out and views.out.resized(shapes[1])
        )
    return call, _native.find(
        views.x,
        of_w,
        views.bias,
        views.fused,
        views.out,
        fusion=numbers,
        stride=options.get("stride", 1),
        padding=before,
        padding_after=after,
        same=isinstance(padding, str) and padding == "same",
        dilation=options.get("dilation", 1),
        groups=options.get("groups", 1),
        ceil_mode=bool(options.get("ceil_mode")),
        transposed=transposed,
        output_padding=options.get("output_padding", 0),
        direct_sum=bool(options.get("direct_sum")),
        allow_tf32=bool(options.get("allow_tf32")),
        batch_invariant=bool(options.get("batch_invariant")),
        channels_first=call.library.row_major_only,
        threads=options.get("threads", 0),
        kernels=_kernels(options),
        workspace_limit=options.get("workspace_limit"),
        prepacked=freeze,
    )


def conv(x: Any, w: Any, bias: Any = None, *, out: Any = None, **options: Unpack[Options]) -> Any:
    """Convolves `x` (batch, channels, 1 to 3 axes) with `w` (out, in / groups, kernel).

    Arrays are read where they lie, with any strides. The result is `out`, or a new array of `x`'s
    library, which is channels-last if `x` or `w` is. `Options` lists the keywords. With
    `return_cache` or `return_statistics`, it is a tuple: output, cache, mean, variance.
    """
    call, operator = find(x, w, bias, out, options, transposed=False)
    return as_returned(call.run(operator))


def conv_transpose(
    x: Any, w: Any, bias: Any = None, *, out: Any = None, **options: Unpack[Options]
) -> Any:
    """The transpose of `conv`, with `w` as (in, out / groups, kernel)."""
    call, operator = find(x, w, bias, out, options, transposed=True)
    return as_returned(call.run(operator))


def plan(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    out: Any = None,
    transposed: bool = False,
    freeze: bool = False,
    **options: Unpack[Options],
) -> Plan:
    """Chooses how `conv` or `conv_transpose` would run these arrays, and runs nothing.

    With `freeze`, the plan packs `w` as it is now and keeps it.
    """
    call, operator = find(x, w, bias, out, options, transposed, freeze)
    if not freeze:
        return Plan(operator)
    weights = call.library.view(w, "w"), call.views.fused.weight_zero_point
    return Plan(operator, operator.pack(*weights, call.library.stream))


def tune(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    file: str | PathLike[str] | None = None,
    candidates: int = _native.DEFAULT_CANDIDATES,
    out: Any = None,
    transposed: bool = False,
    freeze: bool = False,
    **options: Unpack[Options],
) -> Tuned:
    """Checks and times the ways to run these arrays. Later calls of the same layer use the fastest.

    It runs on data of its own, and neither reads nor writes the arrays. `file` is loaded, and the
    winner is added to it. With `freeze`, the winner is for calls that bring packed weights.
    """
    _, operator = find(x, w, bias, out, options, transposed, freeze)
    result = _native.open_tuner(file).tune(
        operator, candidates, freeze, _kernels(options), options.get("workspace_limit")
    )
    return outcome(operator, result)
