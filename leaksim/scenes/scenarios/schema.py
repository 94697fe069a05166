"""The schema of a scenario file. docs/scenario-format.md documents each key.

A field's TOML key is its name, unless `field(name=...)` gives another. Units are metres and seconds.
"""

import math
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from leaksim.scenes.batch import MAX_DRIVER_DELAY_S

MAX_SCENARIO_VEHICLES = 1000
MAX_SCENARIO_DURATION_S = 600.0
MAX_SCENARIO_FLOWS = MAX_SCENARIO_VEHICLES
"""Every flow is sampled at every tick, whether or not an agent uses it."""
MAX_SCENARIO_ROUTE_POINTS = 1_000_000
"""The maximum number of points in all paths together, after their corners are replaced by arcs."""


Range = tuple[float, float]
"""A closed interval (low, high)."""


class TomlTable(Struct, forbid_unknown_fields=True, kw_only=True):
    """A TOML table that rejects unknown keys."""


class AffineSpec(TomlTable):
    """The value `variable * scale + bias`, where `variable` names an entry of `[draws]`."""

    variable: str = field(name="of")
    scale: float | Range = field(default=1.0, name="times")
    bias: float | Range = field(default=0.0, name="plus")


ValueSpec = float | Range | str | AffineSpec
"""A constant, a range sampled uniformly once per episode, the name of a shared variable, or an `AffineSpec`."""


class PathSpec(TomlTable):
    """A polyline whose corners are rounded to arcs of `radius`."""

    points: Annotated[list[Range], Meta(min_length=2, max_length=1000)]
    radius: Annotated[float, Meta(ge=2, le=1e5)] = 20.0


class FlowSpec(TomlTable):
    """The random processes that scripted vehicles share: low-frequency speed noise and braking events."""

    time_constant_s: Annotated[float, Meta(ge=0.1, le=1e4)] = field(default=8.0, name="drift_seconds")
    mean_event_interval_s: Annotated[float, Meta(gt=0)] = field(default=math.inf, name="wait")
    event_duration_s: Range = field(default=(2.0, 5.0), name="lasts")
    event_speed_factor: Range = field(default=(0.0, 0.5), name="slows_to")


class ScriptSpec(TomlTable):
    """A non-reactive controller that tracks a target speed and ignores all other agents."""

    target_speed: ValueSpec
    relative_speed_std: ValueSpec = field(default=0.0, name="variation")
    flow: str | None = None
    flow_correlation: ValueSpec = field(default=1.0, name="correlation")
    braking_event_probability: ValueSpec = field(default=1.0, name="brakes")
    gain: ValueSpec = 0.8
    max_acceleration: ValueSpec = field(default=2.0, name="acceleration")
    max_deceleration: ValueSpec = field(default=6.0, name="braking")
    acceleration_noise_std: ValueSpec = field(default=0.0, name="noise")
    stop_station_m: ValueSpec = field(default=0.0, name="stop_at")
    stop_until_s: ValueSpec = field(default=0.0, name="stop_until")


class DriverSpec(TomlTable):
    """The parameters of an Intelligent Driver Model (IDM) driver. See `DRIVER_FIELDS`."""

    desired_speed: ValueSpec
    acceleration: ValueSpec = 2.0
    braking: ValueSpec = 3.0
    standstill_gap: ValueSpec = 2.5
    headway: ValueSpec = 1.5
    delay: ValueSpec = 0.6
    anticipation: ValueSpec = 0.5
    mimicry: ValueSpec = 0.0
    foresight: ValueSpec = 3.0
    yield_probability: ValueSpec = field(default=1.0, name="yields")
    priority: ValueSpec = 0.0
    acceleration_noise_std: ValueSpec = field(default=0.3, name="noise")


class LaneChangeSpec(TomlTable):
    """A non-reactive lateral move, positive to the left."""

    start_time_s: ValueSpec = field(name="time")
    lateral_shift_m: ValueSpec = field(name="shift")
    duration_s: ValueSpec = field(default=3.0, name="seconds")


