"""Calls past the limits, in a process with little memory and little processor time."""

import subprocess
import sys

import pytest
import torch

import haloconv

PROGRAM = """
import resource

import numpy as np

import haloconv

def ones(*shape):
    return np.broadcast_to(np.float32(1), shape)

with open("/proc/self/statm") as sizes:
    cap = int(sizes.read().split()[0]) * resource.getpagesize() + (1 << 30)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
try:
    haloconv.{call}
except (ValueError, MemoryError) as error:
    print(error)
print(haloconv.conv(ones(1, 2, 3), ones(1, 2, 3), threads=1).item())
"""


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("conv(ones(*[1] * 9), ones(*[1] * 9))", "dimensions"),
        ("conv(ones(1, 1, 2**31), ones(1, 1, 1))", "size must be at most"),
        ("conv(ones(2**20, 2**20, 2**20), ones(1, 2**20, 1))", "2^48"),
        ("conv(ones(2**20, 2**20, 1), ones(2**20, 2**20, 1))", "2^56"),
        ("conv(ones(1, 1, 4), ones(1, 1, 1), padding=2**62)", "padding must be at most"),
        ("conv(ones(1, 1, 4), ones(1, 1, 1), stride=2**64)", "stride"),
        ("conv_transpose(ones(1, 1, 4, 4), ones(1, 1, 1, 1), stride=2**11)", "strides"),
        ("conv(ones(1, 1, 2**15, 2**15), ones(4, 1, 1, 1))", "Unable to allocate"),
        ("conv(ones(1, 8, 9), ones(8, 8, 3), workspace_limit=1)", "it needs at least"),
        ("load_plan('/dev/zero')", "larger than the limit"),
        ("load_tuning('/dev/zero')", "larger than the limit"),
    ],
)
def test_the_refusal_is_clear_and_the_process_goes_on(call, message):
    command = [sys.executable, "-c", PROGRAM.format(call=call)]
    *refusal, result = subprocess.check_output(command, text=True).splitlines()
    assert message in "\n".join(refusal)
    assert result == "6.0"


def test_tensors_on_different_devices_are_refused(cuda):
    with pytest.raises(ValueError, match="weight is on"):
        haloconv.conv(torch.ones(1, 2, 3, device=cuda), torch.ones(1, 2, 3))
