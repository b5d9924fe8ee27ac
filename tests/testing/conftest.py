import pytest
import torch


@pytest.fixture
def here(device):
    """These tests run on the device of the test's own process."""
    if (device == "cuda") != torch.cuda.is_available():
        pytest.skip("this process has a GPU")
    return device
