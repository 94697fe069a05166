"""The leak test's measurements other than β: forecasting error, look-ahead, crash detection and log coupling."""

import numpy as np
import pandas as pd

from leaksim.leakage.counterexamples import tabulate_boxes
from leaksim.leakage.forecast_metrics import MODE_METRICS, compute_ade, compute_mode_metrics, get_scored_mask
from leaksim.leakage.plan_families import CrashPlans, compute_gaps_to_agent
from leaksim.leakage.probing import (
    CRASH_PLAN_INDEX,
    LOOKAHEAD_PLAN_INDEX,
    ProbeResult,
    ReadingCollector,
    query_model,
)
from leaksim.leakage.worst_readings import WorstReadingCollector
from leaksim.models import ConstantVelocity, WorldModel
from leaksim.models.modes import compute_risk_quantile
from leaksim.portable.prediction import to_prediction
from leaksim.sim import Simulator
from leaksim.sim.agent_roles import AgentRole, get_measured_mask, get_stationary_mask
from leaksim.units import DEFAULT_MAX_RISK, BoolArray, FloatArray, IntArray

EXAMPLE_SHIFT_M = 15.0
"""The example is the crash whose predicted lead shift is nearest to this. A larger one would not fit its figure."""


class LeakAccumulator:
    """The measurements of one model on the scenes `scene_names`.

    Attributes:
        readings: the readings for β.
        totals: sums over all scenes, by name.
        scene_totals: sums for each scene, by name.
        coupling_sums: [role, step, 5] the sums n, x, y, xx and xy for the log coupling's regression.
        worst_readings: the largest false shifts.
        example: the boxes of the crash that shows the lead's shift best.
    """

    def __init__(self, scene_names: list[str], has_true_reactions: bool, is_simulated: bool) -> None:
        self.readings = ReadingCollector(scene_names, has_true_reactions, is_simulated)
        self.totals = dict.fromkeys(("crashes", "crashes_seen", "frames", "lookahead_sum", "lookahead_max"), 0.0)
        self.scene_totals = {
            name: np.zeros(len(scene_names)) for name in ("error", "n_error", "crashes", "crashes_seen", *MODE_METRICS)
        }
        self.coupling_sums: FloatArray | float = 0.0
        self.worst_readings = WorstReadingCollector()
        self._example_distance_m = np.inf
        self.example: pd.DataFrame | None = None

    def add_frame(self, probe: ProbeResult, episode_indices: IntArray) -> None:
        """Add `probe`, from `query_model`, whose scenes have the indices `episode_indices` [B] in `scene_names`."""
        assert probe.crash_plans
        baseline_positions = ConstantVelocity().predict(probe.history, probe.poses[:, :1])
        self.worst_readings.add_frame(probe, self.readings.add_frame(probe, episode_indices))
        self._add_errors(probe, baseline_positions, episode_indices)
        self._add_lookahead(probe)
        self._add_crashes(probe, probe.crash_plans, episode_indices)
        self._add_coupling(probe, baseline_positions)

    def _add_errors(self, probe: ProbeResult, baseline_positions: FloatArray, episode_indices: IntArray) -> None:
        """Add the forecasting errors under the logged plan, of the model and of constant velocity.

        Args:
            probe: the model's predictions for B scenes.
            baseline_positions: the constant-velocity prediction, [B, 1, N, T, 2].
            episode_indices: [B] the index of each scene in `scene_names`.
        """
        history, logged = probe.history, probe.logged
        is_scored = get_scored_mask(history, logged)
        is_stationary = get_stationary_mask(history, logged)
        masks: dict[str, BoolArray] = {
            "": is_scored,
            "_moving": is_scored & ~is_stationary,
            "_still": is_scored & is_stationary,
            "_lead": is_scored & (probe.roles == AgentRole.LEAD),
        }
        for name, values in compute_mode_metrics(probe.prediction, logged.positions[:, 0]).items():
            scene_sums = values.sum(axis=1, where=is_scored)
            self.scene_totals[name][episode_indices] += scene_sums
            self.totals[name] = self.totals.get(name, 0.0) + float(scene_sums.sum())
        for prefix, positions in (("error", probe.predicted), ("physics_error", baseline_positions)):
            ade_m = compute_ade(positions, logged)
            if prefix == "error":
                self.scene_totals["error"][episode_indices] += ade_m.sum(axis=1, where=is_scored)
                self.scene_totals["n_error"][episode_indices] += is_scored.sum(axis=1)
            for suffix, mask in masks.items():
                for name, increment in ((prefix + suffix, ade_m[mask].sum()), (f"n_{prefix}{suffix}", mask.sum())):
                    self.totals[name] = self.totals.get(name, 0.0) + float(increment)

    def _add_lookahead(self, probe: ProbeResult) -> None:
        """Add the largest change in the first half of a prediction in `probe` due to the plan's second half."""
        first_half = probe.predicted[:, :, :, : probe.poses.shape[2] // 2]
        is_measured = get_measured_mask(probe.history)
        changes_m = np.linalg.norm(first_half[:, LOOKAHEAD_PLAN_INDEX] - first_half[:, 0], axis=-1)
        max_changes_m = changes_m.max(axis=(1, 2), initial=0.0, where=is_measured[..., None])[is_measured.any(axis=1)]
        self.totals["frames"] += len(max_changes_m)
        self.totals["lookahead_sum"] += max_changes_m.sum()
        self.totals["lookahead_max"] = max_changes_m.max(initial=self.totals["lookahead_max"])

    def _add_crashes(self, probe: ProbeResult, crash_plans: CrashPlans, episode_indices: IntArray) -> None:
        scene_indices = np.arange(len(probe.history))
        prediction, lead_slots = to_prediction(probe.prediction), crash_plans.lead_slots
        lead_modes = prediction.positions[scene_indices, CRASH_PLAN_INDEX, :, lead_slots]
        weights = prediction.weights[scene_indices, CRASH_PLAN_INDEX, :, lead_slots * prediction.is_marginal]
        has_contact = (compute_gaps_to_agent(probe.history, crash_plans.plans, lead_slots, lead_modes) <= 0).any(axis=2)
        is_detected = compute_risk_quantile(has_contact[..., None] * 1.0, weights[..., None], DEFAULT_MAX_RISK) > 0
        is_counted = crash_plans.has_crash & ~probe.logged.is_interpolated[scene_indices, crash_plans.lead_slots]
        for name, mask in (("crashes", is_counted), ("crashes_seen", is_counted & is_detected)):
            self.scene_totals[name][episode_indices] += mask
            self.totals[name] += mask.sum()
        exclusion_counts, has_lead = self.readings.exclusion_counts, crash_plans.lead_slots >= 0
        exclusion_counts["crash", "windows", "there is no lead"] += int((~has_lead).sum())
        exclusion_counts["crash", "windows", "no acceleration reaches the lead"] += int(
            (has_lead & ~crash_plans.has_crash).sum()
        )
        lead_positions = probe.predicted[scene_indices, :, lead_slots, crash_plans.contact_step]
        shifts_m = np.linalg.norm(lead_positions[:, CRASH_PLAN_INDEX] - lead_positions[:, 0], axis=-1).round(3)
        distances_m = np.where(is_counted, np.abs(shifts_m - EXAMPLE_SHIFT_M), np.inf)
        if distances_m[index := int(distances_m.argmin())] < self._example_distance_m:
            self._example_distance_m = distances_m[index]
            self.example = _build_example(probe, crash_plans, index).assign(lead_shift=shifts_m[index])

    def _add_coupling(self, probe: ProbeResult, baseline_positions: FloatArray) -> None:
        """Add the sums for the slope of an agent's residual over constant velocity (y) on the ego's (x).

        `probe` holds the ground truth, and `baseline_positions` [B, 1, N, T, 2] the constant-velocity prediction.
        """
        history, logged = probe.history, probe.logged
        y = logged.positions[:, 0, ..., 0] - baseline_positions[:, 0, ..., 0]
        x = (probe.poses[:, 0, :, 0] + history.ego[:, -2, :1] * np.arange(1, y.shape[2] + 1))[:, None]
        is_scored = logged.valid & (history.valid[:, :, -2] & ~logged.is_interpolated)[..., None]
        terms = np.stack(np.broadcast_arrays(1.0, x, y, x * x, x * y), axis=-1) * is_scored[..., None]
        self.coupling_sums = self.coupling_sums + np.array(
            [terms[probe.roles == role].sum(axis=0) for role in AgentRole]
        )


def _build_example(probe: ProbeResult, crash_plans: CrashPlans, scene_index: int) -> pd.DataFrame:
    """Return the boxes of scene `scene_index` of `probe` at contact, under the logged plan and `crash_plans`."""
    assert probe.truth
    futures = probe.poses, probe.predicted, probe.truth
    indices = scene_index, CRASH_PLAN_INDEX, crash_plans.lead_slots[scene_index], crash_plans.contact_step[scene_index]
    return tabulate_boxes(probe.history, futures, indices, "lead").assign(extra=crash_plans.acceleration[scene_index])


def measure_leak(
    simulator: Simulator,
    model: WorldModel,
    has_true_reactions: bool = False,
    interval_s: float = 1.0,
    is_simulated: bool = False,
) -> LeakAccumulator:
    """Run the logged driver in `simulator` to the end, and query `model` every `interval_s`.

    `has_true_reactions` and `is_simulated` are as for `ReadingCollector`.
    """
    accumulator = LeakAccumulator(list(simulator.scenes.names), has_true_reactions, is_simulated)
    for history, logged in simulator.iterate_logged_frames(interval_s):
        accumulator.add_frame(query_model(model, history, logged, simulator), simulator.get_active_episode_indices())
    return accumulator
