"""The jobs' tables for one dataset, and the estimates that the claims and ablations are computed from."""

from copy import copy

import numpy as np
import pandas as pd

from leaksim.experiments.decisions import DecisionBenchmark
from leaksim.experiments.policies import estimate_crash_rate
from leaksim.reproduction.corridor_near_misses import CORRIDOR_METRIC
from leaksim.reproduction.jobs import PAPER_HEADWAYS_S
from leaksim.runs.run_directory import Tables
from leaksim.stats.arm_estimates import ArmEstimates
from leaksim.stats.estimates import estimate_column_median, estimate_column_rate, estimate_fraction
from leaksim.stats.resampling import compute_ratio, create_missing_estimate, swap_boundaries
from leaksim.units import FloatArray


class ResultTables:
    """The rows of the jobs' `tables` that belong to `dataset`.

    Estimates are averaged over the model seeds and include the variance between them. They are NaN if the quantity
    was not measured.
    """

    def __init__(self, tables: Tables, dataset: str) -> None:
        self.dataset = dataset
        self.tables: Tables = {}
        for table_name, table in tables.items():
            dataset_table = table[table["world"] == dataset].drop(columns="world")
            if len(dataset_table):
                self.tables[table_name] = dataset_table.astype(
                    {"model_seed": "Int64"} if "model_seed" in dataset_table else {}
                )
        self._benchmark = DecisionBenchmark(self.tables["windows"]) if "windows" in self.tables else None

    def _select_rows(self, table_name: str, **column_values: str | float | None) -> pd.DataFrame:
        """Return the rows of the table `table_name` that match `column_values`. None matches any value."""
        table = self.tables.get(table_name, pd.DataFrame())
        for column, expected_value in column_values.items():
            if expected_value is not None and not table.empty:
                table = table[table[column] == expected_value]
        return table

    def get_closed_loop_seeds(self) -> list[int]:
        """Return the model seeds that have closed-loop episodes."""
        episodes = self._select_rows("episodes")
        return [] if episodes.empty else [int(seed) for seed in episodes["model_seed"].dropna().unique()]

    def select_scene_betas(self, model: str, role: str = "lead", horizon_s: float | None = 1.0) -> pd.DataFrame:
        """Return the per-scene β of `model` for agents in `role`.

        It is the probe protocol's at `horizon_s`, or the crash protocol's if `horizon_s` is None.
        """
        protocol = "crash" if horizon_s is None else "probe"
        return self._select_rows("scene_betas", model=model, relation=role, protocol=protocol, horizon=horizon_s)

    def estimate_beta(
        self, model: str, role: str = "lead", horizon_s: float | None = 1.0, column: str = "beta"
    ) -> FloatArray:
        """Estimate the median of `column`, `beta` or `true_beta`, in `select_scene_betas(model, role, horizon_s)`."""
        return estimate_column_median(self.select_scene_betas(model, role, horizon_s), column)

    def estimate_family_beta(self, model: str, family: str, horizon_s: float) -> FloatArray:
        """Estimate the lead's β of `model` at `horizon_s`, under the probes of `family` in `PROBE_FAMILIES`."""
        scene_betas = self._select_rows("family_betas", model=model, family=family, relation="lead", horizon=horizon_s)
        return estimate_column_median(scene_betas, "beta")

    def get_log_coupling(self, horizon_s: float = 1.0) -> float:
        """Return the lead's log coupling at `horizon_s`. It has no confidence interval."""
        couplings = self._select_rows("coupling", relation="lead", horizon=horizon_s)
        return np.nan if couplings.empty else float(couplings["coupling"].iloc[0])

    def estimate_ade(self, model: str) -> FloatArray:
        """Estimate the average displacement error in m of `model` under the logged plan, over all agents in range."""
        return estimate_column_rate(self._select_rows("scene_sums", model=model), "error", "n_error")

    def estimate_crash_recall(self, model: str) -> FloatArray:
        """Estimate the fraction of the crash protocol's ground-truth crashes that `model` predicts."""
        return estimate_fraction(self._select_rows("scene_sums", model=model), "crashes_seen", "crashes")

    def estimate_crash_recall_difference(self, model: str, baseline_model: str) -> FloatArray:
        """Estimate the crash recall of `model` minus that of `baseline_model`."""
        return self.estimate_crash_recall(model) - swap_boundaries(self.estimate_crash_recall(baseline_model))

    def apply_corridor_rule(self) -> ResultTables:
        """Return a copy of these results in which `near_miss_steps` follows the authors' rule."""
        results = copy(self)
        if (episodes := self.tables.get("episodes")) is not None:
            results.tables = self.tables | {"episodes": episodes.assign(near_miss_steps=episodes[CORRIDOR_METRIC])}
        return results

    def _get_arm_estimates(self, arm: str, headway_s: float | None, seed: int | None) -> ArmEstimates | None:
        headway_s = headway_s or PAPER_HEADWAYS_S.get(self.dataset)
        episodes = self._select_rows("episodes", arm=arm, headway=headway_s, model_seed=seed)
        return None if episodes.empty else ArmEstimates(episodes)

    def estimate_metric(
        self, metric: str, arm: str, headway_s: float | None = None, seed: int | None = None
    ) -> FloatArray:
        """Estimate the mean per episode of the closed-loop `metric` for `arm`.

        `headway_s` defaults to the paper's for this dataset, and the model `seed` to the mean over all seeds.
        """
        estimates = self._get_arm_estimates(arm, headway_s, seed)
        return estimates.estimate_metric(metric) if estimates else create_missing_estimate()

    def estimate_metric_difference(
        self, metric: str, arm: str, baseline_arm: str = "k=0", headway_s: float | None = None
    ) -> FloatArray:
        """Estimate `metric` per episode for `arm` minus that for `baseline_arm`, at `headway_s`."""
        estimates, baseline = (self._get_arm_estimates(name, headway_s, None) for name in (arm, baseline_arm))
        return estimates.estimate_difference(metric, baseline) if estimates and baseline else create_missing_estimate()

    def estimate_metric_ratio(
        self, metric: str, arm: str, baseline_arm: str = "k=0", seed: int | None = None
    ) -> FloatArray:
        """Estimate the ratio of `metric` for `arm` to that for `baseline_arm`, for one model `seed` or for all.

        It is a ratio of means per episode, as the published values are.
        """
        estimates, baseline = (self._get_arm_estimates(name, None, seed) for name in (arm, baseline_arm))
        return estimates.estimate_ratio(metric, baseline) if estimates and baseline else create_missing_estimate()

    def estimate_min_seed_ratio(self, metric: str, arm: str) -> FloatArray:
        """Estimate the minimum over the model seeds of the ratio of `metric` for `arm` to that for k=0."""
        ratios = [self.estimate_metric_ratio(metric, arm, seed=seed) for seed in self.get_closed_loop_seeds()]
        return np.min(ratios, axis=0) if ratios else create_missing_estimate()

    def estimate_policy_crash_rate(self, model: str) -> FloatArray:
        """Estimate the ground-truth crash rate of the policies that are trained in `model`."""
        return estimate_crash_rate(self._select_rows("policies", model=model))

    def estimate_policy_crash_ratio(self, model: str, baseline_model: str) -> FloatArray:
        """Estimate the ratio of the policies' crash rate in `model` to that in `baseline_model`."""
        baseline_rate = swap_boundaries(self.estimate_policy_crash_rate(baseline_model))
        return compute_ratio(self.estimate_policy_crash_rate(model), baseline_rate)

    def estimate_benchmark_gain(self, model: str) -> FloatArray:
        """Estimate the gain of `model` over the scene-blind planner in the decision benchmark."""
        if self._benchmark is None:
            return create_missing_estimate()
        curves = self._benchmark.compute_model_curves(self._select_rows("windows", model=model))
        return self._benchmark.estimate_gain(curves)

    def estimate_benchmark_crash_recall(self, model: str) -> FloatArray:
        """Estimate the fraction of the decision benchmark's ground-truth crashes that `model` predicts."""
        if self._benchmark is None:
            return create_missing_estimate()
        return self._benchmark.estimate_crash_recall(self._select_rows("windows", model=model))

    def estimate_judged_safe_fraction(self, model: str, acceleration_mps2: float) -> FloatArray:
        """Estimate the fraction of states in which `model` predicts that `acceleration_mps2` is safe."""
        states = self._select_rows("states", model=model, acceleration=acceleration_mps2)
        return estimate_fraction(states, "judged_safe", "states")
