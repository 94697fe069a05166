"""The vector map of a nuScenes location, from its file in the map expansion."""

from collections.abc import Iterable
from functools import lru_cache, partial
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np

from leaksim.errors import InputError
from leaksim.portable.vector_map import LazyMap, VectorMap, index_successors
from leaksim.scenes.map_geometry import close_polyline, compute_road_boundaries
from leaksim.storage import compute_hash
from leaksim.units import FloatArray

_MAP_DIRECTORIES = ("maps/expansion", "maps")
"""Relative to the nuScenes root. Versions 1.0 to 1.2 of the expansion use the second."""
_MAX_LANE_POINT_SPACING_M = 1.0
_TURN_DIRECTION_BY_LETTER = {"L": 1.0, "S": 0.0, "R": -1.0}

type _Token = str | None
"""In singapore-hollandvillage, two drivable areas refer to the polygon token null. Every polygon with that token is
read, whereas the devkit returns the last one for both."""
type _SegmentLength = Annotated[float, msgspec.Meta(ge=-1e-6, le=1e5)]


class _Node(msgspec.Struct, gc=False):
    token: _Token
    x: float
    y: float


class _Line(msgspec.Struct, gc=False):
    """A row of the table `line`, or a hole of a polygon, which has no token."""

    node_tokens: list[_Token]
    token: _Token = None


class _Polygon(msgspec.Struct, gc=False):
    token: _Token
    exterior_node_tokens: list[_Token]
    holes: list[_Line]


class _DrivableArea(msgspec.Struct):
    polygon_tokens: list[_Token]


class _PolygonRecord(msgspec.Struct):
    token: _Token
    polygon_token: _Token


class _LineRecord(msgspec.Struct):
    line_token: _Token


class _DubinsPath(msgspec.Struct, gc=False):
    """Three segments, each a left arc, a straight line or a right arc."""

    start_pose: tuple[float, float, float]
    shape: Literal["LSL", "LSR", "RSL", "RSR", "LRL", "RLR"]
    radius: Annotated[float, msgspec.Meta(gt=0)]
    segment_length: tuple[_SegmentLength, _SegmentLength, _SegmentLength]


class _Connections(msgspec.Struct):
    outgoing: list[_Token]


class _Expansion(msgspec.Struct):
    """The tables that are read. Versions 1.0 and 1.1 do not have those with a default."""

    node: list[_Node]
    line: list[_Line]
    polygon: list[_Polygon]
    drivable_area: list[_DrivableArea]
    lane: list[_PolygonRecord]
    ped_crossing: list[_PolygonRecord]
    stop_line: list[_PolygonRecord]
    road_divider: list[_LineRecord]
    lane_divider: list[_LineRecord]
    lane_connector: list[_PolygonRecord] | None = None
    arcline_path_3: dict[str, list[_DubinsPath]] = {}
    connectivity: dict[str, _Connections] = {}


def open_maps(root: Path, locations: Iterable[str]) -> tuple[dict[str, LazyMap], tuple[str, ...]]:
    """Find the map of each of `locations` under the nuScenes `root`. A map is parsed on first use.

    Returns:
        The maps by location, and a note on those that are missing and on those that have no lanes.
    """
    map_by_location, missing_locations, outdated_locations = {}, [], []
    for location in sorted(locations):
        paths = (root / directory / f"{location}.json" for directory in _MAP_DIRECTORIES)
        if (path := next(filter(Path.is_file, paths), None)) is None:
            missing_locations.append(location)
            continue
        content = _read_content(path)
        identity = compute_hash(content)
        map_by_location[location] = LazyMap(partial(_load_map, path.absolute(), identity), identity)
        if b'"arcline_path_3"' not in content:
            outdated_locations.append(location)
    notes = []
    if missing_locations:
        notes.append(
            f"no map for {', '.join(missing_locations)}: the nuScenes map expansion, a separate download, "
            f"is not in {root / _MAP_DIRECTORIES[0]}"
        )
    if outdated_locations:
        notes.append(
            f"no lane centrelines in the map of {', '.join(outdated_locations)}: they require version 1.2 or later "
            "of the nuScenes map expansion"
        )
    return map_by_location, tuple(notes)


def _read_content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None


@lru_cache(maxsize=8)
def _load_map(path: Path, identity: str) -> VectorMap:
    """Parse `path`, whose content must have the hash `identity`. Unpickled copies of a `LazyMap` share the result."""
    content = _read_content(path)
    if compute_hash(content) != identity:
        raise InputError(f"{path} changed after the log was opened; open the log again")
    try:
        return _build_vector_map(msgspec.json.decode(content, type=_Expansion))
    except msgspec.DecodeError as error:
        raise InputError(f"{path} is truncated or is not a nuScenes map expansion file ({error})") from None
    except KeyError as error:
        raise InputError(
            f"{path} refers to the token {error}, which is not in its node, line or polygon table"
        ) from None


