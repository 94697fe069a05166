import numpy as np
import pandas as pd
import pytest

from leaksim.errors import InputError
from leaksim.scenes.logs import segmentation
from tests.scenes.logs.raw_scenes import split_tracks
from tests.scenes.logs.tracks import (
    KEY_FRAME_TIMES_S,
    compute_logged_poses,
    make_table,
    make_table_with_ego,
    make_track,
    open_table,
    replay_first_scene,
)


def test_gaps_up_to_two_seconds_are_interpolated_and_masked():
    times = KEY_FRAME_TIMES_S[~np.isin(KEY_FRAME_TIMES_S, [1, 1.5, 2, 5, 5.5, 6, 6.5])]
    scene, poses = replay_first_scene(
        make_table_with_ego(make_track("a", 20, speed=8, times=times), make_track("b", 9, 4))
    )
    assert scene.tracks[0].tolist() == ["ego", "a", "b", "a"]
    assert scene.agent_params[0, [1, 3]][["first_tick", "last_tick"]].tolist() == [(0, 45), (70, 100)]
    assert (np.flatnonzero(scene.is_interpolated[0]) - scene.agent_params["tick_origin"][0, 1]).tolist() == [
        *range(6, 25)
    ]
    assert poses[1, 15, 0] == pytest.approx(32)


def test_lower_sample_rate_of_other_vehicles_is_not_a_gap():
    scene, _ = replay_first_scene(
        make_table(make_track("ego", speed=8, times=np.arange(1001) / 100), make_track("a", 20, speed=8))
    )
    assert not scene.is_interpolated.any()


def test_long_gap_in_ego_track_splits_scene():
    times = np.r_[np.arange(13) * 0.5, 9.25 + np.arange(13) * 0.5, 20, 20.5]
    frame = make_table(make_track("ego", speed=8, times=times), make_track("a", 20, speed=8, times=np.arange(45) * 0.5))
    log = open_table(frame)
    assert log.names("val") == ["s~1", "s~2"]
    assert "split" in log.notes[0]
    assert log.notes[1].endswith("1 (s (0.5 s))")
    poses, is_valid = compute_logged_poses(log.build(["s~2"]), np.array([0, 60]))
    assert is_valid.all()
    np.testing.assert_allclose(poses[:, :, 0], [[74, 122], [94, 142]])
    two_scene_table = pd.concat([frame, make_table(scene="t")]).assign(split="train")
    assert open_table(two_scene_table, scenes=["s~1"]).names("train") == ["t"]


def test_single_row_track_lasts_one_tick_or_is_excluded():
    frame = make_table_with_ego(make_track("on", 50, 4, times=[2.0]), make_track("between", 50, 9, times=[2.04]))
    scene, _ = replay_first_scene(frame)
    assert scene.tracks[0].tolist() == ["ego", "on"]
    assert scene.agent_params[0, 1][["first_tick", "last_tick", "speed"]].tolist() == (20, 20, 0)
    assert open_table(frame).notes[0].endswith("replayed tick: 1")


def test_nominal_clock_measures_gaps_on_nominal_times_and_motion_on_logged_times():
    times = KEY_FRAME_TIMES_S + 0.15 * (KEY_FRAME_TIMES_S == 5)
    ego, other = (
        make_track("ego", speed=20, times=times),
        make_track("a", 20, speed=20, times=np.delete(times, [7, 8, 9])),
    )
    (clip,), notes = split_tracks(ego, other, clock="nominal")
    assert (clip.track_names, notes) == (("ego", "a"), "gaps of up to 2 s interpolated: 1")


def test_nominal_clock_removes_timestamp_jitter():
    jittered = make_table()
    jittered["time"] += np.tile(np.r_[0, np.random.default_rng(0).uniform(-0.05, 0.05, 20)], 3)
    assert (
        open_table(jittered, clock="nominal").identity
        == open_table(make_table()).identity
        != open_table(jittered).identity
    )
    with pytest.raises(InputError, match="--clock nominal requires key frames"):
        open_table(make_track("ego", speed=8, times=np.arange(100) / 10), clock="nominal")


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (make_track("ego", times=KEY_FRAME_TIMES_S[:10]), {}, "no scene in which the ego is logged for 5 s"),
        (make_track("ego", times=[0]), {}, "no scene in which"),
        (make_track("ego", times=np.arange(3700)), {}, "3,699 s; the limits"),
    ],
)
def test_scene_outside_size_limits_is_rejected(csv_opener, frame, options, message):
    with pytest.raises(InputError, match=message):
        csv_opener(frame, options)


def test_clip_limits_count_each_agent_for_its_lifetime(monkeypatch):
    tracks = [make_track("ego", speed=8), *(make_track(str(i), 9 * i, 5, times=[i, i + 0.5, i + 1]) for i in range(9))]
    monkeypatch.setattr(segmentation, "MAX_CLIP_STATE_COUNT", 101 + 9 * 11)
    assert len(split_tracks(*tracks)[0][0].track_names) == 10
    for name, limit in (("MAX_CLIP_STATE_COUNT", 199), ("MAX_CLIP_AGENT_COUNT", 9)):
        with monkeypatch.context() as patch, pytest.raises(InputError, match="10 agents, present for 20 s in total"):
            patch.setattr(segmentation, name, limit)
            split_tracks(*tracks)
