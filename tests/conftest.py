import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

os.environ.setdefault("NUMBA_ENABLE_CUDASIM", "1")  # `make test-gpu` sets it to 0

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def validating():
    """`torch.compile` turns the validation of distributions off for the whole process."""
    torch.distributions.Distribution.set_default_validate_args(True)


@pytest.fixture
def mappable(validating):
    """PyTorch 2.6 cannot validate a distribution under `vmap`."""
    torch.distributions.Distribution.set_default_validate_args(torch.__version__ >= "2.7")


@pytest.fixture
def data():
    """The folder of public data."""
    if not os.environ.get("SUCHTHAT_DATA"):
        pytest.skip("set SUCHTHAT_DATA to the folder of public data")
    return Path(os.environ["SUCHTHAT_DATA"])
