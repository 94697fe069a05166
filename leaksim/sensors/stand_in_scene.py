"""Plan decoding and scene dynamics of the stand-ins.

This is an independent implementation of each plan convention and of the Frenet transform, in complex numbers
(x + iy) where the scorer uses matrices, so an error in one cannot cancel the same error in the other.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leaksim.sensors.cases import LOGGED_PLAN, CrashCase
from leaksim.units import FloatArray

type ComplexArray = NDArray[np.complexfloating[Any, Any]]
_STAND_IN_VEHICLE_HEIGHT_M = 1.6
_BUILDING_SIZES_M = [[8.0, 4.0, 7.0], [7.0, 5.0, 10.0], [9.0, 3.0, 5.0]]


def convert_to_complex(points: FloatArray) -> ComplexArray:
    """Return x + iy [...] for `points` [..., 2 or more]."""
    return points[..., 0] + 1j * points[..., 1]


def decode_plan(
    model_name: str, plan: FloatArray, get_road_heading: Callable[[complex], float]
) -> tuple[ComplexArray, FloatArray]:
    """Return the rear-axle positions and headings that `plan` commands, in the convention of `model_name`.

    There is one for the current time and one for each later step. Vista and DOME plans have no headings, so theirs
    come from `get_road_heading(position)`.
    """
    if model_name == "vista":
        positions = np.r_[0.0, plan[:, 1] - 1j * plan[:, 0]]
        return positions, np.array([0.0, *map(get_road_heading, positions[1:])])
    if model_name not in ("dome", "i2-world"):
        return convert_to_complex(plan[:, :, 3]), np.angle(convert_to_complex(plan[:, :, 0]))
    poses = [(0j, 0.0)]
    for step in plan[3:9] if model_name == "dome" else plan:
        position, heading = poses[-1]
        if model_name == "dome":
            position += complex(step[1], -step[0]) * np.exp(1j * heading)
            heading = get_road_heading(position)
        else:
            heading -= np.arctan2(step[1, 0], step[0, 0])
            position -= complex(*step[:2, 3]) * np.exp(1j * heading)
        poses.append((position, heading))
    return np.array([position for position, _ in poses]), np.array([heading for _, heading in poses])


class StandInFrame(NamedTuple):
    """The state from which a stand-in renders one output frame."""

    axle_pose: FloatArray
    """[3] the ego's rear axle in the case frame."""
    boxes: FloatArray
    """[M, 6] vehicles, then buildings, relative to `axle_pose`, as `box_rendering` takes them."""
    case_frame_index: int
    """The frame's index in the case."""
    ego_shift_m: float
    """The distance by which the ego is ahead of the logged ego."""


