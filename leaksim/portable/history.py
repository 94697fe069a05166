"""`History`, the input of models and planners."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np

from leaksim.errors import InputError
from leaksim.portable.frames import transform_to_frame
from leaksim.portable.vector_map import POLYLINE_POINT_COUNT
from leaksim.units import DECISION_DT_S, BoolArray, FloatArray, IntArray, ObjectArray


@dataclass(frozen=True)
class EgoState:
    """The current state of the ego in B scenes. `History` is a subclass."""

    route: FloatArray
    """[B, K, 6] in the world frame: x, y, heading, station, and the heading's cosine and sine. A log's route has a
    point every metre, whatever the logged speed."""
    pose: FloatArray
    """[B, 3] x, y in m and heading in rad, in the world frame."""
    station: FloatArray
    """[B] m along the route."""
    offset: FloatArray
    """[B] m to the left of the route."""
    speed: FloatArray
    """[B] m/s along the route."""


class MapPolylines(NamedTuple):
    """Up to M map polylines in each of B scenes. Each has 20 evenly spaced points, at most 1 m apart."""

    points: FloatArray
    """[B, M, 20, 2] x and y in m, in the ego frame. A lane's are in the direction of travel."""
    types: IntArray
    """[B, M] each polyline's `MapElementType`."""
    valid: BoolArray
    """[B, M, 20] validity mask of `points`."""


class Signals(NamedTuple):
    """Up to S traffic signals in each of B scenes. Each controls one lane."""

    poses: FloatArray
    """[B, S, 3] x and y of the stop point in m and the lane's heading in rad, in the ego frame."""
    states: IntArray
    """[B, S, H] the `SignalState` at each state of the history."""
    route_distances: FloatArray
    """[B, S] m along the route from the ego's centre to the stop point; inf if the signal does not control the ego."""
    valid: BoolArray
    """[B, S] validity mask."""


class TickRecord(NamedTuple):
    """The last L ticks of B scenes, in the frame and slots of their `History`, for models that declare a rate.

    It contains nothing that was logged after the present: past an agent's newest logged row, it is extrapolated.
    """

    ego: FloatArray
    """[B, L, 3]."""
    agents: FloatArray
    """[B, N, L, 3]."""
    valid: BoolArray
    """[B, N, L]."""
    signal_stop_points: FloatArray
    """[B, S, 4]."""
    signal_states: IntArray
    """[B, S, L]."""


PER_AGENT_FIELDS = ("agents", "valid", "size", "tracks", "wanted", "agent_types")
"""The fields of `History` that have an agent axis, [B, N, ...]."""


