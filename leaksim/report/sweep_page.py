"""The results section of a sweep's page."""

from collections.abc import Mapping

import pandas as pd

from leaksim.errors import InputError
from leaksim.experiments.sweep_arms import add_model_prefix, add_planner_suffix, list_stored_arms
from leaksim.experiments.worst_episodes import WORST_EPISODE_COUNT, rank_episodes, sort_by_severity
from leaksim.models.spec import NO_REPAIR, ModelSpec
from leaksim.report.blocks import Block, Heading, Paragraph, Table
from leaksim.report.differences import build_difference_table
from leaksim.report.formatting import format_all_cells, format_decimal
from leaksim.report.sweep_figures import build_comfort_plots, build_dose_plot
from leaksim.report.sweep_findings import describe_exposure, describe_findings
from leaksim.report.sweep_metrics import (
    METRIC_FORMATS,
    RATIO_COLUMNS,
    TRIVIAL_VALUES,
    compute_rate_mask,
    format_metric,
    get_metric_label,
    order_metrics,
)
from leaksim.report.view_commands import describe_worst_events
from leaksim.runs.multi_scenario import split_by_scenario
from leaksim.runs.run_directory import Run

_PER_SEED_METRICS = (
    "beta",
    "hard_brakes",
    "hard_brakes_ratio",
    "near_miss_steps",
    "near_miss_steps_ratio",
    "crash_at_fault",
)


def _get_series_name(spec: ModelSpec) -> str:
    if spec.is_placebo:
        return "placebo"
    return "dose" if spec.repair == NO_REPAIR else spec.repair


def annotate_summary(
    summary: pd.DataFrame, spec_by_arm: Mapping[str, ModelSpec], model_by_arm: Mapping[str, str] | None = None
) -> pd.DataFrame:
    """Return the sweep table `summary` with columns derived from `spec_by_arm`, the spec for each arm name.

    `series` is the legend label shared by the arms that differ only in dose, `is_zero_dose` marks the denominator
    of the ratios, and `is_calibrated` marks the doses that were set by a target β. `baseline` is a baseline's model,
    `is_placebo` marks the placebos, and `dose_model` is the arm's entry in `model_by_arm`. That, `planner` and
    `scenario` are empty unless the sweep compares several.
    """
    if unknown_arms := sorted(set(summary["arm"]) - set(spec_by_arm)):
        raise InputError(f"the sweep summary has the arm {unknown_arms[0]!r}, which is not in the run's protocol")
    specs = [spec_by_arm[arm] for arm in summary["arm"]]
    dose_models = [(model_by_arm or {}).get(arm, "") for arm in summary["arm"]]
    series = [add_model_prefix(_get_series_name(spec), name) for spec, name in zip(specs, dose_models, strict=True)]
    planner_names = summary["planner"] if "planner" in summary else [""] * len(summary)
    series = list(map(add_planner_suffix, series, planner_names, strict=True))
    if summary["headway"].nunique() > 1:
        series = [f"{name} at {headway:g} s" for name, headway in zip(series, summary["headway"], strict=True)]
    return summary.assign(
        series=series,
        dose_model=dose_models,
        planner=planner_names,
        scenario="",
        baseline=[spec.label if spec.k is None else "" for spec in specs],
        is_placebo=[spec.is_placebo for spec in specs],
        is_zero_dose=[spec.is_zero_dose for spec in specs],
        is_calibrated=[spec.target_beta is not None for spec in specs],
    )


def _add_scenario_prefixes(table: pd.DataFrame, *columns: str) -> pd.DataFrame:
    """Return `table` with its `scenario`, if it has one, as a prefix in each of `columns`."""
    if "scenario" not in table:
        return table
    return table.assign(
        **{column: list(map(add_model_prefix, table[column], table["scenario"], strict=True)) for column in columns}
    )


