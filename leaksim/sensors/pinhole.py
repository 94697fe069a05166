"""The pinhole camera model."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from leaksim.units import FloatArray

ImageArray = NDArray[np.uint8]


@dataclass(frozen=True)
class PinholeCamera:
    """A calibrated camera with x right, y down and z forward."""

    intrinsics: FloatArray
    """[3, 3] in pixels."""
    ego_from_camera: FloatArray
    """[4, 4] transform to the ego frame, whose origin is on the ground under the rear axle."""
    image_shape: tuple[int, int]
    """Height and width in pixels."""

    def unproject_pixels(self, pixels: FloatArray, depth: FloatArray) -> FloatArray:
        """Return the ego-frame points [..., 3] of `pixels` [..., 2] at `depth` [...] m along the optical axis."""
        ray_from_pixel = self.ego_from_camera[:3, :3] @ np.linalg.inv(self.intrinsics)
        rays = pixels @ ray_from_pixel[:, :2].T + ray_from_pixel[:, 2]
        return rays * depth[..., None] + self.ego_from_camera[:3, 3]

    def project_points(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the pixels [..., 2] and depth [...] in m of ego-frame `points` [..., 3].

        A point behind the camera is projected as if its depth were 0.01 m.
        """
        camera_points = (points - self.ego_from_camera[:3, 3]) @ self.ego_from_camera[:3, :3]
        normalized_points = camera_points[..., :2] / np.maximum(camera_points[..., 2:], 0.01)
        return normalized_points @ self.intrinsics[:2, :2].T + self.intrinsics[:2, 2], camera_points[..., 2]
