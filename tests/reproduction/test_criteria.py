import numpy as np
import pytest

from leaksim.reproduction.criteria import (
    VERDICT_CONTRADICTED,
    VERDICT_DIRECTION_ONLY,
    VERDICT_HOLDS,
    VERDICT_INCONCLUSIVE,
    VERDICT_NOT_TESTED,
    Bounds,
    Criterion,
    create_tolerance_bounds,
)

RATIO_CRITERION = Criterion(Bounds(low=1), create_tolerance_bounds(2))


@pytest.mark.parametrize(
    ("direction", "estimate", "expected"),
    [
        (Bounds(low=1), (2, 1.1, 3), VERDICT_HOLDS),
        (Bounds(low=1), (2, 1, 3), VERDICT_INCONCLUSIVE),
        (Bounds(low=1), (0.8, 0.5, 1.1), VERDICT_INCONCLUSIVE),
        (Bounds(low=1), (0.8, 0.5, 1), VERDICT_CONTRADICTED),
        (Bounds(low=1), (np.inf, np.inf, np.inf), VERDICT_HOLDS),
        (Bounds(high=0), (0.1, -0.1, 0.3), VERDICT_INCONCLUSIVE),
        (Bounds(high=0), (0.1, 0, 0.3), VERDICT_CONTRADICTED),
        (Bounds(-1, 1), (0, -2, 2), VERDICT_INCONCLUSIVE),
        (Bounds(-1, 1), (-2, -3, -1.5), VERDICT_CONTRADICTED),
        (Bounds(-1, 1), (2, 1.5, 3), VERDICT_CONTRADICTED),
    ],
)
def test_verdict_depends_on_overlap_of_interval_with_claimed_side(direction, estimate, expected):
    verdict, _ = Criterion(direction).evaluate_estimate(*estimate)
    assert verdict == expected


@pytest.mark.parametrize(
    ("estimate", "expected"),
    [((2, 0.5, 3), VERDICT_HOLDS), ((0.8, 0.5, 3), VERDICT_INCONCLUSIVE), ((0.8, 0.5, 0.9), VERDICT_CONTRADICTED)],
)
def test_point_estimate_criterion_is_contradicted_only_by_interval(estimate, expected):
    verdict, _ = Criterion(Bounds(low=1), is_interval_tested=False).evaluate_estimate(*estimate)
    assert verdict == expected


def test_infinite_ratio_holds_in_direction_only():
    verdict, _ = RATIO_CRITERION.evaluate_estimate(np.inf, 1.1, np.inf)
    assert verdict == VERDICT_DIRECTION_ONLY


@pytest.mark.parametrize(("value", "low", "high"), [(np.nan, 1.5, 3), (2, np.nan, np.nan)])
def test_missing_value_or_interval_is_not_tested(value, low, high):
    verdict, _ = RATIO_CRITERION.evaluate_estimate(value, low, high)
    assert verdict == VERDICT_NOT_TESTED
