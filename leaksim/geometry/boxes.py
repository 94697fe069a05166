"""Distance, overlap and time to collision between oriented bounding boxes.

Each kernel first translates to the center of one box, so map-scale coordinates add only one rounding error.
"""

import math
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import ArrayLike

from leaksim.errors import InputError
from leaksim.geometry.frames import rotate_to_frame
from leaksim.geometry.vector_math import compute_cos_sin, use_widest_vectors
from leaksim.jit import kernel
from leaksim.portable.frames import transform_from_frame
from leaksim.units import BoolArray, FloatArray

Box = tuple[float, float, float, float, float, float]
"""One box inside a kernel: x, y, cosine and sine of the heading, half length, half width. Lengths are in m."""
type _BoxColumns = tuple[FloatArray, ...]
"""The fields of `Boxes` in order, as flat arrays. The two velocity columns are optional."""

_STATIC_COLUMN_COUNT = 5
"""The number of fields of `Boxes` before `vx` and `vy`."""
_MAX_ABS_HEADING_RAD = 1e6
"""The range in which `compute_cos_sin` is accurate."""


@dataclass(frozen=True)
class Boxes:
    """Oriented boxes: centers and sizes in m, headings in rad, velocities in m/s. The fields broadcast."""

    x: ArrayLike
    y: ArrayLike
    heading: ArrayLike
    length: ArrayLike
    width: ArrayLike
    vx: ArrayLike = 0.0
    vy: ArrayLike = 0.0


@kernel
def _measure_facing_sides(x: float, y: float, cos: float, sin: float, a: Box, b: Box) -> tuple[float, float]:
    """Measure from the two sides of `a` that face `b`, whose pose in `a`'s frame is given, to the corners of `b`.

    Each side is paired with the corner that is least far along its normal. These pairs, with those for `a` and `b`
    exchanged, are the four edges of the boxes' Minkowski difference that can be nearest to the origin.

    Returns:
        The larger separation in m along the two normals, and the smaller squared distance of the two pairs.
    """
    a_half_length, a_half_width = a[4:]
    b_half_length, b_half_width = b[4:]
    length_x, length_y = abs(cos) * b_half_length, abs(sin) * b_half_length
    width_x, width_y = abs(sin) * b_half_width, abs(cos) * b_half_width
    separation_x = abs(x) - a_half_length - length_x - width_x
    separation_y = abs(y) - a_half_width - length_y - width_y
    # For parallel boxes, the sign of a zero `sin` makes the two calls select complementary corners.
    orientation = math.copysign(1.0, x * y * (sin * cos))
    overhang_x = max(abs(abs(x) - orientation * (length_x - width_x)) - a_half_length, 0.0)
    overhang_y = max(abs(abs(y) - orientation * (length_y - width_y)) - a_half_width, 0.0)
    squared_distance = min(separation_x**2 + overhang_y**2, separation_y**2 + overhang_x**2)
    return max(separation_x, separation_y), squared_distance


@kernel
def compute_box_gap(a: Box, b: Box) -> float:
    """Compute the distance in m between boxes `a` and `b`; 0 if they touch or overlap (separating axis test).

    It is branch-free, so that loops over it vectorize.
    """
    a_x, a_y, a_cos, a_sin = a[:4]
    b_x, b_y, b_cos, b_sin = b[:4]
    cos, sin = rotate_to_frame(b_cos, b_sin, a_cos, a_sin)
    x, y = rotate_to_frame(b_x - a_x, b_y - a_y, a_cos, a_sin)  # the center of b in the frame of a
    inverse_x, inverse_y = rotate_to_frame(-x, -y, cos, sin)  # the center of a in the frame of b
    a_separation_m, a_squared_distance = _measure_facing_sides(x, y, cos, sin, a, b)
    b_separation_m, b_squared_distance = _measure_facing_sides(inverse_x, inverse_y, cos, -sin, b, a)
    distance = math.sqrt(min(a_squared_distance, b_squared_distance))
    return distance if max(a_separation_m, b_separation_m) > 0.0 else 0.0


@kernel
def compute_box_contact_time(a: Box, b: Box, vx: float, vy: float) -> float:
    """Compute the time in s until `b`, with velocity (`vx`, `vy`) in m/s relative to `a`, touches `a`; inf if never."""
    a_x, a_y, a_cos, a_sin, a_half_length, a_half_width = a
    b_x, b_y, b_cos, b_sin, b_half_length, b_half_width = b
    dx, dy = b_x - a_x, b_y - a_y
    cos, sin = rotate_to_frame(b_cos, b_sin, a_cos, a_sin)
    cos, sin = abs(cos), abs(sin)
    entry_time, exit_time = 0.0, np.inf
    for axis_x, axis_y, half_extent in (
        (-a_sin, a_cos, a_half_width + sin * b_half_length + cos * b_half_width),
        (a_cos, a_sin, a_half_length + cos * b_half_length + sin * b_half_width),
        (-b_sin, b_cos, b_half_width + sin * a_half_length + cos * a_half_width),
        (b_cos, b_sin, b_half_length + cos * a_half_length + sin * a_half_width),
    ):
        position, speed = axis_x * dx + axis_y * dy, axis_x * vx + axis_y * vy
        if speed == 0.0:
            if abs(position) > half_extent:
                return np.inf
        else:
            lower_bound_time, upper_bound_time = (-half_extent - position) / speed, (half_extent - position) / speed
            entry_time = max(entry_time, min(lower_bound_time, upper_bound_time))
            exit_time = min(exit_time, max(lower_bound_time, upper_bound_time))
            if entry_time > exit_time:
                return np.inf
    return entry_time


