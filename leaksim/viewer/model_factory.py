"""Construction of the panels' models, with cached predictions."""

from dataclasses import replace

import numpy as np

from leaksim.models import References, WorldModel, load_dose_models, wrap_with_validation
from leaksim.models.protocol import CompositeModel, get_display_name
from leaksim.models.registry import ModelLike
from leaksim.models.spec import NO_REPAIR, ModelSpec, build_model
from leaksim.portable.prediction import ModelOutput, map_output
from leaksim.rollout import RolloutConfig
from leaksim.sim import History
from leaksim.storage import compute_hash
from leaksim.units import FloatArray
from leaksim.viewer.config import ViewerConfig

type DoseModels = tuple[WorldModel, WorldModel]
"""The causal and the leaky model of a dose."""

_PREDICTION_CACHE_SIZE = 8


class CachedModel(CompositeModel):
    """Queries `model` for every valid agent, and keeps the predictions in an LRU cache.

    The planner and the overlay therefore share one call, and a different dose at the same state needs none.
    """

    is_builtin = True

    def __init__(self, model: WorldModel) -> None:
        self.model = wrap_with_validation(model)
        super().__init__(self.model)
        self.name = get_display_name(model)
        self._prediction_cache: dict[str, ModelOutput] = {}

    def predict(self, history: History, plans: FloatArray) -> ModelOutput:
        """Return a copy of the prediction for `history` and `plans`, as in `WorldModel.predict`."""
        inputs = (history.time, history.seed, history.pose, history.speed, history.ego, history.agents, plans)
        cache_key = compute_hash(history.scenes.tolist(), plans.shape, *(array.tobytes() for array in inputs))
        prediction = self._prediction_cache.pop(cache_key, None)
        if prediction is None:
            prediction = self.model.predict(history.replace(wanted=history.valid[:, :, -1].copy()), plans)
        self._prediction_cache[cache_key] = prediction
        if len(self._prediction_cache) > _PREDICTION_CACHE_SIZE:
            del self._prediction_cache[next(iter(self._prediction_cache))]
        return map_output(prediction, np.copy)


class ModelFactory:
    """Builds the model of each `ModelSpec` on first use. All doses share the prediction caches of `dose_models`.

    Args:
        dose_models: the causal and leaky models of every dose. If None, only baselines can be built.
        references: the provider of reference networks.
        seed: the seed of the reference networks. It replaces the one in a spec.
        continuation: the continuation of g-computation. It replaces the one in a spec.
    """

    def __init__(
        self, dose_models: DoseModels | None, references: References, seed: int = 0, continuation: str = "learned"
    ) -> None:
        self._cached_dose_models = [CachedModel(model) for model in dose_models or ()]
        self._references = references
        self._seed = seed
        self._continuation = continuation
        self._models: dict[ModelSpec, WorldModel] = {}

    @property
    def has_dose_models(self) -> bool:
        """Whether doses can be built."""
        return bool(self._cached_dose_models)

    def configure_rollout(self, rollout_config: RolloutConfig) -> RolloutConfig:
        """Return `rollout_config` with the record of the past that the dose's models need."""
        return rollout_config.support_models(*self._cached_dose_models)

    def get_model(self, spec: ModelSpec) -> WorldModel:
        """Return the model for `spec`."""
        spec = replace(spec, seed=self._seed, continuation=self._continuation)
        if spec.k is not None:
            causal_model, leaky_model = self._cached_dose_models
            spec = replace(spec, model=leaky_model, causal=causal_model, target_beta=None)
        if spec not in self._models:
            model = build_model(spec, self._references)
            is_unrepaired_dose = spec.k is not None and spec.repair == NO_REPAIR
            self._models[spec] = model if is_unrepaired_dose else CachedModel(model)
        return self._models[spec]

    def describe_model(self, spec: ModelSpec) -> str:
        """Return the description of `spec` in a panel's header. It names a dose's models, without directories."""
        if spec.k is None:
            description = str(spec.model)
        else:
            causal_name, leaky_name = (
                model.name.replace("\\", "/").rpartition("/")[2] for model in self._cached_dose_models
            )
            description = {0.0: causal_name, 1.0: leaky_name}.get(spec.k, f"{causal_name} → {leaky_name}")
            if spec.is_placebo:
                description = f"placebo of {description}"
        return description if spec.repair == NO_REPAIR else f"{description}, repaired by {spec.repair}"


def load_configured_dose_models(
    config: ViewerConfig,
    leaky_model: ModelLike | None,
    causal_model: ModelLike | None,
    references: References,
    seed: int,
) -> DoseModels:
    """Load `leaky_model` and `causal_model` with `references`, `seed` and the plug-in options of `config`."""
    leaky_model = "whole-plan" if leaky_model is None else leaky_model
    (leaky_request,), causal_requests = config.create_model_requests(leaky_model, causal_model, config.causal_args)
    return load_dose_models(leaky_request, next(iter(causal_requests), None), references, seed)
