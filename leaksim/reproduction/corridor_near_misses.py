"""Near-miss steps by the authors' rule, which looks along a straight corridor. leaksim's own rule follows the route."""

from dataclasses import replace

import numpy as np

from leaksim.geometry import transform_to_frame
from leaksim.rollout import RolloutConfig
from leaksim.scenes import SceneBatch
from leaksim.sim import AgentType
from leaksim.sim.collisions import NEAR_MISS_TTC_S
from leaksim.units import SIM_DT_S, TICKS_PER_DECISION, BoolArray, FloatArray, IntArray, RecordArray

CORRIDOR_METRIC = "corridor_near_miss_steps"
"""The column of the count in the episodes of a `drive` job."""
MIN_LATERAL_OVERLAP_M = 0.3


def detect_corridor_near_misses(poses: FloatArray, ego_speeds_mps: FloatArray, agent_params: RecordArray) -> BoolArray:
    """Return whether each tick after the first is a near-miss step, [B, L - 1].

    A vehicle is in the corridor if its center is ahead in the ego's frame and its width overlaps the ego's by
    `MIN_LATERAL_OVERLAP_M`. The nearest one must be closing, with a gap under `NEAR_MISS_TTC_S` × the closing speed.

    Args:
        poses: [B, L, N, 4] world x and y in m, heading in rad and presence, at consecutive ticks. Agent 0 is the ego.
            A vehicle's velocity is a backward difference, so it causes no near-miss at its first tick.
        ego_speeds_mps: [B, L - 1] the ego's speed at each tick after the first.
        agent_params: [B, N] each agent's `length` and `width` in m, and its `agent_type`.
    """
    positions, previous_positions = (
        transform_to_frame(tick_poses[..., :2], poses[:, 1:, 0, :3]) for tick_poses in (poses[:, 1:], poses[:, :-1])
    )
    lengths_m, widths_m = (agent_params[name][:, None] for name in ("length", "width"))
    overlaps_m = 0.5 * (widths_m + widths_m[..., :1]) - np.abs(positions[..., 1])
    is_present = poses[..., 3] > 0
    is_vehicle = agent_params["agent_type"][:, None] == AgentType.VEHICLE
    is_in_corridor = is_present[:, 1:] & is_vehicle & (positions[..., 0] > 0) & (overlaps_m >= MIN_LATERAL_OVERLAP_M)
    gaps_m = np.where(is_in_corridor, positions[..., 0] - 0.5 * (lengths_m + lengths_m[..., :1]), np.inf)
    closing_speeds_mps = ego_speeds_mps[..., None] - (positions[..., 0] - previous_positions[..., 0]) / SIM_DT_S
    is_near_miss = is_present[:, :-1] & (closing_speeds_mps > 0) & (gaps_m < NEAR_MISS_TTC_S * closing_speeds_mps)
    return np.take_along_axis(is_near_miss, gaps_m.argmin(axis=-1, keepdims=True), axis=-1)[..., 0]


def count_corridor_near_misses(
    scenes: SceneBatch, rollout_config: RolloutConfig, executed_steps: FloatArray
) -> IntArray:
    """Replay `executed_steps` [B, D, 2] of a trace on `scenes` under `rollout_config`, and return the counts [B]."""
    simulator = replace(rollout_config, past_ticks=TICKS_PER_DECISION + 1).create_simulator(scenes)
    counts = np.zeros(len(scenes), dtype=int)
    for steps in executed_steps.swapaxes(0, 1):
        if not len(episode_indices := simulator.get_active_episode_indices()):
            break
        ticks = simulator.state.episodes["tick"][episode_indices, None] + np.arange(TICKS_PER_DECISION + 1)
        tick_metrics = simulator.replay_step(steps)
        poses = simulator.state.pose_history[episode_indices[:, None], ticks % simulator.past_ticks]
        is_near_miss = detect_corridor_near_misses(poses, tick_metrics["speed"], scenes.agent_params[episode_indices])
        counts[episode_indices] += (is_near_miss & tick_metrics["is_valid"]).sum(axis=1)
    return counts
