"""The reference transformer: its forward pass, each architecture's look-ahead, its training and its weights file."""

import numpy as np
import pytest
import torch

from leaksim.errors import InputError
from leaksim.models import ConstantVelocity, References, check_world_model, load_model
from leaksim.models.reference.architectures import get_architecture
from leaksim.models.reference.transformer import SceneTransformer, TransformerModel
from leaksim.models.reference.weights_file import ModelMetadata
from leaksim.scenes import open_source
from tests.models.helpers import PAPER_REFERENCES, PAPER_SCENARIO, create_model_inputs


def create_untrained_model(name, device="cpu"):
    architecture = get_architecture(name)
    weights = [parameter.detach().numpy() for parameter in SceneTransformer(architecture).parameters()]
    return TransformerModel(ModelMetadata(architecture=architecture, network="transformer"), weights, device)


@pytest.mark.parametrize("has_gradients", [False, True])
def test_forward_pass_matches_the_padded_torch_encoder(has_gradients):
    module = SceneTransformer(get_architecture("whole-plan")).eval()
    exists = torch.arange(25) < torch.tensor([[1], [25], [6], [2]])
    features = torch.randn(4, 25, 34, generator=torch.Generator().manual_seed(0))
    hidden = module.embedding(features)
    for layer in module.layers:
        hidden = layer(hidden, src_key_padding_mask=~exists)
    with torch.set_grad_enabled(has_gradients):
        actual = module(features[exists], exists)
    torch.testing.assert_close(actual.flatten(1), module.head(hidden)[exists], atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("name", "expected_first_step"),
    [("causal", 4), ("next-step", 3), ("lookahead-2", 2), ("whole-plan", 0), ("plan-blind", 6)],
)
def test_first_step_affected_by_plan_matches_lookahead(name, expected_first_step):
    history, plans = create_model_inputs()
    plans = plans[:, [1, 1]]
    plans[:, 1, 3:, 0] += 2.0
    prediction = create_untrained_model(name).predict(history, plans)
    has_changed = np.abs(prediction[:, 1] - prediction[:, 0]).max(axis=(0, 1, 3)) > 1e-5
    assert has_changed.tolist() == [step >= expected_first_step for step in range(6)]


@pytest.mark.parametrize(("scenario", "history"), [("paper", 2), ("dense", 6)])
def test_transformer_satisfies_the_contract(scenario, history):
    assert check_world_model(create_untrained_model("next-step"), scenario, history=history)


@pytest.mark.parametrize("name", ["causal", "whole-plan"])
def test_zero_output_is_constant_velocity(name):
    model, inputs = create_untrained_model(name), create_model_inputs()
    model.weights[-2][:] = model.weights[-1][:] = 0
    np.testing.assert_allclose(model.predict(*inputs), ConstantVelocity().predict(*inputs), atol=1e-9)


def test_training_is_seeded_reduces_the_error_and_round_trips_through_a_file(tmp_path):
    def train(step_count):
        return References(open_source("paper"), 6, False, 10, step_count, "transformer").fit("whole-plan")

    random_state, model, two_step_model = torch.get_rng_state(), train(25), train(2)
    assert model.metadata.held_out_loss < two_step_model.metadata.held_out_loss
    np.testing.assert_array_equal(train(2).weights[0], two_step_model.weights[0])
    assert torch.equal(torch.get_rng_state(), random_state)
    model.save(tmp_path / "model.safetensors")
    loaded, inputs = load_model(tmp_path / "model.safetensors", PAPER_REFERENCES), create_model_inputs()
    np.testing.assert_array_equal(loaded.predict(*inputs), model.predict(*inputs))


def test_unavailable_device_is_rejected():
    with pytest.raises(InputError, match="--device cuda:99 is not available"):
        References(PAPER_SCENARIO, network="transformer", device="cuda:99")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device is available")
def test_transformer_on_gpu_matches_cpu():
    expected, actual = (
        create_untrained_model("causal", device).predict(*create_model_inputs()) for device in ("cpu", "cuda")
    )
    np.testing.assert_allclose(actual, expected, atol=1e-3)
    assert References(PAPER_SCENARIO, 6, False, 10, 2, "transformer", "cuda").fit("causal").metadata.held_out_loss > 0