class AgentSpec(TomlTable):
    """The keys of `[ego]`, which every entry of `[[vehicles]]` also has."""

    path: str | None = None
    station: ValueSpec | None = None
    offset: ValueSpec = 0.0
    speed: ValueSpec = 0.0
    length: ValueSpec | None = None
    width: ValueSpec | None = None
    driver: str | None = None


class VehicleGroupSpec(AgentSpec, kw_only=True):
    """An entry of `[[vehicles]]`: `count` agents with the same distribution of parameters."""

    name: Annotated[str, Meta(min_length=1)]
    agent_type: Literal["vehicle", "pedestrian", "cyclist", "static_object"] = field(default="vehicle", name="type")
    count: Annotated[int, Meta(ge=1, le=MAX_SCENARIO_VEHICLES)] = 1
    ahead_of: str | None = None
    behind: str | None = None
    gap: ValueSpec | None = None
    script: str | None = None
    lane_change: LaneChangeSpec | None = None


class PlannerSpec(TomlTable):
    """The `[planner]` table. See `SceneConfig`."""

    takeover_time_s: Annotated[float, Meta(ge=0, le=MAX_SCENARIO_DURATION_S, multiple_of=0.5)] = field(
        default=2.0, name="takeover"
    )
    headway_s: Annotated[float, Meta(ge=0, le=10)] = field(default=1.0, name="headway")
    offset_range_m: Range = field(default=(-1.0, 1.0), name="offsets")
    max_lateral_deviation_m: Annotated[float, Meta(ge=0, le=1000)] = field(default=6.0, name="sway")


class ScenarioSpec(TomlTable, kw_only=True):
    """The top-level table of a scenario file."""

    format: Literal[1] = 1
    description: str = ""
    seconds: Annotated[float, Meta(ge=5, le=MAX_SCENARIO_DURATION_S, multiple_of=0.5)] = 45.0
    planner: PlannerSpec = field(default_factory=PlannerSpec)
    shared_variables: dict[str, ValueSpec] = field(default_factory=dict, name="draws")
    paths: dict[str, PathSpec] = field(default_factory=dict)
    flows: dict[str, FlowSpec] = field(default_factory=dict)
    scripts: dict[str, ScriptSpec] = field(default_factory=dict)
    drivers: dict[str, DriverSpec] = field(default_factory=dict)
    ego: AgentSpec
    vehicles: list[VehicleGroupSpec] = field(default_factory=list)


DEFAULT_BOUNDS: Range = (-1e7, 1e7)
"""The bounds of shared variables, and of keys that `BOUNDS_BY_KEY` does not list."""
BOUNDS_BY_KEY: dict[str, Range] = {
    "acceleration": (0.1, 10),
    "anticipation": (0, 2),
    "brakes": (0, 1),
    "braking": (0.1, 10),
    "correlation": (-1, 1),
    "delay": (0, MAX_DRIVER_DELAY_S),
    "desired_speed": (0.1, 100),
    "foresight": (0, 20),
    "gain": (0.01, 5),
    "gap": (0.01, 1e5),
    "headway": (0, 10),
    "lasts": (0.5, MAX_SCENARIO_DURATION_S),
    "length": (0.5, 40),
    "mimicry": (-2, 2),
    "noise": (0, 5),
    "offset": (-100, 100),
    "offsets": (-100, 100),
    "seconds": (0.5, 60),
    "shift": (-100, 100),
    "slows_to": (0, 1),
    "speed": (0, 100),
    "standstill_gap": (0, 50),
    "stop_until": (0, MAX_SCENARIO_DURATION_S),
    "target_speed": (0, 100),
    "time": (0, MAX_SCENARIO_DURATION_S),
    "variation": (0, 2),
    "width": (0.2, 5),
    "yields": (0, 1),
}
"""The bounds that every possible sample of a value must satisfy, by the last component of its TOML key."""


def get_toml_keys(table: TomlTable) -> dict[str, str]:
    """Return the TOML key of each field of `table`, by field name, in declaration order."""
    return dict(zip(table.__struct_fields__, table.__struct_encode_fields__, strict=True))
