"""Segmentation of logged scenes into clips, at the long gaps and position jumps of the ego."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from leaksim.errors import InputError, prefix_errors
from leaksim.log_options import LogOptions
from leaksim.scenes.batch import MAX_PARKED_DISPLACEMENT_M
from leaksim.scenes.logs.cleaning import clean_scene
from leaksim.scenes.logs.clips import (
    LOG_TAKEOVER_TIME_S,
    MAX_TRACK_GAP_S,
    MIN_CLIP_DURATION_S,
    ROW_HEADING,
    ROW_LENGTH,
    ROW_POSITION,
    ROW_TIME,
    ROW_WIDTH,
    TIMESTAMP_DECIMALS,
    TIMESTAMP_TOLERANCE_S,
    Clip,
    compute_tick_range,
)
from leaksim.scenes.logs.preprocessing_stats import Correction, PreprocessingStats
from leaksim.scenes.logs.raw_tracks import NUMERIC_COLUMNS, RawTracks
from leaksim.scenes.logs.scene_rows import SceneRows, compute_deltas, compute_run_quantiles, find_run_bounds
from leaksim.scenes.logs.validation import validate_tracks
from leaksim.scenes.sources import get_cluster_name
from leaksim.units import DECISION_DT_S, SIM_DT_S, BoolArray, FloatArray, IntArray

MAX_CLIP_DURATION_S = 3600.0
MAX_CLIP_AGENT_COUNT = 20_000
MAX_CLIP_STATE_COUNT = 20_000_000
"""The maximum sum, over a clip's agents, of the number of ticks at which each exists."""
_LABEL_COLUMNS = ("scene", "track", "split", "location", "sample_token")


def split_into_clips(batches: Iterable[RawTracks], options: LogOptions) -> tuple[list[Clip], tuple[str, ...]]:
    """Return the clips that are long enough to replay, and one note for each kind of exclusion or correction.

    Args:
        batches: a reader's output, at least one batch.
        options: the clock, the agent types, and the units that validation checks.
    """
    stats = PreprocessingStats()
    clips: list[Clip] = []
    for raw_tracks in batches:
        batch_clips, batch_stats = split_batch(raw_tracks, options)
        clips += batch_clips
        stats += batch_stats
    check_clip_names([clip.name for clip in clips], raw_tracks.source_name, options)
    return clips, stats.format_notes()


def check_clip_names(names: Sequence[str], source_name: str, options: LogOptions) -> None:
    """Raise `InputError` unless the log `source_name`, read with `options`, has clips and their `names` are unique."""
    if not names:
        raise InputError(
            f"{source_name} has no scene in which the ego is logged for {MIN_CLIP_DURATION_S:g} s with no position "
            f"jump and no gap over {MAX_TRACK_GAP_S:g} s, which one decision needs (--time-unit is {options.time_unit})"
        )
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InputError(f"{source_name}: {name!r} names a scene and a segment of another; rename the scene")


def split_batch(raw_tracks: RawTracks, options: LogOptions) -> tuple[list[Clip], PreprocessingStats]:
    """Validate, clean and cut `raw_tracks` with `options`, and return its clips, possibly none, and statistics.

    Each scene is cleaned and cut independently of the others.
    """
    tracks = validate_tracks(raw_tracks, options)
    stats = PreprocessingStats(raw_tracks.notes, Counter(raw_tracks.note_counts), Counter(raw_tracks.excluded_counts))
    columns = {name: tracks.table[name].to_numpy() for name in (*NUMERIC_COLUMNS, "z", "agent_type")}
    labels = {name: tracks.table[name].array for name in _LABEL_COLUMNS}  # `to_numpy` would expand a categorical

    def describe_row(index: int) -> str:
        return f"{labels['track'][index]} in {labels['scene'][index]} at {columns['time'][index]:.1f} s"

    clips = []
    for start, stop in pairwise([*tracks.scene_starts, len(tracks.table)]):
        with prefix_errors(f"{raw_tracks.source_name}, scene {labels['scene'][start]!r}"):
            scene = _extract_scene(columns, tracks.continues_track, slice(start, stop), options)
            clips += _split_scene(clean_scene(scene, options, stats, describe_row), labels, raw_tracks, stats)
    return clips, stats


def _extract_scene(
    columns: dict[str, Any], continues_track: BoolArray, row_range: slice, options: LogOptions
) -> SceneRows:
    """Copy the scene at `row_range` of a validated table's numeric `columns`, with one segment for each track."""
    # Adding 0.0 turns -0.0 into 0.0, so the sign of zero cannot change `Clip.identity`.
    rows = np.stack([columns[name][row_range] for name in NUMERIC_COLUMNS], axis=1, dtype=np.float64) + 0.0
    times_s, track_ids = rows[:, ROW_TIME], np.cumsum(~continues_track[row_range]) - 1
    is_nominal = options.clock == "nominal"
    return SceneRows(
        rows=rows,
        replay_times_s=_convert_to_nominal_clock(times_s, times_s[track_ids == 0]) if is_nominal else times_s,
        z=columns["z"][row_range].astype(np.float64),
        agent_types=columns["agent_type"][row_range].astype(np.int8),
        table_indices=np.arange(row_range.start, row_range.stop),
        track_ids=track_ids,
        segment_ids=track_ids.copy(),
    )


