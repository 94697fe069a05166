import numpy as np
import pandas as pd
import pytest

from leaksim.errors import InputError
from leaksim.log_options import LogOptions
from leaksim.portable.enums import AgentType
from leaksim.scenes.logs import interaction, open_log

LOCATION = "DR_XYZ_Intersection_AB"


def write_track_file(path, track_offsets, category="car", speed=8.0, frame_count=100):
    frame_ids = np.arange(1, frame_count + 1)
    columns = {"frame_id": frame_ids, "timestamp_ms": 100 * frame_ids, "agent_type": category}
    box_columns = {"psi_rad": 0.0, "length": 4.5, "width": 1.8} if category != "pedestrian/bicycle" else {}
    pd.concat(
        pd.DataFrame(
            {"track_id": name}
            | columns
            | {"x": 1000 + offset_m + speed * frame_ids / 10, "y": 990.0 + speed, "vx": speed, "vy": 0.0}
            | box_columns
        )
        for name, offset_m in track_offsets.items()
    ).to_csv(path, index=False)


@pytest.fixture
def location_directory(tmp_path):
    directory = tmp_path / "recorded_trackfiles" / LOCATION
    directory.mkdir(parents=True)
    for number in ("000", "001"):
        write_track_file(directory / f"vehicle_tracks_{number}.csv", {1: 0, 2: 20})
    write_track_file(directory / "pedestrian_tracks_000.csv", {"P1": 30}, "pedestrian/bicycle", speed=1.0)
    write_track_file(directory / "pedestrian_tracks_001.csv", {"P1": 30}, "pedestrian/bicycle", frame_count=0)
    return directory


def test_every_level_of_the_data_set_finds_its_recordings(location_directory):
    vehicle_paths = sorted(location_directory.glob("vehicle*"))
    for path in (location_directory, *location_directory.parents[:2]):
        assert interaction.find_inputs(path) == vehicle_paths
    assert interaction.find_inputs(location_directory / "pedestrian_tracks_001.csv") == vehicle_paths[1:]


def test_pedestrian_file_joins_its_recording(location_directory):
    (batch,) = interaction.read_inputs(interaction.find_inputs(location_directory), "the log", LogOptions())
    pedestrians = batch.table[batch.table["agent_type"] == AgentType.PEDESTRIAN]
    assert pedestrians.groupby("scene")["time"].max().to_dict() == {"AB_000@0s#1": 10.0, "AB_000@0s#2": 10.0}
    assert set(batch.table["location"]) == {LOCATION}


def test_map_is_found_above_the_file(location_directory, tmp_path):
    path = location_directory / "vehicle_tracks_001.csv"
    assert f"maps/{LOCATION}.osm" in open_log(path).notes[0]
    (tmp_path / "maps").mkdir()
    (tmp_path / "maps" / f"{LOCATION}.osm").write_text("<osm/>")
    log = open_log(path)
    assert log.names("val") == ["AB_001@0s#1", "AB_001@0s#2"]
    assert log.get_map("AB_001@0s#2").lanes == ()
    assert log.build(["AB_001@0s#2"]).tracks.tolist() == [["ego", "1"]]


def test_renamed_file_is_recognized_by_its_header(location_directory, tmp_path):
    path = (location_directory / "vehicle_tracks_000.csv").rename(tmp_path / "monday.csv")
    assert open_log(path).names("val") == ["monday@0s#1", "monday@0s#2"]
    with pytest.raises(InputError, match="pedestrians, which cannot be egos"):
        open_log(location_directory / "pedestrian_tracks_000.csv")


def test_unknown_category_is_rejected(tmp_path):
    write_track_file(tmp_path / "vehicle_tracks_000.csv", {1: 0}, "hovercraft")
    with pytest.raises(InputError, match="line 2: agent_type is 'hovercraft'"):
        open_log(tmp_path)