def get_annotated_summary(run: Run) -> pd.DataFrame:
    """Return the summary of the sweep `run`, with the columns of `annotate_summary` and unique arm names."""
    summaries = []
    for scenario, scenario_run in split_by_scenario(run).items():
        arms = list_stored_arms(scenario_run.info["protocol"])
        spec_by_arm, model_by_arm = {arm.name: arm.spec for arm in arms}, {arm.name: arm.dose_model for arm in arms}
        summary = annotate_summary(scenario_run.get_table("summary"), spec_by_arm, model_by_arm)
        summaries.append(summary.assign(scenario=scenario))
    return _add_scenario_prefixes(pd.concat(summaries, ignore_index=True), "arm", "series")


def _format_seed_ratios(seed_summary: pd.DataFrame, arm: str, column: str) -> str:
    """Format the ratio `column` of the dose `arm` for each seed in `seed_summary`; empty for the denominator arm."""
    ratios = seed_summary.loc[(seed_summary["arm"] == arm) & seed_summary["k"].notna(), column].dropna()
    return "" if (ratios == 1).all() else " ".join(format_decimal(ratio, 1) for ratio in ratios)


def _format_arm_table_caption(summary: pd.DataFrame) -> str:
    legacy_method = "intervals are over scenes only, and ratios are of counts per episode"
    if not compute_rate_mask(summary).any():
        return (
            f"Means per episode, with 95% confidence intervals. As computed by leaksim 0.1.0, {legacy_method}. "
            "Ratios are paired, and empty if the denominator is zero."
        )
    has_several_seeds = summary.groupby("arm")["model_seed"].nunique().max() > 1
    sampled_units = "scenes and model seeds" if has_several_seeds else "scenes"
    caption = (
        f"Means per episode, with 95% confidence intervals over {sampled_units}. "
        "Ratios are of rates per minute, paired, and empty if the denominator is zero."
    )
    if not compute_rate_mask(summary).all():
        caption += f" Arms without rates were computed by leaksim 0.1.0: their {legacy_method}."
    return caption


def build_arm_table(summary: pd.DataFrame) -> Table:
    """Build the table with a row per metric and a column per arm of the annotated `summary`, averaged over seeds."""
    seed_means = summary[summary["model_seed"].isna()]
    seed_summary = summary[summary["model_seed"].notna()]
    records = seed_means.to_dict("records")
    table_rows = []
    if summary["is_calibrated"].any():
        table_rows.append(["k, mean of seeds", *map(format_decimal, seed_means["k"])])
    for metric in order_metrics(summary, METRIC_FORMATS):
        if (seed_means[metric].dropna() == TRIVIAL_VALUES.get(metric)).all():
            continue
        table_rows.append([get_metric_label(summary, metric), *(format_metric(record, metric) for record in records)])
        if metric in RATIO_COLUMNS and seed_summary["model_seed"].nunique() > 1 and seed_summary[metric].notna().any():
            table_rows.append(
                ["  by model seed", *(_format_seed_ratios(seed_summary, arm, metric) for arm in seed_means["arm"])]
            )
    caption = _format_arm_table_caption(summary)
    return Table("arms", caption, pd.DataFrame(table_rows, columns=["", *seed_means["arm"]]), show_in_terminal=True)


def _build_seed_table(summary: pd.DataFrame) -> Table:
    metrics = order_metrics(summary, _PER_SEED_METRICS)
    table_rows = [
        [record["arm"], str(record["model_seed"]), *(format_metric(record, metric) for metric in metrics)]
        for record in summary[summary["model_seed"].notna()].to_dict("records")
    ]
    headers = ["arm", "model seed", *(get_metric_label(summary, metric).strip() for metric in metrics)]
    cells = pd.DataFrame(table_rows, columns=headers)
    return Table("seeds", "Results per model seed", cells, label_column_count=2, is_collapsed=True)


