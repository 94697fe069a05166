"""Construction of a map's polylines: centrelines, closed outlines and road boundaries."""

from collections.abc import Callable

import numpy as np
lazy import shapely

from leaksim.portable.vector_map import compute_arc_lengths, interpolate_columns
from leaksim.units import FloatArray

_MAX_SLIVER_WIDTH_M = 0.1
"""A narrower hole or island in a union of drivable areas is an artifact of edges that do not coincide exactly."""


def compute_centerline(left: FloatArray, right: FloatArray, count_intervals: Callable[[float], int]) -> FloatArray:
    """Compute the midpoints [K', 2] of a lane's boundaries `left` and `right` [K, 2], at equal fractions of length.

    `count_intervals` returns the number of intervals between midpoints, given the longer boundary's length in m.
    """
    left_stations, right_stations = compute_arc_lengths(left), compute_arc_lengths(right)
    fractions = np.linspace(0.0, 1.0, 1 + count_intervals(max(left_stations[-1], right_stations[-1])))
    return 0.5 * (
        interpolate_columns(fractions * left_stations[-1], left_stations, left)
        + interpolate_columns(fractions * right_stations[-1], right_stations, right)
    )


def close_polyline(points: FloatArray) -> FloatArray:
    """Return `points` [K, 2] with the first point repeated at the end, unless it already is."""
    return points if (points[0] == points[-1]).all() else np.concatenate([points, points[:1]])


def merge_drivable_areas(areas: tuple[tuple[FloatArray, ...], ...]) -> shapely.Geometry:
    """Return the union of `areas`, as in `VectorMap.drivable_areas`. They may overlap and intersect themselves."""
    polygons = [shapely.Polygon(outline, holes) for outline, *holes in areas]
    return shapely.union_all(shapely.make_valid(polygons, method="structure", keep_collapsed=False))


def compute_road_boundaries(areas: tuple[tuple[FloatArray, ...], ...]) -> tuple[FloatArray, ...]:
    """Compute the closed outlines [K, 2] of the union of `areas`, as in `VectorMap.drivable_areas`, and its holes."""
    rings = shapely.get_rings(shapely.get_parts(merge_drivable_areas(areas)))
    is_sliver = 2 * shapely.area(shapely.polygons(rings)) <= _MAX_SLIVER_WIDTH_M * shapely.length(rings)
    return tuple(map(shapely.get_coordinates, rings[~is_sliver]))
