import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of public recordings, bags, photographs and buildings (docs/benchmarks.md)."""
    if "EPIVOT_DATA" not in os.environ:
        pytest.skip("set EPIVOT_DATA to a folder of the public data sets")
    return Path(os.environ["EPIVOT_DATA"]).resolve(strict=True)
