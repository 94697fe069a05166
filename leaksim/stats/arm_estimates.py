"""Estimates of one arm's closed-loop metrics, and their comparison with another arm's."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from leaksim.rollout.metrics import COMFORT_METRICS, CONTINUOUS_METRICS, COUNT_METRICS, EVENT_METRICS
from leaksim.stats.clusters import assign_clusters, sum_by_cluster
from leaksim.stats.resampling import (
    FRACTION_BOUNDARIES,
    RESAMPLE_COUNT,
    add_seed_variance,
    compute_ratio,
    estimate_means,
    estimate_median,
    estimate_rate,
    extrapolate_extreme,
    swap_boundaries,
)
from leaksim.units import FloatArray


def to_rate_name(count_name: str) -> str:
    """Return the name of the rate per minute of the metric `count_name`."""
    return f"{count_name}_per_minute"


BETA_METRICS = ("beta", "follower_beta")
EPISODE_METRICS = (*BETA_METRICS, *COUNT_METRICS, *EVENT_METRICS, *CONTINUOUS_METRICS, *COMFORT_METRICS, "error")
SUMMARY_METRICS = (*EPISODE_METRICS, *map(to_rate_name, (*COUNT_METRICS, "crash_at_fault")))
ASSUMED_EVENT_COUNTS = {
    "hard_brakes": 4,
    "unnecessary_brakes": 3,
    "near_miss_steps": 15,
    "near_misses": 2,
    "no_safe_plan": 10,
    "crash_at_fault": 1,
}
"""The count that an unobserved episode is assumed to reach, unless an observed episode has more."""
FRACTION_METRICS = (*EVENT_METRICS, "beyond_log", "exposure", "comfortable")
_SMOOTH_METRICS = ("error", "rms_acceleration", "rms_jerk")
"""The means that no rare event dominates. A difference of two arms is then the mean of the scenes' differences."""
_SIGNED_METRICS = (*BETA_METRICS, "min_gap")
_MAX_LOG_FACTOR = 100.0
"""The clipping limit of a log factor, which prevents overflow: with two seeds, the seed variates are Cauchy."""


def _estimate_count_rate(
    counts: FloatArray, exposures: FloatArray, assumed_event_count: float, scene_names: pd.Index
) -> FloatArray:
    """Estimate the rate of `counts` [scenes] per unit of `exposures` [scenes].

    The boundary observation has the mean exposure. Its count is 0, or else is extrapolated from the cluster of
    `scene_names` that most exceeds its expected count, and is at least `assumed_event_count` per scene.
    """
    cluster_indices = assign_clusters(scene_names)
    cluster_counts, cluster_exposures = (sum_by_cluster(values, cluster_indices) for values in (counts, exposures))
    rate, mean_exposure = counts.sum() / exposures.sum(), cluster_exposures.mean()
    adjusted_counts = cluster_counts + rate * (mean_exposure - cluster_exposures)
    max_count = extrapolate_extreme(adjusted_counts.max(), cluster_counts.mean(), len(cluster_counts))
    max_count = np.maximum(max_count, assumed_event_count * len(counts) / len(cluster_counts))
    return estimate_rate(counts, exposures, (0.0, max_count / mean_exposure), scene_names)


