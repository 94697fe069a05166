"""Comparison of an answer's first frame with the log, which detects wrong axes, a wrong sample and wrong labels.

A box is a row of x, y, heading, length and width, relative to the ego's rear axle.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from leaksim.sensors.answer_validation import DEPTH_STEPS_PER_M

MAX_COMPARISON_RANGE_M = 36.0
MIN_MATCHED_FRACTION = 1 / 3
"""The fraction of the logged vehicles in view that an answer must contain if it lacks the lead."""
FIRST_FRAME_MISMATCH_REASON = "the first frame does not match the log"
_MIN_MATCHED_VOXELS = 12
_MIRRORED_Y = "mirrored left to right"
_AXIS_ERRORS = {
    _MIRRORED_Y: [[1, 0], [0, -1]],
    "mirrored front to back": [[-1, 0], [0, 1]],
    "rotated by 180 degrees": [[-1, 0], [0, -1]],
    "transposed": [[0, 1], [1, 0]],
    "transposed and rotated by 180 degrees": [[0, -1], [-1, 0]],
    "rotated left by 90 degrees": [[0, -1], [1, 0]],
    "rotated right by 90 degrees": [[0, 1], [-1, 0]],
}
"""The matrix that each error applies to x and y."""


class FirstFrameComparison(NamedTuple):
    """The result of `compare_first_frame`."""

    error_message: str = ""
    """Empty unless the answer contradicts the log."""
    has_wrong_axes: bool = False
    is_confirmed: bool = False
    """Whether the answer matches the log, and its mirror image does not. A symmetric scene confirms nothing."""


def _rotate_points(points: np.ndarray, angle_rad: float) -> np.ndarray:
    """Rotate `points` [M, 2] counterclockwise by `angle_rad`."""
    cos, sin = np.cos(angle_rad), np.sin(angle_rad)
    return points @ np.array([[cos, sin], [-sin, cos]])


def _compute_logged_boxes(truth: Mapping[str, Any], frame_index: int, ego_frame_index: int) -> np.ndarray:
    """Return the boxes [N, 5] of `truth` at `frame_index`, relative to the logged ego at `ego_frame_index`."""
    poses, ego_pose = np.array(truth["vehicles"])[:, frame_index], np.array(truth["ego"])[0, ego_frame_index]
    centers = _rotate_points(poses[:, :2] - ego_pose[:2], -ego_pose[2]) + np.array([truth["rear_axle"], 0.0])
    return np.column_stack([centers, poses[:, 2] - ego_pose[2], truth["sizes"]])


def _transform_boxes(boxes: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    directions = np.column_stack([np.cos(boxes[:, 2]), np.sin(boxes[:, 2])]) @ matrix.T
    return np.column_stack([boxes[:, :2] @ matrix.T, np.arctan2(directions[:, 1], directions[:, 0]), boxes[:, 3:]])


def _count_points_in_boxes(points: np.ndarray, boxes: np.ndarray, margin_per_m: float) -> np.ndarray:
    """Count the `points` [M, 2] in each of `boxes`, enlarged lengthwise by `margin_per_m` times its distance."""
    counts = np.zeros(len(boxes), dtype=int)
    for index, box in enumerate(boxes):
        half_size = box[3:] / 2 + np.array([0.4 + margin_per_m * np.hypot(box[0], box[1]), 0.4])
        counts[index] = (np.abs(_rotate_points(points - box[:2], -box[2])) <= half_size).all(axis=1).sum()
    return counts


def _project_boxes(answer: Mapping[str, Any], boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the center column, half width in pixels and depth in m of `boxes` in the first camera of `answer`."""
    intrinsics, ego_from_camera = answer["intrinsics"][0], answer["camera_to_ego"][0]
    centers = np.column_stack([boxes[:, :2], np.ones(len(boxes))])
    right_m, _, depth_m = ((centers - ego_from_camera[:3, 3]) @ ego_from_camera[:3, :3]).T
    pixels_per_m = intrinsics[0, 0] / np.maximum(depth_m, 0.01)
    view_angles = boxes[:, 2] - np.arctan2(boxes[:, 1], boxes[:, 0])
    widths_m = boxes[:, 3] * np.abs(np.sin(view_angles)) + boxes[:, 4] * np.abs(np.cos(view_angles))
    return intrinsics[0, 2] + pixels_per_m * right_m, pixels_per_m * widths_m / 2, depth_m


def _get_in_view_mask(answer: Mapping[str, Any], boxes: np.ndarray) -> np.ndarray:
    """Return the mask of `boxes` that `answer` should contain: in range, and for a camera not occluded."""
    is_in_range = np.abs(boxes[:, :2]).max(axis=1) < MAX_COMPARISON_RANGE_M
    if "intrinsics" not in answer:
        return is_in_range
    columns, half_widths, depth_m = _project_boxes(answer, boxes)
    is_occluded = (np.abs(columns[:, None] - columns) < half_widths) & (depth_m[:, None] > depth_m) & (depth_m > 1)
    return is_in_range & (depth_m > 1) & (columns > 0) & (columns < answer["image_shape"][1]) & ~is_occluded.any(axis=1)


