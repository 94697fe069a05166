"""Execution of a study's jobs, in this process or on workers. Each result is saved when it arrives."""

import io
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from leaksim.errors import InputError
from leaksim.progress import create_progress_bar
from leaksim.runs.chunk_files import CHUNK_READ_ERRORS, JobResult, concatenate_tables, read_table_columns
from leaksim.runs.config import ExecutionConfig
from leaksim.runs.run_directory import Run, Tables, open_run
from leaksim.runs.run_writer import lock_run_directory
from leaksim.runs.verification import (
    UserCode,
    add_imported_files,
    compute_fingerprint_tolerance,
    create_verification,
    describe_changes,
)
from leaksim.runs.workers import MAX_WORKERS, run_jobs


@dataclass(frozen=True)
class Study:
    """Work that is divided into jobs whose results do not depend on where they run.

    Attributes:
        info: the result of `create_run_info`.
        run_job: runs one job. It holds the models, and each worker unpickles it once.
        jobs: the argument of `run_job` for each key, which names the job's chunk file.
        aggregate_results: computes the run's tables from the jobs' tables, concatenated in order.
        estimate_cost: returns `seconds` and counts of work, for a dry run.
        is_builtin: whether only built-in models run, so that workers may be started by default.
        keep_chunks: whether a finished run keeps its chunk files.
        user_code: the models and the planner that a stored run is verified against.
    """

    info: dict[str, Any]
    run_job: Callable[[Any], JobResult]
    jobs: dict[str, Any]
    aggregate_results: Callable[[Tables], Tables]
    estimate_cost: Callable[[], dict[str, Any]]
    is_builtin: bool = False
    keep_chunks: bool = False
    user_code: Sequence[UserCode] = ()


def _compute_tables(
    study: Study,
    config: ExecutionConfig,
    store_chunk: Callable[[str, bytes], None] | None,
    chunk_directory: Path | None = None,
) -> Tables:
    """Run the jobs of `study` that `chunk_directory` lacks under `config`, and pass each result to `store_chunk`."""
    columns_by_key = {}
    for path in chunk_directory.glob("[!.]*.npz") if chunk_directory else ():
        with suppress(*CHUNK_READ_ERRORS):  # a corrupt chunk is recomputed
            columns_by_key[path.stem] = read_table_columns(path)
    remaining_jobs = {key: job for key, job in study.jobs.items() if key not in columns_by_key}
    job_archives = run_jobs(study.run_job, remaining_jobs, config, study.is_builtin)
    progress_bar = create_progress_bar(
        None, study.info["study"], config.progress, total=len(study.jobs), initial=len(columns_by_key), unit="chunk"
    )
    with closing(job_archives), progress_bar:
        for key, archive in job_archives:
            if store_chunk:
                store_chunk(key, archive)
            columns_by_key[key] = read_table_columns(io.BytesIO(archive))
            progress_bar.update()
    return study.aggregate_results(concatenate_tables([columns_by_key[key] for key in study.jobs]))


def execute_study(study: Study, config: ExecutionConfig) -> Run:
    """Run `study` in memory, or in the directory `config.out`, where it resumes from any finished chunks.

    A dry run returns the protocol, its hash and `info["cost"]`, and no tables.
    """
    if config.workers is not None and not 1 <= config.workers <= MAX_WORKERS:
        raise InputError(f"--workers must be between 1 and {MAX_WORKERS:,}, not {config.workers}")
    info = study.info | ({"label": str(config.label)} if config.label else {})
    if config.dry_run:
        return Run(info | {"cost": study.estimate_cost()})
    if config.out is None:
        archives: dict[str, bytes] = {}
        tables = _compute_tables(study, config, archives.__setitem__ if study.keep_chunks else None)
        return Run(info | {"status": "finished"}, tables, chunk_archives=archives)
    verification = create_verification(study.user_code)
    info |= {"verification": verification} if verification else {}
    tolerance_m = compute_fingerprint_tolerance(study.user_code)
    describe_code_changes = partial(describe_changes, study.user_code, verification, tolerance_m=tolerance_m)
    with lock_run_directory(Path(config.out), info, describe_code_changes, tolerance_m) as run_directory:
        if config.label and info["label"] != run_directory.info.get("label"):
            run_directory.set_status(run_directory.info["status"], label=info["label"])
        if run_directory.info["status"] == "finished":
            return open_run(run_directory.path)
        try:
            tables = _compute_tables(study, config, run_directory.write_chunk, run_directory.chunk_directory)
            add_imported_files(study.user_code, run_directory.info.get("verification", []))
            return run_directory.write_results(tables, study.keep_chunks)
        except BaseException as error:
            if isinstance(error, Exception):
                with suppress(OSError):
                    run_directory.set_status("failed", error=str(error))
            if any(run_directory.chunk_directory.glob("*.npz")):
                error.add_note(f"finished chunks are kept, and the same command with --out {config.out} resumes")
            raise
