"""Each plan's overrun of the stop points of red and yellow signals."""

import numpy as np

from leaksim.plans import Plans
from leaksim.sim import History, SignalState
from leaksim.units import FloatArray

COMFORTABLE_STOP_MPS2 = 2.0
"""A plan must end able to stop at this deceleration. A yellow signal that needs more does not apply."""
MAX_RED_STOP_MPS2 = 6.0
"""A red signal that needs a higher deceleration than this does not apply: the ego would stop in the junction."""


def compute_signal_overruns(history: History, plans: Plans) -> FloatArray:
    """Compute the distance [B, P] in m by which each of `plans` would stop past a signal; -inf if none applies.

    A signal has its last known state in `history`. Red applies until the ego's centre can no longer stop before it,
    so the ego never turns on red. Flashing signals do not apply.
    """
    states = history.signal_states
    last_known_steps = np.where(states != SignalState.UNKNOWN, np.arange(states.shape[2]), 0).max(axis=2)
    current_states = np.take_along_axis(states, last_known_steps[..., None], axis=2)[..., 0]
    distances_m = history.signal_stop_points[..., 3] - history.station[:, None]
    bumper_distances_m = np.maximum(distances_m - 0.5 * history.ego_size[:, :1], 0.0)
    squared_speeds = history.speed[:, None] ** 2
    must_stop = (current_states == SignalState.RED) & (squared_speeds <= 2 * MAX_RED_STOP_MPS2 * distances_m)
    can_stop_comfortably = (distances_m >= 0) & (squared_speeds <= 2 * COMFORTABLE_STOP_MPS2 * bumper_distances_m)
    must_stop |= (current_states == SignalState.YELLOW) & can_stop_comfortably
    final_speeds = plans.compute_motion(history)[1][..., -1]
    stopping_distances_m = plans.progress[..., -1] + final_speeds**2 / (2 * COMFORTABLE_STOP_MPS2)
    return stopping_distances_m - bumper_distances_m.min(axis=1, where=must_stop, initial=np.inf)[:, None]
