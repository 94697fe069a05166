"""The leak test as a study: its scenes, arms, protocol and cost."""

from collections import Counter
from functools import partial
from typing import Any

from leaksim.errors import InputError
from leaksim.leakage.aggregation import aggregate_leak_results
from leaksim.leakage.config import LeakConfig
from leaksim.leakage.effect_counts import EFFECT_PLANS_PER_FRAME
from leaksim.leakage.jobs import LeakJobRunner, can_run_closed_loop
from leaksim.leakage.probing import PLANS_PER_FRAME, query_model
from leaksim.leakage.search import count_generations, count_search_queries
from leaksim.models import WorldModel
from leaksim.models.sampling import get_draw_count
from leaksim.plans import ACCELERATIONS
from leaksim.runs.arm_loading import ModelCache, fingerprint_arms, load_arms
from leaksim.runs.arms import Arm, are_arms_builtin, create_arm_jobs
from leaksim.runs.config import build_protocol_entries
from leaksim.runs.executor import Study
from leaksim.runs.model_checks import ModelPreparer
from leaksim.runs.multi_scenario import join_studies
from leaksim.runs.protocol import create_run_info
from leaksim.runs.selection import ChunkLoader, SceneSelection, select_scenes
from leaksim.runs.verification import list_user_code
from leaksim.scenes import Source
from leaksim.sim import Simulator
from leaksim.stats.resampling import STATISTICS_VERSION
from leaksim.units import DECISION_DT_S

PLOTTED_READING_COUNT = 3000
"""The approximate number of the lead's readings that a run keeps for each arm, sampled for its figure."""


def _query_first_frame(model: WorldModel, simulator: Simulator) -> None:
    query_model(model, simulator.history(), simulator.true_futures(), simulator)


def _estimate_cost(selection: SceneSelection, arms: list[Arm], config: LeakConfig) -> dict[str, Any]:
    """Estimate the number of scene-plan queries of `arms` on `selection` under `config`, and their duration.

    The closed-loop term is an upper bound: it assumes no crash and a query for every candidate plan.
    """
    cost: dict[str, Any] = Counter()
    decision_count = selection.estimate_decision_count()
    frame_count = round(decision_count * DECISION_DT_S / config.get_frame_interval())
    open_loop_count = frame_count * (PLANS_PER_FRAME + EFFECT_PLANS_PER_FRAME)
    search_count = len(selection.names) * count_search_queries(count_generations(config.search_budget))
    for model in (arm.get_model() for arm in arms):
        has_closed_loop = config.closed_loop and can_run_closed_loop(model)
        query_count = open_loop_count + search_count + has_closed_loop * decision_count * len(ACCELERATIONS)
        frame_duration_s = selection.measure_seconds_per_scene(partial(_query_first_frame, model))
        cost["queries"] += query_count * get_draw_count(model)
        cost["seconds"] += query_count * frame_duration_s / PLANS_PER_FRAME
    return dict(cost)


def _build_source_study(
    source: Source, config: LeakConfig, model_cache: ModelCache, plotted_count: int, is_beta_only: bool
) -> Study:
    """Return the leak test of one `source`, on which the reference networks of `config` are trained.

    `model_cache` is as for `load_arms`, and `is_beta_only` as for `build_leak_study`. The run keeps about
    `plotted_count` of the lead's readings for each arm.
    """
    interval_s, generation_count = config.get_frame_interval(), count_generations(config.search_budget)
    selection = select_scenes(source, config)
    preparer = ModelPreparer(selection, config.draws, allow_noise=True)
    arms = load_arms(config, config.create_references(source, config.horizon, config.progress), preparer, model_cache)
    if is_builtin := are_arms_builtin(arms):
        selection.use_builtin_chunk_size()
    chunks = selection.split_into_chunks()
    settings = (
        selection.build_protocol_entries()
        | {"models": fingerprint_arms(arms, selection)}
        | build_protocol_entries(config)
        | {"every": interval_s, "statistics": STATISTICS_VERSION}
    )
    return Study(
        info=create_run_info("leak", settings, source, [*selection.notes, *preparer.notes]),
        run_job=LeakJobRunner(
            scenario=source.name,
            arms=arms,
            loader=ChunkLoader(selection.rollout_config),
            interval_s=interval_s,
            plotted_count=max(plotted_count // len(chunks), 1),
            generation_count=generation_count,
            has_closed_loop=config.closed_loop,
            is_beta_only=is_beta_only,
        ),
        jobs=create_arm_jobs(arms, list(enumerate(chunks))),
        aggregate_results=aggregate_leak_results,
        estimate_cost=partial(_estimate_cost, selection, arms, config),
        is_builtin=is_builtin,
        keep_chunks=not is_beta_only,
        user_code=list_user_code(selection, (arm.model for arm in arms)),
    )


def build_leak_study(config: LeakConfig, is_beta_only: bool = False) -> Study:
    """Load the scenes and models that `config` names, and return their leak test.

    With `is_beta_only`, the other checks and their model queries are skipped.
    """
    if config.horizon < 2:
        raise InputError(f"the leak test reads β at 1 s, so --horizon must be at least 2 steps, not {config.horizon}")
    source_by_name = config.open_sources()
    model_cache: ModelCache = {}
    plotted_count = PLOTTED_READING_COUNT // len(source_by_name)
    study_by_scenario = {
        name: _build_source_study(source, config, model_cache, plotted_count, is_beta_only)
        for name, source in source_by_name.items()
    }
    return join_studies(study_by_scenario, is_pooled=True)
