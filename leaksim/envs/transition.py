"""The environments' transition function: action decoding, the engine's step, the reward and the observation."""

import math
from typing import Any

from leaksim.envs.observation import write_observation
from leaksim.jit import kernel
from leaksim.plans.plan import MAX_LATERAL_STEP_M, clip_lateral_step, compute_travel_distance, solve_step_acceleration
from leaksim.sim.collisions import NEAR_MISS_TTC_S
from leaksim.sim.engine import (
    PackedSceneArrays,
    PackedStateArrays,
    SceneArrays,
    StateArrays,
    step_episode,
    unpack_scene_arrays,
    unpack_state_arrays,
)
from leaksim.sim.hard_brakes import is_hard_brake
from leaksim.sim.state import CRASH_AT_FAULT, CRASH_OTHER, NO_CRASH
from leaksim.units import DECISION_DT_S, TICKS_PER_DECISION, FloatArray, IntArray, Record, RecordArray

FULL_THROTTLE_MPS2, FULL_BRAKE_MPS2 = 4.0, 8.0
"""Acceleration at action 1 and deceleration at action -1, in m/s²: the range of the planner's candidate plans."""
DEFAULT_REWARD_WEIGHTS = {"speed": 1.0, "comfort": 1.0, "offset": 0.03, "near_miss": 1.0, "crash": 20.0}
"""The default weight of each reward term."""
INFO_KEYS = (
    *(f"reward_{term}" for term in DEFAULT_REWARD_WEIGHTS),
    *("speed", "progress", "near_miss_steps", "crash_at_fault", "crash_other", "hard_brakes"),
)
"""The numeric keys of the `info` dict, which are also the first columns of a step result."""
(
    _SPEED_REWARD_COLUMN,
    _COMFORT_REWARD_COLUMN,
    _OFFSET_REWARD_COLUMN,
    _NEAR_MISS_REWARD_COLUMN,
    _CRASH_REWARD_COLUMN,
    _SPEED_COLUMN,
    _PROGRESS_COLUMN,
    _NEAR_MISS_STEPS_COLUMN,
    _CRASH_AT_FAULT_COLUMN,
    _CRASH_OTHER_COLUMN,
    _HARD_BRAKES_COLUMN,
) = range(len(INFO_KEYS))
REWARD_COLUMN, TERMINATED_COLUMN, TRUNCATED_COLUMN = range(len(INFO_KEYS), len(INFO_KEYS) + 3)
"""Indices of the remaining columns of a step result."""
STEP_RESULT_COLUMN_COUNT = len(INFO_KEYS) + 3
"""The number of columns of a step result."""
_REWARD_TERM_COUNT = len(DEFAULT_REWARD_WEIGHTS)
_PREFETCH_EPISODE_COUNT = 32
_MIN_SPEED_NORMALIZER_MPS = 1.0
"""Lower bound of the speed term's denominator, since a logged ego may have a desired speed of 0."""

type _ScratchBuffers = tuple[RecordArray, IntArray, FloatArray]
"""Tick metrics [TICKS_PER_DECISION], then the index and the squared distance of each observed neighbour."""

_is_hard_brake: Any = kernel(is_hard_brake)


@kernel
def _decode_action(
    speed: float, offset: float, controls: FloatArray, min_offset: float, max_offset: float
) -> tuple[float, float]:
    """Return the travel distance and the target offset in m of one step from the ego's `speed` and `offset`.

    `controls` [2] are clipped to -1..1, and the offset to `min_offset`..`max_offset`.
    """
    longitudinal_control = min(max(controls[0], -1.0), 1.0)
    lateral_control = min(max(controls[1], -1.0), 1.0)
    acceleration = longitudinal_control * (FULL_THROTTLE_MPS2 if longitudinal_control > 0.0 else FULL_BRAKE_MPS2)
    distance = compute_travel_distance(speed, acceleration, DECISION_DT_S)
    target_offset = offset + clip_lateral_step(lateral_control * MAX_LATERAL_STEP_M, distance)
    return distance, min(max(target_offset, min_offset), max_offset)


