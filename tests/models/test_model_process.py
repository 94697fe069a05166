"""Plug-ins in their own interpreter. `LEAKSIM_TEST_PYTHON` names one with an older Python and NumPy, and no leaksim."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import pandas as pd
import psutil
import pytest

from leaksim.cli import main
from leaksim.errors import InputError, PluginError
from leaksim.models import check_world_model
from leaksim.studies import leak, open_run, sweep

pytestmark = pytest.mark.skipif(os.name != "posix", reason="--model-python needs POSIX")
MODEL_PYTHON = os.environ.get("LEAKSIM_TEST_PYTHON", sys.executable)
SOURCE = """
import multiprocessing, os, pathlib, signal, time
import numpy as np
from leaksim.models import FromTracks, Prediction
from leaksim.sim import AgentType, MapElementType

DIRECTORY = pathlib.Path(__file__).parent

class Model:
    dt_s, history_steps = 0.1, 6

    def __init__(self, fault="", start_s=0.0):
        print("loading the model")
        self.fault, self.start_s = fault, start_s
        with (DIRECTORY / "pids").open("a") as file:
            print(os.getpid(), file=file)

    def predict(self, history, plans):
        if history.time[0] >= self.start_s and self.fault:
            exec(self.fault)
        lane_counts = (history.get_map_polylines(30).types == MapElementType.LANE_BOUNDARY).sum(axis=1)
        times_s = 0.1 * np.arange(1, plans.shape[2] + 1)[:, None]
        positions = history.agents[:, :, -1:, :2] + history.velocity()[:, :, None] * times_s
        is_vehicle = (history.agent_types == AgentType.VEHICLE)[:, None, :, None, None]
        positions = positions[:, None] + 0.05 * plans[:, :, None, :, :2] * is_vehicle
        shifts = 0.01 * lane_counts[:, None, None, None, None]
        return Prediction(np.stack([positions, positions + shifts], axis=2))

def get_last_position(rows):
    return np.array([rows["x"][-1], rows["y"][-1]]), np.array([rows["vx"][-1], rows["vy"][-1]])

def extrapolate(tracks, plan, vector_map):
    assert vector_map.lanes
    states = {name: get_last_position(tracks[tracks["track"] == name]) for name in set(tracks["track"])}
    return {name: position + 0.5 * velocity * np.arange(1, 7)[:, None] for name, (position, velocity) in states.items()}

TrackModel = FromTracks(extrapolate, as_frame=False)

def create_with_pool():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.map_async(get_last_position, [dict.fromkeys(["x", "y", "vx", "vy"], [0])]).get(60)
    return TrackModel
"""
STUDY_OPTIONS = {"scenario": "crosswalk", "episodes": 2, "progress": False}
SWEEP_OPTIONS = STUDY_OPTIONS | {"k": 1, "baselines": False, "chunk": 1}


@pytest.fixture
def spec(tmp_path):
    (tmp_path / "model.py").write_text(SOURCE)
    return f"{tmp_path}/model.py:Model"


def list_running_processes(processes):
    running = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            running += [process] * (process.status() != psutil.STATUS_ZOMBIE)
    return running


def wait_until(condition):
    deadline_s = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.05)


def test_tables_equal_those_in_process(spec, tmp_path, capfd):
    options = STUDY_OPTIONS | {"search_budget": 0, "every": 4.0, "repair": "past-only"}
    actual = leak(spec, model_python=MODEL_PYTHON, **options)
    assert "loading the model" not in capfd.readouterr().out
    (pid,) = (tmp_path / "pids").read_text().split()
    assert int(pid) != os.getpid()
    expected = leak(spec, **options)
    assert actual.info["hash"] == expected.info["hash"]
    for name, table in expected.tables.items():
        pd.testing.assert_frame_equal(actual.tables[name], table)


def test_track_adapter_and_process_pool_work(spec):
    checks = check_world_model(spec.replace(":Model", ":create_with_pool"), model_python=MODEL_PYTHON)
    assert {check.outcome for check in checks} == {"passed", "measured"}


@pytest.mark.parametrize(
    ("fault", "expected_message", "expected_details"),
    [
        ("1 / 0", "raised ZeroDivisionError: division by zero (scene val-00000 at 2 s)", "in predict"),
        ("raise SystemExit(0)", "raised SystemExit: 0", "loading the model"),
        ("os.kill(os.getpid(), signal.SIGSEGV)", "was ended by SIGSEGV", "in predict"),
        ("os._exit(0)", "exited with status 0", "loading the model"),
        ("sum(range(10**15))", "exceeded --model-timeout 2 s", ""),
    ],
)
def test_failure_is_one_line_after_its_traceback(spec, tmp_path, capfd, fault, expected_message, expected_details):
    arguments = "--model", spec, "--model-args", f"fault={fault}", "--model-timeout", "2", "--episodes", "2"
    assert main(["leak", *arguments, "--model-python", MODEL_PYTHON, "--out", str(tmp_path / "run")]) == 2
    details, _, message = capfd.readouterr().err.partition("leaksim leak: ")
    assert expected_message in message.splitlines()[0] and expected_details in details


def test_interpreter_that_has_leaksim_may_import_all_of_it():
    checks = check_world_model("leaksim.models:ConstantVelocity", model_python=sys.executable)
    assert {check.outcome for check in checks} == {"passed", "measured"}


def test_unusable_interpreter_is_named(spec):
    with pytest.raises(InputError, match="neither an executable"):
        check_world_model(spec, model_python="/no/such/python")
    with pytest.raises(PluginError, match="exited with status 1"):
        check_world_model(spec, model_python="false")
    with pytest.raises(InputError, match="oracle is not one"):
        check_world_model("oracle", model_python=MODEL_PYTHON)


@pytest.fixture(scope="module")
def uninterrupted_episodes(tmp_path_factory):
    (path := tmp_path_factory.mktemp("uninterrupted") / "model.py").write_text(SOURCE)
    return sweep(model=f"{path}:Model", **SWEEP_OPTIONS).episodes


@pytest.mark.parametrize("killed_process", ["leaksim", "model"])
def test_killing_either_process_leaves_no_orphan_and_the_run_resumes(
    spec, tmp_path, uninterrupted_episodes, killed_process
):
    blocked_path, run_path = tmp_path / "blocked", tmp_path / "run"
    fault = (
        "if list(DIRECTORY.glob('run/chunks/*.npz')) and not (DIRECTORY / 'blocked').exists():"
        " multiprocessing.get_context('fork').Process(target=time.sleep, args=[600]).start();"
        " (DIRECTORY / 'blocked').touch(); sum(range(10**15))"
    )
    options = SWEEP_OPTIONS | {"model": spec, "model_args": {"fault": fault}}
    code = (
        f"from leaksim.studies import sweep; sweep(**{options}, model_python={MODEL_PYTHON!r}, out={str(run_path)!r})"
    )
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: blocked_path.exists() or process.poll() is not None)
        descendants = psutil.Process(process.pid).children(recursive=True)
        assert len(descendants) >= 2
        os.kill(process.pid if killed_process == "leaksim" else int((tmp_path / "pids").read_text()), signal.SIGKILL)
    wait_until(lambda: not list_running_processes(descendants))
    sweep(**options, model_python=MODEL_PYTHON, out=run_path)
    pd.testing.assert_frame_equal(open_run(run_path).episodes, uninterrupted_episodes, check_dtype=False)
