"""Ego plans in Frenet coordinates (progress and lateral offset along the route), and their builders."""

from leaksim.plans.builders import (
    ACCELERATIONS,
    PAST_ONLY_ACCELERATIONS,
    add_acceleration,
    add_lateral_offset,
    build_past_only_plans,
    constant_acceleration,
)
from leaksim.plans.plan import Plans
from leaksim.portable.history import EgoState

__all__ = [
    "ACCELERATIONS",
    "PAST_ONLY_ACCELERATIONS",
    "EgoState",
    "Plans",
    "add_acceleration",
    "add_lateral_offset",
    "build_past_only_plans",
    "constant_acceleration",
]
