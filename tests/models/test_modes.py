"""Predictions with several modes: validation, risk, doses and repairs."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leaksim.errors import PluginError
from leaksim.models import (
    ConstantVelocity,
    Dose,
    FromFunction,
    GComputation,
    PastOnly,
    Placebo,
    Prediction,
    check_world_model,
    wrap_with_validation,
)
from leaksim.models.modes import compute_risk_quantile
from leaksim.models.sampling import AveragedSampler
from leaksim.models.validation import ValidatedModel
from leaksim.portable.prediction import compute_mean_positions
from tests.helpers import PlantedLeakModel
from tests.models.helpers import FaultInjectionModel, create_model_inputs
from tests.models.multimodal import ProbabilityLeakModel, ShiftedModesModel

LANE_SHIFTS_M = [[0, 3.5], [0, 0], [0, -3.5]]


@given(st.integers(0, 10_000), st.integers(1, 4), st.integers(1, 3), st.sampled_from([0.0, 0.05, 0.3, 0.9]))
def test_risk_quantile_matches_enumeration(seed, mode_count, group_count, max_risk):
    rng = np.random.default_rng(seed)
    losses = rng.choice([-np.inf, -2.0, 0.5, 1.0, 3.0, 4.0], (mode_count, group_count))
    weights = rng.dirichlet(np.ones(mode_count), group_count).T
    weights[1:][rng.random(weights[1:].shape) < 0.2] = 0.0
    weights /= weights.sum(axis=0)
    groups = np.arange(group_count)
    outcomes = [
        (losses[modes, groups].max(), weights[modes, groups].prod())
        for modes in product(range(mode_count), repeat=group_count)
    ]
    expected = min(
        limit for limit, _ in outcomes if sum(weight for loss, weight in outcomes if loss > limit) <= max_risk
    )
    assert compute_risk_quantile(losses, weights, max_risk) == expected


def test_risk_equal_to_the_limit_is_accepted():
    losses, weights = np.arange(20.0)[:, None], np.full((20, 1), 0.05)
    assert compute_risk_quantile(losses, weights, 0.05) == 18


@pytest.mark.parametrize(
    ("create_output", "expected_message"),
    [
        (lambda modes: modes, "return modes as a Prediction"),
        (lambda modes: (modes, None), "not tuple"),
        (lambda modes: Prediction(modes[:, :, 0]), r"positions of shape .* \[B, P, K, N, T, 2\]"),
        (lambda modes: Prediction(modes, np.ones(2)), r"probabilities of shape \(2,\)"),
        (lambda modes: Prediction(modes, np.full(modes.shape[:3], 0.3)), "a sum of 0.6"),
        (lambda modes: Prediction(modes, np.ones(modes.shape[:3]) * (2, -1)), "a minimum of -1"),
        (lambda modes: Prediction(modes, np.full(modes.shape[:4], np.nan)), "a sum of nan"),
        (lambda modes: Prediction(modes, None, np.full(modes.shape[:-1], np.nan)), "NaN"),
        (lambda modes: Prediction(modes * [[[[1]]], [[[np.inf]]]], np.ones(modes.shape[:3]) * (1, 0)), "NaN"),
        (lambda modes: Prediction(modes[:, :, :0]), "0 modes"),
        (lambda modes: Prediction(modes.repeat(129, axis=2)), "258 modes; the limit is 256"),
    ],
)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_invalid_prediction_is_rejected_with_its_scene(create_output, expected_message):
    model = FaultInjectionModel(lambda positions, _: create_output(np.stack([positions] * 2, axis=2)))
    with pytest.raises(PluginError, match=f"{expected_message}.*val-00000 at 2 s"):
        wrap_with_validation(model).predict(*create_model_inputs())


@pytest.mark.parametrize("is_marginal", [False, True])
def test_batches_give_the_same_modes(is_marginal):
    history, plans = create_model_inputs()
    model = ProbabilityLeakModel(1.0, is_marginal)
    expected, actual = (ValidatedModel(model, batch_size=size).predict(history, plans) for size in (None, 2))
    np.testing.assert_array_equal(actual.positions, expected.positions)
    np.testing.assert_array_equal(actual.probabilities, expected.probabilities)


def test_function_may_return_a_different_mode_count_for_each_scene():
    def predict_modes(scene, plan):
        mode_count = 1 + int(scene.name[-1])
        return Prediction(
            np.ones((mode_count, len(scene.size), len(plan), 2)) * np.arange(mode_count)[:, None, None, None]
        )

    prediction = wrap_with_validation(FromFunction(predict_modes)).predict(*create_model_inputs())
    np.testing.assert_allclose(prediction.probabilities[1, 0], [0.5, 0.5, 0, 0])
    np.testing.assert_allclose(compute_mean_positions(prediction)[:, 0, 0, 0, 0], [0, 0.5, 1, 1.5])


@pytest.mark.parametrize("k", [-1, 0.25, 0.75, 3])
def test_dose_shifts_each_mode_by_the_difference_of_the_means(k):
    history, plans = create_model_inputs()
    models = ShiftedModesModel(LANE_SHIFTS_M, [0.2, 0.7, 0.1]), PlantedLeakModel(1.0)
    for causal, leaky in (models, models[::-1]):
        first, second = (compute_mean_positions(model.predict(history, plans)) for model in (causal, leaky))
        prediction = Dose(causal, leaky, k).predict(history, plans)
        np.testing.assert_allclose(compute_mean_positions(prediction), first + k * (second - first), atol=1e-9)
        np.testing.assert_allclose(np.diff(prediction.positions[..., 1], axis=2), -3.5)
    assert Placebo(*models, k, [1.0]).predict(history, plans).mode_count == 3


@pytest.mark.parametrize("is_marginal", [False, True])
@pytest.mark.parametrize("k", [0.25, 0.5])
def test_dose_of_one_model_interpolates_its_probabilities(k, is_marginal):
    model, inputs = ProbabilityLeakModel(1.0, is_marginal), create_model_inputs()
    causal, leaky = PastOnly(model).predict(*inputs), model.predict(*inputs)
    actual = Dose(PastOnly(model), model, k).predict(*inputs)
    np.testing.assert_allclose(actual.positions, leaky.positions, atol=1e-9)
    np.testing.assert_allclose(actual.weights[..., 0], ((1 - k) * causal.weights + k * leaky.weights)[..., 0])


def test_g_computation_keeps_the_spread_of_a_seeded_sampler():
    def sample_drifts(scene, plan):
        drifts_m = np.random.default_rng(scene.seed).normal(size=(8, 1, 1, 1)) * np.arange(1, 7)[:, None] * (0, 1)
        return Prediction(scene.agents[:, -1:, :2] + drifts_m)

    model, inputs = FromFunction(sample_drifts), create_model_inputs()
    np.testing.assert_allclose(
        GComputation(model).predict(*inputs).positions, model.predict(*inputs).positions, atol=1e-6
    )


def test_past_only_keeps_modes_apart_when_their_order_varies():
    history, plans = create_model_inputs()
    prediction = PastOnly(ShiftedModesModel(LANE_SHIFTS_M, [0.2, 0.7, 0.1], is_shuffled=True)).predict(history, plans)
    shifts_m = (prediction.positions - ConstantVelocity().predict(history, plans)[:, :, None])[..., 1]
    np.testing.assert_allclose(shifts_m - np.array([3.5, 0, -3.5])[:, None, None], 0, atol=1e-9)
    np.testing.assert_allclose(prediction.probabilities - [0.2, 0.7, 0.1], 0, atol=1e-9)


def test_g_computation_follows_each_mode_when_their_order_varies():
    class DriftingModel:
        """Each agent keeps its longitudinal velocity, and drifts by -1, 0 or 1 m per step."""

        def predict(self, history, plans):
            positions = ConstantVelocity().predict(history, plans)
            positions[..., 1] = history.agents[:, None, :, -1:, 1]
            drifts_m = np.roll([-1.0, 0.0, 1.0], round(2 * history.time[0]))[:, None, None] * np.arange(1, 7)
            return Prediction(positions[:, :, None] + drifts_m[..., None] * (0, 1))

    history, plans = create_model_inputs()
    actual, expected = GComputation(DriftingModel()).predict(history, plans), DriftingModel().predict(history, plans)
    np.testing.assert_allclose(actual.positions, expected.positions, atol=1e-6)


def test_draws_of_a_multimodal_sampler_are_pooled():
    history, plans = create_model_inputs()
    prediction = AveragedSampler(ShiftedModesModel(LANE_SHIFTS_M, [0.2, 0.7, 0.1]), 2).predict(history, plans)
    np.testing.assert_allclose(prediction.probabilities[0, 0], [0.1, 0.35, 0.05] * 2)


def test_check_reports_modes_and_ignores_their_order():
    checks = check_world_model(ShiftedModesModel([[0, 0.5], [0, -0.5]], is_shuffled=True))
    assert "2 joint modes" in {check.check: check.detail for check in checks}["interface"]


def test_check_detects_unseeded_spread_around_a_fixed_mean():
    rng = np.random.default_rng(0)
    model = FaultInjectionModel(lambda mean, _: Prediction(np.stack([mean + (noise := rng.random()), mean - noise], 2)))
    assert {check.check: check.outcome for check in check_world_model(model, strict=False)}["repeatability"] == "failed"
