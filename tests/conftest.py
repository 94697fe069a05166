import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("leaksim", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("leaksim")


@pytest.fixture(scope="session")
def data_directory():
    """The directory of real driving data, whose licences keep it out of the repository."""
    directory = Path(os.environ.get("LEAKSIM_TEST_DATA", ""))
    if not (directory / "nuscenes_tracks.csv.gz").exists():
        pytest.skip("LEAKSIM_TEST_DATA does not name a directory of real driving data")
    return directory.resolve()
