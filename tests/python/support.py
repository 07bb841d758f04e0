import torch
from torch.profiler import ProfilerActivity, profile

TOLERANCES = {torch.float64: 1e-13, torch.float32: 5e-6, torch.float16: 5e-4, torch.bfloat16: 4e-3}


def assert_within_contract(actual, exact, slack=1):
    assert actual.shape == exact.shape
    error = (actual.double() - exact.double()).norm()
    assert error <= slack * TOLERANCES[actual.dtype] * exact.double().norm()


def without_aten(call):
    """Returns call(), which must not have fallen back to PyTorch's convolution."""
    with profile(activities=[ProfilerActivity.CPU], acc_events=True) as trace:
        result = call()
    assert not [event.name for event in trace.events() if event.name.startswith("aten::conv")]
    return result


def channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)
