"""The lattice and random samplers, and the example CEM planner."""

from pathlib import Path

import numpy as np
import pytest

from leaksim.models import ConstantVelocity
from leaksim.planning import load_planner
from leaksim.rollout import RolloutConfig, compute_episode_metrics, query_planner, run_closed_loop
from leaksim.studies import sweep
from tests.helpers import create_paper_simulator, create_steady_road
from tests.planning.helpers import PAPER_ROLLOUT_CONFIG

CEM_PLANNER_SPEC = f"{Path(__file__).parents[2]}/planners/cem.py:CrossEntropy"


@pytest.mark.parametrize("planner", ["lattice", "random", CEM_PLANNER_SPEC])
def test_dose_increases_hard_brakes_for_each_planner(planner):
    run = sweep([0, 3], planner=planner, model_seeds=0, episodes=6, baselines=False, workers=1, progress=False)
    hard_brakes = run.episodes.groupby("arm")["hard_brakes"].sum()
    assert hard_brakes["k=3"] > 1.5 * hard_brakes["k=0"]
    assert run.episodes.query("k == 0")["crash_at_fault"].sum() == 0


@pytest.mark.parametrize("planner", ["random", CEM_PLANNER_SPEC])
def test_sampled_plans_are_independent_of_other_scenes(planner):
    def compute_decision(episode_count):
        simulator = create_paper_simulator(episode_count)
        return query_planner(simulator, ConstantVelocity(), load_planner(planner), PAPER_ROLLOUT_CONFIG)[1]

    small_batch, large_batch = compute_decision(2), compute_decision(5)
    np.testing.assert_array_equal(small_batch.plans.offset, large_batch.plans.offset[:2])
    np.testing.assert_array_equal(small_batch.chosen, large_batch.chosen[:2])
    assert not np.array_equal(large_batch.plans.offset[0], large_batch.plans.offset[1])
    assert np.abs(large_batch.plans.offset).max() <= 1


@pytest.mark.parametrize("planner", ["lattice", "random", CEM_PLANNER_SPEC])
def test_lateral_candidates_pass_vehicle_that_partly_blocks_lane(planner):
    source = create_steady_road(['{ name = "parked", station = 70, offset = -1.5 }'], seconds=20)
    rollout_config = RolloutConfig.create(source.config)
    trace = run_closed_loop(source.build(["x"]), rollout_config, ConstantVelocity(), load_planner(planner))
    metrics = compute_episode_metrics(trace)
    assert metrics["crash_at_fault"][0] == 0
    assert metrics["progress"][0] > 120
