"""The estimated duration of `reproduce`, for a dry run."""

import time
from collections.abc import Sequence

from leaksim.models import References
from leaksim.planning import SamplingPlanner
from leaksim.reproduction.dataset_registry import PAPER_SCENARIO, PAPER_TRANSFORMER, DatasetRegistry
from leaksim.reproduction.jobs import Job
from leaksim.rollout import query_planner
lazy from leaksim.models.reference.training import DEFAULT_TRAINING_STEPS

_RELATIVE_COST_PER_MLP = 0.6
"""The mean time for one MLP and seed in one job, as a fraction of the time to train a network."""
_RELATIVE_COST_PER_TRANSFORMER = 0.4
"""The same for a transformer, as a fraction of the time to query the causal one for all candidates at each decision."""
_TIMED_TRAINING_DIVISOR = 20
"""A cost estimate times a training run that is shorter than the default by this factor."""


def _estimate_training_seconds(registry: DatasetRegistry) -> float:
    """Estimate the time in s to train one MLP with the sizes in `registry`, from a short training run."""
    timed_steps = DEFAULT_TRAINING_STEPS // _TIMED_TRAINING_DIVISOR
    references = References(registry.get_source(PAPER_SCENARIO), progress=False, episodes=20, steps=timed_steps)
    references.fit("causal")  # warm-up, which imports and compiles
    start_time_s = time.perf_counter()
    references.fit("causal")
    return (time.perf_counter() - start_time_s) * (registry.steps or DEFAULT_TRAINING_STEPS) / timed_steps


def _estimate_planning_seconds(registry: DatasetRegistry, seed: int) -> float:
    """Estimate the time in s to plan exhaustively in the scenes of `registry` with the causal transformer of `seed`."""
    selection = registry.select_evaluation_scenes(PAPER_TRANSFORMER)
    model = registry.get_network(PAPER_TRANSFORMER, "causal", seed)
    return selection.estimate_decision_count() * selection.measure_seconds_per_scene(
        lambda simulator: query_planner(simulator, model, SamplingPlanner(), selection.rollout_config)
    )


def _count_models(jobs: Sequence[Job]) -> int:
    return sum(len(job.models) * max(len(job.seeds), 1) for job in jobs)


def estimate_reproduction_cost(registry: DatasetRegistry, jobs: Sequence[Job]) -> dict[str, float]:
    """Estimate the cost of `jobs` on one worker, with an empty cache and the sizes in `registry`."""
    mlp_jobs = [job for job in jobs if job.dataset != PAPER_TRANSFORMER]
    duration_s = _count_models(mlp_jobs) * _estimate_training_seconds(registry) * _RELATIVE_COST_PER_MLP
    if transformer_jobs := [job for job in jobs if job.dataset == PAPER_TRANSFORMER]:
        planning_s = _estimate_planning_seconds(registry, transformer_jobs[0].seeds[0])
        duration_s += _count_models(transformer_jobs) * planning_s * _RELATIVE_COST_PER_TRANSFORMER
    return {"jobs": len(jobs), "seconds": duration_s}
