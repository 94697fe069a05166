"""The ego's safety metrics at each tick: collisions, time to collision and the gap ahead."""

import math

import numpy as np

from leaksim.geometry.boxes import Box, compute_box_contact_time, compute_box_gap
from leaksim.geometry.frames import rotate_to_frame
from leaksim.geometry.routes import ROUTE_COS, ROUTE_SIN, ROUTE_X, ROUTE_Y, find_segment, interpolate_pose
from leaksim.jit import kernel, outlined_kernel
from leaksim.plans.plan import compute_travel_distance
from leaksim.scenes.batch import MAX_PARKED_DISPLACEMENT_M, Behavior
from leaksim.sim.kinematics import MIN_ACCELERATION
from leaksim.sim.state import CRASH_AT_FAULT, CRASH_OTHER, NO_CRASH
from leaksim.units import SIM_DT_S, TICKS_PER_DECISION, FloatArray, Record, RecordArray

MAX_TIME_TO_COLLISION_S = 3.0
"""The horizon within which time to collision is measured."""
NEAR_MISS_TTC_S = 1.5
"""A tick is a near miss if the time to collision is below this."""
MIN_AT_FAULT_SPEED_MPS = 0.1
"""Below this speed the ego is stationary, and is not at fault in a collision."""
LABEL_TOLERANCE_M = 0.25
"""The overlap with the logged ego that is attributed to the size and position errors of labels."""
_MAX_CORNER_SPEED_RATIO = 1.5
"""A bound on the speed of a turning box's corner, divided by that of its center."""
_BROAD_PHASE_TOLERANCE_M = 1e-6
"""Allowance for rounding error in the broad-phase test that excludes contact."""


@kernel
def _get_agent_box(state: Record, params: Record) -> Box:
    return state.x, state.y, state.cos, state.sin, 0.5 * params.length, 0.5 * params.width


@outlined_kernel
def compute_agent_gap(state: Record, params: Record, other_state: Record, other_params: Record) -> float:
    """Compute the distance in m between the boxes of (`state`, `params`) and (`other_state`, `other_params`)."""
    return compute_box_gap(_get_agent_box(state, params), _get_agent_box(other_state, other_params))


@outlined_kernel
def _extrapolate_box(state: Record, params: Record, path: FloatArray, distance_m: float, lateral_shift_m: float) -> Box:
    """Return the box of the agent (`state`, `params`) after `distance_m` along `path` and `lateral_shift_m` left."""
    station = state.station + distance_m
    segment = find_segment(path, station, state.segment)
    x, y, _, cos, sin = interpolate_pose(path, segment, station, state.offset + lateral_shift_m)
    if state.yaw != 0.0:
        cos, sin = rotate_to_frame(cos, sin, state.yaw_cos, -state.yaw_sin)
    return x, y, cos, sin, 0.5 * params.length, 0.5 * params.width


