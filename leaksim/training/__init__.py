"""Losses and a leak measurement for a user's own training loop."""

from leaksim.training.losses import (
    compute_effect_loss,
    compute_forecast_loss,
    compute_invariance_penalty,
    predict_plans,
)
from leaksim.training.monitor import measure_leak

__all__ = [
    "compute_effect_loss",
    "compute_forecast_loss",
    "compute_invariance_penalty",
    "measure_leak",
    "predict_plans",
]
