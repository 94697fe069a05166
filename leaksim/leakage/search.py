"""The search for each scene's worst plan: an evolution strategy that starts from the scene's worst frame."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, fields

import numpy as np

from leaksim.errors import InputError
from leaksim.leakage.crashes import PlanAnalysis
from leaksim.leakage.effects import AgentMasks, compute_agent_masks, query_plans
from leaksim.leakage.random_plans import FAMILY_COUNT, mutate_plan_parameters, sample_plan_parameters
from leaksim.models import WorldModel
from leaksim.plans import Plans, add_acceleration
from leaksim.plans.two_phase import build_two_phase_plans
from leaksim.rollout import RolloutConfig
from leaksim.sim import Simulator
from leaksim.units import FloatArray, IntArray

HIDDEN_CRASH, FALSE_MOTION = "hidden crash", "false motion"
OBJECTIVES: dict[str, Callable[[PlanAnalysis], FloatArray]] = {
    HIDDEN_CRASH: lambda analysis: analysis.hidden_crash_margins_m,
    FALSE_MOTION: lambda analysis: analysis.errors.severe_false_motion - 1.0,
}
"""Each gives a score [B, P] that is positive for a counterexample."""
CONFIRMATION_COUNT = 4
"""The number of queries that must reproduce a counterexample. Each shifts both plans by a few mm to resample noise."""
MAX_SEARCH_BUDGET = 100_000
_CONFIRMATION_ACCELERATIONS_MPS2 = 5e-4 * np.arange(1, CONFIRMATION_COUNT + 1)
_QUERIES_PER_GENERATION, _CONFIRMATION_QUERY_COUNT = 1 + FAMILY_COUNT, 2 * CONFIRMATION_COUNT


def count_search_queries(generation_count: int) -> int:
    """Return the model queries per scene of a search with `generation_count` generations for each objective."""
    return generation_count and len(OBJECTIVES) * (
        generation_count * _QUERIES_PER_GENERATION + _CONFIRMATION_QUERY_COUNT
    )


def count_generations(budget: int) -> int:
    """Return the maximum number of generations that `budget` queries per scene allow, or raise `InputError`."""
    if budget and not count_search_queries(1) <= budget <= MAX_SEARCH_BUDGET:
        raise InputError(
            f"--search-budget must be 0, or from {count_search_queries(1)} to {MAX_SEARCH_BUDGET:,}, not {budget}"
        )
    return max((budget // len(OBJECTIVES) - _CONFIRMATION_QUERY_COUNT) // _QUERIES_PER_GENERATION, 0)


@dataclass(frozen=True)
class SearchResult:
    """The worst plan for one objective in each of B scenes.

    Attributes:
        objective: a key of `OBJECTIVES`.
        episode_indices: [B] the index of each scene.
        parameters: [B, 4] the plan's two-phase parameters.
        scores: [B] its lowest score over the confirmations. A positive one is a confirmed counterexample.
        analysis: the confirmation queries: copies of the logged plan, and then as many of the worst plan.
    """

    objective: str
    episode_indices: IntArray
    parameters: FloatArray
    scores: FloatArray
    analysis: PlanAnalysis


class _StartingPoints:
    """For each scene, the frame and the plan with the highest score so far."""

    def __init__(self, simulator: Simulator) -> None:
        self.simulator = copy(simulator)
        self.simulator.state = simulator.state.copy()
        self.scores = np.full(len(simulator.scenes), -np.inf)
        self.parameters = np.zeros((len(simulator.scenes), 4))

    def record_improvements(self, simulator: Simulator, scores: FloatArray, parameters: FloatArray) -> None:
        is_better = scores > self.scores[episode_indices := simulator.get_active_episode_indices()]
        episode_indices = episode_indices[is_better]
        self.scores[episode_indices], self.parameters[episode_indices] = scores[is_better], parameters[is_better]
        for state_field in fields(simulator.state):
            getattr(self.simulator.state, state_field.name)[episode_indices] = getattr(
                simulator.state, state_field.name
            )[episode_indices]


class WorstPlanSearch:
    """Searches the scenes of `simulator`, which must be at their first decision.

    Args:
        simulator: the scenes. It is copied.
        rollout_config: the source of the planner's task.
        has_true_reactions: whether the ground truth includes the agents' reactions to the ego.
        generation_count: the number of generations for each objective. With 0 there is no search.
        is_simulated: whether the scenes come from a scenario, so that the true effect on a pedestrian is known.
    """

    def __init__(
        self,
        simulator: Simulator,
        rollout_config: RolloutConfig,
        has_true_reactions: bool,
        generation_count: int,
        is_simulated: bool = False,
    ) -> None:
        self.has_true_reactions, self.is_simulated = has_true_reactions, is_simulated
        self._rollout_config, self._generation_count = rollout_config, generation_count
        self._starting_points = {objective: _StartingPoints(simulator) for objective in OBJECTIVES if generation_count}

    def observe_frame(
        self, simulator: Simulator, analysis: PlanAnalysis, parameters: FloatArray, plan_slice: slice
    ) -> None:
        """Record the current frame as a scene's starting point if its score is the highest so far.

        Args:
            simulator: the scenes, at the current frame.
            analysis: the analysis of that frame's plans.
            parameters: [B, P, 4] the two-phase parameters of the plans in `plan_slice`.
            plan_slice: the plans of `analysis` that may initialize the search.
        """
        for objective, starting_points in self._starting_points.items():
            scores = OBJECTIVES[objective](analysis)
            best_plan_indices = scores[:, plan_slice].argmax(axis=1)
            starting_points.record_improvements(
                simulator, scores.max(axis=1), parameters[np.arange(len(scores)), best_plan_indices]
            )

    def find_worst_plans(self, model: WorldModel) -> Iterator[SearchResult]:
        """Yield the result for each objective, for `model`."""
        for objective, starting_points in self._starting_points.items():
            yield self._maximize_objective(model, objective, starting_points)

    def _maximize_objective(self, model: WorldModel, objective: str, starting_points: _StartingPoints) -> SearchResult:
        simulator, episode_indices = starting_points.simulator, starting_points.simulator.get_active_episode_indices()
        history, logged_plan = simulator.history(), simulator.true_futures().plans
        task = self._rollout_config.create_task(simulator, episode_indices)
        masks: AgentMasks | None = None

        def analyze_plans(plans: Plans, baseline_indices: IntArray) -> PlanAnalysis:
            nonlocal masks
            query = query_plans(model, simulator, history, plans, baseline_indices)
            new_masks = compute_agent_masks(query, self.has_true_reactions, self.is_simulated)
            masks = new_masks if masks is None else masks.merge(new_masks)
            return PlanAnalysis(query, masks, task)

        parents, parent_scores = starting_points.parameters[episode_indices], np.full(len(episode_indices), -np.inf)
        for generation in range(self._generation_count):
            if generation == 0:  # every family, which also shows which agents can react
                candidates = sample_plan_parameters(history, task, stream=1)
                candidates[:, 1] = parents
            else:
                candidates = mutate_plan_parameters(history, task, parents, generation)
            plans = Plans.concatenate(logged_plan, build_two_phase_plans(history, candidates, task.horizon))
            scores = OBJECTIVES[objective](analyze_plans(plans, np.zeros(_QUERIES_PER_GENERATION, np.int64)))[:, 1:]
            is_better = scores.max(axis=1) > parent_scores
            parents[is_better] = candidates[np.arange(len(episode_indices)), scores.argmax(axis=1)][is_better]
            parent_scores = np.maximum(parent_scores, scores.max(axis=1))

        worst_plan = build_two_phase_plans(history, parents[:, None], task.horizon)
        plan_copies = (add_acceleration(plan, _CONFIRMATION_ACCELERATIONS_MPS2) for plan in (logged_plan, worst_plan))
        analysis = analyze_plans(Plans.concatenate(*plan_copies), np.tile(np.arange(CONFIRMATION_COUNT), 2))
        confirmed_scores = OBJECTIVES[objective](analysis)[:, CONFIRMATION_COUNT:].min(axis=1)
        return SearchResult(objective, episode_indices, parents, confirmed_scores, analysis)
