"""Plans with two phases of constant acceleration and a lateral target."""

import numpy as np

from leaksim.jit import kernel
from leaksim.plans.plan import Plans, clip_lateral_step, compute_travel_distance
from leaksim.portable.history import EgoState
from leaksim.units import DECISION_DT_S, FloatArray

TWO_PHASE_PARAMETERS = ("first_acceleration", "switch_time", "second_acceleration", "target_offset")
"""In m/s², s from now, m/s², and m to the left of the route."""


@kernel
def _write_two_phase_plans(
    speeds: FloatArray, initial_offsets: FloatArray, parameters: FloatArray, progress: FloatArray, offsets: FloatArray
) -> None:
    for scene_index in range(progress.shape[0]):
        for plan_index in range(progress.shape[1]):
            first_acceleration, switch_time_s, second_acceleration, target_offset = parameters[scene_index, plan_index]
            speed_mps, station, offset = speeds[scene_index], 0.0, initial_offsets[scene_index]
            for step in range(progress.shape[2]):
                acceleration_mps2 = first_acceleration if step * DECISION_DT_S < switch_time_s else second_acceleration
                distance_m = compute_travel_distance(speed_mps, acceleration_mps2, DECISION_DT_S)
                speed_mps = max(speed_mps + acceleration_mps2 * DECISION_DT_S, 0.0)
                station += distance_m
                offset += clip_lateral_step(target_offset - offset, distance_m)
                progress[scene_index, plan_index, step], offsets[scene_index, plan_index, step] = station, offset


def build_two_phase_plans(start: EgoState, parameters: FloatArray, horizon: int) -> Plans:
    """Build feasible plans [B, P, T] that never reverse.

    Args:
        start: the current state of B egos.
        parameters: [B, P, 4] in the order of `TWO_PHASE_PARAMETERS`. The switch takes effect at the next step.
        horizon: the number of steps T.
    """
    progress, offsets = np.empty((2, *parameters.shape[:2], horizon))
    _write_two_phase_plans(start.speed, start.offset, np.ascontiguousarray(parameters), progress, offsets)
    return Plans(progress, offsets)
