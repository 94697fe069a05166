"""Validation of a planner's decisions in the closed loop."""

import numpy as np
import pytest

from leaksim.errors import PluginError
from leaksim.models import ConstantVelocity
from leaksim.planning import Decision
from leaksim.plans import Plans, constant_acceleration
from leaksim.rollout import query_planner
from tests.helpers import create_paper_simulator
from tests.planning.helpers import PAPER_ROLLOUT_CONFIG


class FaultInjectionPlanner:
    """Returns `inject_fault(plans, chosen, safe)`, where the arguments are the fields of a valid decision."""

    def __init__(self, inject_fault):
        self.inject_fault = inject_fault

    def plan(self, model, history, task):
        plans = constant_acceleration(history, [0.0])
        return self.inject_fault(plans, np.zeros(len(history), int), np.ones((len(history), 1), bool))


@pytest.mark.parametrize(
    ("inject_fault", "expected_message"),
    [
        (lambda plans, chosen, safe: plans, "must return a Decision"),
        (lambda plans, chosen, safe: Decision(plans, chosen + 1, safe), "from 0 to 0"),
        (lambda plans, chosen, safe: Decision(plans, chosen, safe[:1]), r"safe \[B, P\]"),
        (lambda plans, *fields: Decision(Plans(plans.progress * np.nan, plans.offset), *fields), "not finite"),
        (lambda plans, *fields: Decision(Plans(plans.progress, plans.offset + 3), *fields), "laterally"),
        (lambda *_: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_invalid_decision_error_names_scene_and_time(inject_fault, expected_message):
    planner = FaultInjectionPlanner(inject_fault)
    with pytest.raises(PluginError, match=f"{expected_message}.*val-00000 at 2 s"):
        query_planner(create_paper_simulator(2), ConstantVelocity(), planner, PAPER_ROLLOUT_CONFIG)
