"""The removal of future information from ticks that are interpolated between the rows of a log."""

import numpy as np

from leaksim.scenes.logs.clips import MAX_TRACK_GAP_S
from leaksim.units import SIM_DT_S, BoolArray, FloatArray, IntArray

MIN_RECORDED_TICKS = round(MAX_TRACK_GAP_S / SIM_DT_S) + 3
"""The ticks that reach back to two states before the longest gap of a track."""


def extrapolate_unobserved_ticks(poses: FloatArray, valid: BoolArray, observation_ages: IntArray) -> None:
    """Replace, in place, the ticks that depend on a row after the present by constant-velocity extrapolation.

    An agent with no earlier tick becomes invalid. One with a single earlier tick is held there, and is valid only now.

    Args:
        poses: [B, N, L, 3] the agents' poses at the last L ticks.
        valid: [B, N, L] their mask.
        observation_ages: [B, N] the number of trailing ticks to replace.
    """
    scene_indices, slots = np.nonzero(observation_ages)
    tick_indices = np.arange(poses.shape[2])
    last_indices = np.maximum(poses.shape[2] - 1 - observation_ages[scene_indices, slots].astype(np.int64), 1)
    last_poses, previous_poses = (poses[scene_indices, slots, last_indices - lag] for lag in range(2))
    has_position, has_velocity = (valid[scene_indices, slots, last_indices - lag, None] for lag in range(2))
    displacements = (last_poses - previous_poses) * (1.0, 1.0, 0.0) * has_velocity
    elapsed_ticks = tick_indices - last_indices[:, None]
    is_valid = np.where(elapsed_ticks > 0, has_position, valid[scene_indices, slots])
    is_valid &= has_velocity | (tick_indices == tick_indices[-1])
    extrapolated = last_poses[:, None] + elapsed_ticks[..., None] * displacements[:, None]
    is_replaced = elapsed_ticks[..., None] > 0
    poses[scene_indices, slots] = np.where(is_replaced, extrapolated, poses[scene_indices, slots]) * is_valid[..., None]
    valid[scene_indices, slots] = is_valid
