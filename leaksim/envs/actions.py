"""The continuous and discrete action spaces.

Both map to controls: a normalised (longitudinal, lateral) command pair, each from -1 to 1.
"""

from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from leaksim.envs.transition import FULL_BRAKE_MPS2, FULL_THROTTLE_MPS2, write_held_action_plans
from leaksim.errors import InputError
from leaksim.plans import EgoState, Plans
from leaksim.plans.plan import MAX_LATERAL_STEP_M
from leaksim.units import FloatArray

DISCRETE_CONTROLS = np.array(
    [(longitudinal, lateral) for longitudinal in (0.0, 0.5, -0.25, -0.5, -1.0) for lateral in (0.0, 1.0, -1.0)]
)
"""[15, 2] the controls of each discrete action: 0, 2, -2, -4 and -8 m/s², each straight, left and right."""


def create_action_space(is_discrete: bool) -> spaces.Space[Any]:
    """Return the action space of one environment: `Discrete` if `is_discrete`, else a `Box` of controls."""
    return spaces.Discrete(len(DISCRETE_CONTROLS)) if is_discrete else spaces.Box(-1.0, 1.0, (2,), np.float32)


def convert_actions_to_controls(actions: ArrayLike, is_discrete: bool, batch_shape: tuple[int, ...]) -> FloatArray:
    """Validate the shape and dtype of `actions`, and return controls [B, 2]. The step kernel rejects NaN and inf.

    Args:
        actions: indices of shape `batch_shape` if `is_discrete`, else controls of shape (*batch_shape, 2).
        batch_shape: () for the single environment, and (B,) for the vector environment.
    """
    expected_shape = batch_shape if is_discrete else (*batch_shape, 2)
    try:
        action_array = np.asarray(actions)
    except (TypeError, ValueError) as error:
        raise InputError(f"an action must be a numeric array of shape {expected_shape}: {error}") from error
    if action_array.shape != expected_shape or action_array.dtype.kind not in ("iu" if is_discrete else "fiu"):
        expected_type = "an integer array" if is_discrete else "a numeric array"
        raise InputError(
            f"an action must be {expected_type} of shape {expected_shape}, "
            f"not {action_array.dtype} of shape {action_array.shape}"
        )
    if not is_discrete:
        return np.array(action_array, np.float64, order="C", ndmin=2)
    action_indices = action_array.reshape(-1)
    # A negative index wraps to a large unsigned value.
    if action_indices.astype(np.uint64).max() >= len(DISCRETE_CONTROLS):
        raise InputError(
            f"a discrete action must be from 0 to {len(DISCRETE_CONTROLS) - 1}, not {action_array.tolist()}"
        )
    return DISCRETE_CONTROLS[action_indices]


def convert_controls_to_plans(
    controls: FloatArray, ego_state: EgoState, offset_ranges_m: FloatArray, horizon: int
) -> Plans:
    """Return the plans [B, 1, `horizon`] that repeat `controls` [B, 2] from `ego_state`, in `offset_ranges_m`."""
    progress, offsets = np.empty((2, len(controls), 1, horizon))
    write_held_action_plans(ego_state.speed, ego_state.offset, controls, offset_ranges_m, progress, offsets)
    return Plans(progress, offsets)


def convert_plans_to_controls(plans: Plans, ego_state: EgoState) -> FloatArray:
    """Return the controls [B, 2] nearest to the first step of `plans` [B, 1, T], which start at `ego_state`."""
    acceleration = plans.get_first_acceleration(ego_state.speed)
    longitudinal = acceleration / np.where(acceleration > 0, FULL_THROTTLE_MPS2, FULL_BRAKE_MPS2)
    lateral = (plans.offset[:, 0, 0] - ego_state.offset) / MAX_LATERAL_STEP_M
    return np.column_stack([longitudinal, lateral]).clip(-1, 1)
