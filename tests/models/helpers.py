"""Inputs and test doubles shared by the tests of `leaksim.models`."""

from pathlib import Path

from leaksim.models import ConstantVelocity, References
from leaksim.plans import constant_acceleration
from leaksim.scenes import open_scenario
from tests.helpers import create_paper_simulator

PAPER_SCENARIO = open_scenario("paper")
PAPER_REFERENCES = References(PAPER_SCENARIO, progress=False)
EXAMPLE_PLUGIN_DIRECTORY = Path(__file__).parents[2] / "planners"


def create_model_inputs():
    """Return the history of four `paper` scenes, and the poses [4, 3, 6, 3] of three plans for each."""
    history = create_paper_simulator(4).history()
    return history, constant_acceleration(history, [-3.0, 0.0, 2.0]).poses(history)


class FaultInjectionModel:
    """Returns `inject_fault(prediction, history)`, where `prediction` is that of constant velocity."""

    def __init__(self, inject_fault):
        self.inject_fault = inject_fault

    def predict(self, history, plans):
        return self.inject_fault(ConstantVelocity().predict(history, plans), history)
