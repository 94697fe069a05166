"""The vector map in a Lanelet2 OSM file of the INTERACTION data set."""

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
lazy import shapely

from leaksim.errors import InputError
from leaksim.portable.vector_map import LazyMap, VectorMap
from leaksim.scenes.map_geometry import compute_centerline
from leaksim.storage import compute_hash
from leaksim.units import FloatArray

_WGS84_SEMI_MAJOR_AXIS_M, _WGS84_FLATTENING = 6_378_137.0, 1 / 298.257223563
_UTM_SCALE = 0.9996
_CENTRAL_MERIDIAN_DEG = 3.0
"""That of UTM zone 31, which contains the maps' origin at latitude 0 and longitude 0."""
_CENTERLINE_SPACING_M = 1.0
_MAX_CROSSWALK_WIDTH_M = 8.0
_MAX_CROSSWALK_EDGE_ANGLE_RAD = math.radians(30)
_MIN_CROSSWALK_EDGE_OVERLAP = 0.25
"""The fraction of the shorter of two edges that must lie alongside the other."""
_MIN_HOLE_AREA_M2 = 0.5
"""A smaller hole in the drivable area is a sliver between adjacent lanelets."""

type _NodeIds = list[str]


def open_lanelet_map(map_path: Path) -> LazyMap:
    """Return the map in the OSM file `map_path`, which is parsed on first use."""
    return LazyMap(partial(read_lanelet_map, map_path), compute_hash(map_path.read_bytes()))


def read_lanelet_map(map_path: Path) -> VectorMap:
    """Read the OSM file `map_path` in the frame of the data set's tracks."""
    try:
        return _build_map(ElementTree.parse(map_path).getroot())
    except KeyError as error:
        raise InputError(f"{map_path} cannot be read as a Lanelet2 map: it lacks the element or key {error}") from None
    except (OSError, ElementTree.ParseError, ValueError) as error:
        raise InputError(f"{map_path} cannot be read as a Lanelet2 map: {error}") from None


def project_to_utm(coordinates_deg: FloatArray) -> FloatArray:
    """Return the UTM zone 31 positions [K, 2] in m, relative to that of (0, 0), of latitudes and longitudes [K, 2].

    It uses Krüger's series to the third order, which is accurate to 1 mm.
    """
    latitude, longitude = np.radians(np.r_[np.zeros((1, 2)), coordinates_deg] - (0.0, _CENTRAL_MERIDIAN_DEG)).T
    n = _WGS84_FLATTENING / (2 - _WGS84_FLATTENING)
    eccentricity = 2 * math.sqrt(n) / (1 + n)
    tangent = np.sinh(np.arctanh(np.sin(latitude)) - eccentricity * np.arctanh(eccentricity * np.sin(latitude)))
    # The real part is the northing and the imaginary part the easting, on the conformal sphere.
    angles = np.arctan2(tangent, np.cos(longitude)) + 1j * np.arctanh(np.sin(longitude) / np.hypot(1.0, tangent))
    coefficients = n / 2 - 2 * n**2 / 3 + 5 * n**3 / 16, 13 * n**2 / 48 - 3 * n**3 / 5, 61 * n**3 / 240
    angles = angles + sum(coefficient * np.sin(2 * order * angles) for order, coefficient in enumerate(coefficients, 1))
    points = _UTM_SCALE * _WGS84_SEMI_MAJOR_AXIS_M / (1 + n) * (1 + n**2 / 4) * (angles[1:] - angles[0])
    return np.c_[points.imag, points.real]


