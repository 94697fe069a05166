"""The safety check of a prediction with several modes."""

from dataclasses import replace

import numpy as np
import pytest

from leaksim.errors import PluginError
from leaksim.models import ConstantVelocity, Prediction
from leaksim.models.sampling import AveragedSampler
from leaksim.planning import check_plan_safety, judge
from leaksim.plans import constant_acceleration
from leaksim.rollout import RolloutConfig
from leaksim.studies import sweep
from tests.helpers import create_paper_simulator, create_steady_road
from tests.models.multimodal import ShiftedModesModel
from tests.planning.helpers import create_paper_task

LEAD = '{ name = "lead", script = "same", speed = 10, ahead_of = "ego", gap = 15 }'
FOLLOWER = '{ name = "follower", script = "same", speed = 10, behind = "ego", gap = 15 }'


def check_modes(shifts_m, probabilities, headings=None, **task_changes):
    """Check constant speed against a lead and a follower 15 m away, displaced by `shifts_m` [K, 2 agents, 2]."""
    source = create_steady_road([LEAD, FOLLOWER])
    config = RolloutConfig.create(source.config, 1.0)
    simulator = config.create_simulator(source.build(["val-00000"]))
    history = simulator.history()
    plans = constant_acceleration(history, [0.0])
    positions = ConstantVelocity().predict(history, plans.poses(history))[:, :, None] + np.array(shifts_m)[:, :, None]
    headings = None if headings is None else np.full(positions.shape[:-1], headings)
    task = replace(config.create_task(simulator, np.arange(1)), **({"rear_check": True} | task_changes))
    return check_plan_safety(history, plans, Prediction(positions, np.array(probabilities)[None, None], headings), task)


UNCHANGED, LEAD_BRAKES, FOLLOWER_CLOSES = [[0, 0], [0, 0]], [[-10, 0], [0, 0]], [[0, 0], [14.5, 0]]


def test_planner_never_plans_against_the_mean_of_modes():
    assert check_modes([[[-10, 4], [0, 0]], [[-10, -4], [0, 0]]], [0.5, 0.5]).passes.item()  # the mean is in the lane
    assert not check_modes([[[10, 0], [0, 0]], LEAD_BRAKES], [0.5, 0.5]).passes.item()  # the mean is safe


@pytest.mark.parametrize(("probability", "max_risk", "expected_m"), [(0.04, 0.05, -4), (0.06, 0.05, 6), (1e-4, 0, 6)])
def test_shortfall_is_that_at_the_risk_limit(probability, max_risk, expected_m):
    safety = check_modes([UNCHANGED, LEAD_BRAKES], [1 - probability, probability], max_risk=max_risk)
    assert safety.front.item() == pytest.approx(expected_m, abs=0.05)  # 11 m are required


def test_risks_ahead_and_behind_add_up():
    joint = check_modes([UNCHANGED, LEAD_BRAKES, FOLLOWER_CLOSES], [0.92, 0.04, 0.04])
    assert joint.front_safe.item() and not joint.passes.item()
    both = np.add(LEAD_BRAKES, FOLLOWER_CLOSES)
    assert check_modes([UNCHANGED, both], [0.96, 0.04]).passes.item()
    assert not check_modes([UNCHANGED, both], [[0.96, 0.96], [0.04, 0.04]]).passes.item()  # independent: 7.8%


def test_given_headings_turn_the_boxes():
    beside_lane = [[[-10, 2.6], [0, 0]]]
    assert check_modes(beside_lane, [1.0], headings=0.0).passes.item()
    assert not check_modes(beside_lane, [1.0], headings=np.pi / 2).passes.item()


def test_pooled_draws_may_exceed_the_mode_limit_of_one_call():
    simulator = create_paper_simulator(1)
    history, task = simulator.history(), create_paper_task(simulator)
    plans = constant_acceleration(history, [0.0, 4.0])
    actual = judge(AveragedSampler(ShiftedModesModel([[0, 0]] * 64), 5), history, plans, task)
    np.testing.assert_allclose(actual.front, judge(ConstantVelocity(), history, plans, task).front)


def test_sweep_with_equal_modes_matches_plain_positions():
    options = {"k": [0, 0.5, 1], "repair": "g-computation", "continuation": "fixed", "baselines": False, "episodes": 2}
    options |= {"scenario": create_steady_road([LEAD], seconds=7), "progress": False}
    expected = sweep(model=ConstantVelocity(), **options).episodes
    actual = sweep(model=ShiftedModesModel([[0, 0]] * 2), **options).episodes
    np.testing.assert_allclose(actual["progress"], expected["progress"])


def test_max_risk_decides_whether_a_rare_mode_slows_the_ego():
    model = ShiftedModesModel([[0, 0], [-8, 0]], [0.9, 0.1])
    options = {"k": 1, "scenario": create_steady_road([LEAD]), "baselines": False, "episodes": 2, "progress": False}
    progress_m = [sweep(model=model, max_risk=risk, **options).episodes["progress"][0] for risk in (0.05, 0.2)]
    assert progress_m[0] < progress_m[1] - 2


def test_planner_may_not_leave_the_offsets():
    with pytest.raises(PluginError, match=r"offset of -1\.\d+ m, outside task.offsets = \(-1, 1\)"):
        sweep(
            1, model="constant-velocity", planner_args={"offsets": [-12]}, baselines=False, episodes=1, progress=False
        )
