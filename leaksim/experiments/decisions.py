"""The decision benchmark: a model as a safety check for faster plans, compared with a scene-blind planner."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from leaksim.experiments.comparison import CONSTANT_VELOCITY, ORACLE, ModelComparison, build_comparison_study
from leaksim.experiments.config import DecisionConfig
from leaksim.experiments.windows import (
    WindowMeasure,
    get_min_gaps,
    is_crash_gap,
    require_windows,
    select_unrepaired_rows,
    sum_by_scene,
)
from leaksim.models.spec import NO_REPAIR
from leaksim.runs.executor import Study
from leaksim.runs.run_directory import Tables
from leaksim.runs.selection import select_scenes
from leaksim.stats.estimates import (
    average_seed_estimates,
    group_by_model,
    interpolate_crash_rate,
    pool_model_seeds,
    to_ci_columns,
    to_summary_table,
)
from leaksim.stats.resampling import FRACTION_BOUNDARIES, create_missing_estimate, estimate_rate
from leaksim.units import DECISION_DT_S, FloatArray

CANDIDATE_ACCELERATIONS_MPS2 = 1.0 + 0.5 * np.arange(6)
"""The acceleration that each candidate adds to the logged plan."""
PROGRESS_LEVELS_MPS2 = (2.0, 2.5, 2.75, 3.0, 3.25)
"""The paper's progress levels. Progress is the added acceleration, averaged over windows."""
MIN_SAFE_GAP_M = 2.0
"""A candidate whose ground-truth gap is smaller, but is not a crash, is excluded as ambiguous."""
SCENE_BLIND_PLANNER = "ignores the scene"
"""The value of the `model` column for the planner that thresholds the added acceleration itself."""
_THRESHOLD_COUNT = 200


class TradeoffCurve(NamedTuple):
    """Estimates [K, 1 + resamples] of the progress in m/s² and of the crash rate, at each of K risk thresholds."""

    progress: FloatArray
    crash_rate: FloatArray


def _estimate_crash_rates(curves: Sequence[TradeoffCurve], progress_levels: Sequence[float]) -> FloatArray:
    """Estimate the crash rate [levels, 1 + resamples] at `progress_levels`, pooled over the seeds' `curves`."""
    return average_seed_estimates(
        [np.array([interpolate_crash_rate(*curve, level) for level in progress_levels]) for curve in curves]
    )


class DecisionBenchmark:
    """The ground truth of the A candidates in each of the W windows of a `windows` table.

    Attributes:
        scene_names: [W] the scene of each window.
        is_crash: [W, A] whether the candidate crashes.
        is_eligible: [W, A] whether the candidate either crashes or keeps `MIN_SAFE_GAP_M`.
        scene_blind_curve: the curve of `SCENE_BLIND_PLANNER`.
        max_safe_progress: the highest progress in m/s² that is possible with no crash, stored as `reach`. Above it,
            even the oracle must choose candidates that crash.
    """

    def __init__(self, windows: pd.DataFrame) -> None:
        ground_truth = select_unrepaired_rows(windows, ORACLE)
        min_gaps_m = get_min_gaps(ground_truth, CANDIDATE_ACCELERATIONS_MPS2)
        is_safe = min_gaps_m >= MIN_SAFE_GAP_M
        self.scene_names = ground_truth["scene"]
        self.is_crash = is_crash_gap(min_gaps_m)
        self.is_eligible = self.is_crash | is_safe
        self.scene_blind_curve = self._compute_curve(np.broadcast_to(CANDIDATE_ACCELERATIONS_MPS2, min_gaps_m.shape))
        self.max_safe_progress = float((CANDIDATE_ACCELERATIONS_MPS2 * is_safe).max(axis=1).mean())

    def _estimate_window_means(self, window_values: FloatArray) -> FloatArray:
        """Estimate the means [K, 1 + resamples] of `window_values` [W, K] over windows, resampling whole clusters."""
        scene_totals = sum_by_scene(self.scene_names, np.column_stack([np.ones(len(window_values)), window_values]))
        totals = scene_totals.to_numpy().T
        return estimate_rate(totals[1:], totals[0], scene_names=scene_totals.index)

    def _compute_curve(self, risk_scores: FloatArray) -> TradeoffCurve:
        """Compute the curve of a planner that thresholds `risk_scores` [W, A].

        It chooses the fastest eligible candidate whose score is at most the threshold, or else the logged plan.
        """
        sorted_scores = np.sort(risk_scores[self.is_eligible]) if self.is_eligible.any() else np.zeros(1)
        thresholds = np.unique(sorted_scores[np.linspace(0, len(sorted_scores) - 1, _THRESHOLD_COUNT).astype(int)])
        progress, crashes = np.zeros((2, len(risk_scores), len(thresholds)))
        for index, acceleration in enumerate(CANDIDATE_ACCELERATIONS_MPS2):  # faster candidates override slower ones
            is_accepted = self.is_eligible[:, index, None] & (risk_scores[:, index, None] <= thresholds)
            progress = np.where(is_accepted, acceleration, progress)
            crashes = np.where(is_accepted, self.is_crash[:, index, None], crashes)
        return TradeoffCurve(self._estimate_window_means(progress), self._estimate_window_means(crashes))

    def compute_model_curves(self, model_windows: pd.DataFrame) -> list[TradeoffCurve]:
        """Compute a curve for each seed in one model's `model_windows`. Risk is the negated predicted minimum gap."""
        return [
            self._compute_curve(-get_min_gaps(seed_windows, CANDIDATE_ACCELERATIONS_MPS2))
            for _, seed_windows in model_windows.groupby("model_seed", dropna=False)
        ]

    def estimate_gain(self, curves: Sequence[TradeoffCurve], limit_to_safe_progress: bool = False) -> FloatArray:
        """Estimate the scene-blind planner's crash rate minus that of `curves`, averaged over `PROGRESS_LEVELS_MPS2`.

        With `limit_to_safe_progress`, the levels are scaled down so that none exceeds `max_safe_progress`.
        """
        if not curves:
            return create_missing_estimate()
        level_scale = min(self.max_safe_progress / PROGRESS_LEVELS_MPS2[-1], 1) if limit_to_safe_progress else 1
        progress_levels = [level * level_scale for level in PROGRESS_LEVELS_MPS2]
        scene_blind_rates = _estimate_crash_rates([self.scene_blind_curve], progress_levels)
        return (scene_blind_rates - _estimate_crash_rates(curves, progress_levels)).mean(axis=0)

    def estimate_crash_recall(self, model_windows: pd.DataFrame) -> FloatArray:
        """Estimate the fraction of ground-truth crashes that one model's `model_windows` predict, over its seeds."""
        if model_windows.empty or not self.is_crash.any():
            return create_missing_estimate()

        def estimate_group_recall(windows: pd.DataFrame) -> FloatArray:
            is_predicted_crash = is_crash_gap(get_min_gaps(windows, CANDIDATE_ACCELERATIONS_MPS2))
            predicted_fraction = is_predicted_crash.reshape(-1, *self.is_crash.shape).mean(axis=0)
            counts = np.column_stack([(predicted_fraction * self.is_crash).sum(axis=1), self.is_crash.sum(axis=1)])
            scene_totals = sum_by_scene(self.scene_names, counts)
            true_positives, positives = scene_totals.to_numpy().T
            return estimate_rate(true_positives, positives, FRACTION_BOUNDARIES, scene_totals.index)

        return np.clip(pool_model_seeds(model_windows, estimate_group_recall), *FRACTION_BOUNDARIES)


