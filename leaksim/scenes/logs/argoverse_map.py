"""The vector map of an Argoverse 2 log or scenario."""

import math
from functools import partial
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from leaksim.errors import InputError
from leaksim.portable.vector_map import LazyMap, VectorMap, index_successors
from leaksim.scenes.map_geometry import close_polyline, compute_centerline, compute_road_boundaries
from leaksim.storage import compute_hash
from leaksim.units import FloatArray

_AV2_CENTERLINE_INTERVAL_COUNT = 9
"""The av2 package's centrelines have ten points. Ours subdivide their intervals, so they contain those points."""
_MAX_CENTERLINE_POINT_SPACING_M = 2.0
_UNPAINTED_MARK_TYPES = ("NONE", "UNKNOWN")


class _MapPoint(msgspec.Struct, gc=False):
    x: float
    y: float


type _Polyline = Annotated[list[_MapPoint], msgspec.Meta(min_length=1)]


class _DrivableArea(msgspec.Struct):
    area_boundary: Annotated[list[_MapPoint], msgspec.Meta(min_length=3)]


class _LaneSegment(msgspec.Struct):
    """Both boundaries are in the direction of travel. One of them is a single point in a cul-de-sac."""

    left_lane_boundary: _Polyline
    right_lane_boundary: _Polyline
    left_lane_mark_type: str
    right_lane_mark_type: str
    lane_type: str = "VEHICLE"
    successors: list[int] = []


class _PedestrianCrossing(msgspec.Struct):
    """Both edges cross the road in the same direction."""

    edge1: tuple[_MapPoint, _MapPoint]
    edge2: tuple[_MapPoint, _MapPoint]


class _MapArchive(msgspec.Struct):
    drivable_areas: dict[str, _DrivableArea]
    lane_segments: dict[int, _LaneSegment]
    pedestrian_crossings: dict[str, _PedestrianCrossing] = {}


def open_map(map_path: Path) -> LazyMap:
    """Return the map in `map_path`, a `log_map_archive_*.json` file, which is parsed on first use."""
    return LazyMap(partial(read_map, map_path), compute_hash(map_path.read_bytes()))


def read_map(map_path: Path) -> VectorMap:
    """Read `map_path`, a `log_map_archive_*.json` file. Bicycle lanes contribute only their painted boundaries."""
    try:
        archive = msgspec.json.decode(map_path.read_bytes(), type=_MapArchive)
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(f"{map_path} cannot be read as an Argoverse 2 map: {error}") from None
    lane_by_id = {lane_id: lane for lane_id, lane in archive.lane_segments.items() if lane.lane_type != "BIKE"}
    areas = tuple((close_polyline(_stack_points(area.area_boundary)),) for area in archive.drivable_areas.values())
    return VectorMap(
        lanes=tuple(map(_build_centerline, lane_by_id.values())),
        lane_successors=index_successors({lane_id: lane.successors for lane_id, lane in lane_by_id.items()}),
        lane_boundaries=_collect_painted_boundaries(archive),
        road_boundaries=compute_road_boundaries(areas),
        crosswalks=tuple(
            close_polyline(_stack_points([*crossing.edge1, *crossing.edge2[::-1]]))
            for crossing in archive.pedestrian_crossings.values()
        ),
        drivable_areas=areas,
    )


def _stack_points(points: list[_MapPoint]) -> FloatArray:
    return np.array([(point.x, point.y) for point in points])


def _count_centerline_intervals(length_m: float) -> int:
    av2_spacing_m = length_m / _AV2_CENTERLINE_INTERVAL_COUNT
    return _AV2_CENTERLINE_INTERVAL_COUNT * max(math.ceil(av2_spacing_m / _MAX_CENTERLINE_POINT_SPACING_M), 1)


def _build_centerline(lane: _LaneSegment) -> FloatArray:
    left_boundary, right_boundary = _stack_points(lane.left_lane_boundary), _stack_points(lane.right_lane_boundary)
    return compute_centerline(left_boundary, right_boundary, _count_centerline_intervals)


def _collect_painted_boundaries(archive: _MapArchive) -> tuple[FloatArray, ...]:
    """Return each painted lane boundary of `archive` once, although adjacent lanes both list it."""
    boundary_by_key: dict[bytes, FloatArray] = {}
    for lane in archive.lane_segments.values():
        for points, mark_type in (
            (lane.left_lane_boundary, lane.left_lane_mark_type),
            (lane.right_lane_boundary, lane.right_lane_mark_type),
        ):
            if mark_type not in _UNPAINTED_MARK_TYPES and len(points) > 1:
                boundary = _stack_points(points)
                boundary_by_key.setdefault(min(boundary.tobytes(), boundary[::-1].tobytes()), boundary)
    return tuple(boundary_by_key.values())
