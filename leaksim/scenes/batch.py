"""`SceneBatch`: the data that is fixed before an episode starts, for generated and logged scenes.

Agent 0 is the ego, and its path is the route. Each agent has Frenet coordinates on a path: a station along it and
an offset to its left. Its unobstructed motion is given by a reference trajectory or by a desired speed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leaksim.geometry import stack_routes
from leaksim.portable.enums import AgentType
from leaksim.units import BoolArray, FloatArray, IntArray, RecordArray

MAX_PARKED_DISPLACEMENT_M = 1.0


class Behavior(IntEnum):
    """How an agent moves."""

    PADDING = 0
    """An unused slot of the batch."""
    PARKED = 1
    """Stays at its initial station."""
    REPLAY = 2
    """Follows its reference trajectory, whatever other agents do."""
    IDM = 3
    """Follows the Intelligent Driver Model toward its desired speed."""
    REACTIVE_REPLAY = 4
    """Follows its reference trajectory until an agent that deviates from its own obstructs it, and then IDM."""


LANE_AGENT_TYPES = (AgentType.VEHICLE, AgentType.CYCLIST)
"""The types that drive in lanes. They can be leads, react in reactive replay, and are kept by `--agents vehicles`."""
MIN_WALKING_SPEED_MPS = 0.3
"""A slower pedestrian is standing, and has no direction of travel."""

DEFAULT_SIZES_M: dict[AgentType, tuple[float, float]] = {
    AgentType.VEHICLE: (4.5, 1.9),
    AgentType.PEDESTRIAN: (0.7, 0.7),
    AgentType.CYCLIST: (2.0, 0.7),
    AgentType.STATIC_OBJECT: (0.5, 0.5),
}
"""The length and width in m of a box whose log or scenario gives no size."""

MAX_DRIVER_DELAY_S = 1.5
"""The maximum reaction delay of a driver."""

DRIVER_FIELDS = (
    "desired_speed",  # m/s, IDM's v0. The planner uses the ego's value
    "acceleration",  # m/s², IDM's maximum acceleration a
    "braking",  # m/s², IDM's comfortable deceleration b
    "standstill_gap",  # m, IDM's minimum gap s0
    "headway",  # s, IDM's time headway T
    "delay",  # s, reaction delay on the observed gap and leader speed
    "anticipation",  # feedforward gain on the leader's delayed deceleration
    "mimicry",  # feedforward gain on the leader's acceleration in the same tick
    "foresight",  # s, the driver yields to an agent that will enter its path within this time
    "priority",  # at a crossing the driver yields to higher priorities, and to equal ones that arrive first
)
"""The parameters of an IDM driver. Each name is also a key of `[drivers.NAME]` in a scenario file."""

AGENT_PARAMS_DTYPE = np.dtype(
    [
        ("behavior", "i2"),
        ("agent_type", "i2"),
        ("path_start", "u4"),  # the agent's path is `path_points[path_start:path_stop]`
        ("path_stop", "u4"),
        ("first_tick", "i4"),  # the first and last tick at which the agent exists
        ("last_tick", "i4"),
        ("tick_origin", "i4"),  # its entry of `tick_values` at a tick has the index `tick_origin + tick`
        ("length", "f8"),
        ("width", "f8"),
        ("station", "f8"),  # station, offset and speed are the values at the first tick
        ("offset", "f8"),
        ("speed", "f8"),
        ("lane_change_shift_m", "f8"),  # lane change: lateral shift in m, positive to the left
        ("lane_change_start_s", "f8"),  # lane change: start time in s
        ("lane_change_duration_s", "f8"),  # lane change: duration in s
        *((name, "f8") for name in DRIVER_FIELDS),
    ],
    align=True,
)
"""The constant parameters of an agent. `Scenario.training_hash` depends on its size and the fields' offsets."""


