"""Checks that a log's motion is consistent with its track ids, times, headings and coordinate frame."""

import re
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from leaksim.errors import InputError
from leaksim.log_options import LogOptions
from leaksim.portable.enums import AgentType
from leaksim.scenes.logs.sorted_tracks import SortedTracks
from leaksim.units import BoolArray, FloatArray, IntArray

MIN_MOVING_SPEED_MPS = 1.5
"""The speed over about 1 s above which the direction of travel is not dominated by annotation noise."""
MIN_EVIDENCE_DISTANCE_M = 20.0
"""The total distance of travel that is required to reject headings."""
MAX_HEADING_ERROR_RAD = np.radians(45.0)
"""Heading errors are clipped to this, so that a few flipped boxes cannot outweigh the rest."""
MIN_HEADING_IMPROVEMENT_RAD = np.radians(4.0)
"""The reduction in mean heading error that another convention must achieve, besides halving that error."""
MAX_FRAME_INDEX_SPEED_MPS = 4.0
"""The apparent speed of traffic at 40 m/s if a 10 Hz frame index is read as seconds."""
_MAX_FRAME_INDEX = 1e8
_FIXED_FRAME_HINT = "x and y must be in one fixed world frame, not relative to the ego"
_MIRRORED_CAUSE = "are mirrored relative to the positions: an axis is mirrored, or headings are clockwise"
_HEADING_CONVENTIONS = (
    (0.0, 1, ""),
    (np.pi / 2, -1, "are compass bearings (clockwise from north), or x and y are swapped"),
    (0.0, -1, _MIRRORED_CAUSE),
    (np.pi, -1, _MIRRORED_CAUSE),
)
"""The offset and sign that convert each convention to anticlockwise from x, and its description."""


def check_track_ids(tracks: SortedTracks) -> None:
    """Reject `tracks` whose ids are new at every frame, or are reassigned among the agents at every frame."""
    cause = "track ids appear to change at every frame; an agent must keep one id"
    has_successor = np.roll(tracks.continues_track, -1)
    is_single_row = ~tracks.continues_track & ~has_successor
    times_s = tracks.table["time"].to_numpy()
    for is_in_group in (~tracks.is_ego, ~tracks.is_ego & tracks.is_vehicle):
        is_invalid = is_single_row & is_in_group
        if is_invalid.sum() > 0.8 * is_in_group.sum() and len(np.unique(times_s[is_invalid])) >= 5:
            tracks.reject_rows(is_invalid, f"{is_invalid.sum():,} tracks have only one row, so {cause}")

    row_indices = np.flatnonzero(tracks.continues_track & has_successor)
    positions = _get_complex_positions(tracks)
    before_s, after_s = times_s[row_indices] - times_s[row_indices - 1], times_s[row_indices + 1] - times_s[row_indices]
    interpolated = (positions[row_indices - 1] * after_s + positions[row_indices + 1] * before_s) / (before_s + after_s)
    # An acceleration a displaces a row from the chord of its neighbours by a * before_s * after_s / 2.
    is_jump = np.abs(positions[row_indices] - interpolated) > 1.5 + 5 * before_s * after_s
    is_ego = tracks.is_ego[row_indices]
    jump_count = is_jump[~is_ego].sum()
    if jump_count >= max(10, 0.3 * (~is_ego).sum()) and is_jump[is_ego].sum() <= 0.05 * is_ego.sum():
        is_invalid = np.zeros(len(times_s), dtype=bool)
        is_invalid[row_indices[is_jump & ~is_ego]] = True
        tracks.reject_rows(is_invalid, f"the position jumps in {jump_count:,} rows, so {cause}")


def may_be_frame_indices(times: FloatArray, options: LogOptions) -> bool:
    """Return whether `times` [R], as logged in `options.time_unit`, are integer seconds but not Unix times."""
    return options.time_unit == "s" and bool(((times == np.round(times)) & (np.abs(times) < _MAX_FRAME_INDEX)).all())


def check_frame_index_times(tracks: SortedTracks, options: LogOptions) -> None:
    """Reject integer times whose column is named like a frame index, or that make all traffic implausibly slow."""
    if not may_be_frame_indices(tracks.raw_tracks.table["time"].to_numpy(), options):
        return
    source_name = tracks.raw_tracks.source_name
    hint = "divide it by the frame rate, or if it is in seconds multiply it by 1000 and pass --time-unit ms"
    column_name = options.get_column_mapping().get("time", "")
    if re.search(r"frame|step|tick|index|idx", column_name.lower()):
        raise InputError(f"{source_name}: the time column {column_name!r} appears to be a frame index; {hint}")
    stride = 5
    row_indices = _find_window_centres(tracks, stride)
    row_indices = row_indices[tracks.is_vehicle[row_indices]]
    positions, times_s = _get_complex_positions(tracks), tracks.table["time"].to_numpy()
    speeds_before, speeds_after = (
        np.abs(positions[row_indices + index_offset] - positions[row_indices])
        / np.abs(times_s[row_indices + index_offset] - times_s[row_indices])
        for index_offset in (-stride, stride)
    )
    is_moving = speeds_after > 0.15
    # A clip needs about 40 frames at 10 Hz, but `each_ego` has already cut the recording into blocks of 30.
    if is_moving.sum() < 30 or (times_s[tracks.is_ego].max() < 40 and not options.each_ego):
        return
    # Real congestion is as slow, but stops and starts. A 10 Hz frame index divides accelerations by 100.
    top_speed, speed_change = np.quantile([speeds_after, np.abs(speeds_after - speeds_before)], 0.99, axis=1)
    if top_speed < MAX_FRAME_INDEX_SPEED_MPS and speed_change < 0.4:
        raise InputError(
            f"{source_name}: every time is an integer and vehicles move steadily at no more than "
            f"{speeds_after.max():.2g} m/s, so time appears to be a frame index; {hint}"
        )


