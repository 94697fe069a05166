"""The drawing of traffic signals and of the end of the known road."""

from dataclasses import dataclass

import numpy as np
import pygame
from pygame import Rect

from leaksim.geometry import transform_from_frame
from leaksim.portable.enums import SignalState
from leaksim.render.camera import TopDownCamera
from leaksim.render.canvas import Canvas, PixelPoint
from leaksim.render.theme import BACKGROUND_COLOR, BORDER_COLOR, MUTED_COLOR, SIGNAL_LAMPS, TEXT_COLOR
from leaksim.scenes import SceneBatch
from leaksim.units import SIM_DT_S, BoolArray, FloatArray, IntArray

_LAMP_SPACING = 7
_ICON_SIZE = (11, 3 * _LAMP_SPACING + 4)
"""Width and height in layout units."""
_MAX_SHARED_STOP_DISTANCE_M = 1.0
_STOP_BAR_ENDS_M = np.array([[0.0, -1.6], [0.0, 1.6]])
_ROAD_END_DASH_ENDS_M = np.column_stack([np.zeros(10), np.linspace(-3.0, 3.0, 10)])


@dataclass(frozen=True)
class SceneSignals:
    """The S signals of a scene whose state is known at some time.

    Attributes:
        poses: [S, 3] each stop point's world x and y in m, and its lane's heading in rad.
        controls_route: [S] whether it applies to the ego.
        icon_slots: [S] the number of earlier signals at the same stop point, as where a lane forks.
        states: [S, L] the `SignalState` at each tick.
    """

    poses: FloatArray
    controls_route: BoolArray
    icon_slots: IntArray
    states: IntArray

    @staticmethod
    def from_scene(scene: SceneBatch) -> SceneSignals:
        """Return the signals of `scene`, a batch of one, without its padding."""
        is_known = (scene.signal_states[0] != SignalState.UNKNOWN).any(axis=1)
        signals = scene.signals[0, is_known]
        distances_m = np.linalg.norm(signals[:, None, :2] - signals[:, :2], axis=-1)
        icon_slots = np.tril(distances_m <= _MAX_SHARED_STOP_DISTANCE_M, -1).sum(axis=1)
        return SceneSignals(signals[:, :3], np.isfinite(signals[:, 3]), icon_slots, scene.signal_states[0, is_known])


def draw_signal_icon(canvas: Canvas, center: PixelPoint, state: SignalState) -> None:
    """Draw an upright signal head on `canvas` at `center`, with the lamp of `state` lit."""
    housing = Rect(0, 0, *map(canvas.scale_to_px, _ICON_SIZE))
    housing.center = round(center[0]), round(center[1])
    pygame.draw.rect(canvas.surface, BACKGROUND_COLOR, housing, 0, canvas.scale_to_px(4))
    pygame.draw.rect(canvas.surface, MUTED_COLOR, housing, 1, canvas.scale_to_px(4))
    lamp = SIGNAL_LAMPS.get(state)
    for row_index in range(3):
        position = (
            housing.x + housing.w / 2,
            housing.y + housing.h / 2 + (row_index - 1) * canvas.scale_to_px(_LAMP_SPACING),
        )
        if lamp and lamp.row_index == row_index:
            canvas.draw_marker(lamp.shape, position, lamp.color, 4.5)
        else:
            canvas.draw_marker("circle", position, BORDER_COLOR, 2)


def draw_signals(canvas: Canvas, camera: TopDownCamera, signals: SceneSignals, time_s: float) -> None:
    """Draw `signals` in their states at `time_s`, with a bar across the lane at each that controls the route."""
    if not len(signals.poses):
        return
    states = signals.states[:, min(int(time_s / SIM_DT_S + 1e-6), signals.states.shape[1] - 1)]
    for index in np.flatnonzero(camera.is_visible(camera.project_to_pixels(signals.poses), 10.0)):
        pose, state = signals.poses[index], SignalState(states[index])
        if signals.controls_route[index]:
            color = SIGNAL_LAMPS[state].color if state in SIGNAL_LAMPS else MUTED_COLOR
            bar_px = camera.project_to_pixels(transform_from_frame(_STOP_BAR_ENDS_M, pose))
            canvas.draw_polyline(bar_px, color, is_bold=True)
        angle = pose[2] - camera.heading
        direction_px = np.array([np.cos(angle), -np.sin(angle)])
        spacing_px = canvas.scale_to_px(float(np.abs(direction_px) @ _ICON_SIZE) + 2)
        center_px = camera.project_to_pixels(pose) + (signals.icon_slots[index] + 0.7) * spacing_px * direction_px
        draw_signal_icon(canvas, center_px, state)


def draw_road_end(canvas: Canvas, camera: TopDownCamera, pose: FloatArray) -> None:
    """Draw a dashed line across the route at the world `pose` [3], if it is visible."""
    if camera.is_visible(camera.project_to_pixels(pose), 3.0):
        draw_road_end_dashes(canvas, camera.project_to_pixels(transform_from_frame(_ROAD_END_DASH_ENDS_M, pose)))


def draw_road_end_dashes(canvas: Canvas, ends_px: FloatArray) -> None:
    """Draw the K dashes of a road end, whose start and end points alternate in `ends_px` [2 K, 2]."""
    for dash_px in ends_px.reshape(-1, 2, 2):
        canvas.draw_polyline(dash_px, TEXT_COLOR, is_bold=True)
