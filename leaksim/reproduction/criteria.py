"""The criteria that convert a measured statistic to a verdict. The bounds of each claim are in `claims`."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from leaksim.reproduction.result_tables import ResultTables
from leaksim.units import FloatArray

VERDICT_HOLDS = "holds"
VERDICT_DIRECTION_ONLY = "holds in direction only"
VERDICT_INCONCLUSIVE = "too few scenes to tell"
VERDICT_CONTRADICTED = "contradicted"
VERDICT_NOT_TESTED = "not tested"
_VERDICT_PRECEDENCE = (
    VERDICT_CONTRADICTED,
    VERDICT_INCONCLUSIVE,
    VERDICT_NOT_TESTED,
    VERDICT_DIRECTION_ONLY,
    VERDICT_HOLDS,
)
PUBLISHED_VALUE_TOLERANCE = 0.25
"""The maximum relative deviation from a single published value. A published range has no tolerance."""


@dataclass(frozen=True)
class Bounds:
    """A range of accepted values. An omitted side is unbounded."""

    low: float = -math.inf
    high: float = math.inf

    def contains_value(self, value: float, *, strict: bool) -> bool:
        """Return whether `value` is in the range. `strict` excludes finite endpoints.

        An unbounded side always includes infinity, which is the value of a ratio whose denominator is 0.
        """
        if strict and math.isfinite(value):
            return self.low < value < self.high
        return self.low <= value <= self.high

    def excludes_interval(self, low: float, high: float) -> bool:
        """Return whether no value from `low` to `high` is strictly inside the range."""
        return (math.isfinite(self.low) and high <= self.low) or (math.isfinite(self.high) and low >= self.high)

    def format_range(self, *, strict: bool) -> str:
        """Return a phrase such as `within ±0.15`, or `above 1` if `strict` and `at least 1` otherwise."""
        if math.isinf(self.high):
            return f"{'above' if strict else 'at least'} {self.low:.3g}"
        if math.isinf(self.low):
            return f"{'below' if strict else 'at most'} {self.high:.3g}"
        return f"within ±{self.high:.3g}" if self.low == -self.high else f"within {self.low:.3g} to {self.high:.3g}"


def create_tolerance_bounds(published_value: float) -> Bounds:
    """Return the range within `PUBLISHED_VALUE_TOLERANCE` of `published_value`."""
    margin = PUBLISHED_VALUE_TOLERANCE * abs(published_value)
    return Bounds(published_value - margin, published_value + margin)


@dataclass(frozen=True)
class Criterion:
    """The conditions under which a statistic supports a claim. Its string form is stored in the `rule` column.

    Attributes:
        direction: the range that must strictly contain the point estimate and its 95% confidence interval. An interval
            that is entirely outside it contradicts the claim, and one that is partly outside it is inconclusive.
        magnitude: the range that must contain the point estimate.
        is_interval_tested: if False, a point estimate in `direction` suffices. Only the interval can contradict.
    """

    direction: Bounds | None = None
    magnitude: Bounds | None = None
    is_interval_tested: bool = True

    def __str__(self) -> str:
        conditions = []
        if self.direction:
            subject = "interval" if self.is_interval_tested else "figure"
            conditions.append(f"direction: {subject} {self.direction.format_range(strict=True)}")
        if self.magnitude:
            conditions.append(f"size: figure {self.magnitude.format_range(strict=False)}")
        return "; ".join(conditions)

    def evaluate_estimate(self, point_estimate: float, low: float, high: float) -> tuple[str, str]:
        """Return the verdict on `point_estimate` with interval [`low`, `high`], and the reason if it does not hold."""
        if math.isnan(point_estimate) or math.isnan(low) or math.isnan(high):
            return VERDICT_NOT_TESTED, "has no estimate or no confidence interval on these scenes"
        if self.direction:
            expected_range = self.direction.format_range(strict=True)
            if self.direction.excludes_interval(low, high):
                return VERDICT_CONTRADICTED, f"has an interval that excludes every value {expected_range}"
            tested_values = (low, high) if self.is_interval_tested else (point_estimate,)
            if not all(self.direction.contains_value(value, strict=True) for value in tested_values):
                return VERDICT_INCONCLUSIVE, f"has an interval that is only partly {expected_range}"
        if self.magnitude and not self.magnitude.contains_value(point_estimate, strict=False):
            return VERDICT_DIRECTION_ONLY, f"is not {self.magnitude.format_range(strict=False)}"
        return VERDICT_HOLDS, ""


@dataclass(frozen=True)
class ClaimCheck:
    """One statistic that tests a claim.

    Attributes:
        label: the statistic's name, stored in the `figure` column.
        published: the paper's value, as text.
        estimate_statistic: computes the estimate from one dataset's results.
        criterion: the conditions on the estimate.
        datasets: the datasets on which the statistic follows the authors' definition, and counts toward the verdict.
        comparison_datasets: those on which it follows leaksim's own definition, and is only shown.
        condition: a phrase that qualifies the verdict, if the claim's checks under another condition give another one.
    """

    label: str
    published: str
    estimate_statistic: Callable[[ResultTables], FloatArray]
    criterion: Criterion
    datasets: tuple[str, ...]
    comparison_datasets: tuple[str, ...] = ()
    condition: str = ""


@dataclass(frozen=True)
class Claim:
    """One claim of the paper.

    Attributes:
        text: the statement.
        checks: the statistics that test it.
        domains: `simulator`, `logs` or both: where the paper made the claim.
        note: a caveat that is shown with the verdict.
    """

    text: str
    checks: tuple[ClaimCheck, ...]
    domains: tuple[str, ...]
    note: str = ""


def combine_verdicts(verdicts: Iterable[str]) -> str:
    """Return the one of `verdicts` that is first in `_VERDICT_PRECEDENCE`, or `not tested` if there is none."""
    return min(verdicts, key=_VERDICT_PRECEDENCE.index, default=VERDICT_NOT_TESTED)
