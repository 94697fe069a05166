"""Conformance of the built-in models to the `WorldModel` protocol."""

import numpy as np
import pytest

from leaksim.models import ConstantVelocity, Dose, GComputation, PastOnly
from tests.models.helpers import PAPER_REFERENCES, create_model_inputs


def create_builtin_models():
    causal, leaky = PAPER_REFERENCES.get("causal"), PAPER_REFERENCES.get("whole-plan")
    return [
        ConstantVelocity(),
        causal,
        leaky,
        Dose(causal, leaky, 3),
        PastOnly(leaky),
        GComputation(leaky),
        GComputation(leaky, PAPER_REFERENCES.get("continuation")),
    ]


@pytest.mark.parametrize("fill_value", [np.nan, 7.0, 1e30])
def test_builtin_models_ignore_values_in_invalid_states(fill_value):
    history, plans = create_model_inputs()
    valid = history.valid.copy()
    valid[:, 2] = valid[:, 0, :2] = valid[:, 1, :3] = False
    zeroed_history = history.replace(valid=valid, agents=history.agents * valid[..., None])
    filled_history = zeroed_history.replace(
        agents=np.where(valid[..., None], history.agents, fill_value),
        size=np.where(valid[:, :, -1:], history.size, fill_value),
    )
    exists_now = np.arange(12) != 2
    for model in create_builtin_models():
        actual, expected = model.predict(filled_history, plans), model.predict(zeroed_history, plans)
        np.testing.assert_array_equal(actual[:, :, exists_now], expected[:, :, exists_now])
