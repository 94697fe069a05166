"""The sweep: from its config to the arms that give the closed-loop cost of each dose of leak."""

from dataclasses import replace
from typing import Any

from leaksim.errors import InputError
from leaksim.experiments.calibration import CALIBRATION_EPISODES, calibrate_doses
from leaksim.experiments.closed_loop_study import build_closed_loop_study
from leaksim.experiments.config import SweepConfig
from leaksim.experiments.sweep_arms import (
    DoseRequests,
    SeedSpecs,
    add_model_prefix,
    build_baseline_arms,
    build_dose_arms,
    create_dose_requests,
    expand_arms,
    load_dose_specs,
)
from leaksim.experiments.sweep_planners import LoadedPlanner, check_and_describe_planners, load_planners
from leaksim.models.dose import MAX_K
from leaksim.models.protocol import get_display_name
from leaksim.options import to_list, to_unique_list
from leaksim.runs.arms import Arm
from leaksim.runs.config import build_protocol_entries
from leaksim.runs.executor import Study
from leaksim.runs.model_checks import ModelPreparer
from leaksim.runs.multi_scenario import join_studies
from leaksim.runs.selection import SceneSelection, select_scenes
from leaksim.scenes import Source

DEFAULT_DOSES = (0.0, 1.0, 3.0)


def _to_number_list(option_values: Any, flag: str) -> list[float]:
    numbers = [float(value) + 0.0 for value in to_list(option_values)]
    for number in numbers:
        if not abs(number) <= MAX_K:
            raise InputError(f"{flag} must be finite and within ±{MAX_K:g}, not {number}")
    to_unique_list([f"{number:g}" for number in numbers], flag)
    return numbers


def _fingerprint_models(
    specs_by_model: dict[str, SeedSpecs], arms: list[Arm], selection: SceneSelection
) -> dict[str, Any]:
    """Fingerprint, on `selection`, both models of each dose in `specs_by_model` and other networks in `arms`."""
    model_by_role: dict[str, Any] = {}
    for dose_model, specs in specs_by_model.items():
        for model_seed, spec in specs.items():
            for side, model in (("leaky", spec.model), ("causal", spec.causal)):
                model_by_role[add_model_prefix(f"{side} {model_seed}", dose_model)] = model
    for arm in arms:
        if arm.spec.model == "plan-blind" or arm.spec.repair == "g-computation":
            model_by_role[f"{arm.name} {arm.model_seed}"] = arm.model
    return {
        role: {"name": get_display_name(model)} | selection.fingerprint_model(model)
        for role, model in model_by_role.items()
    }


def _build_source_study(
    source: Source, config: SweepConfig, requests: DoseRequests, planners: dict[str, LoadedPlanner]
) -> Study:
    """Return the sweep that `config` describes on one `source`, with the models in `requests` and `planners`."""
    dose_parameter = "beta" if to_list(config.beta) else "k"
    dose_levels = _to_number_list(to_list(config.beta) or to_list(config.k) or DEFAULT_DOSES, f"--{dose_parameter}")
    settings = {dose_parameter: dose_levels, "model_seeds": config.get_model_seeds()}
    settings |= build_protocol_entries(config, omit=("k", "beta", "causal", "planner", "planner_args"))
    headways_s = _to_number_list(config.headway, "--headway") or [source.config.headway]
    selection = select_scenes(source, config, min(headways_s), config.max_risk)
    settings |= {"headway": headways_s} | check_and_describe_planners(planners, selection)
    references = config.create_references(source, config.horizon, config.progress)
    preparer = ModelPreparer(selection, config.draws)
    specs_by_model = load_dose_specs(config, requests, references, preparer)
    arms: list[Arm] = []
    for dose_model, specs in specs_by_model.items():
        if dose_parameter == "beta":
            episode_count = source.get_default_episode_count(CALIBRATION_EPISODES)
            train_selection = SceneSelection(source, selection.rollout_config, episode_count, 0, split="train")
            doses_by_seed = [calibrate_doses(spec, references, train_selection, dose_levels) for spec in specs.values()]
        else:
            doses_by_seed = [[replace(spec, k=k) for k in dose_levels] for spec in specs.values()]
        doses = [dict(zip(specs, seed_specs, strict=True)) for seed_specs in zip(*doses_by_seed, strict=True)]
        arms += build_dose_arms(doses, dose_model, config, references)
    baseline_arms, notes = build_baseline_arms(references, config.get_model_seeds()) if config.baselines else ([], [])
    arms += baseline_arms
    settings["models"] = _fingerprint_models(specs_by_model, arms, selection)
    planner_by_name = {name if len(planners) > 1 else "": loaded.planner for name, loaded in planners.items()}
    arms = expand_arms(arms, list(planner_by_name), headways_s)
    return build_closed_loop_study(arms, selection, planner_by_name, settings, [*preparer.notes, *notes])


def build_sweep_study(config: SweepConfig) -> Study:
    """Load the scenes, planners and models that `config` names, and return their sweep."""
    if to_list(config.k) and to_list(config.beta):
        raise InputError("pass --k or --beta, not both")
    sources, planners = config.open_sources(), load_planners(config.planner, config.planner_args)
    requests = create_dose_requests(config)
    return join_studies(
        {name: _build_source_study(source, config, requests, planners) for name, source in sources.items()}
    )
