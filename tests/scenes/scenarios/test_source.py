"""Loading of scenario files, and their hashes."""

import os
import subprocess
import sys
from pathlib import Path

from leaksim.scenes import Scenario, open_scenario

PAPER_SCENARIO = open_scenario("paper")


def test_bom_crlf_and_comments_do_not_change_identity(tmp_path):
    path = tmp_path / "custom.TOML"
    path.write_text("\n\n# a comment\n" + PAPER_SCENARIO.text, "utf-8-sig", newline="\r\n")
    assert open_scenario(path).identity == PAPER_SCENARIO.identity


def test_uninstalled_clone_finds_builtin_scenarios():
    """Simulate a clone that shadows a copy from `pip install .`. -S disables an editable install's import hook."""
    command = [sys.executable, "-S", "-m", "leaksim", "scenarios", "paper"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONUTF8": "1"}
    output = subprocess.check_output(command, cwd=Path(__file__).parents[3], env=environment, text=True)
    assert output == PAPER_SCENARIO.text


def test_planner_headway_changes_identity_but_not_training_hash():
    changed_headway = Scenario(PAPER_SCENARIO.text.replace("headway = 1.0", "headway = 2.0"))
    assert changed_headway.training_hash == PAPER_SCENARIO.training_hash
    assert changed_headway.identity != PAPER_SCENARIO.identity
    changed_gap = Scenario(PAPER_SCENARIO.text.replace("[12, 35]", "[12, 36]"))
    assert changed_gap.training_hash != PAPER_SCENARIO.training_hash
