"""The plots of a leak test: the displacement slope, β by horizon, an example scene, and counterexamples."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Polygon

from leaksim.geometry import Boxes, compute_corners
from leaksim.leakage.tables import select_arm_rows
from leaksim.models.spec import format_label
from leaksim.report.blocks import Plot
from leaksim.report.formatting import TableRow, format_decimal
from leaksim.report.plotting import (
    SERIES_COLORS,
    add_shared_legend,
    compute_subplot_grid,
    get_series_color,
    get_series_marker,
    truncate_label,
)

_MAX_SLOPE_MODELS = 6
_MAX_EXAMPLE_MODELS = 3
_MAX_COUNTEREXAMPLE_PLOTS = 12
_MAX_VISIBLE_ERROR_M = 25.0
_DENSE_SCATTER_POINT_COUNT = 200
_EXAMPLE_ASPECT_RATIO = 2.6
_EXAMPLE_BOX_STYLES: dict[str, dict[str, Any]] = {
    "true": {"facecolor": "0.7", "edgecolor": "0.3", "label": "ground truth", "zorder": 1},
    "ego": {"facecolor": SERIES_COLORS[0], "edgecolor": "none", "alpha": 0.85, "label": "ego", "zorder": 2},
    "imagined": {
        "facecolor": "none",
        "edgecolor": SERIES_COLORS[1],
        "linewidth": 1.6,
        "linestyle": "--",
        "label": "prediction",
        "zorder": 3,
    },
}
"""The patch style for each value of the column `what` in the table `example`."""


def _draw_slopes(readings: pd.DataFrame, summary: pd.DataFrame, figure: Figure) -> None:
    axes_grid = figure.subplots(*compute_subplot_grid(len(summary)), sharex=True, sharey=True, squeeze=False)
    x_range = np.array([min(readings["ego_shift"].min(), 0), max(readings["ego_shift"].max(), 0)]) * 1.15
    for axes in axes_grid.ravel()[len(summary) :]:
        axes.set_visible(False)
    for index, (axes, summary_row) in enumerate(zip(axes_grid.ravel(), summary.to_dict("records"), strict=False)):
        color = get_series_color(index)
        model_readings = select_arm_rows(readings, summary_row)
        point_style = (
            {"s": 9, "alpha": 0.2} if len(model_readings) > _DENSE_SCATTER_POINT_COUNT else {"s": 22, "alpha": 0.7}
        )
        axes.scatter(
            model_readings["ego_shift"],
            model_readings["vehicle_shift"],
            color=color,
            rasterized=True,
            linewidths=0,
            **point_style,
        )
        axes.tick_params(labelbottom=True)
        axes.plot(x_range, 0 * x_range, color="black", linewidth=1, label="ground truth, β = 0")
        axes.plot(x_range, x_range, color="0.5", linewidth=1, linestyle=":", label="constant gap, β = 1")
        axes.plot(x_range, summary_row["beta"] * x_range, color=color, linewidth=2)
        label = truncate_label(format_label(summary_row["model"], summary_row["repair"]), 36)
        axes.set(title=f"{label}\nslope β = {format_decimal(summary_row['beta'])}", xlabel="ego displacement, m")
    for axes in axes_grid[:, 0]:
        axes.set_ylabel("predicted lead displacement, m")
    add_shared_legend(figure)


def build_slope_plots(readings: pd.DataFrame, summary: pd.DataFrame) -> list[Plot]:
    """Build the plot of lead against ego displacement in `readings`, for the first models in `summary`.

    The list is empty if there is no reading of a lead.
    """
    lead_readings = readings[readings["relation"] == "lead"]
    measured_models = summary[summary["scenes"] > 0].head(_MAX_SLOPE_MODELS)
    if lead_readings.empty or measured_models.empty:
        return []
    caption = "The lead's displacement between plans, at every horizon. The line's slope is the summary's β."
    row_count, column_count = compute_subplot_grid(len(measured_models))
    size_inches = (max(3.2 * column_count, 5.4), 0.6 + 3.1 * row_count)
    return [Plot("slope", caption, partial(_draw_slopes, lead_readings, measured_models), size_inches)]


def _draw_betas(beta_table: pd.DataFrame, figure: Figure) -> None:
    horizons_s = sorted(beta_table["horizon"].dropna().unique())
    crash_protocol_x = len(horizons_s) + 0.3
    beta_table = beta_table.assign(
        x=[
            horizons_s.index(horizon) if horizon in horizons_s else crash_protocol_x
            for horizon in beta_table["horizon"]
        ]
    )
    relations = beta_table["relation"].unique()
    model_keys = list(dict.fromkeys(zip(beta_table["model"], beta_table["repair"], strict=True)))
    tick_rows = beta_table.drop_duplicates("x")
    tick_labels = ["crash" if pd.isna(horizon) else f"{horizon:g} s" for horizon in tick_rows["horizon"]]
    axes_grid = figure.subplots(1, len(relations), sharey=True, sharex=True, squeeze=False)
    for axes, relation in zip(axes_grid[0], relations, strict=True):
        relation_betas = beta_table[beta_table["relation"] == relation]
        axes.axhline(0, color="0.85", linewidth=1, zorder=0)
        for index, (model, repair) in enumerate(model_keys):
            model_betas = select_arm_rows(relation_betas, {"model": model, "repair": repair})
            x = model_betas["x"] + 0.5 * ((index + 0.5) / len(model_keys) - 0.5)
            color, marker = get_series_color(index), get_series_marker(index)
            label = truncate_label(format_label(model, repair))
            axes.vlines(x, model_betas["low"], model_betas["high"], color=color, linewidth=1.2)
            axes.plot(x, model_betas["beta"], linestyle="", markersize=5, label=label, color=color, marker=marker)
        ground_truth = relation_betas.dropna(subset="true_beta").drop_duplicates("x")
        if len(ground_truth):
            start_x, end_x = ground_truth["x"] - 0.4, ground_truth["x"] + 0.4
            axes.hlines(
                ground_truth["true_beta"], start_x, end_x, color="black", linewidth=1.2, label="ground truth", zorder=1
            )
        axes.set_xticks(tick_rows["x"], tick_labels)
        axes.set(title=relation, xlim=(beta_table["x"].min() - 0.6, beta_table["x"].max() + 0.6))
    figure.axes[0].set_ylabel("β")
    add_shared_legend(figure)


def build_beta_plots(beta_table: pd.DataFrame) -> list[Plot]:
    """Build the plot of β by relation and horizon from `beta_table`, a run's table `leak`.

    The list is empty if the table has no pooled row for the probe or crash protocol.
    """
    pooled_betas = beta_table[(beta_table["plans"] == "all") & (beta_table["protocol"] != "sideways")]
    if pooled_betas.empty:
        return []
    caption = "β at each probe horizon and under the crash protocol, with 95% confidence intervals over scenes."
    width_inches = max(5.4, min(2.4 * pooled_betas["relation"].nunique(), 10))
    return [Plot("beta", caption, partial(_draw_betas, pooled_betas), (width_inches, 3.5))]


def _compute_example_limits(example: pd.DataFrame) -> dict[str, tuple[float, float]]:
    """Return the axis limits that contain the ego and the marked agent in the boxes `example`."""
    visible_boxes = example[(example["what"] == "ego") | (example["role"] != "")]
    true_positions = visible_boxes.loc[visible_boxes["what"] != "imagined", ["x", "y"]]
    min_x, min_y = np.maximum(visible_boxes[["x", "y"]].min(), true_positions.min() - _MAX_VISIBLE_ERROR_M)
    max_x, max_y = np.minimum(visible_boxes[["x", "y"]].max(), true_positions.max() + _MAX_VISIBLE_ERROR_M)
    center_x, center_y = (min_x + max_x) / 2, (min_y + max_y) / 2
    half_width_m = max((max_x - min_x) / 2 + 8, _EXAMPLE_ASPECT_RATIO * ((max_y - min_y) / 2 + 3), 16)
    half_height_m = half_width_m / _EXAMPLE_ASPECT_RATIO
    return {
        "xlim": (center_x - half_width_m, center_x + half_width_m),
        "ylim": (center_y - half_height_m, center_y + half_height_m),
    }


def _draw_example(example: pd.DataFrame, figure: Figure) -> None:
    model_groups = list(example.groupby(["model", "repair"], sort=False))[:_MAX_EXAMPLE_MODELS]
    axes_grid = figure.subplots(len(model_groups), 2, squeeze=False)
    for axes_row, ((model, repair), model_boxes) in zip(axes_grid, model_groups, strict=True):
        counterfactual_title = f"plus {model_boxes['extra'].iloc[0]:g} m/s²" if "extra" in example else "worst plan"
        plan_titles = {"logged": "logged plan", "counterfactual": counterfactual_title}
        for axes, (plan, plan_title) in zip(axes_row, plan_titles.items(), strict=True):
            plan_boxes = model_boxes[model_boxes["plan"] == plan]
            boxes = Boxes(*plan_boxes[["x", "y", "heading", "length", "width"]].to_numpy().T)
            for box_kind, corners in zip(plan_boxes["what"], compute_corners(boxes), strict=True):
                axes.add_patch(Polygon(corners, **_EXAMPLE_BOX_STYLES[box_kind]))
            if len(target_positions := plan_boxes.loc[plan_boxes["role"] == "target", ["x", "y"]].to_numpy()):
                axes.plot(
                    *target_positions.T, color=SERIES_COLORS[1], linewidth=1.2, marker=".", label="error of the agent"
                )
            axes.set(
                **_compute_example_limits(model_boxes),
                aspect="equal",
                yticks=[],
                title=f"{truncate_label(format_label(model, repair), 32)}, {plan_title}",
                xlabel="x in the current ego frame, m",
            )
            axes.spines["left"].set_visible(False)
    add_shared_legend(figure)


def build_example_plot(example: pd.DataFrame) -> Plot:
    """Build the plot of each model's scene under the two plans of the crash protocol, from the table `example`."""
    if "lead_shift" in example:  # absent in 0.1.0
        example = example.sort_values("lead_shift", ascending=False, kind="stable")
    rows = example.drop_duplicates(["model", "repair"]).head(_MAX_EXAMPLE_MODELS).to_dict("records")
    sentences = ["In the ground truth, the faster plan collides with the lead, which it does not move."]
    for row in rows:
        shift_text = f"; the predicted lead moves by {row['lead_shift']:.1f} m" if "lead_shift" in row else ""
        sentences.append(
            f"{format_label(row['model'], row['repair'])}: scene {row['scene']} at {row['time']:g} s, at a horizon of "
            f"{row['ahead']:g} s{shift_text}."
        )
    return Plot("example", " ".join(sentences), partial(_draw_example, example), (9.6, 0.4 + 2.45 * len(rows)))


