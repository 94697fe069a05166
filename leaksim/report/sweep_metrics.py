"""The labels, order and number formats of the metrics in a sweep's summary."""

from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd

from leaksim.report.formatting import TableRow, format_row_estimate


class MetricFormat(NamedTuple):
    """A metric's label, its decimals, and the factor that converts it to the label's unit."""

    label: str
    decimals: int = 2
    scale: float = 1


METRIC_FORMATS = {
    "beta": MetricFormat("lead β (1 s)"),
    "follower_beta": MetricFormat("follower β (2 s)"),
    "error": MetricFormat("open-loop ADE, m", decimals=3),
    "hard_brakes": MetricFormat("hard brakes"),
    "hard_brakes_per_minute": MetricFormat("  per minute"),
    "hard_brakes_ratio": MetricFormat("  ratio to {zero_dose}"),
    "unnecessary_brakes": MetricFormat("unnecessary brakes"),
    "unnecessary_brakes_per_minute": MetricFormat("  per minute"),
    "near_miss_steps": MetricFormat("near-miss steps"),
    "near_miss_steps_per_minute": MetricFormat("  per minute"),
    "near_miss_steps_ratio": MetricFormat("  ratio to {zero_dose}"),
    "near_misses": MetricFormat("near-misses"),
    "near_misses_per_minute": MetricFormat("  per minute"),
    "crash_at_fault": MetricFormat("at-fault crashes, %", decimals=1, scale=100),
    "crash_at_fault_per_minute": MetricFormat("  per minute", decimals=3),
    "crash_vulnerable": MetricFormat("  with a pedestrian or cyclist, %", decimals=1, scale=100),
    "crash_other": MetricFormat("other crashes, %", decimals=1, scale=100),
    "ran_red_light": MetricFormat("ran a red light, %", decimals=1, scale=100),
    "no_safe_plan": MetricFormat("no safe plan"),
    "no_safe_plan_per_minute": MetricFormat("  per minute"),
    "min_gap": MetricFormat("minimum gap, m", decimals=1),
    "mean_speed": MetricFormat("mean speed, m/s"),
    "progress": MetricFormat("progress, m", decimals=0),
    "rms_acceleration": MetricFormat("RMS acceleration, m/s²"),
    "rms_jerk": MetricFormat("RMS jerk, m/s³"),
    "comfortable": MetricFormat("comfortable, %", decimals=1, scale=100),
    "seconds": MetricFormat("duration, s", decimals=1),
    "beyond_log": MetricFormat("beyond the log, %", decimals=1, scale=100),
    "exposure": MetricFormat("time on known road, %", decimals=1, scale=100),
}
"""The format of each column of `summary`, in the row order of the arm table."""
RATIO_COLUMNS = ("hard_brakes_ratio", "near_miss_steps_ratio")
CRASH_METRICS = ("crash_at_fault", "crash_other")
TRIVIAL_VALUES = {"crash_vulnerable": 0.0, "ran_red_light": 0.0, "beyond_log": 0.0, "exposure": 1.0}
"""A metric is omitted from the arm table if every arm has this value."""


def compute_rate_mask(summary: pd.DataFrame) -> pd.Series:
    """Return the mask of the rows of `summary` that have rates per minute. Those written by 0.1.0 have none."""
    return summary.reindex(columns=["hard_brakes_per_minute"]).notna().all(axis=1)


def order_metrics(summary: pd.DataFrame, metrics: Iterable[str]) -> list[str]:
    """Return those of `metrics` that `summary` has, with the crashes first if any arm has one."""
    has_crashes = summary[list(CRASH_METRICS)].to_numpy().any()
    present_metrics = [metric for metric in metrics if metric in summary]
    return sorted(present_metrics, key=lambda metric: not (has_crashes and metric.startswith("crash_")))


def get_zero_dose_label(summary: pd.DataFrame) -> str:
    """Return the name of the denominator of the ratios in the annotated `summary`."""
    if not summary["is_calibrated"].any():
        return "k=0"
    return "β=0" if summary.loc[summary["is_zero_dose"], "is_calibrated"].all() else "k=0 or β=0"


def get_metric_label(summary: pd.DataFrame, metric: str) -> str:
    """Return the label of the column `metric` of the annotated `summary`."""
    return METRIC_FORMATS[metric].label.format(zero_dose=get_zero_dose_label(summary))


def format_metric(row: TableRow, metric: str, separator: str = "\n") -> str:
    """Format the column `metric` of `row`, then `separator` and its confidence interval."""
    _, decimals, scale = METRIC_FORMATS[metric]
    if abs(row[metric] * scale) >= 10:
        decimals = min(decimals, 1)
    return format_row_estimate(row, metric, decimals, scale, separator)
