"""The data drawn for one decision: the candidate plans, the model's predictions and the ground truth."""

import math
from dataclasses import dataclass

import numpy as np

from leaksim.geometry import Boxes, cartesian_to_frenet, detect_overlap, infer_headings, transform_from_frame
from leaksim.models.modes import take_modes
from leaksim.planning import Decision, Task
from leaksim.planning.gaps import STANDSTILL_GAP_M
from leaksim.portable.prediction import ModelOutput, compute_mean_positions, to_prediction
from leaksim.render.theme import SAFETY_MARKERS, MarkerStyle
from leaksim.scenes.batch import LANE_AGENT_TYPES
from leaksim.sim import GroundTruthRollout, History
from leaksim.units import DECISION_DT_S, BoolArray, FloatArray, IntArray
from leaksim.viewer.drawing.shortfalls import Shortfall, explain_shortfalls

_MAX_OVERLAY_AGENTS = 40
"""The number of agents whose futures are stored. The safety checks use every agent."""
_MAX_DRAWN_MODES = 6
MIN_DISPLACEMENT_M = 0.6
"""An agent has no future boxes if its predicted and ground-truth displacements are both below this value."""
_PATH_HALF_WIDTH_M = 1.75
_MAX_IN_PATH_DISTANCE_M = 80.0
_MAX_BETA_ACCELERATION = 2.0
"""β is estimated from the candidates whose first acceleration is within ± this value, in m/s²."""
_MIN_BETA_PROGRESS_RANGE_M = 0.5
"""β is undefined if the progress of those candidates spans less than this value."""
_COLLISION_SAMPLE_COUNT = 30


