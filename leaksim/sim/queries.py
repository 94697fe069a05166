"""The kernels behind `Simulator.history` and `Simulator.true_futures`. None of them modifies the simulator's state.

Each reads the episodes at `episode_indices` [B] of a batch. `agent_indices` [B, N] maps each slot of the output to
an agent of the scene, and is 0 in unused slots. Output poses are in the current ego frame.
"""

import math

from leaksim.geometry.frames import rotate_to_frame
from leaksim.jit import kernel
from leaksim.sim.engine import (
    PackedSceneArrays,
    PackedStateArrays,
    get_scene_arrays,
    simulate_step,
    unpack_scene_arrays,
    unpack_state_arrays,
)
from leaksim.units import SIM_DT_S, TICKS_PER_DECISION, BoolArray, FloatArray, IntArray, Record, RecordArray


@kernel
def _write_ego_frame_pose(ego_state: Record, x: float, y: float, heading: float, pose: FloatArray) -> None:
    """Write the world pose (`x`, `y`, `heading`) into `pose` [3], in the frame of `ego_state`."""
    relative_heading = heading - ego_state.heading
    pose[0], pose[1] = rotate_to_frame(x - ego_state.x, y - ego_state.y, ego_state.cos, ego_state.sin)
    pose[2] = relative_heading - 2 * math.pi * math.floor(relative_heading / (2 * math.pi) + 0.5)


@kernel
def assign_agent_slots(agent_states: RecordArray, episode_indices: IntArray, agent_indices: IntArray) -> int:
    """Write the observed agents in `agent_states` at `episode_indices` into the first slots of `agent_indices`.

    Return the number of slots needed, which is at least 1.
    """
    max_slot_count = 1
    for batch_index, episode_index in enumerate(episode_indices):
        slot_count = 0
        for agent_index in range(1, agent_states.shape[1]):
            if (
                agent_states[episode_index, agent_index].is_present
                and not agent_states[episode_index, agent_index].is_dropped
            ):
                agent_indices[batch_index, slot_count] = agent_index
                slot_count += 1
        max_slot_count = max(max_slot_count, slot_count)
    return max_slot_count


@kernel
def write_history_arrays(
    packed_state: PackedStateArrays,
    agent_params: RecordArray,
    episode_indices: IntArray,
    agent_indices: IntArray,
    step_ticks: int,
    outputs: tuple[FloatArray, FloatArray, BoolArray, FloatArray],
) -> None:
    """Write the pose history of `packed_state` at `episode_indices` and the `agent_params` sizes for `agent_indices`.

    `outputs` are the fields `ego`, `agents`, `valid` and `size` of a `History`; the last three must be zeroed. Their
    states are `step_ticks` apart.
    """
    state = unpack_state_arrays(packed_state)
    ego_poses, agent_poses, valid, sizes = outputs
    step_count = ego_poses.shape[1]
    for batch_index, episode_index in enumerate(episode_indices):
        ego_state = state.agent_states[episode_index, 0]
        episode = state.episodes[episode_index]
        for step in range(step_count):
            entry_index = (episode.tick + (step + 1 - step_count) * step_ticks) // episode.pose_interval_ticks
            world_poses = state.pose_history[episode_index, entry_index % state.pose_history.shape[1]]
            x, y, heading = world_poses[0, 0], world_poses[0, 1], world_poses[0, 2]
            _write_ego_frame_pose(ego_state, x, y, heading, ego_poses[batch_index, step])
            for slot, agent_index in enumerate(agent_indices[batch_index]):
                is_present = world_poses[agent_index, 3]
                if agent_index > 0 and is_present:
                    x, y, heading = (
                        world_poses[agent_index, 0],
                        world_poses[agent_index, 1],
                        world_poses[agent_index, 2],
                    )
                    _write_ego_frame_pose(ego_state, x, y, heading, agent_poses[batch_index, slot, step])
                    valid[batch_index, slot, step] = True
                    sizes[batch_index, slot, 0] = agent_params[episode_index, agent_index].length
                    sizes[batch_index, slot, 1] = agent_params[episode_index, agent_index].width


@kernel
def _extrapolate_ended_tracks(episode: Record, agent_states: RecordArray, agent_params: RecordArray) -> None:
    """Move agents whose track has ended at constant velocity to the end of the step, to give finite poses."""
    for index in range(1, episode.active_agent_count):
        state, ticks_since_end = agent_states[index], episode.tick - agent_params[index].last_tick
        if ticks_since_end > 0:
            duration_s = SIM_DT_S * min(ticks_since_end, TICKS_PER_DECISION)
            state.x += duration_s * state.vx
            state.y += duration_s * state.vy


