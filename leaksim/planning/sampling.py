"""The paper's planner: sample candidates, predict the agents under each, and select the best safe candidate."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from leaksim.errors import InputError, PluginError, create_unknown_name_error
from leaksim.models import WorldModel
from leaksim.models.plugins import Plugin, is_plugin_spec
from leaksim.models.protocol import has_builtin_class, is_costly_model, prepare_queries
from leaksim.planning.protocol import Decision, Planner, Task
from leaksim.planning.relevance import mark_relevant_agents
from leaksim.planning.safety import PlanSafety, check_plan_safety
from leaksim.planning.samplers import LatticeSampler, RandomSampler
from leaksim.plans import Plans
from leaksim.portable.arguments import convert_arguments
from leaksim.sim import History
from leaksim.units import FloatArray, IntArray

SPEED_GAIN_PER_S = 0.5
"""The target acceleration is this gain × (desired speed − speed)."""
MAX_TARGET_ACCELERATION = 2.0
"""The comfort limit on the magnitude of the target acceleration, in m/s²."""
OFFSET_COST_WEIGHT = 0.3
"""The deviation from the target acceleration, in m/s², that costs as much as a final offset of 1 m."""
_MAX_POSITIONS_PER_BATCH = 1_000_000
"""The approximate maximum number of predicted positions in one batch of scenes, which bounds memory use."""
_MIN_LAZY_TRAJECTORY_COUNT = 25_000
"""With fewer trajectories of a cheap model in one decision, the rounds of a lazy search cost more than they save."""


def judge(model: WorldModel, history: History, plans: Plans, task: Task) -> PlanSafety:
    """Check the safety of `plans` [B, P, T] for `task`, against the prediction of `model` from `history`.

    Returns:
        An object with the masks `front_safe` and `passes`, and the shortfalls `front` and `rear` in m, each [B, P].
        A shortfall of zero or less is safe.
    """
    scene_count, plan_count, horizon = plans.progress.shape
    scenes_per_batch = max(_MAX_POSITIONS_PER_BATCH // (plan_count * history.valid.shape[1] * horizon), 1)
    if scene_count > scenes_per_batch:
        batch_slices = [slice(start, start + scenes_per_batch) for start in range(0, scene_count, scenes_per_batch)]
        batch_safeties = [
            judge(model, history.take(batch_slice), plans.take(batch_slice), task.take(batch_slice))
            for batch_slice in batch_slices
        ]
        return PlanSafety(
            front=np.concatenate([safety.front for safety in batch_safeties]),
            rear=np.concatenate([safety.rear for safety in batch_safeties]),
        )
    prediction = model.predict(mark_relevant_agents(model, history, plans, task), plans.poses(history))
    return check_plan_safety(history, plans, prediction, task)


def ranking(history: History, plans: Plans, safety: PlanSafety, task: Task) -> IntArray:
    """Return the indices [B, P] of each scene's plans, best first.

    Passing plans come first, by a cost on the deviation from the target acceleration and on the final offset, with
    ties broken by the lower acceleration. Front-safe plans follow by rear shortfall, then the rest by front shortfall.

    Args:
        history: the current state of B scenes.
        plans: [B, P, T] the candidates.
        safety: the result of `judge` for them.
        task: the source of the desired speed.
    """
    acceleration: FloatArray = plans.compute_motion(history)[0][..., 0]
    speed_error = task.desired_speed - history.speed
    target_acceleration = np.clip(SPEED_GAIN_PER_S * speed_error, -MAX_TARGET_ACCELERATION, MAX_TARGET_ACCELERATION)
    cost = np.abs(acceleration - target_acceleration[:, None]) + OFFSET_COST_WEIGHT * np.abs(plans.offset[..., -1])
    sort_keys = np.array([acceleration, cost, np.maximum(safety.rear, 0), np.maximum(safety.front, 0)])
    return np.lexsort((*np.round(sort_keys, 6), ~safety.passes), axis=-1)  # rounding error must not break a tie


@dataclass(frozen=True)
class SamplingPlanner:
    """Selects the candidate that is first in `ranking`. `sampler` is a function `(history, task) -> Plans`."""

    sampler: Callable[[History, Task], Plans] = LatticeSampler()  # noqa: RUF009  the default is immutable
    name: str = "sampling"
    is_builtin = True

    def plan(self, model: WorldModel, history: History, task: Task) -> Decision:
        return self._select_plan(model, history, self.sampler(history, task), task)

    def _select_plan(self, model: WorldModel, history: History, plans: Plans, task: Task) -> Decision:
        safety = judge(model, history, plans, task)
        return Decision(plans, ranking(history, plans, safety, task)[:, 0], safety.passes)


class LazySamplingPlanner(SamplingPlanner):
    """Selects the plan that `SamplingPlanner` does, but checks candidates in order of preference until one passes.

    Each round doubles the number of checked candidates, in all undecided scenes at once. `Decision.safe` is false
    for a candidate that it has not checked. The two agree only if a prediction does not depend on its batch.
    """

    def _select_plan(self, model: WorldModel, history: History, plans: Plans, task: Task) -> Decision:
        scene_count, plan_count, horizon = plans.progress.shape
        if plan_count * history.wanted.size < _MIN_LAZY_TRAJECTORY_COUNT and not is_costly_model(model):
            return super()._select_plan(model, history, plans, task)
        preference = ranking(history, plans, PlanSafety(*np.zeros((2, scene_count, plan_count))), task)
        query = prepare_queries(model, mark_relevant_agents(model, history, plans, task), horizon)
        safety = PlanSafety(*np.full((2, scene_count, plan_count), np.inf))
        rows, checked_count = np.arange(scene_count), 0
        while len(rows) and checked_count < plan_count:
            max_count = _MAX_POSITIONS_PER_BATCH // (len(rows) * history.valid.shape[1] * horizon)
            stop = checked_count + max(min(checked_count, max_count), 1)
            cells, scenes = (rows[:, None], preference[rows, checked_count:stop]), history.take(rows)
            candidates = Plans(plans.progress[cells], plans.offset[cells])
            result = check_plan_safety(scenes, candidates, query(rows, candidates.poses(scenes)), task.take(rows))
            safety.front[cells], safety.rear[cells] = result.front, result.rear
            rows, checked_count = rows[~result.passes.any(axis=1)], stop
        return Decision(plans, ranking(history, plans, safety, task)[:, 0], safety.passes)


def enable_lazy_search(planner: Planner) -> Planner:
    """Return the lazy form of `planner` if it is a plain `SamplingPlanner`, for a caller that needs only its choice."""
    return LazySamplingPlanner(planner.sampler, planner.name) if type(planner) is SamplingPlanner else planner


def is_builtin_planner(planner: Planner) -> bool:
    """Return whether `planner` runs none of a user's code."""
    has_builtin_sampler = isinstance(planner, SamplingPlanner) and type(planner.sampler) in (
        LatticeSampler,
        RandomSampler,
    )
    return has_builtin_sampler and has_builtin_class(planner)


