"""Builders of the plan families that planners, repairs and the leak test use."""

import numpy as np
from numpy.typing import ArrayLike

from leaksim.jit import kernel
from leaksim.plans.plan import Plans, clip_lateral_step, compute_travel_distance
from leaksim.portable.history import EgoState
from leaksim.units import DECISION_DT_S, DEFAULT_HORIZON_STEPS, FloatArray

ACCELERATIONS = (-8.0, -6.0, -4.0, -3.0, -2.0, -1.0, 0.0, 1.0, 2.0, 3.0, 4.0)
"""The accelerations of the paper's candidate plans, in m/s²."""
PAST_ONLY_ACCELERATIONS = (-2.0, -1.0, -0.5, 0.0, 0.5, 1.0, 2.0)
"""The accelerations, in m/s², of the past-only plans, which carry no information beyond the history."""


@kernel
def _write_constant_acceleration_plans(
    speeds: FloatArray, initial_offsets: FloatArray, targets: FloatArray, progress: FloatArray, offsets: FloatArray
) -> None:
    """Write `progress` and `offsets` [B, P, T]. `targets` [2, B, P] holds the accelerations and target offsets."""
    for scene_index in range(progress.shape[0]):
        for plan_index in range(progress.shape[1]):
            acceleration_mps2, target_offset = targets[0, scene_index, plan_index], targets[1, scene_index, plan_index]
            previous_progress, offset = 0.0, initial_offsets[scene_index]
            for step in range(progress.shape[2]):
                distance_m = compute_travel_distance(speeds[scene_index], acceleration_mps2, (step + 1) * DECISION_DT_S)
                offset += clip_lateral_step(target_offset - offset, max(distance_m - previous_progress, 0.0))
                progress[scene_index, plan_index, step], offsets[scene_index, plan_index, step] = distance_m, offset
                previous_progress = distance_m


def constant_acceleration(
    start: EgoState,
    accelerations: ArrayLike,
    offsets: ArrayLike | None = None,
    horizon: int = DEFAULT_HORIZON_STEPS,
) -> Plans:
    """Build constant-acceleration plans [B, P, T]. A plan that reaches zero speed stops and does not reverse.

    Args:
        start: the current state of B egos, such as a `History`.
        accelerations: [P] or [B, P] in m/s².
        offsets: each plan's target offset, [P] or [B, P] in m to the left of the route. None keeps the current offset.
        horizon: the number of steps T.
    """
    targets = np.empty((2, len(start.speed), np.shape(accelerations)[-1]))
    targets[0] = accelerations
    targets[1] = start.offset[:, None] if offsets is None else offsets
    progress, plan_offsets = np.empty((2, *targets.shape[1:], horizon))
    _write_constant_acceleration_plans(start.speed, start.offset, targets, progress, plan_offsets)
    return Plans(progress, plan_offsets)


def build_past_only_plans(start: EgoState, horizon: int = DEFAULT_HORIZON_STEPS) -> Plans:
    """Build one plan of `horizon` steps from the ego state `start` for each of `PAST_ONLY_ACCELERATIONS`."""
    return constant_acceleration(start, PAST_ONLY_ACCELERATIONS, horizon=horizon)


def add_acceleration(plan: Plans, accelerations: ArrayLike, start_s: float = 0.0, stop_s: float = np.inf) -> Plans:
    """Add each of `accelerations`, [P] or [B, P] in m/s², to `plan` [B, 1, T], from `start_s` until `stop_s`.

    The resulting plans never reverse.
    """
    times_s = DECISION_DT_S * np.arange(1, plan.progress.shape[-1] + 1)
    squared_times = np.maximum(times_s - start_s, 0.0) ** 2 - np.maximum(times_s - stop_s, 0.0) ** 2
    progress = plan.progress + 0.5 * np.asarray(accelerations, dtype=float)[..., None] * squared_times
    progress -= np.cumsum(np.minimum(np.diff(progress, prepend=0.0), 0.0), axis=-1)
    return Plans(progress, np.broadcast_to(plan.offset, progress.shape))


@kernel
def _apply_lateral_shifts(progress: FloatArray, target_shifts: FloatArray, offsets: FloatArray) -> None:
    """Add `target_shifts` [P] to `offsets` [B, P, T] in place, at the maximum rate that `progress` allows."""
    for scene_index in range(offsets.shape[0]):
        for plan_index in range(offsets.shape[1]):
            previous_progress, shift_m = 0.0, 0.0
            for step in range(offsets.shape[2]):
                shift_m += clip_lateral_step(
                    target_shifts[plan_index] - shift_m, progress[scene_index, plan_index, step] - previous_progress
                )
                previous_progress = progress[scene_index, plan_index, step]
                offsets[scene_index, plan_index, step] += shift_m


def add_lateral_offset(plan: Plans, shifts: ArrayLike) -> Plans:
    """Shift `plan` [B, 1, T] by each of `shifts`, [P] in m to the left, at the ego's maximum lateral rate."""
    shifts = np.array(shifts, dtype=float)
    progress = np.repeat(plan.progress, len(shifts), axis=1)
    offsets = np.repeat(plan.offset, len(shifts), axis=1)
    _apply_lateral_shifts(progress, shifts, offsets)
    return Plans(progress, offsets)
