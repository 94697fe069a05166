import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pygame import Rect

from leaksim.geometry import build_route
from leaksim.render.camera import TopDownCamera


@given(st.floats(-3, 3), st.floats(0.1, 8), st.floats(-50, 50))
def test_camera_aligns_with_route_and_bounds_contain_visible_points(heading, zoom, pan_m):
    origin = np.array([4e5, -3e6])
    direction = np.array([np.cos(heading), np.sin(heading)])
    route = build_route(np.array([[*origin, heading]]))
    camera = TopDownCamera.follow_route(Rect(0, 30, 800, 300), route, 0.0, 0.0, 60.0, zoom, (pan_m, 0.0))
    origin_px, ahead_px = camera.project_to_pixels(np.array([origin, origin + 10 * direction]))
    assert ahead_px - origin_px == pytest.approx([10 * camera.pixels_per_m, 0], abs=1e-4)

    points = origin + np.random.default_rng(0).normal(0, 40, (2000, 2))
    visible_points = points[camera.is_visible(camera.project_to_pixels(points), 0.0)]
    lower, upper = camera.compute_world_bounds()
    assert ((visible_points >= lower) & (visible_points <= upper)).all()
