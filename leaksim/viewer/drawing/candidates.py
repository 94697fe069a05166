"""The chart of candidate plans by acceleration and lateral offset, which separates plans that overlap on the road."""

import numpy as np
from pygame import Rect

from leaksim.planning import ACCELERATIONS
from leaksim.render.canvas import Canvas
from leaksim.render.theme import BORDER_COLOR, EGO_COLOR, MUTED_COLOR, PREDICTION_COLOR, TEXT_COLOR
from leaksim.rollout.closed_loop import MAX_PLAN_ACCELERATION
from leaksim.units import FloatArray
from leaksim.viewer.drawing.future_boxes import format_with_sign
from leaksim.viewer.drawing.overlay import PredictionOverlay

_MAX_CHART_CANDIDATES = 400
"""The number of candidate plans in the chart, above which they are subsampled."""
_MIN_SHORTFALL_SPACING = 28
"""The minimum distance between the shortfalls above the chart, in layout units."""


def has_lateral_candidates(overlay: PredictionOverlay | None) -> bool:
    """Return whether the plans of `overlay` end at different lateral offsets, which requires a taller chart."""
    return overlay is not None and bool(np.ptp(overlay.plan_controls[:, 1]) > 0.2)


def draw_candidate_chart(
    canvas: Canvas, rect: Rect, overlay: PredictionOverlay, highlighted_index: int
) -> tuple[Rect, FloatArray]:
    """Draw the plans of `overlay`, and the safety verdict of the plan `highlighted_index`, in `rect` on `canvas`.

    Returns:
        The chart's hit region, and the pixel positions [P, 2] of its markers.
    """
    scale_to_px = canvas.scale_to_px
    axes = Rect(
        rect.left + scale_to_px(100), rect.top + scale_to_px(19), round(0.44 * rect.w), rect.h - scale_to_px(48)
    )
    accelerations, offsets = overlay.plan_controls.clip(-MAX_PLAN_ACCELERATION, MAX_PLAN_ACCELERATION).T
    acceleration_range = min(ACCELERATIONS[0], accelerations.min()), max(ACCELERATIONS[-1], accelerations.max())
    markers_px = np.empty((len(offsets), 2))
    markers_px[:, 0] = np.interp(accelerations, acceleration_range, (axes.left, axes.right))
    if has_lateral_candidates(overlay):
        markers_px[:, 1] = np.interp(offsets, (offsets.min(), offsets.max()), (axes.bottom, axes.top))
        radius = 6 if len(markers_px) <= 70 else 3
    else:
        axes.move_ip(0, scale_to_px(6))
        markers_px[:, 1] = axes.centery
        _draw_shortfall_row(canvas, rect, overlay, markers_px[:, 0])
        radius = 8

    tick_label_y = rect.bottom - scale_to_px(11)
    canvas.draw_text("plans", (rect.left + scale_to_px(14), axes.centery), TEXT_COLOR, 13)
    canvas.draw_text("m/s²", (rect.left + scale_to_px(14), tick_label_y), MUTED_COLOR, 11)
    canvas.draw_polyline([(axes.left, axes.centery), (axes.right, axes.centery)], BORDER_COLOR)
    for acceleration in ACCELERATIONS:
        x = float(np.interp(acceleration, acceleration_range, (axes.left, axes.right)))
        canvas.draw_text(format_with_sign(acceleration, 0), (x, tick_label_y), MUTED_COLOR, 11, anchor="center")

    for plan_index in overlay.subsample_plans(_MAX_CHART_CANDIDATES, highlighted_index):
        marker = overlay.get_safety_marker(plan_index)
        canvas.draw_marker(marker.shape, markers_px[plan_index], marker.color, radius)
    canvas.draw_marker("ring", markers_px[overlay.chosen_index], TEXT_COLOR, radius + 4)
    highlighted_x, highlighted_y = markers_px[highlighted_index]
    canvas.draw_marker("triangle_down", (highlighted_x, highlighted_y - scale_to_px(radius + 6)), EGO_COLOR, 4)
    verdict_rect = Rect(axes.right + scale_to_px(34), rect.top, rect.right - axes.right - scale_to_px(44), rect.h)
    _draw_safety_verdict(canvas, verdict_rect, overlay, highlighted_index)
    return Rect(axes.left - scale_to_px(20), rect.top, axes.w + scale_to_px(40), rect.h), markers_px


def _draw_shortfall_row(canvas: Canvas, rect: Rect, overlay: PredictionOverlay, markers_x: FloatArray) -> None:
    """Draw the predicted shortfall of each plan of `overlay` that has one, above `markers_x` [P], where it fits."""
    y, last_x = rect.top + canvas.scale_to_px(7), -np.inf
    canvas.draw_text("shortfall, m", (rect.left + canvas.scale_to_px(14), y), PREDICTION_COLOR, 11)
    for index in np.argsort(markers_x):
        shortfall = overlay.predicted_shortfalls[index]
        if shortfall.cause and markers_x[index] - last_x >= canvas.scale_to_px(_MIN_SHORTFALL_SPACING):
            last_x = markers_x[index]
            canvas.draw_text(shortfall.format_distance(), (last_x, y), PREDICTION_COLOR, 11, anchor="center")


def _draw_safety_verdict(canvas: Canvas, rect: Rect, overlay: PredictionOverlay, plan_index: int) -> None:
    scale_to_px = canvas.scale_to_px
    acceleration, offset = overlay.plan_controls[plan_index]
    control_text = f"{format_with_sign(acceleration, 1)} m/s²"
    if abs(offset) >= 0.05:
        control_text += f", {abs(offset):.1f} m {'left' if offset > 0 else 'right'}"
    prefix = "Chosen plan," if plan_index == overlay.chosen_index else "Candidate plan,"
    position = (rect.left, rect.centery - scale_to_px(19))
    canvas.draw_text(f"{prefix} {control_text}", position, MUTED_COLOR, 13, max_width_px=rect.w)

    marker = overlay.get_safety_marker(plan_index)
    predicted_label = "safe" if overlay.is_predicted_safe[plan_index] else "unsafe"
    ground_truth_label = "safe" if overlay.is_ground_truth_safe[plan_index] else "unsafe"
    verdict_text = f"predicted {predicted_label}, actually {ground_truth_label}"
    if is_misclassified := predicted_label != ground_truth_label:
        verdict_text += f": {marker.label}"
    shortfall_text = (
        f"Shortfall: predicted {overlay.predicted_shortfalls[plan_index].describe()}, "
        f"actually {overlay.ground_truth_shortfalls[plan_index].describe()}"
    )
    y = rect.centery
    canvas.draw_text(shortfall_text, (rect.left, y + scale_to_px(19)), MUTED_COLOR, 12, max_width_px=rect.w)
    indent = scale_to_px(20)
    canvas.draw_marker(marker.shape, (rect.left + scale_to_px(6), y), marker.color, 6)
    canvas.draw_text(
        verdict_text, (rect.left + indent, y), TEXT_COLOR, 14, is_bold=is_misclassified, max_width_px=rect.w - indent
    )