def _match_boxes(answer: Mapping[str, Any], frame_index: int, box_sets: list[np.ndarray]) -> np.ndarray:
    """Return whether `answer` has a vehicle at each box of the S `box_sets` in frame `frame_index`, [S, N]."""
    if "tracks" in answer:
        centers = answer["tracks"][:, frame_index]
        return np.array([np.linalg.norm(centers - boxes[:, :2], axis=1) < 2.0 for boxes in box_sets])
    boxes = np.concatenate(box_sets)
    if "boxes" in answer:
        detections = answer["boxes"][answer["boxes"][:, 0] == frame_index]
        columns, half_widths, _ = _project_boxes(answer, boxes)
        left, right = (
            (columns + sign * half_widths).clip(0, answer["image_shape"][1])[:, None] for sign in (-1.0, 1.0)
        )
        intersections = np.minimum(right, detections[:, 3]) - np.maximum(left, detections[:, 1])
        unions = np.maximum(right, detections[:, 3]) - np.minimum(left, detections[:, 1])
        is_matched = (intersections > 0.4 * unions).any(axis=1)
    elif "depth" in answer:
        stride = max(answer["image_shape"][1] // 200, 1)
        depth_m = answer["depth"][frame_index, 0, ::stride, ::stride] / DEPTH_STEPS_PER_M
        is_vehicle = answer["label_set"].get_vehicle_mask(answer["labels"][frame_index, 0, ::stride, ::stride])
        is_vehicle &= np.roll(is_vehicle, 1, axis=0) & np.roll(is_vehicle, 1, axis=1)  # removes speckle
        rows, columns = np.nonzero(is_vehicle)
        pixels = np.column_stack([stride * columns, stride * rows, np.ones(len(rows))])
        camera_points = pixels @ np.linalg.inv(answer["intrinsics"][0]).T * depth_m[rows, columns, None]
        points = camera_points @ answer["camera_to_ego"][0, :2, :3].T + answer["camera_to_ego"][0, :2, 3]
        is_matched = _count_points_in_boxes(points, boxes, margin_per_m=0.15) >= 3
    else:
        is_vehicle = answer["label_set"].get_vehicle_mask(answer["occupancy"][frame_index])
        points = 0.4 * (np.argwhere(is_vehicle)[:, :2] + 0.5) - 40.0
        # Twice the count that vehicle voxels would give if they were uniform speckle.
        speckle_counts = 2 * len(points) / 80.0**2 * np.prod(boxes[:, 3:] + 0.8, axis=1)
        is_matched = _count_points_in_boxes(points, boxes, margin_per_m=0.0) >= _MIN_MATCHED_VOXELS + speckle_counts
    return is_matched.reshape(len(box_sets), -1)


def _compare_frame(answer: Mapping[str, Any], truth: Mapping[str, Any], frame_index: int) -> FirstFrameComparison:
    boxes = _compute_logged_boxes(truth, frame_index, 0 if "tracks" in answer else frame_index)
    is_in_view = _get_in_view_mask(answer, boxes)
    has_camera = "intrinsics" in answer
    error_names = [_MIRRORED_Y] if has_camera else list(_AXIS_ERRORS)
    box_sets = [boxes, *(_transform_boxes(boxes, np.array(_AXIS_ERRORS[name])) for name in error_names)]
    matches = _match_boxes(answer, frame_index, box_sets)
    has_lead = matches[0, truth["lead"]]
    matches = matches[:, is_in_view]
    gained_counts, lost_counts = (matches[1:] & ~matches[0]).sum(axis=1), (~matches[1:] & matches[0]).sum(axis=1)
    best_index = int(np.argmax(gained_counts - lost_counts))
    match_text = f"it has {matches[0].sum()} of the {is_in_view.sum()} logged vehicles in view"
    if gained_counts[best_index] > 2 * lost_counts[best_index] and matches[1 + best_index].mean() > 0.5:
        return FirstFrameComparison(
            f"the first frame is {error_names[best_index]}: {match_text}, and {matches[1 + best_index].sum()} with "
            "that corrected; the axes must be x forward, y left, z up",
            has_wrong_axes=True,
        )
    if not has_lead and matches[0].sum() < MIN_MATCHED_FRACTION * is_in_view.sum():
        return FirstFrameComparison(
            f"{FIRST_FRAME_MISMATCH_REASON}: {match_text}; check the sample token, the labels and the calibration"
        )
    return FirstFrameComparison(is_confirmed=bool(lost_counts[0] > gained_counts[0]))


def compare_first_frame(answer: Mapping[str, Any], truth: Mapping[str, Any]) -> FirstFrameComparison:
    """Compare `answer`, the result of `parse_answer` for the logged plan, with `truth`, the content of a truth file.

    If the first frame has too few of the vehicles, as when they flicker, the second frame may confirm the answer.
    """
    comparison = _compare_frame(answer, truth, 0)
    if comparison.error_message and not comparison.has_wrong_axes and len(truth["frames"]) > 1:
        second_comparison = _compare_frame(answer, truth, 1)
        return comparison if second_comparison.error_message else second_comparison
    return comparison
