"""Routes and their Frenet coordinates.

A route is a polyline with a heading at each point, extrapolated in a straight line beyond both ends. It is stored as
an array [K, 6] with the columns below, K >= 3. The Frenet coordinates are *station*, the arc length in m, and *offset*,
the lateral distance in m, positive to the left. Within a segment, position and heading are linear in station.
"""

import math

import numpy as np

from leaksim.geometry.frames import rotate_to_frame
from leaksim.jit import kernel, outlined_kernel
from leaksim.units import FloatArray

ROUTE_X, ROUTE_Y, ROUTE_HEADING, ROUTE_STATION, ROUTE_COS, ROUTE_SIN = range(6)
"""Column indices of a route. `ROUTE_COS` and `ROUTE_SIN` are those of the heading."""
_MIN_SEGMENT_LENGTH_M = 1e-6
_STATION_PENALTY = 0.03
"""The cost of 1 m along the route from the reference station, in m of distance. It selects one pass of a route that
covers a road twice, and is too small to select the opposite lane of a U-turn that is under 100 m ahead."""
_MAX_PROJECTION_ITERATIONS = 40
_PROJECTION_TOLERANCE_M = 1e-12


def build_route(poses: FloatArray) -> FloatArray:
    """Build the route [K + 2, 6] through the world `poses` [K, 3], with station 0 at the first pose.

    One point is added 1 m beyond each end, along the heading there, so `poses[k]` is point k + 1 of the route.
    Poses may coincide, as those of a stationary vehicle do: stations still increase strictly.
    """
    heading = np.unwrap(poses[:, 2]) if np.ptp(poses[:, 2]) >= np.pi else poses[:, 2]  # np.unwrap is slow
    route = np.empty((len(poses) + 2, 6))
    route[1:-1, ROUTE_HEADING] = heading
    route[0, ROUTE_HEADING], route[-1, ROUTE_HEADING] = heading[0], heading[-1]
    route[:, ROUTE_COS], route[:, ROUTE_SIN] = np.cos(route[:, ROUTE_HEADING]), np.sin(route[:, ROUTE_HEADING])
    route[1:-1, :2] = poses[:, :2]
    route[0, :2] = route[1, :2] - route[1, ROUTE_COS:]
    route[-1, :2] = route[-2, :2] + route[-2, ROUTE_COS:]
    segment_lengths = np.maximum(np.hypot(*np.diff(poses[:, :2], axis=0).T), _MIN_SEGMENT_LENGTH_M)
    route[:2, ROUTE_STATION] = -1.0, 0.0
    route[2:-1, ROUTE_STATION] = segment_lengths.cumsum()
    route[-1, ROUTE_STATION] = route[-2, ROUTE_STATION] + 1.0
    return route


def stack_routes(routes: list[FloatArray]) -> FloatArray:
    """Stack `routes` into one array [B, K, 6], padding shorter ones with points extrapolated 1 m apart."""
    if len({len(route) for route in routes}) == 1:
        return np.array(routes)
    stacked_routes = np.empty((len(routes), max(len(route) for route in routes), 6))
    for padded_route, route in zip(stacked_routes, routes, strict=True):
        padded_route[: len(route)] = route
        padding = padded_route[len(route) :]
        distances = np.arange(1.0, len(padding) + 1)
        padding[:] = route[-1]
        padding[:, :2] += distances[:, None] * route[-1, ROUTE_COS:]
        padding[:, ROUTE_STATION] += distances
    return stacked_routes


@kernel
def find_segment(route: FloatArray, station: float, initial_segment: int) -> int:
    """Return the index of the segment of `route` that contains `station`, by linear search from `initial_segment`."""
    segment = initial_segment
    while segment < len(route) - 2 and route[segment + 1, ROUTE_STATION] <= station:
        segment += 1
    while segment > 0 and route[segment, ROUTE_STATION] > station:
        segment -= 1
    return segment


@kernel
def interpolate_pose(
    route: FloatArray, segment: int, station: float, offset: float
) -> tuple[float, float, float, float, float]:
    """Return the world x, y, heading, and the heading's cosine and sine, at `station` and `offset` on `route`.

    `segment` is the index of the segment that contains `station`.
    """
    distance = station - route[segment, ROUTE_STATION]
    heading, cos, sin = route[segment, ROUTE_HEADING], route[segment, ROUTE_COS], route[segment, ROUTE_SIN]
    if segment == 0 or segment == len(route) - 2:
        # Extrapolate along the heading: far beyond an end, a difference of two points is too imprecise a direction.
        x, y = route[segment, ROUTE_X] + distance * cos, route[segment, ROUTE_Y] + distance * sin
    else:
        fraction = distance / (route[segment + 1, ROUTE_STATION] - route[segment, ROUTE_STATION])
        x = route[segment, ROUTE_X] + fraction * (route[segment + 1, ROUTE_X] - route[segment, ROUTE_X])
        y = route[segment, ROUTE_Y] + fraction * (route[segment + 1, ROUTE_Y] - route[segment, ROUTE_Y])
        if route[segment + 1, ROUTE_HEADING] != heading:
            heading += fraction * (route[segment + 1, ROUTE_HEADING] - heading)
            cos, sin = math.cos(heading), math.sin(heading)
    return x - sin * offset, y + cos * offset, heading, cos, sin


