"""Comfort metrics: RMS acceleration and jerk, and nuPlan's bounds on the smoothed motion."""

import math
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from leaksim.rollout.trace import Trace
from leaksim.units import DECISION_DT_S, SIM_DT_S, TICKS_PER_DECISION, BoolArray, FloatArray

COMFORT_BOUNDS = frozendict(
    longitudinal_acceleration=(-4.05, 2.40),  # m/s²
    lateral_acceleration=(-4.89, 4.89),  # m/s²
    longitudinal_jerk=(-4.13, 4.13),  # m/s³
    jerk_magnitude=(-8.37, 8.37),  # m/s³
    yaw_rate=(-0.95, 0.95),  # rad/s
    yaw_acceleration=(-1.93, 1.93),  # rad/s²
)
"""The open intervals of nuPlan's metric `ego_is_comfortable`, in nuplan-devkit at commit e924167."""
_ACCELERATION_WINDOW_TICKS, _JERK_WINDOW_TICKS, _YAW_WINDOW_TICKS = 8, 15, 5
"""The lengths of the Savitzky-Golay windows that nuplan-devkit applies."""


@cache
def _compute_filter_weights(window_length: int, degree: int, order: int) -> FloatArray:
    """Return the weights of the derivative of `order` of a polynomial of `degree` fitted to `window_length` ticks.

    There is one row for each tick of the window, and a last row for its center.
    """
    times_s = SIM_DT_S * (np.arange(window_length) - (window_length - 1) / 2)
    basis = [np.append(times_s, 0.0) ** max(power - order, 0) * math.perm(power, order) for power in range(degree + 1)]
    return np.transpose(basis) @ np.linalg.pinv(np.vander(times_s, degree + 1, increasing=True))


def apply_savgol_filter(values: FloatArray, window_length: int, degree: int = 2, order: int = 0) -> FloatArray:
    """Return SciPy's `savgol_filter` of `values` [B, L] at each tick, whose import would take about 1 s.

    `window_length` is limited to L. `degree` is that of the polynomial, and `order` that of the derivative.
    """
    window_length = min(window_length, values.shape[1])
    weights, edge_count = _compute_filter_weights(window_length, degree, order), window_length // 2
    interior = sliding_window_view(values, window_length, axis=1)[:, 1 - window_length % 2 :] @ weights[-1]
    start, end = values[:, :window_length] @ weights[:-1].T, values[:, -window_length:] @ weights[:-1].T
    return np.hstack([start[:, :edge_count], interior, end[:, -edge_count:]])


def compute_comfort_signals(
    longitudinal: FloatArray, lateral: FloatArray, headings: FloatArray
) -> dict[str, FloatArray]:
    """Smooth the accelerations `longitudinal` and `lateral`, and the unwrapped `headings`, each [B, ticks].

    Return the signal [B, ticks] for each key of `COMFORT_BOUNDS`.
    """
    smooth_longitudinal, smooth_lateral, smooth_magnitude = (
        apply_savgol_filter(values, _ACCELERATION_WINDOW_TICKS)
        for values in (longitudinal, lateral, np.hypot(longitudinal, lateral))
    )
    return {
        "longitudinal_acceleration": smooth_longitudinal,
        "lateral_acceleration": smooth_lateral,
        "longitudinal_jerk": apply_savgol_filter(smooth_longitudinal, _JERK_WINDOW_TICKS, order=1),
        "jerk_magnitude": apply_savgol_filter(smooth_magnitude, _JERK_WINDOW_TICKS, order=1),
        "yaw_rate": apply_savgol_filter(headings, _YAW_WINDOW_TICKS, order=1),
        "yaw_acceleration": apply_savgol_filter(headings, _YAW_WINDOW_TICKS, degree=3, order=2),
    }


def _check_comfort_bounds(step_motion: FloatArray) -> BoolArray:
    """Return whether each of B episodes is within `COMFORT_BOUNDS`.

    `step_motion` [3, B, D] is the longitudinal acceleration, lateral acceleration and yaw rate during each decision.
    """
    longitudinal, lateral, yaw_rates = step_motion.repeat(TICKS_PER_DECISION, axis=2)
    signals = compute_comfort_signals(longitudinal, lateral, SIM_DT_S * yaw_rates.cumsum(axis=1))
    return np.all(
        [(low < signals[name]) & (signals[name] < high) for name, (low, high) in COMFORT_BOUNDS.items()], (0, 2)
    )


def compute_comfort_metrics(trace: Trace) -> dict[str, FloatArray]:
    """Compute `rms_acceleration`, `rms_jerk` and `comfortable`, each [B], from `trace`.

    The acceleration and yaw rate are constant between decisions, and the lateral acceleration is speed × yaw rate. The
    jerk is the change of the acceleration vector between decisions, divided by their interval.
    """
    before, after, decision_counts = trace.ego_before, trace.ego_after, trace.is_active.sum(axis=1)
    yaw_rates = ((after["heading"] - before["heading"] + np.pi) % (2 * np.pi) - np.pi) / DECISION_DT_S
    longitudinal = (after["speed"] - before["speed"]) / DECISION_DT_S
    step_motion = np.array([longitudinal, 0.5 * (before["speed"] + after["speed"]) * yaw_rates, yaw_rates])
    squared_accelerations = np.square(step_motion[:2]).sum(axis=0)
    squared_jerks = np.square(np.diff(step_motion[:2]) / DECISION_DT_S).sum(axis=0)
    is_comfortable = np.zeros(len(decision_counts), int)
    for decision_count in np.unique(decision_counts):  # the filters treat the end of an episode differently
        has_count = decision_counts == decision_count
        is_comfortable[has_count] = _check_comfort_bounds(step_motion[:, has_count, :decision_count])
    return {
        "rms_acceleration": np.sqrt(squared_accelerations.sum(axis=1, where=trace.is_active) / decision_counts),
        "rms_jerk": np.sqrt(
            squared_jerks.sum(axis=1, where=trace.is_active[:, 1:]) / np.maximum(decision_counts - 1, 1)
        ),
        "comfortable": is_comfortable,
    }