PlannerLike = Planner | str
SAMPLER_FACTORIES: dict[str, Callable[..., LatticeSampler | RandomSampler]] = {
    "sampling": LatticeSampler,
    "lattice": partial(LatticeSampler, offsets=None),
    "random": RandomSampler,
}


def load_planner(planner: PlannerLike = "sampling", arguments: dict[str, Any] | None = None) -> Planner:
    """Load a planner.

    Args:
        planner: `sampling`, `lattice`, `random`, a plug-in spec or a planner object.
        arguments: keywords for the sampler, or for the plug-in's class or factory.
    """
    if not isinstance(planner, str):
        if isinstance(planner, type) or not callable(getattr(planner, "plan", None)):
            raise PluginError("planner must be an object with a method plan(model, history, task)")
        return planner
    if is_plugin_spec(planner):
        return Plugin(planner, "plan", arguments)
    if planner not in SAMPLER_FACTORIES:
        raise create_unknown_name_error("planner", planner, [*SAMPLER_FACTORIES, "path/file.py:Name"])
    try:
        factory = SAMPLER_FACTORIES[planner]
        return SamplingPlanner(factory(**convert_arguments(arguments or {}, factory)), planner)
    except TypeError as error:
        raise InputError(f"planner {planner} does not accept the arguments {arguments}: {error}") from error
