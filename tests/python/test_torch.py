import itertools
import math
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import torch
import torch.nn.functional as F
from support import assert_within_contract, channels_last, without_aten

import haloconv
from haloconv.torch import conv1d, conv2d, conv_transpose2d


def random(*shape, device="cpu", dtype=torch.float32):
    return torch.randn(shape, device=device, dtype=dtype)


def test_the_output_has_pytorchs_memory_format(device):
    shapes = [(2, 8, 6, 7), (1, 1, 6, 7), (2, 8, 1, 1), (2, 8, 4, 5, 6), (2, 8, 9)]
    for shape, *layouts in itertools.product(shapes, *[[torch.clone, channels_last]] * 2):
        rank = len(shape) - 2
        x = layouts[0](random(*shape, device=device))
        w = layouts[1](random(4, shape[1], *[3] * rank, device=device))
        geometry = ([1] * rank, [1] * rank, [1] * rank, False, [0] * rank, 1)
        ours = torch.ops.haloconv.convolution(x, w, None, *geometry)
        traced = torch.ops.haloconv.convolution(x.to("meta"), w.to("meta"), None, *geometry)
        # On a CPU, PyTorch's layout also depends on which of its back ends the sizes select.
        theirs = torch.convolution(x, w, None, *geometry) if rank == 2 else traced
        for other in (traced, theirs):
            assert all(
                n == 1 or a == b
                for n, a, b in zip(ours.shape, ours.stride(), other.stride(), strict=True)
            )


def test_changed_weights_are_seen(device, tuned_dtype):
    x = channels_last(random(2, 16, 8, 8, device=device, dtype=tuned_dtype))
    w = torch.nn.Parameter(random(16, 16, 3, 3, device=device, dtype=tuned_dtype))
    before = conv2d(x, w)
    w.data.mul_(2)
    assert torch.equal(conv2d(x, w), 2 * before)


def test_the_output_is_an_ordinary_tensor():
    x, w = random(1, 2, 5, 5).requires_grad_(), random(2, 2, 3, 3)
    ours, theirs = (torch.autograd.grad(f(x, w).relu_().sum(), x)[0] for f in (conv2d, F.conv2d))
    torch.testing.assert_close(ours, theirs)
    assert conv2d(x.detach(), w).resize_(1000).shape == (1000,)


def test_lazily_negated_tensors_and_transforms():
    x, w = random(3, 2, 5, 5), random(2, 2, 3, 3)
    assert torch.equal(conv2d(x._neg_view(), w), -conv2d(x, w))
    torch.testing.assert_close(torch.vmap(lambda one: conv2d(one, w))(x), F.conv2d(x, w))


def test_autocast(device):
    x, w = random(2, 8, 9, 9, device=device), random(8, 8, 3, 3, device=device).requires_grad_()
    with torch.autocast(device, torch.bfloat16):
        y = without_aten(lambda: conv2d(x, w))
        assert torch.equal(
            y, torch.ops.haloconv.convolution(x, w, None, [1], [0], [1], False, [0], 1)
        )
    assert y.dtype == torch.bfloat16
    assert_within_contract(y, F.conv2d(x.bfloat16().double(), w.bfloat16().double()))
    assert torch.autograd.grad(y.sum(), w)[0].dtype == torch.float32


@pytest.mark.parametrize("dynamic", [False, True])
def test_compile(device, dynamic):
    def block(x, w, bias):
        return (
            conv_transpose2d(conv2d(x, w, bias, padding="same").relu(), w, stride=2).square().sum()
        )

    tensors = [
        random(*shape, device=device).requires_grad_()
        for shape in ((2, 8, 9, 9), (8, 8, 2, 3), (8,))
    ]
    compiled = torch.compile(block, fullgraph=True, dynamic=dynamic)
    compiled(*tensors).backward()
    actual = without_aten(lambda: torch.autograd.grad(compiled(*tensors), tensors))
    for ours, eager in zip(actual, torch.autograd.grad(block(*tensors), tensors), strict=True):
        assert_within_contract(ours, eager)


def test_the_current_stream_and_graphs(cuda):
    x = channels_last(torch.zeros(2, 32, 40, 40, device=cuda, dtype=torch.bfloat16))
    w = torch.ones(32, 32, 3, 3, device=cuda, dtype=torch.bfloat16)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        assert (conv2d(x.fill_(1), w) == 288).all()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = conv2d(x[:, :, 1:], w)
    x.fill_(2)
    graph.replay()
    assert (y == 576).all()


