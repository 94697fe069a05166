import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from leaksim.geometry import frenet_to_cartesian, wrap_angle
from leaksim.scenes.batch import Behavior
from tests.scenes.logs.tracks import (
    KEY_FRAME_TIMES_S,
    make_table,
    make_table_with_ego,
    make_track,
    open_table,
    replay_first_scene,
)


def test_resampled_scene_matches_analytic_values():
    scene, poses = replay_first_scene(
        make_table_with_ego(make_track("a", 30, 3, -2, np.pi, [1.04, 1.5, 2.17]), make_track("b", 9, -4))
    )
    ego, agent_b, agent_a = scene.agent_params[0]
    assert scene.tracks[0].tolist() == ["ego", "b", "a"]
    assert (ego["first_tick"], ego["last_tick"], ego["priority"], agent_a["first_tick"], agent_a["last_tick"]) == (
        0,
        100,
        1,
        11,
        21,
    )
    assert (scene.agent_params["behavior"] == Behavior.REPLAY).all()
    np.testing.assert_allclose(
        [ego["speed"], ego["desired_speed"], agent_a["speed"], agent_a["station"]], [8, 8, 2, 0.12]
    )
    np.testing.assert_allclose(poses[0, :, 0], np.arange(101) * 0.8, atol=1e-9)
    np.testing.assert_allclose(poses[2, 20], [26, 3, np.pi])
    assert agent_b["speed"] < 1e-4


@settings(max_examples=25)
@given(seed=st.integers(0, 2**32 - 1), origin=st.sampled_from([0.0, 4e6]))
def test_poses_match_linear_interpolation(seed, origin):
    rng = np.random.default_rng(seed)
    times = np.round(rng.uniform(-2, 1) + np.cumsum(rng.uniform(0.05, 1.9, 14)), 3)
    velocities = rng.uniform(-0.15, 0.15, (2, 14)) * rng.integers(0, 2, 14)  # too slow for any row to be an outlier
    x, y = origin + np.cumsum(velocities * np.diff(times, prepend=times[0]), axis=1)
    heading = np.cumsum(rng.uniform(-0.5, 0.5, 14)) + 3
    agent_track = make_track("a", x, y, heading=wrap_angle(heading), times=times).assign(heading=wrap_angle(heading))
    scene, poses = replay_first_scene(make_table(make_track("ego", origin, origin, 40), agent_track))
    first_tick, last_tick = scene.agent_params[0, 1][["first_tick", "last_tick"]]
    tick_times = np.arange(101) / 10
    assert np.flatnonzero((times[0] <= tick_times) & (tick_times <= times[-1]))[[0, -1]].tolist() == [
        first_tick,
        last_tick,
    ]
    expected = np.stack([np.interp(tick_times, times, column) for column in (x, y, heading)], axis=1)
    np.testing.assert_allclose(wrap_angle(poses[1] - expected)[first_tick : last_tick + 1], 0, atol=1e-6)


def test_future_rows_do_not_change_past_poses():
    frame = make_table_with_ego(make_track("b", 20, speed=8), make_track("a", 9, 4, times=KEY_FRAME_TIMES_S[4:]))
    modified_frame = frame.copy()
    modified_frame.loc[modified_frame["time"] > 5, ["x", "length"]] += 0.7
    modified_frame = modified_frame[(modified_frame["track"] != "b") | (modified_frame["time"] < 7)]
    (scene, poses), (modified_scene, modified_poses) = replay_first_scene(frame), replay_first_scene(modified_frame)
    np.testing.assert_allclose(poses[:, :51], modified_poses[:, :51], atol=1e-9)
    assert scene.tracks.tolist() == modified_scene.tracks.tolist()
    assert (scene.agent_params["length"] == modified_scene.agent_params["length"]).all()


def test_stationary_ego_has_straight_route_along_heading():
    jitter = np.random.default_rng(0).normal(0, 0.03, (2, 21))
    scene, _ = replay_first_scene(make_track("ego", *jitter, heading=np.pi / 2))
    assert scene.tracks.shape == (1, 1)
    assert (np.diff(scene.tick_values[0]) >= 0).all()
    assert scene.tick_values.max() < 0.2
    np.testing.assert_allclose(
        frenet_to_cartesian(scene.get_routes(), np.array([[300.0]]))[0, 0], [0, 300, np.pi / 2], atol=0.1
    )


def test_reversing_ego_is_replayed_as_stationary_with_note():
    frame = make_track("ego", np.r_[np.arange(8) * 4.0, 27, 26, 25, 26, 27, 28 + np.arange(8) * 4.0])
    scene, _ = replay_first_scene(frame)
    np.testing.assert_allclose(scene.tick_values[0, 35:66], 28)
    assert np.diff(scene.get_routes()[0, :, 0]).min() >= 0.5
    assert "reverses" in open_table(frame).notes[0]


def test_reactive_traffic_applies_only_to_moving_vehicles():
    scene, _ = replay_first_scene(make_table(), traffic="reactive")
    assert scene.agent_params["behavior"][0].tolist() == [
        Behavior.REPLAY,
        Behavior.REACTIVE_REPLAY,
        Behavior.REPLAY,
    ]
    np.testing.assert_allclose(scene.agent_params[0, 1][["desired_speed", "delay", "priority"]].tolist(), [8, 0.6, 0])
    assert open_table(make_table(), traffic="reactive").config.has_reactive_agents
