"""The `Plans` type, and the kinematic model by which the ego executes a plan.

Within each step the acceleration is constant, and is solved from the step's distance. If that would give a negative
final speed, the ego instead stops at the planned position and stays there until the step ends.
"""

import math
from dataclasses import dataclass

import numpy as np

from leaksim.errors import InputError
from leaksim.geometry.frames import rotate_to_frame
from leaksim.geometry.routes import find_segment, interpolate_pose, project_trajectories
from leaksim.jit import kernel
from leaksim.portable.frames import transform_from_frame
from leaksim.portable.history import EgoState
from leaksim.units import DECISION_DT_S, SIM_DT_S, FloatArray, IntArray

MAX_LATERAL_SLOPE = 0.2
"""Maximum ratio of the ego's lateral displacement to its longitudinal displacement."""
MAX_LATERAL_STEP_M = 0.75
"""Maximum lateral displacement of the ego in one step."""
_PROGRESS_TOLERANCE_M = 1e-6
"""A change of progress smaller than this counts as no motion."""


@kernel
def compute_travel_distance(speed: float, acceleration: float, duration_s: float) -> float:
    """Compute the distance in m traveled in `duration_s` from `speed` (m/s) at constant `acceleration` (m/s²).

    The vehicle stops at zero speed and does not reverse.
    """
    if speed + acceleration * duration_s < 0.0:
        return speed * speed / (-2.0 * acceleration)
    return (speed + 0.5 * acceleration * duration_s) * duration_s


@kernel
def solve_step_acceleration(speed: float, distance: float) -> tuple[float, float]:
    """Return the acceleration in m/s² that covers `distance` (m) in one step from `speed`, and the final speed."""
    acceleration = 2.0 * (distance - speed * DECISION_DT_S) / (DECISION_DT_S * DECISION_DT_S)
    if speed + acceleration * DECISION_DT_S >= 0.0:
        return acceleration, speed + acceleration * DECISION_DT_S
    stopping_acceleration = -speed * speed / (2.0 * distance) if distance > 1e-9 else -speed / SIM_DT_S
    return stopping_acceleration, 0.0


@kernel
def clip_lateral_step(lateral_step: float, distance: float) -> float:
    """Clip `lateral_step` (m) to the limits for one step whose longitudinal displacement is `distance` (m)."""
    max_lateral_step = min(MAX_LATERAL_STEP_M, MAX_LATERAL_SLOPE * distance)
    return min(max(lateral_step, -max_lateral_step), max_lateral_step)


@kernel
def compute_step_yaw(distance: float, lateral_step: float, previous_yaw: float) -> float:
    """Compute the ego's heading in rad relative to the route during a step of `distance` and `lateral_step` (m).

    A stationary ego keeps `previous_yaw`.
    """
    if distance < _PROGRESS_TOLERANCE_M:
        return previous_yaw
    return 0.0 if lateral_step == 0.0 else math.atan2(lateral_step, distance)


@kernel
def _write_plan_poses(
    routes: FloatArray,
    ego_poses: FloatArray,
    ego_stations: FloatArray,
    ego_offsets: FloatArray,
    plan_progress: FloatArray,
    plan_offsets: FloatArray,
    poses: FloatArray,
) -> None:
    """Write the plans' `poses` [B, P, T, 3] in the current ego frame."""
    for scene_index in range(len(routes)):
        route, ego_station = routes[scene_index], ego_stations[scene_index]
        ego_x, ego_y, ego_heading = ego_poses[scene_index, 0], ego_poses[scene_index, 1], ego_poses[scene_index, 2]
        cos, sin = math.cos(ego_heading), math.sin(ego_heading)
        segment = find_segment(route, ego_station, 0)
        _, _, initial_route_heading, _, _ = interpolate_pose(route, segment, ego_station, 0.0)
        initial_yaw = (ego_heading - initial_route_heading + np.pi) % (2 * np.pi) - np.pi
        for plan_index in range(plan_progress.shape[1]):
            yaw, progress, offset = initial_yaw, 0.0, ego_offsets[scene_index]
            for step in range(plan_progress.shape[2]):
                next_progress, next_offset = (
                    plan_progress[scene_index, plan_index, step],
                    plan_offsets[scene_index, plan_index, step],
                )
                yaw = compute_step_yaw(next_progress - progress, next_offset - offset, yaw)
                progress, offset = next_progress, next_offset
                segment = find_segment(route, ego_station + progress, segment)
                x, y, route_heading, _, _ = interpolate_pose(route, segment, ego_station + progress, offset)
                poses[scene_index, plan_index, step, 0], poses[scene_index, plan_index, step, 1] = rotate_to_frame(
                    x - ego_x, y - ego_y, cos, sin
                )
                poses[scene_index, plan_index, step, 2] = route_heading + yaw - initial_route_heading - initial_yaw


@kernel
def _write_plan_motion(initial_speeds: FloatArray, progress: FloatArray, motion: FloatArray) -> None:
    """Write each step's acceleration and final speed into `motion` [2, B, P, T]."""
    for scene_index in range(progress.shape[0]):
        for plan_index in range(progress.shape[1]):
            speed_mps, previous_progress = initial_speeds[scene_index], 0.0
            for step in range(progress.shape[2]):
                acceleration_mps2, speed_mps = solve_step_acceleration(
                    speed_mps, progress[scene_index, plan_index, step] - previous_progress
                )
                motion[0, scene_index, plan_index, step], motion[1, scene_index, plan_index, step] = (
                    acceleration_mps2,
                    speed_mps,
                )
                previous_progress = progress[scene_index, plan_index, step]


