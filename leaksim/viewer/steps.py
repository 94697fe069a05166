"""The computation of one decision in one panel: planning, the overlay and the simulation step. It calls the model."""

import time
from copy import copy, deepcopy
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leaksim.errors import PluginError, summarize_exception
from leaksim.models import WorldModel, bind_simulator
from leaksim.planning import Decision, Task, check_plan_safety, judge
from leaksim.plans import Plans, constant_acceleration
from leaksim.portable.prediction import assemble_output
from leaksim.render.traffic import TrafficState
from leaksim.rollout import Trace, query_planner, step_and_record
from leaksim.sim import History, Simulator, SimulatorState
from leaksim.viewer.drawing.overlay import PredictionOverlay, build_overlay
from leaksim.viewer.episode import ControlMode, ViewerEpisode
lazy from leaksim.runs.stored_decisions import StoredDecision  # it imports pandas, which a live session does not need

PER_DECISION_TRACE_FIELDS = tuple(
    field.name
    for field in fields(Trace)
    if field.name not in ("start_station_m", "log_end_station_m", "max_duration_s")
)
_PLAN_MATCH_TOLERANCE_M = 1e-6


@dataclass(frozen=True, kw_only=True)
class TimelineStep:
    """The result of one decision.

    Attributes:
        mode: the control mode under which it was computed.
        label: the description of the driver and the model.
        overlay: the candidates and predictions, or None if there is no model.
        traffic_before: the agents at the decision.
        traffic_after: the agents one decision later.
        state_after: the simulator's state one decision later.
        planner_state_after: the planner's entry of `Task.episode_states` after the decision.
        trace_values: this decision's value of each of `PER_DECISION_TRACE_FIELDS`.
        compute_time_s: the wall-clock time of the computation.
    """

    mode: ControlMode
    label: str
    overlay: PredictionOverlay | None
    traffic_before: TrafficState
    traffic_after: TrafficState
    state_after: SimulatorState
    planner_state_after: dict[Any, Any]
    trace_values: dict[str, NDArray[Any]]
    compute_time_s: float


def compute_timeline_step(
    episode: ViewerEpisode, state: SimulatorState, mode: ControlMode, planner_state: dict[Any, Any]
) -> TimelineStep:
    """Plan and simulate one decision of `episode` under `mode`. `state` and `planner_state` are not modified."""
    start_time_s = time.perf_counter()
    trace = Trace.create_empty(episode.initial_simulator)
    simulator = copy(episode.initial_simulator)
    simulator.state = state.copy()
    traffic_before = TrafficState.from_simulator(simulator)
    decision_index = int(trace.get_decision_index(simulator, simulator.get_active_episode_indices())[0])
    plan = _get_stored_plan(episode, decision_index) if mode.is_replay else None
    overlay, planner_state = None, _copy_planner_state(planner_state)
    stored_decision = None
    if mode.is_replay and episode.find_stored_decision:
        stored_decision = episode.find_stored_decision(traffic_before.time_s)
    if stored_decision:
        overlay = _build_stored_overlay(episode, simulator, stored_decision)
    elif mode.spec:
        model = episode.model_factory.get_model(mode.spec)
        decision, overlay = _plan_with_overlay(episode, simulator, model, mode.manual_control, plan, planner_state)
        if not mode.is_replay:
            plan = decision.plans.select(decision.chosen)
    has_safe_plan = overlay is None or bool(overlay.is_predicted_safe.any())
    step_and_record(simulator, episode.rollout_config, trace, plan, has_safe_plan)
    return TimelineStep(
        mode=mode,
        label=mode.label or _format_panel_label(episode, mode, stored_decision is not None),
        overlay=overlay,
        traffic_before=traffic_before,
        traffic_after=TrafficState.from_simulator(simulator),
        state_after=simulator.state,
        planner_state_after=planner_state,
        trace_values={name: getattr(trace, name)[0, decision_index].copy() for name in PER_DECISION_TRACE_FIELDS},
        compute_time_s=time.perf_counter() - start_time_s,
    )


def _copy_planner_state(planner_state: dict[Any, Any]) -> dict[Any, Any]:
    try:
        return deepcopy(planner_state)
    except Exception as error:
        raise PluginError(
            f"the viewer copies task.episode_states to seek and branch, which raised {summarize_exception(error)}"
        ) from error


