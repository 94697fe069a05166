"""Right of way and gap acceptance between agents on merging or crossing paths.

In every kernel, `state` and `params` describe the agent that decides whether to yield, and `other_state` and
`other_params` an agent on another path.
"""

import math

import numpy as np

from leaksim.geometry.frames import rotate_to_frame
from leaksim.geometry.routes import project_point
from leaksim.jit import kernel
from leaksim.units import FloatArray, Record

CUT_IN_RELAXATION_MPS = 2.0
"""The gap to an agent that will enter the lane in t s is increased by this rate multiplied by t."""
MERGE_CLEARANCE_M = 0.2
"""Lateral clearance that a driver waiting to merge keeps from the traffic in the target lane."""
_MIN_MERGE_COSINE = 0.5
"""Two paths cross, rather than merge, if the cosine of the angle between them is below this."""
_MIN_MERGE_SPEED_MPS = 2.0
"""The speed at which a driver waiting to merge expects to enter the lane."""
_CROSSING_MARGIN_S = 1.5
"""The time gap that a driver keeps to crossing traffic."""
_MAX_YIELD_DECELERATION_MPS2 = 4.0
"""A driver that would have to brake harder than this to yield proceeds instead, if it can clear the conflict."""


@kernel
def _estimate_travel_time(distance_m: float, speed_mps: float) -> float:
    """Estimate the time in s to cover `distance_m` from `speed_mps` at 1 m/s²; it is finite for a stopped driver."""
    return math.sqrt(speed_mps * speed_mps + 2.0 * max(distance_m, 0.0)) - speed_mps


@kernel
def _must_yield(params: Record, other_params: Record) -> bool:
    """Return whether the other agent has right of way in any arrival order: it has priority, or it never yields."""
    return other_params.priority > params.priority or other_params.foresight == 0.0


@kernel
def evaluate_merge(state: Record, params: Record, other_state: Record, other_params: Record) -> tuple[float, bool]:
    """Evaluate a merge of the agent (`state`, `params`) into the lane of (`other_state`, `other_params`).

    Returns:
        The distance in m to the merge point, which is inf if the agent is not approaching that lane or need not yield,
        and whether the gap to the other agent will be too small there.
    """
    longitudinal_m, lateral_m = rotate_to_frame(
        state.x - other_state.x, state.y - other_state.y, other_state.cos, other_state.sin
    )
    cos, sin = rotate_to_frame(state.cos, state.sin, other_state.cos, other_state.sin)
    lateral_gap_m = abs(lateral_m) - 0.5 * (other_params.width + cos * params.width + abs(sin) * params.length)
    if (
        cos < _MIN_MERGE_COSINE
        or lateral_m * sin >= 0.0
        or lateral_gap_m < 0.0
        or not _must_yield(params, other_params)
    ):
        return np.inf, False
    merge_distance_m = (lateral_gap_m - MERGE_CLEARANCE_M) / abs(sin)
    if merge_distance_m > params.foresight * params.desired_speed:
        return np.inf, False
    merge_speed = max(state.speed, _MIN_MERGE_SPEED_MPS)
    contact_distance_m = 0.5 * (params.length + other_params.length)
    closing_speed = max(other_state.speed - merge_speed, 0.0)
    required_gap_m = closing_speed * params.delay + closing_speed * closing_speed / (2.0 * params.braking)
    can_stop = state.speed**2 <= 2.0 * _MAX_YIELD_DECELERATION_MPS2 * lateral_gap_m / abs(sin)
    if can_stop:  # so it can wait for a larger gap
        required_gap_m += params.standstill_gap + merge_speed * params.delay
    longitudinal_at_merge = longitudinal_m + max(merge_distance_m, 0.0) * (1.0 - other_state.speed / merge_speed)
    is_gap_too_small = (
        longitudinal_m > -contact_distance_m and longitudinal_at_merge < contact_distance_m + required_gap_m
    )
    return merge_distance_m, is_gap_too_small


@kernel
def evaluate_path_conflict(
    state: Record, params: Record, other_state: Record, other_params: Record, path: FloatArray
) -> tuple[float, float, bool]:
    """Evaluate (`other_state`, `other_params`) as an obstacle to the agent (`state`, `params`) on `path` [K, 6].

    Returns:
        The gap in m, which is inf if there is no reason to brake, the obstacle's speed in m/s along `path`, and
        whether it is on `path` now.
    """
    station, offset, path_cos, path_sin = project_point(path, other_state.x, other_state.y, state.station)
    if station <= state.station:
        return np.inf, 0.0, False
    offset -= state.offset
    longitudinal_speed, lateral_speed = rotate_to_frame(other_state.vx, other_state.vy, path_cos, path_sin)
    cos, sin = rotate_to_frame(other_state.cos, other_state.sin, path_cos, path_sin)
    # Half extents of the conflict zone: the center distances at which the two boxes touch.
    half_length = 0.5 * (abs(cos) * other_params.length + abs(sin) * other_params.width + params.length)
    half_width = 0.5 * (abs(sin) * other_params.length + abs(cos) * other_params.width) + state.lateral_half_extent
    gap_m = station - state.station - half_length
    lateral_gap_m = abs(offset) - half_width
    closing_speed = -lateral_speed if offset > 0.0 else lateral_speed
    is_parallel = abs(cos) >= _MIN_MERGE_COSINE
    is_oncoming = is_parallel and longitudinal_speed < 0.0
    if lateral_gap_m >= 0.0 and (lateral_gap_m >= closing_speed * params.foresight or is_oncoming):
        return np.inf, 0.0, False
    other_entry_time_s = lateral_gap_m / closing_speed if lateral_gap_m >= 0.0 else 0.0
    if is_parallel:
        return gap_m + CUT_IN_RELAXATION_MPS * other_entry_time_s, longitudinal_speed, lateral_gap_m < 0.0
    gap_m += longitudinal_speed * other_entry_time_s
    other_exit_distance = half_width + (abs(offset) if closing_speed > 0.0 else -abs(offset))
    other_exit_time_s = other_exit_distance / max(abs(closing_speed), 1e-9)
    entry_time_s = _estimate_travel_time(gap_m, state.speed)
    exit_time_s = _estimate_travel_time(gap_m + 2.0 * half_length, state.speed)
    if other_exit_time_s + _CROSSING_MARGIN_S < entry_time_s:
        return np.inf, 0.0, False
    if lateral_gap_m >= 0.0:
        # This criterion is symmetric, so both drivers agree on the arrival order.
        other_arrives_first = other_params.priority == params.priority and other_entry_time_s * state.speed <= gap_m
        should_yield = other_arrives_first or _must_yield(params, other_params)
        cannot_stop = state.speed**2 > 2.0 * _MAX_YIELD_DECELERATION_MPS2 * gap_m
        is_committed = cannot_stop and (gap_m < 0.0 or exit_time_s < other_entry_time_s)
        if not should_yield or other_entry_time_s > exit_time_s + _CROSSING_MARGIN_S or is_committed:
            return np.inf, 0.0, False
    return gap_m, 0.0, lateral_gap_m < 0.0
