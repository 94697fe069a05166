"""The engine in closed loop: published statistics, frame invariance and analytically known metrics."""

import numpy as np
import pytest

from leaksim.geometry import transform_from_frame
from leaksim.models import ConstantVelocity, Oracle, References
from leaksim.planning import Decision, LatticeSampler, SamplingPlanner
from leaksim.plans import constant_acceleration
from leaksim.rollout import RolloutConfig, compute_episode_metrics, run_closed_loop
from leaksim.scenes import open_scenario, open_source
from leaksim.sim import Simulator
from leaksim.studies import logs
from tests.helpers import create_steady_road


class ConstantAccelerationPlanner:
    def __init__(self, acceleration):
        self.acceleration = acceleration

    def plan(self, model, history, task):
        plans = constant_acceleration(history, [self.acceleration])
        return Decision(plans, np.zeros(len(history), int), np.ones((len(history), 1), bool))


def evaluate_scenes(source, scene_names, model, planner=None):
    trace = run_closed_loop(source.build(scene_names), RolloutConfig.create(source.config), model, planner)
    return compute_episode_metrics(trace)


def evaluate_single_episode(source, planner=None):
    return {name: values[0] for name, values in evaluate_scenes(source, ["x"], ConstantVelocity(), planner).items()}


def test_paper_scenario_matches_published_statistics():
    source = open_scenario("paper")
    scene_names = source.names("val", 600)
    constant_velocity_metrics = evaluate_scenes(source, scene_names, ConstantVelocity())
    oracle_metrics = evaluate_scenes(source, scene_names, Oracle())
    assert 2.2 < constant_velocity_metrics["hard_brakes"].mean() < 3.0
    assert oracle_metrics["hard_brakes"].mean() < 0.2
    assert 7.5 < constant_velocity_metrics["mean_speed"].mean() < 8.1
    assert oracle_metrics["unnecessary_brakes"].sum() == 0


@pytest.mark.parametrize("model_name", ["constant-velocity", "oracle", "whole-plan"])
def test_metrics_are_invariant_under_rigid_transform(model_name):
    tracks = logs(episodes=6, split="val")
    pose_columns = ["x", "y", "heading"]
    transformed_tracks = tracks.copy()
    transformed_tracks[pose_columns] = transform_from_frame(tracks[pose_columns].to_numpy(), np.array([4e5, -3e6, 2.9]))
    baselines = {"constant-velocity": ConstantVelocity(), "oracle": Oracle()}
    model = baselines.get(model_name) or References(open_scenario()).get(model_name)
    sources = [open_source(data=table) for table in (tracks, transformed_tracks)]
    expected, actual = (evaluate_scenes(source, source.names("val"), model) for source in sources)
    assert expected["progress"].min() > 50
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], atol=1e-4, err_msg=name)


def test_collision_with_parked_vehicle_matches_analytic_metrics():
    source = create_steady_road(['{ name = "parked", station = 55 }'])
    history = Simulator(source.build(["x"]), 1.5).history()
    assert 3.6 < (history.agents[0, 0, -1, 0] - 4.5) / history.speed[0] < 3.7
    # So the collision is at the tick at 3.7 s, and the time to collision is below 1.5 s from the tick at 2.2 s.
    metrics = evaluate_single_episode(source, ConstantAccelerationPlanner(0.0))
    assert (metrics["crash_at_fault"], metrics["crash_other"], metrics["near_misses"]) == (1, 0, 1)
    assert (metrics["near_miss_steps"], metrics["seconds"], metrics["min_gap"]) == (16, 3.7, 0)
    assert metrics["mean_speed"] == pytest.approx(history.speed[0])


def test_replayed_agent_that_rear_ends_ego_is_recorded_and_dropped():
    source = create_steady_road(['{ name = "follower", script = "fast", speed = 16, station = -20 }'])
    metrics = evaluate_single_episode(source)
    assert (metrics["crash_other"], metrics["crash_at_fault"], metrics["seconds"]) == (1, 0, 5.5)
    assert (metrics["hard_brakes"], metrics["near_miss_steps"]) == (0, 0)
    assert np.isnan(metrics["min_gap"])


def test_hard_brakes_count_only_while_moving_and_are_unnecessary_on_empty_road():
    source = create_steady_road([])
    metrics = evaluate_single_episode(source, ConstantAccelerationPlanner(-8.0))  # 10, 6 and 2 m/s, then stationary
    assert (metrics["hard_brakes"], metrics["unnecessary_brakes"]) == (3, 3)
    assert metrics["progress"] == pytest.approx(6.25)
    assert evaluate_single_episode(source, ConstantAccelerationPlanner(-2.9))["hard_brakes"] == 0


def test_default_planner_stops_behind_parked_vehicle_and_lattice_planner_overtakes():
    source = create_steady_road(['{ name = "parked", station = 70 }'], seconds=20, extra="planner.offsets = [0, 3.5]")
    default_metrics = evaluate_single_episode(source)
    lattice_metrics = evaluate_single_episode(source, SamplingPlanner(LatticeSampler(offsets=None)))
    assert 1 <= default_metrics["min_gap"] < 3
    assert default_metrics["crash_at_fault"] == lattice_metrics["crash_at_fault"] == 0
    assert lattice_metrics["progress"] > 140
