"""The tables `events` and `trajectories`, against worked cases and the episode metrics."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from leaksim.errors import InputError
from leaksim.planning import LatticeSampler, SamplingPlanner
from leaksim.studies import open_run, sweep
from tests.helpers import PlantedLeakModel
from tests.rollout.planners import create_decision
from tests.scenes.logs.drives import make_times
from tests.scenes.logs.tracks import make_table, make_track

TIMES = make_times(12)


def sweep_toward_obstacle(obstacle, model):
    """Return the events of an ego that keeps 10 m/s from x = 0 toward `obstacle`."""
    table = make_table(make_track("ego", speed=10, times=TIMES), obstacle)
    planner = SamplingPlanner(LatticeSampler([0.0]))
    return sweep(1, data=table, model=model, causal=model, planner=planner, baselines=False, progress=False).events


def test_crash_and_near_miss_have_worked_times_and_gaps():
    events = sweep_toward_obstacle(make_track("wall", 64.45, times=TIMES), "constant-velocity")
    columns = ["event", "time", "track", "speed", "other_speed", "decision_time", "believed_gap", "true_gap"]
    # The bumpers meet after 60.45 m. At a decision at t s, the plan covers 10 (t + 3) m.
    assert events[columns].to_numpy().tolist() == [
        ["near_miss", 4.6, "wall", 10, 0, 3.0, 0.45, 0.45],
        ["crash_at_fault", 6.1, "wall", 10, 0, 4.5, -14.55, -14.55],
    ]


def test_agent_that_appears_late_is_explained_by_its_first_observation():
    events = sweep_toward_obstacle(make_track("wall", 46.45, times=TIMES[TIMES >= 4]), "constant-velocity")
    crash = events.iloc[-1]
    assert (crash["event"], crash["time"], crash["decision_time"]) == ("crash_other", 4.3, 4.0)
    assert crash["true_gap"] == pytest.approx(42.45 - 70)


class BrakeOncePlanner:
    """Plans to brake at 4 m/s² at 4.5 s, and otherwise keeps its speed."""

    def plan(self, model, history, task):
        return create_decision(history, np.where(history.time == 4.5, -4.0, 0.0))


def test_crash_is_explained_by_the_first_plan_that_collides():
    table = make_table(make_track("ego", speed=10, times=TIMES), make_track("wall", 63, times=TIMES))
    options = {"model": "constant-velocity", "causal": "constant-velocity", "baselines": False, "progress": False}
    crash = sweep(1, data=table, planner=BrakeOncePlanner(), **options).events.iloc[-1]
    # The plan at 4.5 s stops at 57.5 m, before the contact at 59 m. That at 5 s keeps 8 m/s from 49.5 m.
    assert (crash["event"], crash["time"], crash["decision_time"]) == ("crash_at_fault", 6.2, 5.0)
    assert crash["true_gap"] == pytest.approx(59 - 49.5 - 8 * 3)


@pytest.fixture(scope="module")
def run():
    return sweep([0, 3], model=PlantedLeakModel(1.0), episodes=8, model_seeds=0, chunk=5, progress=False)


def test_event_counts_equal_the_episode_metrics(run):
    episodes = run.episodes.set_index(["arm", "scene"])
    assert episodes["crash_at_fault"].any()
    for metric, query in {
        "hard_brakes": "event == 'hard_brake'",
        "unnecessary_brakes": "is_unnecessary",
        "near_misses": "event == 'near_miss'",
        "crash_at_fault": "event == 'crash_at_fault'",
    }.items():
        counts = run.events.query(query).groupby(["arm", "scene"]).size().reindex(episodes.index, fill_value=0)
        assert counts.tolist() == episodes[metric].tolist()


def test_believed_gap_is_the_models_and_explains_a_crash(run):
    crashes = run.events.query("event == 'crash_at_fault'")
    assert (crashes["track"] == "lead").all()
    assert crashes["believed_gap"].median() > 0 > crashes["true_gap"].median()
    assert run.events.query("arm == 'logged'")["believed_gap"].isna().all()
    oracle = sweep(1, "cut-in", model="oracle", causal="oracle", baselines=False, episodes=20, progress=False).events
    assert oracle["true_gap"].notna().sum() > 3
    np.testing.assert_allclose(oracle["believed_gap"], oracle["true_gap"], atol=2e-3)


def test_trajectories_match_events_and_survive_saving(run, tmp_path):
    brakes = run.events.query("event == 'hard_brake'").merge(run.trajectories, on=["arm", "scene", "time"])
    assert len(brakes) == run.episodes["hard_brakes"].sum()
    np.testing.assert_allclose(brakes[["speed_x", "acceleration_x"]], brakes[["speed_y", "acceleration_y"]], atol=1e-3)
    run.save(tmp_path / "first").save(tmp_path / "second")
    stored = open_run(tmp_path / "second")
    assert "trajectories" not in vars(stored)
    pd.testing.assert_frame_equal(stored.get_table("trajectories"), run.trajectories)


def test_error_names_the_reason_for_missing_trajectories():
    with pytest.raises(InputError, match=r"written by leaksim 0\.1\.0"):
        open_run(Path(__file__).parents[1] / "release/fixtures/sweep_run").get_table("trajectories")
    with pytest.raises(InputError, match="dry run"):
        sweep(1, model="constant-velocity", baselines=False, episodes=1, dry_run=True).get_table("trajectories")
