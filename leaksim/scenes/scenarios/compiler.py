"""Validation of a `ScenarioSpec` and its conversion to a `CompiledScenario`.

A parameter named `key` is the dotted TOML key that prefixes error messages, such as `vehicles[0].gap`.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from msgspec.structs import astuple

from leaksim.errors import InputError, create_unknown_name_error
from leaksim.geometry import build_route, wrap_angle
from leaksim.portable.enums import AgentType
from leaksim.scenes.batch import AGENT_PARAMS_DTYPE, DEFAULT_SIZES_M, DRIVER_FIELDS, Behavior
from leaksim.scenes.scenarios.compiled import (
    FLOW_DTYPE,
    GENERATOR_PARAMS_DTYPE,
    SAMPLING_RULE_DTYPE,
    SCRIPT_FIELDS,
    TARGET_AGENT_PARAMS,
    TARGET_GENERATOR_PARAMS,
    TARGET_SHARED_VARIABLES,
    CompiledScenario,
)
from leaksim.scenes.scenarios.schema import (
    BOUNDS_BY_KEY,
    DEFAULT_BOUNDS,
    MAX_SCENARIO_FLOWS,
    MAX_SCENARIO_ROUTE_POINTS,
    MAX_SCENARIO_VEHICLES,
    AffineSpec,
    AgentSpec,
    PathSpec,
    Range,
    ScenarioSpec,
    ValueSpec,
    VehicleGroupSpec,
    get_toml_keys,
)
from leaksim.units import SIM_DT_S, FloatArray, RecordArray

_MAX_ARC_STEP_RAD = math.radians(2)


def _build_rounded_route(path: PathSpec, key: str) -> FloatArray:
    """Build the route [K, 6] through `path.points`, with an arc of `path.radius` at each corner."""
    points = np.array(path.points)
    segments = np.diff(points, axis=0)
    straight_lengths = np.hypot(*segments.T)
    if not (np.abs(points).max() <= 1e7 and straight_lengths.min() > 0):
        raise InputError(f"{key}.points: coordinates must be within ±1e7 m, and consecutive points must differ")
    headings_rad = np.arctan2(segments[:, 1], segments[:, 0])
    poses = [[*points[0], headings_rad[0]]]
    for corner, turn_angle in enumerate(wrap_angle(np.diff(headings_rad))):
        tangent_length = path.radius * math.tan(abs(turn_angle) / 2)
        straight_lengths[corner : corner + 2] -= tangent_length
        if straight_lengths[corner : corner + 2].min() < -1e-9:
            raise InputError(
                f"{key}.radius: {path.radius:g} m is too large for the corner at {path.points[corner + 1]}"
            )
        heading_rad = headings_rad[corner]
        arc_headings = heading_rad + np.linspace(0, turn_angle, 1 + math.ceil(abs(turn_angle) / _MAX_ARC_STEP_RAD))
        arc = math.copysign(path.radius, turn_angle) * np.c_[np.sin(arc_headings), -np.cos(arc_headings)]
        arc_start = points[corner + 1] - tangent_length * np.array([math.cos(heading_rad), math.sin(heading_rad)])
        poses += np.c_[arc_start + arc - arc[0], arc_headings].tolist()
    return build_route(np.array(poses))  # a route extrapolates linearly, so the last point is not needed


def _parse_range(value: float | Range, key: str) -> Range:
    """Return `value` as a finite, ordered (low, high) pair."""
    low, high = value if isinstance(value, tuple) else (value, value)
    if not (math.isfinite(low) and math.isfinite(high)):
        raise InputError(f"{key}: must be finite, not {value}")
    if low > high:
        raise InputError(f"{key}: a range must be [low, high], not [{low:g}, {high:g}]")
    return low, high


def _validate_bounds(value_range: Range, key: str) -> Range:
    """Return `value_range` if it lies within the schema's bounds for `key`."""
    is_shared_variable = key.startswith("draws.")
    low, high = DEFAULT_BOUNDS if is_shared_variable else BOUNDS_BY_KEY.get(key.split(".")[-1], DEFAULT_BOUNDS)
    if value_range[0] < low or value_range[1] > high:
        invalid_value = value_range[0] if value_range[0] < low else value_range[1]
        raise InputError(f"{key}: must be between {low:g} and {high:g}, but can be {invalid_value:g}")
    return value_range


