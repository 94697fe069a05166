"""The kinds of traffic that a set of scenes contains, and can therefore test."""

import numpy as np

from leaksim.geometry import cartesian_to_frenet, transform_from_frame
from leaksim.scenes.batch import LANE_AGENT_TYPES
from leaksim.sim import GroundTruthRollout, History
from leaksim.units import BoolArray

TRAFFIC_KINDS = ("leading", "adjacent", "merging", "crossing", "oncoming")
_LANE_HALF_WIDTH_M = 1.75
_MIN_TRAVEL_M = 3.0


def detect_traffic_kinds(history: History, logged: GroundTruthRollout, is_evaluated: BoolArray) -> BoolArray:
    """Return whether each scene has a vehicle or cyclist of each of `TRAFFIC_KINDS`, [B, kinds].

    Args:
        history: the current state of B scenes.
        logged: their future under the logged driver.
        is_evaluated: [B, N] the agents to consider.
    """
    endpoints = np.stack([history.agents[:, :, -1, :2], logged.positions[:, 0, :, -1]], axis=1)
    frenet = cartesian_to_frenet(history.route, transform_from_frame(endpoints, history.pose), history.station)
    along_m, across_m = np.moveaxis(frenet[:, 1] - frenet[:, 0], -1, 0)
    starts_in_lane, ends_in_lane = np.moveaxis(np.abs(frenet[..., 1]) < _LANE_HALF_WIDTH_M, 1, 0)
    is_parallel = along_m > np.maximum(np.abs(across_m), _MIN_TRAVEL_M)
    kind_masks = [
        starts_in_lane & ends_in_lane & (frenet[:, 0, :, 0] > history.station[:, None]),
        is_parallel & ~starts_in_lane & ~ends_in_lane,
        is_parallel & ~starts_in_lane & ends_in_lane,
        np.abs(across_m) > np.maximum(np.abs(along_m), _MIN_TRAVEL_M),
        -along_m > np.maximum(np.abs(across_m), _MIN_TRAVEL_M),
    ]
    is_candidate = is_evaluated & np.isin(history.agent_types, LANE_AGENT_TYPES)
    return np.column_stack([(is_kind & is_candidate).any(axis=1) for is_kind in kind_masks])
