"""The results sections for `policy`, `decide` and `judged`. The page of `reproduce` reuses their tables and plots."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from leaksim.experiments.comparison import CONSTANT_VELOCITY, ORACLE
from leaksim.experiments.decisions import PROGRESS_LEVELS_MPS2, SCENE_BLIND_PLANNER
from leaksim.models.spec import NO_REPAIR, format_label
from leaksim.report.blocks import Block, Heading, Paragraph, Plot, Table
from leaksim.report.formatting import CI_SUFFIXES, TableRow, drop_empty_columns, format_decimal, format_row_estimate
from leaksim.report.plotting import (
    MAX_SUBPLOT_COLUMNS,
    SERIES_COLORS,
    add_shared_legend,
    compute_subplot_grid,
    get_series_color,
    truncate_label,
)
from leaksim.runs.run_directory import Run

_BASELINE_CURVE_STYLES: dict[str, dict[str, Any]] = {
    ORACLE: {"color": "0.1", "linestyle": (0, (1, 1.5))},
    CONSTANT_VELOCITY: {"color": "0.1", "linestyle": (0, (5, 2))},
    SCENE_BLIND_PLANNER: {"color": "0.55", "linestyle": "solid"},
}
_CURVE_PLOT_SIZE_INCHES = (9.0, 3.9)
_SAFETY_SERIES = (
    ("truly_safe", "safe in the ground truth", "black"),
    ("judged_safe", "predicted safe", SERIES_COLORS[1]),
)
"""The column, legend label and color of each series in the plot for `judged`."""


def _select_seed_means(summary: pd.DataFrame) -> pd.DataFrame:
    return summary[summary["model_seed"].isna()]


def _format_per_seed(summary: pd.DataFrame, row: TableRow, column: str, decimals: int, scale: float = 1.0) -> str:
    """Format `scale` × `column` of `summary` with `decimals` digits, for each seed of the model in `row`."""
    model_summary = summary[(summary["model"] == row["model"]) & (summary["repair"] == row["repair"])]
    return " ".join(
        format_decimal(scale * value, decimals) for value in model_summary.dropna(subset="model_seed")[column]
    )


def _build_summary_table(file_stem: str, caption: str, rows: list[dict[str, str]]) -> Table:
    return Table(file_stem, caption, drop_empty_columns(pd.DataFrame(rows)), show_in_terminal=True)


def _draw_crash_rate_curves(curves: pd.DataFrame, progress_levels: tuple[float, ...], figure: Figure) -> None:
    """Draw `curves` into `figure`: the full range on the left, and the range of `progress_levels` on the right."""
    full_axes, detail_axes = figure.subplots(1, 2)
    detail_min_x, detail_max_x = min(progress_levels) - 0.6, max(progress_levels) + 0.6
    detail_max_y = 0.0
    seed_columns = [column for column in ("model_seed", "policy_seed") if column in curves]
    for index, ((model, repair), model_curves) in enumerate(curves.groupby(["model", "repair"], sort=False)):
        is_baseline = model in _BASELINE_CURVE_STYLES and repair == NO_REPAIR
        style = _BASELINE_CURVE_STYLES[model] if is_baseline else {"color": get_series_color(index)}
        label = truncate_label(format_label(model, repair))
        for _, seed_curve in model_curves.groupby(seed_columns, dropna=False):
            curve = seed_curve.sort_values("progress")
            progress = [0, *curve["progress"]]
            crash_percentages = [0, *100 * curve["crash_rate"]]
            detail_max_y = max(detail_max_y, np.interp(detail_max_x, progress, crash_percentages))
            for axes in (full_axes, detail_axes):
                axes.plot(progress, crash_percentages, label=label, alpha=0.8, linewidth=1.2, **style)
    for axes in (full_axes, detail_axes):
        axes.vlines(progress_levels, 0, 1, transform=axes.get_xaxis_transform(), color="0.88", zorder=0)
        axes.set(xlabel="progress: mean added acceleration, m/s²", ylabel="ground-truth crashes, % of windows")
    full_axes.set(title="Full range")
    detail_axes.set(
        xlim=(detail_min_x, detail_max_x),
        ylim=(-0.02 * detail_max_y, 1.05 * detail_max_y or 1),
        title="Evaluated range",
    )
    add_shared_legend(figure)


def build_policy_blocks(
    summary: pd.DataFrame, curves: pd.DataFrame, progress_level: float, file_stem: str
) -> list[Block]:
    """Build the table and plot, both named `file_stem`, for the `summary` and `curves` of a policy study.

    `progress_level` is the progress in m/s² at which the crash rates were evaluated.
    """
    records = _select_seed_means(summary).to_dict("records")
    table_rows = [
        {
            "trained in": format_label(record["model"], record["repair"]) + ("" if record["spanned"] else " *"),
            "ground-truth crashes, %": format_row_estimate(record, "crash_rate", decimals=1, scale=100),
            "by model seed": _format_per_seed(summary, record, "crash_rate", decimals=1, scale=100),
            "ratio to oracle": format_row_estimate(record, "ratio_to_oracle"),
        }
        for record in records
    ]
    table_caption = (
        f"Ground-truth crash rate at a progress of {progress_level:g} m/s², in {records[0]['windows']:,} windows of "
        f"{records[0]['scenes']:,} scenes, with 95% confidence intervals."
    )
    blocks: list[Block] = [_build_summary_table(file_stem, table_caption, table_rows)]
    if not all(record["spanned"] for record in records):
        note = (
            "* For at least one seed, the trained policies are all above or all below that progress. The nearest "
            "policy is then mixed at random with the logged plan, or with maximum acceleration."
        )
        blocks.append(Paragraph(note, "note", show_in_terminal=True))
    plot_caption = "Each line joins one seed's policies, from the highest crash penalty to none. Lower is better."
    draw_figure = partial(_draw_crash_rate_curves, curves, (progress_level,))
    return [*blocks, Plot(file_stem, plot_caption, draw_figure, _CURVE_PLOT_SIZE_INCHES)]


def build_decision_blocks(summary: pd.DataFrame, curves: pd.DataFrame, file_stem: str) -> list[Block]:
    """Build the table and plot, both named `file_stem`, for the `summary` and `curves` of a decision benchmark."""
    records = _select_seed_means(summary).to_dict("records")
    table_rows = [
        {
            "model": format_label(record["model"], record["repair"]),
            "gain": format_row_estimate(record, "gain", decimals=3),
            "by model seed": _format_per_seed(summary, record, "gain", decimals=3),
            "gain over constant velocity": format_row_estimate(record, "gain_over_physics", decimals=3),
            "gain within reach": format_row_estimate(record, "gain_within_reach", decimals=3),
            "ground-truth crashes flagged, %": format_row_estimate(record, "crashes_flagged", decimals=0, scale=100),
        }
        for record in records
    ]
    totals = records[0]  # the counts and `reach` are the same in every row
    table_caption = (
        "Gain: the crash rate of a planner that ignores the scene, minus the model's, at equal progress. "
        f"{totals['windows']:,} windows of {totals['scenes']:,} scenes, {totals['crashes']:,} crashing candidates."
    )
    blocks: list[Block] = [_build_summary_table(file_stem, table_caption, table_rows)]
    if totals["reach"] < PROGRESS_LEVELS_MPS2[-1]:
        note = (
            f"The maximum crash-free progress (reach) in these scenes is {totals['reach']:.2f} m/s², and the paper's "
            f"levels go up to {PROGRESS_LEVELS_MPS2[-1]:g}. Above the reach, the gain depends on which "
            "crashes are selected, so the oracle may not rank first. "
            "The gain within reach scales the levels down to the crash-free range."
        )
        blocks.append(Paragraph(note, "note", show_in_terminal=True))
    if not totals["crashes"]:
        warning = "No candidate crashes in these scenes, so the gain is uninformative."
        blocks.append(Paragraph(warning, "inconclusive", show_in_terminal=True))
    plot_caption = "Each line sweeps one model's threshold. Gray bars are the paper's progress levels. Lower is better."
    draw_figure = partial(_draw_crash_rate_curves, curves, PROGRESS_LEVELS_MPS2)
    return [*blocks, Plot(file_stem, plot_caption, draw_figure, _CURVE_PLOT_SIZE_INCHES)]


def _draw_safe_fractions(seed_means: pd.DataFrame, figure: Figure) -> None:
    model_groups = seed_means.groupby(["model", "repair"], sort=False)
    for index, ((model, repair), model_summary) in enumerate(model_groups):
        axes = figure.add_subplot(*compute_subplot_grid(len(model_groups)), index + 1)
        for column, label, color in _SAFETY_SERIES:
            percentages, low, high = (100 * model_summary[column + suffix] for suffix in CI_SUFFIXES)
            axes.fill_between(model_summary["acceleration"], low, high, color=color, alpha=0.15, linewidth=0)
            axes.plot(model_summary["acceleration"], percentages, marker="o", markersize=3.5, label=label, color=color)
        axes.set(title=truncate_label(format_label(model, repair), 36), ylim=(-3, 103), xlabel="acceleration, m/s²")
        axes.set_ylabel("% of states" if index % MAX_SUBPLOT_COLUMNS == 0 else "")
    add_shared_legend(figure)


def build_classification_blocks(summary: pd.DataFrame, file_stem: str) -> list[Block]:
    """Build the table and plot, both named `file_stem`, for the `summary` of a run of `judged`."""
    seed_means = _select_seed_means(summary)
    model_groups = seed_means.groupby(["model", "repair"], sort=False)
    table_rows = []
    for (model, repair), model_summary in model_groups:
        for column, label in (("judged_safe", format_label(model, repair)), ("truly_safe", "  ground truth")):
            percentages = {
                f"{acceleration:g}": format_decimal(100 * fraction, 0)
                for acceleration, fraction in zip(model_summary["acceleration"], model_summary[column], strict=True)
            }
            table_rows.append({"model": label} | percentages)
    table_caption = "The % of states in which each acceleration, in m/s², is front-safe: predicted and ground truth."
    plot_caption = (
        "Above the black line a model overestimates safety, and below it the model causes unnecessary braking. "
        "Bands are 95% confidence intervals."
    )
    subplot_row_count, _ = compute_subplot_grid(len(model_groups))
    size_inches = (min(3.2 * len(model_groups) + 1, 9.6), 0.5 + 2.7 * subplot_row_count)
    return [
        _build_summary_table(file_stem, table_caption, table_rows),
        Plot(file_stem, plot_caption, partial(_draw_safe_fractions, seed_means), size_inches),
    ]


def build_policy_page(run: Run) -> list[Block]:
    """Build the results section for a `run` of `policy`."""
    blocks = build_policy_blocks(run.summary, run.curves, run.info["protocol"]["level"], "policy")
    return [Heading("Ground-truth crash rate at equal progress"), *blocks]


def build_decision_page(run: Run) -> list[Block]:
    """Build the results section for a `run` of `decide`."""
    return [Heading("Gain per model"), *build_decision_blocks(run.summary, run.curves, "decide")]


def build_classification_page(run: Run) -> list[Block]:
    """Build the results section for a `run` of `judged`."""
    protocol = run.info["protocol"]
    state_source = "the logged driver" if protocol["driver"] == "logged" else "each model's closed-loop rollouts"
    description = (
        f"{protocol['episodes']:,} episodes, headway {protocol['headway']:g} s. The states are from {state_source}."
    )
    return [
        Paragraph(description, show_in_terminal=True),
        Heading("Safe fraction by acceleration"),
        *build_classification_blocks(run.summary, "judged"),
    ]
