"""The vector map of a scene, which every source fills and which models, the route and the viewer read."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from leaksim.portable.enums import MapElementType
from leaksim.units import FloatArray, IntArray

POLYLINE_POINT_COUNT = 20
MAX_POINT_SPACING_M = 1.0


@dataclass(frozen=True, eq=False, repr=False)
class VectorMap:
    """An immutable map. Each polyline is [K, 2] in m in the world frame, and a closed one repeats its first point."""

    lanes: tuple[FloatArray, ...] = ()
    """The centrelines of the lanes for vehicles, in the direction of travel."""
    lane_successors: tuple[tuple[int, ...], ...] = ()
    """For each lane, the indices of the lanes that continue it."""
    lane_boundaries: tuple[FloatArray, ...] = ()
    """The painted lines between lanes."""
    road_boundaries: tuple[FloatArray, ...] = ()
    """The edges of the road."""
    crosswalks: tuple[FloatArray, ...] = ()
    """Their closed outlines."""
    stop_lines: tuple[FloatArray, ...] = ()
    """The lines at which vehicles stop, or the closed outlines of such areas."""
    drivable_areas: tuple[tuple[FloatArray, ...], ...] = ()
    """Polygons, each its outline and then its holes. It is empty if the source has none."""

    def __post_init__(self) -> None:
        for polylines in (*self.get_polylines_by_type().values(), *self.drivable_areas):
            for polyline in polylines:
                polyline.flags.writeable = False

    def __repr__(self) -> str:
        counts = (f"{kind.name.lower()} {len(polylines)}" for kind, polylines in self.get_polylines_by_type().items())
        return f"<VectorMap: {', '.join(counts)}>"

    def get_polylines_by_type(self) -> dict[MapElementType, tuple[FloatArray, ...]]:
        """Return the polylines of each element type."""
        groups = self.lanes, self.lane_boundaries, self.road_boundaries, self.crosswalks, self.stop_lines
        return dict(zip(MapElementType, groups))

    @cached_property
    def _pieces(self) -> tuple[FloatArray, IntArray]:
        """Every polyline, cut into M pieces of evenly spaced points [M, `POLYLINE_POINT_COUNT`, 2], and their types."""
        segment_count = POLYLINE_POINT_COUNT - 1
        pieces: list[FloatArray] = [np.empty((0, POLYLINE_POINT_COUNT, 2))]
        types = []
        for element_type, polylines in self.get_polylines_by_type().items():
            for polyline in polylines:
                stations = compute_arc_lengths(polyline)
                piece_count = max(math.ceil(stations[-1] / (segment_count * MAX_POINT_SPACING_M)), 1)
                point_indices = segment_count * np.arange(piece_count)[:, None] + np.arange(POLYLINE_POINT_COUNT)
                sampled_stations = point_indices * (stations[-1] / (segment_count * piece_count))
                pieces.append(interpolate_columns(sampled_stations, stations, polyline))
                types += [element_type] * piece_count
        return np.concatenate(pieces), np.array(types, dtype=np.int64)

    def find_nearby_pieces(self, position: FloatArray, radius_m: float) -> tuple[FloatArray, IntArray]:
        """Return the polyline pieces with a point within `radius_m` of the world `position` [2], nearest first.

        Returns:
            Their world points [M, `POLYLINE_POINT_COUNT`, 2] in m, and their `MapElementType` [M].
        """
        pieces, types = self._pieces
        max_extent_m = radius_m + POLYLINE_POINT_COUNT * MAX_POINT_SPACING_M
        indices = np.flatnonzero((np.abs(pieces[:, 0] - position) <= max_extent_m).all(axis=1))
        distances_m = np.hypot(*np.moveaxis(pieces[indices] - position, -1, 0)).min(axis=1)
        indices = indices[np.argsort(distances_m, kind="stable")[: np.count_nonzero(distances_m <= radius_m)]]
        return pieces[indices], types[indices]

    @cached_property
    def lane_bounds(self) -> FloatArray:
        """[lanes, 2, 2] the minimum and the maximum x and y of each lane."""
        return _compute_bounds(self.lanes)

    @cached_property
    def _bounds_by_type(self) -> dict[MapElementType, FloatArray]:
        return {kind: _compute_bounds(polylines) for kind, polylines in self.get_polylines_by_type().items()}

    @cached_property
    def _ring_bounds_by_area(self) -> list[FloatArray]:
        return [_compute_bounds(rings) for rings in self.drivable_areas]

    def select_region(self, bounds: FloatArray) -> VectorMap:
        """Return the polylines, polygons and holes whose bounding boxes overlap `bounds`, without clipping them.

        Args:
            bounds: [2, 2] the minimum and the maximum world x and y, in m.
        """

        def find_overlapping(boxes: FloatArray) -> list[int]:
            return np.flatnonzero(((boxes[:, 0] <= bounds[1]) & (boxes[:, 1] >= bounds[0])).all(axis=1)).tolist()

        indices_by_type = {kind: find_overlapping(boxes) for kind, boxes in self._bounds_by_type.items()}
        lanes, lane_boundaries, road_boundaries, crosswalks, stop_lines = (
            tuple(polylines[index] for index in indices_by_type[kind])
            for kind, polylines in self.get_polylines_by_type().items()
        )
        successors_by_lane = dict(enumerate(self.lane_successors))
        successors = index_successors(
            {index: successors_by_lane.get(index, ()) for index in indices_by_type[MapElementType.LANE_CENTERLINE]}
        )
        areas = tuple(
            tuple(rings[index] for index in ring_indices)
            for rings, boxes in zip(self.drivable_areas, self._ring_bounds_by_area)
            if 0 in (ring_indices := find_overlapping(boxes))
        )
        return VectorMap(lanes, successors, lane_boundaries, road_boundaries, crosswalks, stop_lines, areas)


class LazyMap:
    """A map that `load` creates on first use. Copies share it, and a pickle holds only `load`.

    Args:
        load: a picklable function that returns the map.
        identity: a hash of the map's content.
    """

    def __init__(self, load: Callable[[], VectorMap], identity: str) -> None:
        self._load, self.identity = load, identity

    @cached_property
    def vector_map(self) -> VectorMap:
        """The map."""
        return self._load()

    def __reduce__(self) -> tuple[Any, ...]:
        return LazyMap, (self._load, self.identity)

    def __copy__(self) -> LazyMap:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> LazyMap:
        return self


def compute_arc_lengths(polyline: FloatArray) -> FloatArray:
    """Compute the distance [K] in m along `polyline` [K, 2 or more], whose first columns are x and y, to each point."""
    return np.r_[0.0, np.hypot(*np.diff(polyline[:, :2], axis=0).T).cumsum()]


def interpolate_columns(stations: FloatArray, known_stations: FloatArray, points: FloatArray) -> FloatArray:
    """Interpolate `points` [K, C], which lie at `known_stations` [K], linearly at `stations` [...]: [..., C]."""
    return np.stack([np.interp(stations, known_stations, column) for column in points.T], axis=-1)


def _compute_bounds(polylines: tuple[FloatArray, ...]) -> FloatArray:
    """Compute the minimum and the maximum x and y of each of `polylines`, [len(polylines), 2, 2]."""
    if not polylines:
        return np.empty((0, 2, 2))
    points, starts = np.concatenate(polylines), np.cumsum([0, *map(len, polylines[:-1])])
    return np.stack([np.minimum.reduceat(points, starts), np.maximum.reduceat(points, starts)], axis=1)


def index_successors(successors_by_lane: Mapping[Any, Iterable[Any]]) -> tuple[tuple[int, ...], ...]:
    """Convert the successor ids in `successors_by_lane` to indices of its keys, omitting ids that are not keys."""
    index_by_id = {lane_id: index for index, lane_id in enumerate(successors_by_lane)}
    return tuple(
        tuple(index_by_id[lane_id] for lane_id in successor_ids if lane_id in index_by_id)
        for successor_ids in successors_by_lane.values()
    )
