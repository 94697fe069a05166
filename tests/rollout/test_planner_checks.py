"""A planner's state for each episode, and the checks that reject any other state."""

import pandas as pd
import pytest

from leaksim.cli import main
from leaksim.errors import PluginError
from leaksim.planning import load_planner
from leaksim.rollout.planner_checks import run_planner_checks
from leaksim.studies import sweep
from tests.helpers import create_paper_simulator
from tests.planning.helpers import PAPER_ROLLOUT_CONFIG
from tests.rollout import planners

OPTIONS = {"k": 1, "model": "constant-velocity", "causal": "constant-velocity", "baselines": False, "episodes": 5}


@pytest.mark.parametrize(
    ("planner", "expected_failure"),
    [
        (planners.AlternatingPlanner(), None),
        (load_planner("random"), None),
        (planners.CallCountingPlanner(), "repeatability"),
        (planners.UnseededPlanner(), "repeatability"),
        (planners.RowWarmStartPlanner(), "episodes that end"),
        (planners.BatchMeanPlanner(), "episodes that end"),
        (planners.AlternatingPlanner(11), "valid decisions"),
    ],
)
def test_first_failed_check_names_the_fault(planner, expected_failure):
    checks = run_planner_checks(planner, create_paper_simulator().scenes, PAPER_ROLLOUT_CONFIG)
    assert next((check.check for check in checks if check.outcome == "failed"), None) == expected_failure


def test_sweep_rejects_a_planner_with_hidden_state():
    with pytest.raises(PluginError, match=r"RowWarmStartPlanner fails the check .* task\.episode_states"):
        sweep(planner=planners.RowWarmStartPlanner(), **OPTIONS)


def test_episode_states_make_results_independent_of_the_chunk_size():
    whole, split = (sweep(planner=planners.AlternatingPlanner(), chunk=chunk, **OPTIONS) for chunk in (5, 2))
    assert whole.episodes["seconds"].nunique() > 1  # some episodes end early, so the rows shift
    pd.testing.assert_frame_equal(whole.trajectories, split.trajectories)
    pd.testing.assert_frame_equal(whole.events, split.events)
    for _, trajectory in whole.trajectories.groupby("scene"):
        assert trajectory["acceleration"].tolist() == pytest.approx([2.9 * (-1) ** i for i in range(len(trajectory))])


@pytest.mark.parametrize(("name", "expected_status"), [("AlternatingPlanner", 0), ("CallCountingPlanner", 1)])
def test_check_command_reports_each_planner_check(name, expected_status, capsys):
    assert main(["check", "--planner", f"{planners.__file__}:{name}"]) == expected_status
    assert "passed   valid decisions" in capsys.readouterr().out
