"""Measure the coverage of the 95% confidence intervals on simulated sweeps. Exit with status 1 if any is under 92%.

    python benchmarks/coverage.py [--trials 1000] [--seed 0]

Each trial samples new scenes and, with three model seeds, new seeds. The distributions resemble measured sweeps:
crashes that vary from 7% to 51% between seeds and shorten episodes, and near-misses in bursts in a tenth of the scenes.
For overlapping clips, each scene is a cluster of 1 to 15 clips that share its outcome, with noise in β and speed.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from leaksim.stats.arm_estimates import EPISODE_METRICS, ArmEstimates
from leaksim.stats.estimates import estimate_column_rate, estimate_fraction
from leaksim.stats.resampling import compute_ci, compute_ratio
from leaksim.units import FloatArray

MIN_COVERAGE = 0.92
SCENE_COUNTS = (10, 30, 150)
SEED_COUNTS = (1, 3)
_POPULATION_SIZE = 2_000_000
"""The episodes, each with its own scene and seed, from which the true values are computed."""
_EPISODE_S = 40.0
_TRUE_BETA = 1.0
_DOSE_METRICS = {
    "median, skewed": "beta",
    "mean, normal": "mean_speed",
    "mean, lognormal with σ = 0.5": "min_gap",
    "mean, lognormal with σ = 1": "progress",
    "mean count": "hard_brakes",
    "rate": "hard_brakes_per_minute",
    "fraction, 30%": "crash_at_fault",
}
_REFERENCE_METRICS = {
    "rare fraction, 2%": "crash_at_fault",
    "rare count, bursts in 10%": "near_miss_steps",
    "rare count, bursts in 1%": "no_safe_plan",
    "rare rate, bursts in 10%": "near_miss_steps_per_minute",
}
_RATIO_METRICS = {"ratio of rates": "hard_brakes_per_minute", "ratio of rare rates": "near_miss_steps_per_minute"}
_DIFFERENCE_METRICS = {"difference of counts": "hard_brakes", "difference of rare counts": "near_miss_steps"}
_STATE_FRACTION, _ERROR_RATIO = "fraction of clustered states", "ratio of correlated errors"

_CLUSTERED_METRICS = {
    "median of overlapping clips": "beta",
    "mean of overlapping clips": "mean_speed",
    "rate of overlapping clips": "hard_brakes_per_minute",
    "fraction of overlapping clips": "crash_at_fault",
}
_MAX_CLIPS_PER_CLUSTER = 15

type Columns = dict[str, NDArray[Any]]


def sample_arms(
    rng: np.random.Generator, scene_shape: tuple[int, ...], seed_shape: tuple[int, ...], seed_scale: float
) -> list[Columns]:
    """Sample the episodes of a reference arm and of a dose, which share their scenes and part of each seed's effect.

    Scene effects have `scene_shape`, and seed effects have `seed_shape` and are multiplied by `seed_scale`.
    """
    shape = np.broadcast_shapes(scene_shape, seed_shape)
    difficulty, scene_effect = rng.gamma(2, 0.5, scene_shape), rng.standard_normal(scene_shape)
    crash_quantile, near_miss_quantile, no_plan_quantile = rng.random((3, *scene_shape))
    state_counts, shared_seed_effect = rng.integers(10, 80, scene_shape), rng.standard_normal(seed_shape)
    arms = []
    for is_dose in (False, True):
        seed_effect = seed_scale * (0.6 * shared_seed_effect + 0.8 * rng.standard_normal(seed_shape))
        seed_factor = np.exp(0.3 * seed_effect)
        is_crash = crash_quantile < 1 / (1 + np.exp((0.85 if is_dose else 3.9) - 0.8 * seed_effect))
        seconds = np.where(is_crash, rng.uniform(3, _EPISODE_S, shape), _EPISODE_S)
        has_near_miss = near_miss_quantile < (0.2 if is_dose else 0.1) * seed_factor
        error_m = np.exp(0.5 * scene_effect + 0.1 * rng.standard_normal(shape) + 0.02 * seed_effect - 0.05 * is_dose)
        columns = {
            "beta": _TRUE_BETA * np.exp(0.5 * scene_effect) + 0.15 * seed_effect,
            "mean_speed": 10 + 2 * scene_effect + 0.3 * seed_effect,
            "min_gap": 4 * np.exp(0.5 * scene_effect) * seed_factor,
            "progress": 100 * np.exp(scene_effect) * seed_factor,
            "seconds": seconds,
            "crash_at_fault": is_crash,
            "hard_brakes": rng.poisson((6.7 if is_dose else 2.7) * difficulty * seed_factor * seconds / 60),
            "near_miss_steps": has_near_miss * rng.geometric(1 / (10 if is_dose else 6), shape),
            "no_safe_plan": (no_plan_quantile < 0.01 * seed_factor) * rng.geometric(1 / 5, shape),
            "states": state_counts,
            "safe_states": rng.binomial(state_counts, 1 / (1 + np.exp(-2 - 1.5 * scene_effect - 0.3 * seed_effect))),
            "error": error_m * state_counts,
        }
        arms.append({name: np.broadcast_to(values, shape).astype(float).ravel() for name, values in columns.items()})
    return arms


def _compute_population_value(arm: Columns, metric: str) -> float:
    if metric == "beta":
        return _TRUE_BETA  # the median over scenes of the mean over seeds
    count_name = metric.removesuffix("_per_minute")
    return float(arm[count_name].mean() / (1 if count_name == metric else arm["seconds"].mean() / 60))


def compute_true_values(seed_scale: float) -> dict[str, float]:
    """Return the population value of each kind of estimate, with seed effects multiplied by `seed_scale`."""
    reference, dose = sample_arms(np.random.default_rng(0), (_POPULATION_SIZE,), (_POPULATION_SIZE,), seed_scale)
    values = {kind: _compute_population_value(dose, metric) for kind, metric in _DOSE_METRICS.items()}
    values |= {kind: _compute_population_value(reference, metric) for kind, metric in _REFERENCE_METRICS.items()}
    for kind, metric in _RATIO_METRICS.items():
        values[kind] = _compute_population_value(dose, metric) / _compute_population_value(reference, metric)
    for kind, metric in _DIFFERENCE_METRICS.items():
        values[kind] = _compute_population_value(dose, metric) - _compute_population_value(reference, metric)
    values |= {kind: _compute_population_value(dose, metric) for kind, metric in _CLUSTERED_METRICS.items()}
    values[_STATE_FRACTION] = dose["safe_states"].sum() / dose["states"].sum()
    values[_ERROR_RATIO] = dose["error"].sum() / reference["error"].sum()
    return values


def sample_overlapping_clips(rng: np.random.Generator, episodes: pd.DataFrame) -> pd.DataFrame:
    """Return `episodes` with each scene replaced by a cluster of clips, whose size is independent of its outcome."""
    scenes = episodes["scene"].to_numpy()
    clip_counts = rng.integers(1, _MAX_CLIPS_PER_CLUSTER + 1, scenes.max() + 1)[scenes]
    clips = episodes.loc[episodes.index.repeat(clip_counts)]
    tracks = clips.groupby(level=0).cumcount()
    return clips.assign(
        scene=[f"site@{20 * scene}s#{track}" for scene, track in zip(clips["scene"], tracks, strict=True)],
        beta=clips["beta"] * np.exp(0.1 * rng.standard_normal(len(clips))),
        mean_speed=clips["mean_speed"] + rng.standard_normal(len(clips)),
    ).reset_index(drop=True)


def simulate_estimates(rng: np.random.Generator, scene_count: int, seed_count: int) -> Iterator[tuple[str, FloatArray]]:
    """Yield each kind's estimate from one sweep of `scene_count` scenes and `seed_count` model seeds."""
    seeds, scenes = np.indices((seed_count, scene_count)).reshape(2, -1)
    defaults = dict.fromkeys(("k", "headway", *EPISODE_METRICS), 0.0) | {"model_seed": seeds, "scene": scenes}
    reference_rows, dose_rows = (
        pd.DataFrame(defaults | arm) for arm in sample_arms(rng, (scene_count,), (seed_count, 1), seed_count > 1)
    )
    reference, dose = ArmEstimates(reference_rows), ArmEstimates(dose_rows)
    for kind, metric in _DOSE_METRICS.items():
        yield kind, dose.estimate_metric(metric)
    for kind, metric in _REFERENCE_METRICS.items():
        yield kind, reference.estimate_metric(metric)
    for kind, metric in _RATIO_METRICS.items():
        if reference.estimate_metric(metric)[0] > 0:  # otherwise the summary has no ratio
            yield kind, dose.estimate_ratio(metric, reference)
    for kind, metric in _DIFFERENCE_METRICS.items():
        yield kind, dose.estimate_difference(metric, reference)
    yield _STATE_FRACTION, estimate_fraction(dose_rows, "safe_states", "states")
    dose_error, reference_error = (
        estimate_column_rate(rows, "error", "states") for rows in (dose_rows, reference_rows)
    )
    yield _ERROR_RATIO, compute_ratio(dose_error, reference_error)
    clustered_dose = ArmEstimates(sample_overlapping_clips(rng.spawn(1)[0], dose_rows))
    for kind, metric in _CLUSTERED_METRICS.items():
        yield kind, clustered_dose.estimate_metric(metric)


