"""Detection of position outliers, and of the jumps at which a track's id passes to another road user."""

from itertools import pairwise

import numpy as np

from leaksim.portable.enums import AgentType
from leaksim.scenes.logs.clips import MAX_TRACK_GAP_S, ROW_LENGTH, ROW_POSITION, ROW_TIME, ROW_X, ROW_Y
from leaksim.scenes.logs.scene_rows import SceneRows, compute_deltas, compute_run_quantiles, find_run_bounds
from leaksim.units import BoolArray, FloatArray, IntArray

MAX_ACCELERATION_MPS2 = 10.0
"""The limit of tyre friction, about 1 g."""
MIN_OUTLIER_DEVIATION_M = 0.5
MAX_VEHICLE_SPEED_MPS = 90.0
MAX_PEDESTRIAN_SPEED_MPS = 15.0
"""It allows for logs that label cyclists as pedestrians."""
MIN_JUMP_DISTANCE_M = 3.0
"""About the distance between the centres of two adjacent vehicles."""
MIN_EGO_JUMP_DISTANCE_M = 10.0
"""A shorter jump of the ego is a correction of its localization, and does not split the scene."""
MIN_LENGTH_JUMP_RATIO, MIN_LENGTH_JUMP_M = 1.8, 2.0
_ACCELERATION_TOLERANCE_MPS2 = 3.0
_MAX_RESIDUAL_RATIO = 0.4
"""The neighbours' remaining deviation as a fraction of an outlier's. A permanent offset leaves 2/3."""
_NOISE_QUARTILE_FACTOR = 6.0
"""An outlier's deviation exceeds the lower quartile of its segment by this factor: 4.5 σ of Gaussian noise."""
_MIN_NOISE_ROW_COUNT = 12
_PERSISTENT_ROW_COUNT = 3
"""The number of rows on each side of a change in size or type that distinguishes it from flicker."""


def _measure_deviations(
    rows: FloatArray,
    indices: IntArray,
    first_indices: IntArray,
    last_indices: IntArray,
    skipped_indices: IntArray | None = None,
) -> tuple[FloatArray, FloatArray]:
    """Compare the `rows` [R, 6] at `indices` [C] with constant velocity through the two nearest rows of their segment.

    Args:
        first_indices: [C] the index of the segment's first row.
        last_indices: [C] the index of its last row.
        skipped_indices: [C] a row to ignore. `indices` and `last_indices` then refer to `rows` without it.

    Returns:
        The deviation [C] in m, and the deviation [C] in m that an acceleration of 1 m/s² explains.
    """
    stencil_indices = (
        indices,
        np.where(indices == first_indices, indices + 2, indices - 1),
        indices + np.where(indices == last_indices, -2, 1),
    )
    row, previous_row, next_row = (
        rows.take(index if skipped_indices is None else index + (index >= skipped_indices), 0)
        for index in stencil_indices
    )
    offset, chord = row - previous_row, next_row - previous_row
    fraction = offset[:, ROW_TIME] / chord[:, ROW_TIME]
    deviations_m = np.hypot(*(offset[:, axis] - fraction * chord[:, axis] for axis in (ROW_X, ROW_Y)))
    return deviations_m, 0.5 * np.abs(offset[:, ROW_TIME] * (offset[:, ROW_TIME] - chord[:, ROW_TIME]))


def detect_position_outliers(scene: SceneRows) -> BoolArray:
    """Return the mask [R] of rows that imply an impossible acceleration, and without which their track is smooth."""
    is_outlier = np.zeros(len(scene.rows), dtype=bool)
    bounds = find_run_bounds(scene.segment_ids)
    row_counts = np.diff(bounds)
    indices = np.flatnonzero(np.repeat(row_counts >= 4, row_counts))
    first_indices, last_indices = (
        np.repeat(bounds[:-1], row_counts)[indices],
        np.repeat(bounds[1:] - 1, row_counts)[indices],
    )
    deviations_m, unit_deviations_m = _measure_deviations(scene.rows, indices, first_indices, last_indices)
    is_endpoint = (indices == first_indices) | (indices == last_indices)
    scaled_deviations_m = deviations_m / (1 + is_endpoint)  # extrapolation doubles the noise
    is_candidate = scaled_deviations_m > MIN_OUTLIER_DEVIATION_M
    is_candidate &= deviations_m > MAX_ACCELERATION_MPS2 * unit_deviations_m
    if not is_candidate.any():
        return is_outlier
    noise_m = np.repeat(compute_run_quantiles(scaled_deviations_m, first_indices, 0.25), row_counts[row_counts >= 4])
    is_candidate &= (scaled_deviations_m > _NOISE_QUARTILE_FACTOR * noise_m) | (
        last_indices - first_indices < _MIN_NOISE_ROW_COUNT
    )
    indices, first_indices, last_indices, deviations_m = (
        array[is_candidate] for array in (indices, first_indices, last_indices, deviations_m)
    )
    is_isolated = np.ones(len(indices), dtype=bool)
    for neighbors in (np.maximum(indices - 1, first_indices), np.minimum(indices, last_indices - 1)):
        residuals_m, unit_residuals_m = _measure_deviations(
            scene.rows, neighbors, first_indices, last_indices - 1, indices
        )
        limits_m = np.maximum(_MAX_RESIDUAL_RATIO * deviations_m, _ACCELERATION_TOLERANCE_MPS2 * unit_residuals_m)
        is_isolated &= residuals_m <= limits_m
    is_outlier[indices[is_isolated]] = True
    # An outlier next to an endpoint also displaces the extrapolation to that endpoint.
    is_outlier[first_indices] &= ~is_outlier[first_indices + 1]
    is_outlier[last_indices] &= ~is_outlier[last_indices - 1]
    return is_outlier


