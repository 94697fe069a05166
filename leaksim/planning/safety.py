"""The safety check of a plan against a prediction: bumper gaps, contacts and signals."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from leaksim.errors import InputError, PluginError
from leaksim.geometry import cartesian_to_frenet, frenet_to_cartesian, transform_from_frame, wrap_angle
from leaksim.geometry.lanes import MAX_ALIGNED_HEADING_RAD
from leaksim.models.modes import compute_risk_quantile
from leaksim.models.validation import are_positions_finite
from leaksim.planning.contacts import compute_contact_severities
from leaksim.planning.gaps import STANDSTILL_GAP_M, compute_gap_shortfalls
from leaksim.planning.protocol import Task
from leaksim.planning.signals import compute_signal_overruns
from leaksim.plans import Plans
from leaksim.portable.prediction import ModelOutput, Prediction, check_output_shape
from leaksim.sim import AgentType, History
from leaksim.units import DECISION_DT_S, BoolArray, FloatArray, IntArray

PEDESTRIAN_CLEARANCE_M = 0.3
"""The margin around a pedestrian's box."""
SIGNAL_CAUSE = -1
"""The value of `find_shortfall_causes` in place of an agent's index, if a signal causes the shortfall."""
_MIN_LEAD_SPEED_MPS = 1.0


@dataclass(frozen=True)
class PlanSafety:
    """The `front` and `rear` shortfalls [B, P] in m. Zero or less is safe; -inf means that nothing is in the path.

    For a prediction with several modes, each is the shortfall that is exceeded with a probability of `Task.max_risk`.
    """

    front: FloatArray
    rear: FloatArray

    @property
    def front_safe(self) -> BoolArray:
        """[B, P] whether the plan keeps the front gap, causes no contact and stops for signals."""
        return self.front <= 0

    @property
    def passes(self) -> BoolArray:
        """[B, P] whether the plan is front-safe and keeps the rear gap."""
        return (self.front <= 0) & (self.rear <= 0)


def _detect_agents_beyond_road(history: History, road_end_stations: FloatArray, horizon_s: float) -> BoolArray:
    """Return the mask [B, N] of agents that remain beyond `road_end_stations` [B] within `horizon_s`.

    The route is extrapolated there, so the vehicles beside a bend would be obstacles. One that drives along the route
    is not masked, because the ego may be following it.
    """
    poses = transform_from_frame(history.agents[:, :, -1], history.pose)
    stations = cartesian_to_frenet(history.route, poses[..., :2], history.station)[..., 0]
    heading_errors = wrap_angle(poses[..., 2] - frenet_to_cartesian(history.route, stations)[..., 2])
    speeds = np.linalg.norm(history.velocity(), axis=-1)
    is_potential_leader = (speeds >= _MIN_LEAD_SPEED_MPS) & (np.abs(heading_errors) <= MAX_ALIGNED_HEADING_RAD)
    ranges_m = 0.5 * (history.size[..., 0] + history.ego_size[:, :1]) + STANDSTILL_GAP_M + speeds * horizon_s
    return ~is_potential_leader & (stations - ranges_m > road_end_stations[:, None])


def _iterate_modes(history: History, plans: Plans, prediction: ModelOutput) -> Iterator[FloatArray]:
    """Validate `prediction` for `history` and `plans`, and yield each mode [B, P, N, T, 2], or its poses."""
    (scene_count, plan_count, horizon), is_valid = plans.progress.shape, history.valid[:, :, -1]
    try:
        check_output_shape(prediction, {"B": scene_count, "P": plan_count}, is_valid.shape[1], horizon)
    except PluginError as error:
        raise InputError(f"the model {error}") from None
    if not isinstance(prediction, Prediction):
        modes = prediction[None]
    elif prediction.headings is None:
        modes = np.moveaxis(prediction.positions, 2, 0)
    else:
        modes = np.moveaxis(np.concatenate([prediction.positions, prediction.headings[..., None]], axis=-1), 2, 0)
    for mode in modes:
        mode = np.require(mode, np.float64, ["C", "W"])
        if not are_positions_finite(mode) and not are_positions_finite(mode.swapaxes(1, 2)[is_valid]):
            raise InputError("prediction contains NaN or infinity for a valid agent, so safety cannot be checked")
        yield mode


def _count_groups(prediction: ModelOutput) -> int:
    """Return the number of independent groups of agents in `prediction`: N for marginal modes, and otherwise 1."""
    return prediction.weights.shape[3] if isinstance(prediction, Prediction) else 1


def _limit_risk(shortfalls_by_mode: list[FloatArray], prediction: ModelOutput, task: Task) -> FloatArray:
    """Reduce the shortfalls [..., B, P, G] of each mode of `prediction` to those [..., B, P] at the risk of `task`."""
    if not isinstance(prediction, Prediction):
        return shortfalls_by_mode[0][..., 0]
    shortfalls_m = np.stack(shortfalls_by_mode, axis=-2)
    return compute_risk_quantile(shortfalls_m, np.broadcast_to(prediction.weights, shortfalls_m.shape), task.max_risk)


def _select_checked_states(history: History, plans: Plans, task: Task, exists: BoolArray | None) -> BoolArray:
    """Return the mask [B, N, T] of the agent states that a check covers."""
    is_checked = history.valid[:, :, -1]
    if np.isfinite(task.road_end_stations).any():
        is_checked = is_checked & ~_detect_agents_beyond_road(
            history, task.road_end_stations, DECISION_DT_S * plans.progress.shape[2]
        )
    if exists is None:
        return np.repeat(is_checked[..., None], plans.progress.shape[2], axis=2)
    return exists & is_checked[..., None]


