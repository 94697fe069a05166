"""The layout of a whole frame: the title bar, one or two panels, the legend and the time series."""

import math

import numpy as np
import pygame
from pygame import Rect, Surface

from leaksim.render.camera import TopDownCamera
from leaksim.render.canvas import Canvas
from leaksim.render.road_drawing import draw_road
from leaksim.render.theme import (
    BACKGROUND_COLOR,
    BORDER_COLOR,
    EGO_COLOR,
    GROUND_COLOR,
    MUTED_COLOR,
    PREDICTION_COLOR,
    ROAD_COLOR,
    TEXT_COLOR,
    blend_colors,
)
from leaksim.render.traffic import draw_end_label, draw_scale_bar, draw_traffic
from leaksim.units import FloatArray
from leaksim.viewer.drawing.agent_marks import draw_agent_marks
from leaksim.viewer.drawing.candidates import draw_candidate_chart, has_lateral_candidates
from leaksim.viewer.drawing.future_boxes import FutureBoxes, format_with_sign
from leaksim.viewer.drawing.legend import create_legend_rows, draw_help, draw_legend
from leaksim.viewer.drawing.overlay import PredictionOverlay
from leaksim.viewer.drawing.time_series import PANEL_LINE_STYLES, TimeSeriesRenderer
from leaksim.viewer.drawing.view_state import HitRegions, PanelRegions, ViewState


class FrameRenderer:
    """Draws a `ViewState` on a surface of any size."""

    def __init__(self) -> None:
        self._time_series_renderer = TimeSeriesRenderer()

    def draw_frame(self, surface: Surface, view: ViewState) -> HitRegions:
        """Fill `surface` with `view`, and return the regions of the controls."""
        width, height = surface.get_size()
        show_time_series = view.options.show_time_series
        canvas = Canvas(surface, max(min(width / 1060, height / (660 if show_time_series else 548)), 0.5))
        title_height = canvas.scale_to_px(34)
        legend_rows = create_legend_rows(canvas, view)
        legend_height = canvas.scale_to_px(10 + 20 * len(legend_rows))
        time_series_height = canvas.scale_to_px(112) if show_time_series else 0
        legend_top = height - time_series_height - legend_height
        panel_height = (legend_top - title_height) // len(view.panels)

        surface.fill(BACKGROUND_COLOR)
        regions = HitRegions(buttons=_draw_title_bar(canvas, Rect(0, 0, width, title_height), view))
        for panel_index in range(len(view.panels)):
            panel_rect = Rect(0, title_height + panel_index * panel_height, width, panel_height)
            _draw_view_panel(canvas, panel_rect, view, panel_index, regions)
        draw_legend(canvas, Rect(0, legend_top, width, legend_height), legend_rows)
        if show_time_series:
            rect = Rect(0, height - time_series_height, width, time_series_height)
            traces = [panel.trace for panel in view.panels]
            regions.time_series = self._time_series_renderer.draw_plots(
                canvas, rect, traces, view.time_range_s, view.time_s
            )
        if view.help_rows:
            draw_help(canvas, view.help_rows)
        return regions


def _draw_title_bar(canvas: Canvas, rect: Rect, view: ViewState) -> dict[str, Rect]:
    """Draw the title, the time and the buttons. Return the buttons by key name."""
    scale_to_px, y = canvas.scale_to_px, rect.centery
    buttons = {}
    right = rect.right - scale_to_px(10)
    for key_name, label in reversed(view.buttons):
        key_width = canvas.measure_text(key_name, 11, is_bold=True)
        button = Rect(0, 0, key_width + canvas.measure_text(label, 11) + scale_to_px(20), scale_to_px(22))
        button.midright = right, y
        pygame.draw.rect(canvas.surface, ROAD_COLOR, button, 0, scale_to_px(5))
        canvas.draw_text(key_name, (button.left + scale_to_px(7), y), EGO_COLOR, 11, is_bold=True)
        canvas.draw_text(label, (button.left + scale_to_px(13) + key_width, y), TEXT_COLOR, 11)
        buttons[key_name] = button
        right = button.left - scale_to_px(5)
    canvas.draw_text(f"{view.time_s:.1f} s", (right - scale_to_px(8), y), TEXT_COLOR, 14, anchor="midright")
    left = canvas.draw_text("leaksim", (scale_to_px(14), y), PREDICTION_COLOR, 15, is_bold=True).right + scale_to_px(12)
    canvas.draw_text(view.title, (left, y), TEXT_COLOR, 13, max_width_px=right - left - scale_to_px(76))
    return buttons


def _draw_view_panel(canvas: Canvas, rect: Rect, view: ViewState, panel_index: int, regions: HitRegions) -> None:
    """Draw a panel's header, top-down view and candidate chart, and add its controls to `regions`."""
    scale_to_px, panel, options = canvas.scale_to_px, view.panels[panel_index], view.options
    header_height = scale_to_px(30)
    chart_height = scale_to_px(
        82 if any(has_lateral_candidates(other_panel.overlay) for other_panel in view.panels) else 66
    )
    viewport = Rect(rect.left, rect.top + header_height, rect.w, max(rect.h - header_height - chart_height, 1))
    camera = TopDownCamera.follow_route(
        viewport,
        view.route,
        panel.traffic.ego_station,
        view.road.center_offset_m,
        options.forward_range_m,
        options.zoom,
        options.pan_m,
    )
    road_markers_px = _draw_top_down_view(canvas, camera, view, panel_index)
    road_markers_px[~camera.is_visible(road_markers_px, 0.0)] = np.inf

    chart_rect = Rect(rect.left, viewport.bottom, rect.w, chart_height)
    if panel.overlay:
        chart_rect, chart_markers_px = draw_candidate_chart(canvas, chart_rect, panel.overlay, panel.highlighted_index)
    else:
        chart_markers_px = np.empty((0, 2))
        position = (scale_to_px(14), chart_rect.centery)
        canvas.draw_text(panel.no_model_message, position, MUTED_COLOR, 13, max_width_px=chart_rect.w - scale_to_px(28))
    slider = _draw_panel_header(canvas, Rect(rect.left, rect.top, rect.w, header_height), view, panel_index)
    regions.panels.append(PanelRegions(rect, slider, chart_rect, chart_markers_px, road_markers_px))
    regions.pixels_per_m = camera.pixels_per_m


