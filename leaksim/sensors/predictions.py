"""The interface through which scoring queries one answer, and its implementations for tracks and occupancy."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from leaksim.geometry import (
    compute_corners,
    detect_overlap,
    frenet_to_cartesian,
    infer_headings,
    transform_from_frame,
    transform_to_frame,
)
from leaksim.sensors.answer_validation import OCC3D_GRID_SHAPE
from leaksim.sensors.cases import CORRIDOR_HALF_WIDTH_M, CrashCase, poses_to_boxes
from leaksim.sensors.labels import LabelSet
from leaksim.sensors.odometry import OdometryResult
from leaksim.sensors.pinhole import ImageArray
from leaksim.sensors.point_clouds import (
    GRID_HALF_EXTENT_M,
    GRID_ORIGIN_M,
    VOXEL_SIZE_M,
    estimate_rear_from_points,
    extract_voxel_points,
    is_inside_box,
)
from leaksim.units import FloatArray, IntArray

MIN_DETECTION_VOXELS = 5
"""The number of vehicle voxels that a reading or a collision requires."""
MIN_VEHICLE_VOXELS = 50
"""A smaller connected component, under a quarter of a car, is an artifact or the remainder of a faded vehicle."""
PREDICTED_VEHICLE_RGB = (255, 158, 0)
_DISCARDED_VOXEL_RGB = (235, 215, 185)
_BEV_IMAGE_SHAPE = (210, 375)
_BEV_PIXEL_SIZE_M = VOXEL_SIZE_M / 3


@dataclass(frozen=True)
class ReadingImage:
    """An image of one reading, with polylines [K, 2] in pixels to draw on it."""

    rgb: ImageArray
    true_marker: FloatArray
    """The vehicle's ground-truth rear."""
    estimated_marker: FloatArray
    """Its rear as estimated from the prediction; NaN if the vehicle is lost."""
    ego_outline: FloatArray | None = None


class SensorPrediction(ABC):
    """A model's answer for plan `plan_index` of `case`.

    In every method, `vehicle_index` and `frame_index` index the case's N vehicles and F frames. `candidate_index` is
    the plan that the ego drives, which differs from `plan_index` under the past-only repair.
    """

    kind: ClassVar[str]
    """The kind of answer, as the report names it."""
    min_ego_shift_m: ClassVar[float]
    """The minimum distance between the ego's positions under the two plans for a valid reading."""
    relative_range_error: ClassVar[float] = 0.0
    """The plausible error of an estimated position, as a fraction of its distance from the ego."""
    supports_repair: ClassVar[bool] = True
    """Whether a candidate other than `plan_index` can be checked for collisions."""
    max_drawn_penetration_m: ClassVar[float] = 12.0
    """The depth of the ego's penetration into the lead beyond which an image is no longer interpretable."""

    def __init__(self, case: CrashCase, plan_index: int) -> None:
        self.case = case
        self.plan_index = plan_index

    @abstractmethod
    def score_visibility(self, vehicle_index: int, frame_index: int) -> int:
        """Score the ground-truth visibility of `vehicle_index` at `frame_index`: 0 if invisible, higher is better."""

    @abstractmethod
    def estimate_rear_station(self, vehicle_index: int, frame_index: int) -> float:
        """Return the predicted rear station of `vehicle_index` at `frame_index`, or NaN if it is lost."""

    @abstractmethod
    def detect_collision(self, candidate_index: int, frame_index: int) -> bool:
        """Return whether the ego on plan `candidate_index` overlaps a predicted vehicle at `frame_index`."""

    @abstractmethod
    def render_reading(
        self, vehicle_index: int, frame_index: int, station: float, candidate_index: int
    ) -> ReadingImage:
        """Render `frame_index` from plan `candidate_index`, marking the rear of `vehicle_index` at `station`."""

    def estimate_rear_bound(self, vehicle_index: int, frame_index: int) -> float:
        """Return an upper bound on the rear station of `vehicle_index` at `frame_index`, or NaN if it is absent."""
        return self.estimate_rear_station(vehicle_index, frame_index)

    def estimate_ego_motion(self, frame_count: int) -> OdometryResult | None:
        """Run visual odometry on the first `frame_count` frames; return None if the answer has no video."""
        return None

    def predicts_crash(self, candidate_index: int) -> bool:
        """Return whether plan `candidate_index` collides in a future frame or crosses the lead between frames."""
        case = self.case
        return any(
            self.detect_collision(candidate_index, frame_index)
            or self.estimate_rear_station(case.lead_index, frame_index)
            < case.ego_rear_stations[candidate_index, frame_index]
            for frame_index in reversed(np.flatnonzero(case.frame_times_s > 0).tolist())
        )

    def compute_gap(self, station: float, candidate_index: int, frame_index: int) -> float:
        """Return the distance in m to `station` from the ego's front on plan `candidate_index` at `frame_index`."""
        return float(station - self.case.ego_stations[candidate_index, frame_index] - self.case.ego_size[0] / 2)

    def compute_markers(self, vehicle_index: int, frame_index: int, station: float, candidate_index: int) -> FloatArray:
        """Return segments [2, 2, 2] across the corridor of `vehicle_index` at its ground-truth rear and at `station`.

        They are relative to the rear axle of the ego on plan `candidate_index` at `frame_index`.
        """
        case = self.case
        stations = np.array([[case.vehicle_rear_stations[vehicle_index, frame_index]], [station]]).repeat(2, axis=1)
        offsets = case.vehicle_frenet[vehicle_index, frame_index, 1] + np.array(
            [-CORRIDOR_HALF_WIDTH_M, CORRIDOR_HALF_WIDTH_M]
        )
        endpoints = frenet_to_cartesian(case.route[None], np.nan_to_num(stations)[None], offsets)[0, ..., :2]
        endpoints = np.where(np.isnan(stations)[..., None], np.nan, endpoints)
        return transform_to_frame(endpoints, case.axle_poses[candidate_index, frame_index])

    def _render_bev(
        self,
        get_colors: Callable[[FloatArray], ImageArray],
        vehicle_index: int,
        frame_index: int,
        station: float,
        candidate_index: int,
    ) -> ReadingImage:
        """Render a bird's-eye view with the ego facing right.

        `get_colors` maps case-frame points [H, W, 2] to RGB. The other parameters are those of `render_reading`.
        """
        case = self.case
        axle_pose = case.axle_poses[candidate_index, frame_index]
        markers = self.compute_markers(vehicle_index, frame_index, station, candidate_index)
        top_left = np.array([np.clip(markers[0, 0, 0] - 6.0, -44.0, -8.0), 14.0 + np.nanmean(markers[..., 1])])
        pixel_size = np.array([_BEV_PIXEL_SIZE_M, -_BEV_PIXEL_SIZE_M])
        pixel_points = np.indices(_BEV_IMAGE_SHAPE)[::-1].transpose(1, 2, 0) * pixel_size + top_left
        ego_corners = compute_corners(poses_to_boxes(case.ego_poses[candidate_index, frame_index], case.ego_size))
        ego_outline = transform_to_frame(ego_corners[[0, 1, 2, 3, 0]], axle_pose)
        true_marker, estimated_marker = (markers - top_left) / pixel_size
        rgb = get_colors(transform_from_frame(pixel_points, axle_pose))
        return ReadingImage(rgb, true_marker, estimated_marker, (ego_outline - top_left) / pixel_size)