@dataclass(frozen=True)
class _Motion:
    """The M rows at which an agent moves faster than `MIN_MOVING_SPEED_MPS`."""

    rows: IntArray
    track_indices: IntArray
    directions: FloatArray
    """[M] the direction of travel in rad."""
    headings: FloatArray
    distances_m: FloatArray
    """[M] the distance travelled in one row interval."""

    def select_rows(self, is_selected: BoolArray) -> _Motion:
        """Return the part of this motion whose rows are in `is_selected` [R]."""
        return _Motion(*(getattr(self, field.name)[is_selected[self.rows]] for field in fields(self)))

    def compute_errors(self, headings: FloatArray) -> FloatArray:
        """Return the absolute angle [M] in rad between `headings` [M] and the direction of travel."""
        return np.abs((headings - self.directions + np.pi) % (2 * np.pi) - np.pi)

    def compute_mean_error(self, headings: FloatArray) -> float:
        """Return the mean of the clipped errors of `headings` [M], or 0 if nothing moves."""
        return float(np.minimum(self.compute_errors(headings), MAX_HEADING_ERROR_RAD).sum() / max(len(headings), 1))

    def count_tracks(self, is_counted: BoolArray | bool = True) -> int:
        """Return the number of tracks that travel at least 10 m, mostly at rows in `is_counted` [M]."""
        totals_m = np.bincount(self.track_indices, self.distances_m)
        counted_m = np.bincount(self.track_indices, self.distances_m * is_counted)
        return int(((totals_m >= 10) & (counted_m > 0.7 * totals_m)).sum())

    def count_misaligned_tracks(self) -> int:
        """Return the number of tracks that mostly move sideways or backward."""
        return self.count_tracks(self.compute_errors(self.headings) > MAX_HEADING_ERROR_RAD)


def check_headings(tracks: SortedTracks, options: LogOptions) -> None:
    """Reject vehicle headings that contradict the motion, naming the unit, convention or frame that explains it."""
    source_name = tracks.raw_tracks.source_name
    headings = tracks.table["heading"].to_numpy()
    motion = _measure_motion(tracks)
    vehicle_motion = motion.select_rows(tracks.is_vehicle & ~np.isnan(headings))
    ego_motion, other_motion = (vehicle_motion.select_rows(mask) for mask in (tracks.is_ego, ~tracks.is_ego))
    if ego_motion.distances_m.sum() > MIN_EVIDENCE_DISTANCE_M:
        if cause := _find_heading_convention(ego_motion, options):
            raise InputError(f"{source_name}: {cause}")
        if np.average(np.cos(ego_motion.compute_errors(ego_motion.headings)), weights=ego_motion.distances_m) < 0.5:
            raise InputError(
                f"{source_name}: the ego's heading does not match its direction of travel; headings must be "
                "anticlockwise from x (not compass bearings), and degrees require --angle-unit deg"
            )
    # One vehicle that is aligned with its path but moves backward is reversing, or has a flipped box.
    has_evidence = other_motion.count_tracks() > 1 or other_motion.count_tracks(
        np.abs(np.sin(other_motion.headings - other_motion.directions)) > 0.15
    )
    if has_evidence and other_motion.distances_m.sum() > MIN_EVIDENCE_DISTANCE_M:
        if cause := _find_heading_convention(other_motion, options):
            raise InputError(f"{source_name}: {cause}; otherwise, {_FIXED_FRAME_HINT}")
        if other_motion.count_misaligned_tracks() >= max(3, 0.6 * other_motion.count_tracks()):
            raise InputError(
                f"{source_name}: most vehicles move sideways or backward; headings must be anticlockwise from x, and "
                f"{_FIXED_FRAME_HINT}"
            )
    _check_ego_relative_frame(tracks, motion, other_motion)
    # If the motion fits both units, as on a road along x, only the range of the values distinguishes them.
    max_heading = np.nanmax(np.abs(headings[tracks.is_vehicle]), initial=0)
    if options.angle_unit == "rad" and 8 * np.pi < max_heading <= 360:
        degree_error = vehicle_motion.compute_mean_error(np.radians(vehicle_motion.headings))
        if degree_error < min(vehicle_motion.compute_mean_error(vehicle_motion.headings) + 0.01, 0.2):
            raise InputError(f"{source_name}: headings appear to be in degrees; if so, pass --angle-unit deg")