@kernel
def _read_box(columns: _BoxColumns, index: int) -> Box:
    x, y, heading, length, width = columns[:5]
    cos, sin = compute_cos_sin(heading[index])
    return x[index], y[index], cos, sin, 0.5 * length[index], 0.5 * width[index]


@kernel
def _is_invalid_box(columns: _BoxColumns, index: int) -> bool:
    x, y, heading, length, width = columns[:5]
    is_finite = abs(x[index]) + abs(y[index]) + length[index] + width[index] < np.inf
    is_heading_in_range = abs(heading[index]) < _MAX_ABS_HEADING_RAD
    return not (is_finite & is_heading_in_range & (length[index] >= 0.0) & (width[index] >= 0.0))


@kernel
def _write_box_gaps(a: _BoxColumns, b: _BoxColumns, gaps: FloatArray) -> int:
    """Write the distance of each pair into `gaps`, and return the number of invalid pairs."""
    use_widest_vectors()
    invalid_count = 0
    for index in range(len(gaps)):
        invalid_count += _is_invalid_box(a, index) | _is_invalid_box(b, index)
        gaps[index] = compute_box_gap(_read_box(a, index), _read_box(b, index))
    return invalid_count


@kernel
def _write_contact_times(a: _BoxColumns, b: _BoxColumns, times: FloatArray) -> int:
    """Write the time to collision of each pair into `times`, and return the number of invalid pairs."""
    a_vx, a_vy = a[5:]
    b_vx, b_vy = b[5:]
    invalid_count = 0
    for index in range(len(times)):
        invalid_count += _is_invalid_box(a, index) | _is_invalid_box(b, index)
        vx, vy = b_vx[index] - a_vx[index], b_vy[index] - a_vy[index]
        times[index] = compute_box_contact_time(_read_box(a, index), _read_box(b, index), vx, vy)
    return invalid_count


def _get_box_columns(boxes: Boxes) -> list[FloatArray]:
    return [np.asarray(getattr(boxes, field.name), dtype=np.float64) for field in fields(boxes)]


def _flatten_box_columns(columns: list[FloatArray], shape: tuple[int, ...]) -> _BoxColumns:
    flat_columns = tuple(
        (column if column.shape == shape else np.broadcast_to(column, shape)).ravel() for column in columns
    )
    for column in flat_columns:
        column.flags.writeable = False  # one Numba array type, so each kernel compiles once
    return flat_columns


def _evaluate_box_pairs(a: Boxes, b: Boxes, use_velocity: bool) -> FloatArray:
    """Broadcast and validate `a` and `b`, and return their times to collision if `use_velocity`, else their gaps."""
    a_columns, b_columns = _get_box_columns(a), _get_box_columns(b)
    shape = np.broadcast(*a_columns, *b_columns).shape
    velocities = a_columns[_STATIC_COLUMN_COUNT:] + b_columns[_STATIC_COLUMN_COUNT:]
    column_count = len(a_columns) if use_velocity else _STATIC_COLUMN_COUNT
    write_results = _write_contact_times if use_velocity else _write_box_gaps
    results = np.empty(shape)
    invalid_count = write_results(
        _flatten_box_columns(a_columns[:column_count], shape),
        _flatten_box_columns(b_columns[:column_count], shape),
        results.reshape(-1),
    )
    if invalid_count:
        raise InputError(
            "boxes must be finite, with length and width >= 0 and |heading| < 1e6 rad; "
            f"{invalid_count} of {results.size} pairs are not"
        )
    if not all(np.isfinite(velocity).all() for velocity in velocities):
        raise InputError("boxes must be finite, but vx or vy contains NaN or infinity")
    return results[()]


def gap(a: Boxes, b: Boxes) -> FloatArray:
    """Compute the minimum distance in m between boxes `a` and `b`; 0 where they touch or overlap.

    `a` and `b` broadcast against each other. NaN raises `InputError`.
    """
    return _evaluate_box_pairs(a, b, use_velocity=False)


def detect_overlap(a: Boxes, b: Boxes) -> BoolArray:
    """Return whether boxes `a` and `b` touch or overlap. NaN raises `InputError`."""
    return gap(a, b) == 0


def time_to_collision(a: Boxes, b: Boxes) -> FloatArray:
    """Compute the time in s until boxes `a` and `b` touch, at constant velocity and heading.

    The result is 0 where they already touch and inf where they never will. NaN raises `InputError`.
    """
    return _evaluate_box_pairs(a, b, use_velocity=True)


def compute_corners(boxes: Boxes) -> FloatArray:
    """Compute the corners [..., 4, 2] of `boxes` in m, counterclockwise from the front left."""
    x, y, heading, length, width = np.broadcast_arrays(*_get_box_columns(boxes)[:_STATIC_COLUMN_COUNT])
    unit_corners = np.array([[0.5, 0.5], [-0.5, 0.5], [-0.5, -0.5], [0.5, -0.5]])
    local_corners = np.stack([length, width], axis=-1)[..., None, :] * unit_corners
    return transform_from_frame(local_corners, np.stack([x, y, heading], axis=-1))
