"""The planner's check against crossing traffic and pedestrians, and on routes that cover a road twice."""

import numpy as np
import pandas as pd
import pytest

from leaksim.models import Oracle
from leaksim.rollout import RolloutConfig, compute_episode_metrics, run_closed_loop
from leaksim.scenes import Scenario
from tests.scenes.logs.drives import make_arc_track, make_times, run_log
from tests.scenes.logs.tracks import make_table, make_track


def make_junction_scene(rng, name):
    """Return an ego that waits at a junction until 8 s and then turns, and a vehicle that passes while it waits."""
    radius, speed, passing_s = rng.uniform((6, 10, 2.5), (12, 28, 5.5))
    side, direction, times = rng.choice([-1, 1]), rng.choice([-1, 1]), make_times(16, rng.choice([0.1, 0.5]))
    station = np.maximum(times - 8, 0) ** 2 - np.maximum(times - 12, 0) ** 2
    angle = np.minimum(station / radius, np.pi / 2)
    x = radius * (1 - np.cos(angle)) + np.maximum(station - radius * np.pi / 2, 0)
    ego = make_track("ego", side * x, radius * (np.sin(angle) - 1), heading=np.pi / 2 - side * angle, times=times)
    y = 0.0 if direction == side else -2.8  # the far lane is the ego's target, and it crosses the near one
    other = make_track("main", direction * speed * (times - passing_s), y, heading=np.pi * (direction < 0), times=times)
    return make_table(ego, other, scene=name)


def test_oracle_does_not_pull_out_in_front_of_cross_traffic():
    rng = np.random.default_rng(0)
    metrics = compute_episode_metrics(
        run_log(pd.concat(make_junction_scene(rng, str(i)) for i in range(200)), Oracle())
    )
    assert not metrics["crash_at_fault"].any()
    assert metrics["progress"].min() > 20  # it does turn, after the vehicle has passed


def test_oracle_stops_for_a_pedestrian_that_an_empty_prediction_hits():
    times = make_times(14)
    ego = make_track("ego", 8 * np.minimum(times, 8) - 0.5 * np.minimum(times, 8) ** 2, times=times, category="car")
    ego["x"] += np.maximum(times - 10, 0) ** 2
    pedestrian = make_track("p", 38, 0.7 * (times - 5), times=times, category="pedestrian")
    table = make_table(ego, pedestrian.assign(heading=np.nan, length=np.nan, width=np.nan))

    class EmptyRoadModel:
        def predict(self, history, plans):
            return np.full((*plans.shape[:2], history.valid.shape[1], plans.shape[2], 2), -50.0)

    oracle, empty = (compute_episode_metrics(run_log(table, model)) for model in (Oracle(), EmptyRoadModel()))
    assert (oracle["crash_at_fault"], oracle["crash_vulnerable"]) == (0, 0)
    assert (empty["crash_at_fault"], empty["crash_vulnerable"]) == (1, 1)


@pytest.mark.parametrize("drift_m", [0.0, 0.6])
@pytest.mark.parametrize("radius", [15, 40])
def test_oracle_follows_a_lead_for_two_logged_laps(radius, drift_m):
    times = make_times(np.ceil(2.3 * 2 * np.pi * radius / 6))
    ego = make_arc_track("ego", radius, 6, times + np.minimum(times, 2), offset=drift_m * times / times[-1])
    lead = make_arc_track("lead", radius, 6, times, 30, offset=drift_m * (1 - times / times[-1]))
    metrics = compute_episode_metrics(run_log(make_table(ego.assign(time=times), lead), Oracle()))
    assert metrics["crash_at_fault"] == 0
    assert 2 < metrics["min_gap"] < 12  # its desired speed is twice the lead's


def test_oracle_follows_a_lead_for_two_simulated_laps():
    lap = "[60, 0], [60, 45], [-20, 45], [-20, 0]"
    scenario = Scenario(f"""
        seconds = 70
        paths.ring.points = [[0, 0], {lap}, {lap}, [60, 0]]
        scripts.steady.target_speed = 7
        drivers.fast.desired_speed = 13
        ego = {{ driver = "fast", speed = 7 }}
        vehicles = [{{ name = "lead", script = "steady", speed = 7, ahead_of = "ego", gap = [15, 25] }}]
    """)
    trace = run_closed_loop(scenario.build(scenario.names("val", 6)), RolloutConfig.create(scenario.config), Oracle())
    metrics = compute_episode_metrics(trace)
    assert not metrics["crash_at_fault"].any()
    assert metrics["progress"].min() > 430
