"""Conversion of 3D poses to ground-plane poses. Quaternions are in the order w, x, y, z."""

import numpy as np

from leaksim.errors import InputError
from leaksim.units import FloatArray

QUATERNION_COLUMNS = ["qw", "qx", "qy", "qz"]


def rotate_by_quaternions(quaternions: FloatArray, vectors: FloatArray) -> FloatArray:
    """Rotate `vectors` [..., 3] by `quaternions` [..., 4], whose norms must be within 0.1 of 1."""
    norm = np.linalg.norm(quaternions, axis=-1, keepdims=True)
    if (is_invalid := ~(np.abs(norm - 1) < 0.1)).any():
        raise InputError(f"a rotation in the log has norm {norm[is_invalid][0]:g}; expected a unit quaternion")
    normalized = quaternions / norm
    doubled_cross = 2 * np.cross(normalized[..., 1:], vectors)
    return vectors + normalized[..., :1] * doubled_cross + np.cross(normalized[..., 1:], doubled_cross)


def compute_forward_vectors(quaternions: FloatArray) -> FloatArray:
    """Return the x axis [..., 3] of a body with the orientation `quaternions` [..., 4], in the parent frame."""
    return rotate_by_quaternions(quaternions, np.array([1.0, 0.0, 0.0]))


def compute_ground_poses(
    positions: FloatArray, forward_vectors: FloatArray, forward_offset_m: float = 0.0
) -> dict[str, FloatArray]:
    """Return the columns x, y and heading [R], in the frame of the arguments.

    Args:
        positions: [R, 2] or [R, 3] in m.
        forward_vectors: [R, 3] each body's x axis.
        forward_offset_m: the distance by which each position is shifted along its heading.
    """
    heading_rad = np.arctan2(forward_vectors[:, 1], forward_vectors[:, 0])
    x = positions[:, 0] + forward_offset_m * np.cos(heading_rad)
    y = positions[:, 1] + forward_offset_m * np.sin(heading_rad)
    return {"x": x, "y": y, "heading": heading_rad}
