"""An adapter from an occupancy model to `WorldModel`, for models that are fast enough to run in closed loop."""

import warnings
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.optimize import linear_sum_assignment

from leaksim.errors import PluginError, create_unknown_name_error
from leaksim.geometry import transform_from_frame, transform_to_frame
from leaksim.models import FromFunction
from leaksim.scenes.logs.nuscenes_ego import REAR_AXLE_FRACTION
from leaksim.sensors.answer_validation import parse_occupancy
from leaksim.sensors.conventions import (
    CONVENTIONS,
    GENERIC_POSE_CONVENTION,
    compute_axle_poses,
    compute_axle_transforms,
)
from leaksim.sensors.output_conversion import convert_output
from leaksim.sensors.point_clouds import GRID_HALF_EXTENT_M, VOXEL_SIZE_M, extract_voxel_points
from leaksim.sensors.readings import MAX_LOST_FRACTION
from leaksim.sim import AgentType
from leaksim.units import DECISION_DT_S, DEFAULT_HISTORY_STEPS, DEFAULT_HORIZON_STEPS, BoolArray, FloatArray, IntArray

OCCUPANCY_CONVENTION_NAMES = (GENERIC_POSE_CONVENTION, "sparseworld-tc", "dome", "i2-world")
_MIN_TRACKED_COUNT = 40
"""`MAX_LOST_FRACTION` is enforced once this many vehicles have been tracked."""
_LATERAL_GATE_M = 2.0
"""The maximum lateral distance between a vehicle's expected pose and its matched detection."""
_GROUP_NAMES = ("vehicles", "vehicles ahead", "vehicles that the plan would hit")
_AHEAD_GROUP_INDEX = 1


def _transform_to_each_pose(points: FloatArray, poses: FloatArray) -> FloatArray:
    """Return `points` [M, 2] in the frame of each of `poses` [n, 3], as [n, M, 2]."""
    return transform_to_frame(np.broadcast_to(points, (len(poses), *points.shape)), poses)


def _compute_centroids(
    points: FloatArray, component_ids: IntArray, expected_poses: FloatArray, sizes: FloatArray
) -> FloatArray:
    """Return the centroids [K, 2] of the connected components `component_ids` [M] of `points` [M, 2].

    Vehicles that touch form one component. A component that contains several of `expected_poses` [n, 3] is
    therefore split, by assigning each point to the nearest of their boxes, of `sizes` [n, 2].
    """
    vehicle_count = len(expected_poses)
    if not vehicle_count:
        return np.empty((0, 2))
    distances = np.abs(_transform_to_each_pose(points, expected_poses))
    longitudinal_m, lateral_m = distances[..., 0], distances[..., 1]
    vehicle_indices, center_point_indices = np.nonzero(np.maximum(longitudinal_m, lateral_m) < VOXEL_SIZE_M)
    vehicle_component_ids = np.full(vehicle_count, -1)
    vehicle_component_ids[vehicle_indices] = component_ids[center_point_indices]
    box_distances = np.maximum(longitudinal_m - sizes[:, :1] / 2, lateral_m - sizes[:, 1:] / 2)
    nearest_vehicle_indices = np.where(vehicle_component_ids[:, None] == component_ids, box_distances, np.inf).argmin(
        axis=0
    )
    cluster_keys = component_ids * vehicle_count + nearest_vehicle_indices
    _, cluster_indices, point_counts = np.unique(cluster_keys, return_inverse=True, return_counts=True)
    return np.column_stack([np.bincount(cluster_indices, points[:, axis]) / point_counts for axis in (0, 1)])


def _match_centroids(
    expected_poses: FloatArray, centroids: FloatArray, longitudinal_gate_m: float
) -> tuple[IntArray, IntArray]:
    """Return matched indices into `expected_poses` [n, 3] and `centroids` [K, 2], by gated linear assignment.

    A match lies within an ellipse with the semi-axes `longitudinal_gate_m` and `_LATERAL_GATE_M`.
    """
    offsets = _transform_to_each_pose(centroids, expected_poses)
    costs = np.minimum(np.hypot(offsets[..., 0] / longitudinal_gate_m, offsets[..., 1] / _LATERAL_GATE_M), 1.0)
    vehicle_indices, detection_indices = linear_sum_assignment(costs)
    is_inside_gate = costs[vehicle_indices, detection_indices] < 1.0
    return vehicle_indices[is_inside_gate], detection_indices[is_inside_gate]


def _get_last_displacements(scene: SimpleNamespace) -> FloatArray:
    """Return the displacements [n, 2] in m of the agents of `scene` over its last step; 0 for a new agent."""
    return np.where(scene.valid[:, -2, None], scene.agents[:, -1, :2] - scene.agents[:, -2, :2], 0.0)


