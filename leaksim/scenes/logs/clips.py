"""Clips, the continuous segments of logged scenes."""

from dataclasses import dataclass

import numpy as np

from leaksim.portable.vector_map import LazyMap
from leaksim.scenes.batch import MAX_PARKED_DISPLACEMENT_M
from leaksim.scenes.signals import SignalLog
from leaksim.storage import compute_hash
from leaksim.units import (
    DECISION_DT_S,
    DEFAULT_HISTORY_STEPS,
    DEFAULT_HORIZON_STEPS,
    SIM_DT_S,
    BoolArray,
    FloatArray,
    IntArray,
)

# Column indices of `Clip.rows`.
ROW_TIME, ROW_X, ROW_Y, ROW_HEADING, ROW_LENGTH, ROW_WIDTH = range(6)
ROW_POSITION = slice(ROW_X, ROW_Y + 1)
ROW_POSE = slice(ROW_X, ROW_HEADING + 1)

MAX_TRACK_GAP_S = 2.0
"""The longest gap in a track that is interpolated. A longer gap ends the track."""
LOG_TAKEOVER_TIME_S = (DEFAULT_HISTORY_STEPS - 1) * DECISION_DT_S
MIN_CLIP_DURATION_S = LOG_TAKEOVER_TIME_S + DECISION_DT_S + DEFAULT_HORIZON_STEPS * DECISION_DT_S
"""The duration that one decision needs."""
TIMESTAMP_DECIMALS = 6
"""Logged times are rounded to 1 µs, the precision of a Unix time in float64."""
TIMESTAMP_TOLERANCE_S = 1e-7
"""The tolerance for comparing rounded times."""


@dataclass(frozen=True)
class Clip:
    """R logged rows of N agents, the ego first. Each segment of a track with a long gap counts as an agent."""

    name: str
    scene: str
    """The logged scene, or the block of a recording, that the clip is part of. Its clips are not independent."""
    split: str
    location: str
    track_names: tuple[str, ...]
    """[N] sorted by first tick, then by name."""
    agent_types: IntArray
    """[N] each agent's `AgentType`."""
    rows: FloatArray
    """[R, 6] time in s since the ego's first row, x, y, heading, length and width, in the world frame."""
    row_ranges: IntArray
    """[N, 2] each agent's start and stop index in `rows`."""
    follows_gap: BoolArray
    """[R] whether rows of the same track are missing just before this row."""
    sample_tokens: tuple[str, ...]
    """The nuScenes sample token of each ego row, or ""."""
    map: LazyMap | None
    signal_log: SignalLog | None
    """The signals, with times in s since the ego's first row."""
    rear_axle_offset_m: float
    """Distance from the ego's box centre back to its rear axle."""

    @property
    def ego_rows(self) -> FloatArray:
        """The ego's part of `rows`."""
        return self.rows[: self.row_ranges[0, 1]]

    @property
    def first_rows(self) -> FloatArray:
        """[N, 6] each agent's first row."""
        return self.rows[self.row_ranges[:, 0]]

    @property
    def last_rows(self) -> FloatArray:
        """[N, 6] each agent's last row."""
        return self.rows[self.row_ranges[:, 1] - 1]

    @property
    def identity(self) -> str:
        """A hash of everything that determines the resampled scene."""
        arrays = [self.agent_types, self.rows, self.row_ranges, self.follows_gap]
        if self.signal_log:
            arrays += [self.signal_log.times_s, self.signal_log.states, *self.signal_log.lanes]
        map_identity = self.map and self.map.identity
        return compute_hash(self.name, self.track_names, map_identity, *(array.tobytes() for array in arrays))

    def get_moving_mask(self) -> BoolArray:
        """Return the mask [N] of agents whose net displacement exceeds `MAX_PARKED_DISPLACEMENT_M`."""
        displacements = self.last_rows[:, ROW_POSITION] - self.first_rows[:, ROW_POSITION]
        return np.hypot(*displacements.T) > MAX_PARKED_DISPLACEMENT_M


def compute_tick_range(start_s: FloatArray, end_s: FloatArray, duration_s: float) -> tuple[IntArray, IntArray]:
    """Return the first and last tick [N] of tracks logged from `start_s` to `end_s` [N] in a clip of `duration_s`."""
    first_ticks = np.ceil((start_s - TIMESTAMP_TOLERANCE_S) / SIM_DT_S)
    last_ticks = np.floor((np.minimum(end_s, duration_s) + TIMESTAMP_TOLERANCE_S) / SIM_DT_S)
    return np.maximum(first_ticks, 0).astype(np.int64), last_ticks.astype(np.int64)
