"""Leader selection: the agent that each reactive driver brakes for. Each kernel operates on one episode."""

import numpy as np

from leaksim.geometry.routes import find_segment, interpolate_pose, project_point
from leaksim.jit import kernel, outlined_kernel
from leaksim.scenes.batch import Behavior
from leaksim.sim.collisions import compute_agent_gap
from leaksim.sim.idm import compute_gap_ratio
from leaksim.sim.right_of_way import CUT_IN_RELAXATION_MPS, evaluate_merge, evaluate_path_conflict
from leaksim.sim.state import LEADER_ACCELERATION, LEADER_GAP, LEADER_SPEED, OBSERVATION_BUFFER_TICKS
from leaksim.units import FloatArray, Record, RecordArray

LOG_DEVIATION_TOLERANCE_M = 0.5
"""Maximum distance from its logged position at which an agent still counts as following its log."""
_DRIVER_PERCEPTION_RANGE_M = 100.0
"""Maximum distance at which a driver reacts to agents on other paths."""


@outlined_kernel
def _obstructs_more_than_logged(
    state: Record, other_state: Record, path: FloatArray, other_path: FloatArray, logged_station: float
) -> bool:
    """Return whether `other_state` obstructs `state` on `path` more than it would at `logged_station` on its own."""
    segment = find_segment(other_path, logged_station, other_state.segment)
    logged_x, logged_y, _, _, _ = interpolate_pose(other_path, segment, logged_station, 0.0)
    expected_station, expected_offset, _, _ = project_point(path, logged_x, logged_y, state.station)
    actual_station, actual_offset, _, _ = project_point(path, other_state.x, other_state.y, state.station)
    return not (
        state.station < expected_station <= actual_station + LOG_DEVIATION_TOLERANCE_M
        and abs(expected_offset) <= abs(actual_offset) + LOG_DEVIATION_TOLERANCE_M
    )


@kernel
def _sort_agents(agent_states: RecordArray, agent_params: RecordArray) -> None:
    """Sort the permutation `sorted_index` by path, then station. Insertion sort, as the order rarely changes."""
    last_path_start, last_station = agent_params[agent_states[0].sorted_index].path_start, -np.inf
    for rank in range(len(agent_states)):
        agent_index = agent_states[rank].sorted_index
        path_start, station = agent_params[agent_index].path_start, agent_states[agent_index].station
        if path_start > last_path_start or (path_start == last_path_start and station >= last_station):
            last_path_start, last_station = path_start, station
            continue
        insertion_rank = rank
        while insertion_rank > 0:
            previous_index = agent_states[insertion_rank - 1].sorted_index
            if (agent_params[previous_index].path_start, agent_states[previous_index].station) <= (path_start, station):
                break
            agent_states[insertion_rank].sorted_index = previous_index
            insertion_rank -= 1
        agent_states[insertion_rank].sorted_index = agent_index


@kernel
def _set_leader(
    state: Record, buffer_index: int, leader_index: int, gap_m: float, speed: float, acceleration: float
) -> None:
    state.leader_index = leader_index
    state.leader_observations[buffer_index, LEADER_GAP] = gap_m
    state.leader_observations[buffer_index, LEADER_SPEED] = speed
    state.leader_observations[buffer_index, LEADER_ACCELERATION] = acceleration


@kernel
def _propose_leader(
    state: Record, params: Record, buffer_index: int, other_index: int, gap_m: float, speed: float, acceleration: float
) -> None:
    """Make agent `other_index` the leader, unless the current leader requires at least as much braking."""
    if state.leader_index >= 0:
        current_gap_m = state.leader_observations[buffer_index, LEADER_GAP]
        current_speed = state.leader_observations[buffer_index, LEADER_SPEED]
        if compute_gap_ratio(state, params, gap_m, speed) <= compute_gap_ratio(
            state, params, current_gap_m, current_speed
        ):
            return
    _set_leader(state, buffer_index, other_index, gap_m, speed, acceleration)


@kernel
def _is_visible(state: Record, index: int, other_state: Record, other_index: int) -> bool:
    """Return whether agent `index` perceives agent `other_index`."""
    if not other_state.is_present or (index == 0 and other_state.is_dropped):
        return False
    return not (other_index == 0 and state.ignores_ego)


@kernel
def _search_same_path(agent_states: RecordArray, agent_params: RecordArray, rank: int, buffer_index: int) -> None:
    """Propose as leaders the next agent in the lane of the agent at `rank`, and any nearer agent that is cutting in."""
    index = agent_states[rank].sorted_index
    state, params = agent_states[index], agent_params[index]
    for other_rank in range(rank + 1, len(agent_states)):
        other_index = agent_states[np.uint32(other_rank)].sorted_index
        other_state, other_params = agent_states[other_index], agent_params[other_index]
        if other_params.path_start != params.path_start:
            return
        offset = other_state.offset - state.offset
        lateral_gap_m = abs(offset) - other_state.lateral_half_extent - state.lateral_half_extent
        if lateral_gap_m >= 0.0 and other_state.lateral_speed == 0.0:  # the usual case, and cheaper than the next test
            continue
        closing_speed = -other_state.lateral_speed if offset > 0.0 else other_state.lateral_speed
        if lateral_gap_m >= max(closing_speed * params.foresight, 0.0):
            continue
        if not _is_visible(state, index, other_state, other_index):
            continue
        gap_m = other_state.station - state.station - 0.5 * (other_params.length + params.length)
        if lateral_gap_m < 0.0:
            state.gap, state.gap_speed = gap_m, other_state.speed
            if index == 0 and (params.path_stop > params.path_start + 3 or state.yaw != 0.0 or other_state.yaw != 0.0):
                state.gap = max(gap_m, compute_agent_gap(state, params, other_state, other_params))
            _propose_leader(
                state, params, buffer_index, other_index, gap_m, other_state.speed, other_state.acceleration
            )
            return
        gap_m += CUT_IN_RELAXATION_MPS * lateral_gap_m / closing_speed
        _propose_leader(state, params, buffer_index, other_index, gap_m, other_state.speed, other_state.acceleration)


