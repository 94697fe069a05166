"""The arms of a sweep, for a new run and for a stored one."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from leaksim.errors import InputError
from leaksim.experiments.config import SweepConfig
from leaksim.models import References, load_dose_models
from leaksim.models.protocol import get_display_name
from leaksim.models.registry import ModelRequest, is_reference_model, preload_plugin
from leaksim.models.spec import NO_REPAIR, ModelSpec
from leaksim.options import to_list
from leaksim.runs.arm_loading import create_unique_name
from leaksim.runs.arms import Arm, build_arm
from leaksim.runs.model_checks import ModelPreparer

LOGGED_DRIVER = "logged"
"""The name of the arm in which the logged driver drives, with no model."""
BASELINE_MODELS = ("oracle", "constant-velocity", "plan-blind")

type SeedSpecs = dict[int, ModelSpec]
"""One dose's spec for each model seed."""
type DoseRequests = tuple[list[ModelRequest], list[ModelRequest]]
"""The requests for the leaky models, and those for the causal models."""


def add_model_prefix(label: str, dose_model: str) -> str:
    """Return `label` with the prefix `dose_model`, which is empty unless a sweep compares several models."""
    return f"{dose_model}: {label}" if dose_model else label


def _load_seed_specs(
    models: Sequence[ModelRequest],
    causal_models: Sequence[ModelRequest],
    config: SweepConfig,
    references: References,
    preparer: ModelPreparer,
) -> SeedSpecs:
    """Load the seeds of one model: `models`, numbered from 0, or each model seed of a single reference network.

    `causal_models` holds no causal model, one, or one per seed. `config`, `references` and `preparer` are as in
    `load_dose_specs`.
    """
    seeds = config.get_model_seeds()
    is_reference = len(models) == 1 and is_reference_model(models[0])
    seed_count = len(seeds) if is_reference else len(models)
    if len(causal_models) not in (0, 1, seed_count):
        raise InputError(f"pass one --causal, or one for each of the {seed_count} seeds, not {len(causal_models)}")
    spec_by_seed = {}
    for index in range(seed_count):
        seed = seeds[index % len(seeds)]
        causal_request = causal_models[index % len(causal_models)] if causal_models else None
        causal_model, leaky_model = load_dose_models(
            models[index % len(models)], causal_request, references, seed, preparer
        )
        spec_by_seed[seed if is_reference else index] = ModelSpec(
            model=leaky_model, causal=causal_model, seed=seed, continuation=config.continuation
        )
    return spec_by_seed


def create_dose_requests(config: SweepConfig) -> DoseRequests:
    """Return the requests of `config`. Each plug-in is loaded, so that all scenarios share one instance."""
    requested_models = config.model if to_list(config.model) else "whole-plan"
    models, causal_models = config.create_model_requests(requested_models, config.causal, config.causal_args)
    return list(map(preload_plugin, models)), list(map(preload_plugin, causal_models))


def load_dose_specs(
    config: SweepConfig, requests: DoseRequests, references: References, preparer: ModelPreparer
) -> dict[str, SeedSpecs]:
    """Return the specs of each model in `requests`, with both dose models loaded, by `Arm.dose_model`.

    `references` provides the reference networks, and `preparer` checks each user's model. With `config.as_seeds`, the
    models are the seeds of one model.
    """
    models, causal_models = requests
    if any(request.name for request in causal_models) and len(causal_models) > 1:
        causal_by_name = {request.name: request for request in causal_models}
        if causal_by_name.keys() != {request.name for request in models}:
            raise InputError("several named values of --causal must have the names of those of --model")
        causal_models = [causal_by_name[request.name] for request in models]
    if config.as_seeds or len(models) == 1:
        return {"": _load_seed_specs(models, causal_models, config, references, preparer)}
    if len(causal_models) not in (0, 1, len(models)):
        raise InputError(f"pass one --causal, or one for each of the {len(models)} models, not {len(causal_models)}")
    specs_by_model: dict[str, SeedSpecs] = {}
    for index, model in enumerate(models):
        paired_causal_models = causal_models[index : index + 1] if len(causal_models) > 1 else causal_models
        spec_by_seed = _load_seed_specs([model], paired_causal_models, config, references, preparer)
        default_name = get_display_name(next(iter(spec_by_seed.values())).model)
        used_names = {*specs_by_model, *(request.name for request in models)}
        specs_by_model[model.name or create_unique_name(default_name, index, used_names)] = spec_by_seed
    return specs_by_model


