"""Seeded random plans from several families, and their mutation. The variety prevents overfitting to the test."""

import numpy as np

from leaksim.planning import Task
from leaksim.plans import ACCELERATIONS
from leaksim.sim import History
from leaksim.units import DECISION_DT_S, FloatArray

FAMILY_NAMES = ("braking", "candidate", "constant", "delayed", "accelerate-brake", "brake-accelerate", "left", "right")
FAMILY_COUNT = len(FAMILY_NAMES)
CONSTANT_FAMILY_INDEX, FIRST_SWERVE_FAMILY_INDEX = 2, 6
"""Indices of families. Those from `FIRST_SWERVE_FAMILY_INDEX` on move laterally."""
_MIN_ACCELERATION_MPS2, _MAX_ACCELERATION_MPS2 = ACCELERATIONS[0], ACCELERATIONS[-1]
_BRAKING_CANDIDATES = np.array([acceleration for acceleration in ACCELERATIONS if acceleration <= -2.0])
_OTHER_CANDIDATES = np.array([acceleration for acceleration in ACCELERATIONS if acceleration > -2.0])
_MIN_SWERVE_RANGE_M = 1.5
_MUTATION_SCALES = (3.0, 1.0, 3.0, 1.5)
"""The largest change of each parameter in the first generation."""


def sample_uniforms(history: History, stream: int, shape: tuple[int, ...]) -> FloatArray:
    """Return uniform variates [B, *shape] that depend only on `stream` and on each scene and time in `history`."""
    entropies = np.column_stack([np.full(len(history), stream), history.seed]).astype(np.uint32)  # faster than lists
    return np.array([np.random.default_rng(entropy).random(shape) for entropy in entropies])


def _scale_to_range(uniforms: FloatArray, low: FloatArray | float, high: FloatArray | float) -> FloatArray:
    return low + (high - low) * uniforms


def _get_offset_range(history: History, task: Task) -> tuple[FloatArray, FloatArray]:
    return (
        np.minimum(history.offset - _MIN_SWERVE_RANGE_M, task.offsets[0]),
        np.maximum(history.offset + _MIN_SWERVE_RANGE_M, task.offsets[1]),
    )


def sample_plan_parameters(history: History, task: Task, stream: int = 0) -> FloatArray:
    """Sample the parameters [B, `FAMILY_COUNT`, 4] of one two-phase plan per family and scene of `history`.

    The families are: a braking candidate of the planner; another of its candidates; any constant acceleration; a
    delayed one; accelerate then brake; brake then accelerate; a swerve to the left; and a swerve to the right.
    `task` gives the horizon and the lateral range, and `stream` selects an independent sample.
    """
    uniforms = sample_uniforms(history, stream, (FAMILY_COUNT, 3)).transpose(1, 2, 0)
    right_m, left_m = _get_offset_range(history, task)
    parameters = np.zeros((FAMILY_COUNT, 4, len(history)))
    first_acceleration, switch_time_s, second_acceleration, offset = parameters.transpose(1, 0, 2)
    offset[:] = history.offset
    for family_index, candidates in enumerate((_BRAKING_CANDIDATES, _OTHER_CANDIDATES)):
        first_acceleration[family_index] = second_acceleration[family_index] = candidates[
            (uniforms[family_index, 0] * len(candidates)).astype(int)
        ]
    first_acceleration[2] = second_acceleration[2] = _scale_to_range(
        uniforms[2, 0], _MIN_ACCELERATION_MPS2, _MAX_ACCELERATION_MPS2
    )
    second_acceleration[3] = _scale_to_range(uniforms[3, 0], _MIN_ACCELERATION_MPS2, _MAX_ACCELERATION_MPS2)
    first_acceleration[4], second_acceleration[4] = (
        _scale_to_range(uniforms[4, 0], 1.0, _MAX_ACCELERATION_MPS2),
        _scale_to_range(uniforms[4, 1], _MIN_ACCELERATION_MPS2, -1.0),
    )
    first_acceleration[5], second_acceleration[5] = (
        _scale_to_range(uniforms[5, 0], _MIN_ACCELERATION_MPS2, -1.0),
        _scale_to_range(uniforms[5, 1], 1.0, _MAX_ACCELERATION_MPS2),
    )
    switch_time_s[3:6] = DECISION_DT_S * (1 + np.floor(uniforms[3:6, 2] * max(task.horizon - 2, 1)))
    for family_index, limit_m in ((6, left_m), (7, right_m)):
        first_acceleration[family_index] = second_acceleration[family_index] = _scale_to_range(
            uniforms[family_index, 0], -2.0, _MAX_ACCELERATION_MPS2
        )
        offset[family_index] = _scale_to_range(0.5 + 0.5 * uniforms[family_index, 1], history.offset, limit_m)
    return parameters.transpose(2, 0, 1).copy()


def mutate_plan_parameters(history: History, task: Task, parents: FloatArray, generation: int) -> FloatArray:
    """Return `FAMILY_COUNT` feasible mutations [B, P, 4] of `parents` [B, 4], smaller in a later `generation`.

    `history` and `task` are as for `sample_plan_parameters`.
    """
    uniforms = sample_uniforms(history, 1 + generation, (2, FAMILY_COUNT, 4))
    perturbations = (2 * uniforms[:, 0] - 1) * _MUTATION_SCALES / np.sqrt(generation) * (uniforms[:, 1] < 0.6)
    children = parents[:, None] + perturbations
    right_m, left_m = _get_offset_range(history, task)
    children[..., ::2] = np.clip(children[..., ::2], _MIN_ACCELERATION_MPS2, _MAX_ACCELERATION_MPS2)
    children[..., 1] = DECISION_DT_S * np.clip(np.round(children[..., 1] / DECISION_DT_S), 0, task.horizon)
    children[..., 3] = np.clip(children[..., 3], right_m[:, None], left_m[:, None])
    return children