def _draw_top_down_view(canvas: Canvas, camera: TopDownCamera, view: ViewState, panel_index: int) -> FloatArray:
    """Draw the road, traffic, future boxes and messages. Return the pixel positions [P, 2] of the plans' markers."""
    scale_to_px, panel, viewport = canvas.scale_to_px, view.panels[panel_index], camera.viewport
    canvas.surface.set_clip(viewport)
    draw_road(canvas, camera, view.road, panel.traffic.time_s)
    future_boxes = (
        FutureBoxes(canvas, camera, panel, panel.overlay, view.options, bool(view.event_track))
        if panel.overlay
        else None
    )
    if future_boxes:
        future_boxes.draw_lower_layer()
    draw_traffic(canvas, camera, panel.traffic)
    draw_agent_marks(canvas, camera, view, panel)
    if future_boxes:
        future_boxes.draw_upper_layer()
    draw_scale_bar(canvas, camera)
    if panel.end_label:
        draw_end_label(canvas, camera, panel.end_label)
    elif view.event_text and panel_index == 0:
        position = (scale_to_px(14), viewport.top + scale_to_px(14))
        max_width_px = viewport.w - scale_to_px(28)
        canvas.draw_text(view.event_text, position, TEXT_COLOR, 13, max_width_px=max_width_px, has_background=True)
    if view.status and panel_index == view.active_panel_index:
        position = (scale_to_px(14), viewport.bottom - scale_to_px(14))
        canvas.draw_text(
            view.status, position, TEXT_COLOR, 12, max_width_px=viewport.w - scale_to_px(240), has_background=True
        )
    canvas.surface.set_clip(None)
    return future_boxes.plan_markers_px if future_boxes else np.empty((0, 2))


def _draw_panel_header(canvas: Canvas, rect: Rect, view: ViewState, panel_index: int) -> Rect | None:
    """Draw a panel's dose, β, label and metrics. Return the slider's track, or None if it has no slider."""
    scale_to_px, panel, y = canvas.scale_to_px, view.panels[panel_index], rect.centery
    canvas.surface.fill(blend_colors(GROUND_COLOR, ROAD_COLOR, 0.3), rect)
    if panel_index == view.active_panel_index and len(view.panels) > 1 and view.buttons:
        canvas.surface.fill(TEXT_COLOR, (rect.left, rect.top, scale_to_px(4), rect.h))
    canvas.surface.fill(BORDER_COLOR, (rect.left, rect.top, rect.w, 1))
    left = scale_to_px(14)
    if view.options.show_time_series:
        canvas.draw_polyline([(left, y), (left + scale_to_px(18), y)], *PANEL_LINE_STYLES[panel_index])
        left += scale_to_px(28)
    slider = None
    if panel.k is not None:
        canvas.draw_text(
            f"k = {panel.k + 0.0:.3g}", (left, y), TEXT_COLOR, 15, is_bold=True, max_width_px=scale_to_px(88)
        )
        slider = Rect(left + scale_to_px(92), rect.top, scale_to_px(150), rect.h)
        _draw_dose_slider(canvas, slider, panel.k, view.k_range)
        left = slider.right + scale_to_px(20)
    if panel.overlay:
        beta_text = _format_lead_betas(panel.overlay, view.options.lookahead_s)
        canvas.draw_text(beta_text, (left, y), PREDICTION_COLOR, 13, is_bold=True)
        left += scale_to_px(205)
    right = canvas.draw_text(
        panel.metrics_text, (rect.right - scale_to_px(14), y), TEXT_COLOR, 12, anchor="midright"
    ).left
    canvas.draw_text(panel.label, (left, y), MUTED_COLOR, 13, max_width_px=right - left - scale_to_px(16))
    return slider


def _draw_dose_slider(canvas: Canvas, track: Rect, k: float, k_range: tuple[float, float]) -> None:
    scale_to_px, y = canvas.scale_to_px, track.centery
    handle_x = round(np.interp(k, k_range, (track.left, track.right)))
    pygame.draw.line(canvas.surface, BORDER_COLOR, track.midleft, track.midright, scale_to_px(4))
    pygame.draw.line(canvas.surface, PREDICTION_COLOR, track.midleft, (handle_x, y), scale_to_px(4))
    for x in np.interp([0, 1, 2, 3], k_range, (track.left, track.right)):
        pygame.draw.line(canvas.surface, MUTED_COLOR, (x, y + scale_to_px(5)), (x, y + scale_to_px(9)))
    canvas.draw_marker("circle", (handle_x, y), TEXT_COLOR, 8)


def _format_lead_betas(overlay: PredictionOverlay, lookahead_s: float) -> str:
    predicted_beta, ground_truth_beta = overlay.lead_betas[:, overlay.get_horizon_index(lookahead_s)]
    if math.isnan(predicted_beta):
        return "no lead" if overlay.lead_index is None else "local β undefined"
    return f"local β {format_with_sign(predicted_beta, 2)}, actual {format_with_sign(ground_truth_beta, 2)}".replace(
        "+", ""
    )
