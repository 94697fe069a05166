"""Episode metrics, computed from a trace. docs/metrics.md defines them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from leaksim.rollout.trace import Trace
from leaksim.sim import AgentType
from leaksim.sim.collisions import NEAR_MISS_TTC_S
from leaksim.sim.state import CRASH_AT_FAULT, CRASH_OTHER
from leaksim.units import SIM_DT_S

METRICS_VERSION = 2
"""The protocol entry `metrics`. Increment it when the same scenes, model and planner give different episodes."""
COUNT_METRICS = ("hard_brakes", "unnecessary_brakes", "near_miss_steps", "near_misses", "no_safe_plan")
EVENT_METRICS = ("crash_at_fault", "crash_other", "crash_vulnerable", "ran_red_light")
CONTINUOUS_METRICS = ("min_gap", "mean_speed", "progress", "seconds", "beyond_log", "exposure")
COMFORT_METRICS = ("rms_acceleration", "rms_jerk", "comfortable")
"""The keys of `compute_comfort_metrics`."""


def compute_episode_metrics(trace: Trace) -> dict[str, NDArray[Any]]:
    """Compute an array [B] from `trace` for each name in `COUNT_METRICS`, `EVENT_METRICS` and `CONTINUOUS_METRICS`."""
    ticks = trace.tick_metrics.reshape(len(trace.start_station_m), -1)
    is_valid = ticks["is_valid"]
    tick_count = is_valid.sum(axis=1)
    is_near_miss = is_valid & (ticks["time_to_collision"] < NEAR_MISS_TTC_S)
    is_beyond_log = is_valid & (ticks["station"] > trace.log_end_station_m[:, None])
    min_gap_m = ticks["gap"].min(axis=1, where=is_valid, initial=np.inf)
    progress_m = ticks["station"].max(axis=1, where=is_valid, initial=-np.inf) - trace.start_station_m
    duration_s = np.round(tick_count * SIM_DT_S, 6)
    is_at_fault = is_valid & (ticks["crash"] == CRASH_AT_FAULT)
    is_vulnerable = np.isin(ticks["hit_agent_type"], (AgentType.PEDESTRIAN, AgentType.CYCLIST))
    has_run_out_of_road = (is_valid & ticks["is_at_road_end"]).any(axis=1)
    return {
        "hard_brakes": trace.is_hard_brake.sum(axis=1),
        "unnecessary_brakes": trace.is_unnecessary_brake.sum(axis=1),
        "near_miss_steps": is_near_miss.sum(axis=1),
        "near_misses": is_near_miss[:, 0] + (is_near_miss[:, 1:] & ~is_near_miss[:, :-1]).sum(axis=1),  # rising edges
        "no_safe_plan": trace.has_no_safe_plan.sum(axis=1),
        "crash_at_fault": is_at_fault.any(axis=1).astype(int),
        "crash_other": (is_valid & (ticks["crash"] == CRASH_OTHER)).any(axis=1).astype(int),
        "crash_vulnerable": (is_at_fault & is_vulnerable).any(axis=1).astype(int),
        "ran_red_light": trace.has_run_red_light.any(axis=1).astype(int),
        "min_gap": np.where(np.isfinite(min_gap_m), min_gap_m, np.nan),
        "mean_speed": progress_m / duration_s,
        "progress": progress_m,
        "seconds": duration_s,
        "beyond_log": is_beyond_log.sum(axis=1) / tick_count,
        "exposure": np.where(has_run_out_of_road, np.round(duration_s / trace.max_duration_s, 9), 1.0),
    }