@outlined_kernel
def _compute_time_to_collision(
    ego_state: Record,
    ego_params: Record,
    other_state: Record,
    other_params: Record,
    path_points: FloatArray,
    horizon_s: float,
) -> float:
    """Compute the time to collision in s; inf, or any value above `horizon_s`, if there is none by then.

    Both agents follow their own paths in `path_points` at constant speed. The ego keeps its offset, and the other
    agent its lateral speed. A logged path contains its position noise, so that noise is not extrapolated.
    """
    route = path_points[ego_params.path_start : ego_params.path_stop]
    path = path_points[other_params.path_start : other_params.path_stop]
    if len(route) == 3 and len(path) == 3:  # both are straight
        vx = other_state.vx - ego_state.speed * route[1, ROUTE_COS]
        vy = other_state.vy - ego_state.speed * route[1, ROUTE_SIN]
        return compute_box_contact_time(
            _get_agent_box(ego_state, ego_params), _get_agent_box(other_state, other_params), vx, vy
        )
    displacement_m = math.hypot(path[-2, ROUTE_X] - path[1, ROUTE_X], path[-2, ROUTE_Y] - path[1, ROUTE_Y])
    is_parked = len(path) > 3 and displacement_m <= MAX_PARKED_DISPLACEMENT_M
    is_parked &= other_params.behavior == Behavior.REPLAY and other_params.path_start != ego_params.path_start
    speed, lateral_speed = 0.0 if is_parked else other_state.speed, other_state.lateral_speed
    max_closing_speed = _MAX_CORNER_SPEED_RATIO * (ego_state.speed + abs(speed) + abs(lateral_speed)) + 1e-9
    elapsed_s = 0.0
    while elapsed_s < horizon_s:
        ego_box = _extrapolate_box(ego_state, ego_params, route, ego_state.speed * elapsed_s, 0.0)
        other_box = _extrapolate_box(other_state, other_params, path, speed * elapsed_s, lateral_speed * elapsed_s)
        contact_free_s = compute_box_gap(ego_box, other_box) / max_closing_speed
        if contact_free_s < SIM_DT_S:  # approximate both paths by their chords over one tick
            end_s = elapsed_s + SIM_DT_S
            ego_end_box = _extrapolate_box(ego_state, ego_params, route, ego_state.speed * end_s, 0.0)
            other_end_box = _extrapolate_box(other_state, other_params, path, speed * end_s, lateral_speed * end_s)
            vx = (other_end_box[0] - other_box[0] - ego_end_box[0] + ego_box[0]) / SIM_DT_S
            vy = (other_end_box[1] - other_box[1] - ego_end_box[1] + ego_box[1]) / SIM_DT_S
            contact_time_s = compute_box_contact_time(ego_box, other_box, vx, vy)
            if contact_time_s <= SIM_DT_S:
                return elapsed_s + contact_time_s
        elapsed_s += max(contact_free_s, SIM_DT_S)
    return np.inf


@kernel
def is_ego_at_fault(ego_speed: float, ego_length: float, longitudinal_m: float) -> bool:
    """Return whether an ego of `ego_speed` and `ego_length` is at fault with an agent `longitudinal_m` ahead of it."""
    return ego_speed >= MIN_AT_FAULT_SPEED_MPS and longitudinal_m >= -0.5 * ego_length


@outlined_kernel
def _is_collision(ego_state: Record, ego_params: Record, other_state: Record, other_params: Record) -> bool:
    """Return whether the two agents touch. While the ego follows its log, they must overlap beyond the label error."""
    x, y, cos, sin, half_length, half_width = _get_agent_box(ego_state, ego_params)
    follows_log = ego_params.behavior == Behavior.REPLAY and not ego_state.deviates_from_log
    margin_m = LABEL_TOLERANCE_M if follows_log else 0.0
    ego_box = x, y, cos, sin, max(half_length - margin_m, 0.0), max(half_width - margin_m, 0.0)
    return compute_box_gap(ego_box, _get_agent_box(other_state, other_params)) == 0.0


