import pandas as pd
import pytest

from leaksim.log_options import LogOptions
from leaksim.scenes import open_source
from leaksim.scenes.logs import write_track_table
from tests.scenes.logs.tracks import make_table, make_track


@pytest.fixture(scope="module")
def four_scene_table():
    """Train scenes a and b, and val scenes c and d. Only c is outside Boston, and only d has no lead."""
    return pd.concat(
        [
            make_table(scene="a", split="train", location="boston"),
            make_table(scene="b", split="Train", location="boston"),
            make_table(scene="c", split="val", location="singapore-onenorth"),
            make_track("ego", speed=8).assign(scene="d", split="val", location="boston"),
        ]
    )


@pytest.fixture
def csv_opener(tmp_path):
    """A function that writes a track table to a CSV file and opens it with a dict of options."""

    def open_as_csv(frame, options):
        write_track_table(frame, tmp_path / "t.csv")
        return open_source(data=tmp_path / "t.csv", options=LogOptions(**options))

    return open_as_csv