def detect_position_jumps(scene: SceneRows) -> BoolArray:
    """Return the mask [R] of rows that their agent cannot have reached from the previous row of their segment.

    The step is either too fast for the agent's type, or faster than an adjacent step and inconsistent with both.
    """
    deltas, continues_segment = compute_deltas(scene.rows), scene.continues_segment
    distances_m = np.hypot(deltas[:, ROW_X], deltas[:, ROW_Y])
    is_jump = continues_segment & (distances_m > MIN_JUMP_DISTANCE_M)
    if not len(indices := np.flatnonzero(is_jump)):
        return is_jump
    displacements_m, intervals_s = deltas[indices][:, ROW_POSITION], deltas[indices, ROW_TIME]
    # The centre of a long vehicle shifts when more of it becomes visible.
    tolerances_m = np.maximum(0.5 * scene.rows[indices, ROW_LENGTH], MIN_JUMP_DISTANCE_M)
    tolerances_m[indices < scene.ego_row_count] = MIN_EGO_JUMP_DISTANCE_M
    is_consistent, is_faster = np.zeros((2, len(indices)), dtype=bool)
    for adjacent in (indices - 1, (indices + 1) % len(deltas)):
        exists = continues_segment[adjacent]
        adjacent_intervals_s = np.where(exists, deltas[adjacent, ROW_TIME], 1.0)
        expected_displacements_m = deltas[adjacent][:, ROW_POSITION] * (intervals_s / adjacent_intervals_s)[:, None]
        limits_m = tolerances_m + 0.5 * MAX_ACCELERATION_MPS2 * intervals_s * (intervals_s + adjacent_intervals_s)
        is_consistent |= exists & (np.hypot(*(displacements_m - expected_displacements_m).T) <= limits_m)
        is_faster |= exists & (distances_m[indices] > np.hypot(*expected_displacements_m.T))
    is_pedestrian = scene.agent_types[indices] == AgentType.PEDESTRIAN
    max_distances_m = np.where(is_pedestrian, MAX_PEDESTRIAN_SPEED_MPS, MAX_VEHICLE_SPEED_MPS) * intervals_s
    is_jump[indices] = (distances_m[indices] > max_distances_m + tolerances_m) | (is_faster & ~is_consistent)
    return is_jump


def detect_outlier_runs(scene: SceneRows, is_jump: BoolArray) -> BoolArray:
    """Return the mask [R] of rows between two jumps in `is_jump` [R], of which the second returns to the track."""
    is_outlier = np.zeros(len(scene.rows), dtype=bool)
    continues_segment = scene.continues_segment
    for start, stop in pairwise(np.flatnonzero(is_jump).tolist()):
        if is_outlier[start - 1] or scene.segment_ids[start] != scene.segment_ids[stop]:
            continue
        chord = scene.rows[stop] - scene.rows[start - 1]
        row_delta = scene.rows[start - 1] - scene.rows[start - 2]
        if continues_segment[start - 1] and not is_jump[start - 1] and chord[ROW_TIME] <= MAX_TRACK_GAP_S:
            error_m = np.hypot(*(chord - row_delta * chord[ROW_TIME] / row_delta[ROW_TIME])[ROW_POSITION])
            limit_m = MIN_OUTLIER_DEVIATION_M * 2 + 0.5 * _ACCELERATION_TOLERANCE_MPS2 * chord[ROW_TIME] ** 2
            is_outlier[start:stop] = error_m <= limit_m
    return is_outlier


def detect_identity_changes(scene: SceneRows) -> BoolArray:
    """Return the mask [R] of other agents' rows from which the type or the length is persistently different."""

    def exceeds_length_jump_threshold(lengths_m: FloatArray, other_lengths_m: FloatArray) -> bool:
        other_length_m = float(other_lengths_m.max())
        return float(lengths_m.min()) > max(MIN_LENGTH_JUMP_RATIO * other_length_m, other_length_m + MIN_LENGTH_JUMP_M)

    lengths_m, agent_types = scene.rows[:, ROW_LENGTH], scene.agent_types
    is_change = (np.abs(compute_deltas(lengths_m)) > MIN_LENGTH_JUMP_M) | (compute_deltas(agent_types) != 0)
    is_change &= scene.continues_segment & (scene.track_ids > 0)
    for index in np.flatnonzero(is_change).tolist():
        preceding_slice, following_slice = (
            slice(index - _PERSISTENT_ROW_COUNT, index),
            slice(index, index + _PERSISTENT_ROW_COUNT),
        )
        is_change[index] = (
            preceding_slice.start >= 0
            and following_slice.stop <= len(lengths_m)
            and scene.segment_ids[preceding_slice.start] == scene.segment_ids[following_slice.stop - 1]
            and (
                set(agent_types[preceding_slice]).isdisjoint(agent_types[following_slice])
                or exceeds_length_jump_threshold(lengths_m[preceding_slice], lengths_m[following_slice])
                or exceeds_length_jump_threshold(lengths_m[following_slice], lengths_m[preceding_slice])
            )
        )
    return is_change
