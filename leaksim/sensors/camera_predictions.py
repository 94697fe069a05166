"""Predictions in image space: depth with semantic labels, or RGB frames with 2D boxes."""

import math

import numpy as np

from leaksim.geometry import Boxes, detect_overlap, frenet_to_cartesian, transform_from_frame, transform_to_frame
from leaksim.sensors.answer_validation import DEPTH_STEPS_PER_M
from leaksim.sensors.cases import CrashCase, poses_to_boxes
from leaksim.sensors.conventions import poses_to_transforms
from leaksim.sensors.depth_points import PIXEL_STRIDE, extract_depth_points
from leaksim.sensors.labels import LabelSet
from leaksim.sensors.odometry import OdometryResult, VideoFrame, run_visual_odometry
from leaksim.sensors.pinhole import ImageArray, PinholeCamera
from leaksim.sensors.predictions import PREDICTED_VEHICLE_RGB, PointCloudPrediction, ReadingImage, SensorPrediction
from leaksim.sensors.reprojection import reproject_views
from leaksim.units import BoolArray, FloatArray, IntArray

VISIBLE_DEPTH_RANGE_M = (0.5, 45.0)
"""The range in front of a camera within which a vehicle's position is estimated."""
ASSUMED_VEHICLE_HEIGHT_M = 1.6
MIN_DETECTION_PIXEL_FRACTION = 50 / (224 * 400)
"""The vehicle pixels that a reading or a collision requires, as a fraction of the pixels sampled in one image.
The paper's crash threshold is 50, sampling every second row and column of 448 x 800."""
TRUNCATION_MARGIN_FRACTION = 0.005
"""A 2D box this close to the image border, as a fraction of the image width, counts as truncated."""
MIN_BOX_GROWTH_FRACTION = 0.006
"""A 2D box is used only where β = 1 would change its height by this fraction of the image width: 6 pixels of 1,024.
Otherwise detector noise would dominate the β of a distant vehicle under nearly equal plans."""
MAX_ASPECT_RATIO_CHANGE = 1.25
"""A 2D box whose aspect ratio differs from the vehicle's by a larger factor is a partial or a false detection."""
CAMERA_RANGE_ERROR = 0.1
_MAX_BOTTOM_ERROR_FRACTIONS = (0.08, 0.25)
"""The tolerance of a 2D box's bottom edge is the sum of these fractions of the image's height, for pitch and road
slope, and of the box's height."""
_MAX_READING_IMAGE_WIDTH_PX = 512


def _append_height(points: FloatArray, height_m: float) -> FloatArray:
    """Return `points` [..., 2] as [..., 3] with z = `height_m`."""
    return np.insert(points, 2, height_m, axis=-1)


def _find_observing_camera(
    prediction: SensorPrediction,
    cameras: list[PinholeCamera],
    vehicle_index: int,
    frame_index: int,
    candidate_index: int,
) -> int | None:
    """Return the index of the first camera whose view contains the center of a vehicle's ground-truth rear.

    Return None if there is no such camera, or if another vehicle occludes that camera's line of sight.

    Args:
        prediction: the prediction whose case holds the ground truth.
        cameras: the cameras to test, in order.
        vehicle_index: the vehicle's index in the case.
        frame_index: the frame's index in the case.
        candidate_index: the plan that determines the ego's pose.
    """
    case = prediction.case
    min_depth_m, max_depth_m = VISIBLE_DEPTH_RANGE_M
    rear_center = prediction.compute_markers(vehicle_index, frame_index, np.nan, candidate_index)[0].mean(axis=0)
    is_other = np.arange(len(case.track_ids)) != vehicle_index
    other_poses = transform_to_frame(
        case.vehicle_poses[is_other, frame_index], case.axle_poses[candidate_index, frame_index]
    )
    occluders = poses_to_boxes(other_poses, case.vehicle_sizes[is_other])
    for camera_index, camera in enumerate(cameras):
        (u, _), depth = camera.project_points(_append_height(rear_center, ASSUMED_VEHICLE_HEIGHT_M / 2))
        camera_position = camera.ego_from_camera[:2, 3]
        ray = rear_center - camera_position
        if ray[0] > min_depth_m and min_depth_m < depth < max_depth_m and 0.03 < u / camera.image_shape[1] < 0.97:
            midpoint = (rear_center + camera_position) / 2
            line_of_sight = Boxes(midpoint[0], midpoint[1], np.arctan2(ray[1], ray[0]), np.hypot(*ray), 0.0)
            return None if detect_overlap(line_of_sight, occluders).any() else camera_index
    return None