def _get_event_track(episode: ViewerEpisode, history: History) -> str:
    """Return the track of the event of `episode` at the time of `history`, or ""."""
    time_s = float(history.time[0])
    opened_indices = [index for index, event in enumerate(episode.events) if event.decision_time_s == time_s]
    is_first = episode.first_event_index in opened_indices or not opened_indices
    event = episode.find_event(time_s, episode.first_event_index if is_first else opened_indices[0])
    return event.track if event else ""


def _build_stored_overlay(episode: ViewerEpisode, simulator: Simulator, stored: StoredDecision) -> PredictionOverlay:
    """Build the overlay of `stored`, the decision of `episode` at the current state of `simulator`."""
    history, plans = simulator.history(), stored.plans
    task = episode.rollout_config.create_task(simulator, simulator.get_active_episode_indices())
    prediction = stored.get_prediction(history.valid.shape[1])
    is_safe = (
        check_plan_safety(history, plans, prediction, task).passes[0] if stored.is_safe is None else stored.is_safe
    )
    decision = Decision(plans, np.array([stored.chosen_index]), is_safe[None])
    return build_overlay(
        history, decision, prediction, simulator.true_futures(plans), task, _get_event_track(episode, history)
    )


def _get_stored_plan(episode: ViewerEpisode, decision_index: int) -> Plans | None:
    """Return the stored action of `episode` at `decision_index` as a one-step plan, or None for the logged driver."""
    if episode.stored_actions is None or np.isnan(stored_action := episode.stored_actions[decision_index]).any():
        return None
    return Plans(*stored_action.reshape(2, 1, 1, 1).copy())


def _format_panel_label(episode: ViewerEpisode, mode: ControlMode, is_prediction_stored: bool) -> str:
    label_parts = []
    if mode.manual_control:
        label_parts.append("manual control")
    elif episode.stored_actions is not None:
        label_parts.append("replay" if mode.is_replay else "branch")
    if is_prediction_stored:
        label_parts.append("stored prediction")
    elif mode.spec:
        label_parts.append(episode.model_factory.describe_model(mode.spec))
    return " · ".join(label_parts)


def _plan_with_overlay(
    episode: ViewerEpisode,
    simulator: Simulator,
    model: WorldModel,
    manual_control: tuple[float, float] | None,
    stored_plan: Plans | None,
    planner_state: dict[Any, Any],
) -> tuple[Decision, PredictionOverlay]:
    """Query the planner, which updates `planner_state`, and build the overlay.

    `stored_plan`, or else `manual_control`, overrides the choice.
    """
    history, decision = query_planner(simulator, model, episode.planner, episode.rollout_config, (planner_state,))
    decision = Decision(decision.plans, np.asarray(decision.chosen), np.asarray(decision.safe, dtype=bool))
    task = episode.rollout_config.create_task(simulator, simulator.get_active_episode_indices())
    model = bind_simulator(model, simulator)
    prediction = model.predict(history, decision.plans.poses(history))
    control = manual_control
    if stored_plan:
        control = stored_plan.get_first_acceleration(history.speed)[0], stored_plan.offset[0, 0, 0]
    if control:
        candidate_count, horizon = decision.safe.shape[1], decision.plans.progress.shape[2]
        override_plan = constant_acceleration(history, control[:1], control[1:], horizon)
        decision = _override_choice(decision, override_plan, 1 if stored_plan else horizon, model, history, task)
        if decision.safe.shape[1] > candidate_count:
            parts = [
                (slice(None), slice(candidate_count), slice(None), prediction),
                (slice(None), slice(-1, None), slice(None), model.predict(history, override_plan.poses(history))),
            ]
            prediction = assemble_output((1, candidate_count + 1, history.valid.shape[1], horizon), parts)
    ground_truth = simulator.true_futures(decision.plans)
    return decision, build_overlay(
        history, decision, prediction, ground_truth, task, _get_event_track(episode, history)
    )


def _override_choice(
    decision: Decision, plan: Plans, step_count: int, model: WorldModel, history: History, task: Task
) -> Decision:
    """Choose the candidate that equals `plan` over the first `step_count` steps. If none does, append `plan`."""
    candidates = decision.plans
    differences_m = np.abs(candidates.progress - plan.progress) + np.abs(candidates.offset - plan.offset)
    is_match = differences_m[0, :, :step_count].max(axis=1) < _PLAN_MATCH_TOLERANCE_M
    if is_match[decision.chosen[0]]:
        return decision
    if is_match.any():
        return Decision(candidates, is_match.argmax(keepdims=True), decision.safe)
    is_safe = np.column_stack([decision.safe, judge(model, history, plan, task).passes])
    return Decision(Plans.concatenate(candidates, plan), np.array([len(is_match)]), is_safe)
