"""Visual odometry on a real camera image."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy.interpolate import griddata

from leaksim.sensors.conventions import poses_to_transforms
from leaksim.sensors.odometry import VideoFrame, run_visual_odometry
from leaksim.sensors.pinhole import PinholeCamera
from leaksim.sensors.reprojection import reproject_views


@pytest.fixture(scope="module")
def reprojected_video(data_directory):
    """A camera and four views of a real image, reprojected by its lidar depth in 1.5 m steps with a slight yaw."""
    directory = data_directory / "camera_frame"
    calibration = json.loads((directory / "calibration.json").read_bytes())
    half_size_intrinsics = np.array(calibration["intrinsics"]) * [[0.5], [0.5], [1]]
    camera = PinholeCamera(half_size_intrinsics, np.array(calibration["camera_to_ego"]), (450, 800))
    lidar = np.loadtxt(directory / "lidar_depth.csv", delimiter=",", skiprows=1)
    pixel_grid = tuple(np.indices(camera.image_shape)[::-1])
    depth = 1 / griddata(lidar[:, :2] / 2, 1 / lidar[:, 2], pixel_grid, fill_value=np.inf)
    rgb = np.array(Image.open(directory / "front.jpg").resize((800, 450)))
    transforms = poses_to_transforms(np.outer(np.arange(4), [1.5, 0.03, 0.02]))
    return camera, [reproject_views([(rgb, depth, camera)], camera, transform) for transform in transforms]


@pytest.mark.parametrize("has_depth", [True, False])
def test_odometry_recovers_known_motion_and_reports_dark_frame(reprojected_video, has_depth):
    camera, views = reprojected_video
    frames = [VideoFrame(rgb, depth > 0, depth if has_depth else None) for rgb, depth in views]
    assert run_visual_odometry(frames, 4, camera).distances_m == pytest.approx([0, 1.5, 3, 4.5], rel=0.1)
    frames[2] = replace(frames[2], rgb=frames[2].rgb // 25)
    result = run_visual_odometry(frames, 4, camera)
    assert result.failure_reason == "a frame is too dark"
    assert np.isnan(result.distances_m).tolist() == [False, False, True, True]
