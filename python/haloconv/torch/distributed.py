"""Convolution of a volume that is sharded along one spatial axis over a process group."""

import zlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.autograd.function import once_differentiable

from haloconv.torch._functional import of_any_rank
from haloconv.torch._kernels import Ints, aten_arguments
from haloconv.torch._shards import Part, divide, overlap

__all__ = ["conv"]

Group = dist.ProcessGroup | None


def _redistribute(
    tensor: Tensor,
    dim: int,
    group: Group,
    offered: Sequence[range],
    wanted: Sequence[range],
    extents: tuple[range, range],
) -> Tensor:
    """Sums, in the order of the ranks, what each offers of the range that this rank wants.

    `extents` are the ranges that `tensor` and the result span.
    """
    rank = dist.get_rank(group)
    shape = list(tensor.shape)
    shape[dim] = len(extents[1])
    result = torch.empty_permuted(
        shape, tensor.dim_order(), dtype=tensor.dtype, device=tensor.device
    ).zero_()

    def cut(whole: Tensor, extent: range, piece: range) -> Tensor:
        return whole.narrow(dim, piece.start - extent.start, len(piece))

    transfers, arrivals = [], []
    for peer in range(len(offered)):
        going, coming = overlap(offered[rank], wanted[peer]), overlap(offered[peer], wanted[rank])
        if going and peer != rank:
            message = cut(tensor, extents[0], going).contiguous()
            transfers.append(dist.P2POp(dist.isend, message, group=group, group_peer=peer))
        if coming:
            place = cut(result, extents[1], coming)
            if peer == rank:
                message = cut(tensor, extents[0], coming)
            else:
                message = tensor.new_empty(place.shape)
                transfers.append(dist.P2POp(dist.irecv, message, group=group, group_peer=peer))
            arrivals.append((place, message))
    for work in dist.batch_isend_irecv(transfers) if transfers else ():
        work.wait()
    for place, message in arrivals:
        place += message
    return result


class _ExchangeHalos(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, shard: Tensor, dim: int, group: Group, parts: Sequence[Part]) -> Tensor:
        own = parts[dist.get_rank(group)]
        held, needed = [part.held for part in parts], [part.needed for part in parts]
        ctx.way_back = (dim, group, needed, held, (own.slab, own.held))
        return _redistribute(shard, dim, group, held, needed, (own.held, own.slab))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *incoming: Tensor) -> tuple[Any, ...]:
        return _redistribute(incoming[0], *ctx.way_back), None, None, None


class _SumGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, parameter: Tensor, group: Group) -> Tensor:
        ctx.group = group
        return parameter.view_as(parameter)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *incoming: Tensor) -> tuple[Any, ...]:
        total = incoming[0].clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total, group=ctx.group)
        return total, None


_exchange_halos: Callable[..., Tensor] = _ExchangeHalos.apply
_sum_gradient: Callable[..., Tensor] = _SumGradient.apply


def _gather_sizes(size: int, shared: object, device: torch.device, group: Group) -> tuple[int, ...]:
    """Ranks that differ in `shared` would otherwise wait for each other, or mix up their data."""
    own = torch.tensor([size, zlib.crc32(repr(shared).encode())], device=device)
    everyone = own.new_empty(2 * dist.get_world_size(group))
    dist.all_gather_into_tensor(everyone, own, group)
    sizes, checksums = everyone.view(-1, 2).T.tolist()
    if len(set(checksums)) > 1:
        raise ValueError(
            "the ranks must agree on all but their shard's size along dim, including dtypes and "
            f"what requires a gradient; rank {dist.get_rank(group)} has {shared}"
        )
    return tuple(sizes)


def conv(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    dim: int,
    group: Group = None,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
    transposed: bool = False,
    output_padding: Ints = 0,
) -> Tensor:
    """This rank's shard of the convolution of all ranks' `input`, joined along `dim` in rank order.

    Every rank of `group` must make the call, with the same weights, and later the backward pass.
    The gradients of `weight` and `bias` come summed over the ranks.
    """
    dim = dim + input.dim() if dim < 0 else dim
    if not 2 <= dim < input.dim() == weight.dim():
        raise ValueError(
            f"dim must be a spatial dimension of a batched input, and {dim} is not one of "
            f"{tuple(input.shape)} with a weight of {tuple(weight.shape)}"
        )
    given = (stride, padding, dilation, transposed, output_padding, groups)
    strides, paddings, dilations, _, extras, _ = aten_arguments(given, weight)
    geometry = ((*strides,), (*paddings,), (*dilations,), transposed, (*extras,), groups)
    before, after = tuple(input.shape[:dim]), tuple(input.shape[dim + 1 :])
    trained = [
        t is not None and t.requires_grad and torch.is_grad_enabled() for t in (input, weight, bias)
    ]
    shared = (before, after, input.dtype, tuple(weight.shape), geometry, trained)
    sizes = _gather_sizes(input.shape[dim], shared, input.device, group)
    parts = divide((*before, sum(sizes), *after), tuple(weight.shape), geometry, dim, sizes)

    slab = _exchange_halos(input, dim, group, parts)
    weight = _sum_gradient(weight, group)
    bias = None if bias is None else _sum_gradient(bias, group)
    paddings[dim - 2] = extras[dim - 2] = 0
    output = of_any_rank(
        slab, weight, bias, (strides, paddings, dilations, transposed, extras, groups)
    )
    kept = parts[dist.get_rank(group)].kept
    return output.narrow(dim, kept.start, len(kept))