@dataclass(frozen=True)
class History(EgoState):
    """The current and past states of B scenes. It has no field that can contain the future.

    Poses are in the current ego frame: x forward, y left, and the origin at the centre of the ego's box, in m and rad.
    There are H states `dt_s` apart, and the last is the current one. The agents that currently exist fill the first of
    the N slots, so a slot may contain a different agent at the next call. Invalid entries are zero, but this is not
    guaranteed.
    """

    ego: FloatArray
    """[B, H, 3] x, y, heading."""
    agents: FloatArray
    """[B, N, H, 3] x, y, heading."""
    valid: BoolArray
    """[B, N, H] validity mask of `agents`."""
    size: FloatArray
    """[B, N, 2] length and width in m."""
    ego_size: FloatArray
    """[B, 2] length and width in m."""
    scenes: ObjectArray
    """[B] scene names."""
    time: FloatArray
    """[B] s since the start of the scene."""
    tracks: ObjectArray
    """[B, N] track names; empty in unused slots."""
    seed: IntArray
    """[B] below 2**32, determined by scene and time. A stochastic model uses it for all of the scene's plans."""
    wanted: BoolArray
    """[B, N] the agents whose predictions affect the result. A model may skip the others."""
    agent_types: IntArray
    """[B, N] each agent's `AgentType`."""
    locations: ObjectArray
    """[B] the city or site; empty if it is unknown."""
    maps: ObjectArray
    """[B] each scene's map, or None. Its attribute `vector_map` is in the world frame, and is read-only, shared
    between calls and loaded on first use."""
    signal_stop_points: FloatArray
    """[B, S, 4] world x, y and heading, and the station if the signal controls the route, else inf."""
    signal_states: IntArray
    """[B, S, H] each signal's `SignalState`. `get_signal_states` gives the signals in the ego frame."""
    dt_s: float = DECISION_DT_S
    """The time between two states of this history, and of the plans and the prediction that belong to it."""
    tick_record: TickRecord | None = None
    """The source from which a history at another rate is resampled. A model never receives it."""

    def __len__(self) -> int:
        return len(self.scenes)

    def take(self, scene_indices: IntArray | slice) -> History:
        """Return the scenes at `scene_indices`. An index array gives a copy, and a slice gives a view."""
        arrays = (getattr(self, name)[scene_indices] for name in ARRAY_FIELDS)
        record = self.tick_record and TickRecord._make(array[scene_indices] for array in self.tick_record)
        return History(*arrays, dt_s=self.dt_s, tick_record=record)  # type: ignore[misc]

    @property
    def ego_valid(self) -> BoolArray:
        """[B, H] false before the scene began, where `ego` is extrapolated backward at constant velocity."""
        return self.time[:, None] + self.dt_s * np.arange(1 - self.ego.shape[1], 1) > -1e-6

    def replace(self, **changes: Any) -> History:
        """Return a shallow copy with the fields in `changes` replaced."""
        return replace(self, **changes)

    def velocity(self) -> FloatArray:
        """Compute each agent's velocity [B, N, 2] in m/s over the last step; zero if either state is invalid."""
        is_valid = self.valid[:, :, -1, None] & self.valid[:, :, -2, None]
        displacement = np.zeros(self.size.shape)
        np.subtract(self.agents[:, :, -1, :2], self.agents[:, :, -2, :2], out=displacement, where=is_valid)
        return displacement / self.dt_s

    def get_map_polylines(self, radius_m: float = 50.0) -> MapPolylines:
        """Return the map polylines that come within `radius_m` of the ego, nearest first, in the ego frame.

        Returns:
            A named tuple of `points` [B, M, 20, 2] in m, their mask `valid` [B, M, 20], and each polyline's
            `MapElementType`, `types` [B, M]. The points are evenly spaced, at most 1 m apart, and a lane's are in the
            direction of travel. M is the largest count in the batch, and 0 without a map.
        """
        if not radius_m >= 0:
            raise InputError(f"radius_m must be at least 0, not {radius_m}")
        pieces = {
            scene_index: lazy_map.vector_map.find_nearby_pieces(self.pose[scene_index, :2], radius_m)
            for scene_index, lazy_map in enumerate(self.maps)
            if lazy_map
        }
        shape = len(self), max((len(types) for _, types in pieces.values()), default=0)
        polylines = MapPolylines(
            np.zeros((*shape, POLYLINE_POINT_COUNT, 2)),
            np.zeros(shape, np.int64),
            np.zeros((*shape, POLYLINE_POINT_COUNT), bool),
        )
        for scene_index, (points, types) in pieces.items():
            polylines.points[scene_index, : len(types)] = transform_to_frame(points, self.pose[scene_index])
            polylines.types[scene_index, : len(types)] = types
            polylines.valid[scene_index, : len(types)] = True
        return polylines

    def get_signal_states(self) -> Signals:
        """Return the traffic signals that were observed within this history, in the ego frame.

        Returns:
            A named tuple of `poses` [B, S, 3], the stop point and heading of the lane that each signal controls;
            `states` [B, S, H], each a `SignalState`; `route_distances` [B, S] in m from the ego's centre to the stop
            point, inf for another lane's signal; and the mask `valid` [B, S].
        """
        valid = self.signal_states.any(axis=2)
        poses = transform_to_frame(self.signal_stop_points[..., :3], self.pose) * valid[..., None]
        return Signals(poses, self.signal_states, self.signal_stop_points[..., 3] - self.station[:, None], valid)

    def describe_scene(self, scene_index: int) -> str:
        """Format the name and time of the scene at `scene_index`, for error messages."""
        return f"scene {self.scenes[scene_index]} at {self.time[scene_index]:g} s"


ARRAY_FIELDS = tuple(field.name for field in fields(History) if field.name not in ("dt_s", "tick_record"))
"""The fields of `History` that are arrays with a scene axis, in the order of its constructor."""


def get_history_fields(history: History) -> dict[str, Any]:
    """Return every field of `history` by name."""
    return {field.name: getattr(history, field.name) for field in fields(History)}
