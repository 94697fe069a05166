"""The summary of a sweep's episodes for each arm."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from leaksim.rollout.metrics import COMFORT_METRICS
from leaksim.stats.arm_estimates import BETA_METRICS, FRACTION_METRICS, SUMMARY_METRICS, ArmEstimates, to_rate_name
from leaksim.stats.estimates import to_ci_columns, to_difference_columns
from leaksim.stats.resampling import create_missing_estimate

RATIO_METRICS = ("hard_brakes", "near_miss_steps")
"""The counts whose rates per minute are compared with those of the reference arm."""
COMPARED_METRICS = ("beta", "error", *map(to_rate_name, RATIO_METRICS), "crash_at_fault", "progress", *COMFORT_METRICS)
"""The metrics whose differences between models or planners are estimated."""


def _summarize_arm(arm: ArmEstimates, reference: ArmEstimates | None) -> dict[str, float]:
    summary_row: dict[str, float] = {"episodes": len(arm.scene_means)}
    for metric in SUMMARY_METRICS:
        summary_row |= to_ci_columns(metric, arm.estimate_metric(metric))
        if metric in (*BETA_METRICS, "min_gap"):
            summary_row[f"{metric}_scenes"] = arm.scene_means[metric].count()
    for metric in RATIO_METRICS:
        ratio = create_missing_estimate()
        if reference and reference.scene_means[metric].any():
            ratio = arm.estimate_ratio(to_rate_name(metric), reference)
        summary_row |= to_ci_columns(f"{metric}_ratio", ratio, minimum=0.0)
    return summary_row


def summarize_episodes(episodes: pd.DataFrame, reference_by_arm: dict[str, str]) -> pd.DataFrame:
    """Return a row for each arm of `episodes`, with an empty `model_seed`, and one more for each of its seeds.

    `reference_by_arm` maps an arm to the denominator arm of its ratios. Every row resamples the same scenes.
    """
    estimates_by_arm = {arm_name: ArmEstimates(rows) for arm_name, rows in episodes.groupby("arm", sort=False)}
    rows = []
    for arm_name, pooled_estimates in estimates_by_arm.items():
        pooled_reference = estimates_by_arm.get(reference_by_arm.get(str(arm_name), ""))
        for seed, estimates in [(None, pooled_estimates), *pooled_estimates.estimates_by_seed.items()]:
            k, headway_s = estimates.scene_means[["k", "headway"]].mean()
            reference = pooled_reference
            if pooled_reference and seed is not None and not np.isnan(k):  # a baseline's seeds are not the dose's
                reference = pooled_reference.estimates_by_seed.get(seed)
            rows.append(
                {"arm": arm_name, "k": k, "headway": headway_s, "model_seed": seed}
                | _summarize_arm(estimates, reference)
            )
    return pd.DataFrame(rows).astype({"model_seed": "Int64"}).round({"k": 10, "headway": 10})


def compare_arms(episodes: pd.DataFrame, arm_pairs: Iterable[tuple[str, str]]) -> pd.DataFrame:
    """Return the table `differences`: the first arm of each of `arm_pairs` minus the second, paired on `episodes`."""
    estimates_by_arm = {arm_name: ArmEstimates(rows) for arm_name, rows in episodes.groupby("arm", sort=False)}
    return pd.DataFrame(
        {"arm": arm_name, "reference": reference_name, "metric": metric}
        | to_difference_columns(
            estimates_by_arm[arm_name].estimate_difference(metric, estimates_by_arm[reference_name]),
            metric in FRACTION_METRICS,
        )
        for arm_name, reference_name in arm_pairs
        for metric in COMPARED_METRICS
    )


def interpolate_at_equal_speed(summary: pd.DataFrame, model_by_arm: dict[str, str]) -> pd.DataFrame:
    """Return each model's metrics at the median speed of all arms in `summary`, interpolated over its headways.

    `model_by_arm` maps arms to models. A model whose headways do not span that speed has empty cells.
    """
    pooled_summary = summary[summary["model_seed"].isna() & summary["headway"].notna()]
    median_speed_mps, records = pooled_summary["mean_speed"].median(), []
    for model_label, model_summary in pooled_summary.groupby(pooled_summary["arm"].map(model_by_arm), sort=False):
        model_summary = model_summary.sort_values("mean_speed")
        columns = ("headway", "crash_at_fault", *RATIO_METRICS, *map(to_rate_name, (*RATIO_METRICS, "crash_at_fault")))
        interpolated_metrics = {
            column: np.interp(
                median_speed_mps, model_summary["mean_speed"], model_summary[column], left=np.nan, right=np.nan
            )
            for column in columns
            if column in summary
        }
        records.append({"arm": model_label, "mean_speed": median_speed_mps} | interpolated_metrics)
    return pd.DataFrame(records)
