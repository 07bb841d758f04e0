import copy

import pytest
import torch
from support import assert_within_contract, channels_last, without_aten
from torch import nn

import haloconv.torch

LAYERS = {
    "dense": lambda: nn.Conv2d(32, 48, 3, padding=1),
    "strided": lambda: nn.Conv2d(32, 48, 3, stride=2, padding=1),
    "pointwise": lambda: nn.Conv2d(32, 64, 1),
    "thin": lambda: nn.Conv2d(3, 32, 7, stride=2, padding=3),
    "patches": lambda: nn.Conv2d(3, 64, 8, stride=8),
    "grouped": lambda: nn.Conv2d(32, 32, 3, padding=1, groups=8),
    "depthwise": lambda: nn.Conv2d(32, 32, 7, padding=3, groups=32),
    "transposed": lambda: nn.ConvTranspose2d(128, 64, 2, stride=2),
}


def gradients(layer, x, incoming):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(layer(x), (x, layer.weight, layer.bias), incoming)


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_every_family_trains_without_pytorchs_kernels(cuda, name, last):
    layer = LAYERS[name]().to(cuda, torch.bfloat16)
    exact = copy.deepcopy(layer).double()
    x = torch.randn(4, layer.in_channels, 40, 48, device=cuda, dtype=torch.bfloat16)
    incoming = torch.randn_like(exact(x.double()), dtype=torch.bfloat16)
    expected = gradients(exact, x.double(), incoming.double())
    if last:
        layer.to(memory_format=torch.channels_last)
        x, incoming = channels_last(x), channels_last(incoming)
    haloconv.torch.accelerate(layer)

    ours = without_aten(lambda: gradients(layer, x, incoming))
    for actual, again, wanted in zip(ours, gradients(layer, x, incoming), expected, strict=True):
        assert_within_contract(actual, wanted)
        assert torch.equal(actual, again)


def test_a_gradient_scaler_sees_an_overflow_and_recovers(cuda):
    names = ("thin", "grouped", "depthwise", "dense")
    model = haloconv.torch.accelerate(nn.Sequential(*(LAYERS[name]() for name in names)).to(cuda))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    scaler = torch.amp.GradScaler(init_scale=2.0**40, backoff_factor=2.0**-32)
    x = torch.randn(4, 3, 64, 64, device=cuda)

    def step_changes_weights():
        before = model[0].weight.detach().clone()
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.float16):
            loss = model(x).float().square().mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        return not torch.equal(model[0].weight, before)

    assert not step_changes_weights()
    assert not any(layer.weight.grad.isfinite().any() for layer in model)
    assert step_changes_weights()
    assert scaler.get_scale() == 2.0**8
