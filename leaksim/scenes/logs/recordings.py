"""Conversion of recordings with no ego, such as a drone's, into scenes in which each suitable vehicle is the ego."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.ndimage import median_filter

from leaksim.errors import InputError
from leaksim.portable.enums import AgentType
from leaksim.scenes.logs.clips import (
    MAX_TRACK_GAP_S,
    MIN_CLIP_DURATION_S,
    TIMESTAMP_DECIMALS,
    TIMESTAMP_TOLERANCE_S,
)
from leaksim.scenes.logs.raw_tracks import EGO_TRACK, RawTracks
from leaksim.scenes.logs.splits import VAL_SCENE_FRACTION, compute_split_hash
from leaksim.units import FloatArray, IntArray

BLOCK_DURATION_S = 30
MIN_EGO_DISPLACEMENT_M = 5.0
"""The minimum extent of an ego's path. The position of a parked vehicle drifts by less."""
MAX_NEIGHBOR_DISTANCE_M = 100.0
MIN_VAL_BLOCK_COUNT = 2
"""A confidence interval needs at least two clusters."""
_BATCH_ROW_COUNT = 250_000
_RENAMED_EGO_TRACK = "recorded-ego"
"""The name of a recording's own track `EGO_TRACK`, which is an ordinary vehicle there."""
_UNSUITABLE_REASONS = (
    "have no size, or a width over their length",
    f"are not logged for {MIN_CLIP_DURATION_S:g} s within one {BLOCK_DURATION_S} s block",
    f"move less than {MIN_EGO_DISPLACEMENT_M:g} m",
)


@dataclass(frozen=True)
class _Segments:
    """R rows in S segments, sorted by block, track and time. A segment has one block and no long gap."""

    table_indices: IntArray
    """[R] each row's position in the input table."""
    times_s: FloatArray
    """[R] since the recording's first row."""
    positions: FloatArray
    """[R, 2] in m."""
    row_bounds: IntArray
    """[S + 1] segment i has the rows from `row_bounds[i]` to `row_bounds[i + 1]`."""
    extents: FloatArray
    """[S, 2, 3] the minimum and the maximum of time, x and y."""
    track_ids: IntArray
    """[S] unique across recordings."""
    block_bounds: IntArray
    """[B + 1] block i has the segments from `block_bounds[i]` to `block_bounds[i + 1]`."""

    def get_row_range(self, segment: int) -> slice:
        """Return the rows of `segment`."""
        return slice(self.row_bounds[segment], self.row_bounds[segment + 1])

    def get_block_segments(self, segment: int) -> slice:
        """Return the segments of the block that contains `segment`."""
        block = np.searchsorted(self.block_bounds, segment, side="right") - 1
        return slice(self.block_bounds[block], self.block_bounds[block + 1])


class _Ego(NamedTuple):
    segment: int
    recording_name: str
    block_name: str
    scene_name: str


def split_recordings(raw_tracks: RawTracks) -> Iterator[RawTracks]:
    """Yield batches of scenes named `<recording>@<block start>s#<track>`, one for each vehicle that can be an ego.

    Each recording is cut into disjoint blocks of `BLOCK_DURATION_S`. A scene lies within one block, and has its split.
    It copies the rows of its neighbours, so memory and the counts in notes include an agent once for each scene.

    Args:
        raw_tracks: rows in any order. Each value of `scene` is a recording, and is the key of its map.
    """
    table = raw_tracks.table
    segments = _find_segments(table)
    ego_segments, unsuitable_counts = _select_ego_segments(table, segments)
    if not ego_segments:
        reasons = "; ".join(f"{count:,} {reason}" for reason, count in unsuitable_counts.items())
        raise InputError(
            f"{raw_tracks.source_name} has no vehicle that can be the ego: {reasons or 'no track is a vehicle'}; "
            "check the categories, --time-unit, and that x and y are in metres"
        )
    egos = [_name_ego(table, segments, segment) for segment in ego_segments]
    block_splits = _assign_block_splits(raw_tracks, segments, egos)
    note_counts = Counter(raw_tracks.note_counts)
    note_counts["vehicles that are each the ego of a clip"] += len(egos)
    train_count = sum(block_splits[ego.block_name] == "train" for ego in egos)
    note_counts["clips in train blocks, which are not evaluated unless --split selects them"] += train_count
    note_counts.update({f"vehicles that are no ego, because they {key}": n for key, n in unsuitable_counts.items()})
    template = replace(raw_tracks, note_counts=dict(note_counts))
    scenes: list[tuple[_Ego, IntArray]] = []
    row_count = 0
    for ego in egos:
        scenes.append((ego, _select_scene_rows(segments, ego.segment)))
        row_count += len(scenes[-1][1])
        if row_count >= _BATCH_ROW_COUNT or ego is egos[-1]:
            yield _build_batch(template, segments, scenes, block_splits)
            template, scenes, row_count = replace(template, excluded_counts={}, note_counts={}), [], 0


