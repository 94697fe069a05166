"""Rasterization of a vector map, for models that take an image of the road."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from leaksim.errors import InputError
from leaksim.portable.enums import MapElementType
from leaksim.portable.vector_map import VectorMap, compute_arc_lengths, interpolate_columns
from leaksim.units import BoolArray, FloatArray

DRIVABLE_AREA_CHANNEL = len(MapElementType)
MAX_RASTER_SIZE_PX = 8192


def _fill_polygon(rings: Sequence[FloatArray], image: BoolArray) -> None:
    """Set the pixels of `image` [X, Y] whose centres are inside `rings`, an outline and its holes in pixels."""
    starts, ends = (np.concatenate([np.roll(ring, shift, axis=0) for ring in rings]) - 0.5 for shift in (0, 1))
    x_ranges = np.ceil(np.sort([starts[:, 0], ends[:, 0]], axis=0)).clip(0, len(image)).astype(np.int64)
    edges = np.repeat(np.arange(len(starts)), crossing_counts := x_ranges[1] - x_ranges[0])
    x = np.arange(len(edges)) + (x_ranges[1] - crossing_counts.cumsum())[edges]
    (start_x, start_y), (end_x, end_y) = starts[edges].T, ends[edges].T
    y = np.ceil(start_y + (x - start_x) * (end_y - start_y) / (end_x - start_x)).clip(0, image.shape[1])
    crossings = np.zeros((len(image), image.shape[1] + 1), bool)
    np.logical_xor.at(crossings, (x, y.astype(np.int64)), True)
    image |= np.logical_xor.accumulate(crossings, axis=1)[:, :-1]


def rasterize_map(vector_map: VectorMap | None, corner: FloatArray, size_px: int, pixels_per_m: float) -> BoolArray:
    """Draw a square of `vector_map`, aligned with the world's axes. The image is empty if there is no map.

    Args:
        vector_map: `history.maps[i].vector_map`, or None.
        corner: [2] the minimum world x and y in m.
        size_px: the width and height of the image.
        pixels_per_m: its resolution.

    Returns:
        Booleans [6, x, y] with lines one pixel wide for each `MapElementType`, and then the filled drivable areas.
    """
    if not (1 <= size_px <= MAX_RASTER_SIZE_PX and 0 < pixels_per_m < math.inf):
        raise InputError(
            f"size_px must be 1 to {MAX_RASTER_SIZE_PX} and pixels_per_m above 0, not {size_px} and {pixels_per_m}"
        )
    image, corner = np.zeros((DRIVABLE_AREA_CHANNEL + 1, size_px, size_px), bool), np.asarray(corner, float)
    if vector_map is None:
        return image
    region = vector_map.select_region(np.array([corner, corner + size_px / pixels_per_m]))
    for element_type, polylines in region.get_polylines_by_type().items():
        for polyline in polylines:
            stations = compute_arc_lengths(points := (polyline - corner) * pixels_per_m)
            samples = np.linspace(0, stations[-1], math.ceil(2 * stations[-1]) + 1)
            pixels = np.floor(interpolate_columns(samples, stations, points)).astype(np.int64)
            image[element_type][tuple(pixels[((pixels >= 0) & (pixels < size_px)).all(axis=1)].T)] = True
    for rings in region.drivable_areas:
        _fill_polygon([(ring - corner) * pixels_per_m for ring in rings], image[DRIVABLE_AREA_CHANNEL])
    return image