def build_decision_tables(windows: pd.DataFrame) -> Tables:
    """Build the tables `summary` and `curves` from the table `windows`."""
    benchmark = DecisionBenchmark(windows)
    constant_velocity_gain = benchmark.estimate_gain(
        benchmark.compute_model_curves(select_unrepaired_rows(windows, CONSTANT_VELOCITY))
    )
    shared_columns = {
        "reach": benchmark.max_safe_progress,
        "windows": len(benchmark.scene_names),
        "scenes": benchmark.scene_names.nunique(),
        "crashes": int(benchmark.is_crash.sum()),
    }
    model_results = [
        (model_key, benchmark.compute_model_curves(model_windows), benchmark.estimate_crash_recall(model_windows))
        for model_key, model_windows in group_by_model(windows)
    ]
    scene_blind_key = {"model": SCENE_BLIND_PLANNER, "repair": NO_REPAIR, "model_seed": None}
    model_results.append((scene_blind_key, [benchmark.scene_blind_curve], create_missing_estimate()))

    summary_rows, curve_rows = [], []
    for model_key, curves, crash_recall in model_results:
        gain = benchmark.estimate_gain(curves)
        crash_rates = _estimate_crash_rates(curves, PROGRESS_LEVELS_MPS2)[:, 0]
        summary_rows.append(
            model_key
            | to_ci_columns("gain", gain)
            | to_ci_columns("gain_over_physics", gain - constant_velocity_gain)
            | to_ci_columns("gain_within_reach", benchmark.estimate_gain(curves, limit_to_safe_progress=True))
            | to_ci_columns("crashes_flagged", crash_recall)
            | {f"crash_rate_{level:g}": rate for level, rate in zip(PROGRESS_LEVELS_MPS2, crash_rates, strict=True)}
            | shared_columns
        )
        if len(curves) == 1:
            curve_points = zip(curves[0].progress[:, 0], curves[0].crash_rate[:, 0], strict=True)
            curve_rows += [model_key | {"progress": progress, "crash_rate": rate} for progress, rate in curve_points]
    return {"summary": to_summary_table(summary_rows), "curves": to_summary_table(curve_rows)}


def _aggregate_decision_results(windows_by_split: Tables) -> Tables:
    windows = windows_by_split["val"]
    require_windows(windows, "evaluated", requires_lead=True)
    return build_decision_tables(windows) | {"windows": windows}


def build_decision_study(config: DecisionConfig) -> Study:
    """Load the scenes and models that `config` names, and return their decision benchmark."""
    interval_s = config.get_frame_interval()
    comparison = ModelComparison(
        name="decide",
        measure=WindowMeasure(CANDIDATE_ACCELERATIONS_MPS2, interval_s, requires_lead=True),
        aggregate_results=_aggregate_decision_results,
        selections={"val": select_scenes(config.open_source(), config)},
        baselines=(CONSTANT_VELOCITY, ORACLE),
        settings={"every": interval_s},
        plans_per_query=len(CANDIDATE_ACCELERATIONS_MPS2),
        queries_per_decision=DECISION_DT_S / interval_s,
    )
    return build_comparison_study(config, comparison)
