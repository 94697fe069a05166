"""Contacts between a plan's box and the agents' boxes, swept in the plane.

Gaps along the route miss an agent that crosses a curved route between two steps, or whose projection onto it jumps.
"""

import math

import numpy as np

from leaksim.geometry.boxes import Box, compute_box_contact_time
from leaksim.geometry.frames import rotate_to_frame
from leaksim.geometry.lanes import MAX_ALIGNED_HEADING_RAD
from leaksim.jit import kernel
from leaksim.plans import Plans
from leaksim.portable.frames import MIN_HEADING_DISPLACEMENT_M
from leaksim.sim import History
from leaksim.sim.collisions import MIN_AT_FAULT_SPEED_MPS, is_ego_at_fault
from leaksim.units import DECISION_DT_S, SIM_DT_S, TICKS_PER_DECISION, BoolArray, FloatArray

CONTACT_MARGIN_M = 0.1
"""The margin around the ego's box, for the error of interpolating between steps."""
GAP_ACCEPTANCE_STEPS = 4
"""The steps by which the check is extended for crossing traffic that is faster than the ego. Without them, a plan could
enter the path of a vehicle and be hit just after the horizon."""
_MAX_GRAZING_OVERLAP_M = 0.7
"""An agent from behind with less lateral overlap than this may miss the ego's rear, and then hit its side."""
_X, _Y, _COS, _SIN, _SPEED, _PROGRESS = range(6)
"""Column indices of the ego's state at a tick."""


@kernel
def _write_ego_ticks(poses: FloatArray, initial_speed: float, speeds: FloatArray, ticks: FloatArray) -> None:
    """Interpolate one plan's `poses` [T, 3] and `speeds` [T] to `ticks` [1 + T * `TICKS_PER_DECISION`, 6]."""
    x, y, heading, speed, progress = 0.0, 0.0, 0.0, initial_speed, 0.0
    for step in range(len(poses)):
        dx, dy, heading_change_rad = poses[step, 0] - x, poses[step, 1] - y, poses[step, 2] - heading
        distance_m = math.hypot(dx, dy)
        for index in range(TICKS_PER_DECISION + 1):
            state, time_fraction = ticks[step * TICKS_PER_DECISION + index], index / TICKS_PER_DECISION
            state[_SPEED] = speed + time_fraction * (speeds[step] - speed)
            distance_fraction = time_fraction * (speed + state[_SPEED] + 1e-9) / (speed + speeds[step] + 1e-9)
            state[_X], state[_Y] = x + distance_fraction * dx, y + distance_fraction * dy
            state[_COS], state[_SIN] = (
                math.cos(heading + distance_fraction * heading_change_rad),
                math.sin(heading + distance_fraction * heading_change_rad),
            )
            state[_PROGRESS] = progress + distance_fraction * distance_m
        x, y, heading = poses[step, 0], poses[step, 1], poses[step, 2]
        speed, progress = speeds[step], progress + distance_m


@kernel
def _find_contact_tick(ego_ticks: FloatArray, ego_size: FloatArray, step: int, box: Box, dx: float, dy: float) -> int:
    """Return the first tick of `step` during which the ego touches `box`, which moves by (`dx`, `dy`); else -1."""
    x, y, cos, sin, half_length, half_width = box
    ego_half_length, ego_half_width = 0.5 * ego_size[0] + CONTACT_MARGIN_M, 0.5 * ego_size[1] + CONTACT_MARGIN_M
    for index in range(TICKS_PER_DECISION):
        tick, fraction = step * TICKS_PER_DECISION + index, index / TICKS_PER_DECISION
        ego_state, next_ego_state = ego_ticks[tick], ego_ticks[tick + 1]
        contact_time_s = compute_box_contact_time(
            (ego_state[_X], ego_state[_Y], ego_state[_COS], ego_state[_SIN], ego_half_length, ego_half_width),
            (x + fraction * dx, y + fraction * dy, cos, sin, half_length, half_width),
            dx / DECISION_DT_S - (next_ego_state[_X] - ego_state[_X]) / SIM_DT_S,
            dy / DECISION_DT_S - (next_ego_state[_Y] - ego_state[_Y]) / SIM_DT_S,
        )
        if contact_time_s <= SIM_DT_S:
            return tick
    return -1