def _track_vehicles(
    scene: SimpleNamespace, vehicle_masks: list[BoolArray], axle_poses: FloatArray, dt_s: float
) -> tuple[FloatArray, BoolArray, BoolArray]:
    """Track the n agents of `scene` through F `vehicle_masks`, `dt_s` apart and centered on `axle_poses` [F, 3].

    The masks contain only vehicles, so every other agent continues at constant velocity.

    Returns:
        The positions [n, F + 1, 2], starting with the current ones; the mask [n] of vehicles expected inside any
        grid; and the mask [n] of those that had no match in such a grid.
    """
    current_poses, is_vehicle = scene.agents[:, -1], scene.agent_types == AgentType.VEHICLE
    vehicle_slots = np.flatnonzero(is_vehicle)
    displacements = _get_last_displacements(scene) * dt_s / DECISION_DT_S
    is_tracked, is_lost = np.zeros((2, len(current_poses)), dtype=bool)
    trajectory = [current_poses[:, :2]]
    for vehicle_mask, axle_pose in zip(vehicle_masks, axle_poses, strict=True):
        positions = trajectory[-1] + displacements
        grid_distances = np.abs(transform_to_frame(positions, axle_pose)).max(axis=1)
        is_inside_grid = is_vehicle & (grid_distances < GRID_HALF_EXTENT_M - scene.size[:, 0])
        expected_poses = np.hstack([positions, current_poses[:, 2:]])[is_vehicle]
        voxel_points, component_ids = extract_voxel_points(vehicle_mask)
        points = transform_from_frame(voxel_points[:, :2], axle_pose)
        centroids = _compute_centroids(points, component_ids, expected_poses, scene.size[is_vehicle])
        matched_indices, detection_indices = _match_centroids(expected_poses, centroids, 3.0 + 12.0 * dt_s**2)
        vehicle_indices = vehicle_slots[matched_indices]
        is_updated = is_inside_grid[vehicle_indices]
        positions[vehicle_indices[is_updated]] = centroids[detection_indices[is_updated]]
        is_tracked |= is_inside_grid
        is_lost |= is_inside_grid & ~np.isin(np.arange(len(current_poses)), vehicle_indices)
        displacements = positions - trajectory[-1]
        trajectory.append(positions)
    return np.stack(trajectory, axis=1), is_tracked, is_lost


