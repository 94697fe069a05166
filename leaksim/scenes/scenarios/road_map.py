"""The `VectorMap` of a scenario. It is derived from the ranges in the file, and never from an episode's samples."""

import itertools
from collections.abc import Sequence

import numpy as np
lazy import shapely

from leaksim.geometry import frenet_to_cartesian
from leaksim.geometry.routes import ROUTE_STATION
from leaksim.portable.enums import AgentType
from leaksim.portable.vector_map import VectorMap, compute_arc_lengths, interpolate_columns
from leaksim.scenes.batch import LANE_AGENT_TYPES, Behavior
from leaksim.scenes.scenarios.compiled import CompiledScenario
from leaksim.units import SIM_DT_S, FloatArray

LANE_WIDTH_M = 3.5
_PARKING_LANE_WIDTH_M = 2.8
_MIN_LANE_SPACING_M = 0.7 * LANE_WIDTH_M
_CROSSWALK_WIDTH_M = 3.0
_MAX_CROSSWALK_LENGTH_M = 50.0
"""A pedestrian's path that stays on the road for longer follows it, and does not cross it."""
_ROAD_EXTENSION_M = 500.0
"""The length of the road beyond the stations that any agent reaches."""
_MAX_ROAD_LENGTH_M = 2e5
_MAX_PAVED_GAP_M = 2.0
"""A narrower gap between two lanes is part of the drivable area."""
_DIVIDER_MARGIN_M = 0.6
"""A lane's edge is not painted within this distance of the road's edge, or further than this inside another lane."""
_JUNCTION_TOLERANCE_M = 0.1
"""Two centrelines with the same direction coincide where they are closer than this."""
_JUNCTION_SAMPLE_SPACING_M = 1.0


def _compute_station_ranges(scenario: CompiledScenario) -> FloatArray:
    """Return bounds [N, 2] in m on the stations of each agent of `scenario`, over all episodes and times."""
    ranges = scenario.value_ranges
    station_ranges = ranges["station"].copy()
    for index, params in enumerate(scenario.generator_params):
        if (anchor_index := params["anchor_index"]) >= 0:
            distances_m = ranges["anchor_gap_m"][index] + ranges["length"][[index, anchor_index]].mean(axis=0)
            station_ranges[index] = station_ranges[anchor_index] + np.sort(params["anchor_direction"] * distances_m)
    max_speeds = np.max([ranges[name][:, 1] for name in ("speed", "desired_speed", "target_speed")], axis=0)
    station_ranges[:, 1] += 1.5 * max_speeds * scenario.tick_count * SIM_DT_S  # speeds vary around their targets
    return station_ranges


def _get_path(scenario: CompiledScenario, agent_index: int) -> FloatArray:
    params = scenario.agent_params[agent_index]
    return scenario.path_points[params["path_start"] : params["path_stop"]]


def _build_offset_line(path: FloatArray, station_range: Sequence[float], offset_m: float) -> shapely.LineString:
    """Return the line `offset_m` to the left of `path` [K, 6], between the two stations in m of `station_range`."""
    stations = np.unique(np.clip(np.r_[station_range, path[:, ROUTE_STATION]], station_range[0], station_range[1]))
    return shapely.LineString(frenet_to_cartesian(path[None], stations[None], offset_m)[0, :, :2])


def _select_lane_offsets(offset_ranges: FloatArray, existing_offsets: list[float]) -> list[float]:
    """Return the offsets in m of the lanes, besides those at `existing_offsets`, that cover `offset_ranges` [K, 2]."""
    offsets_m = list(existing_offsets)
    range_samples = (np.linspace(low, high, 2 + int((high - low) / 0.1)) for low, high in offset_ranges)
    for offset_m in itertools.chain(offset_ranges.mean(axis=1), *range_samples):
        if all(abs(offset_m - other_offset) > _MIN_LANE_SPACING_M for other_offset in offsets_m):
            offsets_m.append(float(offset_m))
    return offsets_m[len(existing_offsets) :]


