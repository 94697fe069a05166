"""Inference with the reference networks, and their weights files."""

from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch

from leaksim.errors import InputError
from leaksim.models import load_model
from leaksim.models.reference.features import compute_features
from leaksim.models.reference.tracks import build_agent_batch
from tests.models.helpers import PAPER_REFERENCES, create_model_inputs

RELEASE_WEIGHTS_PATH = Path(__file__).parents[2] / "release/fixtures/whole-plan.safetensors"


@pytest.mark.parametrize(
    ("name", "expected_first_step"), [("causal", 4), ("next-step", 3), ("whole-plan", 0), ("plan-blind", None)]
)
def test_first_step_affected_by_plan_perturbation_matches_lookahead(name, expected_first_step):
    model = PAPER_REFERENCES.get(name)
    history, plans = create_model_inputs()
    perturbed_plans = plans.copy()
    perturbed_plans[:, :, 3:, 0] += 1.0
    difference = np.abs(model.predict(history, perturbed_plans) - model.predict(history, plans))
    affected_steps = np.flatnonzero(difference.max(axis=(0, 1, 2, 4)) > 1e-6)
    assert next(iter(affected_steps), None) == expected_first_step


@pytest.mark.parametrize("name", ["causal", "whole-plan"])
def test_numpy_inference_matches_torch_linear_layers(name):
    network = PAPER_REFERENCES.get(name)
    matrices, biases = network.weights[::2], network.weights[1::2]
    history, plans = create_model_inputs()
    agent_batch = build_agent_batch(history, np.tile(plans, (1, 7, 1, 1)), *np.nonzero(history.valid[:, :, -1]))
    steps = np.zeros(len(agent_batch.scene_indices), int)
    inputs = np.empty((len(steps) * agent_batch.tracks.shape[1], len(matrices[0])), np.float32)
    compute_features(agent_batch, steps, network.architecture.lookahead, inputs)
    activations = torch.tensor(inputs)
    for layer_index, (matrix, bias) in enumerate(zip(matrices, biases, strict=True)):
        layer_inputs = activations.relu() if layer_index else activations
        activations = torch.nn.functional.linear(layer_inputs, torch.tensor(matrix.T), torch.tensor(bias))
    np.testing.assert_allclose(network._predict_residuals(agent_batch, steps), activations, rtol=1e-4, atol=1e-4)


def test_saved_weights_reproduce_predictions(tmp_path):
    network, path = PAPER_REFERENCES.get("causal"), tmp_path / "model.safetensors"
    network.save(path)
    history, plans = create_model_inputs()
    actual = load_model(path, PAPER_REFERENCES).predict(history, plans)
    np.testing.assert_array_equal(actual, network.predict(history, plans))


def test_truncated_weights_file_is_rejected(tmp_path):
    path = tmp_path / "model.safetensors"
    PAPER_REFERENCES.get("causal").save(path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="not a valid weights file"):
        load_model(path, PAPER_REFERENCES)


def test_unknown_weights_format_is_rejected(tmp_path):
    path = tmp_path / "model.safetensors"
    safetensors.numpy.save_file({"0": np.zeros(1)}, path, {"leaksim": '{"format": 2}'})
    with pytest.raises(InputError, match="format 2"):
        load_model(path, PAPER_REFERENCES)


def zero_second_half(content):
    return content[: len(content) // 2].ljust(len(content), b"\0")


@pytest.mark.parametrize(
    "corrupt_content",
    [
        zero_second_half,
        lambda content: content[:-4] + bytes([content[-4] ^ 1]) + content[-3:],
        lambda content: content.replace(b'seed\\":0', b'seed\\":1'),
    ],
    ids=["zeroed", "one bit", "metadata"],
)
def test_weights_that_differ_from_checksum_are_rejected(tmp_path, corrupt_content):
    path = tmp_path / "model.safetensors"
    PAPER_REFERENCES.get("whole-plan").save(path)
    path.write_bytes(corrupt_content(path.read_bytes()))
    with pytest.raises(InputError, match=r"model\.safetensors is corrupt.*checksum"):
        load_model(path, PAPER_REFERENCES)


def test_zeroed_weights_without_checksum_are_rejected(tmp_path):
    path = tmp_path / "model.safetensors"
    path.write_bytes(zero_second_half(RELEASE_WEIGHTS_PATH.read_bytes()))
    with pytest.raises(InputError, match="all zero"):
        load_model(path, PAPER_REFERENCES)


@pytest.mark.parametrize(("depth", "expected_message"), [(500, "Expected `int`"), (1_000_000, "nested too deeply")])
def test_deeply_nested_metadata_is_rejected(tmp_path, depth, expected_message):
    path = tmp_path / "model.safetensors"
    safetensors.numpy.save_file({"0": np.zeros(1)}, path, {"leaksim": f'{{"format": {"[" * depth}{"]" * depth}}}'})
    with pytest.raises(InputError, match=expected_message):
        load_model(path, PAPER_REFERENCES)
