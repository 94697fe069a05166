"""One config field is a flag, a Python keyword and a protocol entry."""

import inspect
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from leaksim.cli.parser import parse_command
from leaksim.cli.study_commands import SweepCommand
from leaksim.experiments.config import SweepConfig
from leaksim.options import declare_option
from leaksim.runs.config import build_protocol_entries
from leaksim.studies import judged
from leaksim.studies.signatures import expand_config_parameters
from tests.helpers import PlantedLeakModel


@dataclass(frozen=True, kw_only=True)
class ExtendedConfig(SweepConfig):
    """Extension."""

    jerk_limit: float = declare_option(2.0, "Maximum jerk.", type=float)


@dataclass(frozen=True)
class ExtendedCommand(SweepCommand, ExtendedConfig):
    """Run an extended sweep."""


def test_new_field_becomes_flag_keyword_and_protocol_entry():
    command = parse_command({"sweep": ExtendedCommand}, ["sweep", "--jerk-limit", "3.5"])
    describe = expand_config_parameters(ExtendedConfig)(build_protocol_entries)
    assert command.jerk_limit == 3.5
    assert inspect.signature(describe).parameters["jerk_limit"].default == 2.0
    assert describe(jerk_limit=3.5)["jerk_limit"] == 3.5


def test_model_name_is_not_parsed_for_a_seed():
    model = PlantedLeakModel(0)
    model.name = "net (seed 7)"
    summary = judged(model, episodes=1).summary
    assert set(summary["model"]) == {"net (seed 7)"}
    assert summary["model_seed"].isna().all()


def test_mypy_checks_calls_to_study_functions(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "user.py").write_text(
        "from leaksim.studies import leak, sweep\n"
        "directory: int = sweep([0, 1], 'paper', episodes=5).directory\n"
        "leak('causal', episodes='five')\n"
    )
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "user.py"]
    errors = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True).stdout
    assert 'user.py:2: error: Incompatible types in assignment (expression has type "Path | None"' in errors
    assert 'user.py:3: error: Argument "episodes"' in errors
