"""Marks on single agents: that of an event, the cause of a plan's shortfall, and those that have just appeared."""

import numpy as np

from leaksim.render.camera import TopDownCamera
from leaksim.render.canvas import AgentStyle, Canvas
from leaksim.render.theme import DANGER_COLOR, PREDICTION_COLOR, SAFE_COLOR, Color
from leaksim.render.traffic import draw_agents
from leaksim.units import BoolArray
from leaksim.viewer.drawing.shortfalls import MAX_TRACK_CHARACTERS
from leaksim.viewer.drawing.view_state import PanelState, ViewState

NEW_AGENT_DURATION_S = 1.0
"""An agent is marked as new for this long after it appears."""
_OUTLINE_MARGIN_M = 0.7
_MAX_LABEL_DISTANCE_M = 6.0
"""A new agent that is farther from the ego's axis has an outline but no label, since logs have many."""


def draw_agent_marks(canvas: Canvas, camera: TopDownCamera, view: ViewState, panel: PanelState) -> None:
    """Outline and label the marked agents of `panel` in `view`, on `canvas` as seen by `camera`."""
    traffic, overlay = panel.traffic, panel.overlay
    ages_s = traffic.time_s - view.appearance_times_s
    is_new = (view.appearance_times_s > 0) & (ages_s < NEW_AGENT_DURATION_S)
    cause = overlay.predicted_shortfalls[panel.highlighted_index].cause if overlay else ""
    is_named = view.tracks != ""
    is_event_agent, is_cause = is_named & (view.tracks == view.event_track), is_named & (view.tracks == cause)
    marks: list[tuple[str, BoolArray, Color]] = [
        ("new", is_new, SAFE_COLOR),
        ("causes the shortfall", is_cause, PREDICTION_COLOR),
        (f"agent {view.event_track[:MAX_TRACK_CHARACTERS]}", is_event_agent, DANGER_COLOR),
    ]
    centers_px = camera.project_to_pixels(traffic.poses)
    is_near = np.abs(centers_px[:, 1] - centers_px[0, 1]) < _MAX_LABEL_DISTANCE_M * camera.pixels_per_m
    for index in np.flatnonzero(traffic.is_present & (is_new | is_cause | is_event_agent)):
        agent_marks = [(label, color) for label, mask, color in marks if mask[index]]
        size, color = traffic.sizes[index] + _OUTLINE_MARGIN_M, agent_marks[-1][1]
        draw_agents(canvas, camera, traffic.poses[[index]], size[None], np.zeros(1, int), AgentStyle(color, 0, 255))
        if camera.is_visible(centers_px[index], 0.0) and (is_near[index] or is_cause[index] or is_event_agent[index]):
            angle = traffic.poses[index, 2] - camera.heading
            half_height_px = np.abs([np.sin(angle), np.cos(angle)]) @ size / 2 * camera.pixels_per_m
            anchor_px = centers_px[index] - (0, half_height_px)
            label_px = anchor_px - (0, canvas.scale_to_px(26))  # above the labels of the future boxes
            canvas.draw_polyline([anchor_px, label_px], color)
            text = ", ".join(label for label, _ in reversed(agent_marks))
            canvas.draw_text(text, label_px, color, 12, anchor="midbottom", is_bold=True, has_background=True)
