"""The safety check, and the hint `wanted`."""

import numpy as np
import pytest

from leaksim.errors import InputError
from leaksim.models import ConstantVelocity, Dose
from leaksim.planning import check_plan_safety
from leaksim.plans import constant_acceleration
from leaksim.rollout import RolloutConfig, compute_episode_metrics, run_closed_loop
from tests.helpers import create_paper_simulator, create_steady_road
from tests.models.helpers import PAPER_REFERENCES, PAPER_SCENARIO
from tests.planning.helpers import PAPER_ROLLOUT_CONFIG, create_paper_task


def test_plan_that_passes_through_agent_is_unsafe():
    source = create_steady_road(['{ name = "parked", station = 2000 }'], speed=40)
    rollout_config = RolloutConfig.create(source.config, headway=0)
    simulator = rollout_config.create_simulator(source.build(["x"]))
    history = simulator.history()
    history.agents[0, 0, :, 0] = 6.0
    plans = constant_acceleration(history, [0.0])
    assert plans.progress.min() > history.agents[0, 0, -1, 0] + 10  # the ego is past the agent at every step
    prediction = ConstantVelocity().predict(history, plans.poses(history))
    task = rollout_config.create_task(simulator, simulator.get_active_episode_indices())
    assert not check_plan_safety(history, plans, prediction, task).front_safe.any()


@pytest.mark.parametrize(
    ("prediction", "expected_message"),
    [
        (np.full((1, 1, 12, 6, 2), np.nan), "NaN"),
        (np.zeros((1, 12, 6, 2)), r"shape \(1, 12, 6, 2\), not \[B, P, N, T, 2\] = \(1, 1, 12, 6, 2\)"),
    ],
)
def test_safety_check_rejects_invalid_prediction(prediction, expected_message):
    simulator = create_paper_simulator(1)
    history = simulator.history()
    with pytest.raises(InputError, match=expected_message):
        check_plan_safety(history, constant_acceleration(history, [0.0]), prediction, create_paper_task(simulator))


def test_relevance_hint_does_not_change_metrics():
    dose = Dose(PAPER_REFERENCES.get("causal"), PAPER_REFERENCES.get("whole-plan"), 3)

    class HintIgnoringModel:
        def predict(self, history, plans):
            return dose.predict(history.replace(wanted=history.valid[:, :, -1]), plans)

    scenes = PAPER_SCENARIO.build(PAPER_SCENARIO.names("val", 10))
    actual = compute_episode_metrics(run_closed_loop(scenes, PAPER_ROLLOUT_CONFIG, dose))
    expected = compute_episode_metrics(run_closed_loop(scenes, PAPER_ROLLOUT_CONFIG, HintIgnoringModel()))
    for name in actual:
        np.testing.assert_allclose(actual[name], expected[name], atol=1e-6, err_msg=name)
