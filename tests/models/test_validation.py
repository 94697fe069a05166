"""Validation, input isolation and batching by `ValidatedModel`."""

import numpy as np
import pytest

from leaksim.errors import PluginError
from leaksim.models import ConstantVelocity, Dose, wrap_with_validation
from leaksim.models.validation import ValidatedModel
from tests.models.helpers import FaultInjectionModel, create_model_inputs


def raise_in_third_scene(prediction, history):
    if "val-00002" in history.scenes:
        raise ZeroDivisionError
    return prediction


def insert_nan_in_third_scene(prediction, history):
    prediction[history.scenes == "val-00002", 1, 0, 5] = np.nan
    return prediction


def overwrite_history(prediction, history):
    history.agents.fill(0)
    return prediction


@pytest.mark.parametrize(
    ("inject_fault", "expected_message"),
    [
        (raise_in_third_scene, "FaultInjectionModel raised ZeroDivisionError.*scene val-00002 at 2 s"),
        (insert_nan_in_third_scene, "FaultInjectionModel returned NaN.*agent lead.*scene val-00002 at 2 s"),
        (lambda prediction, history: prediction[:, 0], r"FaultInjectionModel returned shape \(4, 12, 6, 2\).*at 2 s"),
        (lambda prediction, history: {"positions": prediction}, "NumPy array"),
    ],
)
def test_invalid_prediction_error_names_scene_and_time(inject_fault, expected_message):
    with pytest.raises(PluginError, match=expected_message):
        wrap_with_validation(FaultInjectionModel(inject_fault)).predict(*create_model_inputs())


def test_model_cannot_mutate_input_of_other_dose_side():
    history, plans = create_model_inputs()
    mutating_model = wrap_with_validation(FaultInjectionModel(overwrite_history))
    actual = Dose(mutating_model, ConstantVelocity(), 0.5).predict(history, plans)
    np.testing.assert_allclose(actual, ConstantVelocity().predict(history, plans))
    assert history.agents.any()


@pytest.mark.parametrize("batch_size", [1, 2, 7])
def test_batch_size_limits_scene_plan_pairs_per_call(batch_size):
    history, plans = create_model_inputs()
    pair_counts = []

    def record_pair_count(prediction, history):
        pair_counts.append(prediction.shape[0] * prediction.shape[1])
        return prediction

    actual = ValidatedModel(FaultInjectionModel(record_pair_count), batch_size=batch_size).predict(history, plans)
    np.testing.assert_array_equal(actual, ConstantVelocity().predict(history, plans))
    assert max(pair_counts) <= batch_size
    assert sum(pair_counts) == 12