def _split_scene(
    scene: SceneRows, labels: dict[str, Any], raw_tracks: RawTracks, stats: PreprocessingStats
) -> list[Clip]:
    """Return the clips of the cleaned `scene`, and update `stats`. `labels` holds the table's text columns."""
    rows, table_indices = scene.rows, scene.table_indices
    scene_name = labels["scene"][table_indices[0]]
    ego_range, other_range = slice(scene.ego_row_count), slice(scene.ego_row_count, None)
    rows[:, ROW_TIME] = scene.replay_times_s
    intervals_s, continues_segment = compute_deltas(rows[:, ROW_TIME]), scene.continues_segment
    follows_gap = np.concatenate(
        [_detect_gaps(intervals_s[row_range], continues_segment[row_range]) for row_range in (ego_range, other_range)]
    )
    follows_gap |= compute_deltas(table_indices) > 1  # an outlier was dropped

    ego_segments = list(pairwise(find_run_bounds(scene.segment_ids[ego_range])))
    clips, signal_log = [], raw_tracks.signal_logs.get(scene_name)
    is_used = np.zeros(len(rows), dtype=bool)
    for start, stop in ego_segments:
        duration_s = rows[stop - 1, ROW_TIME] - rows[start, ROW_TIME]
        if duration_s < MIN_CLIP_DURATION_S - TIMESTAMP_TOLERANCE_S:
            stats.record(Correction.SHORT_SEGMENT, 1, [f"{scene_name} ({duration_s:.1f} s)"])
            continue
        clip_times_s = np.round(rows[:, ROW_TIME] - rows[start, ROW_TIME], TIMESTAMP_DECIMALS)
        row_indices, row_ranges = _select_clip_rows(clip_times_s, continues_segment, clip_times_s[stop - 1])
        is_used[row_indices] = True
        clip_rows, first_indices = rows[row_indices], row_indices[row_ranges[:, 0]]
        clip_rows[:, ROW_TIME] = clip_times_s[row_indices]
        stats.record(Correction.VARYING_SIZE, _assign_constant_sizes(clip_rows, row_ranges))
        clip_follows_gap = follows_gap[row_indices]
        clip_follows_gap[row_ranges[:, 0]] = False
        stats.record(Correction.INTERPOLATED_GAP, np.count_nonzero(clip_follows_gap))
        clips.append(
            Clip(
                name=scene_name,
                scene=get_cluster_name(scene_name),
                split=labels["split"][table_indices[0]],
                location=max(np.asarray(labels["location"][table_indices[ego_range]])),
                track_names=tuple(np.asarray(labels["track"][table_indices[first_indices]])),
                agent_types=scene.agent_types[first_indices],
                rows=clip_rows,
                row_ranges=row_ranges,
                follows_gap=clip_follows_gap,
                sample_tokens=tuple(np.asarray(labels["sample_token"][table_indices[start:stop]])),
                map=raw_tracks.maps.get(scene_name),
                signal_log=signal_log and replace(signal_log, times_s=signal_log.times_s - rows[start, ROW_TIME]),
                rear_axle_offset_m=raw_tracks.rear_axle_offset_m,
            )
        )
    stats.record(Correction.UNUSED_ROW, np.count_nonzero(~is_used[other_range]))
    if len(ego_segments) > 1:
        stats.record(Correction.SPLIT_SCENE, 1, [scene_name])
    if any(_detect_reversing(clip.ego_rows) for clip in clips):
        stats.record(Correction.REVERSING_EGO, 1, [scene_name])
    if len(clips) > 1:
        return [replace(clip, name=f"{scene_name}~{number}") for number, clip in enumerate(clips, 1)]
    return clips


def _convert_to_nominal_clock(times_s: FloatArray, key_frame_times_s: FloatArray) -> FloatArray:
    """Warp `times_s` so that consecutive `key_frame_times_s` are whole multiples of `DECISION_DT_S` apart."""
    step_counts = np.diff(key_frame_times_s) / DECISION_DT_S
    if len(step_counts) and (step_counts.min() <= 0.5 or abs(np.quantile(step_counts, 0.25) - 1) > 0.25):
        raise InputError(
            f"--clock nominal requires key frames about {DECISION_DT_S} s apart, but the ego's rows are "
            f"{step_counts.min() * DECISION_DT_S:.3g} to {step_counts.max() * DECISION_DT_S:.3g} s apart"
        )
    nominal_times_s = DECISION_DT_S * np.r_[0.0, np.cumsum(np.rint(step_counts))]
    corrections_s = np.interp(times_s, key_frame_times_s, nominal_times_s - key_frame_times_s)
    return np.round(times_s + corrections_s, TIMESTAMP_DECIMALS)