def _build_vector_map(expansion: _Expansion) -> VectorMap:
    """Convert `expansion`, omitting lines with under two nodes and rings with under three."""
    position_by_token = {node.token: (node.x, node.y) for node in expansion.node}
    line_by_token = {line.token: line for line in expansion.line}
    polygons_by_token: dict[_Token, list[_Polygon]] = {}
    for polygon in expansion.polygon:
        polygons_by_token.setdefault(polygon.token, []).append(polygon)

    def stack_nodes(tokens: list[_Token]) -> FloatArray:
        return np.array([position_by_token[token] for token in tokens])

    def build_polygons(tokens: Iterable[_Token]) -> list[tuple[FloatArray, ...]]:
        ring_lists = (
            [polygon.exterior_node_tokens, *(hole.node_tokens for hole in polygon.holes)]
            for token in dict.fromkeys(tokens)
            for polygon in polygons_by_token[token]
            if len(polygon.exterior_node_tokens) > 2
        )
        return [tuple(close_polyline(stack_nodes(ring)) for ring in rings if len(ring) > 2) for rings in ring_lists]

    def build_outlines(records: list[_PolygonRecord]) -> tuple[FloatArray, ...]:
        return tuple(rings[0] for rings in build_polygons(record.polygon_token for record in records))

    paths_by_token = {token: paths for token, paths in expansion.arcline_path_3.items() if paths}
    if expansion.lane_connector is not None:
        listed_tokens = (record.token for record in expansion.lane + expansion.lane_connector)
        paths_by_token = {token: paths_by_token[token] for token in listed_tokens if token in paths_by_token}
    no_connections = _Connections([])
    dividers = [line_by_token[record.line_token] for record in expansion.road_divider + expansion.lane_divider]
    areas = tuple(build_polygons(token for area in expansion.drivable_area for token in area.polygon_tokens))
    return VectorMap(
        lanes=_discretize_lanes(list(paths_by_token.values())),
        lane_successors=index_successors(
            {token: expansion.connectivity.get(token, no_connections).outgoing for token in paths_by_token}
        ),
        lane_boundaries=tuple(stack_nodes(line.node_tokens) for line in dividers if len(line.node_tokens) > 1),
        road_boundaries=compute_road_boundaries(areas),
        crosswalks=build_outlines(expansion.ped_crossing),
        stop_lines=build_outlines(expansion.stop_line),
        drivable_areas=areas,
    )


def _discretize_lanes(lanes: list[list[_DubinsPath]]) -> tuple[FloatArray, ...]:
    """Return the centreline [K, 2] of each of `lanes`, with evenly spaced points on each of its consecutive paths."""
    if not lanes:
        return ()
    paths = [path for lane in lanes for path in lane]
    last_path_indices = np.cumsum([len(lane) for lane in lanes]) - 1
    segment_lengths_m = np.array([path.segment_length for path in paths])
    curvatures = np.array(
        [[_TURN_DIRECTION_BY_LETTER[letter] / path.radius for letter in path.shape] for path in paths]
    )
    path_lengths_m = segment_lengths_m.sum(axis=1)
    interval_counts = np.maximum(np.ceil(path_lengths_m / _MAX_LANE_POINT_SPACING_M), 1).astype(np.int64)
    point_counts = interval_counts.copy()
    point_counts[last_path_indices] += 1  # any other path ends at the first point of the next
    point_stops = point_counts.cumsum()
    path_indices = np.repeat(np.arange(len(paths)), point_counts)
    indices_in_path = np.arange(point_stops[-1]) - (point_stops - point_counts)[path_indices]
    remaining_m = indices_in_path * (path_lengths_m / interval_counts)[path_indices]
    x, y, heading_rad = np.array([path.start_pose for path in paths])[path_indices].T
    for lengths_m, curvature in zip(segment_lengths_m[path_indices].T, curvatures[path_indices].T, strict=True):
        arc_lengths_m = np.minimum(remaining_m, lengths_m)
        half_turns = curvature * arc_lengths_m / 2
        chords_m = arc_lengths_m * np.sinc(half_turns / np.pi)
        x, y = x + chords_m * np.cos(heading_rad + half_turns), y + chords_m * np.sin(heading_rad + half_turns)
        heading_rad, remaining_m = heading_rad + 2 * half_turns, remaining_m - arc_lengths_m
    return tuple(np.split(np.column_stack([x, y]), point_stops[last_path_indices[:-1]]))
