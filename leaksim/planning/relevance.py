"""Selection of the agents that a built-in model must predict for the safety check."""

import math

import numpy as np

from leaksim.jit import kernel
from leaksim.models.protocol import WorldModel, is_builtin_model
from leaksim.planning.gaps import compute_ego_frame, convert_ego_point_to_frenet
from leaksim.planning.protocol import Task
from leaksim.plans import Plans
from leaksim.sim import History
from leaksim.units import DECISION_DT_S, BoolArray, FloatArray


@kernel
def _filter_by_lateral_range(
    ego_arrays: tuple[FloatArray, FloatArray, FloatArray],
    agents: FloatArray,
    displacements: FloatArray,
    offset_bounds: FloatArray,
    mask: BoolArray,
) -> None:
    """Clear `mask` [B, N] for agents whose offset stays outside `offset_bounds` [2, B, N] over `displacements`."""
    routes, ego_poses, ego_stations = ego_arrays
    for scene_index in range(len(routes)):
        ego_frame = compute_ego_frame(ego_poses[scene_index])
        for slot in range(mask.shape[1]):
            if mask[scene_index, slot]:
                x, y = agents[scene_index, slot, -1, 0], agents[scene_index, slot, -1, 1]
                end_x, end_y = x + displacements[scene_index, slot, 0], y + displacements[scene_index, slot, 1]
                start_offset = convert_ego_point_to_frenet(
                    routes[scene_index], ego_frame, x, y, ego_stations[scene_index]
                )[1]
                end_offset = convert_ego_point_to_frenet(
                    routes[scene_index], ego_frame, end_x, end_y, ego_stations[scene_index]
                )[1]
                # A curved route may be nearest to the agent between the two ends of its displacement.
                distance_m = math.hypot(end_x - x, end_y - y) if len(routes[scene_index]) > 3 else 0.0
                curvature_margin_m = max(distance_m - abs(end_offset - start_offset), 0.0) / 2
                mask[scene_index, slot] = (
                    max(start_offset, end_offset) + curvature_margin_m > offset_bounds[0, scene_index, slot]
                    and min(start_offset, end_offset) - curvature_margin_m < offset_bounds[1, scene_index, slot]
                )


def mark_relevant_agents(model: WorldModel, history: History, plans: Plans, task: Task) -> History:
    """Return `history` with `wanted` set only for agents that could enter the path of one of `plans`.

    Each agent is extrapolated at constant velocity, with a margin of `task.max_lateral_deviation_m`. Unless `model`
    is built in, `history` is returned unchanged, because a user's model may predict a larger deviation.
    """
    if not is_builtin_model(model):
        return history
    margin_m = task.max_lateral_deviation_m + 0.5 * (history.size[..., 1] + history.ego_size[:, 1:])
    min_offset = np.minimum(plans.offset.min(axis=(1, 2)), history.offset)[:, None]
    max_offset = np.maximum(plans.offset.max(axis=(1, 2)), history.offset)[:, None]
    offset_bounds = np.array([min_offset - margin_m, max_offset + margin_m])
    displacements = history.velocity() * (DECISION_DT_S * plans.offset.shape[2])
    is_relevant = history.valid[:, :, -1].copy()
    _filter_by_lateral_range(
        (history.route, history.pose, history.station), history.agents, displacements, offset_bounds, is_relevant
    )
    return history.replace(wanted=is_relevant)
