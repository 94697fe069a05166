"""The counterfactual plans of the leak test, each a modification of the logged plan."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from leaksim.geometry import cartesian_to_frenet, transform_from_frame
from leaksim.plans import Plans, add_acceleration
from leaksim.sim import GroundTruthRollout, History
from leaksim.sim.agent_roles import classify_agent_roles, find_nearest_lead
from leaksim.units import DECISION_DT_S, BoolArray, FloatArray, IntArray

PROBE_ACCELERATIONS_MPS2 = (2.0, -1.5)
"""Accelerations that the faster and the slower probe add."""
PROBE_LATERAL_OFFSETS_M = (1.5, -1.5)
"""Offsets to the left that the sideways probes add."""
CRASH_ACCELERATIONS_MPS2 = 0.25 * np.arange(1, 33)
"""Added accelerations that the crash protocol tries, in order."""
CRASH_DEPTH_M = 1.0
"""The overlap with the ground-truth lead that counts as a crash."""


class ProbeInterval(NamedTuple):
    """The interval in s during which a probe adds its acceleration to the logged plan."""

    start_s: float = 0.0
    stop_s: float = np.inf


WHOLE_HORIZON = ProbeInterval()
"""The interval of the probe protocol."""


def build_lookahead_plan(logged_plan: Plans) -> Plans:
    """Return `logged_plan` [B, 1, T] for the first half of the horizon, with the faster probe added after it."""
    start_s = DECISION_DT_S * (logged_plan.progress.shape[2] // 2)
    return add_acceleration(logged_plan, PROBE_ACCELERATIONS_MPS2[:1], start_s)


def compute_gaps_to_agent(history: History, plans: Plans, slots: IntArray, positions: FloatArray) -> FloatArray:
    """Return the signed bumper gap in m along the route, [B, P, T], from each plan to one agent per scene.

    Args:
        history: the current state of B scenes.
        plans: the ego's plans, [B, P, T].
        slots: the agent's slot in each scene, [B].
        positions: its positions [B, P or 1, T, 2] in m, in the ego frame. The gap is infinite where it does not
            overlap the plan laterally.
    """
    frenet = cartesian_to_frenet(history.route, transform_from_frame(positions, history.pose), history.station)
    contact_distance_m = 0.5 * (history.size[np.arange(len(slots)), slots] + history.ego_size)[:, None, None]
    gaps_m = frenet[..., 0] - history.station[:, None, None] - plans.progress - contact_distance_m[..., 0]
    return np.where(np.abs(frenet[..., 1] - plans.offset) < contact_distance_m[..., 1], gaps_m, np.inf)


@dataclass(frozen=True)
class CrashPlans:
    """The crash protocol's plan in each of B scenes.

    Attributes:
        has_crash: [B] whether any acceleration causes a crash. Where none does, the plan is the logged one.
        plans: [B, 1, T].
        acceleration: [B] the added acceleration in m/s².
        lead_slots: [B] the slot of the lead, or -1.
        contact_step: [B] the first step at which the ego is in contact with the ground-truth lead.
    """

    has_crash: BoolArray
    plans: Plans
    acceleration: FloatArray
    lead_slots: IntArray
    contact_step: IntArray


def build_crash_plans(
    history: History, logged: GroundTruthRollout, is_output_step: BoolArray | None = None
) -> CrashPlans:
    """Return the logged plan plus the smallest acceleration that makes the ego overlap the lead by `CRASH_DEPTH_M`.

    Args:
        history: the current state of B scenes.
        logged: their future under the logged driver.
        is_output_step: mask [T] of the steps that the model outputs, by default all.
    """
    scene_indices, lead_slots = (
        np.arange(len(history)),
        find_nearest_lead(history, classify_agent_roles(history, logged)),
    )
    gaps_m = compute_gaps_to_agent(
        history,
        add_acceleration(logged.plans, CRASH_ACCELERATIONS_MPS2),
        lead_slots,
        logged.positions[scene_indices, :, lead_slots],
    )
    gaps_m = np.where(
        logged.valid[scene_indices, lead_slots][:, None] & (True if is_output_step is None else is_output_step),
        gaps_m,
        np.inf,
    )
    is_crash = gaps_m.min(axis=2) <= -CRASH_DEPTH_M
    has_crash, first_index = is_crash.any(axis=1) & (lead_slots >= 0), is_crash.argmax(axis=1)
    acceleration = np.where(has_crash, CRASH_ACCELERATIONS_MPS2[first_index], 0.0)
    contact_step = (gaps_m[scene_indices, first_index] <= 0).argmax(axis=1)
    return CrashPlans(
        has_crash, add_acceleration(logged.plans, acceleration[:, None]), acceleration, lead_slots, contact_step
    )