class FromOccupancy(FromFunction):
    """A world model built from a function that predicts occupancy in the future ego frames.

    Each vehicle is matched to the connected component nearest to its expected position. A vehicle outside the grid
    continues at constant velocity. So does an unmatched one, so that a planner still avoids it, but it is counted in
    `lost`, and the first in the lane ahead raises a warning. Losing over a quarter of all vehicles, of those in
    the lane ahead, or of those that the plan would hit raises `PluginError`, because such a model would appear to
    have no leak. Agents other than vehicles continue at constant velocity.

    Args:
        function: called as `function(scene, plan)`, with `scene` as for `FromFunction`. `plan` and the result are
            those of the answer script for `model`. For plain poses they are P(k), [T, 4, 4], and
            `{"occupancy": [T, 200, 200, 16], "label_set": ...}`, both starting 0.5 s ahead.
        model: the plan convention: "poses", "sparseworld-tc", "dome" or "i2-world".
        own_inputs: whether `function` loads its own inputs, as for `FromFunction`.
        rear_axle: the distance in m of the rear axle behind the ego's center. By default it is the same fraction of
            the length as on the nuScenes ego vehicle.
    """

    def __init__(
        self,
        function: Callable[[Any, FloatArray], dict[str, Any]],
        model: str = GENERIC_POSE_CONVENTION,
        own_inputs: bool = False,
        rear_axle: float | None = None,
    ) -> None:
        if model not in OCCUPANCY_CONVENTION_NAMES:
            raise create_unknown_name_error("occupancy model", model, OCCUPANCY_CONVENTION_NAMES)
        super().__init__(self._predict_positions, own_inputs)
        self.name = getattr(function, "__name__", type(function).__name__)
        self._predict_occupancy = function
        self._convention_name = model
        self._rear_axle_m = rear_axle
        self._tracked_counts, self._lost_counts = np.zeros((2, len(_GROUP_NAMES)), dtype=int)

    @property
    def tracked(self) -> IntArray:
        """[2] the number of vehicles tracked over all predictions: in total, and in the lane ahead."""
        return self._tracked_counts[:2]

    @property
    def lost(self) -> IntArray:
        """[2] how many of `tracked` were lost."""
        return self._lost_counts[:2]

    def _predict_vehicle_masks(
        self, scene: SimpleNamespace, plan: FloatArray, rear_axle_m: float
    ) -> tuple[list[BoolArray], FloatArray]:
        """Return the vehicle mask [200, 200, 16] of each of F future frames, and their times [F] in s.

        Args:
            scene: one scene, as for `FromFunction`.
            plan: [T, 3] the poses of the ego's center.
            rear_axle_m: the distance of the rear axle behind that center.
        """
        if self._convention_name == GENERIC_POSE_CONVENTION:
            encoded_plan = compute_axle_transforms(plan, rear_axle_m)
            frame_indices = np.arange(len(plan))
            times_s = DECISION_DT_S * (frame_indices + 1)
        elif len(plan) != DEFAULT_HORIZON_STEPS or len(scene.ego) < DEFAULT_HISTORY_STEPS:
            raise PluginError(
                f"{self._convention_name} requires a horizon of {DEFAULT_HORIZON_STEPS} steps and a history of at "
                f"least {DEFAULT_HISTORY_STEPS}, not {len(plan)} and {len(scene.ego)}"
            )
        else:
            convention = CONVENTIONS[self._convention_name]
            poses = np.concatenate([scene.ego[-DEFAULT_HISTORY_STEPS:], plan])
            pose_indices = np.rint(convention.plan_times_s / DECISION_DT_S).astype(int) + DEFAULT_HISTORY_STEPS - 1
            encoded_plan = convention.encode_poses(poses[pose_indices], rear_axle_m)
            frame_indices = np.flatnonzero(convention.frame_times_s > 0)
            times_s = convention.frame_times_s[frame_indices]
        output = self._predict_occupancy(scene, encoded_plan)
        try:
            arrays = convert_output(self._convention_name, output, frame_indices.tolist())
            labels, label_set = parse_occupancy(arrays, len(frame_indices))
        except ValueError as error:
            raise PluginError(f"model {self.name}, in scene {scene.name} at {scene.time:g} s: {error}") from None
        return [label_set.get_vehicle_mask(frame_labels) for frame_labels in labels], times_s

    def _predict_positions(self, scene: SimpleNamespace, plan: FloatArray) -> FloatArray:
        """Return the positions [n, T, 2] of the vehicles of `scene` under `plan` [T, 3]."""
        rear_axle_m = REAR_AXLE_FRACTION * scene.ego_size[0] if self._rear_axle_m is None else self._rear_axle_m
        vehicle_masks, times_s = self._predict_vehicle_masks(scene, plan, rear_axle_m)
        axle_poses = compute_axle_poses(plan[np.rint(times_s / DECISION_DT_S).astype(int) - 1], rear_axle_m)
        positions, is_tracked, is_lost = _track_vehicles(scene, vehicle_masks, axle_poses, dt_s=times_s[0])
        self._update_lost_counts(scene, plan, is_tracked, is_lost)
        interpolate = make_interp_spline(np.r_[0.0, times_s], positions, k=1, axis=1)
        return interpolate(DECISION_DT_S * np.arange(1, len(plan) + 1))

    def _update_lost_counts(
        self, scene: SimpleNamespace, plan: FloatArray, is_tracked: BoolArray, is_lost: BoolArray
    ) -> None:
        """Add the masks `is_tracked` and `is_lost` [n] of `scene` under `plan` to the counts, and check those."""
        positions = scene.agents[:, -1, :2]
        is_inside_grid = np.abs(positions).max(axis=1) < GRID_HALF_EXTENT_M
        is_ahead = (positions[:, 0] > 0) & (np.abs(positions[:, 1]) < 1.5)
        final_x = positions[:, 0] + len(plan) * _get_last_displacements(scene)[:, 0]
        is_hit = is_ahead & (final_x - plan[-1, 0] < 0.5 * (scene.size[:, 0] + scene.ego_size[0]))
        group_masks = np.array([is_inside_grid, is_inside_grid & is_ahead, is_inside_grid & is_hit])
        lost_counts = (group_masks & is_lost).sum(axis=1)
        if lost_counts[_AHEAD_GROUP_INDEX] and not self.lost[_AHEAD_GROUP_INDEX]:
            warnings.warn(
                f"model {self.name} lost a vehicle ahead in scene {scene.name} at {scene.time:g} s; lost vehicles "
                "continue at constant velocity, so measure its leak with leaksim export and leaksim score",
                stacklevel=2,
            )
        self._tracked_counts += (group_masks & is_tracked).sum(axis=1)
        self._lost_counts += lost_counts
        for group_name, lost_count, tracked_count in zip(
            _GROUP_NAMES, self._lost_counts, self._tracked_counts, strict=True
        ):
            if tracked_count >= _MIN_TRACKED_COUNT and lost_count > MAX_LOST_FRACTION * tracked_count:
                raise PluginError(
                    f"model {self.name} has lost {lost_count} of {tracked_count} {group_name} from its grids as of "
                    f"scene {scene.name}; check its axes and coordinate frame, or inspect its output with "
                    "leaksim export and leaksim score"
                )