def format_plan(counterexample: TableRow) -> str:
    """Describe the two-phase plan of `counterexample`, a row of the table `counterexamples`."""
    first_phase, second_phase = (
        f"{counterexample[column]:+z.2f} m/s²" for column in ("first_acceleration", "second_acceleration")
    )
    phases = (
        second_phase
        if counterexample["switch_time"] == 0
        else f"{first_phase} for {counterexample['switch_time']:g} s, then {second_phase}"
    )
    return f"{phases}, toward an offset of {counterexample['target_offset']:+z.2f} m"


def build_counterexample_plots(counterexamples: pd.DataFrame, boxes: pd.DataFrame) -> list[Plot]:
    """Build a plot of each model's worst counterexample for each objective, from `counterexamples` and `boxes`."""
    key_columns, plots = ["model", "repair", "objective", "scene"], []
    box_groups = list(boxes.groupby(key_columns, sort=False))[:_MAX_COUNTEREXAMPLE_PLOTS]
    for index, (_, scene_boxes) in enumerate(box_groups):
        counterexample = counterexamples.merge(scene_boxes[key_columns].head(1)).to_dict("records")[0]
        model_label = format_label(counterexample["model"], counterexample["repair"])
        consequence = (
            "The planner's safety check accepts this plan, and in the ground truth it collides with"
            if counterexample["objective"] == "hidden crash"
            else "The model displaces"
        )
        caption = (
            f"{model_label}, {counterexample['objective']}: scene {counterexample['scene']} at "
            f"{counterexample['time']:g} s, with the plan {format_plan(counterexample)}. "
            f"{consequence} the agent {counterexample['track']}, whose "
            f"effect error is {counterexample['effect_error']:.1f} m "
            f"at the horizon shown, {counterexample['ahead']:g} s."
        )
        plots.append(Plot(f"counterexample_{index}", caption, partial(_draw_example, scene_boxes), (9.6, 2.85)))
    return plots
