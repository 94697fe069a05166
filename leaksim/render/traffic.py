"""The state of one episode's agents at one time, its interpolation and its drawing."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pygame
from pygame import Rect

from leaksim.geometry import wrap_angle
from leaksim.portable.enums import AgentType
from leaksim.render.camera import TopDownCamera
from leaksim.render.canvas import AgentStyle, Canvas
from leaksim.render.theme import (
    AGENT_COLOR,
    DANGER_COLOR,
    EGO_COLOR,
    GROUND_COLOR,
    MUTED_COLOR,
    TEXT_COLOR,
    VULNERABLE_AGENT_COLOR,
    Color,
)
from leaksim.sim import Simulator
from leaksim.sim.state import CRASH_AT_FAULT
from leaksim.units import DECISION_DT_S, SIM_DT_S, BoolArray, FloatArray, IntArray

EGO_STYLE = AgentStyle(EGO_COLOR)
STYLE_BY_AGENT_TYPE = {
    AgentType.VEHICLE: AgentStyle(AGENT_COLOR),
    AgentType.STATIC_OBJECT: AgentStyle(MUTED_COLOR),
    AgentType.CYCLIST: AgentStyle(VULNERABLE_AGENT_COLOR),
    AgentType.PEDESTRIAN: AgentStyle(VULNERABLE_AGENT_COLOR),
}
"""In drawing order."""
_DROPPED_AGENT_ALPHA = 70
_SCALE_BAR_LENGTHS_M = (200, 100, 50, 20, 10, 5, 2)


class EndLabel(NamedTuple):
    """The reason why an episode has ended early, and the color of that text."""

    text: str
    color: Color


@dataclass(frozen=True)
class TrafficState:
    """N agents at one time. The ego has index 0.

    Attributes:
        time_s: the time in the scene.
        poses: [N, 3] x and y in m and heading in rad, in the world frame.
        speeds: [N] in m/s.
        sizes: [N, 2] length and width in m.
        agent_types: [N] each agent's `AgentType`.
        is_present: [N] whether the agent exists at this time.
        is_dropped: [N] whether the agent hit the ego while replaying a log. The ego no longer observes it.
        ego_station: the ego's station on its route, in m.
    """

    time_s: float
    poses: FloatArray
    speeds: FloatArray
    sizes: FloatArray
    agent_types: IntArray
    is_present: BoolArray
    is_dropped: BoolArray
    ego_station: float

    @staticmethod
    def from_simulator(simulator: Simulator, episode_index: int = 0) -> TrafficState:
        """Copy the current state of episode `episode_index` of `simulator`."""
        states, params = simulator.state.agent_states[episode_index], simulator.scenes.agent_params[episode_index]
        return TrafficState(
            time_s=round(float(simulator.state.episodes["tick"][episode_index]) * SIM_DT_S, 6),
            poses=np.column_stack([states["x"], states["y"], states["heading"]]),
            speeds=states["speed"].copy(),
            sizes=np.column_stack([params["length"], params["width"]]),
            agent_types=params["agent_type"],
            is_present=states["is_present"].copy(),
            is_dropped=states["is_dropped"].copy(),
            ego_station=float(states["station"][0]),
        )

    def interpolate_to(self, end_state: TrafficState, fraction: float) -> TrafficState:
        """Interpolate by `fraction`, 0 to 1, to `end_state`, one decision later, at constant accelerations.

        An agent that is present in only one of the two states is extrapolated over the nearer half of the interval.
        """
        is_in_both = (self.is_present & end_state.is_present)[:, None]
        pose_changes = np.where(is_in_both, end_state.poses - self.poses, 0.0)
        pose_changes[:, 2] = wrap_angle(pose_changes[:, 2])
        speeds = self.speeds + fraction * (end_state.speeds - self.speeds)
        speed_sums = self.speeds + end_state.speeds
        distance_fractions = fraction * np.divide(
            self.speeds + speeds, speed_sums, out=np.ones(len(speed_sums)), where=speed_sums > 0.1
        )
        if fraction < 0.5:
            nearest_state, elapsed_s = self, fraction * DECISION_DT_S
        else:
            nearest_state, elapsed_s = end_state, (fraction - 1) * DECISION_DT_S
        headings = nearest_state.poses[:, 2]
        directions = np.column_stack([np.cos(headings), np.sin(headings), np.zeros_like(headings)])
        extrapolated_poses = nearest_state.poses + elapsed_s * nearest_state.speeds[:, None] * directions
        return TrafficState(
            time_s=self.time_s + fraction * DECISION_DT_S,
            poses=np.where(is_in_both, self.poses + distance_fractions[:, None] * pose_changes, extrapolated_poses),
            speeds=speeds,
            sizes=self.sizes,
            agent_types=self.agent_types,
            is_present=nearest_state.is_present,
            is_dropped=nearest_state.is_dropped,
            ego_station=self.ego_station + distance_fractions[0] * (end_state.ego_station - self.ego_station),
        )


def create_end_label(crash_code: int, is_at_road_end: bool) -> EndLabel | None:
    """Return the label of an episode that has ended with `crash_code` or `is_at_road_end`, or else None."""
    if crash_code:
        return EndLabel("crash, at fault" if crash_code == CRASH_AT_FAULT else "crash, not at fault", DANGER_COLOR)
    return EndLabel("truncated: the known road ends", TEXT_COLOR) if is_at_road_end else None


def draw_end_label(canvas: Canvas, camera: TopDownCamera, label: EndLabel) -> None:
    """Draw `label` on `canvas`, at the top of the viewport of `camera`."""
    position = (camera.viewport.centerx, camera.viewport.top + canvas.scale_to_px(17))
    canvas.draw_text(label.text, position, label.color, 16, anchor="center", is_bold=True, has_background=True)


def draw_agents(
    canvas: Canvas,
    camera: TopDownCamera,
    poses: FloatArray,
    sizes: FloatArray,
    agent_types: IntArray,
    style: AgentStyle,
) -> None:
    """Draw agents in `style` on `canvas` as seen by `camera`.

    They have the world `poses` [N, 3], the lengths and widths `sizes` [N, 2] in m, and the `agent_types` [N].
    """
    if not len(poses):
        return
    centers_px = camera.project_to_pixels(poses)
    boxes_px = np.column_stack([centers_px, poses[:, 2] - camera.heading, sizes * camera.pixels_per_m, agent_types])
    is_visible = camera.is_visible(centers_px, sizes.max(axis=1))
    for x, y, angle, length_px, width_px, agent_type in boxes_px[is_visible].tolist():
        canvas.draw_agent((x, y), angle, length_px, width_px, style, int(agent_type))


def draw_traffic(canvas: Canvas, camera: TopDownCamera, traffic: TrafficState) -> None:
    """Draw the present agents of `traffic` on `canvas` as seen by `camera`. The ego covers only other vehicles."""
    is_ego = np.arange(len(traffic.is_present)) == 0
    for agent_type, style in STYLE_BY_AGENT_TYPE.items():
        is_selected = traffic.is_present & ~is_ego & (traffic.agent_types == agent_type)
        layers = [
            (is_selected & traffic.is_dropped, style._replace(fill_alpha=_DROPPED_AGENT_ALPHA)),
            (is_selected & ~traffic.is_dropped, style),
        ]
        if agent_type == AgentType.VEHICLE:
            layers.append((is_ego, EGO_STYLE))
        for mask, layer_style in layers:
            if mask.any():
                draw_agents(
                    canvas, camera, traffic.poses[mask], traffic.sizes[mask], traffic.agent_types[mask], layer_style
                )


def draw_scale_bar(canvas: Canvas, camera: TopDownCamera) -> None:
    """Draw a scale bar on `canvas`, at the bottom right of the viewport of `camera`."""
    scale_to_px = canvas.scale_to_px
    length_m = next((length for length in _SCALE_BAR_LENGTHS_M if length * camera.pixels_per_m <= scale_to_px(150)), 1)
    right = camera.viewport.right - scale_to_px(14)
    left = right - round(length_m * camera.pixels_per_m)
    y = camera.viewport.bottom - scale_to_px(9)
    tick_height = scale_to_px(4)
    background_rect = Rect(left - scale_to_px(54), y - scale_to_px(12), right - left + scale_to_px(62), scale_to_px(19))
    pygame.draw.rect(canvas.surface, GROUND_COLOR, background_rect, 0, scale_to_px(4))
    canvas.draw_polyline([(left, y - tick_height), (left, y), (right, y), (right, y - tick_height)], MUTED_COLOR)
    canvas.draw_text(f"{length_m} m", (left - scale_to_px(8), y - tick_height / 2), MUTED_COLOR, 12, anchor="midright")