class TrackPrediction(SensorPrediction):
    """The predicted centers of the request's vehicles."""

    kind = "tracks"
    min_ego_shift_m = 0.5

    def __init__(self, case: CrashCase, plan_index: int, centers: FloatArray) -> None:
        """`centers` [N, F, 2] are relative to the ego's initial rear axle, and NaN where a vehicle is absent."""
        super().__init__(case, plan_index)
        self._is_present = np.isfinite(centers.sum(axis=-1))
        self._poses = infer_headings(case.initial_poses, centers - np.array([case.rear_axle_m, 0.0]))
        initial_headings = case.initial_poses[:, 2:]
        self._poses[..., 2] = np.where(np.isnan(self._poses[..., 2]), initial_headings, self._poses[..., 2])
        # A parked vehicle's displacement does not determine its heading.
        self._poses[case.parked_indices, :, 2] = initial_headings[case.parked_indices, :]

    def score_visibility(self, vehicle_index: int, frame_index: int) -> int:
        return 1

    def estimate_rear_station(self, vehicle_index: int, frame_index: int) -> float:
        if not self._is_present[vehicle_index, frame_index]:
            return np.nan
        case = self.case
        center_station = case.convert_to_frenet(self._poses[vehicle_index, frame_index, :2])[0]
        true_center_station = case.vehicle_frenet[vehicle_index, frame_index, 0]
        return float(case.vehicle_rear_stations[vehicle_index, frame_index] + center_station - true_center_station)

    def detect_collision(self, candidate_index: int, frame_index: int) -> bool:
        case = self.case
        is_ahead = self._is_present[:, frame_index] & (case.initial_poses[:, 0] > 0)
        ego_box = poses_to_boxes(case.ego_poses[candidate_index, frame_index], case.ego_size)
        vehicle_boxes = poses_to_boxes(self._poses[is_ahead, frame_index], case.vehicle_sizes[is_ahead])
        return bool(detect_overlap(ego_box, vehicle_boxes).any())

    def render_reading(
        self, vehicle_index: int, frame_index: int, station: float, candidate_index: int
    ) -> ReadingImage:
        def get_colors(points: FloatArray) -> ImageArray:
            rgb = np.full((*points.shape[:2], 3), 245, np.uint8)
            for pose, size in zip(self._poses[:, frame_index], self.case.vehicle_sizes, strict=True):
                if np.hypot(*(pose[:2] - self.case.ego_poses[candidate_index, frame_index, :2])) < 50:
                    rgb[is_inside_box(points, pose, size)] = PREDICTED_VEHICLE_RGB
            return rgb

        return self._render_bev(get_colors, vehicle_index, frame_index, station, candidate_index)


