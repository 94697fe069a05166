"""Sweeps of several planners and scenarios equal the separate sweeps."""

import pandas as pd
import pytest

from leaksim.errors import InputError
from leaksim.runs.multi_scenario import split_by_scenario
from leaksim.studies import leak, open_run, sweep
from tests.helpers import PlantedLeakModel

OPTIONS = {"k": [0, 1], "model": PlantedLeakModel(1.0), "baselines": False, "episodes": 3, "progress": False}


def test_each_planner_and_scenario_equals_its_own_sweep(tmp_path):
    planners = {"scenario": ["paper", "cut-in"], "planner": ["sampling", "few=random"], "planner_args": ["few.count=5"]}
    sweep(out=tmp_path, label="both", **planners, **OPTIONS)
    run = open_run(tmp_path)
    alone = sweep(scenario="cut-in", planner="random", planner_args={"count": 5}, **OPTIONS)
    assert run.info["label"] == "both"
    for name in ("summary", "episodes", "events", "trajectories"):
        rows = run.get_table(name).query("scenario == 'cut-in' and planner == 'few'").reset_index(drop=True)
        expected = alone.get_table(name)
        assert rows["arm"].tolist() == [f"{arm} with few" for arm in expected["arm"]]
        pd.testing.assert_frame_equal(rows[expected.columns[1:]], expected.iloc[:, 1:])
    part = split_by_scenario(run)["cut-in"]
    assert part.open_source().name == "cut-in"
    assert set(part.differences["arm"] + " - " + part.differences["reference"]) == {
        f"k={k} with few - k={k} with sampling" for k in (0, 1)
    }
    assert not part.differences.query("metric == 'error'")[["difference", "low", "high"]].to_numpy().any()
    assert "cut-in: k=1 with few" in run.save(tmp_path)._repr_html_()


def test_sweep_and_leak_report_the_same_forecasting_error():
    error_m = sweep(**OPTIONS).summary.query("k == 1")["error"].iloc[0]
    leak_run = leak(OPTIONS["model"], episodes=3, search_budget=0, closed_loop=False, progress=False)
    assert error_m == pytest.approx(leak_run.summary["error"].iloc[0])


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"scenario": ["paper", "all"]}, "--scenario lists paper twice"),
        ({"planner": ["a=sampling", "a=random"]}, "--planner lists a twice"),
        ({"planner": ["sampling", "random"], "planner_args": ["randm.count=3"]}, "unknown planner name 'randm'"),
    ],
)
def test_ambiguous_conditions_are_rejected(keywords, message):
    with pytest.raises(InputError, match=message):
        sweep(**OPTIONS | keywords)
