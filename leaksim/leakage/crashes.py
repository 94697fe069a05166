"""Crash detection for each plan, in the ground truth and in a model's prediction."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leaksim.leakage.effects import AgentMasks, EffectErrors, PlanQuery, compute_effect_errors
from leaksim.models import ConstantVelocity
from leaksim.planning import Task
from leaksim.planning.gaps import STANDSTILL_GAP_M
from leaksim.planning.safety import compute_min_gaps
from leaksim.portable.prediction import ModelOutput
from leaksim.sim import History
from leaksim.units import BoolArray, FloatArray

DEEP_CRASH_DEPTH_M = 3.0
"""The minimum longitudinal overlap of a crash that the checks count."""
MIN_LATERAL_OVERLAP_M = 0.5
"""The minimum lateral overlap of such a crash, so that a small lateral error does not change its detection."""


@dataclass(frozen=True)
class PlanAnalysis:
    """The effect errors and crashes under each plan of `query`. Arrays are [B, P].

    Attributes:
        query: the predictions and the ground truth.
        masks: the evaluated agents.
        task: the planner's task, which gives the headway of its safety check.
    """

    query: PlanQuery
    masks: AgentMasks
    task: Task

    def _compute_gaps(
        self, positions: ModelOutput, history: History | None = None, headway_s: float = 0.0
    ) -> FloatArray:
        """Return the smallest signed bumper gap in m to the agents ahead, minus the headway distance.

        Args:
            positions: the agents' positions [B, P, N, T, 2] in m, or their modes.
            history: the current state, by default that of `query`.
            headway_s: the time headway.
        """
        history = self.query.history if history is None else history
        is_valid = self.query.truth.valid & self.masks.is_evaluated[..., None]
        return compute_min_gaps(history, self.query.plans, positions, self.task, is_valid, headway_s)[0]

    @cached_property
    def errors(self) -> EffectErrors:
        """The effect errors."""
        return compute_effect_errors(self.query, self.masks)

    @cached_property
    def true_penetrations_m(self) -> FloatArray:
        """The ground-truth overlap in m with an agent ahead. It is negative if there is none."""
        history = self.query.history
        narrow_ego = history.replace(ego_size=history.ego_size - (0.0, 2 * MIN_LATERAL_OVERLAP_M))
        return -self._compute_gaps(self.query.truth.positions, narrow_ego)

    @cached_property
    def perturbed_gaps_m(self) -> FloatArray:
        """The smallest gap in m in the ground truth plus the effect error, which excludes forecasting error."""
        return self._compute_gaps(self.errors.perturbed_positions)

    @cached_property
    def predicted_margins_m(self) -> FloatArray:
        """The margin in m by which the planner's front check accepts the plan, given the model's prediction."""
        return self._compute_gaps(self.query.prediction, headway_s=self.task.headway) - STANDSTILL_GAP_M

    @cached_property
    def hidden_crash_margins_m(self) -> FloatArray:
        """A margin in m, positive for a deep crash that the effect error hides and the planner's check accepts."""
        return np.min(
            [self.true_penetrations_m - DEEP_CRASH_DEPTH_M, self.perturbed_gaps_m, self.predicted_margins_m], axis=0
        )

    def detect_predicted_contact(self) -> BoolArray:
        """Return whether the model predicts contact with a probability above the planner's limit."""
        return self._compute_gaps(self.query.prediction) <= 0

    def detect_constant_velocity_contact(self) -> BoolArray:
        """Return whether constant velocity predicts contact."""
        return self._compute_gaps(ConstantVelocity().predict(self.query.history, self.query.poses)) <= 0