@kernel
def _project_onto_segment(route: FloatArray, segment: int, x: float, y: float) -> tuple[float, float, int]:
    """Return the squared distance from (`x`, `y`) to `segment`, the station of its nearest point, and `segment`."""
    length = route[segment + 1, ROUTE_STATION] - route[segment, ROUTE_STATION]
    dx, dy = x - route[segment, ROUTE_X], y - route[segment, ROUTE_Y]
    if segment == 0 or segment == len(route) - 2:
        tangent_x, tangent_y = route[segment, ROUTE_COS], route[segment, ROUTE_SIN]
        distance = dx * tangent_x + dy * tangent_y
        distance = min(distance, length) if segment == 0 else max(distance, 0.0)
    else:
        tangent_x = (route[segment + 1, ROUTE_X] - route[segment, ROUTE_X]) / length
        tangent_y = (route[segment + 1, ROUTE_Y] - route[segment, ROUTE_Y]) / length
        distance = min(max(dx * tangent_x + dy * tangent_y, 0.0), length)
    squared_distance = (dx - distance * tangent_x) ** 2 + (dy - distance * tangent_y) ** 2
    return squared_distance, route[segment, ROUTE_STATION] + distance, segment


@outlined_kernel
def _search_segments(
    route: FloatArray, x: float, y: float, reference_station: float, station_penalty: float
) -> tuple[float, float, int]:
    """Return the `_project_onto_segment` with the least distance plus `station_penalty` per m of station difference."""
    last_segment = len(route) - 2
    nearest, min_cost = (np.inf, reference_station, 0), np.inf
    for segment in (last_segment, 0):  # these are unbounded, so no distance bound excludes them
        candidate = _project_onto_segment(route, segment, x, y)
        cost = math.sqrt(candidate[0]) + station_penalty * abs(candidate[1] - reference_station)
        if cost < min_cost:
            nearest, min_cost = candidate, cost
    reference_segment = int(np.searchsorted(route[:, ROUTE_STATION], reference_station)) - 1
    for direction in (1, -1):
        segment = min(max(reference_segment, 1), last_segment - 1)
        while 0 < segment < last_segment:
            candidate = _project_onto_segment(route, segment, x, y)
            penalty = station_penalty * abs(candidate[1] - reference_station)
            cost = math.sqrt(candidate[0]) + penalty
            if cost < min_cost:
                nearest, min_cost = candidate, cost
            if penalty > min_cost:
                break
            # The distance falls by at most 1 m per m of station, so the next `cost - min_cost` m cannot be nearer.
            next_station = route[segment + (direction > 0), ROUTE_STATION] + direction * (cost - min_cost)
            segment += direction
            while 0 < segment < last_segment and (
                direction * (route[segment + (direction > 0), ROUTE_STATION] - next_station) < 0.0
            ):
                segment += direction
    for direction in (1, -1):  # descend to the local minimum of the distance, which the penalty displaces
        while 0 <= nearest[2] + direction <= last_segment:
            candidate = _project_onto_segment(route, nearest[2] + direction, x, y)
            if not candidate[0] < nearest[0]:
                break
            nearest = candidate
    return nearest


@kernel
def project_point(route: FloatArray, x: float, y: float, reference_station: float) -> tuple[float, float, float, float]:
    """Project the world point (`x`, `y`) onto `route`.

    Where the route passes the point more than once, the pass nearest to `reference_station` (m) is used. If that is
    NaN, the nearest point of the whole route is used.

    Returns:
        The station and offset in m, and the cosine and sine of the route's heading there.
    """
    if len(route) == 3:  # a straight line
        cos, sin = route[1, ROUTE_COS], route[1, ROUTE_SIN]
        distance, offset = rotate_to_frame(x - route[1, ROUTE_X], y - route[1, ROUTE_Y], cos, sin)
        return route[1, ROUTE_STATION] + distance, offset, cos, sin
    has_reference = not math.isnan(reference_station)
    squared_distance, station, segment = _search_segments(
        route, x, y, reference_station if has_reference else 0.0, _STATION_PENALTY if has_reference else 0.0
    )
    route_x, route_y, _, cos, sin = interpolate_pose(route, segment, station, 0.0)
    _, lateral = rotate_to_frame(x - route_x, y - route_y, cos, sin)
    return station, math.copysign(math.sqrt(squared_distance), lateral), cos, sin


