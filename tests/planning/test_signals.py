"""Traffic signals: which of them control the ego, what a model sees of them, and the planner's stop."""

import numpy as np
import pytest

from leaksim.models import ConstantVelocity
from leaksim.planning import LatticeSampler, SamplingPlanner
from leaksim.rollout import compute_episode_metrics, run_closed_loop
from leaksim.scenes.signals import SignalLog
from leaksim.sim import SignalState
from tests.scenes.logs.drives import build_scene, make_times
from tests.scenes.logs.tracks import make_track

TIMES = make_times(25)
RED, YELLOW, GREEN, UNKNOWN = SignalState.RED, SignalState.YELLOW, SignalState.GREEN, SignalState.UNKNOWN
STRAIGHT_LANE = np.array([[80.0, 0], [110, 0]])
OTHER_LANES = {
    "left turn": np.array([[80.0, 0], [85, 0.2], [92, 4], [95, 15]]),
    "adjacent": STRAIGHT_LANE + np.array([0, 3.5]),
    "oncoming": np.array([[100.0, 0.5], [70, 0.5]]),
    "crossing": np.array([[90.0, -1], [90, 20]]),
}


def build_signal_scene(states, lanes=(STRAIGHT_LANE,)):
    """Return a scene whose logged ego drives along x at 10 m/s, with signals that have `states` [S, times]."""
    signal_log = SignalLog(TIMES, np.array([np.broadcast_to(row, TIMES.shape) for row in states], np.uint8), lanes)
    return build_scene(make_track("ego", speed=10, times=TIMES), signal_log=signal_log)


def drive_scene(scene, config, planner=None):
    """Return the metrics, and the ego's station at each tick from 1.6 s."""
    trace = run_closed_loop(scene, config, ConstantVelocity(), planner)
    return compute_episode_metrics(trace), trace.tick_metrics["station"].ravel()


@pytest.mark.parametrize("hidden_state", [RED, UNKNOWN])
def test_planner_stops_without_hard_brake_at_red_and_leaves_on_green(hidden_state):
    states = np.where(TIMES >= 16, GREEN, np.where(TIMES % 2 < 1, RED, hidden_state))
    metrics, stations = drive_scene(*build_signal_scene([states]))
    assert 75 < stations[160 - 16] <= 78  # the front bumper is 2 m ahead
    assert stations[-1] > 95
    assert (metrics["hard_brakes"], metrics["ran_red_light"], metrics["no_safe_plan"]) == (0, 0, 0)


@pytest.mark.parametrize("yellow_s", np.arange(3, 8, 0.5))
def test_planner_stops_at_yellow_only_within_the_comfortable_deceleration(yellow_s):
    states = np.where(yellow_s > TIMES, GREEN, np.where(yellow_s + 3 > TIMES, YELLOW, RED))
    metrics, stations = drive_scene(*build_signal_scene([states]))
    assert (stations[-1] <= 78) == (78 - 10 * yellow_s >= 10**2 / (2 * 2))
    assert (metrics["hard_brakes"], metrics["ran_red_light"]) == (0, 0)


@pytest.mark.parametrize("name", OTHER_LANES)
def test_red_signal_of_another_lane_does_not_stop_the_ego(name):
    metrics, _ = drive_scene(*build_signal_scene([RED, GREEN], (OTHER_LANES[name], STRAIGHT_LANE)))
    assert metrics["mean_speed"] == pytest.approx(10)


def test_planner_that_cannot_brake_runs_the_red_light():
    metrics, _ = drive_scene(*build_signal_scene([RED]), SamplingPlanner(LatticeSampler([0.0])))
    assert metrics["ran_red_light"] == 1


def test_history_has_only_past_and_present_signal_states():
    states = [np.where(TIMES < 1, GREEN, np.where(TIMES <= 1.5, YELLOW, RED)), np.where(TIMES > 1.5, RED, UNKNOWN)]
    scene, config = build_signal_scene(states, (STRAIGHT_LANE, OTHER_LANES["crossing"]))
    simulator = config.create_simulator(scene)
    signals = simulator.history().get_signal_states()
    assert signals.states.tolist() == [[[GREEN, GREEN, YELLOW, YELLOW]]]
    np.testing.assert_allclose(signals.poses, [[[65, 0, 0]]], atol=1e-9)
    simulator.step()
    signals = simulator.history().get_signal_states()
    assert signals.states[0, :, -1].tolist() == [RED, RED]
    np.testing.assert_allclose(signals.route_distances, [[60, np.inf]])
