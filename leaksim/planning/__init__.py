"""Planners: the protocol, candidate samplers, the safety check and plan ranking."""

from leaksim.planning.protocol import Decision, Planner, Task
from leaksim.planning.safety import PlanSafety, check_plan_safety
from leaksim.planning.samplers import LatticeSampler, RandomSampler
from leaksim.planning.sampling import SamplingPlanner, judge, load_planner, ranking
from leaksim.plans import ACCELERATIONS

__all__ = [
    "ACCELERATIONS",
    "Decision",
    "LatticeSampler",
    "PlanSafety",
    "Planner",
    "RandomSampler",
    "SamplingPlanner",
    "Task",
    "check_plan_safety",
    "judge",
    "load_planner",
    "ranking",
]