def _build_centerlines(
    scenario: CompiledScenario, station_range: Sequence[float]
) -> tuple[list[shapely.LineString], list[shapely.LineString]]:
    """Return the centrelines over `station_range` of the lanes in which the vehicles of `scenario` drive, and park."""
    params, offset_ranges = scenario.agent_params, scenario.value_ranges["offset"]
    final_offset_ranges = offset_ranges + scenario.value_ranges["lane_change_shift_m"]
    uses_road = np.isin(params["agent_type"], LANE_AGENT_TYPES)
    lanes, parking_lanes = [], []
    # The ego's path is last, so that a route that moves between two lanes becomes a connector between them.
    for path_start in sorted(set(params["path_start"][uses_road]), key=lambda start: start == params["path_start"][0]):
        is_on_path = uses_road & (params["path_start"] == path_start)
        is_moving = is_on_path & (params["behavior"] != Behavior.PARKED)
        lane_offsets = _select_lane_offsets(np.r_[offset_ranges[is_moving], final_offset_ranges[is_moving]], [])
        lane_offsets = lane_offsets or _select_lane_offsets(offset_ranges[is_on_path], [])
        parking_offsets = _select_lane_offsets(offset_ranges[is_on_path], lane_offsets)
        path = _get_path(scenario, int(is_on_path.argmax()))
        lanes += [_build_offset_line(path, station_range, offset_m) for offset_m in lane_offsets]
        parking_lanes += [_build_offset_line(path, station_range, offset_m) for offset_m in parking_offsets]
    return lanes, parking_lanes


def _remove_shared_sections(
    line: shapely.LineString, other_lines: list[shapely.LineString]
) -> list[shapely.LineString]:
    """Return the sections of `line` that do not coincide with one of `other_lines`."""
    coordinates = shapely.get_coordinates(line.segmentize(_JUNCTION_SAMPLE_SPACING_M))
    points, segment_lengths_m = shapely.points(coordinates), np.diff(compute_arc_lengths(coordinates))
    is_shared = np.zeros(len(segment_lengths_m), dtype=bool)
    for other_line in other_lines:
        if line.dwithin(other_line, _JUNCTION_TOLERANCE_M):
            is_near = shapely.dwithin(other_line, points, _JUNCTION_TOLERANCE_M)
            is_aligned = np.diff(shapely.line_locate_point(other_line, points)) > 0.99 * segment_lengths_m
            is_shared |= is_near[:-1] & is_near[1:] & is_aligned
    section_bounds = np.flatnonzero(np.diff(np.r_[True, is_shared, True])).reshape(-1, 2)
    return [shapely.LineString(coordinates[start : stop + 1]).simplify(1e-3) for start, stop in section_bounds]


def _build_lane_graph(centerlines: list[shapely.LineString]) -> tuple[list[FloatArray], list[tuple[int, ...]]]:
    """Split `centerlines` where they merge or diverge. Return the lanes, each [K, 2], and their successors."""
    sections: list[shapely.LineString] = []
    for centerline in centerlines:
        sections += _remove_shared_sections(centerline, sections)
    endpoints = np.concatenate([shapely.get_point(sections, index) for index in (0, -1)])
    lanes = []
    for section in sections:
        coordinates = shapely.get_coordinates(section)
        stations = compute_arc_lengths(coordinates)
        junctions = endpoints[shapely.dwithin(section, endpoints, _JUNCTION_TOLERANCE_M)]
        for start, stop in itertools.pairwise(np.unique(shapely.line_locate_point(section, junctions))):
            if stop - start > _JUNCTION_TOLERANCE_M:
                lane_stations = np.r_[start, stations[(stations > start + 1e-6) & (stations < stop - 1e-6)], stop]
                lanes.append(interpolate_columns(lane_stations, stations, coordinates))
    starts, directions = np.array([(lane[0], lane[1] - lane[0]) for lane in lanes]).swapaxes(0, 1)
    successors = []
    for lane in lanes:
        is_adjoining = np.hypot(*(starts - lane[-1]).T) <= 2 * _JUNCTION_TOLERANCE_M
        successors.append(tuple(np.flatnonzero(is_adjoining & (directions @ (lane[-1] - lane[-2]) > 0)).tolist()))
    return lanes, successors


def _build_lane_boundaries(lane_areas: list[shapely.Polygon], drivable_area: shapely.Geometry) -> list[FloatArray]:
    """Return the edges of `lane_areas` that are not duplicates, in a junction or at the edge of `drivable_area`."""
    lane_interiors = shapely.union_all(shapely.buffer(lane_areas, -_DIVIDER_MARGIN_M))
    paintable_area = drivable_area.buffer(-_DIVIDER_MARGIN_M).difference(lane_interiors)
    boundaries = []
    for lane_area in lane_areas:
        edges = shapely.get_parts(shapely.line_merge(lane_area.boundary.intersection(paintable_area)))
        boundaries += [shapely.get_coordinates(edge) for edge in edges if edge.length > LANE_WIDTH_M]
        paintable_area = paintable_area.difference(lane_area.buffer(_DIVIDER_MARGIN_M))
    return boundaries