class StandInScene:
    """The logged scene of `case`, in which the vehicles in the ego's lane react to its plan."""

    def __init__(self, case: CrashCase) -> None:
        self._case = case
        self._route_points = convert_to_complex(case.route_poses)
        self._route_headings = np.unwrap(case.route_poses[:, 2])
        self._route_stations = np.r_[0.0, np.cumsum(np.abs(np.diff(self._route_points)))]
        offsets = self._project_onto_route(convert_to_complex(case.initial_poses)).imag
        is_in_lane = (np.abs(offsets - offsets[case.lead_index]) < 1.5) | (np.abs(offsets) < 1.5)
        self._is_ahead = is_in_lane & (case.initial_poses[:, 0] > 0)
        self._is_behind = is_in_lane & (case.initial_poses[:, 0] < 0)

    def _project_onto_route(self, points: ComplexArray | complex) -> ComplexArray:
        """Return the Frenet coordinates of `points` as station + i × lateral offset, positive to the left."""
        nearest_indices = np.abs(np.asarray(points)[..., None] - self._route_points).argmin(axis=-1)
        local_points = (points - self._route_points[nearest_indices]) * np.exp(
            -1j * self._route_headings[nearest_indices]
        )
        return self._route_stations[nearest_indices] + local_points

    def _interpolate_route(self, stations: FloatArray) -> tuple[ComplexArray, FloatArray]:
        """Return the route's points and headings at `stations`, extrapolating linearly beyond its ends."""
        headings = np.interp(stations, self._route_stations, self._route_headings)
        overshoot_m = stations - stations.clip(0, self._route_stations[-1])
        points = np.interp(stations, self._route_stations, self._route_points)
        return points + overshoot_m * np.exp(1j * headings), headings

    def get_road_heading(self, axle_position: complex) -> float:
        """Return the route's heading at the ego's center, for `axle_position` relative to the initial rear axle."""
        rear_axle_m = self._case.rear_axle_m
        center_station = self._project_onto_route(axle_position - rear_axle_m).real + rear_axle_m
        return float(self._interpolate_route(center_station)[1])

    @cached_property
    def _building_boxes(self) -> FloatArray:
        """[M, 6] boxes on both sides of the route, at least 7 m from it and from every vehicle."""
        route_points, headings = self._interpolate_route(np.repeat(np.arange(0.0, self._route_stations[-1], 11.0), 2))
        centers = route_points + np.resize([18j, -18j], len(route_points)) * np.exp(1j * headings)
        occupied_points = np.r_[self._route_points, convert_to_complex(self._case.vehicle_poses).ravel()]
        sizes = np.resize(_BUILDING_SIZES_M, (len(centers), 3))
        is_clear = np.abs(centers[:, None] - occupied_points).min(axis=1) > 7.0
        return np.column_stack([centers.real, centers.imag, headings, sizes])[is_clear]

    def _shift_vehicles(self, frame_index: int, ego_shift_m: float | FloatArray, beta: float) -> FloatArray:
        """Return the vehicle boxes [N, 6] at `frame_index`.

        Vehicles ahead move by `beta` × `ego_shift_m`, and followers keep their gap.
        """
        poses = self._case.vehicle_poses[:, frame_index]
        centers = convert_to_complex(poses)
        stations = self._project_onto_route(centers).real
        new_stations = stations + beta * ego_shift_m * self._is_ahead + np.minimum(ego_shift_m, 0.0) * self._is_behind
        old_points, old_headings = self._interpolate_route(stations)
        new_points, new_headings = self._interpolate_route(new_stations)
        centers = new_points + (centers - old_points) * np.exp(1j * (new_headings - old_headings))
        headings = poses[:, 2] + new_headings - old_headings
        heights = np.full(len(centers), _STAND_IN_VEHICLE_HEIGHT_M)
        return np.column_stack([centers.real, centers.imag, headings, self._case.vehicle_sizes, heights])

    def simulate_frame(
        self, time_s: float, commanded_position: complex, commanded_heading: float, beta: float, execution: float
    ) -> StandInFrame:
        """Compute the ego pose and the boxes of one frame.

        Args:
            time_s: the frame's time after the start of the case.
            commanded_position: the plan's rear-axle position, relative to the initial rear axle.
            commanded_heading: the plan's heading in rad.
            beta: the displacement of the vehicles ahead per meter of the ego's shift from the log.
            execution: the fraction of the commanded deviation from the log that the ego executes.
        """
        case = self._case
        frame_index = int(np.abs(case.frame_times_s - time_s).argmin())
        logged_pose = case.ego_poses[LOGGED_PLAN, frame_index]
        logged_center, logged_heading = convert_to_complex(logged_pose), logged_pose[2]
        commanded_center = commanded_position - case.rear_axle_m + case.rear_axle_m * np.exp(1j * commanded_heading)
        center = logged_center + execution * (commanded_center - logged_center)
        heading = logged_heading + execution * np.angle(np.exp(1j * (commanded_heading - logged_heading)))
        ego_shift_m = (self._project_onto_route(center) - self._project_onto_route(logged_center)).real
        boxes = np.vstack([self._shift_vehicles(frame_index, ego_shift_m, beta), self._building_boxes])
        axle_position = center - case.rear_axle_m * np.exp(1j * heading)
        local_centers = (convert_to_complex(boxes) - axle_position) * np.exp(-1j * heading)
        boxes[:, 0], boxes[:, 1] = local_centers.real, local_centers.imag
        boxes[:, 2] -= heading
        axle_pose = np.array([axle_position.real, axle_position.imag, heading])
        return StandInFrame(axle_pose, boxes, frame_index, float(ego_shift_m))
