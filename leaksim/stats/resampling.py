"""The method of every confidence interval: a Bayesian bootstrap over scenes, with a boundary observation.

An *estimate* is an array whose last axis holds a point estimate and then its value in each resample. Every estimate
over the same scenes uses the same weights, so ratios and differences of estimates are paired elementwise. Given
`scene_names`, the scenes of a cluster share one weight and count as one observation.

Each resample weights the scenes and one extra observation, which represents unobserved outcomes. Resamples
form pairs with equal weights: one has that observation at the lower boundary of the values, and one at the upper.
For 0/1 values this gives the mid-P binomial interval, whose upper end with no event is 1 - 0.05^(1/n). To compare
the events of two arms, apply `swap_boundaries` to the reference.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from leaksim.stats.clusters import assign_clusters, sum_by_cluster
from leaksim.units import FloatArray

STATISTICS_VERSION = 2
"""The protocol entry `statistics`. Increment it when the same episodes give a different summary."""
RESAMPLE_COUNT = 2000
CI_QUANTILES = (0.025, 0.975)
FRACTION_BOUNDARIES = (0.0, 1.0)
_PAIR_COUNT = RESAMPLE_COUNT // 2
"""Resamples i and `_PAIR_COUNT` + i are a pair, with the lower and the upper boundary."""
_MAX_BLOCK_WEIGHTS = 2_000_000
"""The maximum number of weights in one block, which bounds memory use."""
_BOUNDARY_WEIGHTS = -np.log((np.arange(_PAIR_COUNT) + 0.5) / _PAIR_COUNT)
"""Exponential quantiles. They are stratified, because this weight alone sets the interval of a rare event."""
_TAIL_EXTENSION_SCENES = 5
"""It is set so that the mean of 10 lognormal values with σ = 1 is covered in over 92% of samples."""

type Boundaries = tuple[ArrayLike, ArrayLike]


@lru_cache(maxsize=8)
def _sample_weight_block(scene_count: int, start_pair: int, stop_pair: int) -> FloatArray:
    return np.random.default_rng([scene_count, start_pair]).standard_exponential((scene_count, stop_pair - start_pair))


def _iterate_weights(scene_count: int) -> Iterator[tuple[slice, FloatArray]]:
    """Yield blocks of resample pairs, each with its exponential weights [`scene_count`, block size]."""
    block_size = max(_MAX_BLOCK_WEIGHTS // scene_count, 1)
    for start_pair in range(0, _PAIR_COUNT, block_size):
        stop_pair = min(start_pair + block_size, _PAIR_COUNT)
        yield slice(start_pair, stop_pair), _sample_weight_block(scene_count, start_pair, stop_pair)


def _sum_weighted(values: FloatArray) -> FloatArray:
    """Return the weighted sums [..., pairs] of `values` [..., scenes]."""
    flat_values = values.reshape(-1, values.shape[-1])
    weighted_sums = np.concatenate(
        [flat_values @ weights for _, weights in _iterate_weights(values.shape[-1])], axis=-1
    )
    return weighted_sums.reshape(*values.shape[:-1], _PAIR_COUNT)


def create_missing_estimate() -> FloatArray:
    """Return the estimate of a quantity that was not measured."""
    return np.full(1 + RESAMPLE_COUNT, np.nan)


def compute_ratio(numerator: FloatArray, denominator: FloatArray | float) -> FloatArray:
    """Return `numerator` / `denominator`, with no warning for a zero denominator."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return numerator / denominator


def swap_boundaries(estimate: FloatArray) -> FloatArray:
    """Return `estimate` with its boundary observation on the opposite side in every resample.

    Use it on the denominator or subtrahend of a comparison between arms, since an unobserved event may occur in one
    arm only. Otherwise the boundary observations cancel, and one event against none is significant.
    """
    return np.concatenate([estimate[..., :1], np.roll(estimate[..., 1:], _PAIR_COUNT, axis=-1)], axis=-1)


def extrapolate_extreme(extreme: ArrayLike, mean: ArrayLike, scene_count: ArrayLike) -> FloatArray:
    """Return a boundary beyond the `extreme` of `scene_count` values with `mean`, to allow for the unsampled tail."""
    return np.asarray(extreme) + np.subtract(extreme, mean) * _TAIL_EXTENSION_SCENES / np.maximum(scene_count, 1)


