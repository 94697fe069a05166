"""The tables that `leak` and `score` share."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

import pandas as pd

from leaksim.leakage.beta import compute_beta_table, get_primary_beta_row
from leaksim.leakage.checks import evaluate_readout_check
from leaksim.leakage.verdict import ScenarioCheck, compute_verdict

EXCLUSION_COLUMNS = ["protocol", "what", "reason", "count"]
"""The columns of the `left_out` table. `what` is `scenes`, `windows` or `readings`."""
_OPTIONAL_STATISTICS = ("execution", "crashes", "crashes_seen")

type CheckEvaluator = Callable[[pd.DataFrame, Mapping[str, Any]], list[ScenarioCheck]]
"""Returns one model's checks, from its rows of the table `leak` and its statistics."""


def select_arm_rows(table: pd.DataFrame, labels: Mapping[Any, Any]) -> pd.DataFrame:
    """Return the rows of `table` that have the `model` and `repair` of `labels`."""
    return table[(table["model"] == labels["model"]) & (table["repair"] == labels["repair"])]


def _evaluate_readouts(beta_table: pd.DataFrame, statistics: Mapping[str, Any]) -> list[ScenarioCheck]:
    return [("", evaluate_readout_check(beta_table, statistics))]


def build_leak_tables(
    scene_betas: pd.DataFrame,
    statistics: pd.DataFrame,
    readings: pd.DataFrame,
    exclusions: pd.DataFrame,
    evaluate_checks: CheckEvaluator = _evaluate_readouts,
    select_lead_row: Callable[[pd.DataFrame], Any] = get_primary_beta_row,
) -> dict[str, pd.DataFrame]:
    """Return the tables `leak`, `checks`, `summary`, `readings` and `left_out`.

    Args:
        scene_betas: the result of `compute_scene_betas`, with the columns `model` and `repair`.
        statistics: a row for each model and repair, with the other columns of the summary.
        readings: the readings to plot, with the columns `model` and `repair`.
        exclusions: the counts of excluded data, with `EXCLUSION_COLUMNS`.
        evaluate_checks: returns each model's checks, by default the one check of external readings.
        select_lead_row: returns the row of one model's table `leak` whose β the summary shows, or None.
    """
    beta_table, summary_rows, check_rows = compute_beta_table(scene_betas), [], []
    for record in statistics.to_dict("records"):
        arm_statistics = {str(name): value for name, value in record.items()}
        arm_labels, arm_rows = (
            {"model": arm_statistics["model"], "repair": arm_statistics["repair"]},
            select_arm_rows(beta_table, arm_statistics),
        )
        checks, lead_row = evaluate_checks(arm_rows, arm_statistics), select_lead_row(arm_rows)
        verdict = compute_verdict(checks, arm_statistics, get_primary_beta_row(arm_rows, "pedestrian"))
        check_rows += [arm_labels | {"scenario": scenario} | asdict(check) for scenario, check in checks]
        summary_rows.append(
            arm_labels
            | {"verdict": verdict.name, "deciding_check": verdict.deciding_check, "reaction": verdict.reaction}
            | {name: getattr(lead_row, name) if lead_row else math.nan for name in ("beta", "low", "high")}
            | {"scenes": lead_row.scenes if lead_row else 0}
            | dict.fromkeys(_OPTIONAL_STATISTICS, math.nan)
            | arm_statistics
            | {"text": verdict.text}
        )
    exclusions = (
        exclusions.groupby(EXCLUSION_COLUMNS[:3], sort=False, as_index=False)["count"].sum().astype({"count": int})
    )
    return {
        "leak": beta_table,
        "checks": pd.DataFrame(check_rows),
        "summary": pd.DataFrame(summary_rows),
        "readings": readings.reset_index(drop=True),
        "left_out": exclusions[exclusions["count"] > 0].reset_index(drop=True),
    }
