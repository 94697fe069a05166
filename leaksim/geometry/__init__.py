"""Oriented boxes, Frenet coordinates on routes, and coordinate frames."""

from leaksim.geometry.boxes import Boxes, compute_corners, detect_overlap, gap, time_to_collision
from leaksim.geometry.routes import (
    build_route,
    cartesian_to_frenet,
    frenet_to_cartesian,
    project_trajectories,
    stack_routes,
)
from leaksim.portable.frames import infer_headings, transform_from_frame, transform_to_frame, wrap_angle

__all__ = [
    "Boxes",
    "build_route",
    "cartesian_to_frenet",
    "compute_corners",
    "detect_overlap",
    "frenet_to_cartesian",
    "gap",
    "infer_headings",
    "project_trajectories",
    "stack_routes",
    "time_to_collision",
    "transform_from_frame",
    "transform_to_frame",
    "wrap_angle",
]
