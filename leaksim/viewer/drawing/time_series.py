"""Plots of speed, gap and time to collision over an episode, with markers for hard brakes, near-misses and crashes.

The `--strips` flag enables these plots.
"""

import math
from collections.abc import Sequence

import numpy as np
import pygame
from pygame import Rect, Surface

from leaksim.render.canvas import Canvas
from leaksim.render.theme import (
    BACKGROUND_COLOR,
    BORDER_COLOR,
    DANGER_COLOR,
    EGO_COLOR,
    GROUND_COLOR,
    MUTED_COLOR,
    TEXT_COLOR,
    blend_colors,
)
from leaksim.rollout import Trace
from leaksim.sim.collisions import MAX_TIME_TO_COLLISION_S, NEAR_MISS_TTC_S
from leaksim.units import DECISION_DT_S, SIM_DT_S

PANEL_LINE_STYLES = ((EGO_COLOR, True), (TEXT_COLOR, False))
"""The color of each panel's line, and whether the line is bold."""
HARD_BRAKE_MARKER = "triangle_down"
NEAR_MISS_MARKER = "square"
_CRASH_MARKER = "cross"
_MAX_PLOTTED_GAP_M = 40.0
_TIME_TICK_INTERVALS_S = (1, 2, 5, 10, 30)


class TimeSeriesRenderer:
    """Draws the plots from a cached image, which is redrawn only if a trace or the size changes."""

    def __init__(self) -> None:
        self._cached_image = Surface((0, 0))
        self._cached_traces: Sequence[Trace] = ()

    def draw_plots(
        self, canvas: Canvas, rect: Rect, traces: Sequence[Trace], time_range_s: tuple[float, float], time_s: float
    ) -> Rect:
        """Plot `traces` over `time_range_s` in `rect` on `canvas`, with a cursor at `time_s`.

        Returns:
            The part of `rect` that the time axis spans.
        """
        plot_area = Rect(canvas.scale_to_px(170), 0, rect.w - canvas.scale_to_px(186), rect.h - canvas.scale_to_px(18))
        has_same_traces = list(map(id, traces)) == list(map(id, self._cached_traces))
        if self._cached_image.get_size() != rect.size or not has_same_traces:
            self._cached_image = Surface(rect.size, 0, canvas.surface)
            self._cached_traces = traces
            image_canvas = Canvas(self._cached_image, canvas.ui_scale)
            _draw_subplots(image_canvas, plot_area, traces, time_range_s[1] - time_range_s[0])
            _draw_time_axis(image_canvas, plot_area, time_range_s)
        canvas.surface.blit(self._cached_image, rect)
        plot_area.move_ip(rect.topleft)
        cursor_x = round(np.interp(time_s, time_range_s, (plot_area.left, plot_area.right)))
        canvas.surface.fill(TEXT_COLOR, (cursor_x, plot_area.top, 1, plot_area.h))
        canvas.draw_marker("triangle", (cursor_x + 0.5, plot_area.bottom), TEXT_COLOR, 5)
        return Rect(plot_area.left, rect.top, plot_area.w, rect.h)


def _draw_subplots(canvas: Canvas, plot_area: Rect, traces: Sequence[Trace], duration_s: float) -> None:
    scale_to_px = canvas.scale_to_px
    canvas.surface.fill(BACKGROUND_COLOR)
    max_speed = max(trace.tick_metrics["speed"].max(initial=0.0) for trace in traces)
    subplots = (
        ("speed", "speed, m/s", max(5 * math.ceil(max_speed / 5), 15)),
        ("gap", "gap ahead, m", _MAX_PLOTTED_GAP_M),
        ("time_to_collision", "time to collision, s", MAX_TIME_TO_COLLISION_S),
    )
    for subplot_index, (metric_name, label, y_max) in enumerate(subplots):
        axes = Rect(
            plot_area.left,
            plot_area.top + subplot_index * plot_area.h // 3,
            plot_area.w,
            plot_area.h // 3 - scale_to_px(4),
        )
        y_max_label = f"{y_max:g}+" if metric_name == "gap" else f"{y_max:g}"
        canvas.surface.fill(GROUND_COLOR, axes)
        canvas.draw_text(label, (scale_to_px(14), axes.centery), MUTED_COLOR, 12)
        canvas.draw_text(y_max_label, (axes.left - scale_to_px(5), axes.top), MUTED_COLOR, 10, anchor="topright")
        canvas.draw_text("0", (axes.left - scale_to_px(5), axes.bottom), MUTED_COLOR, 10, anchor="bottomright")
        if metric_name == "time_to_collision":
            band_height = round(axes.h * NEAR_MISS_TTC_S / y_max)
            near_miss_band = (axes.left, axes.bottom - band_height, axes.w, band_height)
            canvas.surface.fill(blend_colors(GROUND_COLOR, DANGER_COLOR, 0.14), near_miss_band)
        for panel_index, trace in enumerate(traces):
            _draw_series(canvas, axes, trace, panel_index, metric_name, y_max, duration_s)


