"""A run over several scenarios: one study for each, whose jobs and tables are joined, and the view of each one.

Its `run.json` has each scenario's description under `sources`, and each one's protocol under `protocol.scenarios`.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd

from leaksim.runs.chunk_files import JobResult
from leaksim.runs.executor import Study
from leaksim.runs.protocol import create_run_info
from leaksim.runs.run_directory import Run, Tables


def _format_chunk_prefix(scenario_index: int) -> str:
    return f"s{scenario_index}-"


@dataclass(frozen=True)
class _JobDispatcher:
    """Runs a job with the function in `job_functions` of its scenario, and adds that index to its tables."""

    job_functions: list[Callable[[Any], JobResult]]

    def __call__(self, indexed_job: tuple[int, Any]) -> JobResult:
        scenario_index, job = indexed_job
        return {
            name: value.assign(scenario_index=scenario_index) if isinstance(value, pd.DataFrame) else value
            for name, value in self.job_functions[scenario_index](job).items()
        }


def _select_rows(tables: Tables, column: str, value: object) -> Tables:
    """Return the rows with `value` in `column`, without that column, of each of `tables` that has it."""
    return {
        name: table[table[column] == value].drop(columns=column).reset_index(drop=True)
        for name, table in tables.items()
        if column in table
    }


def _aggregate_separately(study_by_scenario: dict[str, Study], job_tables: Tables) -> Tables:
    parts_by_name: dict[str, list[pd.DataFrame]] = {}
    for index, (scenario, study) in enumerate(study_by_scenario.items()):
        for name, table in study.aggregate_results(_select_rows(job_tables, "scenario_index", index)).items():
            table.insert(0, "scenario", scenario)
            parts_by_name.setdefault(name, []).append(table)
    return {name: pd.concat(parts, ignore_index=True) for name, parts in parts_by_name.items()}


def _aggregate_pooled(study_by_scenario: dict[str, Study], job_tables: Tables) -> Tables:
    """Aggregate `job_tables` once for all of `study_by_scenario`. Each scene's name gains its scenario as a prefix."""
    scenario_by_index = dict(enumerate(study_by_scenario))
    for table in job_tables.values():
        scenarios = table.pop("scenario_index").map(scenario_by_index).astype(str)
        if "scene" in table:
            table["scene"] = scenarios + "/" + table["scene"]
    return next(iter(study_by_scenario.values())).aggregate_results(job_tables)


def _estimate_cost(studies: list[Study]) -> dict[str, Any]:
    cost: Counter[str] = Counter()
    for study in studies:
        cost.update(study.estimate_cost())
    return dict(cost)


def join_studies(study_by_scenario: dict[str, Study], is_pooled: bool = False) -> Study:
    """Return the one study in `study_by_scenario`, or one that runs them all.

    Args:
        study_by_scenario: the study of each scenario.
        is_pooled: whether the scenes of all scenarios are aggregated together, by the first study's function. Each
            job table with the column `scene` must then have `scenario`. Otherwise each study aggregates its own scenes,
            and every table gains the column `scenario`.
    """
    studies = list(study_by_scenario.values())
    if len(studies) == 1:
        return studies[0]
    infos = {scenario: study.info for scenario, study in study_by_scenario.items()}
    settings = {"scenarios": {scenario: info["protocol"] for scenario, info in infos.items()}}
    notes = [f"{scenario}: {note}" for scenario, info in infos.items() for note in info["notes"]]
    sources = {scenario: info["source"] for scenario, info in infos.items()}
    return Study(
        info=create_run_info(studies[0].info["study"], settings, notes=notes) | {"sources": sources},
        run_job=_JobDispatcher([study.run_job for study in studies]),
        jobs={
            _format_chunk_prefix(index) + key: (index, job)
            for index, study in enumerate(studies)
            for key, job in study.jobs.items()
        },
        aggregate_results=partial(_aggregate_pooled if is_pooled else _aggregate_separately, study_by_scenario),
        estimate_cost=partial(_estimate_cost, studies),
        is_builtin=all(study.is_builtin for study in studies),
        keep_chunks=studies[0].keep_chunks,
        user_code=[entry for study in studies for entry in study.user_code],
    )


def remove_scenario_prefix(scene: str, scenario: str) -> str:
    """Return the name that `scene`, from a pooled run, has in `scenario`, which is a key of `split_by_scenario`."""
    return scene.removeprefix(f"{scenario}/") if scenario else scene


def split_by_scenario(run: Run) -> dict[str, Run]:
    """Return a view of each scenario of a `run` from `join_studies`, or else `{"": run}`.

    A view omits the tables that pool the scenarios. Its scenes keep their names, with any scenario prefix.
    """
    if "sources" not in run.info:
        return {"": run}
    shared_info = {key: value for key, value in run.info.items() if key != "sources"}
    return {
        scenario: replace(
            run,
            info=shared_info | {"protocol": protocol, "source": run.info["sources"][scenario]},
            tables=_select_rows(run.tables, "scenario", scenario),
            chunk_prefix=_format_chunk_prefix(index),
        )
        for index, (scenario, protocol) in enumerate(run.info["protocol"]["scenarios"].items())
    }