def _validate_range(value: float | Range, key: str) -> Range:
    return _validate_bounds(_parse_range(value, key), key)


def _resolve_name[T](entries: Mapping[str, T], name: str, kind: str, key: str) -> T:
    """Return `entries[name]`, or raise an `InputError` for an unknown name of this `kind`."""
    if name not in entries:
        raise InputError(f"{key}: {create_unknown_name_error(kind, name, entries)}")
    return entries[name]


class _ScenarioBuilder:
    """Accumulates the parameter templates and sampling rules, one agent at a time.

    The order in which rules are added determines the order of random samples, and `Scenario.training_hash`.
    """

    def __init__(self, spec: ScenarioSpec) -> None:
        agent_count = 1 + sum(group.count for group in spec.vehicles)
        if agent_count > MAX_SCENARIO_VEHICLES:
            raise InputError(f"vehicles: {agent_count}, including the ego, exceed the limit of {MAX_SCENARIO_VEHICLES}")
        self._spec = spec
        self._agent_params = np.zeros(agent_count, AGENT_PARAMS_DTYPE)
        self._generator_params = np.zeros(agent_count, GENERATOR_PARAMS_DTYPE)
        self._generator_params["anchor_index"] = self._generator_params["flow_index"] = -1
        field_names = (*(AGENT_PARAMS_DTYPE.names or ()), *(GENERATOR_PARAMS_DTYPE.names or ()))
        self._value_ranges: dict[str, FloatArray] = {name: np.zeros((agent_count, 2)) for name in field_names}
        self._track_names: list[str] = []
        self._toml_keys: list[str] = []
        self._anchor_indices: dict[str, int] = {}
        self._noise_row_count = len(spec.flows)

        self._routes: list[FloatArray] = []
        self._path_bounds: dict[str, tuple[int, int]] = {}
        path_start = 0
        for name, path in (spec.paths or {"road": PathSpec(points=[(0.0, 0.0), (1.0, 0.0)])}).items():
            route = _build_rounded_route(path, f"paths.{name}")
            self._routes.append(route)
            self._path_bounds[name] = path_start, path_start + len(route)
            path_start += len(route)
            if path_start > MAX_SCENARIO_ROUTE_POINTS:
                raise InputError(
                    f"paths.{name}: the paths up to this one have {path_start:,} points with their corner arcs, "
                    f"which exceeds the limit of {MAX_SCENARIO_ROUTE_POINTS:,}"
                )

        self._rules: list[tuple[int, int, int, Range, Range]] = []
        self._shared_variables: dict[str, tuple[int, Range]] = {}
        for index, (name, value) in enumerate(spec.shared_variables.items()):
            self._shared_variables[name] = index, self._add_rule(TARGET_SHARED_VARIABLES, index, value, f"draws.{name}")

    def add_ego(self, ego: AgentSpec) -> None:
        index = self._add_agent(ego, AgentType.VEHICLE, "ego", "ego")
        self._set_field(self._agent_params, index, "station", ego.station or 0.0, "ego.station")
        self._anchor_indices["ego"] = index

    def add_group(self, group: VehicleGroupSpec, key: str) -> None:
        agent_type = AgentType[group.agent_type.upper()]
        if agent_type == AgentType.STATIC_OBJECT and (group.driver is not None or group.script is not None):
            raise InputError(f"{key}: an agent of type 'static_object' cannot have a driver or a script")
        for member_index in range(group.count):
            track_name = group.name if group.count == 1 else f"{group.name}-{member_index + 1}"
            index = self._add_agent(group, agent_type, track_name, key)
            self._set_script(index, group, key)
            self._set_lane_change(index, group, key)
            self._set_initial_station(index, member_index, group, key)
            self._anchor_indices[track_name] = self._anchor_indices[group.name] = index

    def build_scenario(self) -> CompiledScenario:
        duration_s = self._spec.seconds
        tick_count = round(duration_s / SIM_DT_S) + 1
        self._agent_params["last_tick"] = tick_count - 1
        self._agent_params["tick_origin"] = tick_count * np.arange(len(self._agent_params))
        flows = np.array([astuple(flow) for flow in self._spec.flows.values()], FLOW_DTYPE)
        return CompiledScenario(
            track_names=tuple(self._track_names),
            toml_keys=tuple(self._toml_keys),
            agent_params=self._agent_params,
            generator_params=self._generator_params,
            flows=flows,
            sampling_rules=np.array(self._rules, SAMPLING_RULE_DTYPE),
            shared_variable_count=len(self._shared_variables),
            path_points=np.concatenate(self._routes),
            tick_count=tick_count,
            noise_row_count=self._noise_row_count,
            max_event_count=1 + int(duration_s / flows["event_duration_s"][:, 0].min(initial=duration_s)),
            value_ranges=self._value_ranges,
        )

    def _add_rule(self, target: int, element_index: int, value: ValueSpec, key: str) -> Range:
        """Append the sampling rule for `value`, and return the range of its possible samples."""
        if isinstance(value, str):
            value = AffineSpec(variable=value)
        if isinstance(value, AffineSpec):
            variable_index, variable_range = _resolve_name(self._shared_variables, value.variable, "[draws] entry", key)
            scale = _parse_range(value.scale, key)
            bias = _parse_range(value.bias, key)
        else:
            variable_index = -1
            variable_range = scale = (0.0, 0.0)
            bias = _parse_range(value, key)
        self._rules.append((target, element_index, variable_index, scale, bias))
        products = np.outer(variable_range, scale)
        return _validate_bounds((products.min() + bias[0], products.max() + bias[1]), key)

    def _set_field(self, array: RecordArray, index: int, name: str, value: ValueSpec, key: str) -> Range:
        """Set `array[name][index]` to a constant `value`, or add a rule that samples it. Return its range."""
        if isinstance(value, float | int):
            array[name][index] = value
            value_range = _validate_range(value, key)
        else:
            dtype_fields: Any = array.dtype.fields
            byte_offset = index * array.itemsize + dtype_fields[name][1]
            target = TARGET_AGENT_PARAMS if array is self._agent_params else TARGET_GENERATOR_PARAMS
            value_range = self._add_rule(target, byte_offset // 8, value, key)
        self._value_ranges[name][index] = value_range
        return value_range

    def _add_agent(self, agent: AgentSpec, agent_type: AgentType, track_name: str, key: str) -> int:
        """Add the type, path, offset, speed, size and IDM driver of `agent`, and return its index."""
        index = len(self._track_names)
        if track_name in self._track_names:
            raise InputError(f"{key}.name: duplicate name {track_name!r}")
        self._track_names.append(track_name)
        self._toml_keys.append(key)
        params = self._agent_params
        path_name = agent.path or next(iter(self._path_bounds))
        path_bounds = _resolve_name(self._path_bounds, path_name, "path", f"{key}.path")
        params["path_start"][index], params["path_stop"][index] = path_bounds
        params["behavior"][index] = Behavior.PARKED
        params["agent_type"][index] = agent_type
        default_size_m = dict(zip(("length", "width"), DEFAULT_SIZES_M[agent_type], strict=True))
        for name in ("offset", "speed", "length", "width"):
            value = getattr(agent, name)
            self._set_field(params, index, name, default_size_m[name] if value is None else value, f"{key}.{name}")
        if agent.driver is not None:
            driver = _resolve_name(self._spec.drivers, agent.driver, "driver", f"{key}.driver")
            for name, toml_key in get_toml_keys(driver).items():
                array = params if name in DRIVER_FIELDS else self._generator_params
                self._set_field(array, index, name, getattr(driver, name), f"drivers.{agent.driver}.{toml_key}")
            self._set_behavior(index, Behavior.IDM, noise_row_count=1)
        return index

    def _set_behavior(self, index: int, behavior: Behavior, noise_row_count: int) -> None:
        """Set the `behavior` of the moving agent `index`, and allocate its noise rows and uniform sample."""
        self._agent_params["behavior"][index] = behavior
        self._generator_params["noise_row"][index] = self._noise_row_count
        self._noise_row_count += noise_row_count
        self._set_field(self._generator_params, index, "uniform_sample", (0.0, 1.0), "uniform_sample")

    def _set_script(self, index: int, group: VehicleGroupSpec, key: str) -> None:
        if group.script is None:
            if group.driver is None and (group.speed != 0 or group.lane_change):
                raise InputError(f"{key}: a vehicle with a speed or lane_change requires a driver or a script")
            return
        if group.driver is not None:
            raise InputError(f"{key}: set driver ({group.driver!r}) or script ({group.script!r}), not both")
        script = _resolve_name(self._spec.scripts, group.script, "script", f"{key}.script")
        script_key = f"scripts.{group.script}"
        toml_keys = get_toml_keys(script)
        for name in SCRIPT_FIELDS:
            field_key = f"{script_key}.{toml_keys[name]}"
            self._set_field(self._generator_params, index, name, getattr(script, name), field_key)
        if script.flow is not None:
            flow_indices = {name: flow_index for flow_index, name in enumerate(self._spec.flows)}
            flow_index = _resolve_name(flow_indices, script.flow, "flow", f"{script_key}.flow")
            self._generator_params["flow_index"][index] = flow_index
        self._set_behavior(index, Behavior.REPLAY, noise_row_count=2)

    def _set_lane_change(self, index: int, group: VehicleGroupSpec, key: str) -> None:
        if lane_change := group.lane_change:
            for name, value, toml_key in (
                ("lane_change_start_s", lane_change.start_time_s, "time"),
                ("lane_change_shift_m", lane_change.lateral_shift_m, "shift"),
                ("lane_change_duration_s", lane_change.duration_s, "seconds"),
            ):
                self._set_field(self._agent_params, index, name, value, f"{key}.lane_change.{toml_key}")

    def _set_initial_station(self, index: int, member_index: int, group: VehicleGroupSpec, key: str) -> None:
        """Position agent `index`, number `member_index` of `group`, at a station or relative to an anchor agent."""
        position_keys = [name for name in ("station", "ahead_of", "behind") if getattr(group, name) is not None]
        if len(position_keys) != 1:
            raise InputError(f"{key}: set exactly one of station, ahead_of and behind; got {position_keys}")
        params = self._generator_params
        is_first_member = member_index == 0
        if group.station is not None and (is_first_member or group.gap is None):
            low, high = self._set_field(self._agent_params, index, "station", group.station, f"{key}.station")
            if group.count == 1 and group.gap is not None:
                raise InputError(f"{key}.gap: requires ahead_of, behind or a count above 1")
            if group.count > 1 and group.gap is None and is_first_member:
                params["scatter_count"][index] = group.count
                params["scatter_min_station_m"][index], params["scatter_max_station_m"][index] = low, high
            return
        if group.gap is None:
            raise InputError(f"{key}: {position_keys[0]} requires a gap")
        if is_first_member:
            anchor_name = group.ahead_of or group.behind or ""
            anchor_index = _resolve_name(
                self._anchor_indices, anchor_name, "earlier vehicle", f"{key}.{position_keys[0]}"
            )
        else:
            anchor_index = index - 1
        params["anchor_index"][index] = anchor_index
        params["anchor_direction"][index] = 1 if group.ahead_of else -1
        self._set_field(params, index, "anchor_gap_m", group.gap, f"{key}.gap")


def compile_scenario(spec: ScenarioSpec) -> CompiledScenario:
    """Validate the constraints of `spec` that its types cannot express, and convert it to arrays.

    The message of an `InputError` starts with the TOML key of the invalid value.
    """
    min_offset, max_offset = _validate_range(spec.planner.offset_range_m, "planner.offsets")
    if not min_offset <= 0 <= max_offset:
        raise InputError(f"planner.offsets: [{min_offset:g}, {max_offset:g}] must include 0, the route's centreline")
    if spec.ego.driver is None:
        raise InputError("ego.driver: missing; the ego requires a logging driver")
    if spec.ego.offset != 0:
        raise InputError(f"ego.offset: must be 0, not {spec.ego.offset}, because the ego's path is its route")
    if len(spec.flows) > MAX_SCENARIO_FLOWS:
        raise InputError(f"flows: {len(spec.flows):,} exceed the limit of {MAX_SCENARIO_FLOWS:,}")
    for name, flow in spec.flows.items():
        _validate_range(flow.event_duration_s, f"flows.{name}.lasts")
        _validate_range(flow.event_speed_factor, f"flows.{name}.slows_to")
    builder = _ScenarioBuilder(spec)
    builder.add_ego(spec.ego)
    for index, group in enumerate(spec.vehicles):
        builder.add_group(group, f"vehicles[{index}]")
    return builder.build_scenario()
