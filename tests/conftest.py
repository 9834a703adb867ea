import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The directory of public measurements, which are not part of the project."""
    if "FIRSTPATH_DATA" not in os.environ:
        pytest.skip("FIRSTPATH_DATA does not name a directory of real measurements")
    return Path(os.environ["FIRSTPATH_DATA"])