def estimate_rate(
    counts: ArrayLike,
    exposures: ArrayLike,
    boundaries: Boundaries | None = None,
    scene_names: Iterable[Any] | None = None,
) -> FloatArray:
    """Estimate the sum of `counts` divided by the sum of `exposures`.

    Args:
        counts: [..., scenes] each scene's numerator.
        exposures: each scene's denominator, which broadcasts. Scenes with none, or with a NaN count, are ignored.
        boundaries: the two rates [...] of the boundary observation. Pass (0, 1) for a fraction. By default they are
            extrapolated from the extremes of the scenes' rates, and the resamples are spread as for Student's t.
        scene_names: [scenes] the names that define the clusters. By default the scenes are independent.

    Returns:
        The estimate [..., 1 + resamples]. With fewer than two clusters its resamples are NaN.
    """
    counts, exposures = np.broadcast_arrays(np.asarray(counts, float), np.asarray(exposures, float))
    if not counts.shape[-1]:
        return np.full((*counts.shape[:-1], 1 + RESAMPLE_COUNT), np.nan)
    is_used = (exposures > 0) & ~np.isnan(counts)
    counts, exposures = np.where(is_used, counts, 0.0), np.where(is_used, exposures, 0.0)
    point_estimate = compute_ratio(counts.sum(axis=-1, keepdims=True), exposures.sum(axis=-1, keepdims=True))
    if scene_names is not None:
        cluster_indices = assign_clusters(scene_names)
        counts, exposures = sum_by_cluster(counts, cluster_indices), sum_by_cluster(exposures, cluster_indices)
    used_count = (exposures > 0).sum(-1)
    spread_correction = np.zeros(point_estimate.shape)
    if boundaries is None:
        scene_rates = compute_ratio(counts, exposures)
        boundaries = (
            extrapolate_extreme(np.fmin.reduce(scene_rates, axis=-1), point_estimate[..., 0], used_count),
            extrapolate_extreme(np.fmax.reduce(scene_rates, axis=-1), point_estimate[..., 0], used_count),
        )
        # Boundaries cancel in a paired comparison, which then needs the width of a t interval. For n scenes, that is
        # close to (n + 1) / (n - 1.5) times the Bayesian bootstrap's.
        spread_correction = 2.5 / (used_count[..., None] - 1.5)
    boundary_exposure = (exposures.sum(axis=-1) / np.maximum(used_count, 1))[..., None] * _BOUNDARY_WEIGHTS
    count_sums, exposure_sums = _sum_weighted(np.stack([counts, exposures]))
    resamples = np.concatenate(
        [
            compute_ratio(
                count_sums + boundary_exposure * np.asarray(boundary_rate)[..., None], exposure_sums + boundary_exposure
            )
            for boundary_rate in boundaries
        ],
        axis=-1,
    )
    resamples += spread_correction * (resamples - point_estimate)
    return np.concatenate([point_estimate, np.where(used_count[..., None] > 1, resamples, np.nan)], axis=-1)


def estimate_means(
    values: ArrayLike, boundaries: Boundaries | None = None, scene_names: Iterable[Any] | None = None
) -> FloatArray:
    """Estimate the means of `values` [..., scenes], ignoring NaN.

    `boundaries` and `scene_names` are as for `estimate_rate`.
    """
    return estimate_rate(values, 1.0, boundaries, scene_names)


def _compute_median_ranks(weights: FloatArray, boundary_weights: FloatArray) -> FloatArray:
    """Return the weighted median's ranks [2, pairs] for `weights` [values, pairs], in the order of the values.

    `boundary_weights` [pairs] lie below all values, and then above. Ranks are fractional, because the coverage of an
    interval between whole ranks varies by several percent with the number of values.
    """
    cumulative_weights, pair_indices = np.cumsum(weights, axis=0), np.arange(weights.shape[1])
    target_weights = 0.5 * (cumulative_weights[-1] + np.array([[-1.0], [1.0]]) * boundary_weights)
    ranks = np.minimum(np.count_nonzero(cumulative_weights < target_weights[:, None], axis=1), len(weights) - 1)
    return ranks + 0.5 - (cumulative_weights[ranks, pair_indices] - target_weights) / weights[ranks, pair_indices]


