"""The authors' near-miss rule, against a naive implementation and hand-worked drives."""

import math

import numpy as np
import pytest

from leaksim.models import ConstantVelocity
from leaksim.reproduction.corridor_near_misses import count_corridor_near_misses, detect_corridor_near_misses
from leaksim.rollout import RolloutConfig, compute_episode_metrics, run_closed_loop
from leaksim.scenes import open_scenario
from leaksim.sim import AgentType
from tests.helpers import PlantedLeakModel

PARAMS_DTYPE = [("length", float), ("width", float), ("agent_type", int)]


def detect_naively(previous_poses, poses, ego_speed, params):
    """Return whether one tick is a near-miss step, from the `poses` [N, 4] at that tick and the previous one."""
    ego_x, ego_y, heading, _ = poses[0]
    cos, sin = math.cos(heading), math.sin(heading)
    candidates = []
    for index in range(1, len(poses)):
        x, y, _, is_present = poses[index]
        forward, left = cos * (x - ego_x) + sin * (y - ego_y), cos * (y - ego_y) - sin * (x - ego_x)
        half_width, ego_half_width = params[index]["width"] / 2, params[0]["width"] / 2
        overlap = min(left + half_width, ego_half_width) - max(left - half_width, -ego_half_width)
        if is_present and params[index]["agent_type"] == AgentType.VEHICLE and forward > 0 and overlap >= 0.3:
            candidates.append((forward - params[index]["length"] / 2 - params[0]["length"] / 2, index))
    if not candidates:
        return False
    gap, index = min(candidates)
    vx, vy = (poses[index] - previous_poses[index])[:2] / 0.1
    closing_speed = ego_speed - (cos * vx + sin * vy)
    return bool(previous_poses[index][3]) and closing_speed > 0 and gap / closing_speed < 1.5


def test_detection_matches_naive_implementation():
    rng, (scene_count, tick_count, agent_count) = np.random.default_rng(0), (300, 4, 12)
    poses = np.zeros((scene_count, tick_count, agent_count, 4))
    poses[..., :2] = 1000 + rng.uniform(-12, 12, (scene_count, 1, agent_count, 2))
    poses[..., :2] += rng.normal(0, 0.5, (scene_count, tick_count, agent_count, 2)).cumsum(axis=1)
    poses[..., 2] = rng.uniform(-np.pi, np.pi, poses.shape[:3])
    poses[..., 3] = rng.random(poses.shape[:3]) < 0.85
    poses[:, :, 0, 3] = 1
    params = np.zeros((scene_count, agent_count), PARAMS_DTYPE)
    params["length"], params["width"] = rng.uniform(3, 8, params.shape), rng.uniform(1.5, 2.5, params.shape)
    params["agent_type"][:, -2:] = AgentType.PEDESTRIAN
    ego_speeds = rng.uniform(0, 8, (scene_count, tick_count - 1))
    expected = [
        [detect_naively(*scene_poses[tick : tick + 2], speeds[tick], scene_params) for tick in range(tick_count - 1)]
        for scene_poses, speeds, scene_params in zip(poses, ego_speeds, params, strict=True)
    ]
    assert 0.1 < np.mean(expected) < 0.9
    np.testing.assert_array_equal(detect_corridor_near_misses(poses, ego_speeds, params), expected)


@pytest.mark.parametrize(
    ("gap_m", "left_m", "expected"), [(14.9, 0, True), (15.1, 0, False), (5, 1.69, True), (5, 1.71, False)]
)
def test_ego_at_10_mps_toward_stationary_vehicle(gap_m, left_m, expected):
    poses = np.array([[[[ego_x, 0, 0, 1], [4 + gap_m, left_m, 0, 1]] for ego_x in (-1, 0)]], float)
    params = np.array([[(4, 2, AgentType.VEHICLE)] * 2], PARAMS_DTYPE)
    assert detect_corridor_near_misses(poses, np.array([[10.0]]), params).tolist() == [[expected]]


@pytest.mark.parametrize(("model", "has_crash"), [(ConstantVelocity(), False), (PlantedLeakModel(3), True)])
def test_replay_agrees_with_engine_on_straight_road(model, has_crash):
    source = open_scenario("paper")
    scenes, rollout_config = source.build(source.names("val", 12)), RolloutConfig.create(source.config, 0.5)
    trace = run_closed_loop(scenes, rollout_config, model)
    metrics = compute_episode_metrics(trace)
    assert metrics["crash_at_fault"].any() == has_crash
    assert metrics["near_miss_steps"].sum() > 50
    counts = count_corridor_near_misses(scenes, rollout_config, trace.executed_steps)
    np.testing.assert_array_equal(counts, metrics["near_miss_steps"])
