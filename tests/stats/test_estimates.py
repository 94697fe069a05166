import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leaksim.stats.estimates import estimate_column_median, estimate_fraction, interpolate_crash_rate
from leaksim.stats.resampling import compute_ci


@given(
    st.lists(st.tuples(st.floats(0.01, 8), st.floats(0, 1)), min_size=1, unique_by=lambda point: point[0]),
    st.floats(0, 9),
)
def test_crash_rate_interpolation_matches_numpy(points, level):
    progress, crash_rates = np.array(points).T[..., None]
    expected = np.interp(level, *zip(*sorted([(0, 0), *points]), strict=True))
    assert interpolate_crash_rate(progress, crash_rates, level)[0] == pytest.approx(expected, abs=1e-9)


def create_seed_rows(seed_values):
    """Return 40 identical scenes for each of `seed_values`."""
    seeds, scenes = np.indices((len(seed_values), 40)).reshape(2, -1)
    return pd.DataFrame({"model_seed": seeds, "scene": scenes, "value": np.take(seed_values, seeds), "total": 10})


def test_median_includes_variance_between_seeds():
    assert compute_ci(estimate_column_median(create_seed_rows([5.0]), "value")) == (5, 5, 5)
    value, low, high = compute_ci(estimate_column_median(create_seed_rows([4.0, 5.0, 6.0]), "value"))
    assert value == 5 and low < 4 and high > 6


def test_fraction_with_distant_seeds_stays_within_zero_and_one():
    assert compute_ci(estimate_fraction(create_seed_rows([1, 5, 9]), "value", "total")) == (0.5, 0, 1)


def test_undefined_progress_gives_undefined_crash_rate():
    rates = interpolate_crash_rate(np.array([[2.0, np.nan]]), np.array([[0.5, np.nan]]), 1.0)
    np.testing.assert_array_equal(rates, [0.25, np.nan])
