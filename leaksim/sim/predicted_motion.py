"""Agents that move to predicted poses, instead of following their behaviors.

A prediction is converted to Frenet coordinates on the agent's own path, which can represent any pose near that path.
"""

import math

import numpy as np

from leaksim.geometry.routes import find_segment, interpolate_pose, refine_projection
from leaksim.jit import kernel
from leaksim.sim.kinematics import apply_offset, follow_reference, set_yaw, update_pose
from leaksim.units import DECISION_DT_S, TICKS_PER_DECISION, FloatArray, IntArray, Record, RecordArray

PREDICTED_STEP_DTYPE = np.dtype(
    [
        *((name, "f8") for name in ("initial_station", "initial_offset", "initial_yaw")),
        *((name, "f8") for name in ("distance", "lateral_step")),  # m along its path, and to the left of it
        ("quadratic_term", "f8"),  # m: half the acceleration times the squared duration of the step
        ("yaw_step", "f8"),  # rad, or NaN for a yaw that follows the direction of motion
    ]
)
"""One agent's motion during one decision step."""


@kernel
def _set_target(step: Record, state: Record, path: FloatArray, previous_pose: FloatArray, pose: FloatArray) -> None:
    """Make `step` move `state` on `path` to the world `pose` [3]. `previous_pose` is that of one step ago."""
    station, offset = refine_projection(path, pose[0], pose[1], state.station)
    previous_station, _ = refine_projection(path, previous_pose[0], previous_pose[1], state.station)
    step.distance, step.lateral_step = station - state.station, offset - state.offset
    # The parabola through the three stations, limited so that the agent does not change direction within the step.
    quadratic_term = 0.5 * (step.distance - (state.station - previous_station))
    step.quadratic_term = min(max(quadratic_term, -abs(step.distance)), abs(step.distance))
    _, _, path_heading, _, _ = interpolate_pose(path, find_segment(path, station, state.segment), station, offset)
    step.yaw_step = (pose[2] - path_heading - state.yaw + math.pi) % (2 * math.pi) - math.pi


@kernel
def write_predicted_steps(
    agent_states: RecordArray,
    agent_params: RecordArray,
    path_points: FloatArray,
    episode_indices: IntArray,
    agent_indices: IntArray,
    poses: FloatArray,
    predicted_steps: RecordArray,
) -> None:
    """Convert predicted poses to steps. An agent that has no slot keeps its speed and offset.

    Args:
        agent_states: [B, N] of `AGENT_STATE_DTYPE`.
        agent_params: [B, N] of `AGENT_PARAMS_DTYPE`.
        path_points: the scenes' paths [B, M, 6].
        episode_indices: the episodes [R] that were predicted.
        agent_indices: the agent [R, S] in each slot; 0 in unused slots.
        poses: [R, S, 2, 3] each slot's world pose one step ago and one step ahead. The latter's heading may be NaN.
        predicted_steps: zeroed output array [B, N] of `PREDICTED_STEP_DTYPE`.
    """
    for batch_index, episode_index in enumerate(episode_indices):
        states, steps = agent_states[episode_index], predicted_steps[episode_index]
        for agent_index in range(1, len(states)):
            state, step = states[agent_index], steps[agent_index]
            step.initial_station, step.initial_offset, step.initial_yaw = state.station, state.offset, state.yaw
            step.distance = state.speed * DECISION_DT_S
        for slot, agent_index in enumerate(agent_indices[batch_index]):
            if agent_index > 0:
                params, slot_poses = agent_params[episode_index, agent_index], poses[batch_index, slot]
                path = path_points[episode_index, params.path_start : params.path_stop]
                _set_target(steps[agent_index], states[agent_index], path, slot_poses[0], slot_poses[1])


@kernel
def follow_predicted_steps(
    agent_states: RecordArray,
    agent_params: RecordArray,
    path_points: FloatArray,
    predicted_steps: RecordArray,
    elapsed_ticks: int,
) -> None:
    """Move one episode's `agent_states` [N], except the ego, to `elapsed_ticks` after the start of `predicted_steps`.

    `agent_params` [N] selects their paths from `path_points` [M, 6].
    """
    fraction = elapsed_ticks / TICKS_PER_DECISION
    for index in range(1, len(agent_states)):
        state, step = agent_states[index], predicted_steps[index]
        if state.is_present:
            distance_m = fraction * (step.distance + (fraction - 1.0) * step.quadratic_term)
            follow_reference(state, step.initial_station + distance_m)
            apply_offset(state, step.initial_offset + fraction * step.lateral_step)
            if not math.isnan(step.yaw_step):
                set_yaw(state, step.initial_yaw + fraction * step.yaw_step)
            update_pose(state, agent_params[index], path_points)