def _build_crosswalks(
    scenario: CompiledScenario, centerlines: list[shapely.LineString], drivable_area: shapely.Geometry
) -> list[FloatArray]:
    """Return the outlines where a pedestrian of `scenario` can cross one of `centerlines`, within `drivable_area`."""
    params = scenario.agent_params
    is_walking = (params["agent_type"] == AgentType.PEDESTRIAN) & (params["behavior"] != Behavior.PARKED)
    station_ranges, strips = _compute_station_ranges(scenario), []
    for index in np.flatnonzero(is_walking).tolist():
        low, high = station_ranges[index]
        path, offset_m = _get_path(scenario, index), scenario.value_ranges["offset"][index].mean()
        reachable_line = _build_offset_line(path, (low, high + SIM_DT_S), offset_m)
        line = _build_offset_line(path, (low - _MAX_CROSSWALK_LENGTH_M, high + _MAX_CROSSWALK_LENGTH_M), offset_m)
        strips += [
            part.buffer(_CROSSWALK_WIDTH_M / 2, cap_style="flat")
            for part in shapely.get_parts(line.intersection(drivable_area))
            if part.length <= _MAX_CROSSWALK_LENGTH_M
            and part.dwithin(reachable_line, _JUNCTION_TOLERANCE_M)
            and shapely.crosses(part, centerlines).any()
        ]
    outlines = shapely.get_exterior_ring(shapely.get_parts(shapely.union_all(strips).simplify(0.03)))
    return [shapely.get_coordinates(outline) for outline in outlines]


def _build_stop_lines(scenario: CompiledScenario) -> list[FloatArray]:
    """Return a line [2, 2] across the lane at the furthest front bumper position of each `stop_at` in `scenario`."""
    ranges, stop_lines = scenario.value_ranges, {}
    has_stop = (ranges["stop_until_s"][:, 1] > 0) & (scenario.agent_params["agent_type"] != AgentType.PEDESTRIAN)
    for index in np.flatnonzero(has_stop).tolist():
        stations = np.full((1, 2), ranges["stop_station_m"][index, 1] + ranges["length"][index, 1] / 2)
        offsets_m = ranges["offset"][index].mean() + np.array([[-0.5, 0.5]]) * LANE_WIDTH_M
        line = frenet_to_cartesian(_get_path(scenario, index)[None], stations, offsets_m)[0, :, :2]
        stop_lines[line.tobytes()] = line
    return list(stop_lines.values())


def build_road_map(scenario: CompiledScenario) -> VectorMap:
    """Build the map of `scenario`, with a lane at each offset at which a vehicle or cyclist can drive."""
    station_ranges = _compute_station_ranges(scenario)
    min_station = station_ranges.min() - _ROAD_EXTENSION_M
    max_station = min(station_ranges.max() + _ROAD_EXTENSION_M, min_station + _MAX_ROAD_LENGTH_M)
    centerlines, parking_centerlines = _build_centerlines(scenario, (float(min_station), float(max_station)))
    lane_areas = [line.buffer(LANE_WIDTH_M / 2, quad_segs=2, cap_style="flat") for line in centerlines]
    parking_areas = [
        line.buffer(_PARKING_LANE_WIDTH_M / 2, quad_segs=2, cap_style="flat") for line in parking_centerlines
    ]
    dilated_area = shapely.union_all(lane_areas + parking_areas).buffer(_MAX_PAVED_GAP_M / 2, quad_segs=4)
    drivable_area = dilated_area.buffer(-_MAX_PAVED_GAP_M / 2, quad_segs=4).simplify(0.03)
    polygons = tuple(
        tuple(map(shapely.get_coordinates, shapely.get_rings(polygon))) for polygon in shapely.get_parts(drivable_area)
    )
    lanes, successors = _build_lane_graph(centerlines)
    return VectorMap(
        lanes=tuple(lanes),
        lane_successors=tuple(successors),
        lane_boundaries=tuple(_build_lane_boundaries(lane_areas, drivable_area)),
        road_boundaries=tuple(itertools.chain.from_iterable(polygons)),
        crosswalks=tuple(_build_crosswalks(scenario, centerlines, drivable_area)),
        stop_lines=tuple(_build_stop_lines(scenario)),
        drivable_areas=polygons,
    )