@kernel
def _get_first_observation_tick(params: Record) -> int:
    return -(-params.first_tick // TICKS_PER_DECISION) * TICKS_PER_DECISION


@outlined_kernel
def _is_avoidable(
    tick: int, ego_state: Record, ego_params: Record, other_state: Record, other_params: Record, path_points: FloatArray
) -> bool:
    """Return whether full braking from the first decision that observed the other agent avoids a collision at `tick`.

    It does if the ego would have stopped, or would not touch that agent.
    """
    elapsed_s = (tick - _get_first_observation_tick(other_params)) * SIM_DT_S
    if elapsed_s <= 0.0:
        return False
    initial_speed = other_state.ego_speed_at_first_observation  # 0 for an agent that appeared before the takeover
    if initial_speed + MIN_ACCELERATION * elapsed_s < MIN_AT_FAULT_SPEED_MPS:
        return True
    station = other_state.ego_station_at_first_observation + compute_travel_distance(
        initial_speed, MIN_ACCELERATION, elapsed_s
    )
    route = path_points[ego_params.path_start : ego_params.path_stop]
    braking_box = _extrapolate_box(ego_state, ego_params, route, station - ego_state.station, 0.0)
    return compute_box_gap(braking_box, _get_agent_box(other_state, other_params)) > 1e-6


@kernel
def record_tick_metrics(
    episode: Record, agent_states: RecordArray, agent_params: RecordArray, path_points: FloatArray, metrics: Record
) -> None:
    """Record the ego's metrics for the tick just simulated, and terminate the episode at a collision.

    If a replayed or parked agent hits an ego that is not at fault, the collision is an artifact of the log: it is
    recorded and that agent is dropped, but the episode continues.

    Args:
        episode: of `EPISODE_STATE_DTYPE`; updated in place.
        agent_states: the active agents [N], of `AGENT_STATE_DTYPE`; updated in place.
        agent_params: [N] of `AGENT_PARAMS_DTYPE`.
        path_points: the scene's paths [M, 6].
        metrics: output record of `TICK_METRICS_DTYPE`.
    """
    ego_state, ego_params = agent_states[0], agent_params[0]
    is_route_straight = ego_params.path_stop == ego_params.path_start + 3
    time_to_road_end_s = (episode.road_end_station - ego_state.station) / max(ego_state.speed, 1e-9)
    min_time_to_collision = np.inf
    crash_code, is_terminal = NO_CRASH, False
    for other_index in range(1, len(agent_states)):
        other_state, other_params = agent_states[other_index], agent_params[other_index]
        if other_params.first_tick > 0 and episode.tick == _get_first_observation_tick(other_params):
            other_state.ego_station_at_first_observation, other_state.ego_speed_at_first_observation = (
                ego_state.station,
                ego_state.speed,
            )
        is_parallel = (
            is_route_straight and other_params.path_start == ego_params.path_start and other_state.lateral_speed == 0.0
        )
        if is_parallel and abs(other_state.offset - ego_state.offset) > (
            other_state.lateral_half_extent + ego_state.lateral_half_extent + _BROAD_PHASE_TOLERANCE_M
        ):
            continue
        dx, dy = other_state.x - ego_state.x, other_state.y - ego_state.y
        squared_distance = dx * dx + dy * dy
        contact_radius_m = 0.5 * (ego_params.length + ego_params.width + other_params.length + other_params.width)
        if is_parallel:
            max_closing_speed = abs(ego_state.speed - other_state.speed)
        else:
            max_closing_speed = ego_state.speed + abs(other_state.speed) + abs(other_state.lateral_speed)
        search_radius_m = contact_radius_m + max_closing_speed * MAX_TIME_TO_COLLISION_S
        if squared_distance > search_radius_m**2 or not other_state.is_present or other_state.is_dropped:
            continue
        longitudinal_m, _ = rotate_to_frame(dx, dy, ego_state.cos, ego_state.sin)
        if squared_distance <= contact_radius_m**2 and _is_collision(ego_state, ego_params, other_state, other_params):
            if is_ego_at_fault(ego_state.speed, ego_params.length, longitudinal_m) and _is_avoidable(
                episode.tick, ego_state, ego_params, other_state, other_params, path_points
            ):
                crash_code, is_terminal = CRASH_AT_FAULT, True
                min_time_to_collision = 0.0
                metrics.hit_agent_type = other_params.agent_type
                metrics.hit_agent_index, metrics.hit_agent_speed = other_index, other_state.speed
                metrics.closing_agent_index, metrics.closing_agent_speed = other_index, other_state.speed
                continue
            if crash_code == NO_CRASH:
                crash_code = CRASH_OTHER
                metrics.hit_agent_index, metrics.hit_agent_speed = other_index, other_state.speed
            if other_params.behavior == Behavior.IDM:
                is_terminal = True
            else:
                other_state.is_dropped = True
        elif longitudinal_m > 0.0:
            time_to_track_end_s = (other_params.last_tick - episode.tick) * SIM_DT_S
            horizon_s = min(min_time_to_collision, MAX_TIME_TO_COLLISION_S, time_to_road_end_s, time_to_track_end_s)
            time_to_collision_s = _compute_time_to_collision(
                ego_state, ego_params, other_state, other_params, path_points, horizon_s
            )
            if time_to_collision_s <= horizon_s:
                min_time_to_collision = time_to_collision_s
                metrics.closing_agent_index, metrics.closing_agent_speed = other_index, other_state.speed
    metrics.time_to_collision = min_time_to_collision
    metrics.gap = max(ego_state.gap, 0.0)
    metrics.speed = ego_state.speed
    metrics.station = ego_state.station
    metrics.crash = crash_code
    metrics.is_valid = True
    if is_terminal:
        episode.is_done = True
        episode.crash = crash_code
