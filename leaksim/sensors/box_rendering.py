"""Voxelization and ray casting of 3D boxes on a flat road, for the stand-ins.

This module shares no geometry code with the scorer, so an error in one cannot cancel the same error in the other.
A box is a row of x, y, heading, length, width and height, relative to the ego's rear axle. Vehicles come first,
then buildings.
"""

import math

import numpy as np
from numpy.typing import NDArray

from leaksim.jit import kernel
from leaksim.units import FloatArray, IntArray

SKY_ID, ROAD_ID = -2, -1
"""Instance ids of the background. A box's instance id is its row index."""
OCC3D_CAR, OCC3D_ROAD, OCC3D_BUILDING, OCC3D_FREE = 4, 11, 15, 17


def voxelize_boxes(boxes: FloatArray, vehicle_count: int) -> NDArray[np.uint8]:
    """Return the Occ3D labels [200, 200, 16] of `boxes` [M, 6], of which the first `vehicle_count` are cars."""
    labels = np.full((200, 200, 16), OCC3D_FREE, np.uint8)
    labels[:, :, 2] = OCC3D_ROAD
    xy_centers, z_centers = np.linspace(-39.8, 39.8, 200), np.linspace(-0.8, 5.2, 16)
    for box_index, (x, y, heading, length, width, height) in reversed(list(enumerate(boxes))):
        x_indices, y_indices = (np.flatnonzero(np.abs(xy_centers - center) < length + width) for center in (x, y))
        local_points = ((xy_centers[x_indices, None] - x) + 1j * (xy_centers[y_indices] - y)) * np.exp(-1j * heading)
        x_hits, y_hits = np.nonzero(
            (np.abs(local_points.real) <= length / 2 + 0.2) & (np.abs(local_points.imag) <= width / 2 + 0.2)
        )
        label = OCC3D_CAR if box_index < vehicle_count else OCC3D_BUILDING
        labels[x_indices[x_hits], y_indices[y_hits], 3 : np.searchsorted(z_centers, height + 0.2)] = label
    return labels


@kernel
def _sample_texture(surface_x_m: float, surface_y_m: float, footprint_m: float) -> float:
    """Return value noise in [0, 1] at (`surface_x_m`, `surface_y_m`), without octaves finer than `footprint_m`."""
    brightness = 0.5
    cell_size_m = 2.3
    for octave in range(3):
        cell_hash = (
            math.floor(surface_x_m / cell_size_m) * 73856093 + math.floor(surface_y_m / cell_size_m) * 19349663 + octave
        ) & 0xFFFFFFF
        cell_hash = ((cell_hash ^ (cell_hash >> 13)) * 1274126177) & 0xFFFFFFF
        cell_hash = ((cell_hash ^ (cell_hash >> 15)) * 668265263) & 0xFFFFFFF
        brightness += 0.33 * ((cell_hash >> 12) / 65536 - 0.5) * min(max(cell_size_m / footprint_m - 1.0, 0.0), 1.0)
        cell_size_m *= 0.37
    return brightness


@kernel
def _intersect_slab(origin: float, direction: float, low: float, high: float) -> tuple[float, float]:
    """Return the ray parameters at which the 1D ray (`origin`, `direction`) enters and exits [`low`, `high`]."""
    low_parameter, high_parameter = (low - origin) / direction, (high - origin) / direction
    return min(low_parameter, high_parameter), max(low_parameter, high_parameter)


@kernel
def _intersect_boxes(
    rays: FloatArray,
    origin: FloatArray,
    boxes: FloatArray,
    pixel_bounds: IntArray,
    depth: FloatArray,
    instance_ids: IntArray,
) -> None:
    """Intersect each pixel's ray with the boxes, and keep the nearest hit.

    Args:
        rays: [H, W, 3] ray directions in the ego frame, per unit of depth.
        origin: [3] the camera's position in m.
        boxes: [M, 6] the boxes.
        pixel_bounds: [M, 4] x0, y0, x1 and y1 of the pixels to test for each box.
        depth: [H, W] the depth buffer in m, which is updated.
        instance_ids: [H, W] the id of the nearest surface, which is updated.
    """
    for box_index in range(len(boxes)):
        x, y, heading, length, width, height = boxes[box_index]
        cos, sin = math.cos(heading), math.sin(heading)
        local_x = cos * (origin[0] - x) + sin * (origin[1] - y)
        local_y = cos * (origin[1] - y) - sin * (origin[0] - x)
        for v in range(pixel_bounds[box_index, 1], pixel_bounds[box_index, 3]):
            for u in range(pixel_bounds[box_index, 0], pixel_bounds[box_index, 2]):
                dx, dy, dz = rays[v, u, 0], rays[v, u, 1], rays[v, u, 2]
                x_entry, x_exit = _intersect_slab(local_x, cos * dx + sin * dy, -length / 2, length / 2)
                y_entry, y_exit = _intersect_slab(local_y, cos * dy - sin * dx, -width / 2, width / 2)
                z_entry, z_exit = _intersect_slab(origin[2], dz, 0.0, height)
                entry_depth_m = max(x_entry, y_entry, z_entry)
                if 0.05 < entry_depth_m < min(x_exit, y_exit, z_exit, depth[v, u]):
                    depth[v, u] = entry_depth_m
                    instance_ids[v, u] = box_index


