"""Loading of the models and planners that an environment is given by name."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

from leaksim.options import validate_integer
from leaksim.scenes import Source
lazy from leaksim.models import References, load_model
lazy from leaksim.models.registry import ModelRequest, is_reference_model
lazy from leaksim.models.validation import ValidatedModel
lazy from leaksim.planning import Planner, load_planner
lazy from leaksim.planning.sampling import enable_lazy_search

_MAX_MODEL_SEED = 2**32 - 1


class PluginCache:
    """Loads each named model and planner once. Reference networks are those of `sources`, for `horizon_steps`."""

    def __init__(self, sources: Sequence[Source], horizon_steps: int) -> None:
        self._sources = sources
        self._horizon_steps = horizon_steps
        self._loaded_models: list[tuple[tuple[Any, int], list[ValidatedModel]]] = []  # a request is not hashable
        self._planner_by_spec: dict[str, Planner] = {}

    def load_models(self, model: Any, model_seed: int) -> list[ValidatedModel]:
        """Return `model`, as `load_model` loads it with `model_seed`, for each source.

        They are one object, unless `model` is a reference network.
        """
        key = model, validate_integer(model_seed, "model_seed", 0, _MAX_MODEL_SEED)
        is_named = isinstance(model.model if isinstance(model, ModelRequest) else model, str | PathLike)
        for loaded_key, models in self._loaded_models if is_named else ():
            if loaded_key == key:
                return models
        sources = self._sources if is_reference_model(model) else self._sources[:1]
        models = [load_model(model, References(source, self._horizon_steps), key[1]) for source in sources]
        models *= len(self._sources) // len(models)
        if is_named:
            self._loaded_models.append((key, models))
        return models

    def load_planner(self, planner: Planner | str) -> Planner:
        """Return `planner`, as `load_planner` loads it, for a caller that needs only its choice."""
        if not isinstance(planner, str):
            return enable_lazy_search(load_planner(planner))
        if planner not in self._planner_by_spec:
            self._planner_by_spec[planner] = enable_lazy_search(load_planner(planner))
        return self._planner_by_spec[planner]
