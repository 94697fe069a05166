import numpy as np
import pytest
from scipy import optimize, stats

from leaksim.stats.resampling import (
    FRACTION_BOUNDARIES,
    RESAMPLE_COUNT,
    add_seed_variance,
    compute_ci,
    compute_ratio,
    estimate_means,
    estimate_median,
    estimate_rate,
    swap_boundaries,
)


def compute_mid_p_interval(event_count, trial_count):
    """Return the mid-P binomial interval: the quantiles of a mixture of the two Clopper-Pearson distributions."""
    lower = stats.beta(event_count, trial_count - event_count + 1)
    upper = stats.beta(event_count + 1, trial_count - event_count)
    return [
        optimize.brentq(lambda p, tail=tail: (lower.cdf(p) + upper.cdf(p)) / 2 - tail, 0, 1) for tail in (0.025, 0.975)
    ]


def estimate_event_fraction(event_scenes, scene_count):
    return estimate_means(np.isin(np.arange(scene_count), event_scenes), FRACTION_BOUNDARIES)


@pytest.mark.parametrize(("event_count", "scene_count"), [(1, 10), (5, 10), (3, 30), (4, 150), (75, 150), (40, 5000)])
def test_fraction_matches_mid_p_binomial_interval(event_count, scene_count):
    expected = compute_mid_p_interval(event_count, scene_count)
    value, *actual = compute_ci(estimate_event_fraction(range(event_count), scene_count))
    assert value == event_count / scene_count
    assert actual == pytest.approx(expected, abs=0.08 * (expected[1] - expected[0]))


@pytest.mark.parametrize("scene_count", [10, 30, 150])
def test_zero_events_give_the_binomial_upper_bound(scene_count):
    expected = pytest.approx(1 - 0.05 ** (1 / scene_count), rel=0.08)
    assert compute_ci(estimate_event_fraction([], scene_count)) == (0, 0, expected)


def test_large_sample_mean_matches_t_interval():
    values = np.random.default_rng(0).normal(3, 2, 3000)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert compute_ci(estimate_means(values))[1:] == pytest.approx(expected, abs=0.06 * np.ptp(expected))


@pytest.mark.parametrize("scene_count", [6, 10, 30])
def test_paired_difference_is_about_as_wide_as_the_paired_t_interval(scene_count):
    rng = np.random.default_rng(0)
    first = rng.normal(0, 10, (200, scene_count))
    second = first + rng.normal(size=first.shape)
    intervals = np.array([compute_ci(difference)[1:] for difference in estimate_means(first) - estimate_means(second)])
    low, high = stats.ttest_rel(first, second, axis=1).confidence_interval()
    assert 0.95 < np.ptp(intervals, axis=1).mean() / (high - low).mean() < 1.3


def test_large_sample_median_matches_order_statistic_interval():
    values = np.random.default_rng(0).exponential(size=3001)
    expected = stats.quantile_test(values).confidence_interval()
    value, *actual = compute_ci(estimate_median(values))
    assert value == np.median(values)
    assert actual == pytest.approx([expected.low, expected.high], abs=0.1 * (expected.high - expected.low))


@pytest.mark.parametrize("scene_count", [8, 13, 16, 18, 23])
def test_small_sample_median_covers_the_true_median(scene_count):
    samples = np.random.default_rng(0).standard_t(3, (600, scene_count))
    intervals = np.array([compute_ci(estimate_median(sample))[1:] for sample in samples])
    assert 0.92 <= np.mean((intervals[:, 0] <= 0) & (intervals[:, 1] >= 0)) <= 0.985


def test_rate_is_a_ratio_of_totals_and_ignores_scenes_without_data():
    assert estimate_rate([1, 5, np.nan, 7], [1, 3, 2, 0])[0] == 1.5
    assert estimate_median([1, np.nan, 2, 9])[0] == 2


def test_rows_are_estimated_independently():
    values = np.random.default_rng(0).exponential(size=(2, 3, 20))
    np.testing.assert_allclose(estimate_means(values)[1, 2], estimate_means(values[1, 2]))


@pytest.mark.parametrize("estimate", [estimate_means, estimate_median])
@pytest.mark.parametrize(("values", "expected"), [([], np.nan), ([np.nan], np.nan), ([2.0, np.nan], 2)])
def test_fewer_than_two_values_give_no_interval(estimate, values, expected):
    np.testing.assert_array_equal(compute_ci(estimate(values)), [expected, np.nan, np.nan])


@pytest.mark.parametrize("estimate", [estimate_means, estimate_median])
def test_estimates_over_the_same_scenes_are_paired(estimate):
    values = np.random.default_rng(0).exponential(size=40)
    assert compute_ci(compute_ratio(estimate(3 * values), estimate(values))) == pytest.approx((3, 3, 3))


def test_ratio_of_rare_events_matches_conditional_binomial_interval():
    numerator, denominator = estimate_event_fraction(range(8), 1000), estimate_event_fraction(range(8, 12), 1000)
    expected = [fraction / (1 - fraction) for fraction in compute_mid_p_interval(8, 12)]
    assert compute_ci(compute_ratio(numerator, swap_boundaries(denominator)))[1:] == pytest.approx(expected, rel=0.2)


def test_one_event_against_none_is_not_significant():
    _, low, high = compute_ci(estimate_event_fraction([0], 150) - swap_boundaries(estimate_event_fraction([], 150)))
    assert low < 0 < high


@pytest.mark.parametrize("seed_values", [[1, 2, 6], [1, 2, 6, 3, 3, 0, 8, 2, 4]])
def test_seed_variance_alone_gives_the_t_interval(seed_values):
    expected = stats.ttest_1samp(seed_values, 0).confidence_interval()
    estimate = add_seed_variance(np.full(1 + RESAMPLE_COUNT, np.mean(seed_values)), seed_values)
    assert compute_ci(estimate) == pytest.approx((np.mean(seed_values), *expected), abs=0.1 * np.ptp(expected))


def test_common_seed_effect_cancels_in_a_difference():
    first, second = (add_seed_variance(np.full(1 + RESAMPLE_COUNT, mean), mean + np.r_[-1, 0, 1]) for mean in (5, 2))
    assert compute_ci(first - swap_boundaries(second)) == pytest.approx((3, 3, 3))


def test_seed_without_a_value_keeps_the_interval_defined():
    _, low, high = compute_ci(add_seed_variance(np.full(1 + RESAMPLE_COUNT, 2.0), [1, np.nan, 3]))
    assert low < 1 and high > 3


def test_constant_has_an_interval_of_zero_width():
    assert compute_ci(estimate_means(np.full(150, 40.0))) == (40, 40, 40)


def test_undefined_resamples_widen_both_ends():
    estimate = np.r_[1, np.full(100, np.nan), np.ones(RESAMPLE_COUNT - 100)]
    assert compute_ci(estimate, minimum=0) == (1, 0, np.inf)