@kernel
def write_held_action_plans(
    speeds: FloatArray,
    initial_offsets: FloatArray,
    controls: FloatArray,
    offset_ranges_m: FloatArray,
    progress: FloatArray,
    offsets: FloatArray,
) -> None:
    """Write the plans `progress` and `offsets` [B, 1, T] that result from repeating `controls` [B, 2] at every step.

    The egos start at `speeds` and `initial_offsets` [B], and stay within `offset_ranges_m` [B, 2].
    """
    for index in range(len(controls)):
        min_offset, max_offset = offset_ranges_m[index, 0], offset_ranges_m[index, 1]
        speed, offset, progress_m = speeds[index], initial_offsets[index], 0.0
        for step in range(progress.shape[2]):
            distance_m, offset = _decode_action(speed, offset, controls[index], min_offset, max_offset)
            _, speed = solve_step_acceleration(speed, distance_m)
            progress_m += distance_m
            progress[index, 0, step], offsets[index, 0, step] = progress_m, offset


@kernel
def _write_step_result(
    episode: Record,
    ego_state: Record,
    desired_speed: float,
    initial_station: float,
    initial_speed: float,
    tick_metrics: RecordArray,
    step_result: FloatArray,
) -> None:
    """Write every column of `step_result` except the reward and the hard brakes, with unweighted reward terms."""
    near_miss_count = 0
    final_station, final_speed = 0.0, 0.0
    has_at_fault_crash, has_other_crash = False, False
    for tick in range(TICKS_PER_DECISION):
        metrics = tick_metrics[tick]
        if metrics.is_valid:
            near_miss_count += metrics.time_to_collision < NEAR_MISS_TTC_S
            final_station, final_speed = metrics.station, metrics.speed
            has_at_fault_crash |= metrics.crash == CRASH_AT_FAULT
            has_other_crash |= metrics.crash == CRASH_OTHER
    progress = final_station - initial_station
    speed_error = abs(progress / DECISION_DT_S - desired_speed)
    normalized_acceleration = (ego_state.speed - initial_speed) / (DECISION_DT_S * FULL_BRAKE_MPS2)
    is_terminated = episode.crash != NO_CRASH
    step_result[_SPEED_REWARD_COLUMN] = max(1.0 - speed_error / max(desired_speed, _MIN_SPEED_NORMALIZER_MPS), 0.0)
    step_result[_COMFORT_REWARD_COLUMN] = -(normalized_acceleration**2)
    step_result[_OFFSET_REWARD_COLUMN] = -abs(ego_state.offset)
    step_result[_NEAR_MISS_REWARD_COLUMN] = -near_miss_count / TICKS_PER_DECISION
    step_result[_CRASH_REWARD_COLUMN] = -1.0 if is_terminated else 0.0
    step_result[_SPEED_COLUMN] = final_speed
    step_result[_PROGRESS_COLUMN] = progress
    step_result[_NEAR_MISS_STEPS_COLUMN] = near_miss_count
    step_result[_CRASH_AT_FAULT_COLUMN] = has_at_fault_crash
    step_result[_CRASH_OTHER_COLUMN] = has_other_crash
    step_result[TERMINATED_COLUMN] = is_terminated
    step_result[TRUNCATED_COLUMN] = episode.is_done and not is_terminated


@kernel
def _prefetch_stations(episodes: RecordArray, scenes: SceneArrays, episode_indices: range) -> float:
    """Prefetch the stations in `scenes` that the next step of `episodes` at `episode_indices` reads; return their sum.

    Consecutive loads overlap their memory latency. They also prefetch the acceleration noise, in the same buffer.
    """
    station_sum = 0.0
    for episode_index in episode_indices:
        episode, stations = episodes[episode_index], scenes.stations[episode_index]
        for agent_index in range(0 if episode.is_done else episode.active_agent_count):
            params = scenes.agent_params[episode_index, agent_index]
            if params.first_tick <= episode.tick <= params.last_tick - TICKS_PER_DECISION:
                index = params.tick_origin + episode.tick
                station_sum += stations[index] + stations[index + TICKS_PER_DECISION]
    return station_sum


@kernel
def _write_episode_observation(
    state: StateArrays,
    scenes: SceneArrays,
    episode_index: int,
    scratch_buffers: _ScratchBuffers,
    observations: FloatArray,
) -> None:
    _, neighbour_indices, squared_distances = scratch_buffers
    agent_states, agent_params = state.agent_states[episode_index], scenes.agent_params[episode_index]
    path_points = scenes.path_points[episode_index]
    write_observation(
        agent_states, agent_params, path_points, neighbour_indices, squared_distances, observations[episode_index]
    )


