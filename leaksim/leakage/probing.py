"""Queries to a model under the leak test's plans, and the readings that they give."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from leaksim.leakage.beta import MIN_EGO_SHIFT_M, PLAN_GROUPS, PROTOCOLS, compute_shifts
from leaksim.leakage.plan_families import (
    PROBE_ACCELERATIONS_MPS2,
    PROBE_LATERAL_OFFSETS_M,
    CrashPlans,
    build_crash_plans,
    build_lookahead_plan,
)
from leaksim.models import WorldModel, bind_simulator
from leaksim.plans import Plans, add_acceleration, add_lateral_offset
from leaksim.portable.prediction import ModelOutput, compute_mean_positions
from leaksim.sim import GroundTruthRollout, History, Simulator
from leaksim.sim.agent_roles import NO_ROLE, ROLE_NAMES, AgentRole, classify_agent_roles
from leaksim.units import DECISION_DT_S, FloatArray, IntArray

PLAN_LABELS = (
    ("probe", "faster"),
    ("probe", "slower"),
    ("sideways", "left"),
    ("sideways", "right"),
    ("crash", "faster"),
)
"""The protocol and plan group of each plan after the logged one. The look-ahead plan follows these."""
_LABEL_CODES = np.array([(PROTOCOLS.index(protocol), PLAN_GROUPS.index(group)) for protocol, group in PLAN_LABELS])
_SPEED_SIGNS = np.array([{"faster": 1.0, "slower": -1.0}.get(group, 0.0) for _, group in PLAN_LABELS])
CRASH_PLAN_INDEX, LOOKAHEAD_PLAN_INDEX = len(PLAN_LABELS), len(PLAN_LABELS) + 1
PLANS_PER_FRAME = LOOKAHEAD_PLAN_INDEX + 1


@dataclass(frozen=True)
class ProbeResult:
    """A model's predictions at one frame of B scenes. Plan 0 is the logged plan.

    Attributes:
        history: the model's input.
        logged: the future under the logged driver.
        roles: [B, N] each agent's role.
        poses: [B, P, T, 3] the plans, in the ego frame.
        prediction: the model's output.
        truth: the ground-truth rollout of each plan. None if only the probe protocol was run.
        crash_plans: the crash protocol's plans. None if only the probe protocol was run.
    """

    history: History
    logged: GroundTruthRollout
    roles: IntArray
    poses: FloatArray
    prediction: ModelOutput
    truth: GroundTruthRollout | None = None
    crash_plans: CrashPlans | None = None

    @cached_property
    def predicted(self) -> FloatArray:
        """[B, P, N, T, 2] the expected positions."""
        return compute_mean_positions(self.prediction)


def query_model(model: WorldModel, history: History, logged: GroundTruthRollout, simulator: Simulator) -> ProbeResult:
    """Query `model` under every protocol, at the frame of `simulator` that has `history` and the future `logged`."""
    crash_plans = build_crash_plans(history, logged)
    plans = Plans.concatenate(
        logged.plans,
        add_acceleration(logged.plans, PROBE_ACCELERATIONS_MPS2),
        add_lateral_offset(logged.plans, PROBE_LATERAL_OFFSETS_M),
        crash_plans.plans,
        build_lookahead_plan(logged.plans),
    )
    poses, roles = plans.poses(history), classify_agent_roles(history, logged)
    predicted = bind_simulator(model, simulator).predict(history, poses)
    return ProbeResult(history, logged, roles, poses, predicted, simulator.true_futures(plans), crash_plans)


class FrameReadings(NamedTuple):
    """The R readings of one `ProbeResult`: their indices in it, and their shifts in m. Each field is [R]."""

    scene_indices: IntArray
    pair_indices: IntArray
    slots: IntArray
    step_indices: IntArray
    ego_shifts: FloatArray
    agent_shifts: FloatArray
    true_shifts: FloatArray


class ReadingCollector:
    """Collects the readings of the scenes `scene_names`, and counts the excluded ones in `exclusion_counts`.

    Without `has_true_reactions`, the true shift is known only for leads and parked vehicles. That of a pedestrian is
    known only if the scenes are simulated, as `is_simulated` states.
    """

    def __init__(self, scene_names: list[str], has_true_reactions: bool = False, is_simulated: bool = False) -> None:
        self._is_simulated = is_simulated
        self._scene_names, self._has_true_reactions = scene_names, has_true_reactions
        self._frame_columns: list[tuple[Any, ...]] = []
        self.exclusion_counts: Counter[tuple[str, str, str]] = Counter()

    def add_frame(self, probe: ProbeResult, episode_indices: IntArray) -> FrameReadings:
        """Add and return the readings of `probe`, whose scenes are `episode_indices` [B] in `scene_names`."""
        history, roles = probe.history, probe.roles
        pair_count = min(probe.poses.shape[1] - 1, len(PLAN_LABELS))
        poses, speed_signs = probe.poses[:, : pair_count + 1], _SPEED_SIGNS[:pair_count]
        ego_shift, agent_shift = compute_shifts(
            history, roles, poses, probe.predicted[:, : pair_count + 1], speed_signs
        )
        steps, crash_pair_index = np.arange(ego_shift.shape[2]), CRASH_PLAN_INDEX - 1
        is_reading_step = np.zeros((len(episode_indices), pair_count, len(steps)), dtype=bool)
        is_reading_step[..., 1::2] = True  # whole seconds
        if probe.crash_plans:
            is_reading_step[:, crash_pair_index] = probe.crash_plans.has_crash[:, None] & (
                steps == probe.crash_plans.contact_step[:, None]
            )
        has_reading = is_reading_step[:, :, None] & (roles != NO_ROLE)[:, None, :, None]
        # The sign of a pedestrian's shift depends on whether the plan is faster, which a sideways plan is not.
        has_reading &= ~((speed_signs == 0)[:, None, None] & (roles == AgentRole.PEDESTRIAN)[:, None, :, None])
        # The reasons are stored values of the table `left_out`.
        for reason, is_excluded in (
            ("a state was bridged", probe.logged.is_interpolated[:, None, :, None]),
            (f"the egos differ by under {MIN_EGO_SHIFT_M:g} m", ego_shift[:, :, None] < MIN_EGO_SHIFT_M),
        ):
            for (protocol, _), count in zip(PLAN_LABELS, (has_reading & is_excluded).sum(axis=(0, 2, 3)), strict=False):
                self.exclusion_counts[protocol, "readings", reason] += count
            has_reading &= ~is_excluded
        reading_indices = scene_indices, pair_indices, slots, step_indices = np.nonzero(has_reading)
        true_shift = np.full(len(scene_indices), np.nan)
        if probe.truth:
            cannot_react = np.isin(roles[scene_indices, slots], (AgentRole.LEAD, AgentRole.PARKED))
            is_known = probe.truth.valid[scene_indices, slots, step_indices] & (self._has_true_reactions | cannot_react)
            is_known &= self._is_simulated | (roles[scene_indices, slots] != AgentRole.PEDESTRIAN)
            _, true_agent_shift = compute_shifts(
                history, roles, poses, probe.truth.positions[:, : pair_count + 1], speed_signs
            )
            true_shift[is_known] = true_agent_shift[reading_indices][is_known]
        sign = np.where(pair_indices % 2 == 1, -1.0, 1.0)  # slower and rightward plans have a negative ego shift
        horizons_s = np.where(pair_indices == crash_pair_index, np.nan, (step_indices + 1) * DECISION_DT_S)
        shifts = ego_shift[scene_indices, pair_indices, step_indices], agent_shift[reading_indices], true_shift
        self._frame_columns.append(
            (
                episode_indices[scene_indices],
                *_LABEL_CODES[pair_indices].T,
                roles[scene_indices, slots],
                horizons_s,
                *(sign * shift for shift in shifts),
            )
        )
        return FrameReadings(scene_indices, pair_indices, slots, step_indices, *shifts)

    def build_table(self) -> pd.DataFrame:
        """Return every reading, with the columns that `leaksim.leakage.beta` describes."""
        columns = [np.concatenate(column) for column in zip(*self._frame_columns, strict=True)]
        categories = {
            "scene": self._scene_names,
            "protocol": PROTOCOLS,
            "plans": PLAN_GROUPS,
            "relation": ROLE_NAMES,
        }
        columns_by_name = dict(
            zip((*categories, "horizon", "ego_shift", "vehicle_shift", "true_shift"), columns, strict=True)
        )
        return pd.DataFrame(
            columns_by_name
            | {
                name: pd.Categorical.from_codes(columns_by_name[name], list(labels))
                for name, labels in categories.items()
            }
        )