@kernel
def refine_projection(route: FloatArray, x: float, y: float, station: float) -> tuple[float, float]:
    """Return the station and offset on `route` that `interpolate_pose` maps to the world point (`x`, `y`).

    The fixed-point iteration starts at `station`, which must be near the solution.
    """
    segment, offset = 0, 0.0
    for _iteration in range(_MAX_PROJECTION_ITERATIONS):
        segment = find_segment(route, station, segment)
        route_x, route_y, _, cos, sin = interpolate_pose(route, segment, station, 0.0)
        station_error, offset = rotate_to_frame(x - route_x, y - route_y, cos, sin)
        station += station_error
        if abs(station_error) < _PROJECTION_TOLERANCE_M:
            break
    return station, offset


@kernel
def _write_world_poses(routes: FloatArray, stations: FloatArray, offsets: FloatArray, poses: FloatArray) -> None:
    for route_index in range(len(routes)):
        segment = 0
        for point_index in range(stations.shape[1]):
            segment = find_segment(routes[route_index], stations[route_index, point_index], segment)
            x, y, heading, _, _ = interpolate_pose(
                routes[route_index], segment, stations[route_index, point_index], offsets[route_index, point_index]
            )
            (
                poses[route_index, point_index, 0],
                poses[route_index, point_index, 1],
                poses[route_index, point_index, 2],
            ) = x, y, heading


@kernel
def _write_point_projections(
    routes: FloatArray, reference_stations: FloatArray, points: FloatArray, frenet: FloatArray
) -> None:
    for route_index in range(len(routes)):
        for point_index in range(points.shape[1]):
            x, y = points[route_index, point_index, 0], points[route_index, point_index, 1]
            station, offset, _, _ = project_point(routes[route_index], x, y, reference_stations[route_index])
            frenet[route_index, point_index, 0], frenet[route_index, point_index, 1] = station, offset


@kernel
def _write_trajectory_projections(
    routes: FloatArray, initial_stations: FloatArray, trajectories: FloatArray, frenet: FloatArray
) -> None:
    for route_index in range(len(routes)):
        for trajectory_index in range(trajectories.shape[1]):
            station = initial_stations[route_index]
            for step in range(trajectories.shape[2]):
                x, y = (
                    trajectories[route_index, trajectory_index, step, 0],
                    trajectories[route_index, trajectory_index, step, 1],
                )
                station, offset = refine_projection(routes[route_index], x, y, station)
                frenet[route_index, trajectory_index, step, 0], frenet[route_index, trajectory_index, step, 1] = (
                    station,
                    offset,
                )


def _flatten_middle_axes(values: FloatArray, *trailing_shape: int) -> FloatArray:
    """Copy `values` [B, ..., *trailing_shape] into a C-contiguous float64 array [B, M, *trailing_shape]."""
    return np.array(values, dtype=np.float64, order="C").reshape(len(values), -1, *trailing_shape)


def frenet_to_cartesian(routes: FloatArray, stations: FloatArray, offsets: FloatArray | float = 0.0) -> FloatArray:
    """Return the world poses [B, ..., 3] at `stations` [B, ...] and `offsets`, in m, on `routes` [B, K, 6]."""
    flat_stations = _flatten_middle_axes(stations)
    flat_offsets = _flatten_middle_axes(np.broadcast_to(offsets, stations.shape))
    poses = np.empty((*flat_stations.shape, 3))
    _write_world_poses(routes, flat_stations, flat_offsets, poses)
    return poses.reshape(*stations.shape, 3)


def cartesian_to_frenet(
    routes: FloatArray, points: FloatArray, reference_stations: FloatArray | float = np.nan
) -> FloatArray:
    """Return the station and offset [B, ..., 2] in m of world `points` [B, ..., 2] on `routes` [B, K, 6].

    Each point is projected onto the nearest point of its route. Where a route covers a road twice, the pass nearest to
    its `reference_stations` [B], in m, is used.
    """
    flat_points = _flatten_middle_axes(points, 2)
    frenet = np.empty_like(flat_points)
    _write_point_projections(routes, np.full(len(routes), reference_stations, np.float64), flat_points, frenet)
    return frenet.reshape(points.shape)


def project_trajectories(routes: FloatArray, initial_stations: FloatArray, trajectories: FloatArray) -> FloatArray:
    """Return the station and offset [B, P, T, 2] in m of `trajectories`: the inverse of `frenet_to_cartesian`.

    Each projection starts from the previous one, so a self-intersecting route is not ambiguous.

    Args:
        routes: [B, K, 6].
        initial_stations: the station [B] in m at which the trajectories start.
        trajectories: world positions [B, P, T, 2] in m.
    """
    frenet = np.empty(trajectories.shape)
    trajectories = np.ascontiguousarray(trajectories, dtype=np.float64)
    _write_trajectory_projections(routes, initial_stations, trajectories, frenet)
    return frenet
