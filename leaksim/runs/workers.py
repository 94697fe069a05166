"""Scheduling of jobs in this process, in a process pool, or on any `Executor`."""

import os
import re
import signal
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Executor, Future, wait
from contextlib import suppress
from typing import Any
from uuid import UUID, uuid4

import numpy as np
lazy import loky

from leaksim.errors import InputError, summarize_exception
from leaksim.runs.chunk_files import JobResult, serialize_result
from leaksim.runs.config import ExecutionConfig
from leaksim.runs.worker_tasks import (
    FunctionRequest,
    JobFailure,
    WorkerReply,
    initialize_worker_process,
    run_job_on_worker,
)
lazy from leaksim.runs.job_pickling import pickle_job_function

type JobFunction = Callable[[Any], JobResult]

MAX_WORKERS, MAX_DEFAULT_WORKERS = 1024, 8
_PENDING_JOBS_PER_WORKER = 2
_LIVENESS_INTERVAL_S = 1.0
_MIN_REMAINING_S_FOR_POOL = 8.0
"""The estimated remaining run time above which starting worker processes saves time."""
_EXIT_CODE_PATTERN = re.compile(r"(?:exit codes of the workers are \{\w+\(|abruptly with exit code )(-?\d+)")
"""loky and `ProcessPoolExecutor` report a worker's exit code only in the text of their exceptions."""


class _JobQueue:
    """Submits `jobs` to `executor`, and sends `pickled_function` about once to each worker.

    An `Executor` cannot address a worker. A job is therefore submitted with only a token, and again with the function
    if the worker that received it requests that. Workers that have the function are busy, so one that lacks it
    usually receives it. The number of sends estimates the number of workers, and limits the number of pending jobs.
    """

    def __init__(self, executor: Executor, pickled_function: bytes, jobs: dict[str, Any]) -> None:
        self._executor, self._pickled_function, self._jobs = executor, pickled_function, jobs
        self._function_token = uuid4()
        self._unsubmitted_keys = deque(jobs)
        self._submission_count = self._send_count = self._last_send_index = 0
        self._served_worker_ids: set[UUID] = set()
        self.pending: dict[Future[WorkerReply], tuple[str, int]] = {}
        """The key and the submission index of each pending job, in order of submission."""

    def _submit_job(self, key: str, pickled_function: bytes | None) -> None:
        future = self._executor.submit(run_job_on_worker, self._function_token, pickled_function, self._jobs[key])
        self._submission_count += 1
        self.pending[future] = key, self._submission_count

    def submit_jobs(self) -> None:
        """Submit enough jobs for every known worker, and for at least one that is not yet known."""
        max_pending_count = _PENDING_JOBS_PER_WORKER * (min(self._send_count, MAX_WORKERS) + 1)
        while self._unsubmitted_keys and len(self.pending) < max_pending_count:
            self._submit_job(self._unsubmitted_keys.popleft(), None)

    def resubmit_job(self, future: Future[WorkerReply], worker_id: UUID) -> None:
        """Resubmit the job of `future`, with the function unless a copy for `worker_id` may still be queued."""
        key, submission_index = self.pending.pop(future)
        if submission_index > self._last_send_index:  # every copy has left the executor's queue
            self._served_worker_ids.clear()
        if worker_id in self._served_worker_ids:
            self._submit_job(key, None)
            return
        self._submit_job(key, self._pickled_function)
        self._served_worker_ids.add(worker_id)
        self._send_count, self._last_send_index = self._send_count + 1, self._submission_count


def _describe_exit_code(exit_code: int) -> str:
    """Return the error message for a worker process that terminated with `exit_code` (negative for a signal)."""
    if exit_code >= 0:
        return f"a worker process exited with code {exit_code} during a job"
    signal_name = signal.Signals(-exit_code).name if -exit_code in signal.Signals else f"signal {-exit_code}"
    message = f"a worker process was terminated by {signal_name}"
    if signal_name == "SIGKILL":
        return f"{message}, which the system sends when it is out of memory; try fewer --workers or a smaller --chunk"
    if signal_name in ("SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGABRT"):
        return f"{message}, a crash in native code; set PYTHONFAULTHANDLER=1 for the worker's traceback"
    return message


def _describe_executor_error(error: BaseException) -> str:
    """Return the error message for `error`, which an executor raised instead of returning a worker's reply."""
    if isinstance(error, BrokenExecutor) and (match := _EXIT_CODE_PATTERN.search(f"{error} {error.__cause__}")):
        return _describe_exit_code(int(match[1]))
    if isinstance(error, CancelledError):
        return "the executor cancelled a job, because it was shut down or lost its connection to the scheduler"
    if last_worker := getattr(error, "last_worker", None):  # Dask's `KilledWorker`, which has no exit code
        return (
            f"every Dask worker that ran one job died, the last at {last_worker.address}; "
            "that worker's log has the signal or exit code"
        )
    return f"the executor failed ({summarize_exception(error)})"


