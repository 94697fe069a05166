"""The leak measurement for training loops, against known values."""

import json
import random

import numpy as np
import pytest
import torch

from leaksim.errors import PluginError
from leaksim.models import Oracle
from leaksim.training import measure_leak
from tests.helpers import PlantedLeakModel
from tests.models.test_adapters import PlanShiftedModule


def test_planted_leak_is_recovered_and_the_oracle_has_no_effect_error():
    planted, oracle = (measure_leak(model, episodes=6) for model in (PlantedLeakModel(0.7), Oracle()))
    assert planted["beta"] == pytest.approx(0.7, abs=1e-6) and planted["follower_beta"] == 0
    assert planted["effect_error_m"] > 0.1 and planted["lead_scene_count"] == 6
    assert oracle["effect_error_m"] < 1e-6 and oracle["ade_m"] < 0.02
    assert oracle["follower_beta"] == pytest.approx(oracle["true_follower_beta"]) and oracle["follower_beta"] > 0.05
    assert json.loads(json.dumps(planted)) == planted


class NoisyModule(PlanShiftedModule):
    def forward(self, *inputs):
        assert not self.training
        return super().forward(*inputs) + 0.01 * (torch.rand(1) + np.random.rand() + random.random())  # noqa: NPY002


def test_measurement_is_repeatable_and_has_no_side_effect(tmp_path, monkeypatch):
    def get_random_states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1:3], random.getstate()  # noqa: NPY002

    monkeypatch.chdir(tmp_path)
    module, expected_states = NoisyModule().train(), get_random_states()
    expected = measure_leak(module, episodes=2)
    np.testing.assert_equal(get_random_states(), expected_states)
    torch.rand(1), np.random.rand(), random.random()  # noqa: NPY002
    assert measure_leak(module, episodes=2) == expected
    assert module.training and not list(tmp_path.iterdir())


def test_nan_prediction_is_an_error():
    with pytest.raises(PluginError, match="NaN"):
        measure_leak(PlantedLeakModel(np.nan), episodes=2)
