import numpy as np
import pytest

from tests.scenes.logs.raw_scenes import get_agent_rows, make_times, split_tracks
from tests.scenes.logs.tracks import make_track

TIMES = make_times()
EGO = make_track("ego", speed=10, times=TIMES, z=30.0)


def make_crossing_track(name, x, z, times=TIMES):
    return make_track(name, x, 15 * (times - 6), heading=np.pi / 2, times=times, z=z)


@pytest.mark.parametrize("z", [35.0, 24.0, np.where(np.arange(121) % 4, 36.0, np.nan)])
def test_traffic_on_another_level_is_excluded(z):
    (clip,), notes = split_tracks(EGO, make_crossing_track("other", 60, z), make_crossing_track("same", 90, 30.0))
    assert clip.track_names == ("ego", "same")
    assert "another level than the ego: 1 (other in s" in notes


def test_traffic_on_a_bridge_is_excluded_before_it_reaches_the_route():
    (clip,), _ = split_tracks(EGO, make_crossing_track("other", 60, 36.0, TIMES[TIMES < 5]))
    assert clip.track_names == ("ego",)


@pytest.mark.parametrize("z", [np.nan, 32.2, 30.0 + 9 * (TIMES == 6), 30 + 0.28 * 15 * (TIMES - 6)])
def test_unknown_height_box_centre_outlier_and_steep_cross_street_are_kept(z):
    (clip,), _ = split_tracks(EGO, make_crossing_track("a", 90, z))
    assert len(get_agent_rows(clip, 1)) == len(TIMES)


def test_vehicles_beyond_the_path_on_a_steep_hill_are_kept():
    tracks = [("ego", 0, 10), ("lead", 28, 10), ("parked", 145, 0), ("behind", -20, 0)]
    (clip,), _ = split_tracks(*(make_track(n, x, speed=v, times=TIMES, z=0.3 * (x + v * TIMES)) for n, x, v in tracks))
    assert len(clip.rows) == 4 * len(TIMES)


def test_track_is_not_interpolated_across_its_part_on_another_level():
    (clip,), _ = split_tracks(EGO, make_crossing_track("a", 60, np.where(np.abs(TIMES - 6) < 0.5, 35.0, 32.0)))
    assert clip.track_names == ("ego", "a", "a")
    assert (clip.last_rows[1, 0], clip.first_rows[2, 0]) == (5.5, 6.5)


def test_helical_ramp_compares_with_the_pass_that_is_nearest_in_time():
    def make_helix_track(name, lead_s, z_offset_m):
        times = make_times(40)
        angle = 2 * np.pi * (times + lead_s) / 20
        x, y, z = 20 * np.sin(angle), -20 * np.cos(angle), 6 * angle / (2 * np.pi) + z_offset_m
        return make_track(name, x, y, heading=angle, times=times, z=z)

    tracks = make_helix_track("ego", 0, 0), make_helix_track("lead", 2, 0), make_helix_track("below", 0.2, -6)
    (clip,), notes = split_tracks(*tracks)
    assert clip.track_names == ("ego", "lead") and len(clip.rows) == 2 * 401
    assert "another level than the ego: 1 (below" in notes
