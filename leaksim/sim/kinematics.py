"""Kinematic updates of one agent over one tick.

In every kernel, `state` and `params` are one agent's records of `AGENT_STATE_DTYPE` and `AGENT_PARAMS_DTYPE`, and
`state` is updated in place. Motion is integrated in Frenet coordinates, and `update_pose` derives the world pose.
"""

import math
from typing import NamedTuple

from leaksim.geometry.routes import find_segment, interpolate_pose
from leaksim.jit import kernel, outlined_kernel
from leaksim.plans.plan import compute_step_yaw, compute_travel_distance, solve_step_acceleration
from leaksim.sim.idm import compute_desired_gap, compute_idm_acceleration, get_delayed_observation
from leaksim.units import DECISION_DT_S, SIM_DT_S, TICKS_PER_DECISION, FloatArray, Record

MIN_ACCELERATION, MAX_ACCELERATION = -8.0, 3.0
"""The acceleration limits of every driver, in m/s²."""
_MIN_LANE_CHANGE_SPEED_MPS = 3.0
"""Lower bound of the speed from which the yaw during a lane change is computed."""


class PlanStep(NamedTuple):
    """The ego's motion during one step of a plan, in Frenet coordinates and SI units."""

    initial_station: float
    initial_offset: float
    initial_speed: float
    acceleration: float
    distance: float
    lateral_step: float


@kernel
def update_pose(state: Record, params: Record, path_points: FloatArray) -> None:
    """Set the world pose, velocity and lateral half extent of `state` from its Frenet coordinates.

    `params` selects its path from the scene's `path_points` [M, 6].
    """
    path = path_points[params.path_start : params.path_stop]
    state.segment = find_segment(path, state.station, state.segment)
    x, y, state.heading, state.cos, state.sin = interpolate_pose(path, state.segment, state.station, state.offset)
    state.vx, state.vy = (x - state.x) * (1 / SIM_DT_S), (y - state.y) * (1 / SIM_DT_S)
    state.x, state.y = x, y
    state.lateral_half_extent = 0.5 * params.width
    if state.yaw != 0.0:
        state.heading += state.yaw
        yaw_cos, yaw_sin = state.yaw_cos, state.yaw_sin
        state.cos, state.sin = state.cos * yaw_cos - state.sin * yaw_sin, state.sin * yaw_cos + state.cos * yaw_sin
        state.lateral_half_extent = 0.5 * (params.width * yaw_cos + params.length * abs(yaw_sin))


@kernel
def set_yaw(state: Record, yaw: float) -> None:
    """Set the heading of `state` relative to its path to `yaw`, in rad."""
    state.yaw = yaw
    if yaw != 0.0:
        state.yaw_cos, state.yaw_sin = math.cos(yaw), math.sin(yaw)


@outlined_kernel
def spawn_agent(state: Record, params: Record, path_points: FloatArray) -> None:
    """Initialize `state` from the initial conditions in `params`, on its path in `path_points` [M, 6].

    There is no previous tick, so its velocity is a forward difference along the path.
    """
    state.is_present = True
    state.station, state.offset, state.speed = params.station, params.offset, params.speed
    update_pose(state, params, path_points)
    path = path_points[params.path_start : params.path_stop]
    next_station = state.station + state.speed * SIM_DT_S
    next_segment = find_segment(path, next_station, state.segment)
    next_x, next_y, _, _, _ = interpolate_pose(path, next_segment, next_station, state.offset)
    state.vx, state.vy = (next_x - state.x) * (1 / SIM_DT_S), (next_y - state.y) * (1 / SIM_DT_S)


@kernel
def _set_speed(state: Record, speed: float) -> None:
    """Set the `speed` at the end of a tick, and the acceleration that it implies."""
    state.acceleration = (speed - state.speed) * (1 / SIM_DT_S)
    state.speed = speed


