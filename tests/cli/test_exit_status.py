"""Exit status 1 is reserved for a failed gate, and user code cannot select the status."""

import runpy
import sys

import pytest

from leaksim.cli import main, model_commands, study_commands
from leaksim.errors import PluginError
from leaksim.studies import sweep

PLUGIN_SOURCE = """
import multiprocessing, sys
from leaksim.models import ConstantVelocity

class Exits:
    def __init__(self, status):
        self.status = status

    def predict(self, *arguments):
        sys.exit(self.status)

    plan = predict

class ExitsOnWorker(Exits):
    def predict(self, history, plans):
        if multiprocessing.parent_process():
            sys.exit(self.status)
        return ConstantVelocity().predict(history, plans)

class ExitsInProperty(Exits):
    @property
    def name(self):
        return "model"

    @property
    def privileged(self):
        sys.exit(self.status)

def exit_in_factory(status):
    sys.exit(status)
"""
SMALL_SWEEP = "sweep --k 1 --model-seeds 0 --no-baselines --episodes 2"


@pytest.fixture(autouse=True)
def plugin_directory(tmp_path, monkeypatch):
    (tmp_path / "plugin.py").write_text(PLUGIN_SOURCE)
    (tmp_path / "script.py").write_text("raise SystemExit(0)")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "arguments",
    [
        "leak --episodes 2 --model plugin.py:Exits --model-args status=0",
        "leak --episodes 2 --model plugin.py:Exits --model-args status=1",
        "leak --episodes 2 --model plugin.py:ExitsInProperty --model-args status=0",
        "leak --episodes 2 --model plugin.py:exit_in_factory --model-args status=1",
        "leak --episodes 2 --model script.py:Model",
        f"{SMALL_SWEEP} --planner plugin.py:Exits --planner-args status=0",
        f"{SMALL_SWEEP} --model plugin.py:ExitsOnWorker --model-args status=1 --workers 2 --chunk 1",
        "view --record still.png --model plugin.py:Exits --model-args status=0",
    ],
)
def test_system_exit_in_a_plugin_is_a_plugin_error(arguments, capsys):
    assert main(arguments.split()) == 2
    stderr = capsys.readouterr().err
    assert "SystemExit" in stderr.splitlines()[-1]
    assert "Traceback" not in stderr


def test_system_exit_in_a_planner_object_is_a_plugin_error():
    class ExitingPlanner:
        def plan(self, model, history, task):
            sys.exit(0)

    with pytest.raises(PluginError, match="planner ExitingPlanner raised SystemExit"):
        sweep(0, planner=ExitingPlanner(), model_seeds=0, baselines=False, episodes=1)


@pytest.mark.parametrize(("module", "arguments"), [("leaksim", ["sweep"]), ("leaksim.sweep", []), ("leaksim.view", [])])
def test_unexpected_exception_exits_with_3_and_a_traceback(module, arguments, monkeypatch, capsys):
    for command in (study_commands.SweepCommand, model_commands.ViewCommand):
        monkeypatch.setattr(command, "run", lambda self: 1 / 0)
    monkeypatch.setattr(sys, "argv", [module, *arguments])
    with pytest.raises(SystemExit) as exit_info:
        runpy.run_module(module, run_name="__main__")
    assert exit_info.value.code == 3
    stderr = capsys.readouterr().err
    assert "Traceback" in stderr and "ZeroDivisionError" in stderr


@pytest.mark.parametrize(
    ("model", "expected_status"),
    [("constant-velocity", 0), ("plugin.py:Exits --model-args status=0", 1), ("script.py:Model", 2)],
)
def test_check_is_a_gate_once_the_model_has_loaded(model, expected_status):
    assert main(f"check --model {model}".split()) == expected_status