def _describe_sweep(run: Run, summary: pd.DataFrame) -> Paragraph:
    protocols = [scenario_run.info["protocol"] for scenario_run in split_by_scenario(run).values()]
    source_names = ", ".join(protocol["source"]["name"] for protocol in protocols)
    seed_counts = summary[summary["k"].notna()].groupby("dose_model")["model_seed"].nunique()
    seeds_text = " or ".join(map(str, sorted(set(seed_counts))))
    seeds_text += " model seed" if seeds_text == "1" else " model seeds"
    if len(seed_counts) > 1:
        seeds_text = f"{len(seed_counts)} models with {seeds_text} each"
    headways_text = ", ".join(f"{headway:g}" for headway in summary["headway"].dropna().unique())
    if planner_names := list(protocols[0].get("planners", ())):
        seeds_text += f", {len(planner_names)} planners"
    sources_text = f"each of {source_names}" if len(protocols) > 1 else source_names
    text = f"{protocols[0]['episodes']:,} episodes of {sources_text}, {seeds_text}, headway {headways_text} s."
    return Paragraph(text, show_in_terminal=True)


def _format_count_range(counts: pd.Series) -> str:
    return f"{counts.min()} to {counts.max()}" if counts.nunique() > 1 else str(counts.min())


def describe_sample_sizes(summary: pd.DataFrame) -> list[Paragraph]:
    """Return a note if β or the minimum gap is undefined in some episodes of an arm of the annotated `summary`."""
    arms = summary[summary["model_seed"].isna()]
    lead_scene_counts, gap_scene_counts = arms.loc[arms["k"].notna(), "beta_scenes"], arms["min_gap_scenes"]
    if min(lead_scene_counts.min(), gap_scene_counts.min()) >= summary["episodes"].max():
        return []
    text = (
        f"Lead β is computed on the {_format_count_range(lead_scene_counts)} scenes with a lead, and the minimum gap "
        f"on the {_format_count_range(gap_scene_counts)} with an agent anywhere on the route ahead."
    )
    return [Paragraph(text, "note", show_in_terminal=True)]


def _build_worst_episode_table(worst_episodes: pd.DataFrame) -> Table:
    cells = pd.DataFrame(
        {
            "arm": worst_episodes["arm"],
            "model seed": [format_decimal(seed, 0) for seed in worst_episodes["model_seed"]],
            "scene": worst_episodes["scene"],
            "at-fault crash": worst_episodes["crash_at_fault"].astype(str),
            "other crash": worst_episodes["crash_other"].astype(str),
            "near-miss steps": worst_episodes["near_miss_steps"].astype(str),
            "hard brakes": worst_episodes["hard_brakes"].astype(str),
            "duration, s": [format_decimal(duration_s, 1) for duration_s in worst_episodes["seconds"]],
        }
    )
    caption = "To replay them, worst first, pass this run's directory to leaksim view."
    return Table("worst", caption, cells, label_column_count=3)


def _describe_worst_episodes(run: Run) -> list[Block]:
    """Return the worst episodes of the user's model in `run`. A run of 0.1.0 lists those of every arm, as it did."""
    episodes = rank_episodes(run).query("is_user_arm") if "events" in run.tables else sort_by_severity(run.episodes)
    episodes = episodes.head(WORST_EPISODE_COUNT)
    return [_build_worst_episode_table(_add_scenario_prefixes(episodes, "arm")), *describe_worst_events(run, episodes)]


def build_sweep_page(run: Run) -> list[Block]:
    """Build the results section for the sweep `run`."""
    summary = get_annotated_summary(run)
    blocks: list[Block] = [
        _describe_sweep(run, summary),
        Heading("Effect of the dose"),
        *describe_exposure(summary),
        *describe_findings(summary),
        build_dose_plot(summary),
        *build_comfort_plots(summary),
        build_arm_table(summary),
        *describe_sample_sizes(summary),
    ]
    if "differences" in run.tables:
        differences = _add_scenario_prefixes(run.differences, "arm")
        labels = list(differences["arm"] + " − " + differences["reference"])
        blocks.append(build_difference_table(differences, labels))
    if "equal_speed" in run.tables:
        caption = "At equal speed, interpolated over the headways; empty where they do not reach that speed."
        blocks.append(Table("equal_speed", caption, format_all_cells(run.equal_speed), show_in_terminal=True))
    return [
        *blocks,
        _build_seed_table(summary),
        Heading("Worst episodes"),
        *_describe_worst_episodes(run),
    ]
