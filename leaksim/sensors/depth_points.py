"""Vehicle points from a generated depth image and its labels, without lens artifacts, speckle and depth noise."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from leaksim.sensors.pinhole import PinholeCamera
from leaksim.sensors.point_clouds import find_connected_components
from leaksim.units import BoolArray, FloatArray, IntArray

PIXEL_STRIDE = 2
MIN_COMPONENT_IMAGE_FRACTION = 1e-4
"""Smaller connected components are discarded as noise: 36 pixels of 448 x 800. A car at 50 m has about 500."""
MIN_SURFACE_AREA_M2 = 0.5
MIN_SURFACE_HEIGHT_M = 0.5
"""A vehicle's surface has at least this area and vertical extent. The rear of a car has about 2.5 m² and 1.4 m."""
CLOSE_SURFACE_IMAGE_FRACTION = 0.1
"""A surface that covers this fraction of the image needs neither: it may be a vehicle that exceeds the view."""
_MEDIAN_WINDOW_PX = 5
_DEPTH_BIN_RATIO = 1.15
"""Adjacent pixels belong to one surface if their depths are in the same or adjacent bins of this ratio."""
_ROAD_CLEARANCE_M = 0.2
_MAX_ROAD_HEIGHT_M = 0.5


def _compute_median_depths(vehicle_mask: BoolArray, depth: FloatArray, indices: IntArray) -> FloatArray:
    """Return the median [M] of `depth` [H, W] over `vehicle_mask` [H, W] in a window at each of `indices` [M, 2]."""
    masked_depth = np.pad(np.where(vehicle_mask, depth, np.inf), _MEDIAN_WINDOW_PX // 2, constant_values=np.inf)
    windows = sliding_window_view(masked_depth, (_MEDIAN_WINDOW_PX,) * 2)[*indices.T].reshape(len(indices), -1)
    windows.sort(axis=1)
    return windows[np.arange(len(indices)), np.isfinite(windows).sum(axis=1) // 2]


def _segment_surfaces(samples: IntArray, depths: FloatArray) -> IntArray:
    """Return the surface index [M], from 0, of `samples` [M, 2]: their connected components in `depths` [M]."""
    cells = np.column_stack([samples, (np.log(depths.clip(0.1)) // np.log(_DEPTH_BIN_RATIO)).astype(int)])
    cells -= cells.min(axis=0)
    mask = np.zeros(cells.max(axis=0) + 1, dtype=bool)
    mask[*cells.T] = True
    visited_cells, component_ids = find_connected_components(mask, 1)
    id_image = np.empty(mask.shape[:2], int)
    id_image[*visited_cells[:, :2].T] = component_ids
    return np.unique(id_image[*cells[:, :2].T], return_inverse=True)[1]


def extract_depth_points(vehicle_mask: BoolArray, depth: FloatArray, camera: PinholeCamera) -> FloatArray:
    """Return the ego-frame points [M, 3] of `vehicle_mask` [H, W], given `depth` [H, W] in m and `camera`.

    Every second row and column is sampled, and only surfaces that have the size of a vehicle are kept. A minimum depth
    would not suffice: it also removes a lead that the ego has penetrated.
    """
    vehicle_mask = vehicle_mask & (depth > 0)
    sampled_mask = vehicle_mask[::PIXEL_STRIDE, ::PIXEL_STRIDE]
    samples, _ = find_connected_components(sampled_mask, max(MIN_COMPONENT_IMAGE_FRACTION * sampled_mask.size, 5))
    if not len(samples):
        return np.empty((0, 3))
    indices = PIXEL_STRIDE * samples
    depths = _compute_median_depths(vehicle_mask, depth, indices)
    points = camera.unproject_pixels(indices[:, ::-1].astype(float), depths)
    heights_m = points[:, 2]

    surface_indices = _segment_surfaces(samples, depths)
    sample_counts = np.bincount(surface_indices)
    sample_areas_m2 = (PIXEL_STRIDE * depths) ** 2 / (camera.intrinsics[0, 0] * camera.intrinsics[1, 1])
    bottoms_m, tops_m = np.full(len(sample_counts), np.inf), np.full(len(sample_counts), -np.inf)
    np.minimum.at(bottoms_m, surface_indices, heights_m)
    np.maximum.at(tops_m, surface_indices, heights_m)
    is_vehicle = (np.bincount(surface_indices, sample_areas_m2) >= MIN_SURFACE_AREA_M2) & (
        tops_m - bottoms_m >= MIN_SURFACE_HEIGHT_M
    )
    is_vehicle |= sample_counts >= CLOSE_SURFACE_IMAGE_FRACTION * sampled_mask.size
    # Mislabeled road in front of a vehicle joins its surface, as the lowest points.
    is_road = heights_m < np.minimum(bottoms_m + _ROAD_CLEARANCE_M, _MAX_ROAD_HEIGHT_M)[surface_indices]
    return points[is_vehicle[surface_indices] & ~is_road]
