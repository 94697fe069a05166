"""The ground truth of one exported window: a time in a scene, the ego plans of one protocol and the logged future.

Poses are in the case frame: the ego frame at that time, with its origin at the center of the ego's box. Stations
and lateral offsets are Frenet coordinates on the ego's route.
"""

from functools import cached_property
from typing import Literal

import msgspec
import numpy as np

from leaksim.geometry import Boxes, build_route, cartesian_to_frenet, compute_corners
from leaksim.sensors.conventions import compute_axle_poses
from leaksim.units import FloatArray

REQUEST_PLANS = ("logged", "counterfactual", "past-only-hold", "past-only-brake")
LOGGED_PLAN, COUNTERFACTUAL_PLAN, HOLD_PLAN, BRAKE_PLAN = range(len(REQUEST_PLANS))
"""Indices into `REQUEST_PLANS`."""
type ProtocolName = Literal["crash", "probe"]
CRASH_PROTOCOL: ProtocolName = "crash"
PROBE_PROTOCOL: ProtocolName = "probe"
PLANS_BY_PROTOCOL = {CRASH_PROTOCOL: REQUEST_PLANS, PROBE_PROTOCOL: ("logged", "faster", "slower")}
PAST_ONLY_PLAN_ACCELERATIONS = (0.0, -1.5)
"""Accelerations in m/s² of the hold and brake plans."""
CORRIDOR_HALF_WIDTH_M = 1.2
"""Lateral distance from a vehicle's ground-truth center within which its predicted points are searched for."""


def poses_to_boxes(poses: FloatArray, sizes: FloatArray) -> Boxes:
    """Return oriented boxes for `poses` [..., 3] and `sizes` [..., 2] (length, width), which broadcast."""
    return Boxes(poses[..., 0], poses[..., 1], poses[..., 2], sizes[..., 0], sizes[..., 1])


