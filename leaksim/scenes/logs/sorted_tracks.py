"""A log's rows in scene, track and time order, which the input checks and segmentation work on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from leaksim.errors import InputError
from leaksim.portable.enums import AgentType
from leaksim.scenes.logs.clips import TIMESTAMP_DECIMALS
from leaksim.scenes.logs.raw_tracks import EGO_TRACK, RawTracks
from leaksim.scenes.logs.scene_rows import compute_deltas
from leaksim.units import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class SortedTracks:
    """R rows of S scenes, sorted by scene, track (the ego first) and time."""

    raw_tracks: RawTracks
    """The unsorted input."""
    table: pd.DataFrame
    scene_indices: IntArray
    """[R] the index of each row's scene."""
    is_ego: BoolArray
    continues_track: BoolArray
    """[R] whether the previous row belongs to the same track."""

    @property
    def scene_starts(self) -> IntArray:
        """[S] the index of each scene's first row."""
        return np.flatnonzero(np.diff(self.scene_indices, prepend=-1))

    @cached_property
    def track_indices(self) -> IntArray:
        """[R] the index of each row's track among the tracks of all scenes."""
        return np.cumsum(~self.continues_track) - 1

    @cached_property
    def is_vehicle(self) -> BoolArray:
        """[R] whether the row belongs to the ego or another vehicle."""
        return self.is_ego | (self.table["agent_type"].to_numpy() == AgentType.VEHICLE)

    def reject_rows(self, is_invalid: BoolArray, message_template: str) -> None:
        """Raise `InputError` for the first row in `is_invalid` [R], formatting `message_template` with its values."""
        if is_invalid.any():
            invalid_row = self.table.iloc[int(is_invalid.argmax())]
            line_suffix = f", {self.raw_tracks.row_label} {invalid_row['line']}" if "line" in invalid_row else ""
            track_label = f"scene {invalid_row['scene']!r}, track {invalid_row['track']!r}"
            context = f"{self.raw_tracks.source_name}{line_suffix} ({track_label})"
            raise InputError(f"{context}: {message_template.format(**invalid_row)}")

    def compute_deltas(self, column: str) -> FloatArray:
        """Return the change [R] in `column` since the previous row. It is meaningful only where `continues_track`."""
        return compute_deltas(self.table[column].to_numpy())


def sort_tracks(raw_tracks: RawTracks) -> SortedTracks:
    """Sort the rows of `raw_tracks`, and make their times relative to the ego's first row in each scene."""
    track_table = raw_tracks.table
    scene_indices, _ = _factorize_sorted(track_table["scene"])
    track_indices, track_names = _factorize_sorted(track_table["track"])
    track_ranks = np.where((track_names == EGO_TRACK)[track_indices], 0, track_indices + 1)
    sort_keys = scene_indices * (len(track_names) + 1) + track_ranks
    order = np.lexsort((track_table["time"].to_numpy(), sort_keys))
    tracks = SortedTracks(
        raw_tracks=raw_tracks,
        table=track_table.take(order).reset_index(drop=True),
        scene_indices=scene_indices[order],
        is_ego=track_ranks[order] == 0,
        continues_track=np.diff(sort_keys[order], prepend=-1) == 0,
    )
    is_scene_start = np.diff(tracks.scene_indices, prepend=-1) > 0
    tracks.reject_rows(is_scene_start & ~tracks.is_ego, "this scene has no ego track")
    times_s = tracks.table["time"].to_numpy()
    tracks.table["time"] = np.round(times_s - times_s[is_scene_start][tracks.scene_indices], TIMESTAMP_DECIMALS)
    return tracks


def _factorize_sorted(column: pd.Series) -> tuple[IntArray, pd.Index]:
    """Return each row's index into the sorted names in `column`, regardless of a categorical's category order."""
    value_indices, unique_values = pd.factorize(column)
    ranks, sorted_values = pd.factorize(pd.Index(np.asarray(unique_values), dtype=object), sort=True)
    return ranks[value_indices], sorted_values