@dataclass(frozen=True)
class PredictionOverlay:
    """P candidate plans and N agents over T future steps, in m and rad in the ego frame at the decision.

    Attributes:
        time_s: the time of the decision.
        ego_pose: [3] the ego's pose in the world frame.
        plan_states: [P, 1 + T, 4] x, y, heading and the gap ahead that the safety check requires, from `time_s`.
        plan_controls: [P, 2] each plan's first acceleration in m/s², and its final lateral offset from the route.
        chosen_index: the index of the executed plan.
        is_predicted_safe: [P] the planner's safety verdict.
        is_ground_truth_safe: [P] the result of the safety check on the ground truth.
        predicted_shortfalls: each plan's shortfall in that check on the prediction.
        ground_truth_shortfalls: the same on the ground truth.
        agent_poses: [N, 3] at `time_s`.
        agent_sizes: [N, 2] length and width.
        agent_types: [N] each agent's `AgentType`.
        predicted_positions: [P, N, T, 2] the most probable mode under each plan.
        alternative_positions: [P, A, N, T, 2] the next most probable modes. A is 0 for a model with one future.
        mode_probabilities: [P, 1 + A, N] the probabilities of all those modes.
        ground_truth_positions: [P, N, T, 2] under each plan.
        has_ground_truth: [N, T] false after a track has ended.
        is_in_path: [N] whether an agent is ahead and is in the ego's lane now, in the ground truth or as predicted.
        lead_index: the index of an event's agent, or else of the nearest vehicle or cyclist that is in the path and
            moves along the lane, or None.
        lead_betas: [2, T] the lead's expected and ground-truth displacement per m of ego progress; NaN if undefined.
    """

    time_s: float
    ego_pose: FloatArray
    plan_states: FloatArray
    plan_controls: FloatArray
    chosen_index: int
    is_predicted_safe: BoolArray
    is_ground_truth_safe: BoolArray
    predicted_shortfalls: list[Shortfall]
    ground_truth_shortfalls: list[Shortfall]
    agent_poses: FloatArray
    agent_sizes: FloatArray
    agent_types: IntArray
    predicted_positions: FloatArray
    alternative_positions: FloatArray
    mode_probabilities: FloatArray
    ground_truth_positions: FloatArray
    has_ground_truth: BoolArray
    is_in_path: BoolArray
    lead_index: int | None
    lead_betas: FloatArray

    def find_nearest_plan(self, control: tuple[float, float]) -> int:
        """Return the index of the plan nearest to `control`, (acceleration, offset). The chosen plan wins ties."""
        distances = np.abs(self.plan_controls - control).sum(axis=1)
        return self.chosen_index if distances[self.chosen_index] <= distances.min() + 1e-6 else int(distances.argmin())

    def subsample_plans(self, max_count: int, highlighted_index: int) -> list[int]:
        """Return up to `max_count` evenly spaced plan indices, together with the chosen one and `highlighted_index`."""
        plan_count = len(self.plan_states)
        return sorted({*range(0, plan_count, math.ceil(plan_count / max_count)), self.chosen_index, highlighted_index})

    def get_safety_marker(self, plan_index: int) -> MarkerStyle:
        """Return the marker for the predicted and ground-truth safety of the plan `plan_index`."""
        return SAFETY_MARKERS[self.is_predicted_safe[plan_index], self.is_ground_truth_safe[plan_index]]

    def get_horizon_index(self, elapsed_s: float) -> int:
        """Return the index of the predicted step nearest to `elapsed_s` after the decision."""
        return min(max(round(elapsed_s / DECISION_DT_S), 1), self.has_ground_truth.shape[1]) - 1

    def interpolate_plans(self, elapsed_s: float) -> FloatArray:
        """Return each plan's world pose and required gap, [P, 4], at `elapsed_s` after the decision."""
        states = _interpolate_trajectories(self.plan_states, elapsed_s)
        return np.column_stack([transform_from_frame(states[:, :3], self.ego_pose), states[:, 3]])

    def interpolate_agents(self, positions: FloatArray, elapsed_s: float) -> FloatArray:
        """Return the world poses [N, 3] on the future `positions` [N, T, 2], at `elapsed_s` after the decision.

        Headings are inferred as in the safety check.
        """
        trajectories = _build_pose_trajectories(self.agent_poses, positions)
        return transform_from_frame(_interpolate_trajectories(trajectories, elapsed_s), self.ego_pose)

    def detect_lead_collision(self, blend_weights: FloatArray, ego_size: FloatArray, duration_s: float) -> BoolArray:
        """Return whether the ego hits the lead within `duration_s`, [2]: as predicted, and in the ground truth.

        The ego, of length and width `ego_size` [2], follows the blend of the plans by `blend_weights` [P].
        """
        assert self.lead_index is not None
        future_positions = (self.predicted_positions, self.ground_truth_positions)
        lead_positions = np.array(
            [np.tensordot(blend_weights, positions[:, self.lead_index], 1) for positions in future_positions]
        )
        lead_trajectories = _build_pose_trajectories(np.tile(self.agent_poses[self.lead_index], (2, 1)), lead_positions)
        ego_trajectory = np.tensordot(blend_weights, self.plan_states[None, ..., :3], (0, 1))
        trajectories = np.concatenate([ego_trajectory, lead_trajectories])
        state_count = trajectories.shape[1]
        sample_steps = np.minimum(
            np.linspace(0.0, duration_s / DECISION_DT_S, _COLLISION_SAMPLE_COUNT), state_count - 1
        )
        interpolation_matrix = np.maximum(1 - np.abs(sample_steps[:, None] - np.arange(state_count)), 0.0)
        x, y, heading = np.moveaxis(interpolation_matrix @ trajectories, -1, 0)
        ego_boxes = Boxes(x[0], y[0], heading[0], *ego_size)
        lead_boxes = Boxes(x[1:], y[1:], heading[1:], *self.agent_sizes[self.lead_index])
        return np.asarray(detect_overlap(ego_boxes, lead_boxes).any(axis=1))


def _build_pose_trajectories(current_poses: FloatArray, positions: FloatArray) -> FloatArray:
    """Return poses [N, 1 + T, 3] that start at `current_poses` [N, 3] and follow `positions` [N, T, 2]."""
    poses = np.concatenate([current_poses[:, None], infer_headings(current_poses, positions)], axis=1)
    poses[..., 2] = np.unwrap(poses[..., 2], period=np.pi)  # a reversing box must not rotate by π
    return poses


