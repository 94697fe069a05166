"""The input features and output encoding of a reference network, shared by training and prediction.

Velocities are backward differences, so they contain no information from the future.
"""

import numpy as np

from leaksim.geometry.frames import rotate_to_frame
from leaksim.jit import kernel
from leaksim.models.reference.tracks import PAST_STEPS, AgentBatch
from leaksim.sim import History
from leaksim.units import DECISION_DT_S, FloatArray, IntArray

_BASE_FEATURE_COUNT = 22
"""The number of features that precede those of the plan."""
_VELOCITY_SCALE = 1 / (10 * DECISION_DT_S)
"""Converts a displacement over one step to a velocity in units of 10 m/s."""
_ACCELERATION_SCALE = 1 / (2 * DECISION_DT_S * DECISION_DT_S)
"""Converts the difference of two displacements to an acceleration in units of 2 m/s²."""


def get_feature_count(lookahead: int) -> int:
    """Return the number of input features of a network with a look-ahead of `lookahead` steps."""
    return _BASE_FEATURE_COUNT + (2 * lookahead + 1 if lookahead else 0)


def compute_residual_scales(step_count: int) -> FloatArray:
    """Compute the metres of deviation from constant velocity per unit of output, for each of `step_count` steps."""
    return DECISION_DT_S * DECISION_DT_S * np.arange(1, step_count + 1) ** 1.5


def extrapolate_ego_progress(history: History, horizon: int) -> FloatArray:
    """Return the progress [B, T] in m if the ego repeats its last displacement in `history` for `horizon` steps."""
    return np.hypot(history.ego[:, -2, :1], history.ego[:, -2, 1:2]) * np.arange(1, horizon + 1)


@kernel
def _compute_displacement(track: FloatArray, index: int, cos: float, sin: float) -> tuple[float, float]:
    """Return the displacement of `track` from `index` − 1 to `index`, rotated into the frame (`cos`, `sin`)."""
    return rotate_to_frame(track[index, 0] - track[index - 1, 0], track[index, 1] - track[index - 1, 1], cos, sin)


@kernel
def _write_motion_features(
    track: FloatArray, index: int, cos: float, sin: float, out: FloatArray, first_column: int
) -> tuple[float, float]:
    """Write the velocity and the last two accelerations of a track, and return its last displacement.

    Args:
        track: positions [4 + T, 2 or more] in m.
        index: the current entry of `track`.
        cos: the cosine of the ego's heading.
        sin: the sine of the ego's heading.
        out: output array [F] of features.
        first_column: the first of the six columns of `out` to write.
    """
    last_displacement = _compute_displacement(track, index, cos, sin)
    previous_displacement = _compute_displacement(track, index - 1, cos, sin)
    earliest_displacement = _compute_displacement(track, index - 2, cos, sin)
    for axis in range(2):
        out[first_column + axis] = last_displacement[axis] * _VELOCITY_SCALE
        out[first_column + 2 + axis] = (last_displacement[axis] - previous_displacement[axis]) * _ACCELERATION_SCALE
        out[first_column + 4 + axis] = (previous_displacement[axis] - earliest_displacement[axis]) * _ACCELERATION_SCALE
    return last_displacement


