import copy

import pytest
import torch
import torch.nn.functional as F
from support import assert_within_contract
from torch import nn

from haloconv.torch import accelerate, fusion_report


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()
    fusion_report()


def rewritten(graph, inputs):
    """Inductor's passes, without its code generation, which takes minutes for a model."""
    from torch._inductor.compile_fx import run_pre_grad_passes

    return run_pre_grad_passes(graph, inputs)


def assert_close(actual, expected):
    assert (actual - expected).norm() <= 2e-5 * expected.norm()


def compare(model, *inputs, method="forward", backend=rewritten):
    """Returns the report."""
    fused = accelerate(copy.deepcopy(model.eval()), fuse=True)
    with torch.no_grad():
        expected = getattr(copy.deepcopy(model).double(), method)(*(x.double() for x in inputs))
        actual = torch.compile(getattr(fused, method), backend=backend)(*inputs)
    expected, actual = (getattr(y, "sample", y) for y in (expected, actual))
    assert actual.stride() == expected.stride()
    assert_close(actual, expected)
    return fusion_report()


def perturbed(model):
    for tensor in model.state_dict().values():
        if tensor.is_floating_point() and tensor.squeeze().dim() == 1:
            tensor += torch.rand_like(tensor) / 2
    return model


class Block(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.first, self.second = nn.Conv2d(8, 8, 3, padding=1), nn.Conv2d(8, 8, 3)
        self.batch, self.group = nn.BatchNorm2d(8), nn.GroupNorm(2, 8)
        self.run = forward

    def forward(self, x):
        return self.run(self, x)


def block(forward, device):
    return perturbed(Block(forward)).to(device), torch.randn(2, 8, 10, 12, device=device)


def test_inductor_runs_a_fused_chain(device):
    def forward(self, x):
        y = self.batch(self.first(x))
        y += x
        y = F.silu(self.group(F.relu(y, inplace=True)))
        y = self.second(F.pad(F.interpolate(y, scale_factor=2), (1, 1, 2, 0), "replicate"))
        return F.leaky_relu(self.group(y), 0.3).view(2, -1)

    assert compare(*block(forward, device), backend="inductor") == [
        ("first", ("batch_norm", "add", "relu"), ()),
        ("second", ("group_norm", "silu", "upsample", "pad"), ()),
    ]


@pytest.mark.parametrize(
    "mutate",
    [
        lambda x: x.mul_(2),
        lambda x: x.__setitem__(0, 1),
        lambda x: F.elu(x, inplace=True),
        lambda x: F.relu(x[0], True),
        lambda x: x.__iadd__(1),
    ],
)
def test_no_read_moves_past_a_mutation(device, mutate):
    def forward(self, x):
        padded, early = F.pad(x, [1] * 4), self.first(x)
        mutate(x)
        return self.second(padded) * (early + x)

    assert compare(*block(forward, device)) == [
        ("first", (), ("add after",)),
        ("second", (), ("pad before",)),
    ]


@pytest.mark.parametrize(
    "prepare",
    [
        lambda x: F.pad(x, [1] * 4, value=3.0),
        lambda x: F.pad(x, [1, -1, 0, 0]),
        lambda x: F.pad(x, [1] * 4, "reflect"),
        lambda x: F.interpolate(x, scale_factor=2.05),
        lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
        lambda x: F.normalize(x, dim=2),
        lambda x: torch.cat([x, x], 3),
    ],
)
def test_what_only_looks_fusable_is_left_and_reported(device, prepare):
    ((_, fused, unfused),) = compare(*block(lambda self, x: self.first(prepare(x)), device))
    assert (len(fused), len(unfused)) == (0, 1)


def test_training_is_left_alone(device):
    model, x = block(lambda self, x: F.relu(self.first(x)), device)
    (expected,) = torch.autograd.grad(model(x).sum(), model.first.weight)
    y = torch.compile(accelerate(model, fuse=True), backend=rewritten)(x)
    assert_close(torch.autograd.grad(y.sum(), model.first.weight)[0], expected)
    assert fusion_report() == [("first", (), ("all: it needs a gradient",))]


@pytest.mark.parametrize("several", [False, True])
def test_earlier_passes_still_run(several):
    from torch._inductor import config

    graphs = []
    with config.patch(pre_grad_custom_pass=[graphs.append] * 2 if several else graphs.append):
        (layer,) = compare(*block(lambda self, x: F.relu(self.first(x)), "cpu"))
    assert (len(graphs), layer.fused) == (1 + several, ("relu",))


def test_a_block_between_graph_breaks_is_fused_at_every_width():
    class Broken(nn.Sequential):
        def forward(self, x):
            for layer in self:
                x = layer(x)
                torch._dynamo.graph_break()
            return x

    class Step(nn.Conv2d):
        def forward(self, x):
            return F.relu(super().forward(x))

    model = Broken(*(Step(width, width + 1, 1) for width in range(1, 13)))
    assert count(compare(model, torch.randn(1, 1, 4, 4)), "relu") == 12


def count(layers, *names):
    return sum(set(names) <= set(layer.fused) for layer in layers)


def test_the_wan_vae(device):
    diffusers = pytest.importorskip("diffusers")
    vae = diffusers.AutoencoderKLWan(
        8, z_dim=4, dim_mult=[1, 2], num_res_blocks=1, temperal_downsample=[True]
    )
    latents = torch.randn(1, 4, 3, 4, 6, device=device)
    layers = compare(perturbed(vae).to(device), latents, method="decode")
    assert count(layers, "rms_norm", "silu", "cache", "pad", "add") >= 6
    assert count(layers, "upsample") >= 2
    assert any(layer.module.endswith("conv_in") for layer in layers)
    assert not [layer for layer in layers if "[" in layer.module]


def test_a_norm_by_way_of_fp32_is_fused(device, tuned_dtype):
    def forward(self, x):
        return self.first(F.silu(F.normalize(x.float(), dim=1).to(x.dtype) * 3))

    model, x = block(forward, device)
    model, x = model.to(tuned_dtype), x.to(tuned_dtype)
    exact = F.silu(F.normalize(x.double(), dim=1) * 3)
    exact = copy.deepcopy(model.first).double()(exact)
    with torch.no_grad():
        assert_within_contract(
            torch.compile(accelerate(model, fuse=True), backend=rewritten)(x), exact
        )
    assert fusion_report() == [("first", ("rms_norm", "silu"), ())]


def test_the_hunyuan_vae(device):
    diffusers = pytest.importorskip("diffusers")
    vae = diffusers.AutoencoderKLHunyuanVideo(
        latent_channels=4, block_out_channels=(8, 8, 16, 16), layers_per_block=1, norm_num_groups=4
    )
    latents = torch.randn(1, 4, 3, 2, 3).to(device)
    layers = compare(perturbed(vae).to(device), latents, method="decode")
    assert count(layers, "group_norm", "silu", "pad") == 21
    assert count(layers, "upsample", "pad") == 3
    assert not [layer for layer in layers if "pad before" in layer.unfused]


def test_a_3d_unet(device):
    from unet import UNet

    x = torch.randn(2, 1, 8, 8, 16, device=device)
    layers = compare(perturbed(UNet((8, 16, 24))).to(device), x)
    assert count(layers, "join") == 2
    assert count(layers, "instance_norm", "leaky_relu") == 8
    assert not [layer for layer in layers if layer.unfused]
