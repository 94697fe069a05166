"""Rigid transforms of points and poses between the world frame and an agent's frame."""

from __future__ import annotations

import numpy as np

from leaksim.units import FloatArray

MIN_HEADING_DISPLACEMENT_M = 0.2
"""Minimum displacement in one step from which a heading can be inferred."""


def wrap_angle(angle: FloatArray) -> FloatArray:
    """Wrap `angle` [...], in rad, to the range -pi..pi."""
    return angle - 2 * np.pi * np.rint(angle / (2 * np.pi))


def _expand_origin_dims(origin: FloatArray, points: FloatArray) -> FloatArray:
    """Insert axes before the last axis of `origin` so that it broadcasts against `points`."""
    return origin.reshape(*origin.shape[:-1], *[1] * (points.ndim - origin.ndim), 3)


def transform_to_frame(points: FloatArray, origin: FloatArray) -> FloatArray:
    """Transform `points` from the world frame to the frame of `origin`.

    Args:
        points: positions [..., 2] in m, or poses [..., 3] with the heading in rad.
        origin: world poses [..., 3], whose leading axes are the first axes of `points`.
    """
    origin = _expand_origin_dims(origin, points)
    cos, sin = np.cos(origin[..., 2]), np.sin(origin[..., 2])
    dx, dy = points[..., 0] - origin[..., 0], points[..., 1] - origin[..., 1]
    columns: list[FloatArray] = [cos * dx + sin * dy, cos * dy - sin * dx]
    if points.shape[-1] == 3:
        columns.append(wrap_angle(points[..., 2] - origin[..., 2]))
    return np.stack(columns, axis=-1)


def transform_from_frame(points: FloatArray, origin: FloatArray) -> FloatArray:
    """Transform `points` from the frame of `origin` to the world frame: the inverse of `transform_to_frame`."""
    origin = _expand_origin_dims(origin, points)
    cos, sin = np.cos(origin[..., 2]), np.sin(origin[..., 2])
    x, y = points[..., 0], points[..., 1]
    columns: list[FloatArray] = [origin[..., 0] + cos * x - sin * y, origin[..., 1] + sin * x + cos * y]
    if points.shape[-1] == 3:
        columns.append(wrap_angle(points[..., 2] + origin[..., 2]))
    return np.stack(columns, axis=-1)


def infer_headings(initial_pose: FloatArray, positions: FloatArray) -> FloatArray:
    """Return poses [..., T, 3] whose heading is the direction of motion.

    A step shorter than 0.2 m keeps the previous heading.

    Args:
        initial_pose: the pose [..., 3] one step before `positions`. It broadcasts.
        positions: trajectories [..., T, 2] in m, in the same coordinates as `initial_pose`.
    """
    poses = np.empty((*positions.shape[:-1], 3))
    poses[..., :2] = positions
    previous_pose = initial_pose
    for step in range(positions.shape[-2]):
        dx, dy = poses[..., step, 0] - previous_pose[..., 0], poses[..., step, 1] - previous_pose[..., 1]
        is_stationary = dx * dx + dy * dy < MIN_HEADING_DISPLACEMENT_M**2
        poses[..., step, 2] = np.where(is_stationary, previous_pose[..., 2], np.arctan2(dy, dx))
        previous_pose = poses[..., step, :]
    return poses


def interpolate_poses(start_poses: FloatArray, end_poses: FloatArray, fractions: FloatArray) -> FloatArray:
    """Interpolate from `start_poses` to `end_poses` [..., 3] by `fractions` [...], turning by the smaller angle."""
    changes = end_poses - start_poses
    changes[..., 2] = wrap_angle(changes[..., 2])
    return start_poses + fractions[..., None] * changes
