"""Differentiable losses on batches of `CounterfactualDataset`.

`predicted` is the positions [B, P, N, T, 2] in m under the batch's plans, of which the first is the logged one. Each
loss is the Huber loss of an error, with a transition at 1 m, averaged over the coordinates that its mask selects. It is
0 if there are none. Masked values do not reach the loss, even if they are NaN.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from leaksim.errors import InputError

type Batch = Mapping[str, Any]


def predict_plans(module: Callable[..., Tensor], batch: Batch) -> Tensor:
    """Return `predicted` from `module`, which has the signature that `FromTorch` calls, for every plan of `batch`."""
    plans = torch.as_tensor(batch["plans"])
    inputs = (torch.as_tensor(batch[key]) for key in ("ego", "agents", "valid", "size"))
    repeated_inputs = [values.repeat_interleave(plans.shape[1], dim=0) for values in inputs]
    return module(*repeated_inputs, plans.flatten(0, 1)).unflatten(0, plans.shape[:2])


def _get_tensors(predicted: Tensor, batch: Batch, min_plan_count: int, *keys: str) -> list[Tensor]:
    """Check `predicted` against `batch`, and return the entries `keys` on its device."""
    if (expected_shape := tuple(batch["futures"].shape)) != predicted.shape:
        raise InputError(f"predicted must have the shape of futures, {expected_shape}, not {tuple(predicted.shape)}")
    if predicted.shape[1] < min_plan_count:
        raise InputError("the batch has only the logged plan; create the dataset with plans of at least 1")
    return [torch.as_tensor(batch[key], device=predicted.device) for key in keys]


def _average_huber_loss(errors: Tensor, mask: Tensor) -> Tensor:
    mask = mask[..., None].expand_as(errors)
    masked_errors = torch.where(mask, errors, 0.0)
    total = torch.nn.functional.huber_loss(masked_errors, torch.zeros_like(masked_errors), reduction="sum")
    return total / mask.sum().clamp(min=1)


def compute_forecast_loss(predicted: Tensor, batch: Batch) -> Tensor:
    """Return the loss of `predicted` under the logged plan of `batch`: the usual objective, which learns the leak."""
    futures, is_known = _get_tensors(predicted, batch, 1, "futures", "is_known")
    return _average_huber_loss(predicted[:, 0] - futures[:, 0], is_known[:, 0])


def compute_effect_loss(predicted: Tensor, batch: Batch) -> Tensor:
    """Return the loss of the effect error: each plan's effect in `predicted`, minus its true effect in `batch`."""
    futures, is_known = _get_tensors(predicted, batch, 2, "futures", "is_known")
    errors = predicted - futures
    return _average_huber_loss(errors[:, 1:] - errors[:, :1], is_known[:, 1:] & is_known[:, :1])


def compute_invariance_penalty(predicted: Tensor, batch: Batch) -> Tensor:
    """Return the loss of each plan's effect in `predicted` on the agents that `batch` marks `is_unaffected`.

    It reads no counterfactual future, so it needs no simulator.
    """
    (is_unaffected,) = _get_tensors(predicted, batch, 2, "is_unaffected")
    return _average_huber_loss(predicted[:, 1:] - predicted[:, :1], is_unaffected[:, None, :, None])
