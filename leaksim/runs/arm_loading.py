"""Loading and fingerprinting of the models that a study compares."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

from leaksim.errors import InputError
from leaksim.models import References, WorldModel, load_model
from leaksim.models.registry import is_reference_model
from leaksim.models.spec import NO_REPAIR, ModelSpec
from leaksim.models.validation import ValidatedModel
from leaksim.runs.arms import Arm, build_arm
from leaksim.runs.config import ComparedModelsConfig
from leaksim.runs.selection import SceneSelection

type ModelCache = dict[int, ValidatedModel]
"""Loaded models that do not depend on the scenes, by their index in a config."""


def load_arms(
    config: ComparedModelsConfig,
    references: References,
    prepare: Callable[[WorldModel], WorldModel] = lambda model: model,
    model_cache: ModelCache | None = None,
) -> list[Arm]:
    """Return an arm for each model, seed and repair of `config`, with each model under a unique name.

    Args:
        config: the models, seeds and repairs. A model that is already an `Arm` is returned unchanged.
        references: the store of reference networks, which are the only models with several seeds.
        prepare: maps each loaded model to the one to evaluate, before any repair wraps it.
        model_cache: a cache that calls with the same models can share, so that each plug-in is loaded once.
    """
    (requests, _), model_seeds = config.create_model_requests(config.model), config.get_model_seeds()
    if not requests:
        raise InputError("--model needs at least one model")
    arms: list[Arm] = []
    model_cache = {} if model_cache is None else model_cache
    for model_index, request in enumerate(requests):
        if isinstance(request.model, Arm):
            arms.append(request.model)
            continue
        used_names = {*(arm.name for arm in arms), *(other.name for other in requests)}
        seeds = model_seeds if is_reference_model(request) else model_seeds[:1]
        for seed in seeds:
            if model_index not in model_cache or is_reference_model(request):
                model_cache[model_index] = load_model(request, references, seed)
            model = model_cache[model_index]
            name = request.name or create_unique_name(model.name, model_index, used_names)
            spec = ModelSpec(model=prepare(model), seed=seed, continuation=config.continuation)
            arms += [
                build_arm(replace(spec, repair=repair), references, seed if len(seeds) > 1 else None, name)
                for repair in (NO_REPAIR, *config.get_repairs())
            ]
    return arms


def create_unique_name(name: str, model_index: int, used_names: Collection[str]) -> str:
    """Return `name`, numbered after `model_index` if it is among `used_names`."""
    while name in used_names:
        name = f"{name} #{model_index + 1}"
    return name


def fingerprint_arms(arms: Sequence[Arm], selection: SceneSelection) -> dict[str, Any]:
    """Return the protocol entry `models`: the fingerprint of each of `arms` on the scenes of `selection`."""
    return {f"{arm.name_with_seed} / {arm.spec.repair}": selection.fingerprint_model(arm.get_model()) for arm in arms}
