"""Closed-loop rollouts in lock step, their traces, and episode metrics."""

from leaksim.rollout.closed_loop import query_planner, run_closed_loop, step_and_record
from leaksim.rollout.config import RolloutConfig
from leaksim.rollout.metrics import compute_episode_metrics
from leaksim.rollout.trace import Trace

__all__ = [
    "RolloutConfig",
    "Trace",
    "compute_episode_metrics",
    "query_planner",
    "run_closed_loop",
    "step_and_record",
]
