"""The Intelligent Driver Model (IDM), with reaction delay and anticipation of the leader's braking.

In every kernel, `state` and `params` are one agent's records of `AGENT_STATE_DTYPE` and `AGENT_PARAMS_DTYPE`.
"""

import math

from leaksim.jit import kernel
from leaksim.sim.state import LEADER_ACCELERATION, LEADER_GAP, LEADER_SPEED, OBSERVATION_BUFFER_TICKS
from leaksim.units import SIM_DT_S, Record

_MIN_IDM_GAP_M = 0.1
"""Lower bound of the gap in the denominator of the interaction term."""


@kernel
def compute_desired_gap(params: Record, speed: float, leader_speed: float) -> float:
    """Compute IDM's desired gap s* in m for the driver `params`, from `speed` and `leader_speed` in m/s."""
    braking_term = speed * (speed - leader_speed) / (2.0 * math.sqrt(params.acceleration * params.braking))
    return params.standstill_gap + max(speed * params.headway + braking_term, 0.0)


@kernel
def compute_gap_ratio(state: Record, params: Record, gap: float, leader_speed: float) -> float:
    """Compute IDM's s*/s for the agent (`state`, `params`) at `gap` (m) behind a leader at `leader_speed` (m/s).

    A larger ratio means harder braking.
    """
    return compute_desired_gap(params, state.speed, leader_speed) / max(gap, _MIN_IDM_GAP_M)


@kernel
def get_delayed_observation(state: Record, params: Record, tick: int) -> tuple[float, float, float]:
    """Return the gap, leader speed and leader acceleration that `state` observed `params.delay` s before `tick`."""
    delay_ticks = int(params.delay * (1 / SIM_DT_S) + 0.5)
    buffer_index = max(tick - delay_ticks, params.first_tick) % OBSERVATION_BUFFER_TICKS
    return (
        state.leader_observations[buffer_index, LEADER_GAP],
        state.leader_observations[buffer_index, LEADER_SPEED],
        state.leader_observations[buffer_index, LEADER_ACCELERATION],
    )


@kernel
def compute_idm_acceleration(state: Record, params: Record, tick: int) -> float:
    """Compute the acceleration in m/s² of the agent (`state`, `params`) at `tick`, before noise, mimicry and limits."""
    gap_m, leader_speed, leader_acceleration = get_delayed_observation(state, params, tick)
    squared_speed_ratio = (state.speed / params.desired_speed) ** 2
    gap_ratio = compute_gap_ratio(state, params, gap_m, leader_speed)
    acceleration = params.acceleration * (1.0 - squared_speed_ratio * squared_speed_ratio - gap_ratio * gap_ratio)
    return acceleration + params.anticipation * min(leader_acceleration, 0.0)