def _interpolate_trajectories(trajectories: FloatArray, elapsed_s: float) -> FloatArray:
    """Interpolate `trajectories` [..., 1 + T, C] linearly at `elapsed_s` after their first state."""
    state_count = trajectories.shape[-2]
    fractional_step = min(max(elapsed_s / DECISION_DT_S, 0.0), state_count - 1.0)
    step_index = min(int(fractional_step), state_count - 2)
    start, end = trajectories[..., step_index, :], trajectories[..., step_index + 1, :]
    return start + (fractional_step - step_index) * (end - start)


def build_overlay(
    history: History,
    decision: Decision,
    prediction: ModelOutput,
    ground_truth: GroundTruthRollout,
    task: Task,
    event_track: str = "",
) -> PredictionOverlay:
    """Build the overlay for one decision in a batch of one scene.

    Args:
        history: the model's input.
        decision: the P candidate plans, their safety verdicts and the choice.
        prediction: the model's output for those plans, in m in the ego frame.
        ground_truth: the rollout of those plans.
        task: the parameters of the safety check.
        event_track: the agent that is drawn in place of the lead, if it is observed.
    """
    plans = decision.plans
    chosen_index = int(decision.chosen[0])
    accelerations, speeds = (values[0] for values in plans.compute_motion(history))
    plan_count, horizon = speeds.shape
    plan_states = np.zeros((plan_count, 1 + horizon, 4))
    plan_states[:, 1:, :3] = plans.poses(history)[0]
    plan_states[:, 0, 3] = STANDSTILL_GAP_M + task.headway * history.speed[0]
    plan_states[:, 1:, 3] = STANDSTILL_GAP_M + task.headway * speeds

    modes = to_prediction(prediction)
    modes = take_modes(modes, np.argsort(-modes.weights, axis=2, kind="stable")[:, :, :_MAX_DRAWN_MODES])
    agent_indices, is_in_path, lead_index = _select_agents(
        history, modes.positions[0], ground_truth, chosen_index, event_track
    )
    agent_poses = history.agents[0, agent_indices, -1]
    mode_positions = modes.positions[0][:, :, agent_indices].astype(np.float32)
    mean_positions = compute_mean_positions(prediction)[0][:, agent_indices]
    ground_truth_positions = ground_truth.positions[0][:, agent_indices]

    lead_betas = np.full((2, horizon), np.nan)
    is_beta_candidate = (np.abs(accelerations[:, 0]) <= _MAX_BETA_ACCELERATION + 1e-6) | (plan_count == 2)
    if lead_index is not None and is_beta_candidate.any():
        lead_positions = np.array(
            [mean_positions[is_beta_candidate, lead_index], ground_truth_positions[is_beta_candidate, lead_index]]
        )
        lead_stations = _convert_to_relative_frenet(history, lead_positions)[..., 0]
        slopes = _fit_station_slopes(plans.progress[0, is_beta_candidate], lead_stations)
        lead_betas = np.where(ground_truth.valid[0, agent_indices[lead_index]], slopes, np.nan)

    ground_truth_shortfalls = explain_shortfalls(history, plans, ground_truth.positions, task, ground_truth.valid)
    return PredictionOverlay(
        time_s=float(history.time[0]),
        ego_pose=history.pose[0],
        plan_states=plan_states,
        plan_controls=np.column_stack([accelerations[:, 0], plans.offset[0, :, -1]]),
        chosen_index=chosen_index,
        is_predicted_safe=np.array(decision.safe, dtype=bool)[0],
        is_ground_truth_safe=np.array([shortfall.distance_m <= 0 for shortfall in ground_truth_shortfalls]),
        predicted_shortfalls=explain_shortfalls(history, plans, prediction, task),
        ground_truth_shortfalls=ground_truth_shortfalls,
        agent_poses=agent_poses,
        agent_sizes=history.size[0, agent_indices],
        agent_types=history.agent_types[0, agent_indices],
        predicted_positions=mode_positions[:, 0],
        alternative_positions=mode_positions[:, 1:],
        mode_probabilities=np.broadcast_to(modes.weights, modes.positions.shape[:4])[0][..., agent_indices],
        ground_truth_positions=ground_truth_positions.astype(np.float32),
        has_ground_truth=ground_truth.valid[0, agent_indices],
        is_in_path=is_in_path,
        lead_index=lead_index,
        lead_betas=lead_betas,
    )


