"""The top-down projection from world coordinates in m to pixels."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pygame import Rect

from leaksim.geometry import frenet_to_cartesian
from leaksim.units import BoolArray, FloatArray

_REAR_WIDTH_FRACTION = 0.2
"""The fraction of the viewport's width that is behind the ego."""
_MIN_LATERAL_EXTENT_M = 15.0
"""The minimum distance from the top to the bottom of the viewport, at a zoom of 1."""


@dataclass(frozen=True)
class TopDownCamera:
    """An orthographic bird's-eye-view projection.

    Attributes:
        viewport: the drawn region of the surface, in pixels.
        anchor_world: [2] the world point in m that projects to `anchor_px`.
        anchor_px: [2] a pixel position on the surface.
        heading: the world direction in rad that points right on the screen.
        pixels_per_m: the scale.
    """

    viewport: Rect
    anchor_world: FloatArray
    anchor_px: FloatArray
    heading: float
    pixels_per_m: float

    @staticmethod
    def follow_route(
        viewport: Rect,
        route: FloatArray,
        station: float,
        center_offset_m: float,
        forward_range_m: float,
        zoom: float = 1.0,
        pan_m: tuple[float, float] = (0.0, 0.0),
    ) -> TopDownCamera:
        """Return a camera aligned with the route ahead, so that the ego's own heading does not rotate the image.

        Args:
            viewport: the drawn region of the surface, in pixels.
            route: [K, 6] the ego's route.
            station: the ego's station on the route, in m.
            center_offset_m: the offset of the image center, to the left of the route. Zooming in reduces it.
            forward_range_m: the distance ahead of the ego that is visible at a zoom of 1.
            zoom: the magnification.
            pan_m: the displacement of the image, right and down.
        """
        stations = station + np.array([[0.0, -4.0, 0.55 * forward_range_m]])
        offset_m = center_offset_m / max(zoom, 1.0) ** 3
        anchor_world, rear_point, front_point = frenet_to_cartesian(route[None], stations, offset_m)[0, :, :2]
        pixels_per_m = zoom * min(
            (1 - _REAR_WIDTH_FRACTION) * viewport.w / forward_range_m, viewport.h / _MIN_LATERAL_EXTENT_M
        )
        anchor_px = np.array([viewport.left + _REAR_WIDTH_FRACTION * viewport.w, viewport.centery])
        anchor_px += pixels_per_m * np.array(pan_m)
        heading = math.atan2(front_point[1] - rear_point[1], front_point[0] - rear_point[0])
        return TopDownCamera(viewport, anchor_world, anchor_px, heading, pixels_per_m)

    @cached_property
    def _projection_matrix(self) -> FloatArray:
        cos, sin = math.cos(self.heading), math.sin(self.heading)
        return self.pixels_per_m * np.array([[cos, sin], [sin, -cos]])

    def project_to_pixels(self, points: FloatArray) -> FloatArray:
        """Return the pixel positions [..., 2] of world `points`, given as positions [..., 2] or poses [..., 3]."""
        return (points[..., :2] - self.anchor_world) @ self._projection_matrix + self.anchor_px

    def is_visible(self, points_px: FloatArray, margin_m: float | FloatArray) -> BoolArray:
        """Return whether each of `points_px` [..., 2] is within `margin_m` of the viewport."""
        excess_px = np.abs(points_px - self.viewport.center) - (self.viewport.w / 2, self.viewport.h / 2)
        return np.maximum(excess_px[..., 0], excess_px[..., 1]) <= margin_m * self.pixels_per_m

    def compute_world_bounds(self) -> FloatArray:
        """Return the bounding box of the visible region in the world frame: [[min x, min y], [max x, max y]] in m."""
        viewport = self.viewport
        corners_px = np.array([viewport.topleft, viewport.topright, viewport.bottomleft, viewport.bottomright])
        corners = (corners_px - self.anchor_px) @ self._projection_matrix / self.pixels_per_m**2 + self.anchor_world
        return np.array([corners.min(axis=0), corners.max(axis=0)])