def _draw_time_axis(canvas: Canvas, plot_area: Rect, time_range_s: tuple[float, float]) -> None:
    scale_to_px = canvas.scale_to_px
    start_s, end_s = time_range_s
    interval_s = next(
        (
            interval
            for interval in _TIME_TICK_INTERVALS_S
            if plot_area.w * interval / (end_s - start_s) > scale_to_px(60)
        ),
        60,
    )
    for time_s in range(math.ceil(start_s / interval_s) * interval_s, int(end_s) + 1, interval_s):
        x = round(np.interp(time_s, time_range_s, (plot_area.left, plot_area.right)))
        pygame.draw.line(canvas.surface, BORDER_COLOR, (x, plot_area.bottom - scale_to_px(4)), (x, plot_area.bottom))
        canvas.draw_text(f"{time_s} s", (x, plot_area.bottom + scale_to_px(9)), MUTED_COLOR, 10, anchor="center")


def _draw_series(
    canvas: Canvas, axes: Rect, trace: Trace, panel_index: int, metric_name: str, y_max: float, duration_s: float
) -> None:
    """Draw the field `metric_name` of `trace`, downsampled to its minimum in each pixel column, and its events."""
    color, is_bold = PANEL_LINE_STYLES[panel_index]
    tick_metrics = trace.tick_metrics[0].reshape(-1)
    tick_metrics = tick_metrics[tick_metrics["is_valid"]]
    tick_x = axes.left + axes.w * SIM_DT_S * np.arange(1, len(tick_metrics) + 1) / duration_s
    bin_starts = np.arange(0, len(tick_metrics), math.ceil(duration_s / SIM_DT_S / max(axes.w, 1)))
    bin_minima = np.minimum.reduceat(tick_metrics[metric_name], bin_starts)
    points = np.column_stack([tick_x[bin_starts], np.interp(bin_minima, (0, y_max), (axes.bottom - 1, axes.top + 1))])
    finite_ranges = np.flatnonzero(np.diff(np.isfinite(bin_minima), prepend=False, append=False)).reshape(-1, 2)
    for start, stop in finite_ranges:
        # An isolated sample is drawn as a short horizontal line.
        segment = points[start:stop] if stop - start > 1 else points[start] + [[-1, 0], [1, 0]]
        canvas.draw_polyline(segment, color, is_bold)
    marker_y = axes.top + canvas.scale_to_px(5 + 9 * panel_index)
    if metric_name == "speed":
        for decision_index in np.flatnonzero(trace.is_hard_brake[0]):
            x = axes.left + axes.w * (decision_index + 0.5) * DECISION_DT_S / duration_s
            canvas.draw_marker(HARD_BRAKE_MARKER, (x, marker_y), color, 4)
    if metric_name == "time_to_collision":
        for x in tick_x[tick_metrics[metric_name] < NEAR_MISS_TTC_S]:
            canvas.draw_marker(NEAR_MISS_MARKER, (x, marker_y), color, 3)
        for x in tick_x[tick_metrics["crash"] > 0]:
            canvas.draw_marker(_CRASH_MARKER, (x, axes.centery), DANGER_COLOR, 10)
