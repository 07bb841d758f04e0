"""What each rank runs for test_distributed.py: `sharded_ranks.py SCENARIO...`."""

import copy
import itertools
import os
import random
import sys

import pytest
import torch
import torch.distributed as dist
from support import assert_within_contract, channels_last
from torch import nn

import haloconv.torch
from haloconv.torch import distributed


def draw_layer(rng):
    rank, groups, transposed = rng.randint(1, 3), rng.randint(1, 2), rng.random() < 0.4
    kernel, stride, dilation = ([rng.randint(1, most) for _ in range(rank)] for most in (4, 3, 3))
    padding = [rng.randint(0, 3) for _ in range(rank)]
    sizes = [rng.randint(10, 16) for _ in range(rank)]
    extra = [rng.randrange(s) * transposed for s in stride]
    x = torch.randn(2, 2 * groups, *sizes)
    w = torch.randn((2 * groups, 3, *kernel) if transposed else (3 * groups, 2, *kernel))
    geometry = {
        "stride": stride,
        "padding": padding,
        "dilation": dilation,
        "transposed": transposed,
        "output_padding": extra,
        "groups": groups,
    }
    return channels_last(x) if rng.random() < 0.5 else x, w, torch.randn(3 * groups), geometry


def layers(group=None):
    """Shards are uneven: some are thinner than the halo, and some empty."""
    rng, rank, world = random.Random(0), dist.get_rank(group), dist.get_world_size(group)
    for _ in range(60):
        x, w, bias, geometry = draw_layer(rng)
        dim = rng.randrange(2, x.dim())
        cuts = sorted(rng.randint(0, x.shape[dim]) for _ in range(world - 1))
        exact = [t.double().requires_grad_() for t in (x, w, bias)]
        whole = torch.convolution(*exact, **geometry)
        incoming = torch.randn(whole.shape)
        of_x, of_w, of_bias = torch.autograd.grad(whole, exact, incoming.double())

        own = [t.requires_grad_() for t in (x.tensor_split(cuts, dim)[rank], w, bias)]
        y = distributed.conv(*own, dim=dim, group=group, **geometry)
        lengths = [None] * world
        dist.all_gather_object(lengths, y.shape[dim], group)
        assert_within_contract(y, whole.split(lengths, dim)[rank])
        gradients = torch.autograd.grad(y, own, incoming.split(lengths, dim)[rank])
        expected = of_x.tensor_split(cuts, dim)[rank], of_w, of_bias
        for actual, wanted in zip(gradients, expected, strict=True):
            assert_within_contract(actual, wanted)


def subgroup():
    group = dist.new_group([1, 3])
    if dist.get_rank() % 2:
        layers(group)


def skips_line_up():
    x, w = torch.randn(1, 4, 2 + 2 * dist.get_rank(), 8), torch.randn(4, 4, 3, 3)
    assert distributed.conv(x, w, dim=2, padding=1).shape == x.shape
    down = distributed.conv(x, w, dim=2, stride=2, padding=1)
    assert distributed.conv(down, w[..., :2, :2], dim=2, stride=2, transposed=True).shape == x.shape


def only_halos_travel():
    sent, original = [], dist.batch_isend_irecv

    def record(transfers):
        sent.extend(each.tensor.shape[2] for each in transfers if each.op is dist.isend)
        return original(transfers)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dist, "batch_isend_irecv", record)
        distributed.conv(torch.randn(1, 2, 9, 9), torch.randn(2, 2, 5, 5), dim=2, padding=2)
    assert sent == [2] * (1 if dist.get_rank() in (0, dist.get_world_size() - 1) else 2)


def bad_calls():
    w = torch.randn(2, 2, 3, 3)
    with pytest.raises(ValueError, match="must agree"):
        distributed.conv(torch.randn(1, 2, 8, 8 + dist.get_rank()), w, dim=2)
    with pytest.raises(ValueError, match="must agree"):
        distributed.conv(torch.randn(1, 2, 8, 8, requires_grad=dist.get_rank() == 0), w, dim=2)
    with pytest.raises(ValueError, match="spatial dimension"):
        distributed.conv(torch.randn(1, 2, 8, 8), w, dim=1)
    with pytest.raises(ValueError, match="channels"):
        distributed.conv(torch.randn(1, 3, 8, 8), w, dim=2)


def data_parallel():
    model = nn.Sequential(nn.Conv2d(3, 16, 3), nn.Tanh(), nn.Conv2d(16, 4, 3, stride=2))
    exact = copy.deepcopy(model).double()
    parallel = nn.parallel.DistributedDataParallel(haloconv.torch.accelerate(model))
    for batches in torch.randn(2, dist.get_world_size(), 2, 3, 12, 12):
        parallel(batches[dist.get_rank()]).square().mean().backward()
        exact(batches.flatten(0, 1).double()).square().mean().backward()
    for ours, theirs in zip(model.parameters(), exact.parameters(), strict=True):
        assert_within_contract(ours.grad, theirs.grad)
    assert "pytorch" not in itertools.chain(*haloconv.torch.report(model).values())


def a_rank_dies():
    x, w = torch.randn(1, 2, 8, 8, requires_grad=True), torch.randn(2, 2, 3, 3, requires_grad=True)
    y = distributed.conv(x, w, dim=2)
    dist.barrier()
    if dist.get_rank() == 1:
        # With status 0, so that torchrun leaves the others to find out.
        os._exit(0)
    with pytest.raises(RuntimeError, match=r"Connection (closed|reset)|Broken pipe"):
        y.sum().backward()
    os._exit(0)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    for scenario in sys.argv[1:]:
        torch.manual_seed(0)
        globals()[scenario]()
    dist.destroy_process_group()