@kernel
def compute_features(agent_batch: AgentBatch, steps: IntArray, lookahead: int, out: FloatArray) -> None:
    """Compute the input features of each agent under each plan, in the ego frame at the agent's step.

    Columns 0-5 encode the relative position, 6-11 the agent's motion, 12-17 the ego's motion, 18-19 the relative
    velocity, and 20-21 whether the past is incomplete. The rest are the plan's accelerations, and the fraction of
    the look-ahead that is past the plan's end.

    Args:
        agent_batch: V agents under P plans.
        steps: [V] the step from which each agent is predicted.
        lookahead: the number of later plan steps to encode. It is truncated at the plan's end.
        out: output array [V * P, F].
    """
    ego_tracks, scene_indices, tracks, observed_counts = agent_batch
    plan_count = tracks.shape[1]
    for agent_index in range(len(scene_indices)):
        current_index = PAST_STEPS - 1 + steps[agent_index]
        for plan in range(plan_count):
            ego_track, track = ego_tracks[scene_indices[agent_index], plan], tracks[agent_index, plan]
            features = out[agent_index * plan_count + plan]
            cos, sin = ego_track[current_index, 2], ego_track[current_index, 3]
            x, y = rotate_to_frame(
                track[current_index, 0] - ego_track[current_index, 0],
                track[current_index, 1] - ego_track[current_index, 1],
                cos,
                sin,
            )
            inverse_distance = 1.0 / (abs(x) + 4.0)
            lane_weight = 1.0 / (1.0 + (y * y * (1 / 1.75**2)) ** 2)
            features[0] = x * (1 / 30)
            features[1] = y * (1 / 10)
            features[2] = x * inverse_distance
            features[3] = lane_weight
            features[4] = lane_weight * x * inverse_distance
            features[5] = lane_weight * 16.0 * inverse_distance
            agent_displacement = _write_motion_features(track, current_index, cos, sin, features, 6)
            ego_displacement = _write_motion_features(ego_track, current_index, cos, sin, features, 12)
            features[18] = (agent_displacement[0] - ego_displacement[0]) * 0.5
            features[19] = (agent_displacement[1] - ego_displacement[1]) * 0.5
            features[20] = observed_counts[agent_index] + steps[agent_index] < 2
            features[21] = observed_counts[agent_index] + steps[agent_index] < PAST_STEPS
            visible_step_count = min(lookahead, len(ego_track) - 1 - current_index)
            for plan_step in range(lookahead):
                next_displacement = ego_displacement
                if plan_step < visible_step_count:
                    next_displacement = _compute_displacement(ego_track, current_index + 1 + plan_step, cos, sin)
                column = _BASE_FEATURE_COUNT + 2 * plan_step
                features[column] = (next_displacement[0] - ego_displacement[0]) * _ACCELERATION_SCALE
                features[column + 1] = (next_displacement[1] - ego_displacement[1]) * _ACCELERATION_SCALE
                ego_displacement = next_displacement
            if lookahead:
                features[_BASE_FEATURE_COUNT + 2 * lookahead] = 1.0 - visible_step_count / lookahead


@kernel
def _extrapolate_track(track: FloatArray, index: int, step_count: int) -> tuple[float, float]:
    """Return the position `step_count` steps after entry `index` of `track`, at constant velocity."""
    x = track[index, 0] + step_count * (track[index, 0] - track[index - 1, 0])
    y = track[index, 1] + step_count * (track[index, 1] - track[index - 1, 1])
    return x, y


@kernel
def encode_residuals(agent_batch: AgentBatch, steps: IntArray, scales: FloatArray, out: FloatArray) -> None:
    """Compute training targets: scaled deviations from constant velocity, in the ego frame at each agent's step.

    Args:
        agent_batch: V agents under P plans, with their ground-truth futures.
        steps: [V] the step from which each agent is predicted.
        scales: [S] from `compute_residual_scales`, for the S positions after that step.
        out: output array [V * P, 2 * S].
    """
    ego_tracks, scene_indices, tracks, _ = agent_batch
    plan_count = tracks.shape[1]
    for agent_index in range(len(scene_indices)):
        scene_index, current_index = scene_indices[agent_index], PAST_STEPS - 1 + steps[agent_index]
        for plan in range(plan_count):
            track, residual = tracks[agent_index, plan], out[agent_index * plan_count + plan]
            cos, sin = ego_tracks[scene_index, plan, current_index, 2], ego_tracks[scene_index, plan, current_index, 3]
            for step in range(len(scales)):
                x, y = _extrapolate_track(track, current_index, step + 1)
                dx, dy = rotate_to_frame(
                    track[current_index + 1 + step, 0] - x, track[current_index + 1 + step, 1] - y, cos, sin
                )
                residual[2 * step], residual[2 * step + 1] = dx / scales[step], dy / scales[step]


@kernel
def decode_residuals(agent_batch: AgentBatch, steps: IntArray, scales: FloatArray, residuals: FloatArray) -> None:
    """Convert network outputs to positions: the inverse of `encode_residuals`.

    Args:
        agent_batch: V agents under P plans. The positions are written to `agent_batch.tracks`.
        steps: [V] the step from which each agent is predicted.
        scales: [S] from `compute_residual_scales`, for the S positions after that step.
        residuals: [V * P, 2 * S] the network's outputs.
    """
    ego_tracks, scene_indices, tracks, _ = agent_batch
    plan_count = tracks.shape[1]
    for agent_index in range(len(scene_indices)):
        scene_index, current_index = scene_indices[agent_index], PAST_STEPS - 1 + steps[agent_index]
        for plan in range(plan_count):
            track, residual = tracks[agent_index, plan], residuals[agent_index * plan_count + plan]
            cos, sin = ego_tracks[scene_index, plan, current_index, 2], ego_tracks[scene_index, plan, current_index, 3]
            for step in range(len(scales)):
                x, y = _extrapolate_track(track, current_index, step + 1)
                scale = scales[step]
                dx, dy = rotate_to_frame(residual[2 * step] * scale, residual[2 * step + 1] * scale, cos, -sin)
                track[current_index + 1 + step, 0], track[current_index + 1 + step, 1] = x + dx, y + dy
