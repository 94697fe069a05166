"""Rasterization of vector maps, against shapely."""

import numpy as np
import shapely
from hypothesis import given
from hypothesis import strategies as st

from leaksim.models import rasterize_map
from leaksim.portable.vector_map import VectorMap
from leaksim.sim import MapElementType


@given(st.integers(0, 10_000))
def test_raster_matches_shapely(seed):
    rng = np.random.default_rng(seed)
    corner, angles = rng.uniform(-20, 0, 2), np.linspace(0, 2 * np.pi, 9)[:-1, None]
    outline = rng.uniform(6, 18, (8, 1)) * np.c_[np.cos(angles), np.sin(angles)]
    rings, lane = (outline, 0.3 * outline), rng.uniform(-25, 25, (3, 2))
    image = rasterize_map(VectorMap(lanes=(lane,), drivable_areas=(rings,)), corner, 40, 2.0)
    centers = shapely.points(corner + (np.moveaxis(np.indices((40, 40)), 0, -1) + 0.5) / 2)
    np.testing.assert_array_equal(image[5], shapely.contains(shapely.Polygon(outline, [rings[1]]), centers))
    distances_m, is_drawn = shapely.distance(centers, shapely.LineString(lane)), image[MapElementType.LANE_CENTERLINE]
    assert is_drawn[distances_m < 0.1].all() and not is_drawn[distances_m > 0.36].any()
    assert not image[1:5].any()


def test_scene_without_a_map_is_empty():
    np.testing.assert_array_equal(rasterize_map(None, np.zeros(2), 3, 1.0), np.zeros((6, 3, 3)))
