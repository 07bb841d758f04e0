import copy
import pickle

import pytest
import torch
from support import assert_within_contract, channels_last
from torch import nn
from torch.nn.utils import parametrize

from haloconv.torch import accelerate, report


class Doubling(nn.ConvTranspose2d):
    def forward(self, x):
        return 2 * super().forward(x)


def make_model(device, dtype):
    model = nn.Sequential(
        nn.Conv2d(16, 16, 3, padding=1, padding_mode="reflect"),
        nn.ConvTranspose2d(16, 16, 3, stride=2, output_padding=1),
        Doubling(16, 16, 2),
        nn.Conv2d(16, 16, 2, padding="same", bias=False),
    )
    return model.to(device, dtype), channels_last(
        torch.randn(2, 16, 9, 9, device=device, dtype=dtype)
    )


def assert_ran_on_haloconv(model, times=1):
    calls = report(model)
    assert calls
    for counts in calls.values():
        assert "pytorch" not in counts
        assert sum(counts.values()) == times


def test_a_converted_model_behaves_as_before(device, tuned_dtype):
    model, x = make_model(device, tuned_dtype)
    exact = copy.deepcopy(model).double()
    parameters, hooked = list(model.parameters()), []
    model[1].register_forward_hook(lambda *_: hooked.append(True))
    assert accelerate(accelerate(model)) is model
    assert all(a is b for a, b in zip(parameters, model.parameters(), strict=True))
    assert model.state_dict().keys() == exact.state_dict().keys()
    assert isinstance(model[2], Doubling)
    assert repr(model) == repr(exact)

    y, wanted = model(x), exact(x.double())
    assert_within_contract(y, wanted, slack=4)
    assert hooked == [True]
    assert_ran_on_haloconv(model)
    y.square().sum().backward()
    wanted.square().sum().backward()
    for ours, theirs in zip(parameters, exact.parameters(), strict=True):
        assert_within_contract(ours.grad, theirs.grad, slack=8)
    assert model[1](x, output_size=(19, 20)).shape == (2, 16, 19, 20)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copies_stay_converted(clone):
    model, x = make_model("cpu", torch.float32)
    with torch.no_grad():
        y = accelerate(model, freeze=True)(x)
        other = clone(model)
        assert torch.equal(other(x), y)
    assert_ran_on_haloconv(other)


def test_parametrizations_before_and_after():
    early, late = nn.Conv1d(4, 4, 3), nn.ConvTranspose1d(4, 4, 3)
    parametrize.register_parametrization(early, "weight", nn.Tanh())
    untouched, x = copy.deepcopy(early), torch.randn(1, 4, 9)
    model = accelerate(nn.Sequential(early, late))
    parametrize.register_parametrization(late, "weight", nn.Tanh())
    torch.testing.assert_close(early(x), untouched(x))
    assert not report(untouched)
    y = copy.deepcopy(model)(x)
    for module in model:
        parametrize.remove_parametrizations(module, "weight")
    restored = pickle.loads(pickle.dumps(model))
    torch.testing.assert_close(restored(x), y)
    assert_ran_on_haloconv(restored)


def test_lazy_modules():
    model = accelerate(nn.LazyConv2d(4, 3))
    for _ in range(2):
        model(torch.randn(1, 2, 5, 5))
    assert_ran_on_haloconv(model, times=2)


def test_a_causal_convolution_of_diffusers(device, tuned_dtype):
    wan = pytest.importorskip("diffusers.models.autoencoders.autoencoder_kl_wan")
    layer = wan.WanCausalConv3d(16, 16, 3, padding=1).to(device, tuned_dtype)
    x = channels_last(torch.randn(1, 16, 3, 8, 8, device=device, dtype=tuned_dtype))
    wanted = copy.deepcopy(layer).double()(x.double())
    assert_within_contract(accelerate(layer)(x), wanted)
    assert_ran_on_haloconv(layer)


def test_each_call_goes_where_it_is_fastest():
    layer, x = accelerate(nn.Conv2d(4, 16, 3)), torch.randn(1, 4, 5, 5)
    layer(x)
    with torch.autocast("cpu"):
        assert layer(x).dtype == torch.bfloat16
    layer.double()(x.double())
    layer.to("meta")(x.double().to("meta"))
    assert report(layer) == {"": {"cpu_direct": 1, "pytorch": 3}}


def test_frozen_modules_repack(device, tuned_dtype):
    layer = accelerate(nn.Conv2d(16, 16, 1, bias=False).to(device, tuned_dtype), freeze=True)
    x = channels_last(torch.ones(1, 16, 4, 4, device=device, dtype=tuned_dtype))
    with torch.no_grad():
        layer.weight.fill_(1)
        assert (layer(x) == 16).all()
        layer.weight.data.fill_(9)
        assert (layer(x[:, :, 1:]) == 16).all(), "the weights should have been packed once"
        layer.weight.fill_(2)
        assert (layer(x) == 32).all()
        layer.load_state_dict({"weight": torch.full((16, 16, 1, 1), 3.0)})
        assert (layer(x) == 48).all()
        layer.weight.data.fill_(4)
        assert (layer.double().to(tuned_dtype)(x) == 64).all()
        layer.weight = nn.Parameter(torch.full_like(layer.weight, 5))
        assert (layer(x) == 80).all()


def test_a_converted_model_compiles_whole(device, tuned_dtype):
    model, x = make_model(device, tuned_dtype)
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph.code)
        return torch._inductor.compile(graph, inputs)

    y = torch.compile(accelerate(model), fullgraph=True, backend=backend)(x)
    assert graphs[0].count("torch.ops.haloconv") == 4
    compiled = torch.autograd.grad(y.square().sum(), model[0].weight)[0]
    assert_within_contract(y, model(x))
    assert_within_contract(
        compiled, torch.autograd.grad(model(x).square().sum(), model[0].weight)[0], slack=2
    )
