"""Comfort metrics, against SciPy's filter and worked cases."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import savgol_filter

from leaksim.models import ConstantVelocity
from leaksim.rollout import RolloutConfig, compute_episode_metrics, run_closed_loop
from leaksim.rollout.comfort import apply_savgol_filter, compute_comfort_metrics
from tests.helpers import create_steady_road
from tests.rollout.planners import AlternatingPlanner, create_decision
from tests.scenes.logs.drives import run_log
from tests.scenes.logs.tracks import make_table, make_track


@given(st.integers(5, 60), st.sampled_from([(8, 2, 0), (15, 2, 1), (5, 2, 1), (5, 3, 2)]))
def test_filter_equals_scipy(length, parameters):
    window_length, degree, order = parameters
    values = np.random.default_rng(length).normal(size=(2, length))
    expected = savgol_filter(values, min(window_length, length), degree, order, delta=0.1)
    np.testing.assert_allclose(apply_savgol_filter(values, window_length, degree, order), expected, atol=1e-8)


def drive_empty_road(planner):
    scenario = create_steady_road([], speed=30)
    return run_closed_loop(scenario.build(["a"]), RolloutConfig.create(scenario.config), ConstantVelocity(), planner)


def test_alternating_planner_has_no_hard_brake_but_is_uncomfortable():
    trace = drive_empty_road(AlternatingPlanner(2.9))
    assert compute_episode_metrics(trace)["hard_brakes"] == 0
    expected = {"rms_acceleration": 2.9, "rms_jerk": 2 * 2.9 / 0.5, "comfortable": 0}
    assert {name: values[0] for name, values in compute_comfort_metrics(trace).items()} == pytest.approx(expected)


@pytest.mark.parametrize(("acceleration", "expected"), [(2.39, 1), (2.41, 0), (-4.04, 1), (-4.06, 0)])
def test_constant_acceleration_is_comfortable_within_the_bounds(acceleration, expected):
    class ConstantPlanner:
        def plan(self, model, history, task):
            return create_decision(history, acceleration, horizon=2)

    metrics = compute_comfort_metrics(drive_empty_road(ConstantPlanner()))
    assert (metrics["comfortable"][0], metrics["rms_jerk"][0]) == (expected, pytest.approx(0, abs=1e-6))


@pytest.mark.parametrize(("speed", "radius_m", "expected"), [(12, 40, 1), (15, 40, 0), (4, 4, 0)])
def test_circle_has_centripetal_acceleration_and_yaw_rate(speed, radius_m, expected):
    times = np.arange(101) * 0.1
    angles = speed * times / radius_m
    ego = make_track("ego", times=times).assign(
        x=radius_m * np.sin(angles), y=radius_m * (1 - np.cos(angles)), heading=np.angle(np.exp(1j * angles))
    )
    metrics = compute_comfort_metrics(run_log(make_table(ego, make_track("parked", 300, times=times))))
    assert metrics["rms_acceleration"][0] == pytest.approx(speed**2 / radius_m, rel=0.03)
    assert metrics["comfortable"][0] == expected
