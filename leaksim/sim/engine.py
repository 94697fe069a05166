"""The step and reset kernels shared by simulation, replay, training logs and ground-truth rollouts.

The ego is controlled either by a plan or by the *logged driver*: the behavior that the scene assigns to agent 0.
"""

import math
from typing import NamedTuple

from leaksim.jit import kernel
from leaksim.scenes.batch import Behavior
from leaksim.sim.collisions import record_tick_metrics
from leaksim.sim.idm import compute_idm_acceleration
from leaksim.sim.kinematics import (
    PlanStep,
    apply_acceleration,
    apply_lane_change,
    begin_plan_step,
    follow_plan_step,
    follow_reference,
    follow_reference_reactively,
    spawn_agent,
    update_pose,
)
from leaksim.sim.leaders import LOG_DEVIATION_TOLERANCE_M, update_leaders
from leaksim.sim.predicted_motion import follow_predicted_steps
from leaksim.sim.state import NO_CRASH
from leaksim.units import SIM_DT_S, TICKS_PER_DECISION, FloatArray, IntArray, Record, RecordArray


class SceneArrays(NamedTuple):
    """The arrays of a `SceneBatch` that kernels read, for the batch or for one scene.

    `stations` and `acceleration_noise` share one buffer: an agent's behavior determines which its entries contain.
    """

    agent_params: RecordArray
    stations: FloatArray
    acceleration_noise: FloatArray
    path_points: FloatArray


class StateArrays(NamedTuple):
    """The arrays of a `SimulatorState`."""

    episodes: RecordArray
    agent_states: RecordArray
    pose_history: FloatArray


type PackedSceneArrays = tuple[RecordArray, FloatArray, FloatArray]
"""The `agent_params`, `tick_values` and `path_points` of a `SceneBatch`, as Python passes them to a kernel.

Numba dispatches on plain tuples faster than on named ones, which would add about 3 µs to each `env.step`.
"""
type PackedStateArrays = tuple[RecordArray, RecordArray, FloatArray]
"""The fields of `StateArrays`, as Python passes them to a kernel."""


@kernel
def unpack_scene_arrays(packed_scenes: PackedSceneArrays) -> SceneArrays:
    """Convert `packed_scenes` to a named tuple."""
    agent_params, tick_values, path_points = packed_scenes
    return SceneArrays(agent_params, stations=tick_values, acceleration_noise=tick_values, path_points=path_points)


@kernel
def unpack_state_arrays(packed_state: PackedStateArrays) -> StateArrays:
    """Convert `packed_state` to a named tuple."""
    return StateArrays(*packed_state)


@kernel
def get_scene_arrays(scenes: SceneArrays, episode_index: int) -> SceneArrays:
    """Return the scene at `episode_index` of the batch `scenes`."""
    return SceneArrays(
        scenes.agent_params[episode_index],
        scenes.stations[episode_index],
        scenes.acceleration_noise[episode_index],
        scenes.path_points[episode_index],
    )


@kernel
def _move_agents(agent_states: RecordArray, scene: SceneArrays, tick: int, use_logged_driver: bool) -> None:
    """Advance `agent_states` from `tick` to the next. Unless `use_logged_driver`, the caller has moved the ego."""
    # Replayed agents move first, so that a driver with mimicry reads their acceleration in the same tick.
    for index in range(0 if use_logged_driver else 1, len(agent_states)):
        params = scene.agent_params[index]
        if params.behavior == Behavior.REPLAY and params.first_tick <= tick < params.last_tick:
            follow_reference(agent_states[index], scene.stations[params.tick_origin + tick + 1])
    for index in range(len(agent_states)):
        state, params = agent_states[index], scene.agent_params[index]
        if params.behavior == Behavior.PARKED:
            continue
        if params.behavior == Behavior.PADDING or not params.first_tick <= tick < params.last_tick:
            state.is_present = False
            if params.first_tick == tick + 1:
                spawn_agent(state, params, scene.path_points)
            continue
        if params.behavior == Behavior.IDM and (index > 0 or use_logged_driver):
            noise = scene.acceleration_noise[params.tick_origin + tick]
            acceleration = compute_idm_acceleration(state, params, tick) + noise
            if params.mimicry != 0.0 and state.leader_index >= 0:
                acceleration += params.mimicry * agent_states[state.leader_index].acceleration
            apply_acceleration(state, acceleration)
        elif params.behavior == Behavior.REACTIVE_REPLAY:
            follow_reference_reactively(state, params, tick, scene.stations[params.tick_origin + tick + 1])
    # A separate loop shortens each iteration's dependency chain, so the processor overlaps several agents.
    for index in range(len(agent_states)):
        state, params = agent_states[index], scene.agent_params[index]
        if params.behavior > Behavior.PARKED and params.first_tick <= tick < params.last_tick:
            if params.lane_change_shift_m != 0.0:
                apply_lane_change(state, params, tick + 1)
            update_pose(state, params, scene.path_points)
    ego_state, ego_behavior = agent_states[0], scene.agent_params[0].behavior
    if not use_logged_driver and ego_behavior == Behavior.REPLAY:
        deviation_m = max(abs(ego_state.station - scene.stations[tick + 1]), abs(ego_state.offset))
        ego_state.deviates_from_log = deviation_m > LOG_DEVIATION_TOLERANCE_M


