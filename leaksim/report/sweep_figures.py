"""The plots of a sweep: its closed-loop metrics against the dose, and comfort against progress."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import offset_copy

from leaksim.experiments.sweep_arms import BASELINE_MODELS, LOGGED_DRIVER
from leaksim.report.blocks import Plot
from leaksim.report.formatting import CI_SUFFIXES, format_decimal
from leaksim.report.plotting import (
    add_shared_legend,
    estimate_legend_height,
    get_series_color,
    get_series_marker,
    truncate_label,
)
from leaksim.report.sweep_metrics import METRIC_FORMATS, compute_rate_mask, order_metrics
from leaksim.stats.arm_estimates import to_rate_name
from leaksim.units import FloatArray

_BASELINES = (*BASELINE_MODELS, LOGGED_DRIVER)
_BASELINE_LINE_STYLES = ((0, (1, 1.5)), (0, (5, 2)), (0, (5, 1.5, 1, 1.5)), (0, (2.5, 2.5)))
_BASELINE_MARKERS = "*sD^"
_BASELINE_COLOR = "0.35"
_CONDITION_COLUMNS = ["run", "planner", "headway"]
"""A baseline belongs to the curves that share these."""
_MAX_DOSE_TICKS = 5
_MAX_LEGEND_CHARACTERS = 70
_CURVE_OFFSET_PT, _MAX_TOTAL_OFFSET_PT = 3.0, 12.0
"""The horizontal distance between curves, which keeps their intervals at one dose from hiding each other."""
_ROW_HEIGHT_INCHES = 2.7
_PER_SEED_LABEL = "per model seed"


def _format_legend_label(label: object) -> str:
    return truncate_label(str(label), _MAX_LEGEND_CHARACTERS)


def _assign_styles(summary: pd.DataFrame) -> pd.DataFrame:
    """Return the annotated `summary` with each row's `legend_label`, `color` and `marker`, the same in each scenario.

    A baseline is gray, unless its model has several entries in the legend. It then has the color of its first curve.
    """
    is_dose = summary["k"].notna()
    names = summary["series"].where(is_dose, summary["arm"])
    labels = [
        name.removeprefix(f"{scenario}: ") if scenario else name
        for name, scenario in zip(names, summary["scenario"], strict=True)
    ]
    summary = summary.assign(legend_label=labels)
    conditions = summary.reindex(columns=_CONDITION_COLUMNS).astype(object).fillna("").apply(tuple, axis=1)
    curve_labels = list(summary.loc[is_dose, "legend_label"].unique())
    label_counts = summary.groupby("baseline")["legend_label"].nunique()
    style_by_label: dict[str, tuple[str, str]] = {}
    color_by_condition: dict[Any, str] = {}
    for label, condition in zip(summary.loc[is_dose, "legend_label"], conditions[is_dose], strict=True):
        style_by_label[label] = get_series_color(index := curve_labels.index(label)), get_series_marker(index)
        color_by_condition.setdefault(condition, get_series_color(index))
    baselines = summary[~is_dose]
    for label, baseline, condition in zip(
        baselines["legend_label"], baselines["baseline"], conditions[~is_dose], strict=True
    ):
        color = color_by_condition.get(condition) if label_counts[baseline] > 1 else None
        style_by_label.setdefault(label, (color or _BASELINE_COLOR, _BASELINE_MARKERS[_BASELINES.index(baseline)]))
    colors, markers = zip(*map(style_by_label.get, labels), strict=True)
    return summary.assign(color=colors, marker=markers)


def _select_pooled_rows(summary: pd.DataFrame, is_dose: bool) -> pd.DataFrame:
    """Return the rows of `summary` that average the model seeds: the doses by k if `is_dose`, or else the baselines."""
    rows = summary[summary["model_seed"].isna() & (summary["k"].notna() == is_dose)]
    return rows.sort_values("k", kind="stable")


def _get_scaled_estimates(rows: pd.DataFrame, metric: str) -> FloatArray:
    """Return the point estimates, lower bounds and upper bounds [3, rows] of `metric` in `rows`, scaled for display."""
    return rows[[metric + suffix for suffix in CI_SUFFIXES]].to_numpy(float).T * METRIC_FORMATS[metric].scale


def _iterate_scenario_rows(summary: pd.DataFrame, figure: Figure, column_count: int) -> Iterator[tuple[Any, Any]]:
    """Yield a labelled row of `column_count` axes in `figure` for each scenario of `summary`, with its table rows."""
    scenario_groups = summary.groupby("scenario", sort=False)
    axes_grid = figure.subplots(len(scenario_groups), column_count, squeeze=False)
    for axes_row, (scenario, scenario_summary) in zip(axes_grid, scenario_groups, strict=True):
        axes_row[0].set_ylabel(truncate_label(str(scenario), 28), fontweight="bold")
        yield axes_row, scenario_summary


def _compute_figure_size(summary: pd.DataFrame, width_inches: float) -> tuple[float, float]:
    labels = [*map(_format_legend_label, summary["legend_label"].unique()), _PER_SEED_LABEL]
    axes_height_inches = 0.6 + _ROW_HEIGHT_INCHES * summary["scenario"].nunique()
    return width_inches, axes_height_inches + estimate_legend_height(labels, width_inches)


def _draw_curves(axes: Axes, summary: pd.DataFrame, metric: str) -> None:
    curves = summary[summary["k"].notna()].groupby("legend_label", sort=False)
    spacing_pt = min(_CURVE_OFFSET_PT, _MAX_TOTAL_OFFSET_PT / len(curves))
    for index, (label, curve) in enumerate(curves):
        seed_means, seed_rows = _select_pooled_rows(curve, is_dose=True), curve[curve["model_seed"].notna()]
        color, marker = curve[["color", "marker"]].iloc[0]
        point_estimates, low, high = _get_scaled_estimates(seed_means, metric)
        line_style = {"color": color, "marker": marker, "markersize": 5, "zorder": 3, "clip_on": False}
        artists: list[Any] = [
            axes.vlines(seed_means["k"], low, high, color=color, linewidth=1.2),
            *axes.plot(seed_means["k"], point_estimates, label=_format_legend_label(label), **line_style),
        ]
        if len(seed_rows) > len(seed_means):
            seed_style = {"color": color, "alpha": 0.5, "marker": "_", "markersize": 9, "linestyle": ""}
            seed_values = _get_scaled_estimates(seed_rows, metric)[0]
            artists += axes.plot(seed_rows["k"], seed_values, label=_PER_SEED_LABEL, **seed_style)
        axes.autoscale_view()  # artists with an offset no longer count toward the limits
        offset_pt = spacing_pt * (index - (len(curves) - 1) / 2)
        for artist in artists:
            artist.set_transform(offset_copy(axes.transData, axes.get_figure(root=True), offset_pt, units="points"))


def _draw_baselines(axes: Axes, summary: pd.DataFrame, metric: str) -> None:
    for baseline in _select_pooled_rows(summary, is_dose=False).to_dict("records"):
        axes.axhline(
            baseline[metric] * METRIC_FORMATS[metric].scale,
            color=baseline["color"],
            linewidth=1,
            linestyle=_BASELINE_LINE_STYLES[_BASELINES.index(baseline["baseline"])],
            label=_format_legend_label(baseline["legend_label"]),
        )


def _set_dose_ticks(axes: Axes, summary: pd.DataFrame, show_beta: bool) -> None:
    """Mark the doses of `summary` on `axes`. With `show_beta` it has one curve, whose β is written below each k."""
    doses = _select_pooled_rows(summary, is_dose=True).drop_duplicates("k")
    axes.set_xlabel("dose k (top) and lead β (bottom)" if show_beta else "dose k")
    if show_beta:
        ticks = doses.iloc[:: math.ceil(len(doses) / _MAX_DOSE_TICKS)]
        labels = [f"{k:.3g}\n{format_decimal(beta)}" for k, beta in zip(ticks["k"], ticks["beta"], strict=True)]
        axes.set_xticks(ticks["k"], labels)
    elif len(doses) <= _MAX_DOSE_TICKS and not doses["is_calibrated"].any():
        axes.set_xticks(doses["k"], [f"{k:.3g}" for k in doses["k"]])


def _select_plotted_metrics(summary: pd.DataFrame) -> dict[str, str]:
    """Return the title of each subplot by its column: rates per minute, if every arm of `summary` has them.

    It includes β if a scenario has several curves, since each then has its own β at a given k.
    """
    title_by_column = {}
    for metric in order_metrics(summary, ("hard_brakes", "near_miss_steps", "crash_at_fault")):
        label = METRIC_FORMATS[metric].label.capitalize()
        if metric == "crash_at_fault":
            title_by_column[metric] = f"{label} of episodes"
        elif compute_rate_mask(summary).all():
            title_by_column[to_rate_name(metric)] = f"{label} per minute"
        else:
            title_by_column[metric] = f"{label} per episode"
    curve_counts = summary[summary["k"].notna()].groupby("scenario")["legend_label"].nunique()
    return title_by_column | ({"beta": "Lead β (1 s)"} if curve_counts.max() > 1 else {})


def _draw_dose_response(summary: pd.DataFrame, title_by_metric: dict[str, str], figure: Figure) -> None:
    for axes_row, scenario_summary in _iterate_scenario_rows(summary, figure, len(title_by_metric)):
        for axes, (metric, title) in zip(axes_row, title_by_metric.items(), strict=True):
            _draw_curves(axes, scenario_summary, metric)
            if metric != "beta":
                _draw_baselines(axes, scenario_summary, metric)
            axes.set_title(title)
            _set_dose_ticks(axes, scenario_summary, show_beta="beta" not in title_by_metric)
            axes.margins(x=0.08)
            if metric == "beta":  # a range of at least 0 to 1 keeps a β near zero from looking large
                axes.set_ylim(min(axes.get_ylim()[0], -0.05), max(axes.get_ylim()[1], 1.0))
            else:
                axes.set_ylim(bottom=-0.03 * axes.get_ylim()[1])
    add_shared_legend(figure)


def build_dose_plot(summary: pd.DataFrame) -> Plot:
    """Build the plot of closed-loop metrics against the dose, with a row per scenario of the annotated `summary`."""
    summary = _assign_styles(summary)
    title_by_metric = _select_plotted_metrics(summary)
    caption = "Closed-loop metrics by dose. Bars are 95% confidence intervals; horizontal lines are baselines."
    if "beta" in title_by_metric:
        caption += " Curves are offset slightly along k, and the last column gives each one's β."
    size_inches = _compute_figure_size(summary, 11.0 if "beta" in title_by_metric else 9.6)
    return Plot("dose", caption, partial(_draw_dose_response, summary, title_by_metric), size_inches)


def _draw_comfort_points(axes: Axes, rows: pd.DataFrame, metric: str) -> None:
    """Draw `metric` against progress for `rows`, which are one curve or one baseline."""
    label, color, marker = rows[["legend_label", "color", "marker"]].iloc[0]
    (x, *x_bounds), (y, *y_bounds) = (_get_scaled_estimates(rows, name) for name in ("progress", metric))
    axes.hlines(y, *x_bounds, color=color, linewidth=0.8, alpha=0.25)
    axes.vlines(x, *y_bounds, color=color, linewidth=0.8, alpha=0.25)
    is_dose = rows["k"].notna().all()
    style = {"color": color, "marker": marker, "markerfacecolor": color if is_dose else "none", "markersize": 5}
    axes.plot(x, y, label=_format_legend_label(label), linewidth=1, linestyle="-" if is_dose else "", **style)
    if is_dose:
        axes.scatter(x, y, np.linspace(25, 130, len(rows)), color=color, marker=marker, alpha=0.5, linewidths=0)


def _draw_comfort(summary: pd.DataFrame, figure: Figure) -> None:
    title_by_metric = {"rms_jerk": "RMS jerk, m/s³", "comfortable": "Comfortable, % of episodes"}
    for axes_row, scenario_summary in _iterate_scenario_rows(summary, figure, len(title_by_metric)):
        arms = pd.concat(_select_pooled_rows(scenario_summary, is_dose) for is_dose in (True, False))
        for axes, (metric, title) in zip(axes_row, title_by_metric.items(), strict=True):
            for _, rows in arms.groupby("legend_label", sort=False):
                _draw_comfort_points(axes, rows, metric)
            axes.set(title=title, xlabel=METRIC_FORMATS["progress"].label)
    add_shared_legend(figure)


def build_comfort_plots(summary: pd.DataFrame) -> list[Plot]:
    """Build the plot of comfort against progress. The list is empty unless `summary` compares planners."""
    if "comfortable" not in summary:
        return []
    summary = _assign_styles(summary)[summary["comfortable"].notna()]
    if summary.loc[summary["k"].notna(), "planner"].nunique() < 2:
        return []
    caption = (
        "Comfort against progress per episode, with 95% confidence intervals. "
        "Along a curve, markers grow with the dose. Hollow markers are baselines."
    )
    return [Plot("comfort", caption, partial(_draw_comfort, summary), _compute_figure_size(summary, 9.6))]
