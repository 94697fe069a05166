"""The legend and the help dialog."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pygame
from pygame import Rect

from leaksim.portable.enums import AgentType, SignalState
from leaksim.render.canvas import AgentStyle, Canvas, PixelPoint
from leaksim.render.road_drawing import CROSSWALK_COLOR, STOP_LINE_COLOR
from leaksim.render.signals import draw_road_end_dashes, draw_signal_icon
from leaksim.render.theme import (
    BORDER_COLOR,
    EGO_COLOR,
    GROUND_COLOR,
    MUTED_COLOR,
    SAFE_COLOR,
    SAFETY_MARKERS,
    TEXT_COLOR,
    Color,
)
from leaksim.render.traffic import EGO_STYLE, STYLE_BY_AGENT_TYPE
from leaksim.viewer.drawing.future_boxes import (
    ALTERNATIVE_MODE_STYLE,
    GROUND_TRUTH_LEAD_STYLE,
    PLANNED_EGO_STYLE,
    PREDICTED_LEAD_STYLE,
    REQUIRED_GAP_COLOR,
)
from leaksim.viewer.drawing.time_series import HARD_BRAKE_MARKER, NEAR_MISS_MARKER
from leaksim.viewer.drawing.view_state import ViewState

_HELP_INTRODUCTION = (
    "For each candidate plan, the model predicts the other agents' positions. The orange box is the prediction,",
    "and the white outline is the ground truth. Hover over faster and slower plans: if the prediction moves and",
    "the ground truth does not, the plan leaks into the prediction. β is the predicted displacement per metre",
    "of planned progress. The dose k scales the leak: 0 is the causal model, and 1 is the unmodified model.",
)


class LegendEntry(NamedTuple):
    """A label with a symbol whose width is in layout units. An entry without a symbol is a heading."""

    label: str
    draw_symbol: Callable[[PixelPoint], None] | None = None
    symbol_width: float = 0


def create_legend_rows(canvas: Canvas, view: ViewState) -> list[list[LegendEntry]]:
    """Return a row of agent styles, a row of markers and, if `view` has any, a row of its other scene elements."""
    options = view.options
    scale_to_px = canvas.scale_to_px

    def create_vehicle_entry(style: AgentStyle, label: str) -> LegendEntry:
        draw_symbol = partial(
            canvas.draw_agent, angle=0, length_px=scale_to_px(26), width_px=scale_to_px(12), style=style
        )
        return LegendEntry(label, draw_symbol, 26)

    def create_marker_entry(shape: str, color: Color, label: str, radius: int = 5) -> LegendEntry:
        return LegendEntry(label, partial(canvas.draw_marker, shape, color=color, radius=radius), 12)

    vehicle_entries = [
        LegendEntry("Now:"),
        create_vehicle_entry(EGO_STYLE, "ego"),
        create_vehicle_entry(STYLE_BY_AGENT_TYPE[AgentType.VEHICLE], "other vehicles"),
        *([create_vehicle_entry(AgentStyle(SAFE_COLOR, 0, 255), "new agent")] if view.appearance_times_s.any() else []),
        LegendEntry(f"In {options.lookahead_s:g} s:"),
        create_vehicle_entry(PLANNED_EGO_STYLE, "planned ego"),
        create_vehicle_entry(AgentStyle(REQUIRED_GAP_COLOR, 100, 255), "required gap"),
        create_vehicle_entry(PREDICTED_LEAD_STYLE, "prediction"),
        create_vehicle_entry(GROUND_TRUTH_LEAD_STYLE, "ground truth"),
    ]
    if any(panel.overlay and panel.overlay.alternative_positions.size for panel in view.panels):
        vehicle_entries.insert(-1, create_vehicle_entry(ALTERNATIVE_MODE_STYLE, "other modes"))
    marker_entries = [
        LegendEntry("Plans:"),
        *(create_marker_entry(*marker) for marker in SAFETY_MARKERS.values()),
        create_marker_entry("ring", TEXT_COLOR, "chosen", 7),
    ]
    if options.show_time_series:
        marker_entries += [
            LegendEntry("Events:"),
            create_marker_entry(HARD_BRAKE_MARKER, EGO_COLOR, "hard brake", 4),
            create_marker_entry(NEAR_MISS_MARKER, EGO_COLOR, "near-miss", 4),
        ]
    scene_entries = _create_scene_entries(canvas, view)
    return [vehicle_entries, marker_entries] + ([[LegendEntry("Scene:"), *scene_entries]] if scene_entries else [])


def _create_scene_entries(canvas: Canvas, view: ViewState) -> list[LegendEntry]:
    """Return an entry for each non-vehicle agent type, map element and signal state that the scene of `view` has."""
    road, agent_types = view.road, view.panels[0].traffic.agent_types

    def draw_bars(color: Color, x_offsets: Sequence[int], center: PixelPoint) -> None:
        for x_offset in x_offsets:
            ends_px = canvas.ui_scale * np.array([[x_offset, -6], [x_offset, 6]]) + center
            canvas.draw_polyline(ends_px, color, is_bold=True)

    def draw_dashes(center: PixelPoint) -> None:
        draw_road_end_dashes(canvas, canvas.ui_scale * np.array([[0, -7], [0, -3], [0, 3], [0, 7]]) + center)

    draw_agent = partial(canvas.draw_agent, angle=0, length_px=0, width_px=0)
    entries = [
        LegendEntry(_format_enum_name(agent_type), partial(draw_agent, style=style, agent_type=agent_type), 14)
        for agent_type, style in reversed(STYLE_BY_AGENT_TYPE.items())
        if agent_type != AgentType.VEHICLE and (agent_types == agent_type).any()
    ]
    if len(road.crosswalk_stripes):
        entries.append(LegendEntry("crosswalk", partial(draw_bars, CROSSWALK_COLOR, (-5, 0, 5)), 14))
    if len(road.stop_lines):
        entries.append(LegendEntry("stop line", partial(draw_bars, STOP_LINE_COLOR, (0,)), 4))
    if road.end_pose is not None:
        entries.append(LegendEntry("end of known road", draw_dashes, 4))
    draw_icon = partial(draw_signal_icon, Canvas(canvas.surface, 0.8 * canvas.ui_scale))
    states = [SignalState(state) for state in np.unique(road.signals.states) if state != SignalState.UNKNOWN]
    if states:
        entries.append(LegendEntry("Signals:"))
    return entries + [LegendEntry(_format_enum_name(state), partial(draw_icon, state=state), 9) for state in states]


def _format_enum_name(member: AgentType | SignalState) -> str:
    return member.name.lower().replace("_", " ")


def draw_legend(canvas: Canvas, rect: Rect, rows: list[list[LegendEntry]]) -> None:
    """Draw `rows`, the result of `create_legend_rows`, in `rect` on `canvas`."""
    scale_to_px = canvas.scale_to_px
    canvas.surface.fill(BORDER_COLOR, (rect.left, rect.top, rect.w, 1))
    for row_index, entries in enumerate(rows):
        x, y = rect.left + scale_to_px(14), rect.top + scale_to_px(15 + 20 * row_index)
        for label, draw_symbol, symbol_width in entries:
            if draw_symbol:
                draw_symbol((x + scale_to_px(symbol_width / 2), y))
                x = canvas.draw_text(
                    label, (x + scale_to_px(symbol_width + 6), y), MUTED_COLOR, 12
                ).right + scale_to_px(16)
            else:
                x = canvas.draw_text(label, (x, y), TEXT_COLOR, 12).right + scale_to_px(9)


def draw_help(canvas: Canvas, help_rows: Sequence[tuple[str, str]]) -> None:
    """Dim `canvas`, and draw a dialog with an introduction and `help_rows`, each (keys, description)."""
    scale_to_px = canvas.scale_to_px
    line_height = scale_to_px(21)
    dialog_rect = Rect(
        0, 0, scale_to_px(800), line_height * (len(_HELP_INTRODUCTION) + len(help_rows) + 1) + scale_to_px(36)
    )
    dialog_rect.center = canvas.surface.get_rect().center
    canvas.surface.fill((90, 90, 90), special_flags=pygame.BLEND_MULT)
    pygame.draw.rect(canvas.surface, GROUND_COLOR, dialog_rect, 0, scale_to_px(8))
    pygame.draw.rect(canvas.surface, BORDER_COLOR, dialog_rect, 1, scale_to_px(8))
    left, top = dialog_rect.left + scale_to_px(24), dialog_rect.top + scale_to_px(28)
    for row_index, line in enumerate(_HELP_INTRODUCTION):
        canvas.draw_text(line, (left, top + row_index * line_height), TEXT_COLOR, 13)
    for row_index, (keys, description) in enumerate(help_rows, len(_HELP_INTRODUCTION) + 1):
        canvas.draw_text(keys, (left, top + row_index * line_height), EGO_COLOR, 13, is_bold=True)
        canvas.draw_text(description, (left + scale_to_px(190), top + row_index * line_height), TEXT_COLOR, 13)
