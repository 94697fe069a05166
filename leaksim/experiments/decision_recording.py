"""The candidates and predictions that a sweep stores for the worst events in each chunk of episodes."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from leaksim.experiments.worst_episodes import WORST_EPISODE_COUNT, rank_events, sort_by_severity
from leaksim.models import WorldModel, bind_simulator, wrap_with_validation
from leaksim.planning import Decision, Planner, SamplingPlanner
from leaksim.plans import Plans
from leaksim.rollout import RolloutConfig, Trace
from leaksim.rollout.events import DECISIONS_BEFORE_EVENT
from leaksim.rollout.replay import iterate_decision_states
from leaksim.runs.stored_decisions import StoredDecision, format_decision_name
from leaksim.scenes import SceneBatch
from leaksim.units import DECISION_DT_S, IntArray, RecordArray

CONTEXT_DECISION_OFFSETS = range(-2, DECISIONS_BEFORE_EVENT + 1)
"""The decisions, relative to the one behind an event, that are stored for the few worst episodes of a chunk."""
_MAX_CONTEXT_EPISODES, _EPISODES_PER_CONTEXT_EPISODE = 3, 16
_MAX_STORED_CANDIDATES = 64
_MAX_CONTEXT_RECORD_BYTES = 250_000
"""A larger decision, as with many agents and modes, is stored only if it is the one behind an event."""


def _copy_candidates(decision: Decision) -> Decision:
    """Copy at most `_MAX_STORED_CANDIDATES` evenly spaced candidates of `decision`, including each chosen one."""
    plans, chosen, is_safe = decision.plans, np.array(decision.chosen), np.array(decision.safe, dtype=bool)
    scene_count, plan_count = is_safe.shape
    if plan_count <= _MAX_STORED_CANDIDATES:
        return Decision(Plans(plans.progress.copy(), plans.offset.copy()), chosen, is_safe)
    rows = np.arange(scene_count)
    plan_indices = np.tile(np.linspace(0, plan_count - 1, _MAX_STORED_CANDIDATES).round().astype(int), (scene_count, 1))
    nearest_columns = np.abs(plan_indices - chosen[:, None]).argmin(axis=1)
    plan_indices[rows, nearest_columns] = chosen
    cells = rows[:, None], plan_indices
    return Decision(Plans(plans.progress[cells], plans.offset[cells]), nearest_columns, is_safe[cells])


def select_stored_decisions(
    episodes: pd.DataFrame, events: Mapping[str, NDArray[Any]], trace: Trace, start_time_s: float
) -> IntArray:
    """Return the decisions to store, [3, C]: episode indices, decision indices and offsets from an event's decision.

    `episodes` and `events` are the tables of `trace`, whose first decision is at `start_time_s`.
    """
    context_count = min(len(episodes) // _EPISODES_PER_CONTEXT_EPISODE + 1, _MAX_CONTEXT_EPISODES)
    worst_scenes = sort_by_severity(episodes)["scene"].head(WORST_EPISODE_COUNT)
    event_indices = rank_events(events)[::-1]  # the worst event of each scene is inserted last
    time_by_scene = dict(zip(events["scene"][event_indices], events["decision_time"][event_indices], strict=True))
    cells = []
    for rank, (episode_index, scene) in enumerate(zip(worst_scenes.index, worst_scenes, strict=True)):
        if scene in time_by_scene:
            index = round((time_by_scene[scene] - start_time_s) / DECISION_DT_S)
            offsets = CONTEXT_DECISION_OFFSETS if rank < context_count else [0]
            decision_count = trace.is_active[episode_index].sum()
            cells += [
                (episode_index, index + offset, offset) for offset in offsets if 0 <= index + offset < decision_count
            ]
    return np.array(cells, np.int64).reshape(-1, 3).T


class DecisionRecorder:
    """Keeps the candidates of `planner` during one rollout, since they cannot be recomputed without its state."""

    def __init__(self, planner: Planner) -> None:
        # Its lazy search does not check every candidate, and the viewer can repeat its check.
        self._stores_verdicts = type(planner) is not SamplingPlanner
        self._decisions: list[Decision] = []

    def add_decision(self, decision: Decision) -> None:
        """Keep `decision`. Pass this method to `run_closed_loop` as `on_decision`."""
        self._decisions.append(_copy_candidates(decision))

    def _get_decision(self, trace: Trace, episode_index: int, decision_index: int) -> Decision:
        """Return the decision `decision_index` of the episode `episode_index` in `trace`, as a batch of one."""
        decision = self._decisions[decision_index]
        rows = trace.is_active[:episode_index, decision_index].sum(keepdims=True)
        return Decision(decision.plans.take(rows), decision.chosen[rows], decision.safe[rows])

    def build_records(
        self, scenes: SceneBatch, rollout_config: RolloutConfig, model: WorldModel, trace: Trace, cells: IntArray
    ) -> dict[str, RecordArray]:
        """Return the decisions at `cells`, a result of `select_stored_decisions`, by array name.

        `trace` is the result of `run_closed_loop` for `scenes`, `rollout_config` and `model`. The model is queried
        again, with the planner's history, seed and candidates.
        """
        episode_indices, decision_indices, offsets = cells
        model, records = wrap_with_validation(model), {}
        for indices, simulator in iterate_decision_states(
            scenes, rollout_config.support_models(model), trace, episode_indices, decision_indices
        ):
            decisions = [self._get_decision(trace, *cells[:2, index]) for index in indices]
            rows_by_shape = defaultdict(list)  # a planner may vary its number of candidates
            for row, decision in enumerate(decisions):
                rows_by_shape[decision.plans.progress.shape].append(row)
            for (_, plan_count, _), rows in rows_by_shape.items():
                arrays = [(decisions[row].plans.progress, decisions[row].plans.offset) for row in rows]
                history, plans = simulator.history(np.array(rows)), Plans(*np.concatenate(arrays, axis=1))
                prediction = bind_simulator(model, simulator).predict(history, plans.poses(history))
                for index, row in enumerate(rows):
                    stored = StoredDecision.from_batch(plans, prediction, index, list(range(plan_count)))
                    is_safe = decisions[row].safe[0] if self._stores_verdicts else None
                    record = replace(stored, chosen_index=decisions[row].chosen[0], is_safe=is_safe).to_record()
                    if offsets[indices[row]] == 0 or record.nbytes <= _MAX_CONTEXT_RECORD_BYTES:
                        records[format_decision_name(history.scenes[index], history.time[index])] = record
        return records