def _build_map(root: ElementTree.Element) -> VectorMap:
    def find_elements(tag: str) -> list[ElementTree.Element]:
        return [element for element in root.findall(tag) if element.get("action") != "delete"]

    def read_tags(element: ElementTree.Element) -> dict[str, str]:
        return {tag.attrib["k"]: tag.attrib["v"] for tag in element.findall("tag")}

    def get_points(node_ids: _NodeIds) -> FloatArray:
        return np.array([positions[node_id] for node_id in node_ids])

    def get_lines(*way_types: str) -> tuple[FloatArray, ...]:
        return tuple(get_points(node_ids) for way_type in way_types for node_ids in ways_by_type[way_type])

    nodes = find_elements("node")
    coordinates_deg = np.array([(float(node.attrib["lat"]), float(node.attrib["lon"])) for node in nodes])
    node_ids = [node.attrib["id"] for node in nodes]
    positions = dict(zip(node_ids, project_to_utm(coordinates_deg.reshape(-1, 2)), strict=True))
    ways: dict[str, _NodeIds] = {}
    ways_by_type: defaultdict[str, list[_NodeIds]] = defaultdict(list)
    for way in find_elements("way"):
        if len(node_ids := [reference.attrib["ref"] for reference in way.findall("nd")]) >= 2:
            ways[way.attrib["id"]] = node_ids
            ways_by_type[read_tags(way).get("type", "")].append(node_ids)

    lanelets: list[tuple[_NodeIds, _NodeIds]] = []
    for relation in find_elements("relation"):
        tags = read_tags(relation)
        if tags.get("type") == "lanelet" and tags.get("subtype", "road") in ("road", "highway"):
            way_ids = {member.get("role"): member.attrib["ref"] for member in relation.findall("member")}
            left_bound, right_bound = ways[way_ids["left"]], ways[way_ids["right"]]
            left_step, right_step = _orient_bounds(get_points(left_bound), get_points(right_bound))
            lanelets.append((left_bound[::left_step], right_bound[::right_step]))
            if tags.get("one_way") in ("no", "false"):
                lanelets.append((right_bound[::-right_step], left_bound[::-left_step]))
    indices_by_start = defaultdict(list)
    for index, (left_bound, right_bound) in enumerate(lanelets):
        indices_by_start[left_bound[0], right_bound[0]].append(index)
    return VectorMap(
        lanes=tuple(
            compute_centerline(get_points(left_bound), get_points(right_bound), _count_centerline_intervals)
            for left_bound, right_bound in lanelets
        ),
        lane_successors=tuple(
            tuple(indices_by_start[left_bound[-1], right_bound[-1]]) for left_bound, right_bound in lanelets
        ),
        lane_boundaries=get_lines("line_thin", "line_thick"),
        road_boundaries=get_lines("curbstone", "road_border", "guard_rail"),
        crosswalks=_outline_crosswalks(get_lines("pedestrian_marking")),
        stop_lines=get_lines("stop_line"),
        drivable_areas=_unite_polygons(
            shapely.Polygon(get_points(left_bound + right_bound[::-1])) for left_bound, right_bound in lanelets
        ),
    )


def _orient_bounds(left_bound: FloatArray, right_bound: FloatArray) -> tuple[int, int]:
    """Return the step, 1 or -1, that orders each of a lanelet's bounds [K, 2] in the direction of travel.

    Lanelets share their bounds, whose stored order is therefore arbitrary. Only the roles define the direction.
    """
    parallel_m = math.dist(left_bound[0], right_bound[0]) + math.dist(left_bound[-1], right_bound[-1])
    right_step = (
        1 if parallel_m <= math.dist(left_bound[0], right_bound[-1]) + math.dist(left_bound[-1], right_bound[0]) else -1
    )
    x, y = (np.r_[left_bound, right_bound[::-right_step]] - left_bound[0]).T
    is_clockwise = np.dot(x, np.roll(y, -1)) < np.dot(y, np.roll(x, -1))
    return (1, right_step) if is_clockwise else (-1, -right_step)


def _count_centerline_intervals(length_m: float) -> int:
    return 1 + int(length_m / _CENTERLINE_SPACING_M)


def _outline_crosswalks(markings: tuple[FloatArray, ...]) -> tuple[FloatArray, ...]:
    """Return the closed outlines of the areas between parallel `markings`, which are the edges of crosswalks."""
    hulls = []
    for pair in combinations(markings, 2):
        (shorter_m, shorter), (longer_m, longer) = sorted(
            ((math.dist(line[0], line[-1]), line) for line in pair), key=lambda length_and_line: length_and_line[0]
        )
        if shorter_m == 0 or shapely.distance(*map(shapely.LineString, pair)) > _MAX_CROSSWALK_WIDTH_M:
            continue
        start_m, end_m = np.sort((shorter[[0, -1]] - longer[0]) @ (longer[-1] - longer[0]) / longer_m)
        is_parallel = end_m - start_m >= shorter_m * math.cos(_MAX_CROSSWALK_EDGE_ANGLE_RAD)
        if is_parallel and min(end_m, longer_m) - max(start_m, 0.0) >= _MIN_CROSSWALK_EDGE_OVERLAP * shorter_m:
            hulls.append(shapely.MultiPoint(np.concatenate(pair)).convex_hull)
    return tuple(rings[0] for rings in _unite_polygons(hulls))


def _unite_polygons(polygons: Iterable[shapely.Geometry]) -> tuple[tuple[FloatArray, ...], ...]:
    """Return the union of `polygons` in the format of `VectorMap.drivable_areas`."""
    union = shapely.union_all([shapely.make_valid(polygon) for polygon in polygons])
    return tuple(
        (
            np.array(part.exterior.coords),
            *(np.array(hole.coords) for hole in part.interiors if shapely.Polygon(hole).area >= _MIN_HOLE_AREA_M2),
        )
        for part in shapely.get_parts(union)
        if isinstance(part, shapely.Polygon)
    )
