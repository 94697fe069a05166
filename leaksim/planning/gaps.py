"""Each plan's shortfall from the required bumper gaps, in the route's Frenet frame.

An agent's *footprint* and a plan's *corridor* are arrays [1 + T, 4], whose first row is the current state. Both have
the station, the offset and the lateral half extent in m. The last column is the longitudinal half extent in a
footprint, and the required front gap in a corridor.
"""

import math

import numpy as np

from leaksim.geometry.routes import project_point
from leaksim.jit import kernel
from leaksim.plans import Plans
from leaksim.portable.frames import MIN_HEADING_DISPLACEMENT_M
from leaksim.sim import History
from leaksim.units import BoolArray, FloatArray

STANDSTILL_GAP_M = 1.0
"""The minimum bumper gap ahead and behind, at any speed."""
_STATION, _OFFSET, _HALF_WIDTH = range(3)
_HALF_LENGTH = _REQUIRED_GAP = 3
_PROJECTION_MARGIN_M = 3.0
"""Allowance for a projection onto a pass of the route that is not the nearest one."""


@kernel
def compute_ego_frame(pose: FloatArray) -> tuple[float, float, float, float]:
    """Return the x and y of the ego's world `pose` [3], and the cosine and sine of its heading."""
    return pose[0], pose[1], math.cos(pose[2]), math.sin(pose[2])


@kernel
def convert_ego_point_to_frenet(
    route: FloatArray, ego_frame: tuple[float, ...], x: float, y: float, reference_station: float
) -> tuple[float, float, float, float]:
    """Return the station and offset of the ego-frame point (x, y), and the route's tangent there in the ego frame.

    `ego_frame` is the result of `compute_ego_frame`.
    `reference_station` is as for `project_point`.
    """
    cos, sin = ego_frame[2], ego_frame[3]
    world_x, world_y = ego_frame[0] + cos * x - sin * y, ego_frame[1] + sin * x + cos * y
    station, offset, route_cos, route_sin = project_point(route, world_x, world_y, reference_station)
    return station, offset, cos * route_cos + sin * route_sin, cos * route_sin - sin * route_cos


@kernel
def _compute_footprint(
    route: FloatArray,
    ego_frame: tuple[float, ...],
    ego_station: float,
    pose: FloatArray,
    size: FloatArray,
    positions: FloatArray,
    out: FloatArray,
) -> None:
    """Write to `out` the footprint of an agent with the current `pose` [3] and the future `positions` [T, 2 or 3]."""
    x, y, station = pose[0], pose[1], ego_station
    cos, sin = 1.0, 0.0
    if pose[2] != 0.0:
        cos, sin = math.cos(pose[2]), math.sin(pose[2])
    for step in range(len(out)):
        if step:
            dx, dy = positions[step - 1, 0] - x, positions[step - 1, 1] - y
            x, y = positions[step - 1, 0], positions[step - 1, 1]
            distance_m = math.sqrt(dx * dx + dy * dy)
            if positions.shape[1] == 3:
                cos, sin = math.cos(positions[step - 1, 2]), math.sin(positions[step - 1, 2])
            elif distance_m >= MIN_HEADING_DISPLACEMENT_M:
                cos, sin = dx / distance_m, dy / distance_m
        station, offset, route_cos, route_sin = convert_ego_point_to_frenet(route, ego_frame, x, y, station)
        relative_cos, relative_sin = abs(cos * route_cos + sin * route_sin), abs(sin * route_cos - cos * route_sin)
        out[step, _STATION], out[step, _OFFSET] = station, offset
        out[step, _HALF_LENGTH] = 0.5 * (relative_cos * size[0] + relative_sin * size[1])
        out[step, _HALF_WIDTH] = 0.5 * (relative_sin * size[0] + relative_cos * size[1])


@kernel
def _compute_corridors(
    ego_arrays: tuple[FloatArray, FloatArray, FloatArray],
    plan_arrays: tuple[FloatArray, FloatArray, FloatArray],
    headway_s: float,
    out: FloatArray,
) -> None:
    """Write each plan's corridor to `out` [B, P, 1 + T, 4]. The required gap of the current state is not set."""
    stations, offsets, sizes = ego_arrays
    plan_progress, plan_offsets, plan_speeds = plan_arrays
    for scene_index in range(out.shape[0]):
        for plan_index in range(out.shape[1]):
            corridor = out[scene_index, plan_index]
            corridor[0, _STATION], corridor[0, _OFFSET] = stations[scene_index], offsets[scene_index]
            corridor[0, _HALF_WIDTH] = 0.5 * sizes[scene_index, 1]
            for step in range(1, len(corridor)):
                corridor[step, _STATION] = stations[scene_index] + plan_progress[scene_index, plan_index, step - 1]
                corridor[step, _OFFSET] = plan_offsets[scene_index, plan_index, step - 1]
                corridor[step, _HALF_WIDTH] = 0.5 * sizes[scene_index, 1]
                corridor[step, _REQUIRED_GAP] = (
                    STANDSTILL_GAP_M + headway_s * plan_speeds[scene_index, plan_index, step - 1]
                )
                if corridor[step, _OFFSET] != corridor[step - 1, _OFFSET]:  # a yawed box has a larger lateral extent
                    lateral_step = abs(corridor[step, _OFFSET] - corridor[step - 1, _OFFSET])
                    slope = lateral_step / max(corridor[step, _STATION] - corridor[step - 1, _STATION], 1e-6)
                    corridor[step, _HALF_WIDTH] += 0.5 * sizes[scene_index, 0] * min(slope, 1.0)


