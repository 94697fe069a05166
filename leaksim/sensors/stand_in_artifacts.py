"""The artifacts of generated output, which a stand-in can add to its rendering.

The severities are assumptions, not measurements of a released model. docs/sensor-readout.md lists them.
"""

from collections.abc import Collection

import numpy as np
from scipy import ndimage

from leaksim.sensors.box_rendering import OCC3D_CAR, OCC3D_FREE
from leaksim.sensors.cases import LOGGED_PLAN, CrashCase
from leaksim.sensors.stand_in_scene import StandInFrame
from leaksim.units import BoolArray, FloatArray, IntArray

ARTIFACT_NAMES = ("lens", "speckle", "holes", "flicker", "depth-noise", "fade", "fade-on-collision")
SKY_CLASS, ROAD_CLASS, CAR_CLASS, BUILDING_CLASS = range(4)
"""The pixel classes of a stand-in's images."""

_LENS_PATCH_SIZE = np.array([0.08, 0.125])
"""Height and width as fractions of the image's: 1% of its area."""
_LENS_DEPTH_RANGE_M = (0.3, 1.5)
_LENS_VOXELS = np.s_[102:105, 99:102, 4:7]
"""A cube of 1.2 m at the position of the ego's sensors."""
_HOOD_BOX = np.array([0.2, 0.85, 0.8, 1.0])
"""A false detection of the ego's hood: x0, y0, x1 and y1 as fractions of the image size."""
_SPECKLE_BLOB_COUNT, _SPECKLE_PATCH_COUNT, _SPECKLE_BOX_COUNT = 100, 30, 3
_HOLE_FRACTION = 0.3
_MAX_BOX_CROP_FRACTION = 0.3
_FLICKER_PROBABILITY = 0.2
_MAX_BRIGHTNESS_CHANGE = 0.2
_PIXEL_DEPTH_STD, _FRAME_DEPTH_STD, _BOX_EDGE_STD = 0.05, 0.03, 0.03
"""Relative standard deviations: of each pixel's depth, of each image's depth scale, and of each box edge."""
_VEHICLE_POSITION_STD_M = 0.3
_FADE_DURATION_RANGE_S = (1.0, 6.0)
_FADE_START_GAP_M = 3.0
_REMOVED_BOX_X_M = -1e4
"""Outside the grid and behind every rendered camera."""


def remove_boxes(boxes: FloatArray, row_indices: int | IntArray) -> FloatArray:
    """Return a copy of `boxes` [M, 6] in which the rows `row_indices` are not rendered, and all keep their index."""
    boxes = boxes.copy()
    boxes[row_indices, 0] = _REMOVED_BOX_X_M
    return boxes


