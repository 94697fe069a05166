"""The sampling planner: batching, ranking and loading."""

import numpy as np
import pytest

from leaksim.errors import InputError
from leaksim.models import ConstantVelocity, Dose
from leaksim.planning import ACCELERATIONS, PlanSafety, SamplingPlanner, load_planner, ranking
from leaksim.plans import constant_acceleration
from leaksim.rollout import query_planner
from tests.helpers import create_paper_simulator
from tests.models.helpers import PAPER_REFERENCES
from tests.planning.helpers import PAPER_ROLLOUT_CONFIG, create_paper_task


def score_candidate_naively(speed, desired_speed, acceleration, prediction):
    """Return one candidate's sort key in the paper's planner: shortfalls, cost, acceleration and first progress."""
    times = np.minimum(0.5 * np.arange(1, 7), speed / -acceleration if acceleration < 0 else 3)
    progress = speed * times + acceleration * times**2 / 2
    speeds = speed + acceleration * times
    lead_x, follower_x = prediction[0, :, 0], prediction[1, :, 0]
    front_shortfall = (1 + speeds - (lead_x - progress - 4.5)).max()
    rear_shortfall = (1 - (progress - follower_x - 4.5)).max()
    cost = abs(acceleration - np.clip(0.5 * (desired_speed - speed), -2, 2))
    return round(max(front_shortfall, 0), 6), round(max(rear_shortfall, 0), 6), cost, acceleration, progress[0]


def test_selection_matches_naive_implementation_of_paper_planner():
    simulator = create_paper_simulator(12)
    model = Dose(ConstantVelocity(), PAPER_REFERENCES.get("whole-plan"), 2.5)
    fallback_count = 0
    for _ in range(25):
        history, decision = query_planner(simulator, model, SamplingPlanner(), PAPER_ROLLOUT_CONFIG)
        prediction = model.predict(history, decision.plans.poses(history))
        desired_speeds = create_paper_task(simulator).desired_speed
        for row, speed in enumerate(history.speed):
            front_shortfall, rear_shortfall, _, _, expected_progress = min(
                score_candidate_naively(speed, desired_speeds[row], acceleration, prediction[row, plan_index])
                for plan_index, acceleration in enumerate(ACCELERATIONS)
            )
            fallback_count += (front_shortfall, rear_shortfall) != (0, 0)
            assert decision.plans.progress[row, decision.chosen[row], 0] == pytest.approx(expected_progress, abs=1e-9)
        simulator.step(decision.plans.select(decision.chosen))
    assert fallback_count > 5


def test_scene_batching_does_not_change_safety(monkeypatch):
    simulator = create_paper_simulator(7)
    _, unbatched = query_planner(simulator, ConstantVelocity(), SamplingPlanner(), PAPER_ROLLOUT_CONFIG)
    monkeypatch.setattr("leaksim.planning.sampling._MAX_POSITIONS_PER_BATCH", 2000)
    _, batched = query_planner(simulator, ConstantVelocity(), SamplingPlanner(), PAPER_ROLLOUT_CONFIG)
    assert 0 < unbatched.safe.mean() < 1
    np.testing.assert_array_equal(batched.safe, unbatched.safe)


def test_ranking_breaks_tie_by_lower_acceleration():
    simulator = create_paper_simulator(1)
    task = create_paper_task(simulator)
    history = simulator.history().replace(speed=task.desired_speed - 1)  # the target acceleration is 0.5 m/s²
    all_safe = PlanSafety(*np.full((2, 1, 11), -np.inf))
    assert ACCELERATIONS[ranking(history, constant_acceleration(history, ACCELERATIONS), all_safe, task)[0, 0]] == 0


@pytest.mark.parametrize(
    ("name", "arguments"), [("latice", {}), ("random", {"count": 10**9}), ("random", {"cuont": 3})]
)
def test_load_planner_rejects_invalid_name_or_arguments(name, arguments):
    with pytest.raises(InputError):
        load_planner(name, arguments)
