"""Detection of agents on another level than the ego's route, as at an overpass."""

import numpy as np
lazy from scipy.ndimage import median_filter
lazy from scipy.spatial import KDTree

from leaksim.scenes.logs.clips import ROW_POSITION, ROW_TIME, ROW_Y
from leaksim.scenes.logs.scene_rows import SceneRows, find_run_bounds
from leaksim.units import BoolArray, FloatArray, IntArray

MIN_LEVEL_SEPARATION_M = 3.0
"""It is above the centre of a truck's box, and below the clearance of a bridge."""
MAX_LEVEL_SEPARATION_M = 50.0
"""A larger difference means that the two heights have different origins."""
MAX_COMPARISON_DISTANCE_M = 30.0
"""Farther from the ego's path, a difference in height may be terrain."""
_GRADE_MARGIN = 0.1
"""The grade that is allowed between an agent and the ego's path, in addition to the steeper of their own."""
_UNKNOWN_GRADE = 0.2
_MIN_GRADE_BASELINE_M = 5.0
_TIME_WEIGHT_MPS = 0.5
"""The distance that equals 1 s, when the nearest point of the ego's path is selected among several passes."""


def detect_other_level_rows(scene: SceneRows) -> BoolArray:
    """Return the mask [R] of rows that are above or below the nearest part of the ego's path.

    A run of rows that differ from that part by over `MIN_LEVEL_SEPARATION_M` is on another level if the road's grade
    cannot explain the difference for at least one of them.
    """
    is_other_level = np.zeros(len(scene.rows), dtype=bool)
    known_indices = np.flatnonzero(np.isfinite(scene.z))
    ego_count = int(known_indices.searchsorted(scene.ego_row_count))
    if ego_count in (0, len(known_indices)) or np.ptp(scene.z[known_indices]) <= MIN_LEVEL_SEPARATION_M:
        return is_other_level
    rows, z, segment_ids = scene.rows[known_indices], scene.z[known_indices], scene.segment_ids[known_indices]
    z[:ego_count] = median_filter(z[:ego_count], 3, mode="mirror")
    points = rows[:, ROW_TIME : ROW_Y + 1] * (_TIME_WEIGHT_MPS, 1.0, 1.0)
    may_differ = np.maximum(z - z[:ego_count].min(), z[:ego_count].max() - z) > MIN_LEVEL_SEPARATION_M
    # An agent that is near the ego and at its height is on its level, even if it is above an earlier pass.
    ego_times_s = rows[:ego_count, ROW_TIME]
    dx, dy, dz = (
        coordinates_m - np.interp(rows[:, ROW_TIME], ego_times_s, coordinates_m[:ego_count])
        for coordinates_m in (*rows.T[ROW_POSITION], z)
    )
    may_differ &= (np.abs(dz) > MIN_LEVEL_SEPARATION_M) | (np.hypot(dx, dy) > MAX_COMPARISON_DISTANCE_M)
    may_differ[:ego_count] = False
    nearest = np.zeros(len(z), dtype=np.int64)
    nearest[may_differ] = KDTree(points[:ego_count]).query(points[may_differ])[1]
    separations_m = np.abs(z - z[nearest]) * may_differ
    distances_m = np.hypot(*(rows[:, ROW_POSITION] - rows[nearest][:, ROW_POSITION]).T)
    grades = _estimate_grades(rows[:, ROW_POSITION], z, segment_ids)
    ego_grades = np.nan_to_num(grades[nearest], nan=0.0)
    allowed_grades = _GRADE_MARGIN + np.maximum(np.nan_to_num(grades, nan=_UNKNOWN_GRADE), ego_grades)
    is_unexplained = separations_m > MIN_LEVEL_SEPARATION_M + allowed_grades * distances_m
    is_unexplained &= (distances_m <= MAX_COMPARISON_DISTANCE_M) & (separations_m <= MAX_LEVEL_SEPARATION_M)

    bounds = find_run_bounds(2 * segment_ids + (separations_m > MIN_LEVEL_SEPARATION_M))
    for run in np.flatnonzero(np.logical_or.reduceat(is_unexplained, bounds[:-1])).tolist():
        first_index, last_index = bounds[run], bounds[run + 1] - 1
        segment_id = segment_ids[first_index]
        # The run extends to the ends of its segment over rows with no height.
        is_first = segment_ids[first_index - 1] != segment_id
        is_last = last_index + 1 == len(z) or segment_ids[last_index + 1] != segment_id
        start = scene.segment_ids.searchsorted(segment_id) if is_first else known_indices[first_index]
        stop = scene.segment_ids.searchsorted(segment_id, side="right") if is_last else known_indices[last_index] + 1
        # A single row is an outlier in z.
        is_other_level[start:stop] = last_index > first_index or (is_first and is_last)
    return is_other_level


def _estimate_grades(positions: FloatArray, z: FloatArray, segment_ids: IntArray) -> FloatArray:
    """Return the mean grade [R] of each row's segment, from `positions` [R, 2] and `z` [R]; NaN if it is too short."""
    bounds, points = find_run_bounds(segment_ids), np.c_[positions, z]
    dx, dy, dz = (np.maximum.reduceat(points, bounds[:-1]) - np.minimum.reduceat(points, bounds[:-1])).T
    baselines_m = np.hypot(dx, dy)
    return np.repeat(dz / np.where(baselines_m >= _MIN_GRADE_BASELINE_M, baselines_m, np.nan), np.diff(bounds))
