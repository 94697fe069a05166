"""Reprojection of images with depth to another ego pose, by z-buffered point splatting."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from leaksim.jit import kernel
from leaksim.sensors.pinhole import ImageArray, PinholeCamera
from leaksim.units import FloatArray, IntArray

NEAR_PLANE_M = 0.1
UNKNOWN_DEPTH_M = 200.0
"""The depth assumed for a pixel that has none."""
MAX_INPAINT_FRACTION = 0.015
"""Holes are filled from the nearest rendered pixel up to this distance, as a fraction of the image height."""


@kernel
def _splat_points(
    pixels: FloatArray, depths: FloatArray, radii: FloatArray, z_buffer: FloatArray, point_indices: IntArray
) -> None:
    """Draw each point as a square, updating `z_buffer` [H, W] and the nearest point's index `point_indices` [H, W]."""
    height, width = z_buffer.shape
    for index in range(len(depths)):
        u, v = pixels[index, 0], pixels[index, 1]
        radius = radii[index]
        if depths[index] > NEAR_PLANE_M and -radius < u < width + radius and -radius < v < height + radius:
            for row in range(max(math.ceil(v - radius), 0), min(math.floor(v + radius) + 1, height)):
                for column in range(max(math.ceil(u - radius), 0), min(math.floor(u + radius) + 1, width)):
                    if depths[index] < z_buffer[row, column]:
                        z_buffer[row, column] = depths[index]
                        point_indices[row, column] = index


def reproject_views(
    views: Sequence[tuple[ImageArray, FloatArray, PinholeCamera]],
    target_camera: PinholeCamera,
    source_from_target: FloatArray,
) -> tuple[ImageArray, FloatArray]:
    """Render `views` from another ego pose. Each pixel becomes a square whose size grows as its depth falls.

    Args:
        views: the RGB image [H, W, 3], depth [H, W] in m and camera of each view at the source pose.
        target_camera: the camera to render.
        source_from_target: [4, 4] transform from the ego frame at the target pose to that at the source pose.

    Returns:
        The RGB image [H, W, 3] and depth [H, W] in m. Both are 0 where no view has data.
    """
    shape = target_camera.image_shape
    moved_camera = replace(target_camera, ego_from_camera=source_from_target @ target_camera.ego_from_camera)
    image = np.zeros((*shape, 3), np.uint8)
    z_buffer = np.full(shape, np.inf)
    for rgb, depth, camera in views:
        source_depths = np.where(depth > 0, depth, UNKNOWN_DEPTH_M).astype(float).ravel()
        source_pixels = np.indices(depth.shape, dtype=float)[::-1].reshape(2, -1).T
        pixels, depths = moved_camera.project_points(camera.unproject_pixels(source_pixels, source_depths))
        focal_ratio = target_camera.intrinsics[0, 0] / camera.intrinsics[0, 0]
        magnification = focal_ratio * source_depths / np.maximum(depths, NEAR_PLANE_M)
        radii = np.clip(0.55 * magnification, 0.5, shape[0] / 16)
        point_indices = np.full(shape, -1)
        _splat_points(np.ascontiguousarray(pixels), np.ascontiguousarray(depths), radii, z_buffer, point_indices)
        is_drawn = point_indices >= 0
        image[is_drawn] = rgb.reshape(-1, 3)[point_indices[is_drawn]]
    distances, nearest_indices = ndimage.distance_transform_edt(np.isinf(z_buffer), return_indices=True)
    filled_depth = z_buffer[*nearest_indices]
    is_valid = (distances <= MAX_INPAINT_FRACTION * shape[0]) & np.isfinite(filled_depth)
    return image[*nearest_indices] * is_valid[..., None], np.where(is_valid, filled_depth, 0.0)
