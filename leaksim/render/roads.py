"""The road geometry of a scene: from its map, or else from the area that its vehicles cover."""

from dataclasses import dataclass

import numpy as np
import shapely

from leaksim.geometry import Boxes, compute_corners, frenet_to_cartesian
from leaksim.portable.enums import AgentType
from leaksim.portable.vector_map import VectorMap, compute_arc_lengths, interpolate_columns
from leaksim.render.signals import SceneSignals
from leaksim.scenes import SceneBatch, Source
from leaksim.scenes.batch import Behavior
from leaksim.scenes.map_geometry import merge_drivable_areas
from leaksim.scenes.scenarios.road_map import LANE_WIDTH_M
from leaksim.units import FloatArray, Record

_DASH_LENGTH_M = 3.0
_DASH_PERIOD_M = 9.0
_MAP_MARGIN_M = 200.0
"""The distance around the bounding box of a logged route within which its map is drawn."""
_SIMPLIFY_TOLERANCE_M = 0.03
_STRIPE_WIDTH_M = 0.5
"""The width of a crosswalk's stripes, and of the gaps between them."""


@dataclass(frozen=True, kw_only=True)
class RoadGeometry:
    """The drawn road, in m in the world frame.

    Attributes:
        drivable_area: the paved polygons.
        lane_markings: [K, 2, 2] the two end points of each painted segment. They are dashed in a scenario and solid in
            a log, whatever their real pattern.
        road_boundaries: [K, 2, 2] the segments of the road's edges. If K is 0, `drivable_area` is outlined instead.
        stop_lines: [K, 2, 2] their segments.
        crosswalk_stripes: [K, 4, 2] the corners of each stripe.
        signals: the traffic signals.
        end_pose: [3] the pose on the ego's route at which the known road ends, or None if it does not end.
        center_offset_m: the offset of the road's center to the left of the ego's route.
    """

    drivable_area: shapely.Geometry
    lane_markings: FloatArray
    road_boundaries: FloatArray
    stop_lines: FloatArray
    crosswalk_stripes: FloatArray
    signals: SceneSignals
    end_pose: FloatArray | None
    center_offset_m: float


def build_road_geometry(scene: SceneBatch, source: Source | None) -> RoadGeometry:
    """Build the road of `scene`, a batch of one from `source`, from the part of its map that is near its route."""
    is_simulated = source.is_simulated if source is not None else np.isinf(scene.road_end_stations[0])
    vector_map = scene.maps[0].vector_map if scene.maps[0] else VectorMap()
    routes, end_pose = scene.get_routes(), None
    # A scenario's route is extrapolated along its whole map. The outermost points of a logged route are extensions.
    points = vector_map.lane_bounds.reshape(-1, 2) if is_simulated else routes[0, 1:-1, :2]
    bounds = np.array([points.min(axis=0) - _MAP_MARGIN_M, points.max(axis=0) + _MAP_MARGIN_M])
    vector_map = vector_map.select_region(bounds)
    drivable_area = _build_drivable_area(vector_map, scene, bounds)
    if is_simulated:
        lane_markings = np.concatenate([np.empty((0, 2, 2)), *map(_split_into_dashes, vector_map.lane_boundaries)])
        center_offset_m = _compute_center_offset(drivable_area, routes, scene.agent_params[0, 0])
    else:
        lane_markings, center_offset_m = _split_into_segments(vector_map.lane_boundaries, bounds), 0.0
    if np.isfinite(scene.road_end_stations[0]):
        end_pose = frenet_to_cartesian(routes, scene.road_end_stations)[0]
    lane_segments = _split_into_segments(vector_map.lanes, bounds)
    stripes = [_build_stripes(outline, lane_segments) for outline in vector_map.crosswalks]
    return RoadGeometry(
        drivable_area=drivable_area,
        lane_markings=lane_markings,
        road_boundaries=_split_into_segments(vector_map.road_boundaries, bounds),
        stop_lines=_split_into_segments(vector_map.stop_lines, bounds),
        crosswalk_stripes=np.concatenate([np.empty((0, 4, 2)), *stripes]),
        signals=SceneSignals.from_scene(scene),
        end_pose=end_pose,
        center_offset_m=center_offset_m,
    )


def _build_drivable_area(vector_map: VectorMap, scene: SceneBatch, bounds: FloatArray) -> shapely.Geometry:
    """Return the drivable areas of `vector_map` in `bounds` [2, 2], else its lanes, else the tracks of `scene`."""
    if vector_map.drivable_areas:
        area = shapely.clip_by_rect(merge_drivable_areas(vector_map.drivable_areas), *bounds.flat)
        return _merge_polygons([area], 0.1)
    if vector_map.lanes:
        centerlines = shapely.simplify(_create_line_strings(vector_map.lanes), 0.1)
        return _merge_polygons(list(shapely.buffer(centerlines, LANE_WIDTH_M / 2, quad_segs=2)), 1.5)
    return _infer_drivable_area(scene)


def _create_line_strings(polylines: tuple[FloatArray, ...]) -> list[shapely.LineString]:
    return [shapely.LineString(polyline) for polyline in polylines if len(polyline) > 1]