@kernel
def _compute_contact_severity(
    ego_ticks: FloatArray,
    ego_size: FloatArray,
    pose: FloatArray,
    size: FloatArray,
    positions: FloatArray,
    exists: BoolArray,
) -> float:
    """Return the severity of the plan's first contact with one agent, or -inf if the plan causes none.

    The severity is the ego's speed in m/s plus the time in s from the contact to the end of `ego_ticks`.
    """
    horizon, x, y, dx, dy = len(positions), pose[0], pose[1], 0.0, 0.0
    cos, sin = math.cos(pose[2]), math.sin(pose[2])
    is_aligned, is_crossing = cos >= math.cos(MAX_ALIGNED_HEADING_RAD), abs(sin) > math.sin(MAX_ALIGNED_HEADING_RAD)
    contact_radius_m = 0.5 * (ego_size[0] + ego_size[1] + size[0] + size[1])
    for step in range(horizon + GAP_ACCEPTANCE_STEPS):
        x, y = x + dx, y + dy
        start_state, end_state = ego_ticks[step * TICKS_PER_DECISION], ego_ticks[(step + 1) * TICKS_PER_DECISION]
        if step < horizon:
            dx, dy = positions[step, 0] - x, positions[step, 1] - y
        distance_m, ego_distance_m = math.sqrt(dx * dx + dy * dy), end_state[_PROGRESS] - start_state[_PROGRESS]
        if not (exists[step] if step < horizon else is_crossing and distance_m > ego_distance_m):
            break
        if positions.shape[1] == 3 and step < horizon:
            cos, sin = math.cos(positions[step, 2]), math.sin(positions[step, 2])
        elif distance_m >= MIN_HEADING_DISPLACEMENT_M:
            cos, sin = dx / distance_m, dy / distance_m
        if (x - start_state[_X]) ** 2 + (y - start_state[_Y]) ** 2 > (
            contact_radius_m + distance_m + ego_distance_m
        ) ** 2:
            continue
        tick = _find_contact_tick(ego_ticks, ego_size, step, (x, y, cos, sin, 0.5 * size[0], 0.5 * size[1]), dx, dy)
        if tick < 0:
            continue
        ego_state, fraction = ego_ticks[tick + 1], (tick + 1) / TICKS_PER_DECISION - step
        longitudinal_m, lateral_m = rotate_to_frame(
            x + fraction * dx - ego_state[_X], y + fraction * dy - ego_state[_Y], ego_state[_COS], ego_state[_SIN]
        )
        has_entered_agent_path = not is_aligned and ego_state[_PROGRESS] > MIN_AT_FAULT_SPEED_MPS * SIM_DT_S
        if has_entered_agent_path or is_ego_at_fault(ego_state[_SPEED], ego_size[0], longitudinal_m):
            return ego_state[_SPEED] + (len(ego_ticks) - 1 - tick) * SIM_DT_S
        if abs(lateral_m) < 0.5 * (ego_size[1] + size[1]) - _MAX_GRAZING_OVERLAP_M:
            break  # it hits the ego's rear, and is then dropped
    return -np.inf


@kernel
def _write_contact_severities(
    ego_arrays: tuple[FloatArray, FloatArray],
    plan_arrays: tuple[FloatArray, FloatArray],
    agent_arrays: tuple[FloatArray, FloatArray, BoolArray],
    prediction: FloatArray,
    ego_ticks: FloatArray,
    severities: FloatArray,
) -> None:
    (ego_speeds, ego_sizes), (poses, speeds), (agent_poses, sizes, exists) = ego_arrays, plan_arrays, agent_arrays
    for scene_index in range(prediction.shape[0]):
        for plan_index in range(prediction.shape[1]):
            _write_ego_ticks(
                poses[scene_index, plan_index], ego_speeds[scene_index], speeds[scene_index, plan_index], ego_ticks
            )
            for slot in range(prediction.shape[2]):
                if exists[scene_index, slot, 0]:
                    pose, positions = agent_poses[scene_index, slot, -1], prediction[scene_index, plan_index, slot]
                    severity = _compute_contact_severity(
                        ego_ticks,
                        ego_sizes[scene_index],
                        pose,
                        sizes[scene_index, slot],
                        positions,
                        exists[scene_index, slot],
                    )
                    index = scene_index, plan_index, min(slot, severities.shape[2] - 1)
                    severities[index] = max(severities[index], severity)


def _extend_plans(history: History, plans: Plans) -> Plans:
    """Return `plans` with `GAP_ACCEPTANCE_STEPS` more steps at their final speed and offset."""
    final_speeds = plans.compute_motion(history)[1][..., -1:]
    added_progress = final_speeds * DECISION_DT_S * np.arange(1, GAP_ACCEPTANCE_STEPS + 1)
    return Plans(
        np.concatenate([plans.progress, plans.progress[..., -1:] + added_progress], axis=2),
        np.concatenate([plans.offset, plans.offset[..., -1:].repeat(GAP_ACCEPTANCE_STEPS, axis=2)], axis=2),
    )


def compute_contact_severities(
    history: History, plans: Plans, prediction: FloatArray, exists: BoolArray, group_count: int = 1
) -> FloatArray:
    """Compute the severity [B, P, G] of each plan's worst contact: positive if it causes one, and otherwise -inf.

    A plan causes a contact for which the ego would be at fault, and any contact with crossing or oncoming traffic into
    whose path it moves the ego.

    Args:
        history: the current state of B scenes.
        plans: [B, P, T] the plans.
        prediction: [B, P, N, T, 2 or 3] agent positions in m or poses, in the current ego frame.
        exists: [B, N, T] the agents and steps to check.
        group_count: G, as for `compute_gap_shortfalls`.
    """
    extended_plans, severities = _extend_plans(history, plans), np.full((*prediction.shape[:2], group_count), -np.inf)
    _write_contact_severities(
        (history.speed, history.ego_size),
        (extended_plans.poses(history), extended_plans.compute_motion(history)[1]),
        (history.agents, history.size, exists),
        prediction,
        np.empty((1 + extended_plans.progress.shape[2] * TICKS_PER_DECISION, 6)),
        severities,
    )
    return severities