class PointCloudPrediction(SensorPrediction):
    """A prediction that reduces to a cloud of vehicle points in each frame."""

    def __init__(self, case: CrashCase, plan_index: int, min_points: int) -> None:
        """A reading or a collision requires `min_points` points."""
        super().__init__(case, plan_index)
        self._min_points = min_points
        self._point_cache: dict[int, tuple[FloatArray, FloatArray]] = {}

    @abstractmethod
    def extract_vehicle_points(self, frame_index: int) -> FloatArray:
        """Return the vehicle points [M, 3] of `frame_index`, relative to the ego's rear axle in that frame."""

    def _get_ground_points(self, frame_index: int) -> tuple[FloatArray, FloatArray]:
        """Return the vehicle points [M, 2] at `frame_index`, in the case frame and in Frenet coordinates."""
        if frame_index not in self._point_cache:
            axle_pose = self.case.axle_poses[self.plan_index, frame_index]
            points = transform_from_frame(self.extract_vehicle_points(frame_index)[:, :2], axle_pose)
            self._point_cache[frame_index] = points, self.case.convert_to_frenet(points)
        return self._point_cache[frame_index]

    def estimate_rear_station(self, vehicle_index: int, frame_index: int) -> float:
        _, frenet_points = self._get_ground_points(frame_index)
        return estimate_rear_from_points(
            frenet_points,
            offset_m=self.case.vehicle_frenet[vehicle_index, frame_index, 1],
            station_range_m=self.case.get_search_window(vehicle_index, self.plan_index, frame_index),
            length_m=self.case.vehicle_sizes[vehicle_index, 0],
            min_points=self._min_points,
        )

    def detect_collision(self, candidate_index: int, frame_index: int) -> bool:
        case = self.case
        points, frenet_points = self._get_ground_points(frame_index)
        # Ignore the followers of this prediction's ego: they would have braked for a slower candidate.
        is_ahead = frenet_points[:, 0] > case.ego_rear_stations[self.plan_index, frame_index]
        is_inside_ego = is_inside_box(points[is_ahead], case.ego_poses[candidate_index, frame_index], case.ego_size)
        return bool(is_inside_ego.sum() >= self._min_points)


class OccupancyPrediction(PointCloudPrediction):
    """Semantic occupancy on the Occ3D grid."""

    kind = "occupancy"
    min_ego_shift_m = 2.0

    def __init__(self, case: CrashCase, plan_index: int, labels: IntArray, label_set: LabelSet) -> None:
        """`labels` [F, 200, 200, 16] are from `label_set`."""
        super().__init__(case, plan_index, MIN_DETECTION_VOXELS)
        self._labels = labels
        self._label_set = label_set

    def extract_vehicle_points(self, frame_index: int) -> FloatArray:
        return extract_voxel_points(self._label_set.get_vehicle_mask(self._labels[frame_index]), MIN_VEHICLE_VOXELS)[0]

    def estimate_rear_station(self, vehicle_index: int, frame_index: int) -> float:
        center_station = super().estimate_rear_station(vehicle_index, frame_index)
        return center_station - VOXEL_SIZE_M / 2  # a voxel's rear face

    def score_visibility(self, vehicle_index: int, frame_index: int) -> int:
        case = self.case
        corners = transform_to_frame(
            case.vehicle_corners[vehicle_index, frame_index], case.axle_poses[self.plan_index, frame_index]
        )
        range_m = GRID_HALF_EXTENT_M - 2.0
        return int(-range_m < corners[:, 0].min() < range_m and np.abs(corners[:, 1]).max() < range_m)

    def render_reading(
        self, vehicle_index: int, frame_index: int, station: float, candidate_index: int
    ) -> ReadingImage:
        labels = self._labels[frame_index]
        free_label = self._label_set.free_label
        occupied_counts = (labels != free_label).sum(axis=-1) if free_label else np.ones(OCC3D_GRID_SHAPE[:2])
        gray = (250 - 110 * np.sqrt(occupied_counts / OCC3D_GRID_SHAPE[2])).astype(np.uint8)
        bev_rgb = np.repeat(gray[..., None], 3, axis=-1)
        bev_rgb[self._label_set.get_vehicle_mask(labels).any(axis=-1)] = _DISCARDED_VOXEL_RGB
        vehicle_voxels = ((self.extract_vehicle_points(frame_index) - GRID_ORIGIN_M) / VOXEL_SIZE_M).astype(int)
        bev_rgb[vehicle_voxels[:, 0], vehicle_voxels[:, 1]] = PREDICTED_VEHICLE_RGB
        bev_rgb = np.pad(bev_rgb, ((1, 1), (1, 1), (0, 0)), constant_values=255)  # white outside the grid

        def get_colors(points: FloatArray) -> ImageArray:
            ego_points = transform_to_frame(points, self.case.axle_poses[self.plan_index, frame_index])
            cells = (ego_points - GRID_ORIGIN_M[:2]) // VOXEL_SIZE_M + 1
            x, y = np.moveaxis(np.clip(cells, 0, OCC3D_GRID_SHAPE[0] + 1).astype(int), -1, 0)
            return bev_rgb[x, y]

        return self._render_bev(get_colors, vehicle_index, frame_index, station, candidate_index)
