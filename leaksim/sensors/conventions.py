"""The plan encoding and output frame times of each released world model.

These models put the ego's origin at its rear axle. P(k) is the 4 x 4 transform from the ego frame at step k to
the current ego frame.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from leaksim.errors import InputError, create_unknown_name_error
from leaksim.geometry import transform_from_frame
from leaksim.units import DECISION_DT_S, DEFAULT_HORIZON_STEPS, FloatArray

GENERIC_POSE_CONVENTION = "poses"
"""The name of the convention whose plan is P(k) itself."""
VIDEO_MODEL_NAMES = ("omninwm", "vista")
MAX_POSE_RATE_HZ = 30.0
MAX_POSE_HORIZON_S = DEFAULT_HORIZON_STEPS * DECISION_DT_S


def compute_axle_poses(center_poses: FloatArray, rear_axle_m: float) -> FloatArray:
    """Return the poses [..., 3] that are `rear_axle_m` behind `center_poses` [..., 3], in the same frame."""
    return transform_from_frame(np.broadcast_to([-rear_axle_m, 0.0, 0.0], center_poses.shape), center_poses)


def poses_to_transforms(poses: FloatArray) -> FloatArray:
    """Convert planar `poses` [..., 3] to homogeneous transforms [..., 4, 4]."""
    cos, sin = np.cos(poses[..., 2]), np.sin(poses[..., 2])
    transforms = np.broadcast_to(np.eye(4), (*poses.shape[:-1], 4, 4)).copy()
    transforms[..., 0, 0] = transforms[..., 1, 1] = cos
    transforms[..., 1, 0] = sin
    transforms[..., 0, 1] = -sin
    transforms[..., :2, 3] = poses[..., :2]
    return transforms


def compute_axle_transforms(center_poses: FloatArray, rear_axle_m: float) -> FloatArray:
    """Return P(k), [T, 4, 4], of the axle `rear_axle_m` behind `center_poses` [T, 3] in leaksim's ego frame."""
    return poses_to_transforms(compute_axle_poses(center_poses, rear_axle_m) + np.array([rear_axle_m, 0.0, 0.0]))


def _encode_right_forward(transforms: FloatArray) -> FloatArray:
    return np.stack([-transforms[:, 1, 3], transforms[:, 0, 3]], axis=-1)


def _encode_dome_plan(transforms: FloatArray) -> FloatArray:
    displacements = _encode_right_forward(np.linalg.inv(transforms[:-1]) @ transforms[1:])
    return np.concatenate([displacements, displacements[-1:]])


def _encode_i2_world_plan(transforms: FloatArray) -> FloatArray:
    return np.linalg.inv(transforms[1:]) @ transforms[:-1]


@dataclass(frozen=True)
class PlanConvention:
    """One model's plan encoding and frame times. Times are relative to the current time."""

    name: str
    plan_times_s: FloatArray
    """[T] times of the poses from which the plan is encoded."""
    frame_times_s: FloatArray
    """[F] times of the model's output frames."""
    encode_transforms: Callable[[FloatArray], FloatArray] = np.asarray
    """Converts P(k) at `plan_times_s` to the model's plan."""

    def encode_poses(self, center_poses: FloatArray, rear_axle_m: float) -> FloatArray:
        """Return the model's plan for `center_poses` [T, 3] at `plan_times_s`, with the axle `rear_axle_m` behind."""
        return self.encode_transforms(compute_axle_transforms(center_poses, rear_axle_m))


_TIMES_AT_2_HZ = DECISION_DT_S * np.arange(-3, 7)
CONVENTIONS = {
    convention.name: convention
    for convention in (
        PlanConvention("omninwm", np.arange(33) / 12, np.arange(33) / 12),
        PlanConvention("vista", _TIMES_AT_2_HZ[4:8], np.arange(25) / 12, _encode_right_forward),
        PlanConvention("sparseworld-tc", np.arange(4.0), np.arange(4.0)),
        PlanConvention("dome", _TIMES_AT_2_HZ, _TIMES_AT_2_HZ, _encode_dome_plan),
        PlanConvention("i2-world", _TIMES_AT_2_HZ[3:], _TIMES_AT_2_HZ[4:], _encode_i2_world_plan),
    )
}


def get_convention(
    model_name: str | None, rate_hz: float | None = None, horizon_s: float | None = None
) -> PlanConvention:
    """Return the convention of `model_name`; for None or "poses", plain poses at `rate_hz` up to `horizon_s`."""
    if model_name not in (None, GENERIC_POSE_CONVENTION):
        if model_name not in CONVENTIONS:
            raise create_unknown_name_error("model", str(model_name), CONVENTIONS)
        if rate_hz is not None or horizon_s is not None:
            raise InputError(f"{model_name} has a fixed rate and horizon; --rate and --horizon apply to plain poses")
        return CONVENTIONS[model_name]
    rate_hz = 1 / DECISION_DT_S if rate_hz is None else rate_hz
    horizon_s = MAX_POSE_HORIZON_S if horizon_s is None else horizon_s
    if not 1 <= rate_hz <= MAX_POSE_RATE_HZ:
        raise InputError(f"--rate must be 1 to {MAX_POSE_RATE_HZ:g} Hz, not {rate_hz:g}")
    if not 1 <= horizon_s <= MAX_POSE_HORIZON_S:
        raise InputError(f"--horizon must be 1 to {MAX_POSE_HORIZON_S:g} s, not {horizon_s:g}")
    times_s = np.arange(int(horizon_s * rate_hz + 1e-9) + 1) / rate_hz
    return PlanConvention(GENERIC_POSE_CONVENTION, times_s, times_s)
