"""Ego and agent tracks, the layout from which the features of a reference network are computed.

A *track* is four past positions followed by the future positions, which are ground truth in training and generated
in prediction. At step n the current position is the track's entry 3 + n.
"""

import math
from typing import NamedTuple

import numpy as np

from leaksim.errors import InputError
from leaksim.jit import kernel
from leaksim.sim import AgentType, History
from leaksim.sim.agent_roles import find_nearest_agent, get_lane_mask
from leaksim.units import BoolArray, FloatArray, IntArray

PAST_STEPS = 4
"""The number of past positions in a track, including the current one."""
INPUT_RANGE_X_M = 60.0
INPUT_RANGE_Y_M = 40.0
"""Maximum distances from the ego at which a network predicts. Agents further away keep a constant velocity."""
_VIRTUAL_LEAD_DISTANCE_M = 1.25 * INPUT_RANGE_X_M


class AgentBatch(NamedTuple):
    """V agents, each under the P plans of its scene. Positions are in m, in the ego frame at step 0.

    Attributes:
        ego_tracks: [B, P, 4 + T, 4] the ego's track: x, y, and the cosine and sine of the heading.
        scene_indices: [V] each agent's index among the B scenes.
        tracks: [V, P, 4 + T, 2] each agent's track.
        observed_counts: [V] the number of past positions that were observed. Earlier ones are extrapolated
            backward from the first observed displacement.
    """

    ego_tracks: FloatArray
    scene_indices: IntArray
    tracks: FloatArray
    observed_counts: IntArray


def get_input_range_mask(history: History) -> BoolArray:
    """Return the mask [B, N] of the agents in `history` that a reference network predicts."""
    distances = np.abs(history.agents[:, :, -1])
    can_move = history.valid[:, :, -1] & (history.agent_types != AgentType.STATIC_OBJECT)
    return can_move & (distances[..., 0] <= INPUT_RANGE_X_M) & (distances[..., 1] <= INPUT_RANGE_Y_M)


@kernel
def _fill_agent_histories(
    agents: FloatArray,
    valid: BoolArray,
    scene_indices: IntArray,
    slots: IntArray,
    tracks: FloatArray,
    observed_counts: IntArray,
) -> None:
    """Copy the past positions of V agents from a history to their tracks.

    Args:
        agents: [B, N, H, 3] the history's poses.
        valid: [B, N, H] their validity mask.
        scene_indices: [V] each agent's scene.
        slots: [V] each agent's slot in that scene.
        tracks: output array [V, P, 4 + T, 2], of which the past entries are written.
        observed_counts: output array [V] of the number of observed positions.
    """
    for agent_index in range(len(scene_indices)):
        past_states = agents[scene_indices[agent_index], slots[agent_index], -PAST_STEPS:]
        is_observed = valid[scene_indices[agent_index], slots[agent_index], -PAST_STEPS:]
        observed_count = 1
        while observed_count < PAST_STEPS and is_observed[PAST_STEPS - 1 - observed_count]:
            observed_count += 1
        observed_counts[agent_index] = observed_count
        first_observed_index = PAST_STEPS - observed_count
        for axis in range(2):
            displacement = (
                past_states[first_observed_index + 1, axis] - past_states[first_observed_index, axis]
                if observed_count > 1
                else 0.0
            )
            for index in range(PAST_STEPS):
                tracks[agent_index, :, index, axis] = (
                    past_states[index, axis]
                    if index >= first_observed_index
                    else past_states[first_observed_index, axis] - (first_observed_index - index) * displacement
                )


@kernel
def _fill_ego_tracks(ego_history: FloatArray, plans: FloatArray, ego_tracks: FloatArray) -> None:
    for scene_index in range(ego_tracks.shape[0]):
        for plan_index in range(ego_tracks.shape[1]):
            for index in range(ego_tracks.shape[2]):
                step = index - PAST_STEPS  # negative in the past, where it indexes from the end of the history
                pose = ego_history[scene_index, step] if step < 0 else plans[scene_index, plan_index, step]
                cos, sin = 1.0, 0.0
                if pose[2] != 0.0:
                    cos, sin = math.cos(pose[2]), math.sin(pose[2])
                ego_tracks[scene_index, plan_index, index, 0], ego_tracks[scene_index, plan_index, index, 1] = (
                    pose[0],
                    pose[1],
                )
                ego_tracks[scene_index, plan_index, index, 2], ego_tracks[scene_index, plan_index, index, 3] = cos, sin


def build_ego_tracks(history: History, plans: FloatArray) -> FloatArray:
    """Build `AgentBatch.ego_tracks` from the ego's past in `history` and the poses `plans` [B, P, T, 3]."""
    ego_tracks = np.empty((*plans.shape[:2], PAST_STEPS + plans.shape[2], 4))
    _fill_ego_tracks(history.ego, np.ascontiguousarray(plans), ego_tracks)
    return ego_tracks


def build_agent_batch(history: History, plans: FloatArray, scene_indices: IntArray, slots: IntArray) -> AgentBatch:
    """Build a batch of V agents. Their future positions are zero, for the caller to fill.

    Args:
        history: B scenes, with at least `PAST_STEPS` states.
        plans: [B, P, T, 3] ego poses in the current ego frame.
        scene_indices: [V] each agent's scene in `history`.
        slots: [V] each agent's slot in that scene.
    """
    if history.ego.shape[1] < PAST_STEPS:
        raise InputError(
            f"the reference models need a history of at least {PAST_STEPS} states, not {history.ego.shape[1]}"
        )
    scene_indices, slots = np.ascontiguousarray(scene_indices), np.ascontiguousarray(slots)
    tracks = np.zeros((len(scene_indices), plans.shape[1], PAST_STEPS + plans.shape[2], 2))
    observed_counts = np.empty(len(scene_indices), dtype=np.int64)
    _fill_agent_histories(history.agents, history.valid, scene_indices, slots, tracks, observed_counts)
    return AgentBatch(build_ego_tracks(history, plans), scene_indices, tracks, observed_counts)


def build_lead_batch(history: History, horizon: int) -> AgentBatch:
    """Build a batch of one agent per scene of `history`, with one all-zero plan of `horizon` steps.

    The agent is the nearest one ahead in the ego's lane, or else a virtual lead at a constant distance.
    """
    is_ahead = get_input_range_mask(history) & (history.agents[:, :, -1, 0] > 0)
    slots = find_nearest_agent(history, is_ahead & get_lane_mask(history, half_width_m=1.75))
    zero_plans = np.zeros((len(history), 1, horizon, 3))
    agent_batch = build_agent_batch(history, zero_plans, np.arange(len(history)), np.maximum(slots, 0))
    has_no_lead = slots < 0
    agent_batch.tracks[has_no_lead, :, :PAST_STEPS] = agent_batch.ego_tracks[has_no_lead, :, :PAST_STEPS, :2] + (
        _VIRTUAL_LEAD_DISTANCE_M,
        0.0,
    )
    agent_batch.observed_counts[has_no_lead] = PAST_STEPS
    return agent_batch
