"""The input of the frame renderer, `ViewState`, and its output, the `HitRegions` of the controls."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from pygame import Rect

from leaksim.render.roads import RoadGeometry
from leaksim.render.traffic import EndLabel, TrafficState
from leaksim.rollout import Trace
from leaksim.units import FloatArray
from leaksim.viewer.drawing.overlay import PredictionOverlay


@dataclass(frozen=True, kw_only=True)
class PanelState:
    """One rollout of the scene at the displayed time.

    Attributes:
        label: the description of the driver and the model.
        k: the dose, or None if the panel has no slider.
        traffic: the agents.
        overlay: the current decision, or None if there is no model or no step yet.
        highlighted_index: the index of the candidate plan whose prediction is displayed.
        blend_weights: [P] one-hot at `highlighted_index`, except during the animated transition from another candidate.
        trace: the rollout so far, a batch of one. It is never modified in place.
        metrics_text: the ego's speed, and its counts of hard brakes and near-misses.
        no_model_message: the text that replaces the candidate chart if there is no overlay.
        end_label: the label displayed at the time of a crash, or of a truncation at the end of the known road.
    """

    label: str = ""
    k: float | None
    traffic: TrafficState
    overlay: PredictionOverlay | None = None
    highlighted_index: int = 0
    blend_weights: FloatArray
    trace: Trace
    metrics_text: str = ""
    no_model_message: str = ""
    end_label: EndLabel | None = None


@dataclass
class ViewOptions:
    """The camera and display settings.

    Attributes:
        forward_range_m: the distance ahead of the ego that is visible at a zoom of 1.
        zoom: the magnification.
        pan_m: the displacement of the image, right and down.
        lookahead_s: how far in the future the future boxes are drawn.
        show_all_futures: whether to draw future boxes for every moving agent, or only for those in the ego's path.
        show_time_series: whether to draw the time series plots.
    """

    forward_range_m: float = 60.0
    zoom: float = 1.0
    pan_m: tuple[float, float] = (0.0, 0.0)
    lookahead_s: float = 2.5
    show_all_futures: bool = False
    show_time_series: bool = True


@dataclass(frozen=True, kw_only=True)
class ViewState:
    """The contents of one frame.

    Attributes:
        title: the episode's title.
        status: the message in the active panel.
        time_s: the displayed time in the scene.
        time_range_s: the times of the episode's first decision and of its end.
        road: the road geometry.
        route: [K, 6] the ego's route, which the camera follows.
        panels: one or two panels.
        options: the camera and display settings.
        tracks: [N] the name of each agent in a panel's traffic.
        appearance_times_s: [N] the time at which each one appears.
        event_text: the description of the event at this time, if there is one.
        event_track: the agent of that event.
        k_range: the limits of the dose slider.
        active_panel_index: the index of the panel that receives keyboard input.
        buttons: the key name and label of each button. A recording has none.
        help_rows: the keys and description in each row of the help. It is empty while the help is closed.
    """

    title: str
    status: str
    time_s: float
    time_range_s: tuple[float, float]
    road: RoadGeometry
    route: FloatArray
    panels: list[PanelState]
    options: ViewOptions
    tracks: NDArray[np.object_]
    appearance_times_s: FloatArray
    event_text: str = ""
    event_track: str = ""
    k_range: tuple[float, float]
    active_panel_index: int = 0
    buttons: tuple[tuple[str, str], ...] = ()
    help_rows: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class PanelRegions:
    """The positions of one panel's controls, in pixels.

    Attributes:
        rect: the whole panel.
        slider: the track of the dose slider, if there is one.
        candidate_chart: the chart of candidate plans.
        chart_markers_px: [P, 2] each candidate's marker in the chart.
        road_markers_px: [P, 2] each candidate's marker on the road; infinite if it is outside the viewport.
    """

    rect: Rect
    slider: Rect | None
    candidate_chart: Rect
    chart_markers_px: FloatArray
    road_markers_px: FloatArray


@dataclass
class HitRegions:
    """The regions of a frame that accept mouse input, in pixels.

    Attributes:
        buttons: the buttons by key name.
        panels: the controls of each panel.
        time_series: the part of the time series plots that the time axis spans.
        pixels_per_m: the camera's scale.
    """

    buttons: dict[str, Rect] = field(default_factory=dict)
    panels: list[PanelRegions] = field(default_factory=list)
    time_series: Rect = field(default_factory=lambda: Rect(0, 0, 0, 0))
    pixels_per_m: float = 1.0