@outlined_kernel
def _search_other_paths(
    agent_states: RecordArray,
    agent_params: RecordArray,
    stations: FloatArray,
    path_points: FloatArray,
    index: int,
    tick: int,
) -> None:
    """Propose as leaders of agent `index` the conflicting agents on other paths."""
    state, params = agent_states[index], agent_params[index]
    path = path_points[params.path_start : params.path_stop]
    follows_log = params.behavior == Behavior.REACTIVE_REPLAY and not state.deviates_from_log
    for other_index in range(len(agent_states)):
        other_state, other_params = agent_states[other_index], agent_params[other_index]
        if (follows_log and not other_state.deviates_from_log) or other_params.path_start == params.path_start:
            continue
        if not _is_visible(state, index, other_state, other_index):
            continue
        if (other_state.x - state.x) ** 2 + (other_state.y - state.y) ** 2 > _DRIVER_PERCEPTION_RANGE_M**2:
            continue
        gap_m, speed, is_on_path = evaluate_path_conflict(state, params, other_state, other_params, path)
        # A driver does not wait to merge for an agent that is already yielding to it.
        if params.behavior == Behavior.IDM and not is_on_path and other_state.leader_index != index:
            merge_distance_m, is_gap_too_small = evaluate_merge(state, params, other_state, other_params)
            stopping_needs_less_braking = merge_distance_m < np.inf and (
                compute_gap_ratio(state, params, merge_distance_m, 0.0) < compute_gap_ratio(state, params, gap_m, speed)
            )
            if stopping_needs_less_braking or (is_gap_too_small and gap_m == np.inf):
                gap_m, speed = merge_distance_m, 0.0
        if gap_m == np.inf:
            continue
        if follows_log:
            other_path = path_points[other_params.path_start : other_params.path_stop]
            logged_station = stations[other_params.tick_origin + tick]
            if not _obstructs_more_than_logged(state, other_state, path, other_path, logged_station):
                continue
        if is_on_path and gap_m < state.gap:
            # The gap along the path is between bounding rectangles, which overlap before the boxes of a turned agent.
            measured_gap_m = max(gap_m, compute_agent_gap(state, params, other_state, other_params))
            if measured_gap_m < state.gap:
                state.gap, state.gap_speed = measured_gap_m, speed
        acceleration = other_state.acceleration if speed > 0.0 else 0.0
        _propose_leader(state, params, tick % OBSERVATION_BUFFER_TICKS, other_index, gap_m, speed, acceleration)


@kernel
def update_leaders(
    agent_states: RecordArray,
    agent_params: RecordArray,
    stations: FloatArray,
    path_points: FloatArray,
    tick: int,
    include_ego: bool,
) -> None:
    """Select each reactive driver's leader, and record its observation of that leader.

    Args:
        agent_states: the active agents [N], of `AGENT_STATE_DTYPE`; updated in place.
        agent_params: [N] of `AGENT_PARAMS_DTYPE`.
        stations: the scene's `tick_values` [V].
        path_points: the scene's paths [M, 6].
        tick: the current tick.
        include_ego: whether to update the ego's leader too.
    """
    _sort_agents(agent_states, agent_params)
    buffer_index = tick % OBSERVATION_BUFFER_TICKS
    first_index, last_index = agent_states[0].sorted_index, agent_states[len(agent_states) - 1].sorted_index
    has_multiple_paths = agent_params[first_index].path_start != agent_params[last_index].path_start
    for rank in range(len(agent_states)):
        index = agent_states[rank].sorted_index
        state, params = agent_states[index], agent_params[index]
        is_reactive = include_ego if index == 0 else params.behavior in (Behavior.IDM, Behavior.REACTIVE_REPLAY)
        needs_search = is_reactive and state.is_present
        while needs_search:
            previous_leader_index = state.leader_index
            state.gap = np.inf
            _set_leader(state, buffer_index, -1, np.inf, state.speed, 0.0)
            _search_same_path(agent_states, agent_params, rank, buffer_index)
            if has_multiple_paths:
                _search_other_paths(agent_states, agent_params, stations, path_points, index, tick)
            # If the ego became the leader by driving through this agent, braking for it would be a spurious causal
            # effect of the plan: ignore the ego from now on, and search again.
            needs_search = (
                state.leader_index == 0
                and previous_leader_index != 0
                and compute_agent_gap(state, params, agent_states[0], agent_params[0]) == 0.0
            )
            state.ignores_ego |= needs_search
