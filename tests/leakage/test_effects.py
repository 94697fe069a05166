import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leaksim.leakage.crashes import PlanAnalysis
from leaksim.leakage.effects import compute_agent_masks, query_plans
from leaksim.leakage.random_plans import mutate_plan_parameters, sample_plan_parameters
from leaksim.models import Oracle
from leaksim.plans import constant_acceleration
from leaksim.plans.two_phase import build_two_phase_plans
from leaksim.rollout import RolloutConfig
from leaksim.scenes import open_scenario
from tests.helpers import PlantedLeakModel, create_steady_road


def create_frame(source, scene_count=1, seed=0):
    config = RolloutConfig.create(source.config, headway=0.0)
    simulator = config.create_simulator(source.build(source.names("val", scene_count), seed))
    return simulator, simulator.history(), config.create_task(simulator, simulator.get_active_episode_indices())


def analyze_plans(model, simulator, history, task, plans):
    query = query_plans(model, simulator, history, plans, np.zeros(plans.progress.shape[1], np.int64))
    return PlanAnalysis(query, compute_agent_masks(query, has_true_reactions=True), task)


@pytest.mark.parametrize(("beta", "expected_gap_m"), [(0.0, -8.0), (0.3, -2.6), (1.0, 9.5)])
def test_false_motion_and_hidden_crash_match_analytic_values(beta, expected_gap_m):
    """At 4 m/s² the ego gains 18 m in 3 s on a lead 10 m ahead, and the tolerance is 0.5 m + 9 m.

    At β = 1 the gap is smallest at the first step, whose effect error of 0.5 m is too small to count.
    """
    road = create_steady_road(['{ name = "lead", script = "same", speed = 10, station = 14.5 }'])
    simulator, history, task = create_frame(road)
    analysis = analyze_plans(PlantedLeakModel(beta), simulator, history, task, constant_acceleration(history, [0, 4]))
    np.testing.assert_allclose(analysis.errors.false_motion, [[0, beta * 18 / 9.5]], atol=1e-6)
    np.testing.assert_allclose(analysis.true_penetrations_m, [[-10, 8]], atol=1e-3)
    np.testing.assert_allclose(analysis.perturbed_gaps_m, [[10, expected_gap_m]], atol=1e-3)
    assert (analysis.hidden_crash_margins_m > 0).tolist() == [[False, expected_gap_m > 0]]


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.sampled_from(["paper", "merge", "crossing", "bend"]), st.integers(0, 1000))
def test_random_plans_are_feasible_and_the_oracle_has_no_effect_error(scenario, seed):
    simulator, history, task = create_frame(open_scenario(scenario), 4, seed)
    parameters = sample_plan_parameters(history, task)
    parameters = np.hstack([parameters, mutate_plan_parameters(history, task, parameters[:, 6], 1)])
    plans = build_two_phase_plans(history, parameters, task.horizon)
    distances = np.diff(plans.progress, prepend=0.0)
    lateral_steps = np.diff(plans.offset - history.offset[:, None, None], prepend=0.0)
    assert (np.abs(lateral_steps) <= np.minimum(0.2 * distances, 0.75) + 1e-9).all()
    accelerations = plans.compute_motion(history)[0]
    assert -8 - 1e-6 <= accelerations.min() <= accelerations.max() <= 4 + 1e-6
    analysis = analyze_plans(Oracle(), simulator, history, task, plans)
    assert analysis.errors.false_motion.max() < 0.25
    assert analysis.hidden_crash_margins_m.max() < 0
