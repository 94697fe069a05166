"""Sampling of episodes from a `CompiledScenario`."""

from typing import Any

import numpy as np

from leaksim.errors import InputError
from leaksim.geometry.vector_math import use_widest_vectors
from leaksim.jit import kernel
from leaksim.scenes.batch import AGENT_PARAMS_DTYPE, Behavior
from leaksim.scenes.scenarios.compiled import GENERATOR_PARAMS_DTYPE, CompiledScenario
from leaksim.scenes.scenarios.counter_rng import fill_standard_normal, fill_uniform
from leaksim.scenes.scenarios.initial_state import SAMPLES_PER_RULE, apply_sampling_rules, initialize_agents
from leaksim.scenes.scenarios.tick_values import (
    SAMPLES_PER_EVENT,
    compute_braking_events,
    filter_noise,
    write_tick_values,
)
from leaksim.units import FloatArray, RecordArray


@kernel
def _fill_samples(key: np.uint64, uniform_samples: FloatArray, normal_samples: FloatArray) -> None:
    use_widest_vectors()
    fill_uniform(key, uniform_samples)
    fill_standard_normal(key, normal_samples)


@kernel
def _write_episode(
    scenario_arrays: tuple[Any, ...], buffers: tuple[Any, ...], output_params: RecordArray, tick_values: FloatArray
) -> tuple[int, int]:
    """Write `output_params` [N] and `tick_values` [N, L] from the samples in `buffers`, and return (-1, -1).

    If two agents overlap at the start, write nothing and return their indices. `EpisodeGenerator` builds the tuples.
    """
    template_params, rules, flows, path_points, scripted_indices = scenario_arrays
    agent_params, generator_params, rule_targets, uniform_samples, noise, speed_factors, filters, agent_scratch = (
        buffers
    )
    for index in range(len(agent_params)):
        agent_params[index] = template_params[index]
    apply_sampling_rules(rules, uniform_samples, rule_targets)
    overlapping_indices = initialize_agents(agent_params, generator_params, path_points, agent_scratch)
    if overlapping_indices[0] < 0 and tick_values.shape[1]:
        event_samples = uniform_samples[SAMPLES_PER_RULE * len(rules) :]
        samples_per_flow = len(event_samples) // max(len(flows), 1)
        for index in range(len(flows)):
            flow_samples = event_samples[index * samples_per_flow : (index + 1) * samples_per_flow]
            compute_braking_events(flows[index], flow_samples, speed_factors[index])
        filter_noise(agent_params, generator_params, flows, noise, filters)
        speeds = agent_scratch[:, 0]
        write_tick_values(agent_params, generator_params, scripted_indices, noise, speed_factors, speeds, tick_values)
        for index in range(len(agent_params)):
            output_params[index] = agent_params[index]
    return overlapping_indices


class EpisodeGenerator:
    """The buffers with which one thread samples episodes of `scenario`. With `initial_state_only`, L is 0."""

    def __init__(self, scenario: CompiledScenario, initial_state_only: bool = False) -> None:
        self._scenario = scenario
        agent_count, flow_count, row_count = len(scenario.track_names), len(scenario.flows), scenario.noise_row_count
        tick_count = 0 if initial_state_only else scenario.tick_count
        self._tick_values_shape = agent_count, tick_count
        event_sample_count = SAMPLES_PER_EVENT * scenario.max_event_count * flow_count
        self._uniform_samples = np.empty(SAMPLES_PER_RULE * len(scenario.sampling_rules) + event_sample_count)
        self._normal_pairs = np.empty((2, (row_count * tick_count + 1) // 2))
        self._noise = self._normal_pairs.ravel()[: row_count * tick_count].reshape(row_count, tick_count)
        # Sampling rules address record fields through flat float64 views of the same memory.
        flat_agent_params = np.frombuffer(scenario.agent_params).copy()
        flat_generator_params = np.frombuffer(scenario.generator_params).copy()
        self._scenario_arrays = (
            scenario.agent_params,
            scenario.sampling_rules,
            scenario.flows,
            scenario.path_points,
            np.flatnonzero(scenario.agent_params["behavior"] == Behavior.REPLAY).astype(np.uint32),
        )
        self._buffers = (
            np.frombuffer(flat_agent_params, AGENT_PARAMS_DTYPE),
            np.frombuffer(flat_generator_params, GENERATOR_PARAMS_DTYPE),
            (np.empty(scenario.shared_variable_count), flat_agent_params, flat_generator_params),
            self._uniform_samples,
            self._noise,
            np.empty((flow_count, tick_count)),
            np.empty((row_count, 2)),
            np.empty((agent_count, 3)),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return EpisodeGenerator, (self._scenario, not self._tick_values_shape[1])  # a copy would not share memory

    def write_episode(
        self, seed: int, use_counter_rng: bool, agent_params: RecordArray, tick_values: FloatArray
    ) -> None:
        """Write the episode of the 64-bit `seed` into one scene's `agent_params` [N] and `tick_values` [N × L].

        Its samples are from NumPy's PCG64, on which stored runs depend, unless `use_counter_rng`.
        Raise `InputError` if two agents overlap at the start.
        """
        if use_counter_rng:
            _fill_samples(np.uint64(seed), self._uniform_samples, self._normal_pairs)
        else:
            rng = np.random.Generator(np.random.PCG64(seed))
            rng.random(out=self._uniform_samples)
            rng.standard_normal(out=self._noise)
        index, other_index = _write_episode(
            self._scenario_arrays, self._buffers, agent_params, tick_values.reshape(self._tick_values_shape)
        )
        if index >= 0:
            track_names = self._scenario.track_names
            raise InputError(
                f"{self._scenario.toml_keys[index]}: {track_names[index]!r} can overlap {track_names[other_index]!r} "
                "at the start; change station or offset, or set gap with ahead_of or behind"
            )
