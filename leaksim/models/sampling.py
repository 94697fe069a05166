"""Averaging of a sampler whose random draws differ between plans."""

import math

import numpy as np

from leaksim.models.protocol import CompositeModel, WorldModel, get_display_name
from leaksim.models.validation import wrap_with_validation
from leaksim.plans import Plans, constant_acceleration
from leaksim.portable.prediction import ModelOutput, Prediction, compute_mean_positions, to_prediction
from leaksim.sim import History
from leaksim.sim.agent_roles import get_lane_mask, get_measured_mask
from leaksim.units import FloatArray

MAX_AUTOMATIC_DRAWS = 32
_TARGET_DIVERGENCE_M = 0.12
"""The target divergence after averaging: a quarter of the smallest false motion that the leak test counts."""
_PLAN_JITTER_M = 0.005
"""A change of a plan that is too small to have an effect, but changes any hash of its coordinates."""
_SEED_STRIDE = 0x9E3779B9
"""It differs from the stride of `History.seed` between ticks, so that successive frames do not share draws."""
_PROBED_ACCELERATIONS_MPS2 = (-1.37, 0.43)
"""Accelerations that are unlikely to lie on a model's threshold."""


def reseed_history(history: History, draw_index: int) -> History:
    """Return `history` with the seeds of the draw `draw_index`. Draw 0 keeps its seeds."""
    return history.replace(seed=(history.seed + draw_index * _SEED_STRIDE) % 2**32)


class AveragedSampler(CompositeModel):
    """The mean of `draw_count` predictions of `model`, each with different seeds.

    Each draw also shifts the plans by under 5 mm, for a sampler that derives its noise from the plan alone. The modes
    of a model that returns a `Prediction` are pooled and not averaged.
    """

    is_builtin = True

    def __init__(self, model: WorldModel, draw_count: int) -> None:
        self.model = wrap_with_validation(model)
        super().__init__(self.model)
        self.draw_count = draw_count
        self.name = get_display_name(model)

    def predict(self, history: History, plans: FloatArray) -> ModelOutput:
        shift = np.array([_PLAN_JITTER_M / self.draw_count, 0.0, 0.0])
        draws = (
            self.model.predict(reseed_history(history, draw_index), plans + draw_index * shift)
            for draw_index in range(self.draw_count)
        )
        if not isinstance(first_draw := next(draws), Prediction):
            return sum(map(compute_mean_positions, draws), first_draw) / self.draw_count
        predictions = [first_draw, *map(to_prediction, draws)]
        weight_shape = (*first_draw.weights.shape[:2], 1, first_draw.weights.shape[3])
        weights = np.concatenate([draw.weights * np.full(weight_shape, 1 / self.draw_count) for draw in predictions], 2)
        headings = [draw.headings for draw in predictions if draw.headings is not None]
        return Prediction(
            np.concatenate([draw.positions for draw in predictions], axis=2),
            weights if first_draw.is_marginal else weights[..., 0],
            np.concatenate(headings, axis=2) if len(headings) == self.draw_count else None,
        )


def get_draw_count(model: WorldModel) -> int:
    """Return the largest number of draws that any part of `model` averages; 1 if it has no `AveragedSampler`."""
    submodels = model.submodels if isinstance(model, CompositeModel) else ()
    inner_count = max(map(get_draw_count, submodels), default=1)
    return inner_count * model.draw_count if isinstance(model, AveragedSampler) else inner_count


def measure_divergence(model: WorldModel, history: History, horizon: int) -> float:
    """Return the difference in m between the predictions of `model` for plans of `horizon` steps that are 5 mm apart.

    It is the RMS over the agents of `history`, or over those in the ego's lane if that is larger, for the worst step
    and coordinate. It is about zero for a deterministic model, and for a sampler with the same noise for every plan.
    """
    is_measured = get_measured_mask(history)
    masks = [mask for mask in (is_measured, is_measured & get_lane_mask(history)) if mask.any()]
    if not masks:
        return 0.0
    plans = constant_acceleration(history, _PROBED_ACCELERATIONS_MPS2, horizon=horizon)
    shifted_plans = Plans(plans.progress + _PLAN_JITTER_M * np.arange(1, horizon + 1) / horizon, plans.offset)
    # The second query reverses the scenes and the plans, which exposes noise that depends on the index in the batch.
    reversed_history = history.take(np.arange(len(history))[::-1])
    shifted_output = model.predict(reversed_history, shifted_plans.poses(history)[::-1, ::-1].copy())
    positions = compute_mean_positions(model.predict(history, plans.poses(history)))
    squared_errors = np.square(compute_mean_positions(shifted_output)[::-1, ::-1] - positions).swapaxes(1, 2)
    variances = np.max([squared_errors[mask].mean(axis=0).max(axis=(1, 2)) for mask in masks], axis=0)
    return math.sqrt(variances.min())  # the minimum over plans ignores a discontinuity at one of them


def compute_required_draws(divergence_m: float) -> int:
    """Return the number of draws whose mean reduces `divergence_m` to a level that does not affect the leak test."""
    return max(math.ceil((divergence_m / _TARGET_DIVERGENCE_M) ** 2), 1)
