"""The study that runs a list of arms in closed loop: its jobs, its tables and its estimated cost."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from leaksim.experiments.decision_recording import DecisionRecorder, select_stored_decisions
from leaksim.experiments.sweep_arms import add_model_prefix, add_planner_suffix
from leaksim.experiments.trajectories import pack_trajectories
from leaksim.experiments.worst_episodes import is_user_arm
from leaksim.leakage.beta import compute_median_betas, select_readings
from leaksim.leakage.dose_probing import collect_readings_and_errors
from leaksim.models import WorldModel
from leaksim.planning import Planner
from leaksim.planning.sampling import is_builtin_planner
from leaksim.rollout import RolloutConfig, compute_episode_metrics, query_planner, run_closed_loop
from leaksim.rollout.comfort import compute_comfort_metrics
from leaksim.rollout.events import tabulate_events
from leaksim.runs.arms import Arm, add_arm_labels, are_arms_builtin, create_arm_jobs
from leaksim.runs.chunk_files import JobResult
from leaksim.runs.executor import Study
from leaksim.runs.protocol import create_run_info
from leaksim.runs.run_directory import Tables
from leaksim.runs.selection import ChunkLoader, LoadedChunk, SceneChunk, SceneSelection
from leaksim.runs.verification import list_user_code
from leaksim.sim import Simulator
from leaksim.stats.resampling import STATISTICS_VERSION, compute_ratio
from leaksim.stats.sweep_summary import compare_arms, interpolate_at_equal_speed, summarize_episodes

_BETA_COLUMNS = {"beta": ("lead", 1), "follower_beta": ("follower", 2)}
"""The relation and horizon in s of each β column of `episodes`."""
_BETA_COST_FACTOR = 1.3
"""The cost of an arm with its β measurement, relative to the closed loop alone."""


def _measure_open_loop(loaded_chunk: LoadedChunk, model: WorldModel | None) -> dict[str, Any]:
    """Return the columns of `episodes` that `model` has on the logged drives of `loaded_chunk`: its β and ADE."""
    if model is None:
        return dict.fromkeys((*_BETA_COLUMNS, "error"), np.nan) | {"n_error": 0}
    readings, (error_sums_m, forecast_counts) = collect_readings_and_errors(loaded_chunk, model)
    columns = {}
    for column, (relation, horizon_s) in _BETA_COLUMNS.items():
        median_betas = compute_median_betas(select_readings(readings, relation, horizon_s))
        columns[column] = median_betas["beta"].reindex(loaded_chunk.chunk.names).to_numpy() + 0.0
    return columns | {"error": compute_ratio(error_sums_m, forecast_counts), "n_error": forecast_counts.astype(int)}


@dataclass(frozen=True)
class _JobRunner:
    arms: list[Arm]
    loader: ChunkLoader
    planners: dict[str, Planner]
    has_diagnostics: bool

    def get_rollout_config(self, arm: Arm) -> RolloutConfig:
        return replace(self.loader.rollout_config, headway=arm.headway) if arm.model else self.loader.rollout_config

    def __call__(self, job: tuple[int, SceneChunk]) -> JobResult:
        arm_index, chunk = job
        arm, loaded_chunk = self.arms[arm_index], self.loader.load(chunk)
        scenes, rollout_config = loaded_chunk.scenes, self.get_rollout_config(arm)
        planner = self.planners.get(arm.planner_name)
        recorder = DecisionRecorder(planner) if planner and self.has_diagnostics and is_user_arm(arm.spec) else None
        trace = run_closed_loop(scenes, rollout_config, arm.model, planner, recorder.add_decision if recorder else None)
        metrics = compute_episode_metrics(trace) | compute_comfort_metrics(trace)
        metrics |= _measure_open_loop(loaded_chunk, arm.model)
        episodes = pd.DataFrame({"scene": scenes.names, **metrics, "arm_index": arm_index})
        job_result: JobResult = {"episodes": episodes, "moves": trace.executed_steps}
        if self.has_diagnostics:
            start_time_s = rollout_config.first_decision_time_s
            events = tabulate_events(scenes, rollout_config, arm.model, trace)
            job_result["events"] = pd.DataFrame({**events, "arm_index": arm_index})
            job_result["trajectories"] = pack_trajectories(trace, start_time_s)
            if recorder:
                cells = select_stored_decisions(episodes, events, trace, start_time_s)
                job_result |= recorder.build_records(scenes, rollout_config, arm.get_model(), trace, cells)
        return job_result


def _describe_arm(arm: Arm, has_several_planners: bool) -> dict[str, Any]:
    return {
        "arm": arm.name,
        **({"planner": arm.planner_name} if has_several_planners else {}),
        "k": math.nan if arm.spec.k is None else arm.spec.k,
        "headway": arm.headway,
        "model_seed": arm.model_seed,
    }


def _select_reference_arms(arms: list[Arm]) -> dict[str, str]:
    """Return the name of the zero dose that is the denominator of each arm's ratios, for the `arms` that have one.

    A dose's reference has the same model, planner and headway. A baseline has none if several zero doses match it.
    """
    reference_by_arm = {}
    for arm in arms:
        zero_dose_names = {
            other_arm.name
            for other_arm in arms
            if other_arm.spec.is_zero_dose
            and arm.dose_model in ("", other_arm.dose_model)
            and arm.planner_name in ("", other_arm.planner_name)
            and (arm.headway == other_arm.headway or math.isnan(arm.headway))
        }
        if len(zero_dose_names) == 1:
            reference_by_arm[arm.name] = zero_dose_names.pop()
    return reference_by_arm


def _list_compared_arms(arms: list[Arm]) -> list[tuple[str, str]]:
    """Pair the names of `arms` with those that differ only in having the first model, or else the first planner."""
    name_by_key = {(arm.dose_model, arm.planner_name, arm.spec.label, arm.headway): arm.name for arm in arms}
    first_model, first_planner = arms[0].dose_model, arms[0].planner_name
    return [
        (arm_name, reference_name)
        for (model, planner, label, headway_s), arm_name in name_by_key.items()
        for reference_name in (
            name_by_key.get((first_model, planner, label, headway_s)) if model else None,
            name_by_key.get((model, first_planner, label, headway_s)) if planner else None,
        )
        if reference_name not in (None, arm_name)
    ]


def _aggregate_results(arms: list[Arm], arm_labels: list[dict[str, Any]], job_tables: Tables) -> Tables:
    episodes = add_arm_labels(job_tables["episodes"], arm_labels)
    summary = summarize_episodes(episodes, _select_reference_arms(arms))
    if "planner" in episodes:
        summary.insert(1, "planner", summary["arm"].map({arm.name: arm.planner_name for arm in arms}))
    tables = {"episodes": episodes, "summary": summary}
    if "events" in job_tables:
        tables["events"] = add_arm_labels(job_tables["events"], arm_labels)
    if arm_pairs := _list_compared_arms(arms):
        tables["differences"] = compare_arms(episodes, arm_pairs)
    if episodes["headway"].nunique() > 1:
        model_by_arm = {
            arm.name: add_planner_suffix(add_model_prefix(arm.spec.label, arm.dose_model), arm.planner_name)
            for arm in arms
        }
        tables["equal_speed"] = interpolate_at_equal_speed(summary, model_by_arm)
    return tables


def build_closed_loop_study(
    arms: list[Arm],
    selection: SceneSelection,
    planners: dict[str, Planner],
    settings: dict[str, Any],
    notes: list[str],
    has_diagnostics: bool = True,
) -> Study:
    """Return the study that drives every scene of `selection` with each of `arms`.

    `planners` is keyed by `Arm.planner_name`. `settings` holds the remaining protocol entries, and `notes` any
    omissions. `has_diagnostics` adds the events, the trajectories and the predictions behind the worst events.
    """
    runner = _JobRunner(arms, ChunkLoader(selection.rollout_config), planners, has_diagnostics)
    if is_builtin := all(map(is_builtin_planner, planners.values())) and are_arms_builtin(arms):
        selection.use_builtin_chunk_size()

    def estimate_cost() -> dict[str, Any]:
        def query_planner_once(arm: Arm, simulator: Simulator) -> None:
            query_planner(simulator, arm.get_model(), planners[arm.planner_name], runner.get_rollout_config(arm))

        seconds_per_decision = [
            selection.measure_seconds_per_scene(partial(query_planner_once, arm)) for arm in arms if arm.model
        ]
        decision_count = selection.estimate_decision_count()
        return {
            "decisions": decision_count * len(seconds_per_decision),
            "seconds": _BETA_COST_FACTOR * decision_count * sum(seconds_per_decision),
        }

    arm_labels = [_describe_arm(arm, len(planners) > 1) for arm in arms]
    arm_entries = [
        label | ({"model": arm.dose_model} if arm.dose_model else {})
        for arm, label in zip(arms, arm_labels, strict=True)
    ]
    settings = selection.build_protocol_entries() | settings | {"statistics": STATISTICS_VERSION, "arms": arm_entries}
    return Study(
        info=create_run_info("sweep", settings, selection.source, [*selection.notes, *notes]),
        run_job=runner,
        jobs=create_arm_jobs(arms, selection.split_into_chunks()),
        aggregate_results=partial(_aggregate_results, arms, arm_labels),
        estimate_cost=estimate_cost,
        is_builtin=is_builtin,
        keep_chunks=True,
        user_code=list_user_code(selection, (arm.model for arm in arms), planners.values()),
    )
