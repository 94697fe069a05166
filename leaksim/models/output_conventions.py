"""Diagnosis of predictions that are in the wrong frame, in the wrong units, or constant."""

import math
from dataclasses import dataclass

import numpy as np

from leaksim.geometry import transform_from_frame, transform_to_frame
from leaksim.models.baselines import ConstantVelocity
from leaksim.portable.prediction import ModelOutput, compute_mean_positions
from leaksim.sim import History
from leaksim.sim.agent_roles import get_measured_mask
from leaksim.units import DECISION_DT_S, BoolArray, FloatArray

_MAX_FIRST_STEP_ERROR_M = 1.0
_MIN_MOVING_SPEED_MPS = 3
_COMPARED_STEP_COUNT = 3
_MAX_RESIDUAL_RATIO = 0.4
"""A convention error is identified if its residual is under this fraction of that of the best wrong-speed model."""
_SPEED_FACTORS = np.linspace(0.0, 2.0, 21)
_UNITS_PER_METRE = {"feet": 1 / 0.3048, "centimetres": 100.0, "millimetres": 1000.0, "kilometres": 0.001}
_STEP_INTERVAL_TEXT = f"{DECISION_DT_S:g} s"
_GENERIC_FIX = (
    f"return box centres in metres, in the current ego frame (x forward, y left), {_STEP_INTERVAL_TEXT} apart"
    " unless the model declares dt_s"
)


@dataclass(frozen=True)
class ConventionViolation:
    """A prediction whose first step is implausible.

    Attributes:
        message: the measurement and the fix.
        is_identified: whether a specific convention error explains the prediction under every plan. If not, the model
            may be only inaccurate.
    """

    message: str
    is_identified: bool


def get_comparable_mask(history: History) -> BoolArray:
    """Return the mask [B, N] of the measured agents in `history` whose velocity is known."""
    return get_measured_mask(history) & history.valid[:, :, -2]


def _describe_constant_output(predicted: FloatArray, expected: FloatArray) -> str | None:
    """Return a message if `predicted` [M, P, T, 2] is zero, or equal for M agents whose `expected` positions differ."""
    if not predicted.any():
        return "every predicted position is zero; check that the weights are loaded and the output array is filled"
    if np.ptp(predicted, axis=0).max() < 1e-3 and np.ptp(expected, axis=0).max() > _MAX_FIRST_STEP_ERROR_M:
        return "every agent has the same predicted positions; return each agent's own position, not its displacement"
    return None


def _describe_scale(scale: float) -> str:
    for unit, units_per_metre in _UNITS_PER_METRE.items():
        if math.isclose(scale, units_per_metre, rel_tol=0.1):
            return f"they look like {unit}: use metres"
    return f"they look scaled by {scale:.3g}: undo any normalisation, and use metres"


def _apply_convention_errors(
    history: History, plans: FloatArray, expected: FloatArray, scale: float
) -> dict[str, FloatArray]:
    """Return `expected` [B, P, N, T, 2] as each convention error would transform it, by the hint for that error.

    Args:
        history: the model's input.
        plans: [B, P, T, 3] the ego's poses.
        expected: the constant-velocity prediction.
        scale: the factor of the unit error.
    """
    current_positions = history.agents[:, None, :, -1:, :2]
    displacement = expected[:, :, :, :1] - current_positions
    in_future_ego_frame = np.empty_like(expected)
    for plan_index, step in np.ndindex(plans.shape[1:3]):
        positions = expected[:, plan_index, :, step]
        in_future_ego_frame[:, plan_index, :, step] = transform_to_frame(positions, plans[:, plan_index, step])
    swapped, axes_hint = expected[..., ::-1], "x is forward and y is left"
    return {
        "they look like displacements: add each agent's current position": expected - current_positions,
        "they look like displacements per step: accumulate them from each agent's current position": displacement,
        "they look like velocities: return positions": displacement / DECISION_DT_S,
        "they look like the world frame: use the current ego frame": transform_from_frame(expected, history.pose),
        "they look like the future ego frame: transform them by the plan's pose": in_future_ego_frame,
        f"x and y look swapped: {axes_hint}": swapped,
        f"they look like (right, forward): {axes_hint}": swapped * (-1, 1),
        f"they look like (left, backward): {axes_hint}": swapped * (1, -1),
        f"they look like (right, backward): {axes_hint}": -swapped,
        "y looks mirrored: it points left": expected * (1, -1),
        "x looks mirrored: it points forward": expected * (-1, 1),
        f"both axes look mirrored: {axes_hint}": -expected,
        _describe_scale(scale): expected * scale,
        f"the first step looks like the present: it is {_STEP_INTERVAL_TEXT} ahead": expected - displacement,
    }


def find_convention_violation(history: History, plans: FloatArray, output: ModelOutput) -> ConventionViolation | None:
    """Compare the expectation of `output` for `history` and `plans` [B, P, T, 3] with constant velocity.

    Returns:
        None if the median error of the first step under plan 0 is at most 1 m, and otherwise the best-fitting cause.
    """
    is_comparable = get_comparable_mask(history)
    if not is_comparable.any():
        return None
    is_moving = is_comparable & (np.linalg.norm(history.velocity(), axis=-1) > _MIN_MOVING_SPEED_MPS)
    plans, prediction = (
        plans[:, :, :_COMPARED_STEP_COUNT],
        compute_mean_positions(output)[:, :, :, :_COMPARED_STEP_COUNT],
    )
    expected = ConstantVelocity().predict(history, plans)
    predicted_tracks, expected_tracks = (array.swapaxes(1, 2)[is_comparable] for array in (prediction, expected))
    if message := _describe_constant_output(predicted_tracks, expected_tracks):
        return ConventionViolation(message, is_identified=True)

    def compute_median_distance(distances: FloatArray) -> float:
        return max(float(np.median(distances[mask])) for mask in (is_comparable, is_moving) if mask.any())

    def compute_residual(positions: FloatArray) -> float:
        return compute_median_distance(np.linalg.norm(prediction - positions, axis=-1).mean(axis=(1, 3)))

    first_step_distances = np.linalg.norm(prediction - expected, axis=-1)[..., 0]
    errors_m = [compute_median_distance(distances) for distances in first_step_distances.swapaxes(0, 1)]
    if errors_m[0] <= _MAX_FIRST_STEP_ERROR_M:
        return None
    predicted_norms, expected_norms = (np.linalg.norm(array, axis=-1) for array in (predicted_tracks, expected_tracks))
    scale = float(np.median(predicted_norms / np.maximum(expected_norms, 1e-6)))
    positions_by_hint = _apply_convention_errors(history, plans, expected, scale)
    residual_m, hint = min((compute_residual(positions), hint) for hint, positions in positions_by_hint.items())
    # A model that predicts wrong speeds is inaccurate, but resembles a wrong frame where all velocities are equal.
    current_positions = history.agents[:, None, :, -1:, :2]
    baseline_residual_m = min(
        compute_residual(current_positions + factor * (expected - current_positions)) for factor in _SPEED_FACTORS
    )
    is_identified = min(errors_m) > _MAX_FIRST_STEP_ERROR_M and residual_m < _MAX_RESIDUAL_RATIO * baseline_residual_m
    measurement = f"the positions at {_STEP_INTERVAL_TEXT} are a median of {errors_m[0]:.1f} m from constant velocity"
    return ConventionViolation(f"{measurement}; {hint if is_identified else _GENERIC_FIX}", is_identified)
