import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def data():
    """The folder of public data."""
    if not os.environ.get("SUCHTHAT_DATA"):
        pytest.skip("set SUCHTHAT_DATA to the folder of public data")
    return Path(os.environ["SUCHTHAT_DATA"])
