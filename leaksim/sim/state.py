"""The mutable state of a batch of episodes, and the metrics recorded at each tick."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from leaksim.scenes.batch import MAX_DRIVER_DELAY_S, concatenate_padded
from leaksim.units import SIM_DT_S, FloatArray, IntArray, RecordArray

OBSERVATION_BUFFER_TICKS = round(MAX_DRIVER_DELAY_S / SIM_DT_S) + 1
"""Length of the ring buffer `leader_observations`, which implements a driver's reaction delay."""
LEADER_GAP, LEADER_SPEED, LEADER_ACCELERATION = range(3)
"""Column indices of `leader_observations`, in m, m/s and m/s²."""

NO_CRASH, CRASH_OTHER, CRASH_AT_FAULT = range(3)
"""Collision codes, in order of severity."""

AGENT_STATE_DTYPE = np.dtype(
    [
        *((name, "f8") for name in ("x", "y", "heading", "cos", "sin")),  # pose in the world frame
        *((name, "f8") for name in ("vx", "vy")),  # m/s over the last tick; a logged heading may differ in direction
        *((name, "f8") for name in ("station", "offset", "speed", "acceleration")),  # in the Frenet frame of its path
        ("lateral_speed", "f8"),  # m/s, positive to the left
        ("yaw", "f8"),  # rad: its heading minus its path's heading
        ("lateral_half_extent", "f8"),  # m from its center to its side, perpendicular to its path
        ("segment", "u4"),  # index on its path. Unsigned indices avoid Numba's check for negative values
        ("sorted_index", "u4"),  # a permutation: entry k is the index of the k-th agent by path, then by station
        ("leader_index", "i4"),  # the agent that it brakes for, or -1
        ("is_present", "?"),  # it exists at this tick
        ("deviates_from_log", "?"),  # it has left its reference trajectory
        ("is_dropped", "?"),  # it hit the ego while replaying a log, and is hidden from the ego
        ("ignores_ego", "?"),  # a plan has driven the ego through it, so the ego cannot be its leader
        *((name, "f8") for name in ("yaw_cos", "yaw_sin")),  # valid only while `yaw` is not 0
        ("gap", "f8"),  # m, bumper to bumper, to the nearest agent now on its path; set by `update_leaders`
        ("gap_speed", "f8"),  # m/s: that agent's speed along this agent's path
        ("ego_station_at_first_observation", "f8"),  # m, at the first decision that observes this agent
        ("ego_speed_at_first_observation", "f8"),  # m/s, at the same decision
        ("leader_observations", "f8", (OBSERVATION_BUFFER_TICKS, 3)),  # at index tick % OBSERVATION_BUFFER_TICKS
    ],
    align=True,
)

EPISODE_STATE_DTYPE = np.dtype(
    [
        ("tick", "i8"),
        ("end_tick", "i8"),  # the tick at which the episode is truncated
        ("pose_interval_ticks", "i8"),  # between two entries of `pose_history`: 1 or TICKS_PER_DECISION
        ("crash", "i8"),  # the code of the collision that terminated it, or NO_CRASH
        ("active_agent_count", "i8"),  # agents from this index on are padding, or are parked and obstruct no agent
        ("road_end_station", "f8"),  # the episode is truncated before the ego passes this station
        ("inactive_clearance_m", "f8"),  # lateral distance from the route to the nearest inactive agent
        ("is_done", "?"),
    ],
    align=True,
)

TICK_METRICS_DTYPE = np.dtype(
    [
        ("time_to_collision", "f8"),  # s, with an agent ahead; inf beyond `collisions.MAX_TIME_TO_COLLISION_S`
        ("gap", "f8"),  # m to the agent ahead on the route; inf if there is none
        ("speed", "f8"),
        ("station", "f8"),
        ("crash", "i4"),  # collision code
        ("hit_agent_index", "i4"),  # the other agent in that collision, and its speed in m/s
        ("hit_agent_speed", "f4"),
        ("closing_agent_index", "i4"),  # the agent with that time to collision, and its speed in m/s
        ("closing_agent_speed", "f4"),
        ("hit_agent_type", "i1"),  # the `AgentType` of the other agent in an at-fault collision
        ("is_at_road_end", "?"),  # the episode was truncated here, because the known road ends
        ("is_valid", "?"),  # false once the episode has ended
    ],
    align=True,
)
"""The ego's metrics at one tick."""


@dataclass(frozen=True)
class SimulatorState:
    """The complete mutable state of B episodes of N agents each. Agent 0 is the ego."""

    episodes: RecordArray
    """[B] of `EPISODE_STATE_DTYPE`."""
    agent_states: RecordArray
    """[B, N] of `AGENT_STATE_DTYPE`."""
    pose_history: FloatArray
    """[B, L, N, 4] ring buffer of world x, y, heading and presence, at index tick // `pose_interval_ticks` % L."""

    def copy(self) -> SimulatorState:
        """Return a deep copy."""
        return SimulatorState(
            self.episodes.copy(),
            self.agent_states.view(np.uint8).copy().view(AGENT_STATE_DTYPE),  # bytes copy faster than records
            self.pose_history.copy(),
        )

    def take(self, episode_indices: IntArray) -> SimulatorState:
        """Return a copy of the episodes at `episode_indices`."""
        return SimulatorState(*(array.take(episode_indices, axis=0) for array in vars(self).values()))

    @staticmethod
    def concatenate(states: Sequence[SimulatorState]) -> SimulatorState:
        """Concatenate `states`, which have equal numbers of agents."""
        return SimulatorState(*map(concatenate_padded, zip(*(vars(state).values() for state in states), strict=True)))
