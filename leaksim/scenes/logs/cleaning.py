"""The cleaning of a logged scene's tracks, before the scene is cut into clips."""

from collections.abc import Callable

import numpy as np

from leaksim.geometry import transform_to_frame
from leaksim.log_options import LogOptions
from leaksim.scenes.batch import LANE_AGENT_TYPES
from leaksim.scenes.logs.clips import ROW_HEADING, ROW_LENGTH, ROW_POSITION, ROW_TIME, ROW_WIDTH, ROW_X, ROW_Y
from leaksim.scenes.logs.discontinuities import (
    detect_identity_changes,
    detect_outlier_runs,
    detect_position_jumps,
    detect_position_outliers,
)
from leaksim.scenes.logs.headings import fix_headings
from leaksim.scenes.logs.levels import detect_other_level_rows
from leaksim.scenes.logs.preprocessing_stats import Correction, PreprocessingStats
from leaksim.scenes.logs.scene_rows import SceneRows, compute_deltas, find_run_bounds
from leaksim.units import BoolArray, IntArray

_EGO_BOX_MARGIN_M = 0.25
_MIN_DUPLICATE_ROW_FRACTION = 0.8
_MIN_DUPLICATE_DURATION_S = 1.0
_MAX_DUPLICATE_DRIFT_M = 1.0
"""The limit of the change in a duplicate's mean offset from the ego, between the two halves of its rows."""
_MAX_TEMPORARY_DUPLICATE_DRIFT_M = 0.4
"""That limit for a track that starts in the ego's box and later leaves it."""
_MAX_DUPLICATE_RELATIVE_SPEED_MPS = 3.0


def clean_scene(
    scene: SceneRows, options: LogOptions, stats: PreprocessingStats, describe_row: Callable[[int], str]
) -> SceneRows:
    """Return `scene` without the rows that must not be replayed, with its final segments and a heading in every row.

    Args:
        scene: a validated scene. Its arrays may be modified.
        options: `agents` selects the agent types.
        stats: receives the count of each correction.
        describe_row: returns the track, scene and time of a value of `scene.table_indices`, for the notes.
    """

    def record_rows(correction: Correction, indices: IntArray) -> None:
        stats.record(correction, len(indices), [describe_row(index) for index in scene.table_indices[indices]])

    def record_segments(correction: Correction, mask: BoolArray) -> None:
        if len(indices := np.flatnonzero(mask)):
            record_rows(correction, indices[find_run_bounds(scene.segment_ids[indices])[:-1]])

    scene.split_at_long_gaps()
    is_outlier = detect_position_outliers(scene)
    record_rows(Correction.POSITION_OUTLIER, np.flatnonzero(is_outlier))
    scene = scene.drop_rows(is_outlier)
    scene.split_at_long_gaps()
    is_jump = detect_position_jumps(scene)
    if (is_outlier := detect_outlier_runs(scene, is_jump)).any():
        record_rows(Correction.POSITION_OUTLIER, np.flatnonzero(is_outlier))
        is_jump = (is_jump & ~np.roll(is_outlier, 1))[~is_outlier]
        scene = scene.drop_rows(is_outlier)
    stats.record(Correction.LONG_GAP, _count_long_gaps(scene))
    scene.split_segments(is_jump)
    is_change = detect_identity_changes(scene)
    scene.split_segments(is_change)
    starts_track = (is_jump | is_change) & (scene.track_ids > 0)
    scene.track_ids[:] += np.cumsum(starts_track)
    record_rows(Correction.REUSED_ID, np.flatnonzero(starts_track))
    _assign_majority_types(scene)

    if options.agents == "vehicles":
        is_excluded = ~np.isin(scene.agent_types, LANE_AGENT_TYPES) & (scene.track_ids > 0)
        stats.record(Correction.NON_VEHICLE, np.count_nonzero(is_excluded & ~scene.continues_segment))
        scene = scene.drop_rows(is_excluded)
    is_other_level = detect_other_level_rows(scene)
    record_segments(Correction.OTHER_LEVEL, is_other_level)
    scene.split_segments(is_other_level)
    scene = scene.drop_rows(is_other_level)

    imputed_count, flipped_count = fix_headings(scene)
    stats.record(Correction.IMPUTED_HEADING, imputed_count)
    stats.record(Correction.FLIPPED_HEADING, flipped_count)
    is_duplicate = _detect_ego_duplicates(scene)
    record_segments(Correction.EGO_DUPLICATE, is_duplicate)
    return scene.drop_rows(is_duplicate)


