"""The tables of confirmed counterexamples, and the boxes from which their figures are drawn."""

import numpy as np
import pandas as pd

from leaksim.leakage.search import CONFIRMATION_COUNT, HIDDEN_CRASH, SearchResult
from leaksim.plans.two_phase import TWO_PHASE_PARAMETERS
from leaksim.sim import GroundTruthRollout, History
from leaksim.sim.agent_roles import get_measured_mask
from leaksim.units import DECISION_DT_S, FloatArray, IntArray

WORST_PLAN_INDEX = CONFIRMATION_COUNT
_BOX_COLUMNS = ["plan", "what", "role", "x", "y", "heading", "length", "width"]


def tabulate_boxes(
    history: History,
    futures: tuple[FloatArray, FloatArray, GroundTruthRollout],
    indices: tuple[int, int, int, int],
    role: str,
) -> pd.DataFrame:
    """Return the true and predicted boxes of one scene and step, under plan 0 and under a counterfactual plan.

    Args:
        history: the current state of B scenes.
        futures: the plans' poses [B, P, T, 3], the predicted positions [B, P, N, T, 2] and the ground truth.
        indices: those of the scene, the counterfactual plan, the marked agent's slot and the step.
        role: the label of that agent.
    """
    (poses, predicted, truth), (scene_index, counterfactual_index, marked_slot, step) = futures, indices
    is_shown = get_measured_mask(history)[scene_index] & truth.valid[scene_index, :, step]
    is_shown[marked_slot] = True
    box_records = []
    for plan_name, plan_index in (("logged", 0), ("counterfactual", counterfactual_index)):
        box_records.append(
            (plan_name, "ego", "", *poses[scene_index, plan_index, step], *history.ego_size[scene_index])
        )
        for slot in np.flatnonzero(is_shown):
            true_pose, size = truth.poses[scene_index, plan_index, slot, step], history.size[scene_index, slot]
            label = role if slot == marked_slot else ""
            box_records.append((plan_name, "true", label, *true_pose, *size))
            box_records.append(
                (plan_name, "imagined", label, *predicted[scene_index, plan_index, slot, step], true_pose[2], *size)
            )
    return pd.DataFrame(box_records, columns=_BOX_COLUMNS).assign(
        scene=history.scenes[scene_index], time=history.time[scene_index], ahead=(step + 1) * DECISION_DT_S
    )


def locate_faults(search_result: SearchResult) -> tuple[IntArray, IntArray]:
    """Return the slot [B] and the step [B] of the crash or the largest false motion in `search_result`."""
    analysis = search_result.analysis
    if search_result.objective != HIDDEN_CRASH:
        return analysis.errors.worst_slot[:, WORST_PLAN_INDEX], analysis.errors.worst_step[:, WORST_PLAN_INDEX]
    query = analysis.query
    offsets = query.truth.positions[:, WORST_PLAN_INDEX] - query.poses[:, WORST_PLAN_INDEX, None, :, :2]
    is_candidate = analysis.masks.is_evaluated[..., None] & query.truth.valid
    distances_m = np.where(is_candidate, np.linalg.norm(offsets, axis=-1), np.inf)
    return np.divmod(distances_m.reshape(len(distances_m), -1).argmin(axis=1), distances_m.shape[2])


def tabulate_counterexamples(search_result: SearchResult) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Return a row for each confirmed counterexample in `search_result`, and the boxes of the worst, if any."""
    query, (slots, steps) = search_result.analysis.query, locate_faults(search_result)
    history, scene_indices = query.history, np.arange(len(slots))

    def compute_effects(positions: FloatArray) -> FloatArray:
        return positions[scene_indices, WORST_PLAN_INDEX, slots, steps] - positions[scene_indices, 0, slots, steps]

    effect_errors = compute_effects(query.predicted) - compute_effects(query.truth.positions)
    table = pd.DataFrame(
        {
            "objective": search_result.objective,
            "scene": history.scenes,
            "time": history.time,
            **dict(zip(TWO_PHASE_PARAMETERS, search_result.parameters.T, strict=True)),
            "track": history.tracks[scene_indices, slots],
            "ahead": (steps + 1) * DECISION_DT_S,
            "effect_error": np.linalg.norm(effect_errors, axis=-1),
            "score": search_result.scores,
        }
    )[search_result.scores > 0]
    if table.empty:
        return table, None
    worst_scene_index = int(search_result.scores.argmax())
    futures, indices = (
        (query.poses, query.predicted, query.truth),
        (worst_scene_index, WORST_PLAN_INDEX, slots[worst_scene_index], steps[worst_scene_index]),
    )
    return table, tabulate_boxes(history, futures, indices, "target").assign(objective=search_result.objective)
