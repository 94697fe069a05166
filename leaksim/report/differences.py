"""The table of paired differences between the models of one run, or between runs."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from leaksim.report.blocks import Table
from leaksim.report.formatting import format_with_ci
from leaksim.report.sweep_metrics import METRIC_FORMATS, MetricFormat
from leaksim.stats.arm_estimates import to_rate_name
from leaksim.stats.sweep_summary import RATIO_METRICS

DIFFERENCE_FORMATS = {
    **METRIC_FORMATS,
    **{to_rate_name(metric): MetricFormat(f"{METRIC_FORMATS[metric].label} per minute") for metric in RATIO_METRICS},
    "min_ade": MetricFormat("minADE, m", decimals=3),
    "min_fde": MetricFormat("minFDE, m", decimals=3),
    "miss_rate": MetricFormat("miss rate at 2 m, %", decimals=1, scale=100),
}
"""The format of each metric that a sweep or a leak test compares."""
_ARM_COLUMNS = ["scenario", "run", "arm", "reference_run", "reference"]


def build_difference_table(differences: pd.DataFrame, labels: Sequence[str]) -> Table:
    """Build a table with a row for each metric and a column for each comparison.

    Args:
        differences: a run's table of that name.
        labels: the column header for each of its rows.
    """
    cells_by_label: dict[str, dict[str, str]] = {}
    for label, row in zip(labels, differences.to_dict("records"), strict=True):
        metric_label, decimals, scale = DIFFERENCE_FORMATS[row["metric"]]
        difference, low, high = (scale * row[column] for column in ("difference", "low", "high"))
        cells_by_label.setdefault(label, {})[metric_label] = format_with_ci(difference, low, high, decimals, "\n")
    caption = "Differences, paired by scene, with 95% confidence intervals."
    cells = pd.DataFrame(cells_by_label).fillna("").reset_index(names="")
    return Table("differences", caption, cells, show_in_terminal=True)


def build_run_difference_tables(
    file_stem: str, pair_differences: Sequence[pd.DataFrame], show_scenario: bool = False
) -> list[Table]:
    """Build the table `file_stem` of the differences between runs. The list is empty if there are none.

    Args:
        file_stem: the name of the table's LaTeX and CSV files.
        pair_differences: for each pair of arms, its table `differences` with the columns `_ARM_COLUMNS` and `scenes`.
        show_scenario: whether each header starts with the scenario.
    """
    if not pair_differences:
        return []
    differences = pd.concat(pair_differences, ignore_index=True).dropna(subset="difference")
    labels = [
        f"{f'{scenario}: ' if show_scenario else ''}{run}: {arm} − {reference_run}: {reference}"
        for scenario, run, arm, reference_run, reference in differences[_ARM_COLUMNS].itertuples(index=False)
    ]
    table = build_difference_table(differences, labels)
    csv_table = differences[[*_ARM_COLUMNS, "metric", "difference", "low", "high", "scenes"]]
    return [replace(table, file_stem=file_stem, csv_table=csv_table)]
