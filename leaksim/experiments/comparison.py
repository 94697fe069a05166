"""The common base of `policy`, `decide` and `judged`: one measurement of several models on the same scenes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd

from leaksim.experiments.config import ComparisonConfig
from leaksim.models import References, WorldModel, bind_simulator
from leaksim.models.protocol import get_display_name, is_builtin_model
from leaksim.models.spec import ModelSpec
from leaksim.options import to_list
from leaksim.planning import Task
from leaksim.planning.relevance import mark_relevant_agents
from leaksim.plans import Plans, constant_acceleration
from leaksim.portable.prediction import ModelOutput
from leaksim.rollout import RolloutConfig
from leaksim.runs.arm_loading import create_unique_name, fingerprint_arms, load_arms
from leaksim.runs.arms import Arm, add_arm_labels, are_arms_builtin, build_arm, create_arm_jobs
from leaksim.runs.chunk_files import JobResult
from leaksim.runs.config import build_protocol_entries
from leaksim.runs.executor import Study
from leaksim.runs.model_checks import ModelPreparer
from leaksim.runs.protocol import create_run_info
from leaksim.runs.run_directory import Tables
from leaksim.runs.selection import ChunkLoader, SceneChunk, SceneSelection
from leaksim.runs.verification import list_user_code
from leaksim.sim import History, Simulator
from leaksim.stats.resampling import STATISTICS_VERSION

ORACLE, CONSTANT_VELOCITY = "oracle", "constant-velocity"
type MeasureFunction = Callable[[Simulator, RolloutConfig, WorldModel], pd.DataFrame]


def predict_relevant_agents(
    simulator: Simulator, model: WorldModel, history: History, plans: Plans, task: Task
) -> ModelOutput:
    """Return the prediction of `model` for `history` under `plans`.

    Only agents that could enter the ego's path under `task` are requested. `simulator` is for a privileged model.
    """
    marked_history = mark_relevant_agents(model, history, plans, task)
    return bind_simulator(model, simulator).predict(marked_history, plans.poses(history))


@dataclass(frozen=True, kw_only=True)
class ModelComparison:
    """The definition of one experiment.

    Attributes:
        name: the study's name.
        measure: returns the rows of one model on one chunk.
        aggregate_results: computes the run's tables from the rows of each split.
        selections: the scenes of each split. It must include `val`.
        ground_truth_split: a split on which only the oracle is measured, if any.
        baselines: built-in models that are added to the user's.
        settings: protocol entries that override the config's.
        plans_per_query: the plans in one model query, for the cost estimate.
        queries_per_decision: the fraction of decisions at which the model is queried, for the cost estimate.
    """

    name: str
    measure: MeasureFunction
    aggregate_results: Callable[[Tables], Tables]
    selections: dict[str, SceneSelection]
    ground_truth_split: str | None = None
    baselines: Sequence[str] = ()
    settings: dict[str, Any]
    plans_per_query: int
    queries_per_decision: float = 1.0


def _run_job(
    measure: MeasureFunction, loader: ChunkLoader, arms: list[Arm], job: tuple[int, tuple[str, SceneChunk]]
) -> JobResult:
    arm_index, (split, chunk) = job
    measurements = measure(loader.load(chunk).create_simulator(), loader.rollout_config, arms[arm_index].get_model())
    return {split: measurements.assign(arm_index=arm_index)}


def _aggregate_labelled_results(
    arms: list[Arm], aggregate_results: Callable[[Tables], Tables], tables_by_split: Tables
) -> Tables:
    labels = [{"model": arm.name, "repair": arm.spec.repair, "model_seed": arm.model_seed} for arm in arms]
    return aggregate_results({split: add_arm_labels(table, labels) for split, table in tables_by_split.items()})


def _load_arms_with_baselines(
    config: ComparisonConfig, references: References, preparer: ModelPreparer, baselines: Sequence[str]
) -> list[Arm]:
    """Return the arms of `config`, and those of `baselines` that it does not list, with networks from `references`.

    `preparer` checks each model. The tables identify a baseline by name, so any other model of that name is renamed.
    """
    arms = load_arms(config, references, preparer)
    used_names = {arm.name for arm in arms}
    for index, arm in enumerate(arms):
        is_builtin = is_builtin_model(arm.spec.model) and get_display_name(arm.spec.model) == arm.name
        if arm.name in baselines and not (is_builtin and arm.name in to_list(config.model)):
            arms[index] = replace(arm, name=create_unique_name(arm.name, 1, used_names))
    added_names = [name for name in baselines if all(arm.name != name for arm in arms)]
    return arms + [build_arm(ModelSpec(model=name), references) for name in added_names]


def build_comparison_study(config: ComparisonConfig, comparison: ModelComparison) -> Study:
    """Return the study that runs `comparison` on the models that `config` names."""
    selection = comparison.selections["val"]
    references = config.create_references(selection.source, config.horizon, config.progress)
    preparer = ModelPreparer(selection, config.draws)
    arms = _load_arms_with_baselines(config, references, preparer, comparison.baselines)
    for split_selection in comparison.selections.values():
        split_selection.support_models(*(arm.get_model() for arm in arms))
    if is_builtin := are_arms_builtin(arms):
        for split_selection in comparison.selections.values():
            split_selection.use_builtin_chunk_size()
    settings = (
        selection.build_protocol_entries()
        | build_protocol_entries(config)
        | comparison.settings
        | {"statistics": STATISTICS_VERSION, "models": fingerprint_arms(arms, selection)}
    )

    def is_measured(arm: Arm, split: str) -> bool:
        return split != comparison.ground_truth_split or arm.name == ORACLE

    def query_once(model: WorldModel, simulator: Simulator) -> None:
        history = simulator.history()
        task = selection.rollout_config.create_task(simulator, simulator.get_active_episode_indices())
        plans = constant_acceleration(history, [0.0] * comparison.plans_per_query, horizon=config.horizon)
        predict_relevant_agents(simulator, model, history, plans, task)

    def estimate_cost() -> dict[str, Any]:
        decision_counts = {split: scenes.estimate_decision_count() for split, scenes in comparison.selections.items()}
        query_count, duration_s = 0, 0.0
        for arm in arms:
            decision_count = sum(count for split, count in decision_counts.items() if is_measured(arm, split))
            frame_count = round(comparison.queries_per_decision * decision_count)
            query_count += frame_count * comparison.plans_per_query
            duration_s += frame_count * selection.measure_seconds_per_scene(partial(query_once, arm.get_model()))
        return {"queries": query_count, "seconds": duration_s}

    chunks = [(split, chunk) for split, scenes in comparison.selections.items() for chunk in scenes.split_into_chunks()]
    jobs = {
        key: (arm_index, (split, chunk))
        for key, (arm_index, (split, chunk)) in create_arm_jobs(arms, chunks).items()
        if is_measured(arms[arm_index], split)
    }
    return Study(
        info=create_run_info(comparison.name, settings, selection.source, [*selection.notes, *preparer.notes]),
        run_job=partial(_run_job, comparison.measure, ChunkLoader(selection.rollout_config), arms),
        jobs=jobs,
        aggregate_results=partial(_aggregate_labelled_results, arms, comparison.aggregate_results),
        estimate_cost=estimate_cost,
        is_builtin=is_builtin,
        user_code=list_user_code(selection, (arm.model for arm in arms)),
    )