def _detect_gaps(intervals_s: FloatArray, continues_segment: BoolArray) -> BoolArray:
    """Return the mask of `intervals_s` over 1.5 times their lower median, which is clamped to [`SIM_DT_S`, 1 s]."""
    sorted_intervals_s = np.sort(intervals_s[continues_segment])
    median_s = sorted_intervals_s[(len(sorted_intervals_s) - 1) // 2] if len(sorted_intervals_s) else 0.0
    return continues_segment & (intervals_s > 1.5 * min(max(median_s, SIM_DT_S), 1.0) + TIMESTAMP_TOLERANCE_S)


def _select_clip_rows(
    times_s: FloatArray, continues_segment: BoolArray, duration_s: float
) -> tuple[IntArray, IntArray]:
    """Return the indices of the rows needed to replay `times_s` [R] from 0 to `duration_s`, and `Clip.row_ranges`.

    They include the row on either side of that interval that interpolation needs.
    """
    has_successor = np.roll(continues_segment, -1)
    is_after_start = (times_s >= 0) | (has_successor & (np.roll(times_s, -1) > 0))
    is_before_end = (times_s <= duration_s) | (continues_segment & (np.roll(times_s, 1) < duration_s))
    row_indices = np.flatnonzero(is_after_start & is_before_end)
    segment_starts = np.flatnonzero(~continues_segment[row_indices] | (np.diff(row_indices, prepend=-2) > 1))
    row_counts = np.diff(segment_starts, append=len(row_indices))
    first_ticks, last_ticks = compute_tick_range(
        times_s[row_indices[segment_starts]], times_s[row_indices[segment_starts + row_counts - 1]], duration_s
    )
    covers_tick = first_ticks <= last_ticks
    _check_clip_size(duration_s, (last_ticks - first_ticks + 1)[covers_tick])
    stops = np.cumsum(row_counts[covers_tick])
    row_ranges = np.stack([stops - row_counts[covers_tick], stops], axis=1)
    slot_order = np.argsort(first_ticks[covers_tick], kind="stable")
    return row_indices[np.repeat(covers_tick, row_counts)], row_ranges[slot_order]


def _check_clip_size(duration_s: float, tick_counts: IntArray) -> None:
    """Raise `InputError` if a clip of `duration_s` whose agents exist for `tick_counts` [N] ticks is too large."""
    agent_count, state_count = len(tick_counts), int(tick_counts.sum())
    if duration_s > MAX_CLIP_DURATION_S or agent_count > MAX_CLIP_AGENT_COUNT or state_count > MAX_CLIP_STATE_COUNT:
        raise InputError(
            f"it has {agent_count:,} agents, present for {state_count * SIM_DT_S:,.0f} s in total, over "
            f"{duration_s:,.0f} s; the limits are {MAX_CLIP_AGENT_COUNT:,} agents, "
            f"{MAX_CLIP_STATE_COUNT * SIM_DT_S:,.0f} s in total and {MAX_CLIP_DURATION_S:,.0f} s; "
            "split it into shorter scenes"
        )


def _assign_constant_sizes(rows: FloatArray, row_ranges: IntArray) -> int:
    """Give each agent the median size of its first `LOG_TAKEOVER_TIME_S`, and return how many had a varying size.

    An agent that exists from the start thus has a size that no row after the planner's takeover affects. `rows` and
    `row_ranges` are those of a `Clip`, and `rows` is modified in place.
    """
    starts, stops = np.sort(row_ranges, axis=0).T
    agent_indices = np.repeat(np.arange(len(starts)), stops - starts)
    sizes = rows[:, ROW_LENGTH : ROW_WIDTH + 1]
    varying_count = int(np.logical_or.reduceat(sizes != sizes[starts][agent_indices], starts).any(axis=1).sum())
    if varying_count:
        is_initial = rows[:, ROW_TIME] <= rows[starts, ROW_TIME][agent_indices] + LOG_TAKEOVER_TIME_S
        for values in sizes.T:
            values[:] = compute_run_quantiles(values[is_initial], agent_indices[is_initial], 0.5)[agent_indices]
    return varying_count


def _detect_reversing(ego_rows: FloatArray) -> bool:
    """Return whether the ego ever moves backward by more than `MAX_PARKED_DISPLACEMENT_M`."""
    dx, dy = np.diff(ego_rows[:, ROW_POSITION], axis=0).T
    headings_rad = ego_rows[1:, ROW_HEADING]
    progress_m = np.r_[0.0, np.cumsum(dx * np.cos(headings_rad) + dy * np.sin(headings_rad))]
    return bool((np.maximum.accumulate(progress_m) - progress_m).max() > MAX_PARKED_DISPLACEMENT_M)