def _select_agents(
    history: History, prediction: FloatArray, ground_truth: GroundTruthRollout, chosen_index: int, event_track: str
) -> tuple[IntArray, BoolArray, int | None]:
    """Return the indices in `history` of the overlay's agents, and `PredictionOverlay.is_in_path` and `.lead_index`.

    The order is the lead; then agents that move in `prediction` [P, K, N, T, 2] or in `ground_truth`, those in the path
    of the plan `chosen_index` first; then the rest. Ties are broken by the distance from a point 15 m ahead, with
    lateral distance doubled. The agent `event_track` replaces the lead.
    """
    agent_indices = np.flatnonzero(history.valid[0, :, -1])
    poses = history.agents[0, agent_indices, -1]
    futures = np.concatenate([prediction, ground_truth.positions[0, :, None]], axis=1)[:, :, agent_indices]
    predicted_positions = np.concatenate(futures[chosen_index, :-1], axis=1)  # the steps of every mode
    is_in_path, is_lead = _find_agents_in_path(history, poses, predicted_positions, futures[chosen_index, -1])
    if (is_event_agent := history.tracks[0, agent_indices] == event_track).any():
        is_lead = is_event_agent
    final_positions = np.concatenate(futures[..., -1, :])
    is_moving = (np.linalg.norm(final_positions - poses[:, :2], axis=-1) > MIN_DISPLACEMENT_M).any(axis=0)
    distances_m = np.hypot(poses[:, 0] - 15.0, 2.0 * poses[:, 1])
    order = np.lexsort([distances_m, ~is_in_path, ~is_moving, ~is_lead])[:_MAX_OVERLAY_AGENTS]
    return agent_indices[order], is_in_path[order], 0 if is_lead.any() else None


def _convert_to_relative_frenet(history: History, points: FloatArray) -> FloatArray:
    """Convert `points` [..., 2] from the ego frame to Frenet station and offset in m, relative to the ego's."""
    if not points.size:
        return points
    frenet_points = cartesian_to_frenet(
        history.route, transform_from_frame(points[None], history.pose), history.station
    )[0]
    return frenet_points - (history.station[0], history.offset[0])


def _find_agents_in_path(
    history: History, agent_poses: FloatArray, predicted_positions: FloatArray, ground_truth_positions: FloatArray
) -> tuple[BoolArray, BoolArray]:
    """Return the masks [N] of the valid agents in the path and of the lead, from positions [N, T, 2] under one plan."""
    positions = np.concatenate([agent_poses[:, None, :2], predicted_positions, ground_truth_positions], axis=1)
    frenet_points = _convert_to_relative_frenet(history, positions)
    current_stations, offsets = frenet_points[:, 0, 0], frenet_points[..., 1]
    is_in_lane = np.abs(offsets) < _PATH_HALF_WIDTH_M
    crosses_lane = np.ptp(np.sign(offsets), axis=1) > 0
    is_ahead = (current_stations > 0) & (current_stations < _MAX_IN_PATH_DISTANCE_M)
    is_in_path = is_ahead & (is_in_lane.any(axis=1) | crosses_lane)
    displacements = frenet_points[:, -1] - frenet_points[:, 0]
    moves_along_lane = np.abs(displacements[:, 1]) < displacements[:, 0] + 1.0
    can_lead = np.isin(history.agent_types[0, history.valid[0, :, -1]], LANE_AGENT_TYPES)
    is_leading = can_lead & is_in_path & (is_in_lane[:, 0] | is_in_lane[:, -1]) & moves_along_lane
    lead_index = np.where(is_leading, current_stations, np.inf).argmin() if is_leading.any() else -1
    return is_in_path, np.arange(len(is_leading)) == lead_index


def _fit_station_slopes(progress: FloatArray, stations: FloatArray) -> FloatArray:
    """Return the least-squares slopes [2, T] of `stations` [2, P, T] on the ego's `progress` [P, T]."""
    centered_progress = progress - progress.mean(axis=0)
    sum_of_squares = np.where(
        np.ptp(progress, axis=0) >= _MIN_BETA_PROGRESS_RANGE_M, (centered_progress**2).sum(axis=0), np.nan
    )
    return (centered_progress * stations).sum(axis=1) / sum_of_squares