def _find_segments(table: pd.DataFrame) -> _Segments:
    recording_ids, _ = pd.factorize(table["scene"])
    track_codes, track_names = pd.factorize(table["track"])
    track_ids = recording_ids * len(track_names) + track_codes
    times_s = table["time"].to_numpy()
    start_times_s = table["time"].groupby(recording_ids).min().to_numpy()
    times_s = np.round(times_s - start_times_s[recording_ids], TIMESTAMP_DECIMALS)
    block_numbers = times_s // BLOCK_DURATION_S
    order = np.lexsort((times_s, track_ids, block_numbers, recording_ids))
    times_s, track_ids = times_s[order], track_ids[order]
    starts_block = np.r_[True, (np.diff(block_numbers[order]) != 0) | (np.diff(recording_ids[order]) != 0)]
    is_discontinuous = (np.diff(track_ids) != 0) | (np.diff(times_s) > MAX_TRACK_GAP_S + TIMESTAMP_TOLERANCE_S)
    starts = np.flatnonzero(starts_block | np.r_[True, is_discontinuous])
    positions = np.stack([table[name].to_numpy()[order] for name in ("x", "y")], axis=1)
    extents = [
        np.c_[ufunc.reduceat(times_s, starts), ufunc.reduceat(positions, starts)] for ufunc in (np.fmin, np.fmax)
    ]
    return _Segments(
        table_indices=order,
        times_s=times_s,
        positions=positions,
        row_bounds=np.r_[starts, len(order)],
        extents=np.stack(extents, axis=1),
        track_ids=track_ids[starts],
        block_bounds=np.r_[np.flatnonzero(starts_block[starts]), len(starts)],
    )


def _select_ego_segments(table: pd.DataFrame, segments: _Segments) -> tuple[list[int], Counter[str]]:
    """Return each vehicle's longest suitable segment, and the number of vehicles with none for each reason."""
    starts = segments.row_bounds[:-1]
    is_vehicle, has_size = (
        np.logical_and.reduceat(mask.to_numpy()[segments.table_indices], starts)
        for mask in (table["agent_type"] == AgentType.VEHICLE, table["length"] >= table["width"])
    )
    durations_s = np.round(np.ptp(segments.extents[:, :, 0], axis=1), TIMESTAMP_DECIMALS)
    # The number of consecutive criteria that each segment meets, in the order of `_UNSUITABLE_REASONS`.
    scores = has_size.astype(int) + (has_size & (durations_s >= MIN_CLIP_DURATION_S))
    for segment in np.flatnonzero(is_vehicle & (scores == 2)).tolist():
        # The median removes position outliers, which would make a parked vehicle an ego.
        positions = median_filter(segments.positions[segments.get_row_range(segment)], (3, 1), mode="mirror")
        scores[segment] += np.hypot(*np.ptp(positions, axis=0)) >= MIN_EGO_DISPLACEMENT_M
    ranked_segments = np.lexsort((-durations_s, -scores))
    ranked_segments = ranked_segments[is_vehicle[ranked_segments]]
    best_segments = ranked_segments[np.unique(segments.track_ids[ranked_segments], return_index=True)[1]]
    is_suitable = scores[best_segments] == len(_UNSUITABLE_REASONS)
    unsuitable_counts = Counter(_UNSUITABLE_REASONS[score] for score in np.sort(scores[best_segments[~is_suitable]]))
    return sorted(best_segments[is_suitable].tolist()), unsuitable_counts


def _name_ego(table: pd.DataFrame, segments: _Segments, segment: int) -> _Ego:
    first_row = segments.row_bounds[segment]
    recording_name, track_name = (table[name].iloc[segments.table_indices[first_row]] for name in ("scene", "track"))
    block_name = f"{recording_name}@{int(segments.times_s[first_row] // BLOCK_DURATION_S) * BLOCK_DURATION_S}s"
    return _Ego(segment, recording_name, block_name, f"{block_name}#{track_name}")


