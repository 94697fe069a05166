"""The record of traffic signals in a log."""

from dataclasses import dataclass

import numpy as np

from leaksim.portable.enums import SignalState
from leaksim.units import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class SignalLog:
    """The states of S signals at T times. Each signal controls one lane."""

    times_s: FloatArray
    """[T] increasing, on the clock of the scene's tracks."""
    states: IntArray
    """[S, T] uint8 `SignalState`."""
    lanes: tuple[FloatArray, ...]
    """[S] the lane's centreline [K, 2] in m in the world frame, from the stop point onward, with K >= 2."""

    def sample_states(self, times_s: FloatArray) -> IntArray:
        """Return the states [S, L] that were last logged at or before each of `times_s` [L]."""
        padded_states = np.pad(self.states, ((0, 0), (1, 0)), constant_values=SignalState.UNKNOWN)
        return padded_states[:, np.searchsorted(self.times_s, times_s, side="right")]
