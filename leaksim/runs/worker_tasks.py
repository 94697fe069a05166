"""The code that runs on a worker, and the replies that it sends to the parent process."""

import copy
import ctypes
import os
import pickle
import signal
import sys
import threading
import traceback
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from uuid import UUID, uuid4

from tqdm import tqdm
lazy import cloudpickle
lazy import psutil

from leaksim.errors import PluginError, summarize_exception
from leaksim.runs.chunk_files import serialize_result

_PR_SET_PDEATHSIG = 1
"""The option of Linux's `prctl` that sets the signal which a process receives when its parent terminates."""


class _WorkerState(threading.local):
    """The job function of one worker. Each thread is a worker, because a model need not be thread-safe."""

    def __init__(self) -> None:
        self.worker_id = uuid4()
        self.function_token: UUID | None = None
        self.run_job: Any = None


_worker_state = _WorkerState()


@dataclass(frozen=True)
class FunctionRequest:
    """The reply of the worker `worker_id`, which did not run its job because it lacks the job function."""

    worker_id: UUID


class WorkerTracebackError(Exception):
    """The formatted traceback of an exception in another process. It is that exception's `__cause__` in this one."""


@dataclass(frozen=True)
class JobFailure:
    """The reply of a worker whose job raised `error`.

    It is always picklable, and keeps the type, notes and every picklable attribute of `error`. An executor's own
    transport loses them all, or breaks the pool, if one attribute or chained exception cannot be pickled.
    """

    error: BaseException

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            error = copy.copy(self.error)
            error.__cause__ = error.__context__ = error.__traceback__ = None
            error.__dict__ = {}
        except Exception:  # its constructor does not accept its `args`
            error = None
        if error is None or not _is_picklable(error):
            error = RuntimeError(summarize_exception(self.error))
        attributes = {name: value for name, value in vars(self.error).items() if _is_picklable(value)}
        return _restore_failure, (error, attributes, "".join(traceback.format_exception(self.error)))


def _is_picklable(value: object) -> bool:
    try:
        pickle.loads(pickle.dumps(value))
    except Exception:
        return False
    return True


def _restore_failure(error: BaseException, attributes: dict[str, Any], traceback_text: str) -> JobFailure:
    vars(error).update(attributes)
    error.__cause__ = WorkerTracebackError(f"\n{traceback_text}")
    return JobFailure(error)


type WorkerReply = bytes | FunctionRequest | JobFailure


def _load_function(function_token: UUID, pickled_function: bytes) -> None:
    try:
        _worker_state.run_job, _worker_state.function_token = cloudpickle.loads(pickled_function), function_token
    except (Exception, SystemExit) as error:
        raise PluginError(
            f"the model or planner failed to load on a worker ({summarize_exception(error)}); name it as file.py:Name"
        ) from error


def run_job_on_worker(function_token: UUID, pickled_function: bytes | None, job: Any) -> WorkerReply:
    """Return the serialized result of `job`, a `JobFailure`, or a request for the job function.

    Args:
        function_token: identifies the job function, which the worker keeps for later jobs.
        pickled_function: the job function, or None if the worker is expected to have it.
        job: the argument of the job function.
    """
    try:
        if _worker_state.function_token != function_token:
            if pickled_function is None:
                return FunctionRequest(_worker_state.worker_id)
            _load_function(function_token, pickled_function)
        return serialize_result(_worker_state.run_job(job))
    except BaseException as error:
        return JobFailure(error)


def _exit_with_parent(parent_pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        psutil.Process(parent_pid).wait()
    psutil.Process().kill()


def initialize_worker_process(parent_pid: int) -> None:
    """Configure a process of leaksim's own pool, so that it terminates when the process `parent_pid` does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    tqdm.set_lock(threading.RLock())  # the default interprocess lock leaks if the worker is killed
    threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()
    if os.name == "posix":  # the parent kills this group, with any process that a model has started
        os.setpgid(0, 0)
    if sys.platform == "linux":  # unlike the thread, this works while native code holds the GIL
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