@kernel
def step_environments(
    packed_state: PackedStateArrays,
    packed_scenes: PackedSceneArrays,
    controls: FloatArray,
    predicted_steps: RecordArray | None,
    reward_weights: FloatArray,
    offset_ranges_m: FloatArray,
    scratch_buffers: _ScratchBuffers,
    observations: FloatArray,
    step_results: FloatArray,
) -> int:
    """Step the active episodes. The output rows of the other episodes are undefined.

    Args:
        packed_state: the state of B episodes; updated in place.
        packed_scenes: their scenes.
        controls: the longitudinal and lateral commands [B, 2].
        predicted_steps: the agents' motion [B, N] of `PREDICTED_STEP_DTYPE`, or None to simulate their behaviors.
        reward_weights: the weights, in the order of `DEFAULT_REWARD_WEIGHTS`.
        offset_ranges_m: [B, 2] each ego's minimum and maximum offset.
        scratch_buffers: buffers for the tick metrics and the neighbour search.
        observations: output array [B, observation size].
        step_results: output array of step results, with B rows and `STEP_RESULT_COLUMN_COUNT` columns.

    Returns:
        The index of the first action that is not finite, in which case nothing is modified, or -1.
    """
    state, scenes = unpack_state_arrays(packed_state), unpack_scene_arrays(packed_scenes)
    tick_metrics, _, _ = scratch_buffers
    for episode_index in range(len(controls)):
        if not (math.isfinite(controls[episode_index, 0]) and math.isfinite(controls[episode_index, 1])):
            return episode_index
    for episode_index in range(len(controls)):
        episode, step_result = state.episodes[episode_index], step_results[episode_index]
        if episode_index % _PREFETCH_EPISODE_COUNT == 0:
            prefetch_indices = range(episode_index, min(episode_index + _PREFETCH_EPISODE_COUNT, len(controls)))
            # The sum is stored only so that the compiler does not eliminate the loads.
            step_result[0] = _prefetch_stations(state.episodes, scenes, prefetch_indices)
        if episode.is_done:
            continue
        ego_state = state.agent_states[episode_index, 0]
        desired_speed = scenes.agent_params[episode_index, 0].desired_speed
        initial_station, initial_speed = ego_state.station, ego_state.speed
        min_offset, max_offset = offset_ranges_m[episode_index, 0], offset_ranges_m[episode_index, 1]
        distance, target_offset = _decode_action(
            initial_speed, ego_state.offset, controls[episode_index], min_offset, max_offset
        )
        use_logged_driver = False
        agent_steps = None if predicted_steps is None else predicted_steps[episode_index]
        step_episode(
            state, scenes, episode_index, use_logged_driver, distance, target_offset, tick_metrics, agent_steps
        )
        _write_step_result(episode, ego_state, desired_speed, initial_station, initial_speed, tick_metrics, step_result)
        acceleration, _ = solve_step_acceleration(initial_speed, distance)
        step_result[_HARD_BRAKES_COLUMN] = _is_hard_brake(acceleration, initial_speed)
        step_result[REWARD_COLUMN] = 0.0
        for term_index in range(_REWARD_TERM_COUNT):
            # Adding 0.0 converts -0.0 to 0.0.
            step_result[term_index] = step_result[term_index] * reward_weights[term_index] + 0.0
            step_result[REWARD_COLUMN] += step_result[term_index]
        _write_episode_observation(state, scenes, episode_index, scratch_buffers, observations)
    return -1


@kernel
def observe_environments(
    packed_state: PackedStateArrays,
    packed_scenes: PackedSceneArrays,
    episode_indices: IntArray,
    scratch_buffers: _ScratchBuffers,
    observations: FloatArray,
    step_results: FloatArray,
) -> None:
    """Write the `observations` and `step_results` at `episode_indices` without stepping, as after a reset.

    Every result is 0 except the speed. `packed_state`, `packed_scenes` and `scratch_buffers` are as in
    `step_environments`.
    """
    state, scenes = unpack_state_arrays(packed_state), unpack_scene_arrays(packed_scenes)
    for episode_index in episode_indices:
        _write_episode_observation(state, scenes, episode_index, scratch_buffers, observations)
        step_results[episode_index] = 0.0
        step_results[episode_index, _SPEED_COLUMN] = state.agent_states[episode_index, 0].speed
