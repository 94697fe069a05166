"""The drawing of the ground and of a `RoadGeometry`."""

import numpy as np
import pygame
import shapely

from leaksim.render.camera import TopDownCamera
from leaksim.render.canvas import Canvas
from leaksim.render.roads import RoadGeometry
from leaksim.render.signals import draw_road_end, draw_signals
from leaksim.render.theme import BORDER_COLOR, GROUND_COLOR, ROAD_COLOR, TEXT_COLOR, Color, blend_colors
from leaksim.units import FloatArray

CROSSWALK_COLOR = blend_colors(ROAD_COLOR, TEXT_COLOR, 0.14)
STOP_LINE_COLOR = blend_colors(ROAD_COLOR, TEXT_COLOR, 0.45)
_MARKING_COLOR = blend_colors(BORDER_COLOR, (255, 255, 255), 0.15)
_GRID_SPACING_M = 10.0
_MIN_GRID_SPACING_PX = 40


def draw_road(canvas: Canvas, camera: TopDownCamera, road: RoadGeometry, time_s: float) -> None:
    """Fill the viewport of `camera` on `canvas` with the ground and `road`, with its signals' states at `time_s`."""
    surface = canvas.surface
    bounds = camera.compute_world_bounds()
    surface.fill(GROUND_COLOR, camera.viewport)
    _draw_ground_grid(canvas, camera, bounds)
    polygons = shapely.get_parts(shapely.clip_by_rect(road.drivable_area, *(bounds[0] - 2), *(bounds[1] + 2)))
    # Largest first, because a polygon may lie in a hole of another.
    for polygon in polygons[np.argsort(-shapely.area(shapely.envelope(polygons)))]:
        for ring_index, ring in enumerate(shapely.get_rings(polygon)):
            outline_px = camera.project_to_pixels(shapely.get_coordinates(ring)).tolist()
            pygame.draw.polygon(surface, ROAD_COLOR if ring_index == 0 else GROUND_COLOR, outline_px)
            if not len(road.road_boundaries):
                pygame.draw.aalines(surface, BORDER_COLOR, False, outline_px)
    for corners_px in _project_visible_shapes(camera, road.crosswalk_stripes):
        pygame.draw.polygon(surface, CROSSWALK_COLOR, corners_px)
    _draw_segments(canvas, camera, road.lane_markings, _MARKING_COLOR)
    _draw_segments(canvas, camera, road.road_boundaries, BORDER_COLOR)
    _draw_segments(canvas, camera, road.stop_lines, STOP_LINE_COLOR)
    if road.end_pose is not None:
        draw_road_end(canvas, camera, road.end_pose)
    draw_signals(canvas, camera, road.signals, time_s)


def _project_visible_shapes(camera: TopDownCamera, shapes: FloatArray) -> list[list[list[float]]]:
    """Return the vertices in pixels of the visible `shapes` [K, V, 2], whose first edge must be their longest."""
    if not len(shapes):
        return []
    lengths_m = np.hypot(*(shapes[:, 1] - shapes[:, 0]).T)
    is_visible = camera.is_visible(camera.project_to_pixels(shapes[:, 0]), lengths_m + 1.0)
    return camera.project_to_pixels(shapes[is_visible]).tolist()


def _draw_segments(canvas: Canvas, camera: TopDownCamera, segments: FloatArray, color: Color) -> None:
    for start_px, end_px in _project_visible_shapes(camera, segments):
        pygame.draw.aaline(canvas.surface, color, start_px, end_px)


def _draw_ground_grid(canvas: Canvas, camera: TopDownCamera, bounds: FloatArray) -> None:
    """Draw dots that are fixed in the world frame, so that motion is visible without lane markings."""
    if camera.pixels_per_m * _GRID_SPACING_M < _MIN_GRID_SPACING_PX:
        return
    axes = (
        np.arange(np.ceil(low / _GRID_SPACING_M) * _GRID_SPACING_M, high, _GRID_SPACING_M) for low, high in bounds.T
    )
    dots_px = camera.project_to_pixels(np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2))
    for x, y in dots_px[camera.is_visible(dots_px, 0.0)].tolist():
        canvas.surface.fill(ROAD_COLOR, (x, y, 2, 2))
