"""The leak test on models with several modes or another rate, and its comparison of named models."""

import numpy as np
import pytest

from leaksim.leakage.forecast_metrics import compute_mode_metrics
from leaksim.models import Prediction
from leaksim.studies import leak, sweep
from tests.helpers import PlantedLeakModel
from tests.models.multimodal import ProbabilityLeakModel, RateLeakModel

QUICK = {"search_budget": 0, "closed_loop": False, "every": 4.0, "progress": False}


@pytest.mark.parametrize("is_marginal", [False, True])
def test_leak_in_probabilities_alone_is_measured(is_marginal):
    model = ProbabilityLeakModel(0.8, is_marginal)
    run = leak(model, repair=["past-only", "g-computation"], continuation="fixed", episodes=10, **QUICK)
    np.testing.assert_allclose(run.summary["beta"], [0.8, 0, 0], atol=0.02)
    assert run.summary["verdict"][0] == "leaks"


@pytest.mark.parametrize("dt_s", [0.1, 1 / 12, 0.4])
def test_planted_beta_is_recovered_at_another_rate(dt_s):
    run = leak(RateLeakModel(0.7, dt_s), repair="g-computation", continuation="fixed", episodes=4, **QUICK)
    np.testing.assert_allclose(run.summary["beta"], [0.7, 0], atol=0.02)


@pytest.mark.parametrize("dt_s", [0.75, 1.0])
def test_planted_beta_is_recovered_between_the_states_of_a_slow_model(dt_s):
    assert leak(RateLeakModel(0.4, dt_s, 2), episodes=4, **QUICK).summary["beta"][0] == pytest.approx(0.4, abs=0.03)


def test_planted_beta_is_recovered_at_10_hz_on_2_hz_logs(data_directory):
    run = leak(RateLeakModel(0.7), data=data_directory / "nuscenes_tracks.csv.gz", episodes=40, **QUICK)
    assert run.summary["beta"][0] == pytest.approx(0.7, abs=0.05)
    assert any("its input is extrapolated" in note for note in run.notes)


def test_mode_metrics_match_a_hand_worked_case():
    errors_m = np.array([[[0, 3], [4, 2.5]], [[2, 2], [3, 3]], [[0, 0], [0, 0]]])  # [K, N, T]
    prediction = Prediction((errors_m[..., None] * (0.6, 0.8))[None, None], np.array([[[0.9, 0.1, 0.0]]]))
    metrics = {name: values[0] for name, values in compute_mode_metrics(prediction, np.zeros((1, 2, 2, 2))).items()}
    expected = {"min_ade": [1.5, 3], "min_fde": [2, 2.5], "miss_rate": [0, 1], "modes": [2, 2]}
    for name, values in expected.items():
        np.testing.assert_allclose(metrics[name], values)


def test_named_models_have_paired_differences():
    models = {
        "base": PlantedLeakModel(0.5, 0.4),
        "worse": PlantedLeakModel(0.6, 0.4),
        "same": PlantedLeakModel(0.5, 0.4),
    }
    run = leak(models, episodes=12, **QUICK)
    assert list(run.summary["model"]) == list(models)
    differences = run.differences.set_index(["model", "metric"])[["difference", "low", "high"]]
    difference, low, high = differences.loc["worse", "beta"]
    assert difference == pytest.approx(0.1, abs=0.01)
    assert high - low < (run.summary["high"] - run.summary["low"]).min() / 2
    np.testing.assert_allclose(differences.loc["same"], 0.0, atol=1e-12)
    expected_m = run.summary["error"][1] - run.summary["error"][0]
    assert differences.loc[("worse", "min_ade"), "difference"] == pytest.approx(expected_m)


def test_sweep_compares_each_dose_between_named_models():
    models = {"small": PlantedLeakModel(0.2), "large": PlantedLeakModel(1.2)}
    run = sweep([1, 2], model=models, episodes=4, baselines=False, progress=False)
    betas = run.differences.query("metric == 'beta'")
    assert list(betas["arm"] + "/" + betas["reference"]) == ["large: k=1/small: k=1", "large: k=2/small: k=2"]
    np.testing.assert_allclose(betas["difference"], [1, 2], atol=0.02)