@kernel
def follow_reference(state: Record, reference_station: float) -> None:
    """Move `state` to `reference_station`, the station in m of its reference trajectory at the next tick."""
    _set_speed(state, (reference_station - state.station) * (1 / SIM_DT_S))
    state.station = reference_station


@kernel
def apply_acceleration(state: Record, acceleration: float) -> None:
    """Integrate `acceleration` (m/s²), clipped to the drivers' limits, into `state`. The agent does not reverse."""
    acceleration = min(max(acceleration, MIN_ACCELERATION), MAX_ACCELERATION)
    _set_speed(state, max(state.speed + acceleration * SIM_DT_S, 0.0))
    state.station += state.speed * SIM_DT_S


@kernel
def follow_reference_reactively(state: Record, params: Record, tick: int, reference_station: float) -> None:
    """Advance the `Behavior.REACTIVE_REPLAY` agent (`state`, `params`) from `tick` to the next.

    It follows its reference trajectory until it is obstructed, and then IDM, but never passes `reference_station` (m).
    """
    gap_m, leader_speed, _ = get_delayed_observation(state, params, tick)
    initial_station, initial_speed = state.station, state.speed
    if state.deviates_from_log or gap_m < compute_desired_gap(params, initial_speed, leader_speed):
        apply_acceleration(state, compute_idm_acceleration(state, params, tick))
        state.deviates_from_log = state.station < reference_station
    if not state.deviates_from_log:
        state.station, state.speed = initial_station, initial_speed
        follow_reference(state, reference_station)


@kernel
def apply_lane_change(state: Record, params: Record, tick: int) -> None:
    """Set the offset, lateral speed and yaw of `state` at `tick`, on the smoothstep lane change in `params`."""
    fraction = min(max((tick * SIM_DT_S - params.lane_change_start_s) / params.lane_change_duration_s, 0.0), 1.0)
    apply_offset(state, params.offset + params.lane_change_shift_m * fraction * fraction * (3.0 - 2.0 * fraction))


@kernel
def apply_offset(state: Record, offset: float) -> None:
    """Move `state` to `offset` (m) in one tick, and set the lateral speed and yaw that this implies."""
    state.lateral_speed = (offset - state.offset) * (1 / SIM_DT_S)
    state.offset = offset
    speed = max(state.speed, _MIN_LANE_CHANGE_SPEED_MPS)
    set_yaw(state, math.atan2(state.lateral_speed, speed) if state.lateral_speed != 0.0 else 0.0)


@kernel
def begin_plan_step(ego_state: Record, distance: float, target_offset: float) -> PlanStep:
    """Set the yaw and lateral speed of `ego_state` for a step of `distance` (m) to `target_offset` (m); return it."""
    lateral_step = target_offset - ego_state.offset
    set_yaw(ego_state, compute_step_yaw(distance, lateral_step, ego_state.yaw))
    ego_state.lateral_speed = lateral_step / DECISION_DT_S
    acceleration, _ = solve_step_acceleration(ego_state.speed, distance)
    return PlanStep(ego_state.station, ego_state.offset, ego_state.speed, acceleration, distance, lateral_step)


@kernel
def follow_plan_step(ego_state: Record, step: PlanStep, elapsed_ticks: int) -> None:
    """Move `ego_state` to its Frenet state `elapsed_ticks` after the start of `step`."""
    elapsed_s = elapsed_ticks * SIM_DT_S
    if elapsed_ticks == TICKS_PER_DECISION:
        distance_m = step.distance
    else:
        distance_m = min(compute_travel_distance(step.initial_speed, step.acceleration, elapsed_s), step.distance)
    _set_speed(ego_state, max(step.initial_speed + step.acceleration * elapsed_s, 0.0))
    ego_state.station = step.initial_station + distance_m
    fraction = distance_m / step.distance if step.distance > 0.0 else elapsed_ticks / TICKS_PER_DECISION
    ego_state.offset = step.initial_offset + step.lateral_step * fraction