@dataclass(frozen=True)
class SceneBatch:
    """A batch of B scenes, zero-padded to N agents, V tick values, M path points, S signals and L ticks."""

    names: NDArray[np.object_]
    """[B] str: scene names."""
    seeds: IntArray
    """[B] int64 below 2**32, for stochastic models and planners."""
    tracks: NDArray[np.object_]
    """[B, N] str: each agent's track name."""
    agent_params: RecordArray
    """[B, N] of `AGENT_PARAMS_DTYPE`. The ego exists from tick 0, and the scene ends at its last tick."""
    tick_values: FloatArray
    """[B, V] float64: each agent's value at the ticks at which it exists, concatenated. It is the acceleration noise in
    m/s² of a `Behavior.IDM` agent, and the station in m of any other."""
    is_interpolated: BoolArray
    """[B, V] mask of states interpolated across a gap in a log. Training and error metrics exclude them."""
    observation_ages: IntArray
    """[B, V] uint8: the number of ticks, up to and including this one, whose state is interpolated toward a row that
    was logged after this tick. It is 0 at a logged row. A scenario has [B, 0]."""
    path_points: FloatArray
    """[B, M, 6] float64: all paths of a scene, concatenated."""
    road_end_stations: FloatArray
    """[B] the station in m up to which the ego's route is known to be road; infinity in a scenario."""
    locations: NDArray[np.object_]
    """[B] str: the city or site, or ""."""
    maps: NDArray[np.object_]
    """[B] a `LazyMap`, or None."""
    signals: FloatArray
    """[B, S, 4] each stop point's world x, y and heading, and its station if it controls the route, else inf."""
    signal_states: IntArray
    """[B, S, L] uint8: the `SignalState` at each tick."""

    def compute_parked_mask(self) -> BoolArray:
        """Return the mask [B, N] of agents that stay within `MAX_PARKED_DISPLACEMENT_M` for the whole scene."""
        params, scene_indices = self.agent_params, np.arange(len(self))[:, None]
        start, stop = (params[name].astype(np.int64) for name in ("path_start", "path_stop"))
        # The length of a logged path includes noise, so compare its endpoints. Its outermost points are extensions.
        displacement = self.path_points[scene_indices, stop - 2, :2] - self.path_points[scene_indices, start + 1, :2]
        is_stationary = (np.linalg.norm(displacement, axis=-1) <= MAX_PARKED_DISPLACEMENT_M) & (stop - start > 3)
        is_stationary |= (
            self.tick_values[scene_indices, params["tick_origin"] + params["last_tick"]] == params["station"]
        )
        return (params["behavior"] == Behavior.PARKED) | ((params["behavior"] == Behavior.REPLAY) & is_stationary)

    def __len__(self) -> int:
        return len(self.names)

    def take(self, rows: IntArray | Sequence[int] | slice) -> SceneBatch:
        """Return the scenes at `rows`."""
        if isinstance(rows, slice):
            return SceneBatch(*(array[rows] for array in vars(self).values()))
        rows = np.arange(len(self))[rows]  # `take` copies records several times faster than indexing does
        return SceneBatch(*(array.take(rows, axis=0) for array in vars(self).values()))

    def get_routes(self) -> FloatArray:
        """Return the ego's route in each scene, [B, K, 6]."""
        points_and_egos = zip(self.path_points, self.agent_params[:, 0], strict=True)
        return stack_routes([points[ego["path_start"] : ego["path_stop"]] for points, ego in points_and_egos])

    @staticmethod
    def concatenate(batches: Sequence[SceneBatch]) -> SceneBatch:
        """Concatenate `batches`, padding each axis to the largest size."""
        return SceneBatch(
            *(concatenate_padded([getattr(batch, field.name) for batch in batches]) for field in fields(SceneBatch))
        )


def concatenate_padded(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Concatenate `arrays` along axis 0, padding the other axes with zeros or empty strings."""
    if (dtype := arrays[0].dtype).names:  # NumPy copies opaque records many times faster than their fields
        opaque_dtype = np.dtype((np.void, dtype.itemsize))
        return concatenate_padded([np.asarray(array, dtype).view(opaque_dtype) for array in arrays]).view(dtype)
    row_shapes = {array.shape[1:] for array in arrays}
    if len(row_shapes) == 1:
        return np.concatenate(arrays, dtype=dtype)
    row_shape = np.max(list(row_shapes), axis=0).astype(int)
    concatenated = np.zeros((sum(len(array) for array in arrays), *row_shape), dtype=dtype)
    if concatenated.dtype == object:
        concatenated.fill("")
    row_offset = 0
    for array in arrays:
        concatenated[(slice(row_offset, row_offset + len(array)), *map(slice, array.shape[1:]))] = array
        row_offset += len(array)
    return concatenated