def measure_coverage(scene_count: int, seed_count: int, trial_count: int, seed: int = 0) -> dict[str, float]:
    """Return the fraction of `trial_count` intervals of each kind that contain the true value.

    Each trial has `scene_count` scenes and `seed_count` model seeds. With one, the true value is that seed's own.
    `seed` seeds the simulation.
    """
    rng, true_values = np.random.default_rng([seed, scene_count, seed_count]), compute_true_values(seed_count > 1)
    is_covered = defaultdict(list)
    for _ in range(trial_count):
        for kind, estimate in simulate_estimates(rng, scene_count, seed_count):
            _, low, high = compute_ci(estimate)
            is_covered[kind].append(low <= true_values[kind] <= high)
    return {kind: float(np.mean(is_covered[kind])) for kind in true_values}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, default=1000, help="simulated sweeps for each column")
    parser.add_argument("--seed", type=int, default=0, help="seed of the simulation")
    arguments = parser.parse_args()
    table = pd.DataFrame(
        {
            f"{scenes} scenes × {seeds}": measure_coverage(scenes, seeds, arguments.trials, arguments.seed)
            for seeds in SEED_COUNTS
            for scenes in SCENE_COUNTS
        }
    )
    print(f"| Interval | {' | '.join(table.columns)} |\n{'|---' * (1 + len(table.columns))}|")
    for kind, row in table.iterrows():
        cells = (f"{coverage:.1%}{'' if coverage >= MIN_COVERAGE else ' ✗'}" for coverage in row)
        print(f"| {kind} | {' | '.join(cells)} |")
    return 0 if (table >= MIN_COVERAGE).all(axis=None) else 1


if __name__ == "__main__":
    sys.exit(main())
