"""Estimates from a run's tables, pooled over model seeds, and their columns in a summary."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from leaksim.stats.resampling import (
    FRACTION_BOUNDARIES,
    Boundaries,
    add_seed_variance,
    compute_ci,
    create_missing_estimate,
    estimate_median,
    estimate_rate,
)
from leaksim.units import FloatArray

MODEL_KEY_COLUMNS = ["model", "repair", "model_seed"]
"""The columns that identify a row's model."""


def pool_model_seeds(table: pd.DataFrame, estimate_statistic: Callable[[pd.DataFrame], FloatArray]) -> FloatArray:
    """Return `estimate_statistic(table)`, with the variance between the model seeds of `table` added."""
    if table.empty:
        return create_missing_estimate()
    seed_groups = table.groupby("model_seed") if table["model_seed"].nunique() > 1 else ()
    seed_values = [estimate_statistic(seed_table)[..., 0] for _, seed_table in seed_groups]
    return add_seed_variance(estimate_statistic(table), seed_values)


def average_seed_estimates(seed_estimates: Sequence[FloatArray]) -> FloatArray:
    """Return the mean of `seed_estimates`, one for each seed, with the variance between them added."""
    return add_seed_variance(np.mean(seed_estimates, axis=0), [estimate[..., 0] for estimate in seed_estimates])


def estimate_column_median(table: pd.DataFrame, column: str) -> FloatArray:
    """Estimate the median of `column` in `table` over scenes, after averaging each scene's model seeds."""

    def estimate_group_median(group: pd.DataFrame) -> FloatArray:
        scene_means = group.groupby("scene")[column].mean()
        return estimate_median(scene_means, scene_means.index)

    return pool_model_seeds(table, estimate_group_median)


def estimate_column_rate(
    table: pd.DataFrame, numerator_column: str, denominator_column: str, boundaries: Boundaries | None = None
) -> FloatArray:
    """Estimate the sum of `numerator_column` in `table` divided by the sum of `denominator_column`.

    `boundaries` is as for `estimate_rate`.
    """

    def estimate_group_rate(group: pd.DataFrame) -> FloatArray:
        scene_means = group.groupby("scene")[[numerator_column, denominator_column]].mean()
        return estimate_rate(
            scene_means[numerator_column], scene_means[denominator_column], boundaries, scene_means.index
        )

    return pool_model_seeds(table, estimate_group_rate)


def estimate_fraction(table: pd.DataFrame, numerator_column: str, denominator_column: str) -> FloatArray:
    """Estimate a rate in [0, 1] from `table`, where `numerator_column` counts a subset of `denominator_column`."""
    return np.clip(
        estimate_column_rate(table, numerator_column, denominator_column, FRACTION_BOUNDARIES), *FRACTION_BOUNDARIES
    )


def to_ci_columns(name: str, estimate: FloatArray, minimum: float = -np.inf) -> dict[str, float]:
    """Return `compute_ci(estimate, minimum)` as the columns `name`, `name_low` and `name_high`."""
    return dict(zip((name, f"{name}_low", f"{name}_high"), compute_ci(estimate, minimum), strict=True))


def to_difference_columns(estimate: FloatArray, is_fraction: bool = False) -> dict[str, float]:
    """Return `compute_ci(estimate)` as the columns `difference`, `low` and `high` of a table `differences`.

    If the metric `is_fraction`, the interval is clipped to ±1.
    """
    limit = 1.0 if is_fraction else np.inf
    return dict(zip(("difference", "low", "high"), compute_ci(estimate, -limit, limit), strict=True))


def group_by_model(table: pd.DataFrame) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    """Yield the key and rows of each model in `table`: for all seeds pooled, and then for each if there are several."""
    for (model, repair), model_table in table.groupby(MODEL_KEY_COLUMNS[:2], sort=False):
        yield {"model": model, "repair": repair, "model_seed": None}, model_table
        for seed, seed_table in model_table.groupby("model_seed") if model_table["model_seed"].nunique() > 1 else ():
            yield {"model": model, "repair": repair, "model_seed": seed}, seed_table


def to_summary_table(records: list[dict[str, Any]]) -> pd.DataFrame:
    """Return a table of `records`, each of which starts with a key from `group_by_model`."""
    return pd.DataFrame(records).astype({"model_seed": "Int64"})


def interpolate_crash_rate(progress: FloatArray, crash_rates: FloatArray, progress_level: float) -> FloatArray:
    """Return the crash rate [D] at `progress_level`, from the `progress` and `crash_rates` [K, D] of K policies.

    It is the rate of a random mixture of the nearest slower and faster policy. The logged plan, with no added progress
    and no crash, is always one policy. Beyond the fastest policy, its own rate is returned.
    """
    progress, crash_rates = (np.vstack([np.zeros(values.shape[1]), values]) for values in (progress, crash_rates))
    slower_indices = np.where(progress <= progress_level, progress, -np.inf).argmax(axis=0)
    faster_indices = np.where(progress > progress_level, progress, np.inf).argmin(axis=0)
    resample_indices = np.arange(progress.shape[1])
    (slower_progress, faster_progress), (slower_rate, faster_rate) = (
        values[np.array([slower_indices, faster_indices]), resample_indices] for values in (progress, crash_rates)
    )
    interpolated_rates = slower_rate + (faster_rate - slower_rate) * np.divide(
        progress_level - slower_progress,
        faster_progress - slower_progress,
        out=np.zeros(len(resample_indices)),
        where=faster_progress > progress_level,
    )
    return np.where(np.isnan(progress).any(axis=0), np.nan, interpolated_rates)