def _run_on_executor(
    run_job: JobFunction,
    jobs: dict[str, Any],
    executor: Executor,
    get_exit_codes: Callable[[], Iterable[int | None]] = tuple,
) -> Generator[tuple[str, bytes]]:
    """Call `run_job` on each of `jobs` on `executor`. `get_exit_codes` polls its processes, if they are known."""
    try:
        queue = _JobQueue(executor, pickle_job_function(run_job), jobs)
    except Exception as error:
        raise InputError(
            f"the model or planner cannot be sent to workers ({error}); name it as file.py:Name"
        ) from error
    try:
        queue.submit_jobs()
        while queue.pending:
            completed_futures = wait(queue.pending, _LIVENESS_INTERVAL_S, FIRST_COMPLETED).done
            # Successful results come first, so that they are saved before a failure is raised.
            for future in completed_futures:
                if not future.cancelled() and not future.exception() and isinstance(reply := future.result(), bytes):
                    yield queue.pending.pop(future)[0], reply
            for future in [future for future in queue.pending if future in completed_futures]:
                if executor_error := CancelledError() if future.cancelled() else future.exception():
                    raise InputError(_describe_executor_error(executor_error)) from executor_error
                match future.result():
                    case JobFailure(job_error):
                        raise job_error
                    case FunctionRequest(worker_id):
                        queue.resubmit_job(future, worker_id)
            # A pool does not detect a dead worker while a process that it forked keeps its pipes open.
            if exit_code := next(filter(None, get_exit_codes()), None):
                raise InputError(_describe_exit_code(exit_code))
            queue.submit_jobs()
    except BrokenExecutor as error:  # from `submit`
        raise InputError(_describe_executor_error(error)) from error
    finally:
        for future in queue.pending:
            future.cancel()


def _run_in_pool(run_job: JobFunction, jobs: dict[str, Any], worker_count: int) -> Generator[tuple[str, bytes]]:
    """Call `run_job` on each of `jobs` in a new pool of at most `worker_count` processes."""
    environment = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(max(loky.cpu_count() // worker_count, 1)))
    environment["LOKY_MAX_MEMORY_LEAK_SIZE"] = "1e18"  # by default loky replaces a worker that grows by 300 MB
    environment["PYTHONFAULTHANDLER"] = os.environ.get("PYTHONFAULTHANDLER", "")  # loky enables it if it is unset
    pool = loky.ProcessPoolExecutor(
        min(worker_count, len(jobs)),
        timeout=10,
        initializer=initialize_worker_process,
        initargs=(os.getpid(),),
        env=environment,
    )
    try:
        yield from _run_on_executor(
            run_job, jobs, pool, lambda: [process.exitcode for process in list(pool._processes.values())]
        )
    finally:
        worker_pids = list(pool._processes or ()) if os.name == "posix" else []
        pool.shutdown(kill_workers=True)
        for pid in worker_pids:  # a model's own pool replaces the processes that `shutdown` kills
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, signal.SIGKILL)


def _run_locally(
    run_job: JobFunction, jobs: dict[str, Any], worker_count: int | None, is_builtin: bool
) -> Generator[tuple[str, bytes]]:
    """Call `run_job` on each of `jobs`, in this process or in a process pool.

    The pool is used if `worker_count` is over 1, or if it is None, `is_builtin` is true, and the estimated
    remaining run time exceeds `_MIN_REMAINING_S_FOR_POOL`.
    """
    job_keys = list(jobs)
    durations_s: list[float] = []
    while job_keys and worker_count in (None, 1):
        start_time_s = time.perf_counter()
        yield job_keys[0], serialize_result(run_job(jobs[job_keys[0]]))
        job_keys, durations_s = job_keys[1:], [*durations_s[-8:], time.perf_counter() - start_time_s]
        may_start_pool = worker_count is None and is_builtin and len(durations_s) > 1
        if may_start_pool and np.median(durations_s[1:]) * len(job_keys) > _MIN_REMAINING_S_FOR_POOL:
            worker_count = min(loky.cpu_count(), MAX_DEFAULT_WORKERS)
    if job_keys and worker_count:
        yield from _run_in_pool(run_job, {key: jobs[key] for key in job_keys}, worker_count)


def run_jobs(
    run_job: JobFunction, jobs: dict[str, Any], config: ExecutionConfig, is_builtin: bool
) -> Generator[tuple[str, bytes]]:
    """Yield the key and the serialized result of each job, in order of completion.

    Args:
        run_job: runs one job. It holds the models.
        jobs: the argument of `run_job` for each key.
        config: its `executor` or `workers` determines where the jobs run.
        is_builtin: whether only built-in models run, so that workers may be started by default.
    """
    if config.executor:
        return _run_on_executor(run_job, jobs, config.executor)
    return _run_locally(run_job, jobs, config.workers, is_builtin)
