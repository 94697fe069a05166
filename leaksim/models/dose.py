"""The dose, a world model with an adjustable multiple of another model's leak, and its placebo."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from leaksim.errors import InputError
from leaksim.models.modes import interpolate_modes, shift_modes
from leaksim.models.protocol import PlanQuerier, PreparedModel, WorldModel
from leaksim.models.repairs import PastOnly
from leaksim.models.validation import ValidatedModel, iterate_user_models, wrap_with_validation
from leaksim.plans import constant_acceleration
from leaksim.portable.prediction import ModelOutput, compute_mean_positions, to_prediction
from leaksim.sim import History

MAX_K = 1000.0
"""The maximum magnitude of the dose k that a command accepts."""


class Dose(PreparedModel):
    """Predicts `causal` + `k` × (`leaky` − `causal`). At k = 0 and k = 1 only one of the two models is called.

    That formula holds for the expectation. The modes of two models do not correspond, so the dose shifts those of one:
    of the model that has several, or else of the one that is nearer in k. Between a model and its own past-only
    average the modes do correspond, and are interpolated.

    Two doses do not share queries in closed loop: the batches, and so the last digits of a result, would then depend on
    the order of the jobs.
    """

    is_builtin = True

    def __init__(self, causal: WorldModel, leaky: WorldModel, k: float) -> None:
        if not math.isfinite(k):
            raise InputError(f"k must be finite, not {k}")
        self.causal, self.leaky = wrap_with_validation(causal), wrap_with_validation(leaky)
        super().__init__(self.causal, self.leaky)
        self.k = k
        self._weighted_sides = [side for side, weight in ((self.causal, 1 - k), (self.leaky, k)) if weight]
        self._has_one_user_model = len({id(model.model) for model in iterate_user_models(self)}) == 1
        self.name = f"k={k + 0.0:g}"  # adding 0.0 normalises -0.0

    def prepare_queries(self, history: History, horizon: int) -> PlanQuerier:
        queriers: Sequence[PlanQuerier]
        match [side.model for side in self._weighted_sides]:
            case [PastOnly() as repair, leaky] if type(repair) is PastOnly and repair.model.model is leaky:
                queriers = repair.prepare_paired_queries(history, horizon)
            case _:
                queriers = [side.prepare_queries(history, horizon) for side in self._weighted_sides]
        return lambda *query: self._combine_outputs([querier(*query) for querier in queriers])

    def combine_sides(self, get_output: Callable[[ValidatedModel], ModelOutput]) -> ModelOutput:
        """Return the dose of the outputs that `get_output` gives for each side whose weight is not zero."""
        return self._combine_outputs([get_output(side) for side in self._weighted_sides])

    def _combine_outputs(self, outputs: Sequence[ModelOutput]) -> ModelOutput:
        """Return the dose of `outputs`, which has one entry for each side whose weight is not zero."""
        if len(outputs) == 1:
            return outputs[0]
        causal, leaky = outputs
        predictions = to_prediction(causal), to_prediction(leaky)
        if self._has_one_user_model and 0 < self.k < 1 and predictions[0].mode_count == predictions[1].mode_count > 1:
            return interpolate_modes(*predictions, self.k)
        difference = compute_mean_positions(leaky) - compute_mean_positions(causal)
        has_causal_modes, has_leaky_modes = (prediction.mode_count > 1 for prediction in predictions)
        shifts_leaky = has_leaky_modes and (self.k >= 0.5 or not has_causal_modes)
        difference *= self.k - shifts_leaky
        return shift_modes(leaky if shifts_leaky else causal, difference)


class Placebo(Dose):
    """A control for the dose: a perturbation of the same size that is independent of the plan.

    At each decision one of `accelerations` (m/s²) is sampled with the scene's seed. The difference between `leaky`
    and `causal` under that plan, times `k`, is added to the causal prediction for every plan.
    """

    def __init__(self, causal: WorldModel, leaky: WorldModel, k: float, accelerations: Sequence[float]) -> None:
        super().__init__(causal, leaky, k)
        self.accelerations = np.array(accelerations)
        self.name = f"placebo {self.name}"

    def prepare_queries(self, history: History, horizon: int) -> PlanQuerier:
        accelerations = np.array([np.random.default_rng(seed).choice(self.accelerations, 1) for seed in history.seed])
        sampled_plans = constant_acceleration(history, accelerations, horizon=horizon).poses(history)
        leaky, causal = (
            compute_mean_positions(model.predict(history, sampled_plans)) for model in (self.leaky, self.causal)
        )
        query_causal, shifts = self.causal.prepare_queries(history, horizon), self.k * (leaky - causal)
        return lambda scene_indices, plans: shift_modes(query_causal(scene_indices, plans), shifts[scene_indices])
