from itertools import product

import numpy as np
import pandas as pd
import pytest

from leaksim.errors import InputError
from leaksim.log_options import LogOptions
from leaksim.scenes.logs import read_tracks
from tests.scenes.logs.tracks import make_table, make_track, open_table

SIZE_COLUMNS = ["length", "width"]


def make_road_scene(ego_speed=10.0, curvature=1e-6, direction_deg=25.0, rate_hz=10):
    """Return 12 s of an ego, a lead, an oncoming and two parked vehicles on a circular road, with position noise."""
    times, direction = np.arange(12 * rate_hz + 1) / rate_hz, np.radians(direction_deg)
    rng = np.random.default_rng(0)
    tracks = []
    agents = [("ego", 0, 0, ego_speed), ("a", 25, 0, 11), ("b", 130, 3.5, -9), ("c", 30, -3, 0), ("d", 60, -3, 0)]
    for name, station, offset, speed in agents:
        angles = curvature * (station + speed * times)
        points = 1j * (1 / curvature - (1 / curvature - offset) * np.exp(1j * angles)) * np.exp(1j * direction)
        x, y = np.array([points.real, points.imag]) + rng.normal(0, 0.03, (2, len(times)))
        tracks.append(make_track(name, x, y, heading=direction + angles + np.pi * (speed < 0), times=times))
    return make_table(*tracks)


def transform_to_ego_frame(frame):
    ego = frame.query("track == 'ego'").set_index("time").loc[frame["time"]].reset_index()
    points = (frame["x"] - ego["x"] + 1j * (frame["y"] - ego["y"])).to_numpy() * np.exp(-1j * ego["heading"].to_numpy())
    return frame.assign(x=points.real, y=points.imag, heading=frame["heading"] - ego["heading"])


def swap_other_sizes(frame):
    frame.loc[frame["track"] != "ego", SIZE_COLUMNS] = [1.9, 4.5]
    return frame


def rename_tracks_every_frame(frame):
    return frame.assign(track=frame["track"].where(frame["track"] == "ego", frame.index.astype(str)))


def shuffle_tracks_every_frame(frame):
    rng, is_other = np.random.default_rng(0), frame["track"] != "ego"
    frame.loc[is_other, "track"] = frame[is_other].groupby("time")["track"].transform(rng.permutation)
    return frame


@pytest.fixture(scope="module")
def road_scenes():
    return [make_road_scene(*values) for values in product((0, 10), (1e-6, 0.01), (25, 90, 170, 290), (2, 10))]


@pytest.mark.parametrize(
    ("apply_fault", "angle_unit", "message"),
    [
        (lambda frame: frame.assign(**frame[["x", "y", *SIZE_COLUMNS]] / 0.3048), "rad", "feet"),
        (lambda frame: frame.assign(length=frame["width"] - 0.1, width=frame["length"]), "rad", "swapped"),
        (swap_other_sizes, "rad", "width columns appear to be swapped"),
        (lambda frame: frame.assign(heading=np.pi / 2 - frame["heading"]), "rad", "compass"),
        (lambda frame: frame.assign(heading=(90 - np.degrees(frame["heading"])) % 360), "deg", "compass"),
        (lambda frame: frame.assign(heading=(90 - np.degrees(frame["heading"])) % 360), "rad", "compass"),
        (lambda frame: frame.assign(y=-frame["y"]), "rad", "mirrored"),
        (rename_tracks_every_frame, "rad", "ids appear to change"),
        (shuffle_tracks_every_frame, "rad", "ids appear to change"),
    ],
)
def test_fault_is_named_on_every_road(road_scenes, apply_fault, angle_unit, message):
    for frame in road_scenes:
        with pytest.raises(InputError, match=message):
            read_tracks(apply_fault(frame.copy()), LogOptions(angle_unit=angle_unit))


def test_unwrapped_and_occasionally_flipped_headings_are_accepted(road_scenes):
    rng = np.random.default_rng(0)
    for frame in [*road_scenes, make_road_scene(direction_deg=0)]:
        flipped_headings = frame["heading"] + np.pi * (rng.random(len(frame)) < 0.05)
        for turn_count in (0, 7):
            assert len(read_tracks(frame.assign(heading=flipped_headings + 2 * np.pi * turn_count))) == len(frame)


@pytest.mark.parametrize(("curvature", "rate_hz"), list(product((1e-6, 0.01), (2, 10))))
def test_ego_relative_positions_are_rejected_only_if_the_ego_moves(curvature, rate_hz):
    assert len(read_tracks(transform_to_ego_frame(make_road_scene(0, curvature, rate_hz=rate_hz))))
    with pytest.raises(InputError, match="frame"):
        read_tracks(transform_to_ego_frame(make_road_scene(10, curvature, rate_hz=rate_hz)))


def test_moving_cones_and_distant_agents_indicate_a_relative_frame():
    with pytest.raises(InputError, match=r"static objects move.*frame"):
        read_tracks(make_table(make_track("ego"), make_track("c", 50, 3, -8, np.nan, category="cone")))
    with pytest.raises(InputError, match="one fixed frame"):
        read_tracks(make_table(make_track("ego", 5e5, speed=8), make_track("lead", 25)))


def test_trucks_wide_barriers_and_sideways_pedestrians_are_accepted():
    trucks = [make_track(name, 30 * index, speed=8, length=18.0, width=2.6) for index, name in enumerate(["ego", "a"])]
    barriers = [make_track(f"b{index}", 9 * index, 5, category="barrier", length=0.5, width=4.0) for index in range(4)]
    people = [make_track(f"p{index}", index, 8, 3, np.pi / 2, category="pedestrian") for index in range(4)]
    assert read_tracks(make_table(*trucks, *barriers, *people))["track"].nunique() == 10


def test_frame_index_is_rejected_by_speed_or_column_name():
    frame = make_road_scene()
    with pytest.raises(InputError, match="frame index"):
        read_tracks(frame.assign(time=(frame["time"] * 10).round()))
    frame = make_road_scene(rate_hz=2).assign(time=lambda frame: frame["time"] * 2)
    with pytest.raises(InputError, match="'Frame_id' appears to be a frame index"):
        open_table(frame.rename(columns={"time": "Frame_id"}), columns=["time=Frame_id"])
    assert any("frame index" in note for note in open_table(frame).notes)


def test_real_1_hz_logs_are_accepted():
    times = np.arange(80.0)
    for stations in (10 * times, 1.5 * times + 6 * np.sin(times / 4)):  # free flow, and congestion
        tracks = [make_track("ego", stations, times=times), make_track("lead", stations + 12, times=times)]
        assert len(read_tracks(pd.concat(tracks))) == 160
