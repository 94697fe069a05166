"""The ego's route in a log: its logged path and the map's lane beyond it, with points at a fixed spacing."""

import math
from typing import NamedTuple

import numpy as np
lazy from scipy.interpolate import CubicSpline

from leaksim.geometry import build_route, cartesian_to_frenet, frenet_to_cartesian, wrap_angle
from leaksim.geometry.routes import ROUTE_STATION
from leaksim.portable.vector_map import VectorMap, compute_arc_lengths, interpolate_columns
from leaksim.scenes.signals import SignalLog
from leaksim.units import FloatArray

MIN_WAYPOINT_SPACING_M = 0.5
"""Minimum distance between route waypoints. It exceeds the position noise of a stationary ego."""
ROUTE_POINT_SPACING_M = 1.0
MAX_LANE_EXTENSION_M = 150.0
"""The length of the map's lane that extends a logged path."""
ROAD_END_TOLERANCE_M = 0.5
MAX_LANE_DISTANCE_M = 2.0
"""The maximum distance from a lane's centreline at which a pose is in that lane."""
MAX_LANE_HEADING_RAD = math.radians(30)
_ROUTE_LENGTH_MULTIPLE_M = 100.0
"""A route's length is rounded up to a multiple of this, so that its point count does not give the logged distance."""
_SPLINE_SPACING_M = 0.25
_LANE_BLEND_LENGTH_M = 15.0
"""The distance over which the ego's last offset from its lane decays to zero."""
_SIGNAL_LANE_LENGTH_M = 25.0
"""The length of a signal's lane that is compared with the route, to distinguish turning from straight lanes."""
_MAX_SHARED_STOP_DISTANCE_M = 5.0
"""Signals whose stop points are this close along the route are alternatives, of which one controls the ego."""


class EgoRoute(NamedTuple):
    """The route [K, 6], the non-decreasing station [R] in m of each logged pose, and the end of the known road in m."""

    route: FloatArray
    stations: FloatArray
    road_end_station: float


def select_waypoint_indices(poses: FloatArray) -> list[int]:
    """Return the indices of `poses` [R, 3] that are at least `MIN_WAYPOINT_SPACING_M` from the previous waypoint.

    Each must also be ahead of the previous waypoint, unless that waypoint's heading is NaN.
    """
    pose_list = poses.tolist()
    waypoint_indices = [0]
    for index, (x, y, _) in enumerate(pose_list):
        previous_x, previous_y, heading_rad = pose_list[waypoint_indices[-1]]
        dx, dy = x - previous_x, y - previous_y
        # `not ... <= 0` is true for NaN, unlike `> 0`.
        if (
            math.hypot(dx, dy) >= MIN_WAYPOINT_SPACING_M
            and not dx * math.cos(heading_rad) + dy * math.sin(heading_rad) <= 0
        ):
            waypoint_indices.append(index)
    return waypoint_indices