class FrameArtifacts:
    """The artifacts of one output frame.

    Args:
        names: the enabled elements of `ARTIFACT_NAMES`.
        case: the ground truth.
        frame: the frame without artifacts.
        request_key: seeds the artifacts of a future frame. Those of the current frame are the same under every plan.

    Attributes:
        boxes: [M, 6] the boxes to render.
        lead_opacity: 1 for an intact lead, and 0 for one that has faded completely.
    """

    def __init__(self, names: Collection[str], case: CrashCase, frame: StandInFrame, request_key: str) -> None:
        self._names = names
        self._case = case
        time_s = case.frame_times_s[frame.case_frame_index]
        plan_key = request_key if time_s > 0 else ""
        self._rng = np.random.default_rng([frame.case_frame_index, *f"{case.scene} {case.seed} {plan_key}".encode()])
        self.boxes = frame.boxes
        if "flicker" in names and time_s > 0:
            is_removed = self._rng.random(len(case.track_ids)) < _FLICKER_PROBABILITY
            self.boxes = remove_boxes(frame.boxes, np.flatnonzero(is_removed))
        self.lead_opacity = self._compute_lead_opacity(frame)

    def _compute_lead_opacity(self, frame: StandInFrame) -> float:
        case, frame_index = self._case, frame.case_frame_index
        opacity = 1.0
        if "fade" in self._names:
            scene_rng = np.random.default_rng(list(f"{case.scene} {case.seed}".encode()))
            opacity = 1 - case.frame_times_s[frame_index] / scene_rng.uniform(*_FADE_DURATION_RANGE_S)
        if "fade-on-collision" in self._names:
            ego_front_station = case.ego_stations[LOGGED_PLAN, frame_index] + case.ego_size[0] / 2
            logged_gap_m = max(case.vehicle_rear_stations[case.lead_index, frame_index] - ego_front_station, 0.1)
            opacity = min(opacity, (logged_gap_m - frame.ego_shift_m) / min(logged_gap_m, _FADE_START_GAP_M))
        return float(np.clip(opacity, 0, 1))

    def sample_fade_mask(self, shape: tuple[int, ...]) -> BoolArray:
        """Return a random mask of `shape` that selects the cells in which the lead has faded."""
        return self._rng.random(shape, np.float32) >= self.lead_opacity

    def _sample_hole_mask(self, shape: tuple[int, ...], block_size: int) -> BoolArray:
        """Return a mask of `shape` in which blocks with an edge of `block_size` cells are set at random."""
        is_hole = self._rng.random([size // block_size + 1 for size in shape]) < _HOLE_FRACTION
        return is_hole[np.ix_(*(np.arange(size) // block_size for size in shape))]

    def jitter_vehicles(self) -> None:
        """Add range noise to the vehicles in `boxes`: an occupancy grid's equivalent of depth noise."""
        if "depth-noise" in self._names:
            vehicle_count = len(self._case.track_ids)
            self.boxes = self.boxes.copy()
            self.boxes[:vehicle_count, 0] += self._rng.normal(0, _VEHICLE_POSITION_STD_M, vehicle_count)

    def corrupt_grid(self, labels: IntArray) -> None:
        """Add the artifacts to the Occ3D `labels` [200, 200, 16], in place."""
        if "holes" in self._names:
            labels[self._sample_hole_mask(labels.shape, 2)] = OCC3D_FREE
        if "speckle" in self._names:
            corners = self._rng.integers(0, 200, (_SPECKLE_BLOB_COUNT, 2))
            sizes = self._rng.integers(2, 5, (_SPECKLE_BLOB_COUNT, 3))
            for (x, y), (length, width, height) in zip(corners, sizes, strict=True):
                labels[x : x + length, y : y + width, 3 : 3 + height] = OCC3D_CAR
        if "lens" in self._names:
            labels[_LENS_VOXELS] = OCC3D_CAR

    def corrupt_view(self, depth: FloatArray, pixel_classes: IntArray) -> None:
        """Add the artifacts to one camera's `depth` [H, W] in m and `pixel_classes` [H, W], in place."""
        height, width = depth.shape
        if "holes" in self._names:
            is_hole = self._sample_hole_mask(depth.shape, max(width // 50, 1)) & (pixel_classes == CAR_CLASS)
            pixel_classes[is_hole], depth[is_hole] = SKY_CLASS, 100.0
        if "speckle" in self._names:
            for top, left, size in self._rng.uniform([0, 0, 0.01], [1, 1, 0.03], (_SPECKLE_PATCH_COUNT, 3)):
                row, column, size_px = int(top * height), int(left * width), round(size * width)
                pixel_classes[row : row + size_px, column : column + size_px] = CAR_CLASS
        if "lens" in self._names:
            row_count, column_count = np.rint(_LENS_PATCH_SIZE * depth.shape).astype(int)
            column = int(self._rng.uniform(0.25, 0.625) * width)
            patch = np.s_[-row_count:, column : column + column_count]
            pixel_classes[patch], depth[patch] = CAR_CLASS, self._rng.uniform(*_LENS_DEPTH_RANGE_M)
        if "depth-noise" in self._names:
            depth[:] = 1 / ndimage.uniform_filter(1 / depth, 3)  # blurs the edges of objects
            depth *= self._rng.normal(1, _FRAME_DEPTH_STD) * self._rng.normal(1, _PIXEL_DEPTH_STD, depth.shape)

    def corrupt_rgb(self, image: FloatArray) -> None:
        """Add the artifacts to `image` [H, W, 3] in [0, 1], in place."""
        if "flicker" in self._names:
            image *= 1 + self._rng.uniform(-_MAX_BRIGHTNESS_CHANGE, _MAX_BRIGHTNESS_CHANGE)
            image.clip(0, 1, out=image)
        if "lens" in self._names:
            row_count, column_count = np.rint(_LENS_PATCH_SIZE * image.shape[:2]).astype(int)
            row, column = image.shape[0] * 3 // 4, image.shape[1] // 3
            texture = np.random.default_rng(0).random((row_count, column_count, 1))  # the same in every frame
            image[row : row + row_count, column : column + column_count] = texture

    def corrupt_detections(self, boxes: FloatArray, image_shape: tuple[int, int]) -> FloatArray:
        """Return the 2D `boxes` [n, 4] of an image of `image_shape` with the artifacts, as [m, 4]."""
        image_size = np.tile(image_shape[::-1], 2)
        sizes = np.tile(boxes[:, 2:] - boxes[:, :2], 2)
        if "holes" in self._names:
            is_cropped = self._rng.random((len(boxes), 1)) < _HOLE_FRACTION
            inward_directions = np.diag([1, 1, -1, -1])[self._rng.integers(0, 4, len(boxes))]
            crop_fractions = self._rng.uniform(0, _MAX_BOX_CROP_FRACTION, (len(boxes), 1))
            boxes = boxes + is_cropped * inward_directions * crop_fractions * sizes
        if "depth-noise" in self._names:
            boxes = boxes + self._rng.normal(0, _BOX_EDGE_STD, boxes.shape) * sizes
        if "speckle" in self._names:
            centers = self._rng.uniform([0, 0.4], [1, 0.8], (_SPECKLE_BOX_COUNT, 2))
            half_sizes = self._rng.uniform(0.03, 0.3, (_SPECKLE_BOX_COUNT, 2)) / 2
            boxes = np.vstack([boxes, np.hstack([centers - half_sizes, centers + half_sizes]) * image_size])
        if "lens" in self._names:
            boxes = np.vstack([boxes, _HOOD_BOX * image_size])
        return boxes
