"""Imputation of missing headings, and correction of boxes whose heading is flipped by 180 degrees."""

import numpy as np

from leaksim.geometry import wrap_angle
from leaksim.portable.enums import AgentType
from leaksim.scenes.batch import MIN_WALKING_SPEED_MPS
from leaksim.scenes.logs.clips import ROW_HEADING, ROW_POSE, ROW_POSITION, ROW_TIME, TIMESTAMP_TOLERANCE_S
from leaksim.scenes.logs.ego_route import select_waypoint_indices
from leaksim.scenes.logs.scene_rows import SceneRows, find_run_bounds
from leaksim.units import BoolArray, FloatArray

FLIP_THRESHOLD_RAD = np.radians(120.0)
"""A larger heading change between consecutive rows is a flipped box, because no vehicle turns that fast."""
MIN_NET_DISPLACEMENT_M = 2.0
"""Minimum displacement that defines a heading. A parked car's annotation can drift by less, in any direction."""
PEDESTRIAN_MOTION_WINDOW_S = 0.5


def fix_headings(scene: SceneRows) -> tuple[int, int]:
    """Impute and correct the headings of `scene` in place, and return the number imputed and the number flipped."""
    rows, track_bounds = scene.rows, find_run_bounds(scene.track_ids)
    is_missing = np.isnan(rows[:, ROW_HEADING])
    is_pedestrian = (scene.agent_types == AgentType.PEDESTRIAN) & (scene.track_ids > 0)
    is_discontinuous = np.r_[False, _detect_heading_jumps(rows)] & scene.continues_segment & ~is_pedestrian
    flipped_count = 0
    for track_index in np.flatnonzero(np.logical_or.reduceat(is_missing | is_discontinuous, track_bounds[:-1])):
        row_range = slice(track_bounds[track_index], track_bounds[track_index + 1])
        track, has_heading, segment_ids = rows[row_range], ~is_missing[row_range], scene.segment_ids[row_range]
        if is_pedestrian[row_range].all():
            for segment in np.split(track, find_run_bounds(segment_ids)[1:-1]):
                _impute_pedestrian_headings(segment, rows[0, ROW_HEADING])
        elif has_heading.any():
            segments = np.split(track[has_heading], find_run_bounds(segment_ids[has_heading])[1:-1])
            is_flipped = np.concatenate([_detect_flipped_rows(segment) for segment in segments])
            is_flipped &= (track_index > 0) & ~is_pedestrian[row_range][has_heading]
            flipped_count += int(is_flipped.sum())
            headings_rad = np.unwrap(track[has_heading, ROW_HEADING] + np.pi * is_flipped)
            track[:, ROW_HEADING] = wrap_angle(
                np.interp(track[:, ROW_TIME], track[has_heading, ROW_TIME], headings_rad)
            )
        elif track_index == 0:
            track[:, ROW_HEADING] = _estimate_ego_headings(track)
        else:
            track[:, ROW_HEADING] = _estimate_track_heading(track, rows[: track_bounds[1]])
    return int(is_missing.sum()), flipped_count


def _impute_pedestrian_headings(segment: FloatArray, default_heading: float) -> None:
    """Fill the missing headings of `segment` [R, 6] with the direction of its recent motion, or else the previous one.

    Only the first row reads a later row, the second. A pedestrian that has not moved yet has `default_heading`.
    """
    times_s, indices = segment[:, ROW_TIME], np.arange(len(segment))
    window_starts = times_s.searchsorted(times_s - PEDESTRIAN_MOTION_WINDOW_S + TIMESTAMP_TOLERANCE_S, side="right") - 1
    deltas = segment[np.maximum(indices, min(1, indices[-1]))] - segment[np.maximum(window_starts, 0)]
    dx, dy = deltas[:, ROW_POSITION].T
    is_walking = np.hypot(dx, dy) > MIN_WALKING_SPEED_MPS * deltas[:, ROW_TIME]
    headings_rad = segment[:, ROW_HEADING]
    np.copyto(headings_rad, np.arctan2(dy, dx), where=np.isnan(headings_rad) & is_walking)
    if np.isnan(headings_rad[0]):
        headings_rad[0] = default_heading
    headings_rad[:] = headings_rad[np.maximum.accumulate(np.where(np.isnan(headings_rad), 0, indices))]


def _detect_heading_jumps(rows: FloatArray) -> BoolArray:
    """Return the mask [R - 1] of heading changes over `FLIP_THRESHOLD_RAD` between consecutive `rows`."""
    return np.abs(wrap_angle(np.diff(rows[:, ROW_HEADING]))) > FLIP_THRESHOLD_RAD


def _detect_flipped_rows(track: FloatArray) -> BoolArray:
    """Return the mask of rows whose heading opposes the majority of `track`. The first row breaks a tie."""
    opposes_first_row = np.r_[0, np.cumsum(_detect_heading_jumps(track))] % 2 == 1
    return ~opposes_first_row if opposes_first_row.mean() > 0.5 else opposes_first_row


def _estimate_ego_headings(ego_rows: FloatArray) -> FloatArray:
    """Return the direction of travel at each of `ego_rows`, because a route needs more than a constant heading."""
    waypoints = ego_rows[select_waypoint_indices(ego_rows[:, ROW_POSE])]
    if len(waypoints) < 2:
        return np.zeros(len(ego_rows))
    dx, dy = np.gradient(waypoints[:, ROW_POSITION], axis=0).T
    return wrap_angle(np.interp(ego_rows[:, ROW_TIME], waypoints[:, ROW_TIME], np.unwrap(np.arctan2(dy, dx))))


def _estimate_track_heading(track: FloatArray, ego_rows: FloatArray) -> float:
    """Return the direction of the net displacement of `track`, or if it is small the nearest ego row's heading."""
    dx, dy = track[-1, ROW_POSITION] - track[0, ROW_POSITION]
    if np.hypot(dx, dy) >= MIN_NET_DISPLACEMENT_M:
        return float(np.arctan2(dy, dx))
    distances_m = np.hypot(*(ego_rows[:, ROW_POSITION] - track[0, ROW_POSITION]).T)
    return float(ego_rows[distances_m.argmin(), ROW_HEADING])