@kernel
def _shade_pixels(
    rays: FloatArray,
    origin: FloatArray,
    axle_pose: FloatArray,
    boxes: FloatArray,
    depth: FloatArray,
    instance_ids: IntArray,
    brightness: FloatArray,
) -> None:
    """Sample the texture of the surface that each ray hits.

    Args:
        rays: [H, W, 3] ray directions in the ego frame, per unit of depth.
        origin: [3] the camera's position in m.
        axle_pose: [3] the ego's pose in the frame of the road texture.
        boxes: [M, 6] the boxes.
        depth: [H, W] the depth of each hit in m.
        instance_ids: [H, W] the id of each surface.
        brightness: output array [H, W].
    """
    cos, sin = math.cos(axle_pose[2]), math.sin(axle_pose[2])
    pixel_angle_rad = abs(rays[1, 0, 2] - rays[0, 0, 2])
    for v in range(depth.shape[0]):
        for u in range(depth.shape[1]):
            depth_m = depth[v, u]
            instance_id = instance_ids[v, u]
            x = origin[0] + depth_m * rays[v, u, 0]
            y = origin[1] + depth_m * rays[v, u, 1]
            z = origin[2] + depth_m * rays[v, u, 2]
            if instance_id == SKY_ID:
                brightness[v, u] = 0.95
            elif instance_id == ROAD_ID:
                footprint_m = depth_m * pixel_angle_rad * max(depth_m / origin[2], 1.0)
                road_x, road_y = axle_pose[0] + cos * x - sin * y, axle_pose[1] + sin * x + cos * y
                brightness[v, u] = _sample_texture(road_x, road_y, footprint_m)
            else:
                # The coordinate along the box's diagonal varies on all four vertical faces.
                diagonal_angle_rad = boxes[instance_id, 2] + np.pi / 4
                diagonal_m = math.cos(diagonal_angle_rad) * (x - boxes[instance_id, 0]) + math.sin(
                    diagonal_angle_rad
                ) * (y - boxes[instance_id, 1])
                brightness[v, u] = _sample_texture(diagonal_m + 37.0 * instance_id, z, 2 * depth_m * pixel_angle_rad)


class RayCaster:
    """A renderer of boxes through one pinhole camera.

    Args:
        intrinsics: [3, 3] in pixels.
        ego_from_camera: [4, 4] transform to the ego frame at the rear axle.
        image_shape: height and width in pixels.
    """

    def __init__(self, intrinsics: FloatArray, ego_from_camera: FloatArray, image_shape: tuple[int, int]) -> None:
        self.intrinsics = intrinsics
        self.ego_from_camera = ego_from_camera
        self.image_shape = image_shape
        v, u = np.indices(image_shape)
        (fx, _, cx), (_, fy, cy) = intrinsics[:2]
        camera_rays = np.stack([(u - cx) / fx, (v - cy) / fy, np.ones(image_shape)], axis=-1)
        self._rays = camera_rays @ ego_from_camera[:3, :3].T
        self._origin = ego_from_camera[:3, 3].copy()
        self._ground_depth = self._origin[2] / np.maximum(-self._rays[..., 2], self._origin[2] / 1000)

    def project_boxes(self, boxes: FloatArray) -> FloatArray:
        """Return the 2D boxes [M, 4] (x0, y0, x1, y1) of `boxes` [M, 6], clipped; zero for one behind the camera."""
        unit_corners = np.array([1 + 1j, 1 - 1j, -1 - 1j, -1 + 1j] * 2) / 2
        local_corners = boxes[:, 3:4] * unit_corners.real + 1j * boxes[:, 4:5] * unit_corners.imag
        offsets = local_corners * np.exp(1j * boxes[:, 2:3])
        heights = np.where(np.arange(8) > 3, boxes[:, 5:], 0.0)
        corners = [offsets.real + boxes[:, :1], offsets.imag + boxes[:, 1:2], heights, np.ones(offsets.shape)]
        x, y, z = np.einsum("ij,jmk->imk", np.linalg.inv(self.ego_from_camera)[:3], corners)
        (fx, _, cx), (_, fy, cy) = self.intrinsics[:2]
        u, v = fx * x / np.maximum(z, 1e-3) + cx, fy * y / np.maximum(z, 1e-3) + cy
        height, width = self.image_shape
        bounds = np.column_stack([u.min(axis=1), v.min(axis=1), u.max(axis=1), v.max(axis=1)])
        return np.where(z.max(axis=1, keepdims=True) > 0, bounds.clip(0, (width, height, width, height)), 0.0)

    def cast_rays(self, boxes: FloatArray) -> tuple[FloatArray, IntArray]:
        """Return the depth [H, W] in m and the instance ids [H, W]: a row of `boxes` [M, 6], `ROAD_ID` or `SKY_ID`."""
        depth = self._ground_depth.copy()
        instance_ids = np.where(depth < 999, ROAD_ID, SKY_ID)
        pixel_bounds = np.ceil(self.project_boxes(boxes)).astype(np.int64)
        _intersect_boxes(self._rays, self._origin, boxes, pixel_bounds, depth, instance_ids)
        return depth, instance_ids

    def compute_brightness(
        self, boxes: FloatArray, axle_pose: FloatArray, depth: FloatArray, instance_ids: IntArray
    ) -> FloatArray:
        """Return the brightness [H, W] in [0, 1], given the `depth` and `instance_ids` of `boxes` from `cast_rays`.

        The road texture is fixed in the frame in which the ego's `axle_pose` [3] is given.
        """
        brightness = np.empty(self.image_shape)
        _shade_pixels(self._rays, self._origin, axle_pose, boxes, depth, instance_ids, brightness)
        return brightness
