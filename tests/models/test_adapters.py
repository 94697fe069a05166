"""The adapters for plain functions and torch modules."""

import numpy as np
import pytest
import torch

from leaksim.errors import PluginError
from leaksim.models import ConstantVelocity, FromFunction, FromTorch, PastOnly, Prediction
from tests.models.helpers import create_model_inputs


class PlanShiftedModule(torch.nn.Module):
    """Predicts constant velocity plus a tenth of the plan. Its dropout changes that unless it is in eval mode."""

    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(()))
        self.dropout = torch.nn.Dropout(0.5)

    def forward(self, ego, agents, valid, size, plan):
        assert agents.dtype == self.gain.dtype
        position = agents[:, :, -1:, :2]
        displacement = torch.where(valid[:, :, -2:-1, None], position - agents[:, :, -2:-1, :2], 0)
        extrapolated = position + self.gain * displacement * torch.arange(1, 7, device=position.device)[:, None]
        return self.dropout(extrapolated) + 0.1 * plan[:, None, :, :2]


def predict_plan_shifted(scene, plan):
    assert scene.name.startswith("val-")
    displacement = np.diff(scene.agents[:, -2:, :2], axis=1)
    return scene.agents[:, -1:, :2] + displacement * np.arange(1, 7)[:, None] + 0.1 * plan[:, :2]


def test_adapters_match_batched_prediction():
    history, plans = create_model_inputs()
    expected = ConstantVelocity().predict(history, plans) + 0.1 * plans[:, :, None, :, :2]
    for model, tolerance in (
        (FromFunction(predict_plan_shifted), 1e-9),
        (FromTorch(PlanShiftedModule().double()), 1e-9),
        (FromTorch(PlanShiftedModule()), 1e-3),
    ):
        np.testing.assert_allclose(model.predict(history, plans), expected, atol=tolerance)


def test_function_adapter_rejects_wrong_shape():
    with pytest.raises(PluginError, match=r"shape \(6, 3\), not \[n, T, 2\] = \(12, 6, 2\).*val-00000 at 2 s"):
        FromFunction(lambda scene, plan: plan).predict(*create_model_inputs())


def test_torch_adapter_sets_eval_mode_for_each_call_and_restores_each_mode():
    history, plans = create_model_inputs()
    model = FromTorch(module := PlanShiftedModule())
    module.train().training = False
    np.testing.assert_array_equal(model.predict(history, plans), model.predict(history, plans))
    assert module.dropout.training and not module.training


def test_torch_module_may_use_gradients_and_train_afterwards():
    class GuidedModule(PlanShiftedModule):
        def forward(self, ego, agents, valid, size, plan):
            self.cached = plan * 1.0
            with torch.enable_grad():
                (gradient,) = torch.autograd.grad((plan.requires_grad_() * 0.5).sum(), plan)
            return super().forward(ego, agents, valid, size, plan) + gradient[:, None, :, :2]

    history, plans = create_model_inputs()
    expected = FromTorch(PlanShiftedModule()).predict(history, plans) + 0.5
    np.testing.assert_allclose(FromTorch(module := GuidedModule()).predict(history, plans), expected, atol=1e-4)
    (module.cached * module.gain).sum().backward()
    assert module.gain.grad is not None


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("device", ["cpu", "cuda"][: 1 + torch.cuda.is_available()])
def test_half_precision_weights_do_not_round_positions(dtype, device):
    history, plans = create_model_inputs()
    expected = FromTorch(PlanShiftedModule()).predict(history, plans)
    module = PlanShiftedModule().to(dtype)
    np.testing.assert_allclose(FromTorch(module, device).predict(history, plans), expected, atol=1e-3)
    assert module.gain.dtype == dtype


def test_half_precision_module_may_cast_its_inputs():
    class CastingModule(torch.nn.Linear):
        def forward(self, ego, agents, valid, size, plan):
            residuals = 0 * super().forward(agents[:, :, -1].to(torch.bfloat16))
            return (agents[:, :, -1, :2] + residuals)[:, :, None].expand(-1, -1, plan.shape[1], -1)

    history, plans = create_model_inputs()
    positions = FromTorch(CastingModule(3, 2).bfloat16()).predict(history, plans)
    np.testing.assert_allclose(positions[:, 0, :, 0], history.agents[:, :, -1, :2], atol=1e-3)


def test_call_in_float32_leaves_no_float32_state_in_a_half_precision_module():
    class GuidedModule(PlanShiftedModule):
        def forward(self, *inputs):
            self.register_buffer("cache", torch.zeros_like(self.gain))
            with torch.enable_grad():
                (positions := super().forward(*inputs)).sum().backward()
            return positions

    FromTorch(module := GuidedModule().bfloat16()).predict(*create_model_inputs())
    assert module.gain.grad is None and module.cache.dtype == torch.bfloat16


def test_torch_module_may_return_modes():
    class TwoModeModule(PlanShiftedModule):
        def forward(self, *inputs):
            positions = super().forward(*inputs)
            return Prediction(torch.stack([positions, positions + 1], 1), torch.tensor([[0.25, 0.75]] * len(positions)))

    history, plans = create_model_inputs()
    prediction = FromTorch(TwoModeModule()).predict(history, plans)
    np.testing.assert_allclose(prediction.positions[:, :, 0], FromTorch(PlanShiftedModule()).predict(history, plans))
    assert prediction.probabilities.shape == (4, 3, 2)


def test_edits_in_place_reach_neither_the_caller_nor_the_next_call():
    def predict_and_edit(scene, plan):
        positions = predict_plan_shifted(scene, plan)
        plan += 1.0
        scene.agents += 1.0
        return positions

    class EditingModel:
        def predict(self, history, plans):
            positions = ConstantVelocity().predict(history, plans)
            history.agents[...] *= 0.5
            return positions

    for model in (FromFunction(predict_and_edit), PastOnly(EditingModel())):
        history, plans = create_model_inputs()
        np.testing.assert_array_equal(model.predict(history, plans), model.predict(history, plans))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device is available")
def test_torch_adapter_on_gpu_matches_cpu():
    history, plans = create_model_inputs()
    expected = FromTorch(PlanShiftedModule()).predict(history, plans)
    np.testing.assert_allclose(FromTorch(PlanShiftedModule(), "cuda").predict(history, plans), expected, atol=1e-3)