class CrashCase(msgspec.Struct, frozen=True, dict=True):
    """The content of a truth file: N vehicles in the F frames that scoring needs.

    The P plans are in the order of `PLANS_BY_PROTOCOL`. Under the probe protocol the counterfactual is the faster plan,
    and `contact_frame` is the last frame. The manifest stores a digest of the JSON encoding, so the order of the fields
    and their stored names are part of the format.
    """

    scene: str
    time_s: float = msgspec.field(name="time")
    """Time since the start of the scene."""
    seed: int
    """Sampling seed for the model, shared by the plans."""
    rear_axle_m: float = msgspec.field(name="rear_axle")
    """Distance of the ego's rear axle behind its center."""
    ego_size: np.ndarray
    """[2] length and width in m."""
    route_poses: np.ndarray = msgspec.field(name="path")
    """[K, 3] poses along the ego's route."""
    output_indices: np.ndarray = msgspec.field(name="frames")
    """[F] index of each frame in the model's full output."""
    frame_times_s: np.ndarray = msgspec.field(name="times")
    """[F] time of each frame after `time_s`."""
    contact_frame: int = msgspec.field(name="contact")
    """The first of the F frames in which the counterfactual ego is in contact with the ground-truth lead."""
    added_acceleration: float = msgspec.field(name="acceleration")
    """Acceleration in m/s² that the counterfactual plan adds to the logged plan."""
    ego_poses: np.ndarray = msgspec.field(name="ego")
    """[P, F, 3] poses under each plan."""
    track_ids: tuple[str, ...] = msgspec.field(name="tracks")
    vehicle_sizes: np.ndarray = msgspec.field(name="sizes")
    """[N, 2] length and width in m."""
    initial_poses: np.ndarray = msgspec.field(name="now")
    """[N, 3] vehicle poses at `time_s`."""
    vehicle_poses: np.ndarray = msgspec.field(name="vehicles")
    """[N, F, 3] ground-truth vehicle poses."""
    lead_index: int = msgspec.field(name="lead")
    parked_indices: tuple[int, ...] = msgspec.field(name="parked")
    """The parked vehicles that may serve as controls, farthest ahead first."""

    @property
    def frame_count(self) -> int:
        return len(self.frame_times_s)

    @cached_property
    def route(self) -> FloatArray:
        """[K + 2, 6] the reference line of the Frenet coordinates."""
        return build_route(self.route_poses)

    @cached_property
    def axle_poses(self) -> FloatArray:
        """[P, F, 3] rear-axle poses: the origin of the coordinates in which a model outputs each frame."""
        return compute_axle_poses(self.ego_poses, self.rear_axle_m)

    @cached_property
    def ego_stations(self) -> FloatArray:
        """[P, F] station of the ego's center."""
        return self.convert_to_frenet(self.ego_poses[..., :2])[..., 0]

    @cached_property
    def ego_rear_stations(self) -> FloatArray:
        """[P, F] station of the ego's rear bumper."""
        return self.ego_stations - self.ego_size[0] / 2

    @cached_property
    def ego_shifts(self) -> FloatArray:
        """[F] distance in m by which the counterfactual ego is ahead of the logged ego."""
        return self.ego_stations[COUNTERFACTUAL_PLAN] - self.ego_stations[LOGGED_PLAN]

    @cached_property
    def vehicle_corners(self) -> FloatArray:
        """[N, F, 4, 2] ground-truth box corners."""
        return compute_corners(poses_to_boxes(self.vehicle_poses, self.vehicle_sizes[:, None]))

    @cached_property
    def vehicle_frenet(self) -> FloatArray:
        """[N, F, 2] ground-truth station and lateral offset of each vehicle's center."""
        return self.convert_to_frenet(self.vehicle_poses[..., :2])

    @cached_property
    def _corner_frenet(self) -> FloatArray:
        return self.convert_to_frenet(self.vehicle_corners)

    @cached_property
    def vehicle_rear_stations(self) -> FloatArray:
        """[N, F] ground-truth rear station of each vehicle: the minimum over its corners, for any heading."""
        return self._corner_frenet[..., 0].min(axis=-1)

    def convert_to_frenet(self, points: FloatArray) -> FloatArray:
        """Return the station and lateral offset [..., 2] of `points` [..., 2] in the case frame."""
        return cartesian_to_frenet(self.route[None], points[None])[0] if points.size else np.zeros(points.shape)

    def get_neighbor_extents(self, vehicle_index: int, frame_index: int) -> tuple[FloatArray, FloatArray]:
        """Return the rear and front stations of other vehicles in the corridor of `vehicle_index` at `frame_index`."""
        stations, offsets = np.moveaxis(self._corner_frenet[:, frame_index], -1, 0)
        offsets = offsets - self.vehicle_frenet[vehicle_index, frame_index, 1]
        is_in_corridor = (offsets.min(axis=1) <= CORRIDOR_HALF_WIDTH_M) & (
            offsets.max(axis=1) >= -CORRIDOR_HALF_WIDTH_M
        )
        is_in_corridor[vehicle_index] = False
        return stations[is_in_corridor].min(axis=1), stations[is_in_corridor].max(axis=1)

    def get_search_window(self, vehicle_index: int, plan_index: int, frame_index: int) -> tuple[float, float]:
        """Return the station range to search for the rear of `vehicle_index` at `frame_index`, under `plan_index`.

        The lead's window starts at or behind the ego's rear bumper, because a correct model lets the ego penetrate
        the lead, and is long enough for β = 3. A parked vehicle's window allows for an execution of 0, also under the
        first plan, which for the slower probe is that probe.
        """
        rear_station = self.vehicle_rear_stations[vehicle_index, frame_index]
        ego_shift_m = max(self.ego_stations[plan_index, frame_index] - self.ego_stations[LOGGED_PLAN, frame_index], 0.0)
        if vehicle_index != self.lead_index:
            backward_shift_m = self.ego_shifts[frame_index] if plan_index == LOGGED_PLAN else 0.0
            return rear_station - backward_shift_m - 3.0, rear_station + ego_shift_m + 6.0
        start_station = min(self.ego_rear_stations[plan_index, frame_index], rear_station - 2.0)
        return start_station, rear_station + 3.0 * ego_shift_m + 12.0
