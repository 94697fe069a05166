"""Conversion between Cartesian and Frenet coordinates."""

import numpy as np
import pytest
import shapely

from leaksim.geometry import build_route, cartesian_to_frenet, frenet_to_cartesian, project_trajectories, stack_routes


def sample_curved_path(seed, pose_count=60):
    rng = np.random.default_rng(seed)
    headings = np.cumsum(rng.normal(0, 0.06, pose_count))
    step_lengths = rng.uniform(0.5, 5, pose_count)
    return np.c_[np.cumsum(step_lengths * np.cos(headings)), np.cumsum(step_lengths * np.sin(headings)), headings]


def extrapolate_position(pose, distance_m):
    return pose[:2] + distance_m * np.array([np.cos(pose[2]), np.sin(pose[2])])


@pytest.mark.parametrize("seed", range(5))
def test_cartesian_to_frenet_matches_shapely(seed):
    poses = sample_curved_path(seed)
    line = shapely.LineString(
        [extrapolate_position(poses[0], -1000), *poses[:, :2], extrapolate_position(poses[-1], 1000)]
    )
    points = np.random.default_rng(seed).uniform(-60, 200, (500, 2))
    routes = stack_routes([build_route(poses), build_route(sample_curved_path(9, 90))])
    stations, offsets = cartesian_to_frenet(routes, np.stack([points, points]))[0].T
    np.testing.assert_allclose(np.abs(offsets), shapely.distance(line, shapely.points(points)), atol=1e-9)
    np.testing.assert_allclose(stations, shapely.line_locate_point(line, shapely.points(points)) - 1000, atol=1e-6)


def test_offset_is_positive_to_the_left():
    northbound_routes = build_route(np.array([[0, 0, np.pi / 2], [0, 10, np.pi / 2]]))[None]
    poses = frenet_to_cartesian(northbound_routes, np.array([[30.0]]), 2.0)
    np.testing.assert_allclose(poses, [[[-2, 30, np.pi / 2]]], atol=1e-12)


def test_project_trajectories_inverts_frenet_to_cartesian():
    routes = build_route(sample_curved_path(0))[None]
    stations = np.linspace(3, 190, 40).reshape(1, 1, -1)
    offsets = np.sin(stations)
    frenet = project_trajectories(routes, np.zeros(1), frenet_to_cartesian(routes, stations, offsets)[..., :2])
    np.testing.assert_allclose(frenet, np.stack([stations, offsets], axis=-1), atol=1e-9)
