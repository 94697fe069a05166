"""The dose and its placebo."""

import numpy as np
import pytest

from leaksim.errors import InputError
from leaksim.models import Dose, PastOnly, Placebo
from leaksim.plans import constant_acceleration
from leaksim.portable.prediction import Prediction, to_prediction
from tests.helpers import PlantedLeakModel
from tests.models.helpers import create_model_inputs


@pytest.mark.parametrize("k", [0, 0.5, 1, 3, -1])
def test_dose_is_linear_in_k(k):
    history, plans = create_model_inputs()
    actual = Dose(PlantedLeakModel(0.2), PlantedLeakModel(1.0), k).predict(history, plans)
    np.testing.assert_allclose(actual, PlantedLeakModel(0.2 + 0.8 * k).predict(history, plans), atol=1e-9)


def test_dose_rejects_infinite_k():
    with pytest.raises(InputError, match="finite"):
        Dose(PlantedLeakModel(0), PlantedLeakModel(1), np.inf)


def test_placebo_is_independent_of_plan():
    history, plans = create_model_inputs()
    actual = Placebo(PlantedLeakModel(0), PlantedLeakModel(1), 2, [2.0]).predict(history, plans)
    expected = np.repeat(PlantedLeakModel(2).predict(history, plans[:, 2:]), 3, axis=1)
    np.testing.assert_allclose(actual, expected, atol=1e-9)


class RecordingModel:
    def __init__(self, model):
        self.model, self.pairs = model, []

    def predict(self, history, plans):
        self.pairs += [
            (scene, plan.tobytes()) for scene, row in zip(history.scenes, plans, strict=True) for plan in row
        ]
        return self.model.predict(history, plans)


class TwoModeModel:
    def predict(self, history, plans):
        positions = np.stack([PlantedLeakModel(beta).predict(history, plans) for beta in (0.0, 1.0)], axis=2)
        probability = 0.5 + 0.4 * np.tanh(plans[:, :, -1, 0] / 50)
        return Prediction(positions, np.stack([probability, 1 - probability], axis=2))


@pytest.mark.parametrize("model", [PlantedLeakModel(0.7), TwoModeModel()])
@pytest.mark.parametrize("layout", ["known", "unknown", "equal rows", "ragged"])
def test_dose_of_a_model_and_its_past_only_repair_queries_no_plan_twice(model, layout):
    history, _ = create_model_inputs()
    accelerations = {
        "known": [0.0, 1.0],
        "unknown": [0.3, 3.0],
        "equal rows": [3.0, 0.0, 0.3],
        "ragged": [[[0.0, 1.0], [0.3, 1.0], [3.0, 0.3]][row % 3] for row in range(len(history))],
    }[layout]
    plans = constant_acceleration(history, accelerations).poses(history)
    recorder = RecordingModel(model)
    actual = to_prediction(Dose(PastOnly(recorder), recorder, 3).predict(history, plans))
    expected = to_prediction(Dose(PastOnly(RecordingModel(model)), model, 3).predict(history, plans))
    assert len(recorder.pairs) == len(set(recorder.pairs))
    np.testing.assert_allclose(actual.positions, expected.positions, atol=1e-12)
    np.testing.assert_allclose(actual.weights, expected.weights, atol=1e-12)


@pytest.mark.parametrize(("k", "expected_counts"), [(0, [12, 0]), (1, [0, 12]), (2, [12, 12])])
def test_dose_does_not_query_a_side_with_zero_weight(k, expected_counts):
    sides = [RecordingModel(PlantedLeakModel(beta)) for beta in (0, 1)]
    Dose(*sides, k).predict(*create_model_inputs())
    assert [len(side.pairs) for side in sides] == expected_counts
