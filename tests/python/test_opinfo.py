"""PyTorch's own samples, error inputs and checkers."""

import pytest
import torch
from support import assert_within_contract, channels_last, without_aten
from torch.autograd import gradcheck, gradgradcheck
from torch.testing._internal.common_methods_invocations import op_db

import haloconv.torch

NAMES = [f"{kind}{rank}d" for kind in ("conv", "conv_transpose") for rank in (1, 2, 3)]
INFOS = {info.name.removeprefix("nn.functional."): info for info in op_db}


def tensors_and_call(name, sample, library=haloconv.torch):
    tensors = [t for t in (sample.input, *sample.args) if t is not None]
    return tensors, lambda *given: getattr(library, name)(*given, **sample.kwargs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.float64])
@pytest.mark.parametrize("name", NAMES)
def test_samples(name, dtype, device):
    for sample in INFOS[name].sample_inputs(device, dtype, requires_grad=True):
        tensors, ours = tensors_and_call(name, sample)
        exact_tensors = [t.detach().double().requires_grad_() for t in tensors]
        exact = tensors_and_call(name, sample, torch)[1](*exact_tensors)
        incoming = torch.rand_like(exact).to(dtype)

        def forward_and_backward(tensors=tensors, ours=ours, incoming=incoming):
            y = ours(*tensors)
            return y, *torch.autograd.grad(y, tensors, incoming)

        wanted = exact, *torch.autograd.grad(exact, exact_tensors, incoming.double())
        for actual, reference in zip(without_aten(forward_and_backward), wanted, strict=True):
            assert actual.dtype == dtype
            assert_within_contract(actual, reference)


@pytest.mark.parametrize("name", NAMES)
def test_complex_samples_go_to_pytorch(name):
    for sample in INFOS[name].sample_inputs("cpu", torch.complex64):
        tensors, ours = tensors_and_call(name, sample)
        assert torch.equal(ours(*tensors), INFOS[name](sample.input, *sample.args, **sample.kwargs))


@pytest.mark.parametrize("name", [name for name in NAMES if INFOS[name].error_inputs_func])
def test_error_inputs(name, device):
    for case in INFOS[name].error_inputs(device):
        sample = case.sample_input
        with pytest.raises(case.error_type, match=case.error_regex):
            getattr(haloconv.torch, name)(sample.input, *sample.args, **sample.kwargs)


@pytest.mark.parametrize("name", NAMES)
def test_first_and_second_derivatives(name, device):
    for sample in INFOS[name].sample_inputs(device, torch.float64, requires_grad=True):
        tensors, ours = tensors_and_call(name, sample)
        assert gradcheck(
            ours, tensors, fast_mode=True, check_batched_grad=True, check_forward_ad=True
        )
        assert gradgradcheck(ours, tensors, fast_mode=True)


@pytest.mark.parametrize("layout", [torch.clone, channels_last])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_opcheck(rank, transposed, layout, device):
    x = layout(torch.randn(2, 4, *[5] * rank, device=device)).requires_grad_()
    w = torch.randn(4, 2, *[3] * rank, device=device, requires_grad=True)
    bias = torch.randn(4, device=device, requires_grad=True)
    geometry = ([2] * rank, [1] * rank, [1] * rank, transposed, [int(transposed)] * rank, 2)
    torch.library.opcheck(torch.ops.haloconv.convolution, (x, w, bias, *geometry))
    incoming = torch.randn_like(torch.convolution(x, w, bias, *geometry)).requires_grad_()
    for mask in ([True] * 3, [False, True, False]):
        torch.library.opcheck(
            torch.ops.haloconv.convolution_backward, (incoming, x, w, [4], *geometry, mask)
        )
