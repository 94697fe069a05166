"""The poses of a resampled scene's agents as they were logged, and the logged ego's lead."""

from dataclasses import replace

import numpy as np

from leaksim.geometry import frenet_to_cartesian, transform_to_frame
from leaksim.geometry.lanes import is_aligned_in_lane
from leaksim.scenes.batch import LANE_AGENT_TYPES, SceneBatch
from leaksim.scenes.logs.clips import LOG_TAKEOVER_TIME_S, Clip
from leaksim.scenes.logs.resampling import resample_clip
from leaksim.units import DEFAULT_HORIZON_STEPS, SIM_DT_S, TICKS_PER_DECISION, BoolArray, FloatArray, IntArray


def compute_agent_poses(scene: SceneBatch, slot: int, ticks: IntArray) -> FloatArray:
    """Compute the world poses [T, 3] of agent `slot` of `scene`, a batch of one, at `ticks` [T], clamped to its own."""
    params = scene.agent_params[0, slot]
    value_indices = params["tick_origin"] + np.minimum(np.maximum(ticks, params["first_tick"]), params["last_tick"])
    path = scene.path_points[:1, params["path_start"] : params["path_stop"]]
    return frenet_to_cartesian(path, scene.tick_values[:1, value_indices])[0]


def detect_lead_at_decisions(scene: SceneBatch) -> BoolArray:
    """Return whether the logged ego has a lead vehicle at each decision [D] of `scene`, a batch of one.

    A lead's centre is 4 to 35 m ahead and within 1.5 m laterally, and its heading is within 30 degrees of the ego's.
    """
    params = scene.agent_params[0]
    decision_ticks = np.arange(
        round(LOG_TAKEOVER_TIME_S / SIM_DT_S),
        params["last_tick"][0] - DEFAULT_HORIZON_STEPS * TICKS_PER_DECISION + 1,
        TICKS_PER_DECISION,
    )
    starts = np.searchsorted(decision_ticks, params["first_tick"])
    stops = np.searchsorted(decision_ticks, params["last_tick"], side="right")
    is_candidate = np.isin(params["agent_type"], LANE_AGENT_TYPES) & (starts < stops)
    slots = (np.flatnonzero(is_candidate[1:]) + 1).tolist()
    has_lead = np.zeros(len(decision_ticks), dtype=bool)
    if slots:
        decision_indices = [np.arange(starts[slot], stops[slot]) for slot in slots]
        pairs = zip(slots, decision_indices, strict=True)
        poses = np.concatenate([compute_agent_poses(scene, slot, decision_ticks[indices]) for slot, indices in pairs])
        flat_indices = np.concatenate(decision_indices)
        ego_poses = compute_agent_poses(scene, 0, decision_ticks)[flat_indices]
        x, y, heading_rad = transform_to_frame(poses[:, None], ego_poses)[:, 0].T
        has_lead[flat_indices[(x > 0) & is_aligned_in_lane(x, y, heading_rad)]] = True
    return has_lead


def has_lead_vehicle(clip: Clip) -> bool:
    """Return whether the logged ego of `clip` has a lead vehicle at some decision."""
    return bool(detect_lead_at_decisions(resample_clip(replace(clip, map=None, signal_log=None))).any())
