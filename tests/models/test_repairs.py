"""The past-only and g-computation repairs."""

import numpy as np
import pytest

from leaksim.errors import InputError
from leaksim.models import ConstantVelocity, Dose, GComputation, PastOnly, wrap_with_validation
from leaksim.plans import constant_acceleration
from leaksim.scenes import open_scenario
from leaksim.sim import Simulator
from tests.helpers import PlantedLeakModel
from tests.models.helpers import PAPER_REFERENCES, create_model_inputs


@pytest.mark.parametrize("scenario", ["paper", "bend"])
def test_g_computation_preserves_causal_model(scenario):
    source = open_scenario(scenario)
    history = Simulator(source.build(source.names("val", 4)), 12.0).history()
    causal = PAPER_REFERENCES.get("causal")
    plans = constant_acceleration(history, [-1.0, 1.0]).poses(history)
    is_near = np.linalg.norm(history.agents[:, :, -1, :2], axis=-1) < 20
    assert is_near.any()
    actual = GComputation(causal).predict(history, plans).swapaxes(1, 2)[is_near]
    expected = causal.predict(history, plans).swapaxes(1, 2)[is_near]
    np.testing.assert_allclose(actual[:, :, :3], expected[:, :, :3], atol=1e-3)


def test_only_past_only_accepts_model_with_own_inputs():
    model = PlantedLeakModel(1)
    model.own_inputs = True
    with pytest.raises(InputError, match="fetches its own inputs"):
        GComputation(Dose(ConstantVelocity(), wrap_with_validation(model), 1))
    assert PastOnly(model).predict(*create_model_inputs()).shape == (4, 3, 12, 6, 2)


def test_g_computation_feeds_back_agents_that_are_not_wanted():
    class PlatoonModel:
        """Predicts that every agent moves at the mean velocity of all agents."""

        def predict(self, history, plans):
            displacements = 0.5 * history.velocity().mean(axis=1)[:, None, None] * np.arange(1, 7)[:, None]
            return np.repeat((history.agents[:, :, -1:, :2] + displacements)[:, None], plans.shape[1], axis=1)

    history, plans = create_model_inputs()
    lead_only_history = history.replace(wanted=history.tracks == "lead")
    actual = GComputation(PlatoonModel()).predict(lead_only_history, plans)
    np.testing.assert_allclose(actual[:, :, 0], PlatoonModel().predict(history, plans)[:, :, 0], atol=1e-9)
