"""The future drawn on the road: the ego's plan, and the other agents' predicted and ground-truth boxes.

The `--ghosts` flag selects the agents whose boxes are drawn.
"""

import math

import numpy as np
import pygame

from leaksim.geometry import transform_from_frame, transform_to_frame
from leaksim.render.camera import TopDownCamera
from leaksim.render.canvas import MAX_COORDINATE_PX, AgentStyle, Canvas
from leaksim.render.theme import EGO_COLOR, GROUND_TRUTH_COLOR, MUTED_COLOR, PREDICTION_COLOR, ROAD_COLOR, blend_colors
from leaksim.render.traffic import draw_agents
from leaksim.units import DECISION_DT_S, BoolArray, FloatArray
from leaksim.viewer.drawing.overlay import MIN_DISPLACEMENT_M, PredictionOverlay
from leaksim.viewer.drawing.view_state import PanelState, ViewOptions

PLANNED_EGO_STYLE = AgentStyle(EGO_COLOR, 60, 255)
PREDICTED_LEAD_STYLE = AgentStyle(PREDICTION_COLOR, 215, 255)
GROUND_TRUTH_LEAD_STYLE = AgentStyle(GROUND_TRUTH_COLOR, 0, 255)
ALTERNATIVE_MODE_STYLE = AgentStyle(PREDICTION_COLOR, 25, 200)
REQUIRED_GAP_COLOR = blend_colors(ROAD_COLOR, EGO_COLOR, 0.22)
_OFF_PATH_STYLES = AgentStyle(PREDICTION_COLOR, 40, 80), AgentStyle(GROUND_TRUTH_COLOR, 0, 70)
_IN_PATH_STYLES = AgentStyle(PREDICTION_COLOR, 85, 170), AgentStyle(GROUND_TRUTH_COLOR, 0, 150)
_MAX_ROAD_CANDIDATES = 100
"""The number of candidate plans on the road, above which they are subsampled."""
_MIN_DRAWN_PROBABILITY = 0.01
_MIN_TRAIL_OFFSET_M = 2.0
"""An agent at a smaller lateral distance has no trail, because it could be mistaken for a candidate plan."""