def _count_long_gaps(scene: SceneRows) -> int:
    return int((~scene.continues_segment & (compute_deltas(scene.track_ids) == 0) & (scene.track_ids > 0)).sum())


def _assign_majority_types(scene: SceneRows) -> None:
    """Give all rows of each segment its most frequent agent type, because a classifier's output can flicker."""
    is_change = (compute_deltas(scene.agent_types) != 0) & scene.continues_segment
    for segment_id in set(scene.segment_ids[is_change].tolist()):
        agent_types = scene.agent_types[slice(*scene.segment_ids.searchsorted([segment_id, segment_id + 1]))]
        agent_types[:] = np.bincount(agent_types).argmax()


def _detect_ego_duplicates(scene: SceneRows) -> BoolArray:
    """Return the mask [R] of segments whose centre stays at a constant point of the ego's box.

    An agent that collides with the ego differs: it arrives from outside the box, or moves through it.
    """
    rows, ego_rows = scene.rows, scene.rows[: scene.ego_row_count]
    times_s, ego_times_s = rows[:, ROW_TIME], ego_rows[:, ROW_TIME]
    is_duplicate = np.zeros(len(rows), dtype=bool)
    half_size_m = 0.5 * ego_rows[:, ROW_LENGTH : ROW_WIDTH + 1].max(axis=0) + _EGO_BOX_MARGIN_M
    ego_x, ego_y = (np.interp(times_s, ego_times_s, ego_rows[:, axis], np.nan, np.nan) for axis in (ROW_X, ROW_Y))
    is_near = np.hypot(rows[:, ROW_X] - ego_x, rows[:, ROW_Y] - ego_y) <= np.hypot(*half_size_m)
    for segment_id in set(scene.segment_ids[is_near & (scene.track_ids > 0)].tolist()):
        start, stop = scene.segment_ids.searchsorted([segment_id, segment_id + 1])
        indices = start + np.flatnonzero(np.isfinite(ego_x[start:stop]))
        ego_headings = np.interp(times_s[indices], ego_times_s, np.unwrap(ego_rows[:, ROW_HEADING]))
        ego_poses = np.c_[ego_x[indices], ego_y[indices], ego_headings]
        offsets_m = transform_to_frame(rows[indices][:, None, ROW_POSITION], ego_poses)[:, 0]
        is_inside = (np.abs(offsets_m) <= half_size_m).all(axis=1)
        if is_inside.sum() < 2:
            continue
        duration_s = np.ptp(times_s[indices[is_inside]])
        first_half, second_half = np.array_split(offsets_m[is_inside], 2)
        drift_m = np.hypot(*(second_half.mean(axis=0) - first_half.mean(axis=0)))
        if is_inside.mean() >= _MIN_DUPLICATE_ROW_FRACTION:
            max_drift_m = min(_MAX_DUPLICATE_DRIFT_M, _MAX_DUPLICATE_RELATIVE_SPEED_MPS * duration_s)
            is_duplicate[start:stop] = drift_m <= max_drift_m
        elif is_inside[0] and duration_s >= _MIN_DUPLICATE_DURATION_S:
            is_duplicate[start:stop] = drift_m <= _MAX_TEMPORARY_DUPLICATE_DRIFT_M
    return is_duplicate
