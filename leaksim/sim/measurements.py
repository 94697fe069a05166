"""The instantaneous quantities that a planner can read, and that the poses of a `History` do not determine."""

from typing import NamedTuple

import numpy as np

from leaksim.sim.leaders import update_leaders
from leaksim.sim.simulator import Simulator
from leaksim.units import BoolArray, FloatArray, IntArray, RecordArray


class Measurements(NamedTuple):
    """What the ego measures now in B scenes, in SI units. Rates are means over the last tick."""

    ego_velocity: FloatArray
    """[B, 2] in the world frame."""
    ego_acceleration: FloatArray
    """[B] along the route."""
    ego_yaw: FloatArray
    """[B] the ego's heading minus that of its route."""
    lead_gap: FloatArray
    """[B] bumper to bumper, to the nearest agent on the ego's path; inf if there is none."""
    lead_speed: FloatArray
    """[B] that agent's speed along the route; undefined if there is none."""
    agent_velocities: FloatArray
    """[B, N, 2] in the world frame and in the slots of the `History`; 0 in unused slots."""


def find_new_tracks(simulator: Simulator) -> BoolArray:
    """Return the mask [B, N] of the tracks in `simulator` that begin at the current tick."""
    return simulator.scenes.agent_params["first_tick"] == simulator.state.episodes["tick"][:, None]


def hide_initial_velocities(simulator: Simulator, episode_indices: IntArray) -> RecordArray:
    """Return the agent states at `episode_indices` of `simulator`, with the tracks that begin now standing still.

    A logged track's first velocity is computed from its second row, which is in the future.
    """
    scenes, state = simulator.scenes, simulator.state.take(episode_indices)
    is_new = find_new_tracks(simulator)[episode_indices]
    for name in ("vx", "vy", "speed"):
        state.agent_states[name][is_new] = 0.0
    for row in np.flatnonzero(is_new.any(axis=1)).tolist():
        episode, index = state.episodes[row], episode_indices[row]
        scene_arrays = scenes.agent_params[index], scenes.tick_values[index], scenes.path_points[index]
        update_leaders(state.agent_states[row, : episode["active_agent_count"]], *scene_arrays, episode["tick"], True)
    return state.agent_states


def read_measurements(simulator: Simulator, episode_indices: IntArray) -> Measurements:
    """Return the current measurements in the episodes at `episode_indices` of `simulator`, which is not modified."""
    states, rows = simulator.state.agent_states, episode_indices
    if simulator.scenes.observation_ages.size:  # a log
        states, rows = hide_initial_velocities(simulator, episode_indices), np.arange(len(episode_indices))
    egos, agent_indices = states[:, 0], simulator.get_agent_indices(episode_indices)
    agent_velocities = np.stack([states[name][rows[:, None], agent_indices] for name in ("vx", "vy")], axis=-1)
    return Measurements(
        ego_velocity=np.column_stack([egos["vx"][rows], egos["vy"][rows]]),
        ego_acceleration=egos["acceleration"][rows],
        ego_yaw=egos["yaw"][rows],
        lead_gap=egos["gap"][rows],
        lead_speed=egos["gap_speed"][rows],
        agent_velocities=agent_velocities * (agent_indices > 0)[..., None],
    )
