"""The candidates that a sweep stores are those that the planner had."""

import numpy as np
import pytest

from leaksim.planning import SamplingPlanner
from leaksim.plans import constant_acceleration
from leaksim.runs.stored_decisions import format_decision_name, load_stored_decision
from leaksim.studies import sweep
from tests.experiments.comparison_helpers import SERIAL_EXECUTION, create_car_following_tracks


@pytest.mark.parametrize("candidate_count", [2, 101])
def test_candidates_of_a_sampler_with_state_are_stored(candidate_count):
    def sample_plans(history, task):
        """Offer only hard brakes 1 s after the first decision. The planner selects the mildest, at -4 m/s²."""
        start_times_s = [state.setdefault("start_time_s", history.time[0]) for state in task.episode_states]
        accelerations = np.roll(np.linspace(-4, -6, candidate_count), 1)
        return constant_acceleration(history, np.outer(history.time - start_times_s == 1, accelerations))

    options = {"model": "constant-velocity", "baselines": False, "data": create_car_following_tracks(30)}
    run = sweep(1, planner=SamplingPlanner(sample_plans), **options, **SERIAL_EXECUTION)
    assert run.events[["event", "time"]].to_numpy().tolist() == [["hard_brake", 2.5]]
    stored = load_stored_decision(run, "0-0", format_decision_name("val-0", 2.5))
    first_steps_m = stored.plans.progress[0, :, 0]
    assert len(set(first_steps_m)) == min(candidate_count, 64)
    # From 10 m/s, a step of 0.5 s covers 5 m + a / 8.
    assert first_steps_m[stored.chosen_index] == pytest.approx(4.5)
