"""Calibration of a dose: the k at which the lead's β has a requested value."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd
lazy from scipy.optimize import brentq

from leaksim.errors import InputError
from leaksim.leakage.beta import compute_median_betas, select_readings
from leaksim.leakage.dose_probing import collect_probe_readings
from leaksim.models import References, load_dose_models
from leaksim.models.dose import MAX_K
from leaksim.models.spec import ModelSpec
from leaksim.runs.selection import LoadedChunk, SceneSelection

CALIBRATION_EPISODES = 150
"""Train episodes of a scenario on which k is calibrated. A log uses all of its train scenes."""
_MIN_BETA_DIFFERENCE = 0.02
"""The minimum difference between the β of the causal and the leaky model, below which k is not determined."""


def calibrate_doses(
    spec: ModelSpec, references: References, selection: SceneSelection, target_betas: Sequence[float]
) -> list[ModelSpec]:
    """Return `spec` with the k that gives each of `target_betas`: the lead's β under the probe at 1 s.

    Args:
        spec: the dose's causal and leaky models.
        references: the provider of reference networks.
        selection: the train scenes on which β is measured.
        target_betas: the requested values of β.
    """
    dose_models, chunk_readings = load_dose_models(spec.model, spec.causal, references, spec.seed), []
    for chunk in selection.split_into_chunks():
        loaded_chunk = LoadedChunk(chunk, selection.rollout_config)
        chunk_readings.append(
            [select_readings(collect_probe_readings(loaded_chunk, model), "lead", 1) for model in dose_models]
        )
    causal_readings, leaky_readings = (
        pd.concat(model_readings, ignore_index=True) for model_readings in zip(*chunk_readings, strict=True)
    )
    if causal_readings.empty:
        raise InputError("--beta needs train scenes with a lead, and there is none; pass --k instead")

    def compute_beta(k: float) -> float:
        vehicle_shift_m = causal_readings["vehicle_shift"] + k * (
            leaky_readings["vehicle_shift"] - causal_readings["vehicle_shift"]
        )
        return float(compute_median_betas(causal_readings.assign(vehicle_shift=vehicle_shift_m))["beta"].median())

    if abs(compute_beta(1) - compute_beta(0)) < _MIN_BETA_DIFFERENCE:
        raise InputError(
            f"--beta cannot be set: the model's β is {compute_beta(1):.2f} "
            f"and its causal model's {compute_beta(0):.2f}; pass --k instead"
        )
    for beta in target_betas:
        if (compute_beta(-MAX_K) - beta) * (compute_beta(MAX_K) - beta) > 0:
            raise InputError(f"no k within ±{MAX_K:g} gives β = {beta:g}")
    calibrated_ks = [brentq(lambda k, beta=beta: compute_beta(k) - beta, -MAX_K, MAX_K) for beta in target_betas]
    return [
        replace(spec, k=round(k, 4) + 0.0, target_beta=beta)
        for k, beta in zip(calibrated_ks, target_betas, strict=True)
    ]
