"""Rear-station estimation on occupancy grids."""

import numpy as np
import pytest

from leaksim.sensors.box_rendering import OCC3D_CAR, OCC3D_FREE
from leaksim.sensors.cases import LOGGED_PLAN, CrashCase
from leaksim.sensors.labels import LABEL_SETS
from leaksim.sensors.predictions import OccupancyPrediction


def estimate_lead_station(labels, ego_pose, route_poses, lead_pose):
    """Estimate the lead's rear station in the Occ3D grid `labels`, for a case with one vehicle and one frame."""
    lead_poses = np.array([lead_pose], float)
    case = CrashCase(
        scene="scene",
        time_s=0.0,
        seed=0,
        rear_axle_m=1.3,
        ego_size=np.array([4.084, 1.73]),
        route_poses=np.array(route_poses, float),
        output_indices=np.zeros(1),
        frame_times_s=np.ones(1),
        contact_frame=0,
        added_acceleration=0.0,
        ego_poses=np.tile(np.array(ego_pose, float), (4, 1, 1)),
        track_ids=("lead",),
        vehicle_sizes=np.array([[4.8, 2.0]]),
        initial_poses=lead_poses,
        vehicle_poses=lead_poses[:, None],
        lead_index=0,
        parked_indices=(),
    )
    return OccupancyPrediction(case, LOGGED_PLAN, labels[None], LABEL_SETS["occ3d"]).estimate_rear_station(0, 0)


def test_grid_after_left_turn_is_transformed_to_case_frame():
    """The ego's center is at (8.7, 11.3), facing left, so the point 8 m ahead of its rear axle is (8.7, 18)."""
    labels = np.full((200, 200, 16), OCC3D_FREE, np.uint8)
    labels[120:132, 98:102, 3:7] = OCC3D_CAR
    heading = np.pi / 2
    route_poses = [[8.7, 0, heading], [8.7, 60, heading]]
    assert estimate_lead_station(labels, [8.7, 11.3, heading], route_poses, [8.7, 20, heading]) == pytest.approx(18.0)


@pytest.mark.parametrize("noise", [0, 1])
def test_lead_is_located_in_real_occ3d_grid(data_directory, noise):
    labels = np.load(data_directory / "occ3d_frame.npz")["semantics"]
    uniform_sample = np.random.default_rng(0).random((200, 200, 16))
    labels[uniform_sample < 0.2 * noise] = OCC3D_FREE
    labels[uniform_sample > 1 - 0.005 * noise] = OCC3D_CAR
    route_poses = [[0, 0, 0], [60, 0, 0]]  # station 0 is at the rear axle
    assert estimate_lead_station(labels, [1.3, 0, 0], route_poses, [20, 0, 0]) == pytest.approx(22.0, abs=0.5)
