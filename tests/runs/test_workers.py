"""Transfer of the job function to workers, and the reports of their exceptions and crashes."""

import io
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass

import loky
import numpy as np
import psutil
import pytest

from leaksim.errors import InputError, PluginError
from leaksim.runs.config import ExecutionConfig
from leaksim.runs.workers import run_jobs

PAYLOAD_BYTES = 100_000
requires_loopback_only = pytest.mark.skipif(
    [name for _, name in socket.if_nameindex()] != ["lo"],
    reason="Dask looks up a public address, so this runs only where there is nothing but loopback (see .ci/run)",
)


@dataclass
class SendCountingExecutor(Executor):
    """Forwards to `executor`, and counts the submissions that contain the job function."""

    executor: Executor
    send_count: int = 0

    def submit(self, function, *arguments):
        self.send_count += any(isinstance(value, bytes) and len(value) > PAYLOAD_BYTES for value in arguments)
        return self.executor.submit(function, *arguments)


def collect_results(run_job, job_count, **settings):
    jobs = {str(index): index for index in range(job_count)}
    return list(run_jobs(run_job, jobs, ExecutionConfig(**settings), is_builtin=False))


def assert_function_is_sent_once_per_worker(executor, worker_count):
    payload = os.urandom(PAYLOAD_BYTES)

    def run_job(index):
        time.sleep(0.02)
        return {"index": index, "size": len(payload), "worker": f"{os.getpid()}-{threading.get_ident()}"}

    counting_executor = SendCountingExecutor(executor)
    job_count = 40 * worker_count
    results = [
        (key, np.load(io.BytesIO(archive)))
        for key, archive in collect_results(run_job, job_count, executor=counting_executor)
    ]
    assert sorted(int(key) for key, arrays in results if arrays["index"] == int(key)) == list(range(job_count))
    assert len({str(arrays["worker"]) for _, arrays in results}) == worker_count
    assert worker_count <= counting_executor.send_count <= 3 * worker_count  # a few depend on timing


def assert_exception_keeps_attributes_and_notes(**settings):
    def run_job(index):
        error = PluginError("the model raised")
        error.remote_traceback, error.lock = "line 7", threading.Lock()
        error.add_note("in scene 3")
        raise error from ValueError(threading.Lock())

    with pytest.raises(PluginError, match="the model raised") as raised:
        collect_results(run_job, 1, **settings)
    assert (raised.value.remote_traceback, raised.value.__notes__) == ("line 7", ["in scene 3"])
    assert "ValueError" in repr(raised.value.__cause__)


def import_worker_code(duration_s):
    time.sleep(duration_s)
    return os.getpid()


def test_function_is_sent_once_to_each_thread():
    with ThreadPoolExecutor(8) as executor:
        assert_function_is_sent_once_per_worker(executor, 8)


def test_function_is_sent_once_to_each_loky_worker():
    with loky.ProcessPoolExecutor(2) as executor:
        while len(set(executor.map(import_worker_code, [0.1, 0.1]))) < 2:
            pass
        assert_function_is_sent_once_per_worker(executor, 2)


def test_jobs_finish_if_each_worker_runs_only_one():
    class SingleUseThreadExecutor(Executor):
        def submit(self, function, *arguments):
            with ThreadPoolExecutor(1) as executor:
                return executor.submit(function, *arguments)

    assert len(dict(collect_results(lambda index: {"index": index}, 10, executor=SingleUseThreadExecutor()))) == 10


def test_exception_from_pool_keeps_attributes_and_notes():
    assert_exception_keeps_attributes_and_notes(workers=2)


def test_exception_from_thread_keeps_attributes_and_notes():
    with ThreadPoolExecutor(1) as executor:
        assert_exception_keeps_attributes_and_notes(executor=executor)