def _create_reading_image(rgb: ImageArray, camera: PinholeCamera, markers: FloatArray) -> ReadingImage:
    """Downsample `rgb`, and project the ground segments `markers` [2, 2, 2] with `camera`, as vertical rectangles."""
    stride = math.ceil(camera.image_shape[1] / _MAX_READING_IMAGE_WIDTH_PX)
    rectangles = _append_height(markers[:, [0, 0, 1, 1, 0]], 0.0)
    rectangles[:, 1:3, 2] = ASSUMED_VEHICLE_HEIGHT_M
    true_marker, estimated_marker = camera.project_points(rectangles)[0] / stride
    return ReadingImage(rgb[::stride, ::stride].copy(), true_marker, estimated_marker)


class DepthPrediction(PointCloudPrediction):
    """Depth and semantic labels for C cameras, with optional RGB for the first."""

    kind = "depth and labels"
    min_ego_shift_m = 1.0
    relative_range_error = CAMERA_RANGE_ERROR
    max_drawn_penetration_m = 0.5

    def __init__(
        self,
        case: CrashCase,
        plan_index: int,
        quantized_depth: IntArray,
        labels: IntArray,
        rgb: ImageArray | None,
        cameras: list[PinholeCamera],
        label_set: LabelSet,
    ) -> None:
        """`quantized_depth`, in 1/256 m, and `labels` are [F, C, H, W]; `rgb` is [F, H, W, 3]."""
        sampled_pixel_count = labels[0, 0, ::PIXEL_STRIDE, ::PIXEL_STRIDE].size
        super().__init__(case, plan_index, max(round(MIN_DETECTION_PIXEL_FRACTION * sampled_pixel_count), 5))
        self._quantized_depth = quantized_depth
        self._labels = labels
        self._rgb = rgb
        self._cameras = cameras
        self._label_set = label_set

    def _get_depth_m(self, frame_index: int, camera_index: int) -> FloatArray:
        return self._quantized_depth[frame_index, camera_index] * np.float32(1 / DEPTH_STEPS_PER_M)

    def extract_vehicle_points(self, frame_index: int) -> FloatArray:
        vehicle_masks = self._label_set.get_vehicle_mask(self._labels[frame_index])
        return np.concatenate(
            [
                extract_depth_points(vehicle_masks[index], self._get_depth_m(frame_index, index), camera)
                for index, camera in enumerate(self._cameras)
            ]
        )

    def score_visibility(self, vehicle_index: int, frame_index: int) -> int:
        return int(_find_observing_camera(self, self._cameras, vehicle_index, frame_index, self.plan_index) is not None)

    def estimate_ego_motion(self, frame_count: int) -> OdometryResult | None:
        if self._rgb is None:
            return None
        frames = (
            VideoFrame(
                rgb, self._label_set.get_static_mask(self._labels[frame_index, 0]), self._get_depth_m(frame_index, 0)
            )
            for frame_index, rgb in enumerate(self._rgb[:frame_count])
        )
        return run_visual_odometry(frames, frame_count, self._cameras[0])

    def _render_view(self, frame_index: int, camera_index: int) -> ImageArray:
        """Return RGB, or else grayscale depth, at `frame_index` and `camera_index`, with vehicle pixels tinted."""
        if camera_index == 0 and self._rgb is not None:
            image = self._rgb[frame_index].copy()
        else:
            gray = 40 + 20 * np.sqrt(self._get_depth_m(frame_index, camera_index).clip(0, 100))
            image = np.repeat(gray[..., None], 3, axis=-1)
        vehicle_mask = self._label_set.get_vehicle_mask(self._labels[frame_index, camera_index])
        image[vehicle_mask] = image[vehicle_mask] // 2 + np.array(PREDICTED_VEHICLE_RGB) // 2
        return image.astype(np.uint8)

    def reproject_frame(self, frame_index: int, candidate_index: int, camera_index: int) -> ImageArray:
        """Render frame `frame_index`, [H, W, 3], through camera `camera_index` of the ego on plan `candidate_index`."""
        axle_poses = self.case.axle_poses[:, frame_index]
        relative_pose = transform_to_frame(axle_poses[candidate_index], axle_poses[self.plan_index])
        views = [
            (self._render_view(frame_index, index), self._get_depth_m(frame_index, index), camera)
            for index, camera in enumerate(self._cameras)
        ]
        return reproject_views(views, self._cameras[camera_index], poses_to_transforms(relative_pose))[0]

    def render_reading(
        self, vehicle_index: int, frame_index: int, station: float, candidate_index: int
    ) -> ReadingImage:
        camera_index = _find_observing_camera(self, self._cameras, vehicle_index, frame_index, candidate_index) or 0
        if candidate_index == self.plan_index:
            rgb = self._render_view(frame_index, camera_index)
        else:
            rgb = self.reproject_frame(frame_index, candidate_index, camera_index)
        markers = self.compute_markers(vehicle_index, frame_index, station, candidate_index)
        return _create_reading_image(rgb, self._cameras[camera_index], markers)


