"""Independence of leaksim's own training from a plug-in's global torch settings."""

from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
import torch

from leaksim.experiments.policy_training import train_policies
from leaksim.models import References
from tests.models.helpers import PAPER_SCENARIO

REFERENCES = References(PAPER_SCENARIO, progress=False, episodes=3, steps=5)


def fit_reference_network():
    return np.concatenate([weight.ravel() for weight in REFERENCES.fit("whole-plan").weights])


def fit_policies():
    features = np.random.default_rng(0).random((50, 3))
    return train_policies(
        train_features=features,
        is_predicted_crash=features > 0.5,
        action_rewards=np.arange(3.0),
        crash_penalties=np.array([8.0]),
        evaluation_features=features,
        seed=0,
        step_count=5,
    )


def get_global_state():
    return (
        torch.get_default_dtype(),
        torch.get_default_device(),
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.is_autocast_enabled("cpu"),
        torch.get_float32_matmul_precision(),
        torch.backends.mkldnn.matmul.fp32_precision,
        torch.get_num_threads(),
        torch.get_rng_state().tolist(),
    )


@contextmanager
def apply_setting(set_value, value, default_value):
    set_value(value)
    try:
        yield
    finally:
        set_value(default_value)


SETTINGS = {
    "float64": partial(apply_setting, torch.set_default_dtype, torch.float64, torch.float32),
    "bfloat16": partial(apply_setting, torch.set_default_dtype, torch.bfloat16, torch.float32),
    "device": partial(apply_setting, torch.set_default_device, "meta", None),
    "no gradients": partial(apply_setting, torch.set_grad_enabled, False, True),
    "matmul precision": partial(apply_setting, torch.set_float32_matmul_precision, "medium", "highest"),
    "threads": partial(apply_setting, torch.set_num_threads, 2, torch.get_num_threads()),
    "autocast": partial(torch.autocast, "cpu"),
    "inference mode": torch.inference_mode,
}


@pytest.mark.parametrize("fit", [fit_reference_network, fit_policies])
@pytest.mark.parametrize("setting_name", SETTINGS)
def test_training_ignores_and_preserves_global_settings(fit, setting_name):
    expected = fit()
    with SETTINGS[setting_name]():
        original_state = get_global_state()
        actual = fit()
        assert get_global_state() == original_state
    np.testing.assert_array_equal(actual, expected)
