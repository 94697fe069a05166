"""Vehicle points from hand-built depth images."""

import numpy as np
import pytest

from leaksim.sensors.depth_points import extract_depth_points
from leaksim.sensors.pinhole import PinholeCamera

CAMERA = PinholeCamera(
    np.array([[300, 0, 200], [0, 300, 100], [0, 0, 1.0]]),
    np.array([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 1.5], [0, 0, 0, 1]]),
    (200, 400),
)
CAR_REAR = np.s_[100:145, 170:230]  # 2 m wide and 1.5 m high at 10 m
ROAD_DEPTH = np.broadcast_to(450 / np.maximum(np.arange(200.0) - 100, 4.5)[:, None], (200, 400))


def extract_distances(*patches):
    """Return the x of the points of a road with vehicle `patches`: pixels, and their depth or None for the road's."""
    depth, vehicle_mask = ROAD_DEPTH.copy(), np.zeros((200, 400), bool)
    for pixels, patch_depth in patches:
        vehicle_mask[pixels] = True
        if patch_depth is not None:
            depth[pixels] = patch_depth
    return extract_depth_points(vehicle_mask, depth, CAMERA)[:, 0]


@pytest.mark.parametrize("lens_depth", [0.5, 1.5, 3.0])
def test_lens_artifact_that_overlaps_a_vehicle_is_removed(lens_depth):
    distances = extract_distances((CAR_REAR, 10.0), (np.s_[130:170, 180:220], lens_depth))
    assert len(distances) > 300 and distances == pytest.approx(10.0)


@pytest.mark.parametrize("rows", [np.s_[145:200], np.s_[160:200]])
def test_mislabeled_road_is_removed(rows):
    distances = extract_distances((CAR_REAR, 10.0), (np.s_[rows, 170:230], None))
    assert len(distances) > 300 and distances == pytest.approx(10.0)


def test_vehicle_at_the_lens_is_kept():
    distances = extract_distances((np.s_[60:, :], 0.4))
    assert len(distances) == 70 * 200 and distances == pytest.approx(0.4)


def test_depth_noise_barely_biases_the_nearest_points():
    """The 5th percentile of the unfiltered depth is 9.18 m."""
    noisy_depth = np.random.default_rng(0).normal(10, 0.5, (45, 60))
    assert np.percentile(extract_distances((CAR_REAR, noisy_depth)), 5) == pytest.approx(10, abs=0.3)