@kernel
def rollout_plans(
    packed_state: PackedStateArrays,
    packed_scenes: PackedSceneArrays,
    episode_indices: IntArray,
    agent_indices: IntArray,
    use_logged_driver: bool,
    plans: tuple[FloatArray, FloatArray],
    scratch: tuple[RecordArray, RecordArray],
    poses: FloatArray,
) -> None:
    """Simulate each plan on a copy of its episode, and write the agents' ground-truth poses.

    Args:
        packed_state: the state of the batch.
        packed_scenes: the scenes of the batch.
        episode_indices: the episodes [B].
        agent_indices: the agents [B, N] to record.
        use_logged_driver: whether the logged driver controls the ego. If so, its trajectory is written into `plans`.
        plans: progress and offset in m, each [B, P, T].
        scratch: buffers for the copy: [1] of `EPISODE_STATE_DTYPE`, and one `AGENT_STATE_DTYPE` record per agent.
        poses: output array [B, P, N, T, 3].
    """
    state, scenes = unpack_state_arrays(packed_state), unpack_scene_arrays(packed_scenes)
    progress, offsets = plans
    scratch_episodes, scratch_states = scratch
    for batch_index, episode_index in enumerate(episode_indices):
        agent_states, scene = state.agent_states[episode_index], get_scene_arrays(scenes, episode_index)
        ego_state = agent_states[0]
        for plan_index in range(poses.shape[1]):
            # A rollout changes only its active agents.
            for agent_index in range(scratch_episodes[0].active_agent_count if plan_index else len(agent_states)):
                scratch_states[agent_index] = agent_states[agent_index]
            scratch_episodes[0] = state.episodes[episode_index]
            episode = scratch_episodes[0]
            for step in range(poses.shape[3]):
                distance_m = progress[batch_index, plan_index, step] - (
                    progress[batch_index, plan_index, step - 1] if step else 0.0
                )
                target_offset = offsets[batch_index, plan_index, step]
                simulate_step(episode, scratch_states, scene, use_logged_driver, distance_m, target_offset, None, None)
                _extrapolate_ended_tracks(episode, scratch_states, scene.agent_params)
                if use_logged_driver:
                    progress[batch_index, plan_index, step] = scratch_states[0].station - ego_state.station
                    offsets[batch_index, plan_index, step] = scratch_states[0].offset
                for slot in range(agent_indices.shape[1]):
                    if agent_indices[batch_index, slot] > 0:
                        other_state = scratch_states[agent_indices[batch_index, slot]]
                        pose = poses[batch_index, plan_index, slot, step]
                        _write_ego_frame_pose(ego_state, other_state.x, other_state.y, other_state.heading, pose)


@kernel
def write_rollout_masks(
    packed_state: PackedStateArrays,
    agent_params: RecordArray,
    is_tick_interpolated: BoolArray,
    episode_indices: IntArray,
    agent_indices: IntArray,
    history_steps: int,
    valid: BoolArray,
    is_interpolated: BoolArray,
) -> None:
    """Write the masks of a ground-truth rollout.

    Args:
        packed_state: the state of the batch.
        agent_params: `SceneBatch.agent_params`.
        is_tick_interpolated: `SceneBatch.is_interpolated`.
        episode_indices: the episodes [B].
        agent_indices: the agents [B, N] to record.
        history_steps: the number of states in a history.
        valid: zeroed output [B, N, T]: whether the agent exists at each future step.
        is_interpolated: zeroed output [B, N + 1]: whether any state in the history or the horizon is interpolated.
            The last column is the ego's.
    """
    state = unpack_state_arrays(packed_state)
    horizon = valid.shape[2]
    for batch_index, episode_index in enumerate(episode_indices):
        current_tick = state.episodes[episode_index].tick
        for step in range(1 - history_steps, horizon + 1):
            tick = current_tick + step * TICKS_PER_DECISION
            is_interpolated[batch_index, -1] |= is_tick_interpolated[episode_index, tick]
            for slot, agent_index in enumerate(agent_indices[batch_index]):
                params = agent_params[episode_index, agent_index]
                if agent_index > 0 and params.first_tick <= tick <= params.last_tick:
                    is_interpolated[batch_index, slot] |= is_tick_interpolated[episode_index, params.tick_origin + tick]
                    if step > 0:
                        valid[batch_index, slot, step - 1] = True