def _split_into_segments(polylines: tuple[FloatArray, ...], bounds: FloatArray) -> FloatArray:
    """Simplify the parts of `polylines` within `bounds` [2, 2], and return the end points [K, 2, 2] of each segment."""
    lines = shapely.get_parts(
        shapely.clip_by_rect(shapely.MultiLineString(_create_line_strings(polylines)), *bounds.flat)
    )
    points, line_indices = shapely.get_coordinates(shapely.simplify(lines, _SIMPLIFY_TOLERANCE_M), return_index=True)
    return np.stack([points[:-1], points[1:]], axis=1)[line_indices[:-1] == line_indices[1:]]


def _split_into_dashes(polyline: FloatArray) -> FloatArray:
    """Return the end points [K, 2, 2] of evenly spaced dashes along `polyline` [M, 2]."""
    stations = compute_arc_lengths(polyline)
    dash_stations = np.arange(0.0, stations[-1], _DASH_PERIOD_M)[:, None] + (0.0, _DASH_LENGTH_M)
    return interpolate_columns(dash_stations, stations, polyline)


def _compute_center_offset(drivable_area: shapely.Geometry, routes: FloatArray, ego_params: Record) -> float:
    """Return the offset in m, up to one lane, of the middle of `drivable_area` from `routes` at the ego's start."""
    offsets_m = np.linspace(-3 * LANE_WIDTH_M, 3 * LANE_WIDTH_M, 211)[None]
    points = frenet_to_cartesian(routes, np.full_like(offsets_m, ego_params["station"]), offsets_m)
    paved_offsets_m = offsets_m[shapely.contains_xy(drivable_area, points[..., 0], points[..., 1])]
    middle_m = (paved_offsets_m.min(initial=0.0) + paved_offsets_m.max(initial=0.0)) / 2
    return float(np.clip(middle_m, -LANE_WIDTH_M, LANE_WIDTH_M))


def _build_stripes(outline: FloatArray, lane_segments: FloatArray) -> FloatArray:
    """Return the corners [K, 4, 2] of the stripes in a crosswalk's `outline` [M, 2].

    They are normal to its longest edge, with a preference for edges across the nearest of `lane_segments` [L, 2, 2].
    """
    edges = np.diff(outline, axis=0)
    edge_lengths_m = np.hypot(*edges.T)
    if len(outline) < 4 or edge_lengths_m.max() == 0:
        return np.empty((0, 4, 2))
    edge_scores = edge_lengths_m
    if len(lane_segments):
        distances_m = shapely.distance(shapely.linestrings(lane_segments), shapely.Point(outline[:-1].mean(axis=0)))
        dx, dy = np.diff(lane_segments[distances_m.argmin()], axis=0)[0]
        lane_heading = np.arctan2(dy, dx)
        edge_scores = 0.3 * edge_lengths_m + np.abs(edges @ (-np.sin(lane_heading), np.cos(lane_heading)))
    direction = edges[edge_scores.argmax()] / edge_lengths_m[edge_scores.argmax()]
    normal = np.array([-direction[1], direction[0]])
    stations, offsets = outline @ direction, outline @ normal
    stripe_stations = np.arange(stations.min() + _STRIPE_WIDTH_M, stations.max(), 2 * _STRIPE_WIDTH_M)
    axes = stripe_stations[:, None, None] * direction + np.array([[offsets.min()], [offsets.max()]]) * normal
    polygon = shapely.make_valid(shapely.Polygon(outline))
    parts = shapely.get_parts(shapely.intersection(shapely.linestrings(axes), polygon))
    parts = parts[shapely.length(parts) > 0]
    starts, ends = (shapely.get_coordinates(shapely.get_point(parts, index)) for index in (0, -1))
    half_width = _STRIPE_WIDTH_M / 2 * direction
    return np.stack([starts - half_width, ends - half_width, ends + half_width, starts + half_width], axis=1)


def _merge_polygons(polygons: list[shapely.Geometry], closing_radius_m: float) -> shapely.Geometry:
    """Return the morphological closing of the union of `polygons`: gaps up to 2 × `closing_radius_m` are filled."""
    dilated_union = shapely.union_all(polygons).buffer(closing_radius_m, quad_segs=4)
    return dilated_union.buffer(-closing_radius_m, quad_segs=4).simplify(_SIMPLIFY_TOLERANCE_M)


def _infer_drivable_area(scene: SceneBatch) -> shapely.Geometry:
    """Return the area that the logged vehicles occupy at any time, with a margin."""
    polygons, agents = [], scene.agent_params[0]
    for params in agents[(agents["behavior"] != Behavior.PADDING) & (agents["agent_type"] == AgentType.VEHICLE)]:
        path = scene.path_points[0, params["path_start"] + 1 : params["path_stop"] - 1]
        x, y, heading = path[[0, -1], :3].T
        end_boxes = Boxes(x, y, heading, params["length"] + 2.0, params["width"] + 1.4)
        polygons += list(shapely.polygons(compute_corners(end_boxes)))
        if len(path) > 1:
            track = shapely.LineString(path[:, :2]).simplify(0.1)
            polygons.append(track.buffer(0.5 * max(LANE_WIDTH_M, params["width"] + 1.4), quad_segs=4))
    return _merge_polygons(polygons, 2.0)