def estimate_median(values: ArrayLike, scene_names: Iterable[Any] | None = None) -> FloatArray:
    """Estimate the median of `values` [scenes], ignoring NaN. With fewer than two clusters the resamples are NaN.

    `scene_names` is as for `estimate_rate`.
    """
    values, estimate = np.asarray(values, float), create_missing_estimate()
    sorted_indices = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]  # NaN sorts last
    cluster_indices = np.arange(len(values)) if scene_names is None else assign_clusters(scene_names)
    sorted_clusters = cluster_indices[sorted_indices]
    used_count = len(np.unique(sorted_clusters))
    if len(sorted_indices):
        estimate[0] = np.median(values[sorted_indices])
    if used_count > 1 and values[sorted_indices[0]] == values[sorted_indices[-1]]:
        estimate[1:] = estimate[0]
    elif used_count > 1:
        boundary_weights, rank_blocks = _BOUNDARY_WEIGHTS * (len(sorted_indices) / used_count), []
        block_size = max(_MAX_BLOCK_WEIGHTS // len(values), 1)  # a block grows when it is expanded to scenes
        for block, weights in _iterate_weights(int(cluster_indices.max()) + 1):
            for start in range(0, weights.shape[1], block_size):
                pairs = slice(start, start + block_size)
                rank_blocks.append(
                    _compute_median_ranks(weights[sorted_clusters, pairs], boundary_weights[block][pairs])
                )
        estimate[1:] = np.interp(np.hstack(rank_blocks).ravel(), np.arange(len(sorted_indices)), values[sorted_indices])
    return estimate


def add_seed_variance(pooled_estimate: FloatArray, seed_values: Sequence[ArrayLike]) -> FloatArray:
    """Return the estimate `pooled_estimate` [..., 1 + resamples] with the variance between model seeds added.

    Each resample gains a Student's t variate times the standard error of `seed_values`, the point estimate [...] of
    each seed. Estimates with the same number of seeds share the variates, and so stay paired. A NaN in
    `seed_values` adds no variance.
    """
    seed_count = len(seed_values)
    if seed_count < 2:
        return pooled_estimate
    rng, seed_matrix = np.random.default_rng(seed_count), np.moveaxis(np.asarray(seed_values, float), 0, -1)
    coefficients = rng.standard_normal((seed_count, _PAIR_COUNT))
    coefficients /= np.sqrt(seed_count * rng.chisquare(seed_count - 1, _PAIR_COUNT))
    is_present = ~np.isnan(seed_matrix)
    seed_means = compute_ratio(np.nansum(seed_matrix, axis=-1, keepdims=True), is_present.sum(axis=-1, keepdims=True))
    noise = np.tile(np.where(is_present, seed_matrix - seed_means, 0.0) @ coefficients, 2)
    return np.concatenate([pooled_estimate[..., :1], pooled_estimate[..., 1:] + noise], axis=-1)


def compute_ci(estimate: FloatArray, minimum: float = -np.inf, maximum: float = np.inf) -> tuple[float, float, float]:
    """Return the point value of `estimate` and its 95% confidence interval, clipped to `minimum` and `maximum`.

    An undefined resample, such as 0 / 0, could have any value, and so widens both ends.
    """
    point_estimate, resamples = float(estimate[0]) + 0.0, np.clip(estimate[1:], minimum, maximum)
    if np.isnan(point_estimate) or (is_undefined := np.isnan(resamples)).all():
        return point_estimate, np.nan, np.nan
    low, high = (
        float(np.quantile(np.where(is_undefined, fill_value, resamples), quantile, method="nearest")) + 0.0
        for quantile, fill_value in zip(CI_QUANTILES, (minimum, maximum), strict=True)
    )
    if math.isclose(low, high, rel_tol=1e-12) and math.isclose(low, point_estimate, rel_tol=1e-12):
        return point_estimate, point_estimate, point_estimate  # a constant, whose weighted sums differ by rounding
    return point_estimate, min(low, point_estimate), max(high, point_estimate)
