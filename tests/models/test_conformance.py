"""The conformance checks of `check_world_model`."""

import numpy as np
import pytest

from leaksim.errors import InputError, PluginError
from leaksim.geometry import transform_from_frame
from leaksim.models import check_world_model, wrap_with_validation
from leaksim.models.conformance import enforce_contract
from tests.models.helpers import EXAMPLE_PLUGIN_DIRECTORY, FaultInjectionModel, create_model_inputs


@pytest.mark.parametrize(
    "model",
    [
        "causal",
        "whole-plan",
        "oracle",
        f"{EXAMPLE_PLUGIN_DIRECTORY}/follow_the_plan.py:FollowThePlan",
        f"{EXAMPLE_PLUGIN_DIRECTORY}/car_following.py:model",
    ],
)
def test_conforming_model_fails_no_check(model):
    assert {check.outcome for check in check_world_model(model)} <= {"passed", "skipped", "measured"}


def add_unseeded_noise(prediction, history):
    return prediction + np.random.default_rng().normal(0, 0.1, prediction.shape)


def add_unmasked_mean(prediction, history):
    return prediction + 0.01 * history.agents[..., 1].mean(axis=(1, 2)).reshape(-1, 1, 1, 1, 1)


def raise_on_empty_road(prediction, history):
    return prediction + 0 * history.agents[history.valid].max()


@pytest.mark.parametrize(
    ("inject_fault", "check_name", "expected_hint"),
    [
        (lambda prediction, history: prediction[..., :1], "shape and finiteness", "B, P, N, T, 2"),
        (
            lambda prediction, history: prediction - history.agents[:, None, :, -1:, :2],
            "frames and units",
            "displacements",
        ),
        (lambda prediction, history: transform_from_frame(prediction, history.pose), "frames and units", "world frame"),
        (lambda prediction, history: prediction[..., ::-1], "frames and units", "swapped"),
        (lambda prediction, history: prediction / 0.3048, "frames and units", "feet"),
        (add_unseeded_noise, "repeatability", "history.seed"),
        (add_unmasked_mean, "padded slots", "history.valid"),
        (
            lambda prediction, history: prediction + 0.02 * history.speed.mean(),
            "independence of rows",
            "batch statistics",
        ),
        (raise_on_empty_road, "empty road", "no slot is valid"),
    ],
)
def test_check_detects_injected_fault_and_reports_fix(inject_fault, check_name, expected_hint):
    model = FaultInjectionModel(inject_fault)
    failures = [check for check in check_world_model(model, strict=False) if check.outcome == "failed"]
    assert failures[0].check == check_name
    assert expected_hint in failures[0].detail
    with pytest.raises(InputError, match=check_name):
        check_world_model(model)


def test_run_rejects_model_that_masks_its_inputs_with_wanted():
    def add_wanted_count(prediction, history):
        return prediction + 0.05 * history.wanted.sum(axis=1).reshape(-1, 1, 1, 1, 1)

    with pytest.raises(PluginError, match=r"'wanted agents'.*keep them as inputs"):
        enforce_contract(wrap_with_validation(FaultInjectionModel(add_wanted_count)), create_model_inputs()[0], 6)
