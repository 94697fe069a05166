"""A leak test of several scenarios equals the separate ones, and pools their scenes."""

import pandas as pd

from leaksim.runs.multi_scenario import split_by_scenario
from leaksim.studies import leak
from tests.helpers import PlantedLeakModel


def test_each_scenario_equals_its_own_leak_test(tmp_path):
    options = {"model": PlantedLeakModel(0.5, 0.2), "episodes": 3, "every": 8, "search_budget": 34, "progress": False}
    run, alone = leak(scenario=["paper", "cut-in"], out=tmp_path, **options), leak(scenario="cut-in", **options)
    assert list(run.info["sources"]) == ["paper", "cut-in"]
    assert run.summary["scenes"].tolist() == [6]
    view = split_by_scenario(run)["cut-in"]
    assert view.info["protocol"] == alone.info["protocol"]
    assert view.open_source().name == "cut-in"
    pd.testing.assert_frame_equal(view.checks, alone.checks.drop(columns="scenario"))
    for name in ("scene_betas", "scene_sums", "scene_checks"):
        expected = alone.get_table(name).drop(columns="scenario")
        pd.testing.assert_frame_equal(view.get_table(name), expected.assign(scene="cut-in/" + expected["scene"]))
