"""Classification of agents by their position relative to the ego."""

from enum import IntEnum

import numpy as np

from leaksim.geometry.lanes import MAX_ALIGNED_HEADING_RAD, is_aligned_in_lane
from leaksim.portable.enums import AgentType
from leaksim.portable.history import History
from leaksim.sim.ground_truth import GroundTruthRollout
from leaksim.units import BoolArray, IntArray


class AgentRole(IntEnum):
    """An agent's relation to the ego. docs/leak-test.md defines each."""

    LEAD = 0
    FOLLOWER = 1
    ADJACENT = 2
    ONCOMING = 3
    CROSSING = 4
    PARKED = 5
    PEDESTRIAN = 6


NO_ROLE = -1
ROLE_NAMES = tuple(role.name.lower() for role in AgentRole)
"""The values of the `relation` column, indexed by `AgentRole`."""
MEASURED_RANGE_M = (60.0, 40.0)
"""Maximum longitudinal and lateral distance from the ego at which agents are measured, for every model."""
_STATIONARY_STEPS = 6


def get_measured_mask(history: History) -> BoolArray:
    """Return the mask [B, N] of agents in `history` that exist now within `MEASURED_RANGE_M`."""
    return history.valid[:, :, -1] & (np.abs(history.agents[:, :, -1, :2]) <= MEASURED_RANGE_M).all(axis=-1)


def get_lane_mask(history: History, half_width_m: float = 2.0) -> BoolArray:
    """Return the mask [B, N] of slots in `history` within `half_width_m` of the ego's longitudinal axis."""
    return np.abs(history.agents[:, :, -1, 1]) < half_width_m


def get_stationary_mask(history: History, logged: GroundTruthRollout) -> BoolArray:
    """Return the mask [B, N] of agents in `history` that move under 1 m in the first 3 s of `logged`."""
    dx, dy = (logged.poses[:, 0, :, :_STATIONARY_STEPS, axis] - history.agents[:, :, -1:, axis] for axis in range(2))
    return np.asarray((dx * dx + dy * dy < 1.0).all(axis=-1))


def classify_agent_roles(history: History, logged: GroundTruthRollout) -> IntArray:
    """Return each agent's `AgentRole` or `NO_ROLE`, [B, N]. A stopped vehicle ahead is a lead.

    Cyclists have the roles of vehicles, and static objects are parked wherever they are.

    Args:
        history: the present state of B scenes.
        logged: their future under the logged driver.
    """
    x, y, heading = np.moveaxis(history.agents[:, :, -1], -1, 0)
    is_aligned, is_in_lane = np.abs(heading) <= MAX_ALIGNED_HEADING_RAD, is_aligned_in_lane(x, y, heading)
    is_still = get_stationary_mask(history, logged) & logged.valid[..., :_STATIONARY_STEPS].all(axis=-1)
    is_object = history.agent_types == AgentType.STATIC_OBJECT
    conditions = {
        AgentRole.PEDESTRIAN: history.agent_types == AgentType.PEDESTRIAN,
        AgentRole.LEAD: is_in_lane & (x > 0) & ~is_object,
        AgentRole.FOLLOWER: is_in_lane & ~is_object,
        AgentRole.PARKED: (is_still & logged.is_parked) | is_object,
        AgentRole.ONCOMING: np.abs(heading) >= np.radians(150),
        AgentRole.ADJACENT: is_aligned & (np.abs(y) >= 2.5) & (np.abs(y) <= 8),
        AgentRole.CROSSING: ~is_aligned,
    }
    roles = np.select(list(conditions.values()), list(conditions), NO_ROLE)
    return np.where(get_measured_mask(history), roles, NO_ROLE)


def find_nearest_agent(history: History, candidates: BoolArray) -> IntArray:
    """Return the slot [B] in `history` of the agent with the smallest x among the mask `candidates` [B, N], or -1."""
    distance = np.where(candidates, history.agents[:, :, -1, 0], np.inf)
    return np.where(candidates.any(axis=1), distance.argmin(axis=1), -1)


def find_nearest_lead(history: History, roles: IntArray) -> IntArray:
    """Return the slot [B] in `history` of the nearest lead among `roles` [B, N], or -1."""
    return find_nearest_agent(history, roles == AgentRole.LEAD)