class FutureBoxes:
    """Draws the future of one panel in one frame, in two layers: below and above the current traffic.

    Attributes:
        plan_markers_px: [P, 2] the ego's pixel position under each candidate plan, at the displayed future time.
    """

    def __init__(
        self,
        canvas: Canvas,
        camera: TopDownCamera,
        panel: PanelState,
        overlay: PredictionOverlay,
        options: ViewOptions,
        has_event: bool = False,
    ) -> None:
        self._has_event = has_event  # its agent is marked, and need not be the lead
        self._canvas = canvas
        self._camera = camera
        self._panel = panel
        self._overlay = overlay
        self._options = options
        # The time from the decision to the boxes. It increases between decisions, so the boxes move continuously.
        self._elapsed_s = elapsed_s = panel.traffic.time_s - overlay.time_s + options.lookahead_s
        plan_states = overlay.interpolate_plans(elapsed_s)
        blend_weights = panel.blend_weights
        self.plan_markers_px = camera.project_to_pixels(plan_states)
        self._drawn_plan_indices = overlay.subsample_plans(_MAX_ROAD_CANDIDATES, panel.highlighted_index)
        self._planned_ego_state = blend_weights @ plan_states
        executed_positions = overlay.ground_truth_positions[overlay.chosen_index]
        predicted_positions = np.tensordot(blend_weights, overlay.predicted_positions, 1)
        ground_truth_positions = np.tensordot(blend_weights, overlay.ground_truth_positions, 1)
        self._current_poses = overlay.interpolate_agents(executed_positions, elapsed_s - options.lookahead_s)
        self._predicted_poses = overlay.interpolate_agents(predicted_positions, elapsed_s)
        self._ground_truth_poses = overlay.interpolate_agents(ground_truth_positions, elapsed_s)
        self._has_ground_truth = overlay.has_ground_truth[:, overlay.get_horizon_index(elapsed_s)]

    def draw_lower_layer(self) -> None:
        """Draw the required gap, the candidates' paths, and the boxes of every agent except the lead."""
        self._draw_required_gap()
        self._draw_plan_paths()
        self._draw_other_agents()
        self._draw_alternative_modes()

    def draw_upper_layer(self) -> None:
        """Draw the candidates' markers, the planned ego, and the lead's predicted and ground-truth boxes."""
        canvas, camera, overlay = self._canvas, self._camera, self._overlay
        for plan_index in self._drawn_plan_indices:
            marker = overlay.get_safety_marker(plan_index)
            canvas.draw_marker(marker.shape, self.plan_markers_px[plan_index], marker.color, 3.5)
        lead_indices = [] if overlay.lead_index is None else [overlay.lead_index]
        self._draw_boxes(self._predicted_poses, lead_indices, PREDICTED_LEAD_STYLE)
        traffic, ego_poses = self._panel.traffic, self._planned_ego_state[None, :3]
        draw_agents(canvas, camera, ego_poses, traffic.sizes[:1], traffic.agent_types[:1], PLANNED_EGO_STYLE)
        if overlay.lead_index is None:
            return
        if self._has_ground_truth[overlay.lead_index]:
            self._draw_boxes(self._ground_truth_poses, lead_indices, GROUND_TRUTH_LEAD_STYLE)
        self._draw_lead_labels(overlay.lead_index)

    def _draw_boxes(self, poses: FloatArray, selection: BoolArray | list[int], style: AgentStyle) -> None:
        """Draw the agents in `selection`, a mask or indices, in `style` at their world `poses` [N, 3]."""
        sizes, agent_types = self._overlay.agent_sizes[selection], self._overlay.agent_types[selection]
        draw_agents(self._canvas, self._camera, poses[selection], sizes, agent_types, style)

    def _draw_required_gap(self) -> None:
        length_m, width_m = self._panel.traffic.sizes[0]
        pose, gap_m = self._planned_ego_state[:3], self._planned_ego_state[3]
        corners = np.array([[0, -0.5], [1, -0.5], [1, 0.5], [0, 0.5]]) * (length_m / 2 + gap_m, width_m)
        corners_px = self._camera.project_to_pixels(transform_from_frame(corners, pose))
        corners_px = corners_px.clip(-MAX_COORDINATE_PX, MAX_COORDINATE_PX)
        pygame.draw.polygon(self._canvas.surface, REQUIRED_GAP_COLOR, corners_px.tolist())

    def _draw_plan_paths(self) -> None:
        canvas, camera, panel, overlay = self._canvas, self._camera, self._panel, self._overlay
        starts_px = np.broadcast_to(camera.project_to_pixels(panel.traffic.poses[0]), (len(self.plan_markers_px), 1, 2))
        waypoints = overlay.plan_states[:, 1 : 1 + int(self._elapsed_s / DECISION_DT_S), :2]
        waypoints_px = camera.project_to_pixels(transform_from_frame(waypoints, overlay.ego_pose))
        paths_px = np.concatenate([starts_px, waypoints_px, self.plan_markers_px[:, None]], axis=1)
        for plan_index in self._drawn_plan_indices:
            color = blend_colors(ROAD_COLOR, overlay.get_safety_marker(plan_index).color, 0.35)
            canvas.draw_polyline(paths_px[plan_index], color)
        canvas.draw_polyline(np.tensordot(panel.blend_weights, paths_px, 1), blend_colors(ROAD_COLOR, EGO_COLOR, 0.8))

    def _draw_other_agents(self) -> None:
        canvas, camera, overlay = self._canvas, self._camera, self._overlay
        predicted_poses, ground_truth_poses = self._predicted_poses, self._ground_truth_poses
        distances = [
            np.hypot(*(poses - self._current_poses)[:, :2].T) for poses in (predicted_poses, ground_truth_poses)
        ]
        is_moving = np.maximum(*distances) > MIN_DISPLACEMENT_M
        is_not_lead = np.arange(len(is_moving)) != overlay.lead_index
        is_drawn = is_moving & (overlay.is_in_path | self._options.show_all_futures) & is_not_lead
        has_trail = is_drawn & (np.abs(overlay.agent_poses[:, 1]) > _MIN_TRAIL_OFFSET_M)
        for trail_px in camera.project_to_pixels(np.stack([self._current_poses, predicted_poses], axis=1)[has_trail]):
            canvas.draw_polyline(trail_px, blend_colors(ROAD_COLOR, PREDICTION_COLOR, 0.2))
        for mask, (predicted_style, ground_truth_style) in (
            (is_drawn & ~overlay.is_in_path, _OFF_PATH_STYLES),
            (is_drawn & overlay.is_in_path, _IN_PATH_STYLES),
        ):
            self._draw_boxes(predicted_poses, mask, predicted_style)
            self._draw_boxes(ground_truth_poses, mask & self._has_ground_truth, ground_truth_style)

    def _draw_alternative_modes(self) -> None:
        """Draw the less probable modes under the highlighted plan, with probabilities for the agents in the path."""
        canvas, overlay, plan_index = self._canvas, self._overlay, self._panel.highlighted_index
        drawn_poses = [self._predicted_poses]
        modes = zip(overlay.alternative_positions[plan_index], overlay.mode_probabilities[plan_index, 1:], strict=True)
        for positions, probabilities in modes:
            poses = overlay.interpolate_agents(positions, self._elapsed_s)
            distances_m = np.linalg.norm((np.array(drawn_poses) - poses)[..., :2], axis=-1).min(axis=0)
            is_drawn = (probabilities >= _MIN_DRAWN_PROBABILITY) & (distances_m > MIN_DISPLACEMENT_M)
            is_drawn &= overlay.is_in_path | self._options.show_all_futures
            self._draw_boxes(poses, is_drawn, ALTERNATIVE_MODE_STYLE)
            drawn_poses.append(poses)
            for index in np.flatnonzero(is_drawn & overlay.is_in_path):
                if self._camera.is_visible(center_px := self._camera.project_to_pixels(poses[index]), 5.0):
                    canvas.draw_text(f"{probabilities[index]:.0%}", center_px, PREDICTION_COLOR, 12, anchor="center")

    def _draw_lead_labels(self, lead_index: int) -> None:
        """Label the lead and its two boxes. The ground-truth label is omitted after the lead's track has ended."""
        canvas, camera, panel, overlay = self._canvas, self._camera, self._panel, self._overlay
        lead_size = overlay.agent_sizes[lead_index]
        predicted_pose, ground_truth_pose = self._predicted_poses[lead_index], self._ground_truth_poses[lead_index]
        poses = np.array([predicted_pose, ground_truth_pose, self._current_poses[lead_index]])
        centers_px = camera.project_to_pixels(poses)
        predicted_px, ground_truth_px, current_px = centers_px
        angles = poses[:, 2] - camera.heading
        half_heights_px = np.abs(np.c_[np.sin(angles), np.cos(angles)]) @ lead_size / 2 * camera.pixels_per_m
        predicted_dy, ground_truth_dy, current_dy = half_heights_px + canvas.scale_to_px(6)

        labels = ["predicted"]
        if self._has_ground_truth[lead_index]:
            error_text = _format_position_error(predicted_pose, ground_truth_pose)
            labels = [f"predicted {error_text}", f"ground truth in {self._options.lookahead_s:g} s"]
            margin_px = lead_size[0] / 2 * camera.pixels_per_m + canvas.scale_to_px(4)
            _draw_error_arrow(canvas, ground_truth_px, predicted_px, margin_px)
        if overlay.alternative_positions.size:
            labels[0] += f" ({overlay.mode_probabilities[panel.highlighted_index, 0, lead_index]:.0%})"
        if not self._has_event and np.hypot(*(centers_px[:2] - current_px).T).min() > canvas.scale_to_px(150):
            position = (current_px[0], current_px[1] + current_dy)
            canvas.draw_text("lead, now", position, MUTED_COLOR, 12, anchor="midtop", has_background=True)

        collisions = overlay.detect_lead_collision(panel.blend_weights, panel.traffic.sizes[0], self._elapsed_s)
        layouts = (
            (predicted_px, -predicted_dy, PREDICTION_COLOR, "midbottom"),
            (ground_truth_px, ground_truth_dy, GROUND_TRUTH_COLOR, "midtop"),
        )
        for label, has_collision, (center_px, dy, color, anchor) in zip(labels, collisions, layouts, strict=False):
            if camera.is_visible(center_px, 5.0):
                text = f"{label}: collision" if has_collision else label
                half_width = canvas.measure_text(text, 14, is_bold=True) / 2 + canvas.scale_to_px(10)
                x = min(max(center_px[0], camera.viewport.left + half_width), camera.viewport.right - half_width)
                canvas.draw_text(
                    text, (x, center_px[1] + dy), color, 14, anchor=anchor, is_bold=True, has_background=True
                )