def _find_heading_convention(motion: _Motion, options: LogOptions) -> str | None:
    """Describe the unit and convention that fit `motion` much better than those in `options`, if there are any."""
    is_radians = options.angle_unit == "rad"
    unit_name, flag_value = ("degrees", "deg") if is_radians else ("radians", "rad")
    logged_error = motion.compute_mean_error(motion.headings)
    max_error = min(logged_error / 2, logged_error - MIN_HEADING_IMPROVEMENT_RAD)
    if max_error <= 0:
        return None
    converted_headings = np.radians(motion.headings) if is_radians else np.degrees(motion.headings)
    candidates = [
        (motion.compute_mean_error(offset + sign * headings), is_other_unit, cause)
        for is_other_unit, headings in ((False, motion.headings), (True, converted_headings))
        for offset, sign, cause in _HEADING_CONVENTIONS
    ]
    min_error = min(error for error, _, _ in candidates)
    if min_error >= max_error:
        return None
    # Among the candidates that fit about equally well, prefer the one that assumes the fewest faults.
    _, is_other_unit, cause = min(
        (candidate for candidate in candidates if candidate[0] < min_error + 0.02),
        key=lambda candidate: (candidate[1] + bool(candidate[2]), candidate[0]),
    )
    if not cause:
        return f"headings appear to be in {unit_name}; if so, pass --angle-unit {flag_value}"
    unit_hint = f", and they appear to be in {unit_name} (--angle-unit {flag_value})" if is_other_unit else ""
    return f"the direction of travel suggests that headings {cause}; they must be anticlockwise from x{unit_hint}"


def _check_ego_relative_frame(tracks: SortedTracks, motion: _Motion, other_vehicle_motion: _Motion) -> None:
    """Reject scenes whose ego is stationary while static objects move, or vehicles move sideways or backward."""
    positions, scene_starts = _get_complex_positions(tracks), tracks.scene_starts
    ego_origins = positions[scene_starts]
    ego_extents_m = np.maximum.reduceat(
        np.abs(positions - ego_origins[tracks.scene_indices]) * tracks.is_ego, scene_starts
    )
    is_stationary = ego_extents_m < 0.5
    is_static = tracks.table["agent_type"].to_numpy() == AgentType.STATIC_OBJECT
    # An ego that stays at the origin is itself evidence of a relative frame, so fewer moving agents suffice.
    for is_selected_scene, min_count, min_fraction in (
        (is_stationary & (np.abs(ego_origins) < 2), 1, 0.2),
        (is_stationary, 3, 0.5),
    ):
        is_selected = is_selected_scene[tracks.scene_indices]
        vehicles = other_vehicle_motion.select_rows(is_selected)
        static_count = (is_selected & is_static & ~tracks.continues_track).sum()
        for count, total_count, evidence in (
            (vehicles.count_misaligned_tracks(), vehicles.count_tracks(), "vehicles move sideways or backward"),
            (motion.select_rows(is_selected & is_static).count_tracks(), static_count, "static objects move"),
        ):
            if count >= max(min_count, min_fraction * total_count):
                raise InputError(
                    f"{tracks.raw_tracks.source_name}: the ego is stationary while {evidence}, so positions appear to "
                    f"be in the ego's frame; {_FIXED_FRAME_HINT}"
                )


def _measure_motion(tracks: SortedTracks) -> _Motion:
    """Return the motion of `tracks`, from central differences over about 1 s."""
    intervals_s = tracks.compute_deltas("time")[tracks.continues_track]
    stride = max(1, round(0.5 / np.median(intervals_s))) if len(intervals_s) else 1
    row_indices = _find_window_centres(tracks, stride)
    positions, times_s = _get_complex_positions(tracks), tracks.table["time"].to_numpy()
    displacements = positions[row_indices + stride] - positions[row_indices - stride]
    is_moving = np.abs(displacements) > MIN_MOVING_SPEED_MPS * (
        times_s[row_indices + stride] - times_s[row_indices - stride]
    )
    row_indices, displacements = row_indices[is_moving], displacements[is_moving]
    headings_rad = tracks.table["heading"].to_numpy()[row_indices]
    distances_m = np.abs(displacements) / (2 * stride)
    return _Motion(row_indices, tracks.track_indices[row_indices], np.angle(displacements), headings_rad, distances_m)


def _find_window_centres(tracks: SortedTracks, stride: int) -> IntArray:
    """Return the indices of the rows whose track has `stride` rows before and after them."""
    track_indices = tracks.track_indices
    return np.flatnonzero(track_indices[: -2 * stride] == track_indices[2 * stride :]) + stride


def _get_complex_positions(tracks: SortedTracks) -> NDArray[np.complex128]:
    """Return each row's position [R] in m as x + iy."""
    return tracks.table["x"].to_numpy() + 1j * tracks.table["y"].to_numpy()