class ArmEstimates:
    """The estimates of `SUMMARY_METRICS` from `episodes`, the rows of one arm in a sweep's table `episodes`.

    Attributes:
        scene_means: each scene's mean over the model seeds, sorted by scene name.
    """

    def __init__(self, episodes: pd.DataFrame) -> None:
        self._episodes = episodes
        self._scene_estimates: dict[str, FloatArray] = {}
        columns = ["scene", "k", "headway", "n_error", *EPISODE_METRICS]  # a metric that a stored run lacks is NaN
        self.scene_means = episodes.reindex(columns=columns).groupby("scene").mean()

    @cached_property
    def estimates_by_seed(self) -> dict[Any, ArmEstimates]:
        """The estimates for each model seed. It is empty if the arm has no seeds."""
        seed_groups = self._episodes.groupby("model_seed")
        return {
            seed: self if len(seed_episodes) == len(self._episodes) else ArmEstimates(seed_episodes)
            for seed, seed_episodes in seed_groups
        }

    def _get_weights(self, metric: str) -> FloatArray | float:
        """Return the weight of each scene in the mean of `metric`. The ADE is a mean over forecasts."""
        return self.scene_means["n_error"].to_numpy(float) if metric == "error" else 1.0

    def _compute_scene_estimate(self, metric: str) -> FloatArray:
        column = metric.removesuffix(to_rate_name(""))
        scene_values, scene_names = self.scene_means[column].to_numpy(float), self.scene_means.index
        if column in COUNT_METRICS or metric != column:
            durations_min = self.scene_means["seconds"].to_numpy(float) / 60
            return _estimate_count_rate(
                scene_values,
                np.ones(len(scene_values)) if metric == column else durations_min,
                ASSUMED_EVENT_COUNTS[column],
                scene_names,
            )
        if metric in _SMOOTH_METRICS:
            return estimate_rate(scene_values * (weights := self._get_weights(metric)), weights, None, scene_names)
        if metric in BETA_METRICS:
            return estimate_median(scene_values, scene_names)
        return estimate_means(scene_values, FRACTION_BOUNDARIES if metric in FRACTION_METRICS else None, scene_names)

    def _get_scene_estimate(self, metric: str) -> FloatArray:
        """Return the estimate of `metric` whose resamples vary only the scenes."""
        if metric not in self._scene_estimates:
            self._scene_estimates[metric] = self._compute_scene_estimate(metric)
        return self._scene_estimates[metric]

    def _get_seed_values(self, metric: str) -> list[float]:
        return [arm._get_scene_estimate(metric)[0] for arm in self.estimates_by_seed.values()]

    def _estimate_unclipped(self, metric: str) -> FloatArray:
        return add_seed_variance(self._get_scene_estimate(metric), self._get_seed_values(metric))

    def _sample_log_seed_factors(self, metric: str) -> FloatArray:
        """Return the logarithm [1 + resamples] of the factor by which other model seeds would change `metric`."""
        point_estimate = self._get_scene_estimate(metric)[0]
        relative_values: list[ArrayLike] = [
            seed_value / point_estimate for seed_value in self._get_seed_values(metric) if point_estimate
        ]
        return add_seed_variance(np.zeros(1 + RESAMPLE_COUNT), relative_values)

    def estimate_metric(self, metric: str) -> FloatArray:
        """Estimate `metric` over scenes and model seeds, clipped to its valid range."""
        minimum = -np.inf if metric in _SIGNED_METRICS else 0.0
        return np.clip(self._estimate_unclipped(metric), minimum, 1.0 if metric in FRACTION_METRICS else np.inf)

    def estimate_difference(self, metric: str, reference: ArmEstimates) -> FloatArray:
        """Estimate `metric` for this arm minus that for `reference`, paired by scene and by model seed."""
        if metric not in _SMOOTH_METRICS:
            return self._estimate_unclipped(metric) - swap_boundaries(reference._estimate_unclipped(metric))
        own_noise, reference_noise = (
            arm._estimate_unclipped(metric) - arm._get_scene_estimate(metric) for arm in (self, reference)
        )
        differences, weights = (self.scene_means[metric] - reference.scene_means[metric]), self._get_weights(metric)
        scene_estimate = estimate_rate(differences * weights, weights, None, differences.index)
        return scene_estimate + own_noise - reference_noise

    def estimate_ratio(self, metric: str, reference: ArmEstimates) -> FloatArray:
        """Estimate this arm's non-negative `metric` divided by that of `reference`, paired by scene and model seed.

        The variance between seeds is added on the log scale, so that no resample is negative.
        """
        if reference is self:
            return np.ones(1 + RESAMPLE_COUNT)
        ratio = compute_ratio(self._get_scene_estimate(metric), swap_boundaries(reference._get_scene_estimate(metric)))
        log_factors = self._sample_log_seed_factors(metric) - reference._sample_log_seed_factors(metric)
        return ratio * np.exp(np.clip(log_factors, -_MAX_LOG_FACTOR, _MAX_LOG_FACTOR))