def _format_position_error(predicted_pose: FloatArray, ground_truth_pose: FloatArray) -> str:
    """Return the signed longitudinal error, or the distance if the lateral error is 1 m or more."""
    longitudinal_m, lateral_m = transform_to_frame(predicted_pose[:2], ground_truth_pose)
    if abs(lateral_m) < 1:
        return f"{format_with_sign(longitudinal_m, 1)} m"
    return f"{math.hypot(longitudinal_m, lateral_m):.1f} m error"


def _draw_error_arrow(canvas: Canvas, start_px: FloatArray, end_px: FloatArray, margin_px: float) -> None:
    """Draw an arrow from `start_px` to `end_px`, inset by `margin_px` at both ends, unless it would be too short."""
    length_px = float(np.hypot(*(end_px - start_px)))
    if length_px > 2 * margin_px + canvas.scale_to_px(8):
        direction = (end_px - start_px) / length_px
        tail, tip = start_px + margin_px * direction, end_px - margin_px * direction
        head_base = tip - canvas.scale_to_px(6) * direction
        normal = direction[::-1] * (1, -1) * canvas.scale_to_px(4)
        canvas.draw_polyline([tail, tip, head_base + normal, tip, head_base - normal], PREDICTION_COLOR, is_bold=True)


def format_with_sign(value: float, decimals: int) -> str:
    """Format `value` to `decimals` decimal places with a + or − sign, or with no sign if it rounds to zero."""
    text = f"{value:+.{decimals}f}"
    return text[1:] if float(text) == 0 else text.replace("-", "−")
