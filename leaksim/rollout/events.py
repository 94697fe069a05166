"""The crashes, near-misses and hard brakes of a trace, each with the prediction that preceded it."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leaksim.models import WorldModel, bind_simulator, wrap_with_validation
from leaksim.planning.relevance import mark_relevant_agents
from leaksim.planning.safety import compute_agent_shortfalls, compute_min_gaps
from leaksim.plans import Plans, constant_acceleration
from leaksim.rollout.config import RolloutConfig
from leaksim.rollout.replay import iterate_decision_states
from leaksim.rollout.trace import Trace
from leaksim.scenes import SceneBatch
from leaksim.sim import Simulator
from leaksim.sim.collisions import NEAR_MISS_TTC_S
from leaksim.sim.state import CRASH_AT_FAULT, CRASH_OTHER
from leaksim.units import SIM_DT_S, TICKS_PER_DECISION, IntArray, RecordArray

EVENT_NAMES = ("crash_at_fault", "crash_other", "near_miss", "hard_brake")
"""The values of the column `event`, in descending order of severity."""
DECISIONS_BEFORE_EVENT = 3
"""The prediction behind a crash or near-miss is that of this many decisions before the one in which it occurs."""
_HARD_BRAKE = EVENT_NAMES.index("hard_brake")
_VALUE_COLUMNS = ("speed", "other_speed", "time_to_collision", "believed_gap", "true_gap")
_EVENT_DTYPE = np.dtype(
    [
        *((name, "i8") for name in ("episode_index", "kind", "elapsed_ticks", "decision_index")),
        ("agent_index", "i8"),  # 0 if no agent is involved
        *((name, "f8") for name in _VALUE_COLUMNS),
    ]
)


def _create_events(**columns: Any) -> RecordArray:
    events = np.zeros(len(columns["episode_index"]), _EVENT_DTYPE)
    for name, values in (dict.fromkeys(_VALUE_COLUMNS, np.nan) | columns).items():
        events[name] = values
    return events


def _find_events(trace: Trace) -> RecordArray:
    """Return the events of `trace`, of `_EVENT_DTYPE`, by episode and time. The gaps are not set."""
    ticks = trace.tick_metrics.reshape(len(trace.is_active), -1)
    is_near_miss = ticks["is_valid"] & (ticks["time_to_collision"] < NEAR_MISS_TTC_S)
    masks = [ticks["is_valid"] & (ticks["crash"] == code) for code in (CRASH_AT_FAULT, CRASH_OTHER)]
    masks.append(is_near_miss & np.diff(is_near_miss, prepend=False))
    kinds, episode_indices, tick_indices = np.nonzero(masks)
    event_ticks = ticks[episode_indices, tick_indices]
    is_crash = kinds < EVENT_NAMES.index("near_miss")
    times_to_collision_s = np.zeros(len(kinds))
    times_to_collision_s[~is_crash] = np.minimum.reduceat(
        ticks["time_to_collision"][is_near_miss], np.flatnonzero(masks[-1][is_near_miss])
    )
    tick_events = _create_events(
        episode_index=episode_indices,
        kind=kinds,
        elapsed_ticks=tick_indices + 1,
        decision_index=np.maximum(tick_indices // TICKS_PER_DECISION - DECISIONS_BEFORE_EVENT, 0),
        agent_index=np.where(is_crash, event_ticks["hit_agent_index"], event_ticks["closing_agent_index"]),
        speed=event_ticks["speed"],
        other_speed=np.where(is_crash, event_ticks["hit_agent_speed"], event_ticks["closing_agent_speed"]),
        time_to_collision=times_to_collision_s,
    )
    episode_indices, decision_indices = np.nonzero(trace.is_hard_brake)
    brake_events = _create_events(
        episode_index=episode_indices,
        kind=_HARD_BRAKE,
        elapsed_ticks=decision_indices * TICKS_PER_DECISION,
        decision_index=decision_indices,
        speed=trace.ego_before["speed"][trace.is_hard_brake],
    )
    events = np.concatenate([tick_events, brake_events])
    return events[np.lexsort((-events["kind"], events["elapsed_ticks"], events["episode_index"]))]


def _explain_events(
    events: RecordArray, simulator: Simulator, trace: Trace, rollout_config: RolloutConfig, model: WorldModel | None
) -> None:
    """Set the gaps of `events`, and the agent of each hard brake. `simulator` has one episode at each one's decision.

    `trace` has the chosen plans of `model` under `rollout_config`.
    """
    rows = np.arange(len(events))
    history, agent_indices = simulator.history(rows), simulator.get_agent_indices(rows)
    task = rollout_config.create_task(simulator, rows)
    if model is None:
        chosen_plans = simulator.true_futures(None, rows).plans
    else:
        chosen_plans = Plans(
            *np.moveaxis(trace.chosen_plans[events["episode_index"], events["decision_index"], None], -1, 0)
        )
    plans = Plans.concatenate(chosen_plans, constant_acceleration(history, [0.0], horizon=task.horizon))
    ground_truth = simulator.true_futures(plans if model is None else chosen_plans, rows)
    prediction: Any = ground_truth.positions
    is_requested = history.wanted
    if model is not None:
        is_requested = mark_relevant_agents(model, history, plans, task).wanted
        is_requested = is_requested | (history.wanted & (agent_indices == events["agent_index"][:, None]))
        prediction = bind_simulator(model, simulator).predict(
            history.replace(wanted=is_requested), plans.poses(history)
        )
    shortfalls_m = compute_agent_shortfalls(history, plans, prediction, task)[0].max(axis=1)
    shortfalls_m[~is_requested] = -np.inf
    has_cause = (events["kind"] == _HARD_BRAKE) & (shortfalls_m.max(axis=1) > 0)
    causes = agent_indices[rows, shortfalls_m.argmax(axis=1)]
    events["agent_index"][has_cause] = causes[has_cause]
    events["other_speed"][has_cause] = simulator.state.agent_states["speed"][rows, causes][has_cause]
    exists = ground_truth.valid & (agent_indices == events["agent_index"][:, None])[..., None]
    task = replace(task, road_end_stations=np.full(len(rows), np.inf))
    checks = [("true_gap", ground_truth.plans, ground_truth.positions), ("believed_gap", plans, prediction)]
    for name, checked_plans, output in checks[: 1 if model is None else 2]:
        gaps_m = compute_min_gaps(history, checked_plans, output, task, exists)[..., 0].min(axis=0)
        events[name] = np.where(exists.any(axis=(1, 2)), gaps_m, np.nan)


def _list_later_decisions(events: RecordArray) -> tuple[IntArray, RecordArray]:
    """Return a copy of each at-fault crash in `events` for each later decision that precedes the crash.

    The first result has the index in `events` of each copy.
    """
    is_at_fault = events["kind"] == EVENT_NAMES.index("crash_at_fault")
    decision_indices = events["decision_index"][:, None] + np.arange(1, DECISIONS_BEFORE_EVENT + 1)
    is_before_crash = decision_indices * TICKS_PER_DECISION < events["elapsed_ticks"][:, None]
    event_indices, columns = np.nonzero(is_at_fault[:, None] & is_before_crash)
    copies = events[event_indices]
    copies["decision_index"] = decision_indices[event_indices, columns]
    return event_indices, copies


def _replay_and_explain(
    events: RecordArray, scenes: SceneBatch, trace: Trace, rollout_config: RolloutConfig, model: WorldModel | None
) -> RecordArray:
    """Return `events` after `_explain_events`, from one replay of `trace` on `scenes` with the other arguments.

    If the plan at its decision does not collide, an at-fault crash moves to the first later decision whose plan does.
    """
    event_indices, later_events = _list_later_decisions(events)
    queries = np.concatenate([events, later_events])
    cells = queries["episode_index"], queries["decision_index"]
    for indices, simulator in iterate_decision_states(scenes, rollout_config, trace, *cells):
        _explain_events(batch := queries[indices], simulator, trace, rollout_config, model)
        queries[indices] = batch
    events, later_events = np.split(queries, [len(events)])
    colliding_indices = np.flatnonzero((events["true_gap"][event_indices] > 0) & (later_events["true_gap"] <= 0))
    event_indices, first_indices = np.unique(event_indices[colliding_indices], return_index=True)
    events[event_indices] = later_events[colliding_indices[first_indices]]
    return events


def tabulate_events(
    scenes: SceneBatch, rollout_config: RolloutConfig, model: WorldModel | None, trace: Trace
) -> dict[str, NDArray[Any]]:
    """Return the columns of the table `events`, which docs/events.md defines.

    `trace` is the result of `run_closed_loop` for `scenes`, `rollout_config` and `model`. The model is queried again
    for each event, with the chosen plan and one at constant speed.
    """
    if model is not None:
        model = wrap_with_validation(model)
        rollout_config = rollout_config.support_models(model)
    events = _find_events(trace)
    episode_indices, first_tick = events["episode_index"], round(rollout_config.first_decision_time_s / SIM_DT_S)
    # An agent that appears after the usual decision is explained by the first decision that observes it, if any does.
    appearance_ticks = scenes.agent_params["first_tick"][episode_indices, events["agent_index"]] - first_tick
    events["decision_index"] = np.clip(
        -(-appearance_ticks // TICKS_PER_DECISION),
        events["decision_index"],
        np.maximum((events["elapsed_ticks"] - 1) // TICKS_PER_DECISION, events["decision_index"]),
    )
    events = _replay_and_explain(events, scenes, trace, rollout_config, model)
    cells = episode_indices, events["decision_index"]
    return {
        "scene": scenes.names[episode_indices],
        "time": np.round((first_tick + events["elapsed_ticks"]) * SIM_DT_S, 6),
        "event": np.array(EVENT_NAMES)[events["kind"]],
        "track": np.where(events["agent_index"] > 0, scenes.tracks[episode_indices, events["agent_index"]], ""),
        **{name: np.round(events[name], 3) for name in ("speed", "other_speed", "time_to_collision")},
        "decision_time": np.round((first_tick + events["decision_index"] * TICKS_PER_DECISION) * SIM_DT_S, 6),
        "acceleration": np.round(trace.acceleration[cells], 3),
        **{name: np.round(events[name], 3) for name in ("believed_gap", "true_gap")},
        "is_unnecessary": trace.is_unnecessary_brake[cells] & (events["kind"] == _HARD_BRAKE),
    }