@kernel
def _are_trajectories_equal(positions: FloatArray, other_positions: FloatArray) -> bool:
    is_different = positions.shape[1] == 3  # headings are not compared
    for step in range(len(positions)):
        is_different |= (positions[step, 0] != other_positions[step, 0]) | (
            positions[step, 1] != other_positions[step, 1]
        )
    return not is_different


@kernel
def _compute_max_displacement(pose: FloatArray, positions: FloatArray) -> float:
    """Compute the maximum distance in m from an agent's current `pose` [3] to its `positions` [P, T, 2]."""
    max_squared_distance = 0.0
    for plan_index in range(positions.shape[0]):
        for step in range(positions.shape[1]):
            dx, dy = positions[plan_index, step, 0] - pose[0], positions[plan_index, step, 1] - pose[1]
            max_squared_distance = max(max_squared_distance, dx * dx + dy * dy)
    return math.sqrt(max_squared_distance)


@kernel
def _compute_agent_shortfalls(
    footprint: FloatArray, corridor: FloatArray, exists: BoolArray, ego_length: float
) -> tuple[float, float]:
    """Return the front and rear shortfall in m of one plan's `corridor` against one agent, while it `exists` [T]."""
    front_shortfall_m = rear_shortfall_m = -np.inf
    is_ahead = footprint[0, _STATION] > corridor[0, _STATION]
    initial_lateral_distance = abs(footprint[0, _OFFSET] - corridor[0, _OFFSET])
    has_entered = initial_lateral_distance < footprint[0, _HALF_WIDTH] + corridor[0, _HALF_WIDTH]
    for step in range(1, len(footprint)):
        if not exists[step - 1]:
            break
        lateral_m = footprint[step, _OFFSET] - corridor[step, _OFFSET]
        previous_lateral_m = footprint[step - 1, _OFFSET] - corridor[step - 1, _OFFSET]
        has_crossed_between_steps = (
            lateral_m * previous_lateral_m < 0.0
            and abs(previous_lateral_m) >= footprint[step - 1, _HALF_WIDTH] + corridor[step - 1, _HALF_WIDTH]
        )
        if (
            abs(lateral_m) >= footprint[step, _HALF_WIDTH] + corridor[step, _HALF_WIDTH]
            and not has_crossed_between_steps
        ):
            continue
        longitudinal_m = footprint[step, _STATION] - corridor[step, _STATION]
        if not has_entered:
            # The agent enters the corridor here. If it has clearance on the opposite side at both ends of the step,
            # the order changed without a collision.
            has_entered = True
            sign = -1.0 if is_ahead else 1.0
            previous_longitudinal_m = footprint[step - 1, _STATION] - corridor[step - 1, _STATION]
            clearance_m = min(
                sign * longitudinal_m - footprint[step, _HALF_LENGTH],
                sign * previous_longitudinal_m - footprint[step - 1, _HALF_LENGTH],
            )
            is_ahead ^= clearance_m - 0.5 * ego_length >= STANDSTILL_GAP_M
        if is_ahead:
            gap_m = longitudinal_m - footprint[step, _HALF_LENGTH] - 0.5 * ego_length
            front_shortfall_m = max(front_shortfall_m, corridor[step, _REQUIRED_GAP] - gap_m)
        else:
            gap_m = -longitudinal_m - footprint[step, _HALF_LENGTH] - 0.5 * ego_length
            rear_shortfall_m = max(rear_shortfall_m, STANDSTILL_GAP_M - gap_m)
    return front_shortfall_m, rear_shortfall_m