def _list_variants(dose: ModelSpec, repairs: Sequence[str], has_placebo: bool) -> list[ModelSpec]:
    variants = [replace(dose, repair=repair) for repair in (NO_REPAIR, *repairs)]
    return [*variants, replace(dose, is_placebo=True)] if has_placebo and not dose.is_zero_dose else variants


def build_dose_arms(
    doses: Sequence[SeedSpecs], dose_model: str, config: SweepConfig, references: References
) -> Iterator[Arm]:
    """Yield the arms of each of the `doses` of the model named `dose_model`: the dose, its repairs and its placebo.

    `config` selects the repairs and the placebo, and `references` provides their networks.
    """
    for spec_by_seed in doses:
        variants_by_seed = [
            _list_variants(spec, config.get_repairs(), config.placebo) for spec in spec_by_seed.values()
        ]
        for variants in zip(*variants_by_seed, strict=True):
            for model_seed, spec in zip(spec_by_seed, variants, strict=True):
                arm = build_arm(spec, references, model_seed, add_model_prefix(spec.label, dose_model))
                yield replace(arm, dose_model=dose_model)


def build_baseline_arms(references: References, seeds: Sequence[int]) -> tuple[list[Arm], list[str]]:
    """Return the baseline arms, with `plan-blind` from `references` for each of `seeds`, and notes on any omission."""
    arms, notes = [build_arm(ModelSpec(model=name), references) for name in BASELINE_MODELS[:2]], []
    try:
        arms += [build_arm(ModelSpec(model="plan-blind", seed=seed), references, seed) for seed in seeds]
    except InputError as error:
        notes.append(f"the plan-blind arm is omitted, because it cannot be trained: {error}")
    return [*arms, Arm(LOGGED_DRIVER, ModelSpec(model=LOGGED_DRIVER), None)], notes


def add_planner_suffix(label: str, planner_name: str) -> str:
    """Return `label` with the suffix `planner_name`, which is empty unless a sweep compares several planners."""
    return f"{label} with {planner_name}" if planner_name else label


def expand_arms(arms: Sequence[Arm], planner_names: Sequence[str], headways_s: Sequence[float]) -> list[Arm]:
    """Return each of `arms` with each of `planner_names` at each of `headways_s`. The logged driver appears once."""
    expanded_arms = [
        replace(
            arm,
            name=add_planner_suffix(arm.name, planner_name) + (f" at {headway_s:g} s" if len(headways_s) > 1 else ""),
            headway=headway_s,
            planner_name=planner_name,
        )
        for planner_name in planner_names
        for headway_s in headways_s
        for arm in arms
        if arm.name != LOGGED_DRIVER
    ]
    return expanded_arms + [arm for arm in arms if arm.name == LOGGED_DRIVER]


def list_stored_arms(protocol: dict[str, Any]) -> list[Arm]:
    """Return the arms of the sweep with `protocol`, in order, with their specs and without their models.

    A dose's spec has the default causal and leaky models. `protocol["models"]` names those that the run used.
    """
    doses = [ModelSpec(k=level, target_beta=level) for level in protocol.get("beta", ())]
    doses += [ModelSpec(k=level) for level in protocol.get("k", ())]
    specs = [spec for dose in doses for spec in _list_variants(dose, protocol["repairs"], protocol["placebo"])]
    dose_models = {arm_entry.get("model", "") for arm_entry in protocol["arms"]}
    template_arms = [Arm(add_model_prefix(spec.label, name), spec, None) for name in dose_models for spec in specs]
    template_arms += [Arm(name, ModelSpec(model=name), None) for name in (*BASELINE_MODELS, LOGGED_DRIVER)]
    planner_names = list(protocol.get("planners", [""]))
    spec_by_name = {arm.name: arm.spec for arm in expand_arms(template_arms, planner_names, protocol["headway"])}
    for arm_entry in protocol["arms"]:
        if arm_entry["arm"] not in spec_by_name:
            raise InputError(f"run.json lists the arm {arm_entry['arm']!r}, which its doses and repairs do not produce")
    return [
        Arm(
            arm_entry["arm"],
            replace(spec_by_name[arm_entry["arm"]], k=arm_entry["k"], continuation=protocol["continuation"]),
            None,
            arm_entry["model_seed"],
            math.nan if arm_entry["headway"] is None else arm_entry["headway"],
            arm_entry.get("model", ""),
            arm_entry.get("planner", ""),
        )
        for arm_entry in protocol["arms"]
    ]
