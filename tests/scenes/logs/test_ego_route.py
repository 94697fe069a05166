"""The ego's route in a log, the end of the known road, and the desired speed."""

import numpy as np
import pytest

from leaksim.geometry import frenet_to_cartesian
from leaksim.models import ConstantVelocity, Oracle
from leaksim.planning import LatticeSampler, SamplingPlanner
from leaksim.portable.vector_map import VectorMap
from leaksim.rollout import compute_episode_metrics, run_closed_loop
from tests.scenes.logs.drives import build_scene, make_arc_track, make_times, run_log
from tests.scenes.logs.tracks import make_table, make_track

TIMES = make_times(20)
STOPPING_EGO = make_track("ego", 8 * np.minimum(TIMES, 8) - 0.5 * np.minimum(TIMES, 8) ** 2, times=TIMES)
"""It stops at x = 32 m."""


@pytest.mark.parametrize("interval_s", [0.1, 0.5])
def test_route_depends_on_the_path_and_not_on_its_timing(interval_s):
    times = make_times(10, interval_s)
    routes = []
    for progress_s in (times, times**2 / 10, times + np.sin(times * np.pi / 5)):
        scene, config = build_scene(make_arc_track("ego", 30, 8, progress_s).assign(time=times))
        routes.append(config.create_simulator(scene).history().route[0])
    np.testing.assert_allclose(np.diff(routes[0][:, 3]), 1, atol=1e-3)
    np.testing.assert_allclose(routes[1:], routes[:1] * 2, atol=0.1)
    np.testing.assert_allclose(np.hypot(routes[0][11:71, 0], routes[0][11:71, 1] - 30), 30, atol=0.01)


def test_logged_ego_passes_through_its_logged_positions():
    times = make_times(12, 0.5)
    ego = make_arc_track("ego", -12, 5, times + np.sin(times)).assign(time=times)
    scene, _ = build_scene(ego)
    poses = frenet_to_cartesian(scene.get_routes(), scene.tick_values[:, ::5])[0]
    np.testing.assert_allclose(poses[:, :2], ego[["x", "y"]], atol=0.03)


def test_episode_ends_with_the_logged_path_and_reports_its_exposure():
    logged, oracle = (compute_episode_metrics(run_log(STOPPING_EGO, model)) for model in (None, Oracle()))
    assert (logged["exposure"], logged["seconds"]) == (1, 15.5)
    assert logged["progress"] - 0.5 < oracle["progress"] <= logged["progress"] + 0.5
    assert oracle["exposure"] == pytest.approx(oracle["seconds"] / 15.5)
    assert oracle["exposure"] < 0.3


def test_vehicle_on_the_extrapolated_route_causes_no_braking_or_near_miss():
    alone = compute_episode_metrics(run_log(STOPPING_EGO, Oracle()))
    metrics = compute_episode_metrics(run_log(make_table(STOPPING_EGO, make_track("far", 43, times=TIMES)), Oracle()))
    assert (metrics["near_miss_steps"], metrics["mean_speed"]) == (0, alone["mean_speed"])


def test_crash_into_the_vehicle_that_the_logged_ego_queued_behind_counts():
    table = make_table(STOPPING_EGO, make_track("lead", 40, times=TIMES))
    trace = run_log(table, ConstantVelocity(), SamplingPlanner(LatticeSampler([0.0])))
    assert compute_episode_metrics(trace)["crash_at_fault"] == 1


def test_route_continues_along_the_lane_and_takes_the_straightest_successor():
    angles = np.linspace(0, 1, 30)
    bend = np.c_[40 + 40 * np.sin(angles), 0.5 + 40 * (1 - np.cos(angles))]
    sharp_turn, oncoming = np.array([[40, 0.5], [45, 0], [47, -20]]), np.array([[60.0, -0.2], [0, -0.2]])
    vector_map = VectorMap((oncoming, np.array([[0, 0.5], [40, 0.5]]), sharp_turn, bend), ((), (2, 3), (), ()))
    scene, config = build_scene(STOPPING_EGO, vector_map)
    assert scene.road_end_stations[0] == pytest.approx(80, abs=1)
    x, y, _ = frenet_to_cartesian(scene.get_routes(), np.array([[55.0, 65, 75]]))[0].T
    np.testing.assert_allclose(np.hypot(x - 40, y - 40.5), 40, atol=0.05)
    metrics = compute_episode_metrics(run_closed_loop(scene, config, Oracle()))
    assert metrics["progress"] == pytest.approx(80 - 10.9, abs=1.5)
    assert metrics["beyond_log"] > 0.5


@pytest.mark.parametrize("interval_s", [0.1, 0.5])
@pytest.mark.parametrize("error_m", [-3, 1.2, 3])
@pytest.mark.parametrize("outlier_s", [0, 5, 12])
def test_position_outlier_does_not_set_the_desired_speed(outlier_s, error_m, interval_s):
    times = make_times(12, interval_s)
    scene, _ = build_scene(make_track("ego", error_m * (times == outlier_s), speed=10, times=times))
    assert scene.agent_params["desired_speed"][0, 0] == pytest.approx(10, abs=0.5)
