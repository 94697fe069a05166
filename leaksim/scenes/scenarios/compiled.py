"""The array form of a scenario, which the compiler writes and the generator reads.

`Scenario.training_hash` covers the bytes of these arrays, so the order and types of their fields are fixed.
"""

from dataclasses import dataclass

import numpy as np

from leaksim.scenes.scenarios.schema import ScriptSpec
from leaksim.units import FloatArray, RecordArray

SCRIPT_FIELDS = tuple(name for name in ScriptSpec.__struct_fields__ if name != "flow")
"""The numeric fields of `ScriptSpec`. IDM drivers also use `acceleration_noise_std`."""

GENERATOR_PARAMS_DTYPE = np.dtype(
    [
        ("anchor_index", "i8"),  # the agent that this one is positioned relative to, or -1
        ("anchor_direction", "i8"),  # 1 ahead of the anchor, -1 behind it
        ("scatter_count", "i8"),  # the group's size, on the first agent of a group scattered over a station range
        ("flow_index", "i8"),  # -1 without a flow
        ("noise_row", "i8"),  # the agent's first row in the episode's noise array
        ("anchor_gap_m", "f8"),  # bumper to bumper
        ("scatter_min_station_m", "f8"),
        ("scatter_max_station_m", "f8"),
        ("yield_probability", "f8"),
        ("uniform_sample", "f8"),  # U(0, 1), compared with `yield_probability` or `braking_event_probability`
        *((name, "f8") for name in SCRIPT_FIELDS),
    ]
)
"""The per-agent parameters that the generator needs and the engine does not."""

FLOW_DTYPE = np.dtype(
    [
        ("time_constant_s", "f8"),
        ("mean_event_interval_s", "f8"),
        ("event_duration_s", "f8", 2),
        ("event_speed_factor", "f8", 2),
    ]
)
"""The fields of a `FlowSpec`."""

SAMPLING_RULE_DTYPE = np.dtype(
    [
        ("target", "i8"),  # the destination array: one of the `TARGET_*` constants
        ("element_index", "i8"),  # the index into that array, viewed as flat float64
        ("variable_index", "i8"),  # the shared variable, or -1 for none
        ("scale", "f8", 2),
        ("bias", "f8", 2),
    ]
)
"""One random value per episode: `shared_variables[variable_index] * U(scale) + U(bias)`."""
TARGET_SHARED_VARIABLES, TARGET_AGENT_PARAMS, TARGET_GENERATOR_PARAMS = range(3)


@dataclass(frozen=True)
class CompiledScenario:
    """Parameter templates for N agents, and the rules that sample their random fields."""

    track_names: tuple[str, ...]
    toml_keys: tuple[str, ...]
    """The TOML key that defines each agent, for error messages."""
    agent_params: RecordArray
    """[N] of `AGENT_PARAMS_DTYPE`."""
    generator_params: RecordArray
    """[N] of `GENERATOR_PARAMS_DTYPE`."""
    flows: RecordArray
    """[F] of `FLOW_DTYPE`."""
    sampling_rules: RecordArray
    """[R] of `SAMPLING_RULE_DTYPE`, in evaluation order."""
    shared_variable_count: int
    path_points: FloatArray
    """[M, 6] all routes, concatenated."""
    tick_count: int
    noise_row_count: int
    """One row per flow, then one per IDM driver and two per scripted vehicle."""
    max_event_count: int
    """The maximum number of braking events per flow and episode."""
    value_ranges: dict[str, FloatArray]
    """For each field of `agent_params` and `generator_params`, the bounds [N, 2] of the value in the file, or zeros."""