def test_workspace_comes_from_pytorchs_allocator(cuda):
    x = channels_last(random(1, 512, 8, 8, device=cuda, dtype=torch.bfloat16))
    w = random(512, 512, 3, 3, device=cuda, dtype=torch.bfloat16)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    conv2d(x, w)
    assert torch.cuda.max_memory_allocated() - before >= haloconv.plan(x, w).workspace_bytes > 0
    assert torch.cuda.memory_allocated() == before


def test_strides_that_fit_both_layouts(device):
    x, w = random(1, 1, 100, 100, device=device), random(64, 1, 3, 3, device=device)
    assert torch.equal(
        conv2d(x, w.to(memory_format=torch.channels_last), padding=1), conv2d(x, w, padding=1)
    )


def test_a_bias_gradient_in_bf16(device):
    x, w, bias = (
        random(*s, device=device, dtype=torch.bfloat16).requires_grad_()
        for s in ((1, 1, 80, 80), (2, 1, 3, 3), (2,))
    )
    conv2d(x, w, bias, stride=2, padding=1).sum().backward()
    assert bias.grad.tolist() == [1600, 1600]


def test_permuted_views_in_the_backward_pass(device):
    x = random(2, 32, 64, device=device, dtype=torch.float16).permute(0, 2, 1).requires_grad_()
    w = random(64, 1, 4, device=device, dtype=torch.float16).requires_grad_()
    incoming = random(2, 35, 64, device=device, dtype=torch.float16).permute(0, 2, 1)
    exact = [x.detach().double().requires_grad_(), w.detach().double().requires_grad_()]
    F.conv1d(*exact, padding=3, groups=64).backward(incoming.double())
    without_aten(lambda: conv1d(x, w, padding=3, groups=64).backward(incoming))
    assert_within_contract(x.grad, exact[0].grad)
    assert_within_contract(w.grad, exact[1].grad)


def test_refusals(device):
    x, w = random(1, 6, 2, 2, device=device), random(4, 3, 3, 3, device=device)
    with pytest.raises(ValueError, match=r"axis 0 \(height\)"):
        haloconv.conv(x, w, groups=2)
    with pytest.raises(RuntimeError, match="Kernel size"):
        conv2d(x, w, groups=2)
    for name, function in itertools.product(
        ("groups", "stride", "dilation"), (conv2d, conv_transpose2d)
    ):
        with pytest.raises(RuntimeError, match=f"(?i){name}"):
            function(x, random(6, 6, 1, 1, device=device), **{name: 0})


def test_an_empty_batch(device):
    w = channels_last(random(16, 3, 3, 3, device=device)).requires_grad_()
    y = without_aten(lambda: conv2d(channels_last(random(0, 3, 100, 50, device=device)), w))
    assert y.shape == (0, 16, 98, 48)
    assert not torch.autograd.grad(y.sum(), w)[0].any()


def test_same_with_stride_or_dilation(device):
    x, w = random(1, 3, 224, 224, device=device), random(64, 3, 7, 7, device=device)
    exact = F.conv2d(F.pad(x, (2, 3, 2, 3)).double(), w.double(), stride=2)
    assert_within_contract(haloconv.conv(x, w, stride=2, padding="same"), exact)
    assert conv2d(x, w, dilation=2, padding="same").shape == (1, 64, 224, 224)
    with pytest.raises(RuntimeError, match="strided"):
        conv2d(x, w, stride=2, padding="same")


def test_batch_invariance(device):
    x, w = random(3, 128, 64, 64, device=device), random(128, 128, 3, 3, device=device)
    assert torch.equal(
        haloconv.conv(x[:1], w, batch_invariant=True), haloconv.conv(x, w, batch_invariant=True)[:1]
    )


@pytest.mark.parametrize(
    ("dtype", "groups", "count"), [(torch.float32, 1, 1152), (torch.bfloat16, 32, 36)]
)
def test_one_nan_does_not_spread(device, dtype, groups, count):
    x = channels_last(random(64, 128, 28, 28, device=device, dtype=dtype))
    x[5, 77, 13, 9] = math.nan
    w = random(128, 128 // groups, 3, 3, device=device, dtype=dtype)
    assert conv2d(x, w, padding=1, groups=groups).isnan().sum() == count


def test_memory_stays_flat_over_many_shapes():
    x, w = torch.ones(1, 1, 130_000), torch.ones(1, 1, 1)

    def call(widths):
        for width in widths:
            # A stride keeps the work small while each call has a width of its own.
            assert conv1d(x[..., :width], w, stride=200_000).item() == 1

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(call, [range(1 + i, 20_000, 4) for i in range(4)]))
        before = psutil.Process().memory_info().rss
        list(pool.map(call, [range(20_000 + i, 120_000, 4) for i in range(4)]))
    assert psutil.Process().memory_info().rss - before < 20e6