@dataclass(frozen=True)
class Plans:
    """P ego plans for each of B scenes. Each has T states 0.5 s apart, starting one step in the future."""

    progress: FloatArray
    """[B, P, T] m along the route from the ego's current station; non-decreasing."""
    offset: FloatArray
    """[B, P, T] m to the left of the route."""

    def __post_init__(self) -> None:
        for name in ("progress", "offset"):
            object.__setattr__(self, name, np.require(getattr(self, name), np.float64, ["C", "W"]))
        if self.progress.ndim != 3 or self.progress.shape != self.offset.shape:
            raise InputError(
                f"progress and offset must both be [B, P, T], not {self.progress.shape} and {self.offset.shape}"
            )

    def check_values(self) -> None:
        """Raise `InputError` if a plan is not finite or reverses."""
        for name, values in (("progress", self.progress), ("offset", self.offset)):
            if not np.isfinite(values).all():
                raise InputError(f"plans.{name} contains NaN or infinity")
        is_first_step_reversed = (self.progress[..., 0] < -_PROGRESS_TOLERANCE_M).any()
        if is_first_step_reversed or (np.diff(self.progress) < -_PROGRESS_TOLERANCE_M).any():
            min_step_m = np.diff(self.progress, prepend=0.0).min()
            raise InputError(f"a plan reverses: plans.progress must be non-decreasing, but a step is {min_step_m:g} m")

    def poses(self, start: EgoState) -> FloatArray:
        """Compute the poses [B, P, T, 3] in the frame of the ego state `start`: the input of a world model."""
        poses = np.empty((*self.progress.shape, 3))
        _write_plan_poses(start.route, start.pose, start.station, start.offset, self.progress, self.offset, poses)
        return poses

    def compute_motion(self, start: EgoState) -> tuple[FloatArray, FloatArray]:
        """Compute each step's acceleration (m/s²) and final speed (m/s), both [B, P, T], from the ego state `start`."""
        motion = np.empty((2, *self.progress.shape))
        _write_plan_motion(start.speed, self.progress, motion)
        return motion[0], motion[1]

    def sample(self, start: EgoState, times_s: FloatArray) -> Plans:
        """Return the states [B, P, S] that the ego passes at `times_s` [S] > 0 when it executes the plans from `start`.

        After the last step it keeps its speed and offset. The result is for `poses` only, as its steps are not 0.5 s.
        """
        horizon, (accelerations, final_speeds) = self.progress.shape[2], self.compute_motion(start)
        steps = np.minimum(np.ceil(np.round(times_s / DECISION_DT_S, 6)).astype(np.int64) - 1, horizon - 1)

        def get_initial_values(current_values: FloatArray, final_values: FloatArray) -> FloatArray:
            return np.where(steps > 0, final_values[..., steps - 1], current_values[:, None, None])

        speeds, offsets = get_initial_values(start.speed, final_speeds), get_initial_values(start.offset, self.offset)
        progress = get_initial_values(np.zeros(len(start.speed)), self.progress)
        accelerations, step_distances = accelerations[..., steps], self.progress[..., steps] - progress
        elapsed_s = np.minimum(times_s - steps * DECISION_DT_S, DECISION_DT_S)
        moving_s = np.minimum(elapsed_s, speeds / np.maximum(-accelerations, 1e-9) + (accelerations >= 0))
        distances = np.minimum((speeds + 0.5 * accelerations * moving_s) * moving_s, step_distances)
        fractions = np.divide(distances, step_distances, out=np.ones_like(distances), where=step_distances > 0)
        overrun_m = final_speeds[..., -1:] * np.maximum(times_s - horizon * DECISION_DT_S, 0.0)
        return Plans(progress + distances + overrun_m, offsets + fractions * (self.offset[..., steps] - offsets))

    def get_first_acceleration(self, speed: FloatArray) -> FloatArray:
        """Return the acceleration [B] in m/s² in the first step of each scene's first plan, from `speed` [B] in m/s."""
        motion = np.empty((2, len(speed), 1, 1))
        _write_plan_motion(speed, self.progress[:, :1, :1].copy(), motion)
        return motion[0, :, 0, 0]

    def select(self, plan_indices: IntArray) -> Plans:
        """Return the plans [B, 1, T] at `plan_indices` [B], one for each scene."""
        scene_indices = np.arange(len(plan_indices))
        return Plans(self.progress[scene_indices, plan_indices, None], self.offset[scene_indices, plan_indices, None])

    def take(self, scene_indices: IntArray | slice) -> Plans:
        """Return the plans of the scenes at `scene_indices`."""
        return Plans(self.progress[scene_indices], self.offset[scene_indices])

    @staticmethod
    def concatenate(*plan_sets: Plans) -> Plans:
        """Concatenate `plan_sets` for the same scenes along the plan axis."""
        return Plans(
            np.concatenate([plans.progress for plans in plan_sets], axis=1),
            np.concatenate([plans.offset for plans in plan_sets], axis=1),
        )

    @staticmethod
    def from_poses(start: EgoState, poses: FloatArray) -> Plans:
        """Convert `poses` [B, P, T, 3] in the frame of `start` to plans: the inverse of `Plans.poses`, to rounding."""
        frenet = project_trajectories(start.route, start.station, transform_from_frame(poses[..., :2], start.pose))
        progress = np.maximum(frenet[..., 0] - start.station[:, None, None], 0.0)
        return Plans(np.maximum.accumulate(progress, axis=-1), frenet[..., 1])
