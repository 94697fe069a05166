"""The fault rule on logs: label errors, and agents that appear too late to avoid."""

import numpy as np
import pytest

from leaksim.models import ConstantVelocity, Oracle
from leaksim.planning import LatticeSampler, SamplingPlanner
from leaksim.rollout import compute_episode_metrics
from tests.scenes.logs.drives import make_times, run_log
from tests.scenes.logs.tracks import make_table, make_track

TIMES = make_times(12)
NON_BRAKING_PLANNER = SamplingPlanner(LatticeSampler([0.0]))


@pytest.mark.parametrize(("overlap_m", "expected_logged_crashes"), [(0.1, 0), (0.5, 1)])
def test_only_an_ego_on_its_log_has_a_label_tolerance(overlap_m, expected_logged_crashes):
    table = make_table(make_track("ego", speed=10, times=TIMES), make_track("parked", 50, 2 - overlap_m, times=TIMES))
    assert compute_episode_metrics(run_log(table))["crash_at_fault"] == expected_logged_crashes
    slower_planner = SamplingPlanner(LatticeSampler([-0.5]))
    assert compute_episode_metrics(run_log(table, ConstantVelocity(), slower_planner))["crash_at_fault"] == 1


@pytest.mark.parametrize(("gap_m", "expected_crashes"), [(2, (0, 1)), (20, (1, 0))])
def test_crash_is_at_fault_only_if_braking_from_the_first_observation_avoids_it(gap_m, expected_crashes):
    obstacle = make_track("obstacle", 40 + 4 + gap_m, times=TIMES[TIMES >= 4])  # the ego is at 40 m when it appears
    table = make_table(make_track("ego", speed=10, times=TIMES), obstacle)
    metrics = compute_episode_metrics(run_log(table, ConstantVelocity(), NON_BRAKING_PLANNER))
    assert (metrics["crash_at_fault"], metrics["crash_other"]) == expected_crashes


def test_oracle_is_not_at_fault_with_an_obstacle_that_appears_at_any_distance():
    tables = [
        make_table(
            make_track("ego", speed=10, times=TIMES),
            make_track("obstacle", 44 + gap_m, times=TIMES[TIMES >= 3.8]),
            scene=f"{gap_m:04.1f}",
        )
        for gap_m in np.arange(0.5, 25, 0.5)
    ]
    metrics = compute_episode_metrics(run_log(make_table(*tables), Oracle()))
    assert not metrics["crash_at_fault"].any()
    assert 0 < metrics["crash_other"].sum() < len(tables)