def _assign_block_splits(raw_tracks: RawTracks, segments: _Segments, egos: list[_Ego]) -> dict[str, str]:
    """Return the split of each block that has an ego: the one in its rows, or else one from a hash of its name.

    Blocks with no split in their rows are reassigned until one is train and `MIN_VAL_BLOCK_COUNT` are val.
    """
    splits, hashes = {}, {}
    for block_name, segment in {ego.block_name: ego.segment for ego in egos}.items():
        block = segments.get_block_segments(segment)
        table_indices = segments.table_indices[segments.row_bounds[block.start] : segments.row_bounds[block.stop]]
        split_names = sorted(
            {split_name.lower() for split_name in raw_tracks.table["split"].take(table_indices).unique()} - {""}
        )
        if len(split_names) > 1:
            raise InputError(
                f"{raw_tracks.source_name}: the rows of the block {block_name!r} have the splits "
                f"{' and '.join(map(repr, split_names))}; its clips overlap in time, so they need one split"
            )
        if not split_names:
            hashes[block_name] = compute_split_hash(block_name)
        splits[block_name] = (
            split_names[0] if split_names else "val" if hashes[block_name] < VAL_SCENE_FRACTION else "train"
        )
    unassigned_names = sorted(hashes, key=hashes.__getitem__)
    has_logged_train_block = any(split == "train" and name not in hashes for name, split in splits.items())
    if unassigned_names and len(splits) > 1 and not has_logged_train_block:
        splits[unassigned_names.pop()] = "train"
    missing_count = MIN_VAL_BLOCK_COUNT - Counter(splits.values())["val"]
    train_names = [name for name in unassigned_names if splits[name] == "train"]
    return splits | dict.fromkeys(train_names[: max(missing_count, 0)], "val")


def _select_scene_rows(segments: _Segments, ego_segment: int) -> IntArray:
    """Return the rows of `ego_segment`, then those of its neighbours that are needed to replay its time range."""
    ego_range, block = segments.get_row_range(ego_segment), segments.get_block_segments(ego_segment)
    ego_times_s, ego_positions = segments.times_s[ego_range], segments.positions[ego_range]
    margins = np.array([0.0, MAX_NEIGHBOR_DISTANCE_M, MAX_NEIGHBOR_DISTANCE_M])
    (minima, maxima), (ego_minimum, ego_maximum) = segments.extents[block].swapaxes(0, 1), segments.extents[ego_segment]
    is_candidate = ((minima <= ego_maximum + margins) & (maxima >= ego_minimum - margins)).all(axis=1)
    is_candidate[ego_segment - block.start] = False
    row_indices = [np.arange(ego_range.start, ego_range.stop)]
    for segment in (block.start + np.flatnonzero(is_candidate)).tolist():
        row_range = segments.get_row_range(segment)
        times_s = segments.times_s[row_range]
        start = row_range.start + max(int(times_s.searchsorted(ego_times_s[0], side="right")) - 1, 0)
        stop = min(row_range.start + int(times_s.searchsorted(ego_times_s[-1])) + 1, row_range.stop)
        dx, dy = (
            segments.positions[start:stop, axis] - np.interp(segments.times_s[start:stop], ego_times_s, coordinates)
            for axis, coordinates in enumerate(ego_positions.T)
        )
        if np.hypot(dx, dy).min() <= MAX_NEIGHBOR_DISTANCE_M:
            row_indices.append(np.arange(start, stop))
    return np.concatenate(row_indices)


def _build_batch(
    template: RawTracks, segments: _Segments, scenes: list[tuple[_Ego, IntArray]], block_splits: dict[str, str]
) -> RawTracks:
    """Return `template` with the rows and maps of `scenes`, each an ego and its result of `_select_scene_rows`."""
    egos, row_indices = zip(*scenes, strict=True)
    row_counts = [len(indices) for indices in row_indices]
    table = template.table.take(segments.table_indices[np.concatenate(row_indices)]).reset_index(drop=True)
    track_names = table["track"].to_numpy(dtype=object, copy=True)
    track_names[track_names == EGO_TRACK] = _RENAMED_EGO_TRACK
    for ego, start in zip(egos, np.cumsum(row_counts) - row_counts, strict=True):
        ego_range = segments.get_row_range(ego.segment)
        track_names[start : start + ego_range.stop - ego_range.start] = EGO_TRACK
    labels = np.array([(ego.scene_name, block_splits[ego.block_name]) for ego in egos], dtype=object)
    scene_names, splits = np.repeat(labels, row_counts, axis=0).T
    for name, values in {"scene": scene_names, "split": splits, "track": track_names}.items():
        table[name] = pd.Series(values, dtype=object)
    maps = {ego.scene_name: template.maps[ego.recording_name] for ego in egos if ego.recording_name in template.maps}
    return replace(template, table=table, maps=maps)
