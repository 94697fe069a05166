"""The color palette. Elements that differ in color also differ in shape or fill, so no meaning depends on hue."""

from typing import NamedTuple

from leaksim.portable.enums import SignalState

type Color = tuple[int, int, int]

BACKGROUND_COLOR = (13, 16, 22)
GROUND_COLOR = (21, 26, 34)
ROAD_COLOR = (42, 48, 60)
BORDER_COLOR = (72, 80, 96)
MUTED_COLOR = (150, 159, 175)
TEXT_COLOR = (230, 234, 241)

AGENT_COLOR = (112, 122, 140)
VULNERABLE_AGENT_COLOR = (255, 200, 220)
EGO_COLOR = (86, 180, 233)
GROUND_TRUTH_COLOR = (255, 255, 255)
PREDICTION_COLOR = (255, 176, 32)

SAFE_COLOR = (140, 235, 205)
DANGER_COLOR = (240, 70, 50)
FALSE_ALARM_COLOR = (130, 110, 255)


class MarkerStyle(NamedTuple):
    """A marker's shape, as in `Canvas.draw_marker`, its color and its label in the legend."""

    shape: str
    color: Color
    label: str


SAFETY_MARKERS = {
    (True, True): MarkerStyle("circle", SAFE_COLOR, "safe, predicted safe"),
    (False, False): MarkerStyle("cross", MUTED_COLOR, "unsafe, predicted unsafe"),
    (True, False): MarkerStyle("triangle", DANGER_COLOR, "missed detection"),
    (False, True): MarkerStyle("diamond", FALSE_ALARM_COLOR, "false alarm"),
}
"""The marker of a candidate plan, by (safe under the prediction, safe under the ground truth)."""


class SignalLamp(NamedTuple):
    """A lit lamp: its row in the signal head, from the top, its shape, as in `Canvas.draw_marker`, and its color."""

    row_index: int
    shape: str
    color: Color


_RED_LAMP_COLOR = (255, 90, 70)
_YELLOW_LAMP_COLOR = (255, 225, 70)
SIGNAL_LAMPS = {
    SignalState.RED: SignalLamp(0, "square", _RED_LAMP_COLOR),
    SignalState.YELLOW: SignalLamp(1, "diamond", _YELLOW_LAMP_COLOR),
    SignalState.GREEN: SignalLamp(2, "circle", (60, 230, 140)),
    SignalState.FLASHING_RED: SignalLamp(0, "ring", _RED_LAMP_COLOR),
    SignalState.FLASHING_YELLOW: SignalLamp(1, "ring", _YELLOW_LAMP_COLOR),
}
"""No lamp is lit if the state is unknown."""


def blend_colors(start_color: Color, end_color: Color, fraction: float) -> Color:
    """Interpolate linearly from `start_color` to `end_color` by `fraction`, 0 to 1."""
    red, green, blue = (
        round(start_channel + fraction * (end_channel - start_channel))
        for start_channel, end_channel in zip(start_color, end_color, strict=True)
    )
    return red, green, blue
