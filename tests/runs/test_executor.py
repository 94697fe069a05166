import errno
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from leaksim.cli import main
from leaksim.errors import InputError
from leaksim.studies import leak, open_run

MODEL_SOURCE = """
import os, pathlib, time
from leaksim.models import ConstantVelocity

here = pathlib.Path(__file__).parent

class Model:
    def __init__(self):
        with (here / "loads").open("a") as file:
            print(os.getpid(), file=file)

    def predict(self, history, plans):
        if history.time[0] == 20 and history.scenes[0] == "val-00004":
            if (here / "die").exists():
                (here / "die").unlink()
                os.kill(os.getpid(), 9)
            while (here / "wait").exists():
                (here / "waiting").touch()
                time.sleep(0.02)
        return ConstantVelocity().predict(history, plans) + 0.2 * plans[:, :, None, :, :2] * (1, 0)
"""


@pytest.fixture
def command(tmp_path):
    (tmp_path / "model.py").write_text(MODEL_SOURCE)
    return [
        "sweep",
        "--k",
        "0",
        "1",
        "--model",
        f"{tmp_path}/model.py:Model",
        "--no-baselines",
        "--episodes",
        "8",
        "--chunk",
        "2",
    ]


def matches_uninterrupted_run(tmp_path, command):
    assert main([*command, "--out", str(tmp_path / "unbroken")]) == 0
    return (tmp_path / "run/episodes.csv").read_bytes() == (tmp_path / "unbroken/episodes.csv").read_bytes()


def test_worker_is_not_replaced_when_its_memory_grows(tmp_path, command):
    allocation_source = """
        if history.scenes[0] == "val-00004" and not hasattr(self, "kept"):
            self.kept = b"x" * 350_000_000
            time.sleep(1.2)
        return Constant"""
    (tmp_path / "model.py").write_text(MODEL_SOURCE.replace("\n        return Constant", allocation_source))
    command[command.index("--episodes") + 1] = "60"
    assert main([*command, "--workers", "2", "--out", str(tmp_path / "run")]) == 0
    assert len((tmp_path / "loads").read_text().split()) <= 3


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_killed_run_resumes_with_different_worker_count(tmp_path, command, stop, status, capsys):
    (tmp_path / "wait").touch()
    arguments = [*command, "--out", str(tmp_path / "run")]
    with subprocess.Popen(
        [sys.executable, "-m", "leaksim", *arguments],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        while not (tmp_path / "waiting").exists():
            assert process.poll() is None
            time.sleep(0.05)
        rejected = main(arguments)
        process.send_signal(stop)
        stderr = process.communicate()[1]
    assert (rejected, process.returncode) == (2, status)
    assert "another process is writing" in capsys.readouterr().err
    assert stop == signal.SIGKILL or "resumes" in stderr
    (tmp_path / "wait").unlink()
    saved = {file: file.stat().st_mtime_ns for file in (tmp_path / "run/chunks").iterdir()}
    assert len(saved) == 4
    with pytest.raises(InputError, match="not finished"):
        open_run(tmp_path / "run")
    (tmp_path / "loads").unlink()
    assert main([*arguments, "--workers", "2"]) == 0
    assert all(file.stat().st_mtime_ns == written for file, written in saved.items())
    loads = (tmp_path / "loads").read_text().split()
    assert len(loads) == len(set(loads)) > 1  # once in each process
    assert matches_uninterrupted_run(tmp_path, command)


@pytest.mark.skipif(
    [name for _, name in socket.if_nameindex()] != ["lo"],
    reason="Dask looks up a public address, so this runs only where there is nothing but loopback (see .ci/run)",
)
def test_dask_worker_loss_does_not_change_results(tmp_path, command):
    distributed = pytest.importorskip("distributed")
    (tmp_path / "die").touch()
    settings = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster:
        assert main([*command, "--scheduler", cluster.scheduler_address, "--out", str(tmp_path / "run")]) == 0
    assert not (tmp_path / "die").exists()
    assert matches_uninterrupted_run(tmp_path, command)


def test_run_resumes_after_full_disk_and_corrupt_chunk(tmp_path, command, monkeypatch, capsys):
    arguments, sync = [*command, "--out", str(tmp_path / "run")], os.fsync

    def fail_after_three_chunks(descriptor):
        if len(list((tmp_path / "run/chunks").glob("[!.]*"))) >= 3:
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail_after_three_chunks)
        assert main(arguments) == 2
    assert "No space left" in capsys.readouterr().err
    chunks = sorted((tmp_path / "run/chunks").iterdir())
    assert len(chunks) == 3
    chunks[0].write_bytes(chunks[0].read_bytes()[:200])
    assert main(arguments) == 0
    assert matches_uninterrupted_run(tmp_path, command)


def test_thread_executor_matches_serial_run():
    with ThreadPoolExecutor(2) as executor:
        threaded = leak(["oracle", "causal"], episodes=6, chunk=2, executor=executor)
    pd.testing.assert_frame_equal(threaded.leak, leak(["oracle", "causal"], episodes=6, chunk=2).leak)


def test_run_resumes_after_worker_segmentation_fault(tmp_path, command, capfd, monkeypatch):
    monkeypatch.delenv("PYTHONFAULTHANDLER", raising=False)
    (tmp_path / "model.py").write_text(MODEL_SOURCE.replace("getpid(), 9", f"getpid(), {signal.SIGSEGV:d}"))
    (tmp_path / "die").touch()
    arguments = [*command, "--out", str(tmp_path / "run")]
    assert main([*arguments, "--workers", "2"]) == 2
    stderr = capfd.readouterr().err
    assert stderr.count("\n") == 1
    assert "terminated by SIGSEGV" in stderr
    assert "resumes" in stderr
    assert main(arguments) == 0
    assert matches_uninterrupted_run(tmp_path, command)