class VideoPrediction(SensorPrediction):
    """RGB frames of one camera, with a detector's 2D boxes (x0, y0, x1, y1 in pixels).

    A vehicle's distance is known in the first frame, and its box grows as the distance falls. The ground-truth
    vehicle is translated along the route until its projected box has the detected height, or the detected width if
    the top or bottom is truncated. Straight ahead, this gives initial distance × initial size / current size.
    """

    kind = "RGB and boxes"
    min_ego_shift_m = 1.0
    relative_range_error = CAMERA_RANGE_ERROR
    supports_repair = False

    def __init__(
        self, case: CrashCase, plan_index: int, rgb: ImageArray, boxes: FloatArray, camera: PinholeCamera
    ) -> None:
        """`rgb` is [F, H, W, 3], and `boxes` is [M, 5]: frame, x0, y0, x1, y1."""
        super().__init__(case, plan_index)
        self._rgb = rgb
        self._camera = camera
        self._image_width = camera.image_shape[1]
        self._max_coordinates = np.tile(camera.image_shape[::-1], 2)
        clipped_boxes = boxes[:, 1:].clip(0, self._max_coordinates)
        has_area = (clipped_boxes[:, 2:] > clipped_boxes[:, :2]).all(axis=1)
        self._detections = [clipped_boxes[has_area & (boxes[:, 0] == frame_index)] for frame_index in range(len(rgb))]

    def _project_shifted_boxes(self, vehicle_index: int, frame_index: int, shifts_m: FloatArray) -> FloatArray:
        """Return the unclipped 2D boxes [D, 4] of a vehicle that is translated along the route.

        Args:
            vehicle_index: the vehicle's index in the case.
            frame_index: the frame's index in the case.
            shifts_m: [D] the distances ahead of its ground-truth station.
        """
        case = self.case
        station, offset = case.vehicle_frenet[vehicle_index, frame_index]
        poses = frenet_to_cartesian(case.route[None], station + np.r_[0.0, shifts_m][None], offset)[0]
        local_corners = transform_to_frame(case.vehicle_corners[vehicle_index, frame_index], poses[0])
        shifted_corners = transform_from_frame(np.broadcast_to(local_corners, (len(shifts_m), 4, 2)), poses[1:])
        footprints = transform_to_frame(shifted_corners, case.axle_poses[self.plan_index, frame_index])
        cuboids = np.concatenate([_append_height(footprints, z) for z in (0.0, ASSUMED_VEHICLE_HEIGHT_M)], axis=1)
        pixels, _ = self._camera.project_points(cuboids)
        return np.concatenate([pixels.min(axis=1), pixels.max(axis=1)], axis=1)

    def _project_true_box(self, vehicle_index: int, frame_index: int) -> FloatArray:
        return self._project_shifted_boxes(vehicle_index, frame_index, np.zeros(1))[0]

    def _is_untruncated(self, box: FloatArray) -> BoolArray:
        """Return whether the width and the height of `box` are inside the image, [2]."""
        margin = TRUNCATION_MARGIN_FRACTION * self._image_width
        return (box[:2] > margin) & (box[2:] < self._max_coordinates[2:] - margin)

    def _compute_horizontal_iou(self, first_boxes: FloatArray, second_boxes: FloatArray) -> FloatArray:
        """Return the IoU of the x intervals of `first_boxes` and `second_boxes` [..., 4]. It ignores camera pitch."""
        first_boxes, second_boxes = (
            first_boxes.clip(0, self._max_coordinates),
            second_boxes.clip(0, self._max_coordinates),
        )
        intersection = np.minimum(first_boxes[..., 2], second_boxes[..., 2]) - np.maximum(
            first_boxes[..., 0], second_boxes[..., 0]
        )
        union = np.maximum(first_boxes[..., 2], second_boxes[..., 2]) - np.minimum(
            first_boxes[..., 0], second_boxes[..., 0]
        )
        return intersection / np.maximum(union, 1.0)

    def _matches_vertically(self, box: FloatArray, expected_box: FloatArray) -> bool:
        """Return whether `box` has the bottom edge of `expected_box`, and at least half of its visible height."""
        image_height = self._camera.image_shape[0]
        expected_top, expected_bottom = expected_box[1::2].clip(0, image_height)
        height = box[3] - box[1]
        tolerance = np.dot(_MAX_BOTTOM_ERROR_FRACTIONS, (image_height, height))
        return bool(abs(box[3] - expected_bottom) <= tolerance and height >= (expected_bottom - expected_top) / 2)

    def _calibrate_box_scale(self, vehicle_index: int) -> FloatArray:
        """Return the ratio [2] of detected to projected size of `vehicle_index` in frame 0; NaN where unknown."""
        expected_box = self._project_true_box(vehicle_index, 0)
        detections = np.array([box for box in self._detections[0] if self._matches_vertically(box, expected_box)])
        if not len(detections) or (ious := self._compute_horizontal_iou(detections, expected_box)).max() < 0.5:
            return np.full(2, np.nan)
        box = detections[ious.argmax()]
        return np.where(self._is_untruncated(box), (box[2:] - box[:2]) / (expected_box[2:] - expected_box[:2]), np.nan)

    def _fit_rear_station(self, vehicle_index: int, frame_index: int) -> tuple[float, bool]:
        """Return the smallest rear station that fits a detection, and whether it is exact or only an upper bound.

        The detections of frame `frame_index` are compared with the projected box of vehicle `vehicle_index`.
        """
        case = self.case
        start_station, end_station = case.get_search_window(vehicle_index, self.plan_index, frame_index)
        axle_station = case.ego_stations[self.plan_index, frame_index] - case.rear_axle_m
        start_station = max(start_station, axle_station + self._camera.ego_from_camera[0, 3])
        stations = np.arange(end_station, start_station + 0.1, -0.02)  # from far to near
        if not len(stations):
            return np.nan, False
        scale = self._calibrate_box_scale(vehicle_index)
        expected_boxes = self._project_shifted_boxes(
            vehicle_index, frame_index, stations - case.vehicle_rear_stations[vehicle_index, frame_index]
        )
        centers = (expected_boxes[:, 2:] + expected_boxes[:, :2]) / 2
        half_sizes = (expected_boxes[:, 2:] - expected_boxes[:, :2]) / 2
        x_intervals = (centers[:, :1] + half_sizes[:, :1] * scale[0] * [-1, 1]).clip(0, self._image_width)
        widths = np.ptp(x_intervals, axis=1)
        heights = 2 * half_sizes[:, 1] * scale[1]
        fits = []
        for box in self._detections[frame_index]:
            has_width, has_height = self._is_untruncated(box) & np.isfinite(scale)
            size_ratios = heights / (box[3] - box[1]) if has_height else widths / (box[2] - box[0])
            station_index = np.argmax(size_ratios >= 0.999)  # the farthest station at which the box is large enough
            expected_box, width_ratio = expected_boxes[station_index], widths[station_index] / (box[2] - box[0])
            is_distorted = (
                has_width and has_height and max(width_ratio, 1 / max(width_ratio, 1e-9)) > MAX_ASPECT_RATIO_CHANGE
            )
            if (
                station_index > 0
                and not is_distorted
                and self._compute_horizontal_iou(box, expected_box) >= 0.4
                and self._matches_vertically(box, expected_box)
            ):
                fits.append((float(stations[station_index]), bool(has_width or has_height)))
        return min(fits, default=(np.nan, False))

    def score_visibility(self, vehicle_index: int, frame_index: int) -> int:
        frame_indices = (0, frame_index)
        if any(
            _find_observing_camera(self, [self._camera], vehicle_index, index, self.plan_index) is None
            for index in frame_indices
        ):
            return 0
        boxes = self._project_shifted_boxes(vehicle_index, frame_index, np.r_[0.0, self.case.ego_shifts[frame_index]])
        true_height, leaked_height = boxes[:, 3] - boxes[:, 1]
        if true_height - leaked_height < MIN_BOX_GROWTH_FRACTION * self._image_width:
            return 0
        is_untruncated = [self._is_untruncated(self._project_true_box(vehicle_index, index)) for index in frame_indices]
        return int(np.all(is_untruncated, axis=0).sum())  # how many of width and height are measurable

    def estimate_rear_station(self, vehicle_index: int, frame_index: int) -> float:
        station, is_exact = self._fit_rear_station(vehicle_index, frame_index)
        return station if is_exact else np.nan

    def estimate_rear_bound(self, vehicle_index: int, frame_index: int) -> float:
        return self._fit_rear_station(vehicle_index, frame_index)[0]

    def detect_collision(self, candidate_index: int, frame_index: int) -> bool:
        return (
            self.compute_gap(self.estimate_rear_bound(self.case.lead_index, frame_index), candidate_index, frame_index)
            < 0
        )

    def _create_video_frame(self, frame_index: int) -> VideoFrame:
        static_mask = np.ones(self._camera.image_shape, dtype=bool)
        for x0, y0, x1, y1 in np.rint(self._detections[frame_index]).astype(int):
            static_mask[y0:y1, x0:x1] = False
        return VideoFrame(self._rgb[frame_index], static_mask)

    def estimate_ego_motion(self, frame_count: int) -> OdometryResult:
        return run_visual_odometry(map(self._create_video_frame, range(frame_count)), frame_count, self._camera)

    def render_reading(
        self, vehicle_index: int, frame_index: int, station: float, candidate_index: int
    ) -> ReadingImage:
        markers = self.compute_markers(vehicle_index, frame_index, station, candidate_index)
        return _create_reading_image(self._rgb[frame_index], self._camera, markers)
