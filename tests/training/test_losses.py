"""The losses, on a hand-worked batch."""

import numpy as np
import pytest
import torch

from leaksim.datasets import CounterfactualDataset
from leaksim.errors import InputError
from leaksim.models import FromTorch
from leaksim.training import compute_effect_loss, compute_forecast_loss, compute_invariance_penalty, predict_plans
from tests.models.test_adapters import PlanShiftedModule

LOSSES = (compute_forecast_loss, compute_effect_loss, compute_invariance_penalty)


def create_batch():
    """Two plans, one step, and the x of a lead, a follower whose true effect is 1 m, and an empty slot."""
    predicted, futures = torch.zeros(2, 1, 2, 3, 1, 2)
    futures[0, :, :, 0, 0] = torch.tensor([[20.0, -10.0, np.nan], [20.0, -9.0, np.nan]])
    predicted[0, :, :, 0, 0] = torch.tensor([[20.5, -10.0, np.nan], [23.5, -9.5, np.nan]])
    is_known = torch.tensor([True, True, False])[:, None].expand(1, 2, 3, 1)
    batch = {"futures": futures, "is_known": is_known, "is_unaffected": torch.tensor([[True, False, False]])}
    return predicted.requires_grad_(), batch


@pytest.mark.parametrize(("compute_loss", "expected"), [*zip(LOSSES, [0.125 / 4, 2.625 / 4, 2.5 / 2], strict=True)])
def test_loss_matches_hand_calculation_and_ignores_masked_nan(compute_loss, expected):
    predicted, batch = create_batch()
    (loss := compute_loss(predicted, batch)).backward()
    assert loss.item() == pytest.approx(expected)
    assert predicted.grad.isfinite().all() and predicted.grad.any()


@pytest.mark.parametrize("compute_loss", LOSSES)
def test_unmasked_nan_reaches_the_loss_and_an_empty_mask_gives_zero(compute_loss):
    predicted, batch = create_batch()
    assert compute_loss(predicted * np.nan, batch).isnan()
    empty_masks = {key: torch.zeros_like(batch[key]) for key in ("is_known", "is_unaffected")}
    assert compute_loss(predicted, batch | empty_masks) == 0
    with pytest.raises(InputError, match="shape of futures"):
        compute_loss(predicted[:, :1], batch)


def test_effect_loss_rejects_a_batch_with_only_the_logged_plan():
    batch = CounterfactualDataset(episodes=1, plans=0)[[0]]
    with pytest.raises(InputError, match="only the logged plan"):
        compute_effect_loss(torch.tensor(batch["futures"]), batch)


def test_training_calls_a_module_as_evaluation_does():
    dataset, module = CounterfactualDataset(episodes=1), PlanShiftedModule().eval()
    batch = dataset[[3, 9]]
    expected = FromTorch(module).predict(dataset.get_history([3, 9]), batch["plans"])
    np.testing.assert_array_equal(predict_plans(module, batch).detach(), expected)