def test_exception_that_cannot_be_unpickled_is_reported_by_name():
    def run_job(index):
        class ShapeError(Exception):
            def __init__(self, actual, expected):
                super().__init__(f"{actual} is not {expected}")

        raise ShapeError(2, 3)

    with pytest.raises(RuntimeError, match="ShapeError: 2 is not 3"):
        collect_results(run_job, 1, workers=2)


@pytest.mark.parametrize(
    ("terminate_worker", "expected_message"),
    [
        (lambda: signal.raise_signal(signal.SIGSEGV), "terminated by SIGSEGV, a crash in native code"),
        (lambda: signal.raise_signal(signal.SIGKILL), "terminated by SIGKILL.*out of memory"),
        (lambda: os._exit(7), "exited with code 7"),
    ],
    ids=["SIGSEGV", "SIGKILL", "exit"],
)
def test_worker_termination_is_reported_with_its_cause(terminate_worker, expected_message, capfd, monkeypatch):
    monkeypatch.delenv("PYTHONFAULTHANDLER", raising=False)
    with pytest.raises(InputError, match=expected_message):
        collect_results(lambda index: terminate_worker(), 1, workers=2)
    assert capfd.readouterr().err == ""


def test_crash_in_standard_process_pool_is_reported():
    with ProcessPoolExecutor(1) as executor, pytest.raises(InputError, match=r"SIGTERM|terminated abruptly"):
        collect_results(lambda index: signal.raise_signal(signal.SIGTERM), 1, executor=executor)


def test_crash_is_detected_while_forked_child_holds_the_pipes(tmp_path):
    marker = tmp_path / "child-running"
    marker.touch()

    def run_job(index):
        if os.fork():
            signal.raise_signal(signal.SIGSEGV)
        deadline_s = time.monotonic() + 60
        while marker.exists() and time.monotonic() < deadline_s:
            time.sleep(0.05)
        marker.unlink(missing_ok=True)
        os._exit(0)

    with pytest.raises(InputError, match="SIGSEGV"):
        collect_results(run_job, 1, workers=2)
    assert marker.exists()
    marker.unlink()


def test_cancelled_job_is_reported():
    class CancellingExecutor(Executor):
        def submit(self, function, *arguments):
            future = Future()
            future.cancel()
            future.set_running_or_notify_cancel()
            return future

    with pytest.raises(InputError, match="cancelled a job"):
        collect_results(lambda index: {}, 1, executor=CancellingExecutor())


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can terminate a worker that holds the GIL")
def test_worker_terminates_when_parent_is_killed():
    code = """
import ctypes, os
from leaksim.runs.config import ExecutionConfig
from leaksim.runs.workers import run_jobs

def run_job(job):
    print(os.getpid(), flush=True)
    ctypes.PyDLL(None).sleep(60)  # holds the GIL

list(run_jobs(run_job, {"0": 0}, ExecutionConfig(workers=2), is_builtin=False))
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
        start_time_s = time.monotonic()
        parent.stdout.read()  # returns when every process that inherited the pipe has terminated
    assert time.monotonic() - start_time_s < 20, f"worker {worker.pid} outlived its parent"


@pytest.fixture(scope="module")
def dask_executor():
    dask, distributed = pytest.importorskip("dask"), pytest.importorskip("distributed")
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        client.run(import_worker_code, 0)
        yield client.get_executor(pure=False)


@requires_loopback_only
def test_function_is_sent_once_to_each_dask_worker(dask_executor):
    assert_function_is_sent_once_per_worker(dask_executor, 2)


@requires_loopback_only
def test_exception_from_dask_keeps_attributes_and_notes(dask_executor):
    assert_exception_keeps_attributes_and_notes(executor=dask_executor)


@requires_loopback_only
def test_killed_dask_worker_is_reported_with_its_address(dask_executor):
    with pytest.raises(InputError, match=r"Dask worker .* died, the last at tcp://127\.0\.0\.1:\d+"):
        collect_results(lambda index: signal.raise_signal(signal.SIGSEGV), 1, executor=dask_executor)
