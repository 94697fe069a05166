import numpy as np
import pytest

from leaksim.portable.enums import AgentType
from tests.scenes.logs.raw_scenes import get_agent_rows, make_times, split_tracks
from tests.scenes.logs.tracks import make_track

TIMES = make_times()
EGO = make_track("ego", speed=8, times=TIMES)


@pytest.mark.parametrize("slot", [0, 1])
@pytest.mark.parametrize("row", [0, 1, 9, -2, -1])
@pytest.mark.parametrize(("rate_hz", "column", "error_m"), [(2, "x", -3), (2, "y", 3), (10, "x", 1.5), (10, "y", 30)])
def test_position_outlier_is_dropped_and_masked(slot, row, rate_hz, column, error_m):
    times = make_times(rate_hz=rate_hz)
    tracks = [make_track("ego", speed=8, times=times), make_track("lead", 25, speed=8, times=times)]
    expected_rows = np.delete(tracks[slot][["x", "y"]].to_numpy(), row, axis=0)
    tracks[slot].loc[row % len(times), column] += error_m
    (clip,), notes = split_tracks(*tracks)
    assert clip.track_names == ("ego", "lead")
    np.testing.assert_allclose(get_agent_rows(clip, slot)[:, 1:3], expected_rows)
    assert clip.follows_gap.sum() == (row not in (0, -1))
    assert "position outliers dropped: 1 " in notes


@pytest.mark.parametrize("rate_hz", [2, 10, 25])
def test_noisy_hard_maneuvers_are_unchanged(rate_hz):
    rng, times = np.random.default_rng(rate_hz), make_times(rate_hz=rate_hz)
    tracks = [make_track("ego", speed=8, times=times)]
    for index in range(40):
        speed, brake_time_s = rng.uniform(5, 45), rng.uniform(0, 12)
        braking_s = np.clip(times - brake_time_s, 0, speed / 7)
        x = speed * (np.minimum(times, brake_time_s) + braking_s) - 3.5 * braking_s**2
        noise = rng.normal(0, 0.06, (2, len(times)))
        tracks.append(make_track(f"v{index}", x + noise[0], 10 + 4 * index + noise[1], times=times))
    (clip,), notes = split_tracks(*tracks)
    assert (len(clip.track_names), len(clip.rows), notes) == (41, 41 * len(times), "")


def test_run_of_outliers_that_returns_is_one_gap():
    (clip,), notes = split_tracks(EGO, make_track("a", 25, 30.0 * np.isin(TIMES, [5, 5.1, 5.2]), speed=8, times=TIMES))
    assert clip.track_names == ("ego", "a")
    assert not clip.rows[:, 2].any() and clip.follows_gap.sum() == 1
    assert "position outliers dropped: 3" in notes


@pytest.mark.parametrize(("rate_hz", "jump_m", "gap_s"), [(10, 5, 0), (2, 20, 0), (10, 60, 1.5)])
def test_reused_id_starts_another_agent_with_its_own_heading(rate_hz, jump_m, gap_s):
    times = make_times(rate_hz=rate_hz)
    first = make_track("a", 20, 4, speed=8, times=times[times < 4])
    second = make_track("a", 84, 4 - jump_m, speed=-8, heading=np.pi, times=times[times >= 4 + gap_s])
    (clip,), notes = split_tracks(EGO, first, second)
    assert clip.track_names == ("ego", "a", "a")
    np.testing.assert_allclose(clip.first_rows[1:, [0, 3]], [[0, 0], [4 + gap_s, np.pi]])
    assert "reused: 1 (a in s" in notes and "flipped" not in notes


@pytest.mark.parametrize(("column", "values"), [("length", (4.0, 12.0)), ("agent_type", (0, AgentType.PEDESTRIAN))])
def test_persistent_change_of_size_or_type_starts_another_agent_but_flicker_does_not(column, values):
    def split_with_change(is_changed):
        return split_tracks(EGO, make_track("a", 30, 5, times=TIMES, **{column: np.where(is_changed, *values[::-1])}))

    assert split_with_change(TIMES >= 6)[0][0].track_names == ("ego", "a", "a")
    (clip,), _ = split_with_change(np.isin(TIMES, [0, 6]))
    assert (clip.track_names, clip.agent_types[1], clip.first_rows[1, 4]) == (("ego", "a"), AgentType.VEHICLE, 4.0)


@pytest.mark.parametrize(("jump_m", "expected_names"), [(4, ["s"]), (50, ["s~1", "s~2"])])
def test_only_a_long_jump_of_the_ego_splits_the_scene(jump_m, expected_names):
    clips, _ = split_tracks(make_track("ego", jump_m * (TIMES > 6), speed=8, times=TIMES))
    assert [clip.name for clip in clips] == expected_names