def compute_min_gaps(
    history: History, plans: Plans, prediction: ModelOutput, task: Task, exists: BoolArray, headway_s: float = 0.0
) -> FloatArray:
    """Compute each plan's minimum signed bumper gaps [2, B, P] in m, ahead and behind; inf with no agent in its path.

    The distance that the plan covers in `headway_s` is subtracted from the gap ahead. `history`, `plans`, `prediction`,
    `task` and `exists` are as for `check_plan_safety`, but the headway of `task` is ignored.
    """
    exists = _select_checked_states(history, plans, task, exists)
    shortfalls_by_mode = [
        compute_gap_shortfalls(history, plans, mode, headway_s, exists, _count_groups(prediction))
        for mode in _iterate_modes(history, plans, prediction)
    ]
    return STANDSTILL_GAP_M - _limit_risk(shortfalls_by_mode, prediction, task)


def _compute_mode_shortfalls(
    history: History, plans: Plans, prediction: ModelOutput, task: Task, exists: BoolArray | None, group_count: int
) -> list[FloatArray]:
    """Compute the front and rear shortfalls [2, B, P, `group_count`] in each mode. See `check_plan_safety`."""
    exists = _select_checked_states(history, plans, task, exists)
    if history.agent_types.any():
        is_pedestrian = history.agent_types == AgentType.PEDESTRIAN
        history = history.replace(size=history.size + 2 * PEDESTRIAN_CLEARANCE_M * is_pedestrian[..., None])
    shortfalls_by_mode = []
    for mode in _iterate_modes(history, plans, prediction):
        shortfalls_m = compute_gap_shortfalls(history, plans, mode, task.headway, exists, group_count)
        if history.route.shape[1] > 3:  # the gaps along a straight route are exact
            severities = compute_contact_severities(history, plans, mode, exists, group_count)
            shortfalls_m[0] = np.where(severities > 0, np.maximum(shortfalls_m[0], 0) + severities, shortfalls_m[0])
        if not task.rear_check:
            shortfalls_m[1] = -np.inf
        shortfalls_by_mode.append(shortfalls_m)
    return shortfalls_by_mode


def compute_agent_shortfalls(
    history: History, plans: Plans, prediction: ModelOutput, task: Task, exists: BoolArray | None = None
) -> FloatArray:
    """Compute the front and rear shortfall [2, B, P, N] in m that each agent causes on its own, without signals.

    `history`, `plans`, `prediction`, `task` and `exists` are as for `check_plan_safety`.
    """
    shortfalls_by_mode = _compute_mode_shortfalls(history, plans, prediction, task, exists, history.valid.shape[1])
    if not isinstance(prediction, Prediction):
        return shortfalls_by_mode[0]
    shortfalls_m, weights = np.broadcast_arrays(np.stack(shortfalls_by_mode, axis=-2), prediction.weights)
    return compute_risk_quantile(
        shortfalls_m.swapaxes(-1, -2)[..., None], weights.swapaxes(-1, -2)[..., None], task.max_risk
    )


def check_plan_safety(
    history: History, plans: Plans, prediction: ModelOutput, task: Task, exists: BoolArray | None = None
) -> PlanSafety:
    """Compute each plan's front and rear shortfall.

    They are those of `compute_gap_shortfalls`. On a curved route the severity of a contact is added to the front one,
    and the overrun of a signal is a front shortfall too.

    Args:
        history: the current state of B scenes.
        plans: [B, P, T] the plans to check.
        prediction: [B, P, N, T, 2] agent positions in m, in the current ego frame, or a `Prediction`.
        task: the source of the headway, `rear_check`, `max_risk` and the end of the known road.
        exists: [B, N, T] the agents and steps to check, by default every step of the agents that exist now.
    """
    shortfalls_by_mode = _compute_mode_shortfalls(history, plans, prediction, task, exists, _count_groups(prediction))
    front_m, rear_m = _limit_risk(shortfalls_by_mode, prediction, task)
    if len(shortfalls_by_mode) > 1 and task.rear_check:  # the limit applies to a violation on either side
        either_m = _limit_risk([shortfalls_m.max(axis=0) for shortfalls_m in shortfalls_by_mode], prediction, task)
        rear_m = np.where((front_m <= 0) & (either_m > 0), either_m, rear_m)
    if history.signal_states.size:
        front_m = np.maximum(front_m, compute_signal_overruns(history, plans))
    return PlanSafety(front_m, rear_m)


def find_shortfall_causes(
    safety: PlanSafety, history: History, plans: Plans, prediction: ModelOutput, task: Task, exists: BoolArray | None
) -> IntArray:
    """Return the index [B, P] of the agent with the largest shortfall on each plan's worse side, or `SIGNAL_CAUSE`.

    `safety` is the result of `check_plan_safety` for `history`, `plans`, `prediction`, `task` and `exists`. The value
    for a plan that passes is arbitrary.
    """
    causes = np.full(safety.front.shape, SIGNAL_CAUSE)
    is_due_to_agent = ~safety.passes
    if history.signal_states.size:
        is_due_to_agent &= compute_signal_overruns(history, plans) < np.maximum(safety.front, safety.rear)
    if not is_due_to_agent.any():
        return causes
    front_causes, rear_causes = compute_agent_shortfalls(history, plans, prediction, task, exists).argmax(axis=-1)
    return np.where(is_due_to_agent, np.where(safety.rear > safety.front, rear_causes, front_causes), causes)
