import pytest
import torch


def pytest_addoption(parser):
    parser.addoption("--large", action="store_true", help="tensors past 2^31 elements on the CPU")


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    return request.param


@pytest.fixture
def cuda():
    if not torch.cuda.is_available():
        pytest.skip("no GPU")
    return "cuda"


@pytest.fixture
def tuned_dtype(device):
    return torch.bfloat16 if device == "cuda" else torch.float32


@pytest.fixture(autouse=True)
def _repeatable():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _strict_fp32():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield
