"""Execution of one job of `reproduce`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from leaksim.errors import InputError, PluginError
from leaksim.experiments.closed_loop_study import build_closed_loop_study
from leaksim.experiments.config import DEFAULT_POLICY_STEPS, DecisionConfig, PolicyConfig, SafetyClassificationConfig
from leaksim.experiments.decisions import build_decision_study
from leaksim.experiments.policies import build_policy_study
from leaksim.experiments.safety_classification import build_classification_study
from leaksim.leakage.beta import compute_median_betas
from leaksim.leakage.config import LeakConfig
from leaksim.leakage.dose_probing import collect_probe_readings
from leaksim.leakage.study import build_leak_study
from leaksim.planning import SamplingPlanner
from leaksim.reproduction.corridor_near_misses import CORRIDOR_METRIC, count_corridor_near_misses
from leaksim.reproduction.dataset_registry import DatasetRegistry
from leaksim.reproduction.jobs import PROBE_FAMILIES, Job, JobKind
from leaksim.runs.arms import Arm
from leaksim.runs.chunk_files import JobResult
from leaksim.runs.config import ExecutionConfig
from leaksim.runs.executor import Study, execute_study
from leaksim.runs.run_directory import Run, Tables
from leaksim.runs.selection import ChunkLoader, LoadedChunk, SceneChunk


def _get_common_arguments(registry: DatasetRegistry, job: Job, arms: list[Arm]) -> dict[str, Any]:
    """Return the config arguments of every study: `arms`, and the scenes in `registry` for the dataset of `job`."""
    return {
        "model": [arm.name if arm.model_seed is None else arm for arm in arms],
        "scenario": registry.get_source(job.dataset),
        "episodes": registry.episodes,
        "progress": False,
    }


def _execute_in_process(study: Study) -> Run:
    return execute_study(study, ExecutionConfig(workers=1, progress=False))


def _run_leak_job(registry: DatasetRegistry, job: Job, arms: list[Arm]) -> Tables:
    config = LeakConfig(**_get_common_arguments(registry, job, arms))
    run = _execute_in_process(build_leak_study(config, is_beta_only=True))
    # The leak test's `model` column includes the seed. It is replaced by the columns `model` and `model_seed`.
    model_labels = pd.DataFrame(
        [(arm.name, arm.model_seed) for arm in arms], index=run.summary["model"], columns=["model", "model_seed"]
    )
    tables = {}
    for table_name in ("scene_betas", "scene_sums"):
        table = run.get_table(table_name)
        tables[table_name] = table.drop(columns="model").join(model_labels.loc[table["model"]].reset_index(drop=True))
    return tables | {"coupling": run.coupling}


def _run_probe_families_job(registry: DatasetRegistry, job: Job, arms: list[Arm]) -> Tables:
    selection, tables = registry.select_evaluation_scenes(job.dataset), []
    for chunk in selection.split_into_chunks():
        loaded_chunk = LoadedChunk(chunk, selection.rollout_config)
        for arm in arms:
            for family, interval in PROBE_FAMILIES.items():
                readings = collect_probe_readings(loaded_chunk, arm.get_model(), interval)
                scene_betas = compute_median_betas(readings, ["relation", "horizon"]).reset_index()
                tables.append(scene_betas.assign(family=family, model=arm.name, model_seed=arm.model_seed))
    return {"family_betas": pd.concat(tables, ignore_index=True)}


def _run_with_corridor_metric(study: Study, loader: ChunkLoader, arm_job: tuple[int, SceneChunk]) -> JobResult:
    """Run `arm_job` of the closed-loop `study`, and add `CORRIDOR_METRIC` from a replay on the scenes of `loader`."""
    job_result, (_, chunk) = study.run_job(arm_job), arm_job
    counts = count_corridor_near_misses(loader.load(chunk).scenes, loader.rollout_config, job_result["moves"])
    return job_result | {"episodes": job_result["episodes"].assign(**{CORRIDOR_METRIC: counts})}


def _run_closed_loop_job(registry: DatasetRegistry, job: Job, arms: list[Arm]) -> Tables:
    arms = [replace(arm, headway=job.headway_s) for arm in arms]
    selection = registry.select_evaluation_scenes(job.dataset)
    study = build_closed_loop_study(arms, selection, {"": SamplingPlanner()}, {}, [], has_diagnostics=False)
    run_job = partial(_run_with_corridor_metric, study, ChunkLoader(selection.rollout_config))
    return {"episodes": _execute_in_process(replace(study, run_job=run_job)).episodes}


def _run_policy_job(registry: DatasetRegistry, job: Job, arms: list[Arm]) -> Tables:
    config = PolicyConfig(
        **_get_common_arguments(registry, job, arms),
        train_episodes=registry.train_episodes,
        steps=min(registry.steps or DEFAULT_POLICY_STEPS, DEFAULT_POLICY_STEPS),
        baselines=False,
    )
    return {"policies": _execute_in_process(build_policy_study(config)).policies}


def _run_decision_job(registry: DatasetRegistry, job: Job, arms: list[Arm]) -> Tables:
    config = DecisionConfig(**_get_common_arguments(registry, job, arms))
    return {"windows": _execute_in_process(build_decision_study(config)).windows}


def _run_classification_job(registry: DatasetRegistry, job: Job, arms: list[Arm]) -> Tables:
    config = SafetyClassificationConfig(**_get_common_arguments(registry, job, arms))
    return {"states": _execute_in_process(build_classification_study(config)).states}


_JOB_RUNNERS: dict[JobKind, Callable[[DatasetRegistry, Job, list[Arm]], Tables]] = {
    "leak": _run_leak_job,
    "families": _run_probe_families_job,
    "drive": _run_closed_loop_job,
    "policy": _run_policy_job,
    "decide": _run_decision_job,
    "judged": _run_classification_job,
}


def run_reproduction_job(registry: DatasetRegistry, job: Job) -> JobResult:
    """Run `job` with the scenes and models of `registry`, and return its tables, with the dataset's name in `world`.

    A model or study that the dataset cannot support raises `InputError`, which becomes a row of the table `skipped`.
    """
    skipped_rows: list[tuple[str, str, str]] = []

    @contextmanager
    def skip_on_input_error(model_label: str) -> Iterator[None]:
        try:
            yield
        except PluginError:
            raise
        except InputError as error:
            skipped_rows.append((job.kind, model_label, str(error)))

    arms = []
    for name in job.models:
        for seed in job.seeds or [None]:
            with skip_on_input_error(name):
                if job.kind == "fit":
                    registry.get_network(job.dataset, name, seed or 0)
                else:
                    arms.append(replace(registry.build_arm(job.dataset, name, seed or 0), model_seed=seed))
    tables: Tables = {}
    if arms:
        with skip_on_input_error("every model"):
            tables = _JOB_RUNNERS[job.kind](registry, job, arms)
    tables["skipped"] = pd.DataFrame(skipped_rows, columns=["trial", "model", "reason"])
    return {
        name: table.astype({"model_seed": float} if "model_seed" in table else {}).assign(world=job.dataset)
        for name, table in tables.items()
    }