@kernel
def _deactivate_trailing_agents(episode: Record, agent_params: RecordArray) -> None:
    """Exclude from each tick the trailing agents that are padding, or are parked clear of a straight path's traffic."""
    episode.active_agent_count = len(agent_params)
    episode.inactive_clearance_m = math.inf
    for index in range(len(agent_params) - 1, 0, -1):
        params = agent_params[index]
        if params.behavior != Behavior.PADDING:
            is_path_straight = params.path_stop == params.path_start + 3
            if params.behavior != Behavior.PARKED or not is_path_straight:
                return
            for other_index in range(index):
                other_params = agent_params[other_index]
                is_reactive = other_index == 0 or other_params.behavior in (Behavior.IDM, Behavior.REACTIVE_REPLAY)
                passes_clear = (
                    other_params.path_start == params.path_start
                    and other_params.lane_change_shift_m == 0.0
                    and abs(other_params.offset - params.offset) > 0.5 * (other_params.width + params.width)
                )
                if is_reactive and not passes_clear:
                    return
            episode.inactive_clearance_m = min(episode.inactive_clearance_m, abs(params.offset) - 0.5 * params.width)
        episode.active_agent_count = index


@kernel
def _append_pose_history(episode: Record, agent_states: RecordArray, pose_history: FloatArray, tick: int) -> None:
    entry_index = tick // episode.pose_interval_ticks
    poses = pose_history[entry_index % len(pose_history)]
    # Inactive agents do not move, so their poses are written only until the ring buffer is full.
    for index in range(episode.active_agent_count if entry_index >= len(pose_history) else len(agent_states)):
        state = agent_states[index]
        poses[index, 0], poses[index, 1], poses[index, 2] = state.x, state.y, state.heading
        poses[index, 3] = state.is_present


@kernel
def simulate_step(
    episode: Record,
    agent_states: RecordArray,
    scene: SceneArrays,
    use_logged_driver: bool,
    distance: float,
    target_offset: float,
    tick_metrics: RecordArray | None,
    pose_history: FloatArray | None,
    predicted_steps: RecordArray | None = None,
) -> None:
    """Advance one episode by one decision step, in place.

    Args:
        episode: of `EPISODE_STATE_DTYPE`.
        agent_states: [N] of `AGENT_STATE_DTYPE`.
        scene: the episode's scene.
        use_logged_driver: whether the logged driver controls the ego. If so, the next two arguments are ignored.
        distance: the ego's progress along its route during the step, in m.
        target_offset: the ego's offset at the end of the step, in m.
        tick_metrics: output array [TICKS_PER_DECISION] of `TICK_METRICS_DTYPE`. None skips the metrics and the ego's
            collision detection, as a ground-truth rollout does. Otherwise the episode also ends before the ego leaves
            the known road.
        pose_history: the episode's ring buffer of poses, or None to record none.
        predicted_steps: [N] of `PREDICTED_STEP_DTYPE`, which replace the behaviors of all agents except the ego.
    """
    ego_state, ego_params = agent_states[0], scene.agent_params[0]
    if use_logged_driver:
        plan_step = PlanStep(0.0, 0.0, 0.0, 0.0, 0.0, 0.0)  # unused; Numba needs it defined on both branches
    else:
        plan_step = begin_plan_step(ego_state, distance, target_offset)
        max_half_extent = 0.5 * (ego_params.width + ego_params.length * abs(ego_state.yaw))
        if max(abs(ego_state.offset), abs(target_offset)) + max_half_extent >= episode.inactive_clearance_m:
            episode.active_agent_count = len(agent_states)  # the ego may reach an inactive agent
    active_states = agent_states[: episode.active_agent_count]
    include_ego = tick_metrics is not None or (use_logged_driver and ego_params.behavior == Behavior.IDM)
    for index in range(TICKS_PER_DECISION):
        if not use_logged_driver:
            follow_plan_step(ego_state, plan_step, index + 1)
        if predicted_steps is None:
            _move_agents(active_states, scene, episode.tick, use_logged_driver)
        else:
            _move_agents(active_states[:1], scene, episode.tick, use_logged_driver)
            follow_predicted_steps(active_states, scene.agent_params, scene.path_points, predicted_steps, index + 1)
        episode.tick += 1
        update_leaders(active_states, scene.agent_params, scene.stations, scene.path_points, episode.tick, include_ego)
        if pose_history is not None:  # noqa: SIM102  Numba prunes only a branch on None alone
            if episode.pose_interval_ticks == 1 or index + 1 == TICKS_PER_DECISION:
                _append_pose_history(episode, agent_states, pose_history, episode.tick)
        if tick_metrics is not None:
            tick_metrics[index].is_valid = False
            if not episode.is_done:
                record_tick_metrics(episode, active_states, scene.agent_params, scene.path_points, tick_metrics[index])
                is_at_road_end = ego_state.station + ego_state.speed * SIM_DT_S > episode.road_end_station
                tick_metrics[index].is_at_road_end = is_at_road_end and not (use_logged_driver or episode.is_done)
                episode.is_done |= tick_metrics[index].is_at_road_end


