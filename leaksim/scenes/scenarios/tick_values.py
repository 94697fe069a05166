"""Kernels that turn an episode's random samples into drivers' noise and scripted reference trajectories.

Each recurrence has the ticks in its outer loop, so that the processor overlaps the agents' dependency chains.
"""

import math

import numpy as np

from leaksim.jit import kernel
from leaksim.scenes.batch import Behavior
from leaksim.scenes.scenarios.initial_state import scale_to_range
from leaksim.units import SIM_DT_S, FloatArray, IntArray, Record, RecordArray

SAMPLES_PER_EVENT = 3
"""Uniform samples per braking event: interval, duration, then speed factor."""
_STOP_BRAKING_THRESHOLD_MPS2 = 1.5
"""A scripted vehicle starts to brake for its stop station once the required deceleration exceeds this."""
_DRIVER_NOISE_TIME_CONSTANT_S = 1.0
"""The time constant of an IDM driver's acceleration noise."""
_SCRIPT_NOISE_TIME_CONSTANT_S = 8.0
"""The time constant of the speed noise of a script without a flow."""


@kernel
def _initialize_filter(time_constant_s: float, std: float, noise: FloatArray, coefficients: FloatArray) -> None:
    """Scale the first sample of `noise` [L], and write the decay and the innovation's std into `coefficients` [2]."""
    decay = math.exp(-SIM_DT_S / time_constant_s)
    coefficients[0], coefficients[1] = decay, std * math.sqrt(1.0 - decay * decay)
    noise[0] *= std


@kernel
def filter_noise(
    agent_params: RecordArray, generator_params: RecordArray, flows: RecordArray, noise: FloatArray, filters: FloatArray
) -> None:
    """Filter the white `noise` [R, L] in place into stationary Ornstein-Uhlenbeck processes.

    The second row of a scripted agent stays white. `filters` [R, 2] is a scratch buffer.
    """
    for flow_index in range(len(flows)):
        _initialize_filter(flows[flow_index].time_constant_s, 1.0, noise[flow_index], filters[flow_index])
    for index in range(len(agent_params)):
        behavior, spec = agent_params[index].behavior, generator_params[index]
        row = spec.noise_row
        if behavior == Behavior.IDM:
            _initialize_filter(_DRIVER_NOISE_TIME_CONSTANT_S, spec.acceleration_noise_std, noise[row], filters[row])
        elif behavior == Behavior.REPLAY:
            has_flow = spec.flow_index >= 0
            time_constant_s = flows[spec.flow_index].time_constant_s if has_flow else _SCRIPT_NOISE_TIME_CONSTANT_S
            _initialize_filter(time_constant_s, 1.0, noise[row], filters[row])
            filters[row + 1, 0], filters[row + 1, 1] = 0.0, 1.0
    for tick in range(noise.shape[1] - 1):
        for row in range(len(noise)):
            noise[row, tick + 1] = filters[row, 0] * noise[row, tick] + filters[row, 1] * noise[row, tick + 1]


@kernel
def compute_braking_events(flow: Record, uniform_samples: FloatArray, speed_factors: FloatArray) -> None:
    """Write into `speed_factors` [L] the multiplier of the target speed under the braking events of `flow`."""
    speed_factors[:] = 1.0
    end_s = 0.0
    for index in range(0, len(uniform_samples), SAMPLES_PER_EVENT):
        start_s = end_s - flow.mean_event_interval_s * math.log(1.0 - uniform_samples[index])
        if not start_s < len(speed_factors) * SIM_DT_S:
            break
        min_duration_s, max_duration_s = flow.event_duration_s[0], flow.event_duration_s[1]
        end_s = start_s + min_duration_s + uniform_samples[index + 1] * (max_duration_s - min_duration_s)
        speed_factor = scale_to_range(uniform_samples[index + 2], flow.event_speed_factor)
        speed_factors[math.ceil(start_s / SIM_DT_S) : math.ceil(end_s / SIM_DT_S)] = speed_factor


@kernel
def _compute_target_speeds(script: Record, noise: FloatArray, speed_factors: FloatArray) -> None:
    """Replace the speed noise of `script` in `noise` [R, L] with its target speed in m/s."""
    values, flow_index = noise[script.noise_row], script.flow_index
    if flow_index >= 0:
        flow_noise, flow_weight = noise[flow_index], script.flow_correlation
        independent_weight = math.sqrt(1.0 - flow_weight * flow_weight)
        for tick in range(len(values)):
            values[tick] = independent_weight * values[tick] + flow_weight * flow_noise[tick]
    target_speed, relative_std = script.target_speed, script.relative_speed_std
    for tick in range(len(values)):
        values[tick] = max(target_speed * (1.0 + relative_std * values[tick]), 0.0)
    if flow_index >= 0 and script.uniform_sample < script.braking_event_probability:
        flow_factors = speed_factors[flow_index]
        for tick in range(len(values)):
            values[tick] *= flow_factors[tick]


@kernel
def _compute_script_acceleration(
    script: Record, noise: FloatArray, tick: int, station_m: float, speed_mps: float
) -> float:
    """Compute the acceleration in m/s² of the controller `script` at `tick`, from its two rows of `noise`."""
    row = np.uint32(script.noise_row)
    speed_error = noise[row, tick] - speed_mps
    acceleration = min(max(script.gain * speed_error, -script.max_deceleration), script.max_acceleration)
    acceleration += script.acceleration_noise_std * noise[row + 1, tick]
    if tick * SIM_DT_S < script.stop_until_s:
        stop_distance = script.stop_station_m - station_m
        if -1.0 < stop_distance <= 0.5:
            return -script.max_deceleration
        if stop_distance > 0.0 and speed_mps * speed_mps > 2.0 * _STOP_BRAKING_THRESHOLD_MPS2 * stop_distance:
            return max(min(acceleration, -speed_mps * speed_mps / (2.0 * stop_distance)), -script.max_deceleration)
    return acceleration


@kernel
def write_tick_values(
    agent_params: RecordArray,
    generator_params: RecordArray,
    scripted_indices: IntArray,
    noise: FloatArray,
    speed_factors: FloatArray,
    speeds: FloatArray,
    tick_values: FloatArray,
) -> None:
    """Compute one episode's `SceneBatch.tick_values`, with one row per agent.

    Args:
        agent_params: [N] of `AGENT_PARAMS_DTYPE`, with resolved stations.
        generator_params: [N] of `GENERATOR_PARAMS_DTYPE`.
        scripted_indices: the agents whose behavior is `Behavior.REPLAY`.
        noise: [R, L] the output of `filter_noise`; overwritten.
        speed_factors: [F, L] the output of `compute_braking_events` for each flow.
        speeds: scratch buffer [N].
        tick_values: output array [N, L].
    """
    for index in range(len(agent_params)):
        params, spec, values = agent_params[index], generator_params[index], tick_values[index]
        if params.behavior == Behavior.IDM:
            driver_noise = noise[spec.noise_row]
            for tick in range(len(values)):
                values[tick] = driver_noise[tick]
        elif params.behavior == Behavior.REPLAY:
            _compute_target_speeds(spec, noise, speed_factors)
            values[0], speeds[index] = params.station, params.speed
        else:
            values[:] = params.station
    for tick in range(tick_values.shape[1] - 1):
        for index in scripted_indices:
            station_m = tick_values[index, tick]
            acceleration = _compute_script_acceleration(generator_params[index], noise, tick, station_m, speeds[index])
            speeds[index] = speed_mps = max(speeds[index] + acceleration * SIM_DT_S, 0.0)
            tick_values[index, tick + 1] = station_m + speed_mps * SIM_DT_S
