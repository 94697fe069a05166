"""The tables of a leak test, from the results of its jobs."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import pandas as pd

from leaksim.leakage.beta import compute_beta_table
from leaksim.leakage.checks import MIN_VERDICT_SCENES, evaluate_beta_checks, evaluate_effect_checks
from leaksim.leakage.differences import compare_models
from leaksim.leakage.forecast_metrics import MODE_METRICS
from leaksim.leakage.measurement import EXAMPLE_SHIFT_M
from leaksim.leakage.tables import build_leak_tables, select_arm_rows
from leaksim.leakage.traffic_coverage import TRAFFIC_KINDS
from leaksim.leakage.verdict import ScenarioCheck
from leaksim.leakage.worst_readings import select_worst_readings
from leaksim.runs.run_directory import Tables
from leaksim.stats.clusters import count_clusters

_ARM_COLUMNS = ["model", "repair"]


def _compute_arm_statistics(job_sums: pd.DataFrame) -> pd.DataFrame:
    arm_groups = job_sums.groupby(["model", "repair"], sort=False)
    totals = arm_groups.sum()
    statistics = totals[["crashes", "crashes_seen"]].astype(int)
    statistics["share_seen"] = totals["crashes_seen"] / totals["crashes"]
    for name in (column for column in totals if column.startswith(("error", "physics_error"))):
        statistics[name] = totals[name] / totals[f"n_{name}"]
    for name in MODE_METRICS:
        statistics[name] = totals[name] / totals["n_error"]
    statistics["lookahead_mean"] = totals["lookahead_sum"] / totals["frames"]
    statistics["lookahead_max"] = arm_groups["lookahead_max"].max().where(totals["frames"] > 0)
    return statistics.reset_index()


def _compute_coupling(chunk_sums: pd.DataFrame) -> pd.DataFrame:
    sums = chunk_sums.groupby(["relation", "horizon"], sort=False).sum().query("n > 0")
    sum_of_squares = sums["xx"] - sums["x"] ** 2 / sums["n"]
    slope = (sums["xy"] - sums["x"] * sums["y"] / sums["n"]) / sum_of_squares.where(sum_of_squares > 1e-9)
    return pd.DataFrame({"coupling": slope, "readings": sums["n"].astype(int)}).reset_index()


def _summarize_scene_checks(scene_counts: pd.DataFrame) -> pd.Series:
    """Return the summary's columns that come from `scene_counts`, one arm's rows of `scene_checks`."""
    untested_kinds = [
        kind
        for kind in TRAFFIC_KINDS
        if count_clusters(scene_counts["scene"][scene_counts[f"{kind}_frames"] > 0]) < MIN_VERDICT_SCENES
    ]
    noise_m = scene_counts["lookahead_noise"].sum() / max(scene_counts["frames"].sum(), 1)
    return pd.Series({"lookahead_noise": noise_m, "untested_traffic": ", ".join(untested_kinds)})


def _evaluate_checks(
    job_tables: Tables, beta_table: pd.DataFrame, arm_labels: Mapping[str, Any]
) -> list[ScenarioCheck]:
    """Return the checks of one arm per scenario, because pooling scenarios could mask a failure in one of them.

    Args:
        job_tables: the concatenated tables of the jobs.
        beta_table: the arm's rows of the table `leak`.
        arm_labels: the arm's `model` and `repair`.
    """
    if "scene_checks" not in job_tables:
        return [("", check) for check in evaluate_beta_checks(beta_table)]
    medians = select_arm_rows(job_tables["medians"], arm_labels).query("relation == 'lead'")
    return [
        (str(scenario), check)
        for scenario, scene_counts in select_arm_rows(job_tables["scene_checks"], arm_labels).groupby(
            "scenario", sort=False
        )
        for check in (
            *evaluate_beta_checks(compute_beta_table(medians[medians["scenario"] == scenario])),
            *evaluate_effect_checks(scene_counts.set_index("scene")),
        )
    ]


def _move_labels_first(table: pd.DataFrame) -> pd.DataFrame:
    label_columns = [name for name in (*_ARM_COLUMNS, "scenario") if name in table]
    return table[[*label_columns, *table.columns.drop(label_columns)]].reset_index(drop=True)


def _select_counterexamples(job_tables: Tables) -> Tables:
    """Return the sorted counterexamples of `job_tables`, and the boxes of the top one per arm and objective."""
    counterexamples = job_tables["counterexamples"].sort_values("score", ascending=False, kind="stable")
    key_columns = [*_ARM_COLUMNS, "objective"]
    worst_keys = counterexamples.drop_duplicates(key_columns)[[*key_columns, "scene"]]
    boxes = job_tables["counterexample_boxes"].merge(worst_keys)
    return {"counterexamples": _move_labels_first(counterexamples), "counterexample_boxes": _move_labels_first(boxes)}


def _select_examples(examples: pd.DataFrame) -> pd.DataFrame:
    """Return each arm's boxes in `examples`, which has a scene per job, whose shift is nearest to `EXAMPLE_SHIFT_M`."""
    ranked = examples.sort_values("lead_shift", key=lambda shifts_m: (shifts_m - EXAMPLE_SHIFT_M).abs(), kind="stable")
    return examples.merge(ranked.drop_duplicates(_ARM_COLUMNS)[[*_ARM_COLUMNS, "scene"]])


def aggregate_leak_results(job_tables: Tables) -> Tables:
    """Return the run's tables from `job_tables`, the concatenated tables of its jobs."""
    statistics, extra_tables = _compute_arm_statistics(job_tables["sums"]), {}
    if "scene_checks" in job_tables:
        if "baseline" in job_tables:
            job_tables["scene_checks"] = job_tables["scene_checks"].merge(job_tables["baseline"], how="left")
        arm_groups = job_tables["scene_checks"].groupby(_ARM_COLUMNS, sort=False)
        statistics = statistics.merge(arm_groups.apply(_summarize_scene_checks).reset_index())
        extra_tables["scene_checks"] = _move_labels_first(job_tables["scene_checks"])
    if "counterexamples" in job_tables:
        extra_tables |= _select_counterexamples(job_tables)
    if "example" in job_tables:
        extra_tables["example"] = _select_examples(job_tables["example"])
    if "worst_readings" in job_tables:
        extra_tables["worst_readings"] = _move_labels_first(select_worst_readings(job_tables["worst_readings"]))
    tables = build_leak_tables(
        job_tables["medians"],
        statistics,
        job_tables["readings"],
        job_tables["left_out"],
        partial(_evaluate_checks, job_tables),
    )
    scene_betas = job_tables["medians"].query("plans == 'all' and protocol != 'sideways'")
    if statistics["model"].nunique() > 1:
        extra_tables["differences"] = compare_models(scene_betas, job_tables["scene_sums"])
    return tables | {
        "coupling": _compute_coupling(job_tables["coupling"]),
        "scene_betas": scene_betas.drop(columns="plans").reset_index(drop=True),
        "scene_sums": _move_labels_first(job_tables["scene_sums"]),
        **extra_tables,
    }