@kernel
def step_episode(
    state: StateArrays,
    scenes: SceneArrays,
    episode_index: int,
    use_logged_driver: bool,
    distance: float,
    target_offset: float,
    tick_metrics: RecordArray,
    predicted_steps: RecordArray | None = None,
) -> None:
    """Step the episode at `episode_index` of (`state`, `scenes`), append to its history and apply its time limit.

    See `simulate_step` for `use_logged_driver`, `distance`, `target_offset`, `tick_metrics` and `predicted_steps`.
    """
    episode, agent_states, pose_history = (
        state.episodes[episode_index],
        state.agent_states[episode_index],
        state.pose_history[episode_index],
    )
    scene = get_scene_arrays(scenes, episode_index)
    simulate_step(
        episode,
        agent_states,
        scene,
        use_logged_driver,
        distance,
        target_offset,
        tick_metrics,
        pose_history,
        predicted_steps,
    )
    episode.is_done |= episode.tick >= episode.end_tick


@kernel
def step_episodes(
    packed_state: PackedStateArrays,
    packed_scenes: PackedSceneArrays,
    episode_indices: IntArray,
    use_logged_driver: bool,
    commands: FloatArray,
    tick_metrics: RecordArray,
) -> None:
    """Step the episodes at `episode_indices` [R] of the batch (`packed_state`, `packed_scenes`).

    `commands` [R, 2] holds each ego's distance and target offset in m, and is ignored if `use_logged_driver`.
    `tick_metrics` [R, TICKS_PER_DECISION] is the output. An index may repeat, and is skipped once its episode is done.
    """
    state, scenes = unpack_state_arrays(packed_state), unpack_scene_arrays(packed_scenes)
    for batch_index, episode_index in enumerate(episode_indices):
        if state.episodes[episode_index].is_done:
            continue
        distance_m, target_offset = commands[batch_index, 0], commands[batch_index, 1]
        step_episode(
            state, scenes, episode_index, use_logged_driver, distance_m, target_offset, tick_metrics[batch_index]
        )


@kernel
def _reset_episode(
    episode: Record,
    agent_states: RecordArray,
    pose_history: FloatArray,
    scene: SceneArrays,
    start_tick: int,
    horizon: int,
    zero_state: Record,
) -> None:
    pose_history[:] = 0.0
    for index in range(len(agent_states)):
        agent_states[index] = zero_state
        state, params = agent_states[index], scene.agent_params[index]
        state.sorted_index = index
        state.leader_index = -1
        if params.behavior != Behavior.PADDING and params.first_tick == 0:
            spawn_agent(state, params, scene.path_points)
    _deactivate_trailing_agents(episode, scene.agent_params)
    active_states = agent_states[: episode.active_agent_count]
    for tick in range(start_tick + 1):
        if tick > 0:
            _move_agents(active_states, scene, tick - 1, use_logged_driver=True)
        update_leaders(active_states, scene.agent_params, scene.stations, scene.path_points, tick, include_ego=True)
        if tick % episode.pose_interval_ticks == 0:
            _append_pose_history(episode, agent_states, pose_history, tick)
    episode.tick = start_tick
    episode.end_tick = (scene.agent_params[0].last_tick // TICKS_PER_DECISION - horizon) * TICKS_PER_DECISION
    episode.crash = NO_CRASH
    episode.is_done = start_tick >= episode.end_tick


@kernel
def reset_episodes(
    packed_state: PackedStateArrays,
    packed_scenes: PackedSceneArrays,
    episode_indices: IntArray,
    start_tick: int,
    horizon: int,
    zero_states: RecordArray,
) -> None:
    """Reset the episodes at `episode_indices` of the batch (`packed_state`, `packed_scenes`).

    The logged driver runs up to `start_tick`, and each episode ends `horizon` steps before its scene. `zero_states` [1]
    is a zeroed array of `AGENT_STATE_DTYPE`, passed in because kernels cannot allocate.
    """
    state, scenes = unpack_state_arrays(packed_state), unpack_scene_arrays(packed_scenes)
    for episode_index in episode_indices:
        episode, agent_states, pose_history = (
            state.episodes[episode_index],
            state.agent_states[episode_index],
            state.pose_history[episode_index],
        )
        scene = get_scene_arrays(scenes, episode_index)
        _reset_episode(episode, agent_states, pose_history, scene, start_tick, horizon, zero_states[0])
