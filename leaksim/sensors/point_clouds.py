"""Connected components, vehicle point clouds from occupancy grids, and the position and containment tests on points."""

import numpy as np

from leaksim.geometry import transform_to_frame
from leaksim.jit import kernel
from leaksim.sensors.cases import CORRIDOR_HALF_WIDTH_M
from leaksim.units import BoolArray, FloatArray, IntArray

VOXEL_SIZE_M = 0.4
GRID_ORIGIN_M = np.array([-40.0, -40.0, -1.0])
GRID_HALF_EXTENT_M = -GRID_ORIGIN_M[0]
MIN_COMPONENT_VOXELS = 12
"""Smaller connected components are discarded as noise. A car has about 200 voxels."""


@kernel
def _flood_fill(
    is_unvisited: BoolArray,
    seed_indices: IntArray,
    neighbor_offsets: IntArray,
    cell_indices: IntArray,
    component_ids: IntArray,
) -> None:
    """Label the connected components of a flattened mask by breadth-first search.

    Args:
        is_unvisited: the flattened mask, which is cleared.
        seed_indices: [M] the indices of its set cells.
        neighbor_offsets: the index offset of each neighbor of a cell.
        cell_indices: output array [M] of the cells, grouped by component. It is also the queue.
        component_ids: output array [M]. A component's id is the index of its first element in `cell_indices`.
    """
    head = tail = 0
    for seed_index in seed_indices:
        if is_unvisited[seed_index]:
            component_id = tail
            is_unvisited[seed_index] = False
            cell_indices[tail] = seed_index
            tail += 1
            while head < tail:
                for offset in neighbor_offsets:
                    neighbor_index = cell_indices[head] + offset
                    if is_unvisited[neighbor_index]:
                        is_unvisited[neighbor_index] = False
                        cell_indices[tail] = neighbor_index
                        tail += 1
                component_ids[head] = component_id
                head += 1


def find_connected_components(mask: BoolArray, min_size: float) -> tuple[IntArray, IntArray]:
    """Return the indices [M, ndim] and component ids [M] of the cells of `mask` in components of `min_size` or more.

    Diagonal neighbors are connected. Unlike `ndimage.label`, this visits only the set cells, which are sparse.
    """
    padded_mask = np.zeros(np.add(mask.shape, 2), dtype=bool)
    padded_mask[(slice(1, -1),) * mask.ndim] = mask
    neighbor_offsets = np.array(padded_mask.strides) @ (np.indices((3,) * mask.ndim).reshape(mask.ndim, -1) - 1)
    seed_indices = np.flatnonzero(padded_mask)
    cell_indices, component_ids = np.empty_like(seed_indices), np.empty_like(seed_indices)
    _flood_fill(padded_mask.ravel(), seed_indices, neighbor_offsets, cell_indices, component_ids)
    is_large = np.bincount(component_ids)[component_ids] >= min_size
    return np.column_stack(np.unravel_index(cell_indices[is_large], padded_mask.shape)) - 1, component_ids[is_large]


def extract_voxel_points(
    vehicle_mask: BoolArray, min_voxels: int = MIN_COMPONENT_VOXELS
) -> tuple[FloatArray, IntArray]:
    """Return the ego-frame voxel centers [M, 3] and component ids [M] of `vehicle_mask` [200, 200, 16].

    Components of fewer than `min_voxels` are discarded.
    """
    voxels, component_ids = find_connected_components(vehicle_mask, min_voxels)
    return GRID_ORIGIN_M + VOXEL_SIZE_M * (voxels + 0.5), component_ids


def estimate_rear_from_points(
    frenet_points: FloatArray, offset_m: float, station_range_m: tuple[float, float], length_m: float, min_points: int
) -> float:
    """Estimate a vehicle's rear station as the 5th percentile of the stations of the points in its corridor.

    Args:
        frenet_points: [M, 2] stations and lateral offsets of all vehicle points.
        offset_m: the lateral offset of the corridor's center.
        station_range_m: the range of stations to search.
        length_m: the vehicle's length. Only the first `length_m` of the points are used.
        min_points: the minimum number of points in `station_range_m`.

    Returns:
        The station, or NaN if there are too few points, or if they continue behind `station_range_m` and so belong to
        another vehicle.
    """
    start_station, end_station = station_range_m
    stations = frenet_points[np.abs(frenet_points[:, 1] - offset_m) <= CORRIDOR_HALF_WIDTH_M, 0]
    window_stations = stations[(stations >= start_station) & (stations <= end_station)]
    behind_point_count = np.count_nonzero((stations < start_station) & (stations > start_station - VOXEL_SIZE_M))
    if len(window_stations) < min_points or behind_point_count >= min_points:
        return np.nan
    first_station = np.partition(window_stations, min_points - 1)[min_points - 1]
    return float(np.percentile(window_stations[window_stations <= first_station + length_m], 5))


def is_inside_box(points: FloatArray, pose: FloatArray, size: FloatArray) -> BoolArray:
    """Return the mask [...] of `points` [..., 2] inside the box with center `pose` [3] and `size` [2]."""
    return np.asarray((np.abs(transform_to_frame(points, pose)) <= size / 2).all(axis=-1))
