"""Sorting, deduplication and plausibility checks of a log's rows. `motion_checks` has the checks of their motion."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from leaksim.errors import InputError
from leaksim.log_options import LogOptions
from leaksim.portable.enums import AgentType
from leaksim.scenes.batch import DEFAULT_SIZES_M
from leaksim.scenes.logs.clips import MAX_TRACK_GAP_S
from leaksim.scenes.logs.motion_checks import check_frame_index_times, check_headings, check_track_ids
from leaksim.scenes.logs.raw_tracks import NUMERIC_COLUMNS, RawTracks
from leaksim.scenes.logs.sorted_tracks import SortedTracks, sort_tracks
from leaksim.scenes.logs.splits import complete_splits

VEHICLE_SIZE_LIMITS_M = {"length": (0.1, 100.0), "width": (0.05, 15.0)}
"""The minimum and maximum of each dimension."""
MAX_NON_VEHICLE_SIZE_M = 100.0
MAX_LOG_COORDINATE_M = 1e8
MAX_PLAUSIBLE_SPEED_MPS = 150.0
MAX_MEDIAN_SPEED_MPS = 70.0
"""The limit of the median speed of moving vehicles. Traffic at 22 m/s exceeds it if positions are in feet."""
MAX_EGO_SEPARATION_M = 1000.0
"""If no agent of any scene comes this close to the ego's path, they are not in the ego's coordinate frame."""
_SPLIT_CODES = {"": 0, "train": 1, "val": 2}


def validate_tracks(raw_tracks: RawTracks, options: LogOptions) -> SortedTracks:
    """Sort, deduplicate and check `raw_tracks`, which were converted from the units in `options`.

    In the result, times are in s from the ego's first row in each scene, every box has a size, and every scene has a
    split.
    """
    tracks = sort_tracks(raw_tracks)
    _fill_non_vehicle_sizes(tracks)
    _check_size_conventions(tracks)
    _check_size_limits(tracks)
    _check_positions(tracks)
    tracks = _drop_duplicate_rows(tracks)
    check_track_ids(tracks)
    _check_timestamps(tracks, options)
    check_frame_index_times(tracks, options)
    check_headings(tracks, options)
    tracks.table["split"] = pd.Series(_assign_splits(tracks)[tracks.scene_indices], dtype=object)
    return tracks


def _fill_non_vehicle_sizes(tracks: SortedTracks) -> None:
    """Replace each missing or non-positive size of a non-vehicle by its track's median, or else its type's default."""
    default_sizes_m = np.array([DEFAULT_SIZES_M[agent_type] for agent_type in AgentType])
    for name, defaults_m in zip(("length", "width"), default_sizes_m.T, strict=True):
        sizes_m = tracks.table[name]
        if (is_missing := ~tracks.is_vehicle & ~(sizes_m.to_numpy() > 0)).any():
            medians_m = sizes_m.mask(is_missing).groupby(tracks.track_indices).transform("median").to_numpy()
            fill_values_m = np.where(np.isnan(medians_m), defaults_m[tracks.table["agent_type"].to_numpy()], medians_m)
            tracks.table[name] = np.where(is_missing, fill_values_m, sizes_m)


def _check_size_conventions(tracks: SortedTracks) -> None:
    """Reject a log in which most egos, or most other vehicles, have sizes in feet or swapped sizes."""
    lengths_m, widths_m = (tracks.table[name].to_numpy() for name in ("length", "width"))
    # Road vehicles are 1.4 to 3.5 m wide, which is 4.6 to 11.5 feet.
    is_in_feet = (widths_m > 4.5) & (widths_m < 12) & (lengths_m > 1.5 * widths_m)
    is_swapped = (widths_m > 3) & (widths_m > 1.5 * lengths_m)
    for is_in_group in (tracks.is_ego, tracks.is_vehicle & ~tracks.is_ego):
        is_first_row = is_in_group & ~tracks.continues_track
        for is_invalid, cause in (
            (is_in_feet, "sizes appear to be in feet; multiply x, y, length and width by 0.3048 to give metres"),
            (is_swapped, "the length and width columns appear to be swapped"),
        ):
            if 2 * is_invalid[is_first_row].sum() > is_first_row.sum():
                tracks.reject_rows(
                    is_invalid & is_first_row, f"length is {{length:g}} and width is {{width:g}}: {cause}"
                )


def _check_size_limits(tracks: SortedTracks) -> None:
    track_table = tracks.table
    for name, (min_size_m, max_size_m) in VEHICLE_SIZE_LIMITS_M.items():
        tracks.reject_rows(
            track_table[name].isna().to_numpy(),
            f"{name} has no value, which a vehicle requires; any other road user needs a category",
        )
        tracks.reject_rows(
            tracks.is_vehicle & ~track_table[name].between(min_size_m, max_size_m).to_numpy(),
            f"{name} is {{{name}:g}}, but must be {min_size_m:g} to {max_size_m:g} metres",
        )
        tracks.reject_rows(
            track_table[name].to_numpy() > MAX_NON_VEHICLE_SIZE_M,
            f"{name} is {{{name}:g}}, but must be at most {MAX_NON_VEHICLE_SIZE_M:g} metres",
        )
    tracks.reject_rows(
        tracks.is_ego & (track_table["width"] > track_table["length"]).to_numpy(),
        "the ego's width, {width:g} m, exceeds its length, {length:g} m; check whether the columns are swapped",
    )


def _check_positions(tracks: SortedTracks) -> None:
    track_table = tracks.table
    for name in ("x", "y"):
        tracks.reject_rows(
            ~(np.abs(track_table[name].to_numpy()) <= MAX_LOG_COORDINATE_M),
            f"{name} is {{{name}:g}}, but must be within {MAX_LOG_COORDINATE_M:g} metres of the origin",
        )
    positions, scene_starts = track_table[["x", "y"]].to_numpy(), tracks.scene_starts
    max_extent_m = (np.maximum.reduceat(positions, scene_starts) - np.minimum.reduceat(positions, scene_starts)).max()
    if max_extent_m < 0.1:
        tracks.reject_rows(
            ~tracks.is_ego, "every vehicle is within 0.1 m of the ego; x and y must be in metres, not degrees"
        )
    ego_min, other_min, ego_max, other_max = (
        reduction.reduceat(np.where(is_in_group[:, None], positions, np.nan), scene_starts)
        for reduction in (np.fmin, np.fmax)
        for is_in_group in (tracks.is_ego, ~tracks.is_ego)
    )
    separations_m = np.maximum(other_min - ego_max, ego_min - other_max).max(axis=1)  # NaN if the ego is alone
    if not (separations_m <= MAX_EGO_SEPARATION_M).any():
        tracks.reject_rows(
            ~tracks.is_ego,
            f"every agent is over {MAX_EGO_SEPARATION_M:,.0f} m from the ego's path; "
            "all positions must be in one fixed frame, not relative to the ego",
        )


def _drop_duplicate_rows(tracks: SortedTracks) -> SortedTracks:
    """Drop rows that repeat a track and time, and reject them if their values conflict."""
    is_duplicate = tracks.continues_track & (tracks.compute_deltas("time") == 0)
    if not is_duplicate.any():
        return tracks
    for name in NUMERIC_COLUMNS[1:]:
        values = tracks.table[name].to_numpy()
        previous_values = np.roll(values, 1)
        is_conflict = is_duplicate & (values != previous_values) & ~(np.isnan(values) & np.isnan(previous_values))
        original_row = tracks.table.iloc[int(is_conflict.argmax()) - 1]
        label = f"{tracks.raw_tracks.row_label} {original_row['line']}" if "line" in original_row else "another row"
        tracks.reject_rows(
            is_conflict, f"{name} is {{{name}}}, but {label} has {original_row[name]} for the same track and time"
        )
    is_kept = ~is_duplicate
    return SortedTracks(
        raw_tracks=tracks.raw_tracks,
        table=tracks.table[is_kept].reset_index(drop=True),
        scene_indices=tracks.scene_indices[is_kept],
        is_ego=tracks.is_ego[is_kept],
        continues_track=tracks.continues_track[is_kept],
    )


def _check_timestamps(tracks: SortedTracks, options: LogOptions) -> None:
    """Reject times that are in another unit than `options.time_unit`, or on another clock than the ego's."""
    continues_track, is_ego = tracks.continues_track, tracks.is_ego
    if not (continues_track & is_ego).any():
        return
    source_name = tracks.raw_tracks.source_name
    hint = f"times are read as {options.time_unit!r}, so specify their unit with --time-unit (s, ms, us or ns)"
    intervals_s = tracks.compute_deltas("time")
    median_interval_s = np.median(intervals_s[continues_track & is_ego])
    if median_interval_s > MAX_TRACK_GAP_S:
        raise InputError(
            f"{source_name}: the ego's rows are {median_interval_s:g} s apart, over the limit of "
            f"{MAX_TRACK_GAP_S:g} s; {hint}, or convert a frame index to seconds"
        )
    distances_m = np.hypot(tracks.compute_deltas("x"), tracks.compute_deltas("y"))
    is_vehicle_step = continues_track & tracks.is_vehicle
    speeds_mps = distances_m[is_vehicle_step] / intervals_s[is_vehicle_step]
    p90_speed = np.quantile(speeds_mps, 0.9)
    if p90_speed > MAX_PLAUSIBLE_SPEED_MPS:
        raise InputError(f"{source_name}: vehicles move at {p90_speed:,.0f} m/s; x and y must be in metres, and {hint}")
    if (
        p90_speed > MAX_MEDIAN_SPEED_MPS
        and (median_speed := np.median(speeds_mps[speeds_mps > 1])) > MAX_MEDIAN_SPEED_MPS
    ):
        raise InputError(
            f"{source_name}: vehicles move at {median_speed:,.0f} m/s; x and y must be in metres, not feet, and {hint}"
        )
    times_s = tracks.table["time"].to_numpy()
    ego_end_times_s = np.maximum.reduceat(times_s * is_ego, tracks.scene_starts)
    if not (~is_ego & (times_s >= 0) & (times_s <= ego_end_times_s[tracks.scene_indices])).any():
        tracks.reject_rows(~is_ego, "no vehicle is logged in the ego's time range; all tracks must share one clock")


def _assign_splits(tracks: SortedTracks) -> NDArray[np.object_]:
    """Return each scene's split [S]: the one in its rows, or else one derived from a hash of its name."""
    value_indices, split_names = pd.factorize(tracks.table["split"])
    row_codes = np.array([_SPLIT_CODES.get(split_name.lower(), -1) for split_name in split_names])[value_indices]
    tracks.reject_rows(row_codes < 0, "split is {split!r}, but must be train, val or empty")
    scene_codes = np.maximum.reduceat(row_codes, tracks.scene_starts)
    tracks.reject_rows(
        (row_codes > 0) & (row_codes != scene_codes[tracks.scene_indices]),
        "split is train, but other rows of this scene are val",
    )
    scene_names = tracks.table["scene"].iloc[tracks.scene_starts].tolist()
    return complete_splits(scene_names, scene_codes > 0, scene_codes == _SPLIT_CODES["val"])