def _build_waypoint_route(poses: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the route through the waypoints among `poses` [R, 3], and the non-decreasing station [R] of each pose."""
    waypoint_indices = select_waypoint_indices(poses)
    remaining_distance_m = math.dist(poses[-1, :2], poses[waypoint_indices[-1], :2])
    if (
        remaining_distance_m < MIN_WAYPOINT_SPACING_M
        and len(waypoint_indices) > 1
        and select_waypoint_indices(poses[[waypoint_indices[-2], -1]]) == [0, 1]
    ):
        waypoint_indices[-1] = len(poses) - 1  # so that the route extrapolates along the last logged heading
    route = build_route(poses[waypoint_indices])
    segment_indices = np.searchsorted(waypoint_indices, np.arange(len(poses)), side="right")
    origins = route[segment_indices]
    chords = route[segment_indices + 1] - origins
    lengths_m = chords[:, ROUTE_STATION]
    projections_m = ((poses[:, :2] - origins[:, :2]) * chords[:, :2]).sum(axis=1) / lengths_m
    return route, np.maximum.accumulate(origins[:, ROUTE_STATION] + np.clip(projections_m, 0.0, lengths_m))


def _add_tangent_headings(polyline: FloatArray) -> FloatArray:
    """Return the poses [K', 3] along `polyline` [K, 2], without repeated points. K' is 0 if it has no length."""
    points = polyline[np.diff(compute_arc_lengths(polyline), prepend=-1.0) > 1e-3]
    if len(points) < 2:
        return np.empty((0, 3))
    dx, dy = np.gradient(points, compute_arc_lengths(points), axis=0).T
    return np.c_[points, np.unwrap(np.arctan2(dy, dx))]


def _find_lane(vector_map: VectorMap, pose: FloatArray) -> tuple[int, float, float] | None:
    """Return the index of the lane that contains the world `pose` [3], and the pose's station and offset on it."""
    margins_m = np.maximum(vector_map.lane_bounds[:, 0] - pose[:2], pose[:2] - vector_map.lane_bounds[:, 1])
    candidates = []
    for lane_index in np.flatnonzero((margins_m <= MAX_LANE_DISTANCE_M).all(axis=1)).tolist():
        if not len(lane_poses := _add_tangent_headings(vector_map.lanes[lane_index])):
            continue
        lane = build_route(lane_poses)[None]
        station_m, offset_m = cartesian_to_frenet(lane, pose[None, :2])[0]
        heading_error = abs(wrap_angle(frenet_to_cartesian(lane, np.array([station_m]))[0, 2] - pose[2]))
        is_alongside = -ROAD_END_TOLERANCE_M <= station_m <= lane[0, -2, ROUTE_STATION]
        if is_alongside and abs(offset_m) <= MAX_LANE_DISTANCE_M and heading_error <= MAX_LANE_HEADING_RAD:
            cost = abs(offset_m) / MAX_LANE_DISTANCE_M + heading_error / MAX_LANE_HEADING_RAD
            candidates.append((cost, lane_index, station_m, offset_m))
    return min(candidates)[1:] if candidates else None


def _compute_total_turn(lane: FloatArray) -> float:
    """Compute the magnitude in rad of the heading change along `lane` [K, 2]; infinity if it has no length."""
    poses = _add_tangent_headings(lane)
    return abs(poses[-1, 2] - poses[0, 2]) if len(poses) else math.inf


def _follow_lane(vector_map: VectorMap, pose: FloatArray) -> FloatArray:
    """Return poses [K, 3] that continue from the world `pose` [3] along its lane, and straight on at each fork."""
    if (match := _find_lane(vector_map, pose)) is None:
        return np.empty((0, 3))
    lane_index, initial_station_m, initial_offset_m = match
    lanes = [vector_map.lanes[lane_index]]
    length_m = compute_arc_lengths(lanes[0])[-1] - initial_station_m
    while length_m < MAX_LANE_EXTENSION_M and (successors := vector_map.lane_successors[lane_index]):
        turn_rad, lane_index = min((_compute_total_turn(vector_map.lanes[index]), index) for index in successors)
        if turn_rad == math.inf:
            break
        lanes.append(vector_map.lanes[lane_index])
        length_m += compute_arc_lengths(lanes[-1])[-1]
    distances_m = np.arange(ROUTE_POINT_SPACING_M, min(length_m, MAX_LANE_EXTENSION_M), ROUTE_POINT_SPACING_M)
    centerline = build_route(_add_tangent_headings(np.concatenate(lanes)))
    offsets_m = initial_offset_m * np.maximum(1 - distances_m / _LANE_BLEND_LENGTH_M, 0.0)
    return frenet_to_cartesian(centerline[None], initial_station_m + distances_m[None], offsets_m)[0]


def _smooth_waypoints(waypoint_route: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return dense poses [K, 3] on a cubic spline through `waypoint_route`, and their stations [K] on that route.

    A polyline would have a corner at each logged pose, and so would reveal the logged speed.
    """
    waypoints, stations = waypoint_route[1:-1, :3], waypoint_route[1:-1, ROUTE_STATION]
    if len(waypoints) == 1:
        return waypoints, stations
    dense_stations = np.linspace(0.0, stations[-1], 2 + int(stations[-1] / _SPLINE_SPACING_M))
    return CubicSpline(stations, waypoints, bc_type="natural")(dense_stations), dense_stations


def build_ego_route(poses: FloatArray, vector_map: VectorMap | None) -> EgoRoute:
    """Build the route through the ego's logged world `poses` [R, 3], extended along its lane in `vector_map`.

    Points are `ROUTE_POINT_SPACING_M` apart, so the route holds the logged path and not its timing.
    """
    waypoint_route, waypoint_stations = _build_waypoint_route(poses)
    logged_poses, dense_stations = _smooth_waypoints(waypoint_route)
    lane_poses = _follow_lane(vector_map, logged_poses[-1]) if vector_map else np.empty((0, 3))
    known_poses = np.concatenate([logged_poses, lane_poses])
    known_poses[:, 2] = np.unwrap(known_poses[:, 2])
    known_stations = compute_arc_lengths(known_poses)
    length_m = _ROUTE_LENGTH_MULTIPLE_M * (1 + known_stations[-1] // _ROUTE_LENGTH_MULTIPLE_M)
    uniform_stations = np.arange(0.0, length_m, ROUTE_POINT_SPACING_M)
    route = build_route(frenet_to_cartesian(build_route(known_poses)[None], uniform_stations[None])[0])
    stations = np.interp(waypoint_stations, dense_stations, known_stations[: len(logged_poses)])
    stations += np.maximum(waypoint_stations - dense_stations[-1], 0.0)
    road_end_station = max(known_stations[-1], stations[-1]) + ROAD_END_TOLERANCE_M
    # A chord is shorter than its arc, so the route's stations lag slightly.
    lags_m = uniform_stations - route[1:-1, ROUTE_STATION]
    return EgoRoute(
        route,
        stations - np.interp(stations, uniform_stations, lags_m),
        float(road_end_station - np.interp(road_end_station, uniform_stations, lags_m)),
    )


def locate_signals(signal_log: SignalLog, ego_route: EgoRoute) -> FloatArray:
    """Return `SceneBatch.signals` [S, 4] for `signal_log`.

    A signal controls `ego_route` if its stop point is on the known road, and no other signal at that point has a lane
    that follows the route more closely.
    """
    routes = ego_route.route[None]
    signals, deviations_m = np.full((len(signal_log.lanes), 4), np.inf), np.full(len(signal_log.lanes), np.inf)
    for index, lane in enumerate(signal_log.lanes):
        lane_stations = compute_arc_lengths(lane)
        points = interpolate_columns(
            np.linspace(0.0, min(lane_stations[-1], _SIGNAL_LANE_LENGTH_M), 11), lane_stations, lane
        )
        dx, dy = points[1] - points[0]
        signals[index, :3] = *points[0], math.atan2(dy, dx)
        stations_m, offsets_m = cartesian_to_frenet(routes, points[None])[0].T
        heading_error = wrap_angle(frenet_to_cartesian(routes, stations_m[:1])[0, 2] - signals[index, 2])
        is_in_lane = abs(offsets_m[0]) <= MAX_LANE_DISTANCE_M and abs(heading_error) <= MAX_LANE_HEADING_RAD
        if is_in_lane and stations_m[0] <= ego_route.road_end_station + _MAX_SHARED_STOP_DISTANCE_M:
            signals[index, 3], deviations_m[index] = stations_m[0], np.abs(offsets_m).mean()
    indices = np.flatnonzero(np.isfinite(deviations_m))
    is_alternative = np.abs(signals[indices, None, 3] - signals[indices, 3]) <= _MAX_SHARED_STOP_DISTANCE_M
    has_closer_lane = (is_alternative & (deviations_m[indices] < deviations_m[indices, None])).any(axis=1)
    signals[indices[has_closer_lane], 3] = np.inf
    return signals
