"""The rows of one logged scene during cleaning, and operations on their segments."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leaksim.scenes.logs.clips import MAX_TRACK_GAP_S, TIMESTAMP_TOLERANCE_S
from leaksim.units import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class SceneRows:
    """R rows, sorted by track (the ego first) and time. Each segment of a track becomes one agent."""

    rows: FloatArray
    """[R, 6] with the columns of `Clip.rows`. Its times are the logged ones, which the motion checks use."""
    replay_times_s: FloatArray
    """[R] the times on the clock that `LogOptions.clock` selects, by which gaps are measured."""
    z: FloatArray
    """[R] the height in m, or NaN."""
    agent_types: IntArray
    """[R] of `AgentType`."""
    table_indices: IntArray
    """[R] each row's index in the validated table."""
    track_ids: IntArray
    """[R] non-decreasing, and 0 for the ego."""
    segment_ids: IntArray
    """[R] non-decreasing. It changes with the track, and wherever a track must not be interpolated."""

    @property
    def ego_row_count(self) -> int:
        """The number of leading rows that are the ego's."""
        return int(self.track_ids.searchsorted(1))

    @property
    def continues_segment(self) -> BoolArray:
        """[R] whether the previous row belongs to the same segment."""
        return np.concatenate([[False], self.segment_ids[1:] == self.segment_ids[:-1]])

    def drop_rows(self, is_dropped: BoolArray) -> SceneRows:
        """Return the rows that are not in `is_dropped` [R]. Their segments are unchanged."""
        if not is_dropped.any():
            return self
        return SceneRows(*(getattr(self, field.name)[~is_dropped] for field in fields(self)))

    def split_segments(self, starts_segment: BoolArray) -> None:
        """Start a new segment at each row in `starts_segment` [R]."""
        self.segment_ids[:] += np.cumsum(starts_segment)

    def split_at_long_gaps(self) -> None:
        """Start a new segment after each gap of over `MAX_TRACK_GAP_S`."""
        self.split_segments(compute_deltas(self.replay_times_s) > MAX_TRACK_GAP_S + TIMESTAMP_TOLERANCE_S)


def compute_deltas(values: NDArray[Any]) -> NDArray[Any]:
    """Compute the change of `values` [R, ...] since the previous row, which is 0 in the first row."""
    deltas = np.zeros_like(values)
    np.subtract(values[1:], values[:-1], out=deltas[1:])
    return deltas


def find_run_bounds(ids: NDArray[Any]) -> IntArray:
    """Return the bounds [N + 1] of the N runs of equal values in the non-empty `ids` [R]."""
    return np.flatnonzero(np.concatenate([[True], ids[1:] != ids[:-1], [True]]))


def compute_run_quantiles(values: FloatArray, ids: IntArray, quantile: float) -> FloatArray:
    """Compute the lower `quantile` [N] of `values` [R] in each of the N runs of the non-decreasing `ids` [R]."""
    bounds = find_run_bounds(ids)
    return values[np.lexsort((values, ids))[bounds[:-1] + (quantile * (np.diff(bounds) - 1)).astype(np.int64)]]