@kernel
def _compute_plan_shortfalls(
    ego_arrays: tuple[FloatArray, FloatArray, FloatArray],
    agent_arrays: tuple[FloatArray, FloatArray, BoolArray],
    corridors: FloatArray,
    prediction: FloatArray,
    footprint: FloatArray,
    out: FloatArray,
) -> None:
    """Accumulate in `out` [2, B, P, N or 1] the maximum front and rear shortfall. `footprint` is a work buffer."""
    routes, ego_poses, ego_sizes = ego_arrays
    agent_poses, sizes, exists = agent_arrays
    for scene_index in range(prediction.shape[0]):
        ego_frame = compute_ego_frame(ego_poses[scene_index])
        right_bound, left_bound = np.inf, -np.inf  # the lateral bounds of all corridors
        for plan_index in range(corridors.shape[1]):
            for step in range(corridors.shape[2]):
                offset, half_width = (
                    corridors[scene_index, plan_index, step, _OFFSET],
                    corridors[scene_index, plan_index, step, _HALF_WIDTH],
                )
                right_bound = min(right_bound, offset - half_width)
                left_bound = max(left_bound, offset + half_width)
        for slot in range(prediction.shape[2]):
            if not exists[scene_index, slot, 0]:
                continue
            pose, size, ego_station = (
                agent_poses[scene_index, slot, -1],
                sizes[scene_index, slot],
                corridors[scene_index, 0, 0, _STATION],
            )
            # A projection onto a curved route is expensive, so distant agents are excluded first.
            if len(routes[scene_index]) > 3:
                offset = convert_ego_point_to_frenet(routes[scene_index], ego_frame, pose[0], pose[1], ego_station)[1]
                range_m = _compute_max_displacement(pose, prediction[scene_index, :, slot]) + size[0] + size[1]
                if abs(offset) > range_m + max(left_bound, -right_bound) + _PROJECTION_MARGIN_M:
                    continue
            is_outside_bounds = False
            for plan_index in range(prediction.shape[1]):
                positions = prediction[scene_index, plan_index, slot]
                if plan_index == 0 or not _are_trajectories_equal(
                    positions, prediction[scene_index, plan_index - 1, slot]
                ):
                    _compute_footprint(routes[scene_index], ego_frame, ego_station, pose, size, positions, footprint)
                    is_left = is_right = True
                    for step in range(len(footprint)):
                        is_left &= footprint[step, _OFFSET] - footprint[step, _HALF_WIDTH] >= left_bound
                        is_right &= footprint[step, _OFFSET] + footprint[step, _HALF_WIDTH] <= right_bound
                    is_outside_bounds = is_left or is_right
                if not is_outside_bounds:
                    front_shortfall_m, rear_shortfall_m = _compute_agent_shortfalls(
                        footprint,
                        corridors[scene_index, plan_index],
                        exists[scene_index, slot],
                        ego_sizes[scene_index, 0],
                    )
                    shortfalls = out[:, scene_index, plan_index, min(slot, out.shape[3] - 1)]
                    shortfalls[0] = max(shortfalls[0], front_shortfall_m)
                    shortfalls[1] = max(shortfalls[1], rear_shortfall_m)


def compute_gap_shortfalls(
    history: History, plans: Plans, prediction: FloatArray, headway_s: float, exists: BoolArray, group_count: int = 1
) -> FloatArray:
    """Compute each plan's front and rear gap shortfall [2, B, P, G] in m; -inf if no agent is in its path.

    At each step, every agent ahead that overlaps the plan laterally must leave a bumper gap of `STANDSTILL_GAP_M`
    plus the headway at the plan's speed, and every one behind `STANDSTILL_GAP_M`. Ahead and behind are determined at
    the current state, and the gap is signed along the route, so a plan that passes through an agent is never safe.

    Args:
        history: the current state of B scenes.
        plans: [B, P, T] the plans to check.
        prediction: [B, P, N, T, 2 or 3] finite positions in m or poses, in the ego frame, as contiguous float64.
        headway_s: the time headway.
        exists: [B, N, T] the agents and steps to check. Each agent must exist now.
        group_count: G, which is N for a result per agent, or 1 for the maximum over agents.
    """
    scene_count, plan_count, horizon = plans.progress.shape
    corridors = np.empty((scene_count, plan_count, horizon + 1, 4))
    _, speeds = plans.compute_motion(history)
    ego_arrays, plan_arrays = (
        (history.station, history.offset, history.ego_size),
        (plans.progress, plans.offset, speeds),
    )
    _compute_corridors(ego_arrays, plan_arrays, float(headway_s), corridors)
    shortfalls = np.full((2, scene_count, plan_count, group_count), -np.inf)
    _compute_plan_shortfalls(
        (history.route, history.pose, history.ego_size),
        (history.agents, history.size, exists),
        corridors,
        prediction,
        np.empty((horizon + 1, 4)),
        shortfalls,
    )
    return shortfalls
