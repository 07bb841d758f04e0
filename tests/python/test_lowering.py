"""Inductor's code for the operators: what it calls, and in which layout."""

import copy
import re

import pytest
import torch
from support import assert_within_contract
from torch import nn
from torch._inductor.utils import run_and_get_code

from haloconv.torch import accelerate

CALL = re.compile(r"= torch\.ops\.haloconv\.([\w.]+)\(")


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()
    # A cached graph may come from another version of the lowering.
    with torch._inductor.config.patch(fx_graph_cache=False):
        yield


class Block(nn.Module):
    def __init__(self, rank, between):
        super().__init__()
        conv = (nn.Conv1d, nn.Conv2d, nn.Conv3d)[rank - 1]
        self.first, self.second = conv(16, 32, 3, padding=1), conv(32, 16, 3, padding=1)
        self.between = between

    def forward(self, x):
        return self.second(self.between(self.first(x))) + x


def train(model, x):
    y = model(x)
    return y, *torch.autograd.grad(y.sin().sum(), [x, *model.parameters()])


def check_compiled(model, device, rank, **options):
    """Compares with PyTorch's eager results, and returns the generated code."""
    model = model.to(device)
    x = torch.randn(2, 16, *(4, 5, 6)[-rank:], device=device, requires_grad=True)
    exact = train(copy.deepcopy(model).double(), x.double())
    compiled = torch.compile(accelerate(model), fullgraph=True, **options)
    actual, code = run_and_get_code(train, compiled, x)
    for ours, theirs in zip(actual, exact, strict=True):
        assert_within_contract(ours, theirs, slack=4)
    # Gradients' strides are Inductor's choice in PyTorch 2.11, with its own convolutions too.
    assert actual[0].is_contiguous()
    return code


def saved_strides(code, channels):
    """Of the channels, in each activation that the backward pass is given."""
    given = code[1][code[1].index("def call(") :]
    pattern = rf"assert_\w+\((?!buf|tangents|primals)\w+, \(2, {channels}, [^)]*\), \(\d+, (\d+),"
    return {int(stride) for stride in re.findall(pattern, given)}


@pytest.mark.parametrize("rank", [2, 3])
def test_layers_pass_channels_last_tensors_unseen(device, rank):
    code = check_compiled(Block(rank, nn.SiLU()), device, rank)
    names = [name for part in code for name in CALL.findall(part)]
    assert len(names) == 4
    assert all(name.endswith(".undispatched") for name in names)
    assert saved_strides(code, 32) == {1}


def test_code_that_reads_strides_keeps_them(device):
    def shift(y):
        return y.tanh().as_strided(y.shape, (960, 29, 6, 1), 1).sin()

    assert saved_strides(check_compiled(Block(2, shift), device, 2), 32) == {30}


class ReadsStridesBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, y):
        ctx.save_for_backward(y)
        return y.tanh()

    @staticmethod
    def backward(ctx, gradient):
        (y,) = ctx.saved_tensors
        return gradient * y.as_strided(y.shape, y.stride())


def test_a_backward_pass_that_reads_strides_keeps_them(device):
    check_compiled(Block(3, lambda y: ReadsStridesBackward.apply(y)), device, 3)


def test_outputs_that_share_memory_keep_their_strides(device):
    model = accelerate(Block(2, nn.SiLU()).to(device))

    def views(x):
        y = model(x).tanh()
        return y[:, 1:], y.view(2, -1), *y.chunk(2, 1)

    x = torch.randn(2, 16, 5, 6, device=device)
    for ours, eager in zip(torch.compile(views, fullgraph=True)(x), views(x), strict=True):
        assert ours.stride() == eager.stride()
        assert_within_contract(ours, eager, slack=2)


@pytest.mark.parametrize(
    ("rank", "between", "options"),
    [
        (1, nn.SiLU(), {}),
        (2, nn.SiLU(), {"dynamic": True}),
        (3, nn.GroupNorm(4, 32), {}),
        (2, lambda y: y.view(2, -1).softmax(1).view_as(y) * y, {}),
    ],
)
def test_results_are_those_of_eager_code(device, rank, between, options):
    check_compiled(Block(rank, between), device, rank, **options)
