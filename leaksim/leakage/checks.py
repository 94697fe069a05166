"""The checks of the leak test: each one's estimate over scenes, its limit and its outcome."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from leaksim.leakage.beta import get_beta_row
from leaksim.leakage.random_plans import FAMILY_COUNT
from leaksim.leakage.search import OBJECTIVES
from leaksim.stats.clusters import count_clusters
from leaksim.stats.resampling import FRACTION_BOUNDARIES, compute_ci, estimate_rate

BETA_LIMIT = 0.15
"""The largest |β| of the lead that is not a leak."""
MIN_VERDICT_SCENES = 6
"""The minimum number of independent scenes, or clusters, for which a 95% interval for a median exists."""
MIN_EXECUTION, MAX_PARKED_BETA = 0.5, 0.3
PASSED, FAILED, INCONCLUSIVE, NOT_TESTED = "passed", "failed", "inconclusive", "not tested"


@dataclass(frozen=True)
class CheckSpec:
    """The definition of a check.

    Attributes:
        limit: the largest passing value, or the smallest if `is_minimum`. For β it bounds the magnitude.
        verdict: the verdict if the check fails.
        message_template: the description of the measurement, with `{}` in place of its value.
        is_fraction: whether values are shown as percentages.
    """

    limit: float
    verdict: str
    message_template: str
    is_fraction: bool = True
    is_minimum: bool = False


CHECK_SPECS = {
    "beta": CheckSpec(BETA_LIMIT, "leaks", "the lead's β is {}", is_fraction=False),
    "pedestrian motion": CheckSpec(
        0.05, "leaks", "a plan moves pedestrians who ignore the ego in {} of the frames that have one"
    ),
    "false motion": CheckSpec(0.05, "leaks", "a plan moves an agent that it does not affect in {} of frames"),
    "hidden crashes": CheckSpec(0.10, "leaks", "the effect error hides {} of true crashes"),
    "worst plan": CheckSpec(0.05, "leaks", "the search confirmed a counterexample in {} of scenes"),
    "crashes seen": CheckSpec(
        0.5, "misses crashes", "it predicts {} times as many true crashes as constant velocity", False, True
    ),
    "accepted crashes": CheckSpec(
        0.05, "misses crashes", "a planner would accept {} of the crashing plans that constant velocity detects"
    ),
    "closed loop": CheckSpec(
        0.05, "misses crashes", "a planner crashes at fault in {} more of the episodes than with constant velocity"
    ),
    "over-reaction": CheckSpec(2.0, "over-reacts", "agents react {} times as strongly as in the ground truth", False),
    "under-reaction": CheckSpec(
        0.5, "under-reacts", "agents react {} times as strongly as in the ground truth", False, True
    ),
    "noise": CheckSpec(0.05, INCONCLUSIVE, "a negligible change of plan moves an agent in {} of frames"),
}
"""`hidden crashes` and `crashes seen` detect a uniform fault, and the limits of 5% one in a few scenes."""


@dataclass(frozen=True)
class Check:
    """One row of the table `checks`. A `note` gives the reason for an outcome that the interval did not decide."""

    check: str
    condition: str = ""
    value: float = math.nan
    low: float = math.nan
    high: float = math.nan
    limit: float = math.nan
    outcome: str = NOT_TESTED
    scenes: int = 0
    note: str = ""

    def apply_limit(self, limit: float) -> Check:
        """Return the check with `limit`, and with the outcome that its interval gives. NaN is inconclusive."""
        lower_bound, upper_bound = -limit if self.check == "beta" else -math.inf, limit
        if CHECK_SPECS[self.check].is_minimum:
            lower_bound, upper_bound = limit, math.inf
        outcome = PASSED if lower_bound <= self.low and self.high <= upper_bound else INCONCLUSIVE
        if self.low > upper_bound or self.high < lower_bound:
            outcome = FAILED
        return replace(self, limit=limit, outcome=self.outcome if self.note else outcome)

    def make_inconclusive(self, note: str) -> Check:
        """Return the check with an inconclusive outcome, for the reason `note`."""
        return replace(self, outcome=INCONCLUSIVE, note=note)


def _create_check(
    name: str, condition: str, interval: tuple[float, ...], scene_count: int, cluster_count: int, precondition: str
) -> Check:
    """Return the check `name`, which is not tested if `cluster_count` is below `MIN_VERDICT_SCENES`.

    Args:
        name: a key of `CHECK_SPECS`.
        condition: the plans or the objective that the check applies to, or "".
        interval: the estimate, and the lower and upper bound of its confidence interval.
        scene_count: the number of scenes that satisfy `precondition`.
        cluster_count: the number of clusters among those scenes.
        precondition: what a scene must contain to be counted, as a phrase for the note.
    """
    value, low, high = interval
    units = "scenes" if cluster_count == scene_count else "clusters of overlapping clips"
    note = "" if cluster_count >= MIN_VERDICT_SCENES else f"fewer than {MIN_VERDICT_SCENES} {units} have {precondition}"
    return Check(name, condition, value, low, high, scenes=scene_count, note=note).apply_limit(CHECK_SPECS[name].limit)


def create_skipped_check(name: str, outcome: str, note: str) -> Check:
    """Return the check `name` without a value, with `outcome` and the reason `note`."""
    return Check(name, limit=CHECK_SPECS[name].limit, outcome=outcome, note=note)


def _mark_untested_inconclusive(check: Check) -> Check:
    return replace(check, outcome=INCONCLUSIVE) if check.outcome == NOT_TESTED else check


def evaluate_beta_checks(beta_table: pd.DataFrame) -> list[Check]:
    """Return a check for each horizon and plan direction of the lead in `beta_table`, one model's table `leak`."""
    lead_rows = beta_table.query("relation == 'lead' and protocol != 'sideways' and plans != 'all'")
    checks = [
        _create_check(
            "beta",
            "crash protocol" if row["protocol"] == "crash" else f"{row['plans']} plans, {row['horizon']:g} s",
            (row["beta"], row["low"], row["high"]),
            row["scenes"],
            row.get("clusters", row["scenes"]),
            "a reading of a lead",
        )
        for row in lead_rows.to_dict("records")
    ]
    return checks or [create_skipped_check("beta", NOT_TESTED, "there is no reading of a lead")]


def evaluate_readout_check(beta_table: pd.DataFrame, statistics: Mapping[str, Any]) -> Check:
    """Return the check of β under the crash protocol for external readings.

    Args:
        beta_table: one model's table `leak`.
        statistics: its row of the summary, with the optional entries `execution` and `doubt`.
    """
    lead_row = get_beta_row(beta_table, "crash", "lead")
    if lead_row is None:
        return create_skipped_check("beta", INCONCLUSIVE, statistics.get("doubt") or "there is no reading of a lead")
    interval = lead_row.beta, lead_row.low, lead_row.high
    cluster_count = getattr(lead_row, "clusters", lead_row.scenes)
    check = _mark_untested_inconclusive(
        _create_check("beta", "crash protocol", interval, lead_row.scenes, cluster_count, "a reading of a lead")
    )
    reason = find_readout_failure(beta_table, statistics)
    return check.make_inconclusive(reason) if reason else check


def find_readout_failure(beta_table: pd.DataFrame, statistics: Mapping[str, Any]) -> str:
    """Return the reason for which external readings cannot decide any check, or "".

    `beta_table` and `statistics` are as for `evaluate_readout_check`.
    """
    if (execution := statistics.get("execution", math.nan)) < MIN_EXECUTION:
        return f"the model executes only {execution:.2f} of the change of plan, so a stationary vehicle would move too"
    parked_row = get_beta_row(beta_table, "crash", "parked")
    if parked_row is not None and not abs(parked_row.beta) <= MAX_PARKED_BETA:
        return (
            f"parked vehicles have β = {parked_row.beta:.2f}, "
            "so a leak is indistinguishable from a wrong frame or readout"
        )
    return str(statistics.get("doubt", ""))


def estimate_check(
    name: str, condition: str, event_counts: pd.Series, exposures: pd.Series, precondition: str, boundaries: Any
) -> Check:
    """Return the check `name` on the sum of `event_counts` divided by the sum of `exposures`, both indexed by scene.

    `condition` and `precondition` are as for `_create_check`, and `boundaries` is as for `estimate_rate`.
    """
    interval = compute_ci(estimate_rate(event_counts, exposures, boundaries, exposures.index))
    used_scenes = exposures.index[exposures > 0]
    return _create_check(name, condition, interval, len(used_scenes), count_clusters(used_scenes), precondition)


def _apply_noise_margin(check: Check, noise_fraction: float) -> Check:
    """Return `check`, as inconclusive if it failed by less than `noise_fraction`."""
    if check.outcome == FAILED and not check.low > check.limit + noise_fraction:
        return check.make_inconclusive("it is within the sampling noise between plans; average more draws with --draws")
    return check


def _evaluate_open_loop_checks(scene_counts: pd.DataFrame) -> Iterator[Check]:
    def estimate_fraction(name: str, condition: str, column: str, total_column: str, precondition: str) -> Check:
        return estimate_check(
            name, condition, scene_counts[column], scene_counts[total_column], precondition, FRACTION_BOUNDARIES
        )

    agent_precondition, crash_precondition = "an agent near the ego", "a plan that crashes"
    noise_check = estimate_fraction("noise", "", "noisy_frames", "frames", agent_precondition)
    for condition, column in (("along the route", "route_false_motion"), ("swerving", "swerve_false_motion")):
        check = _mark_untested_inconclusive(
            estimate_fraction("false motion", condition, column, "frames", agent_precondition)
        )
        yield _apply_noise_margin(check, FAMILY_COUNT * noise_check.value)  # any of a frame's plans can be noisy
    pedestrian_check, pedestrian_noise_check = (
        estimate_fraction(name, "", column, "pedestrian_frames", "a pedestrian who is known to ignore the ego")
        for name, column in (("pedestrian motion", "pedestrian_motion"), ("noise", "noisy_pedestrian_frames"))
    )
    yield _apply_noise_margin(pedestrian_check, (FAMILY_COUNT + 1) * pedestrian_noise_check.value)  # and the crash plan
    yield _apply_noise_margin(
        estimate_fraction("hidden crashes", "", "hidden_crashes", "crashes", crash_precondition), noise_check.value
    )
    yield estimate_fraction("crashes seen", "", "predicted_crashes", "baseline_predicted_crashes", crash_precondition)
    accepted_check = estimate_fraction(
        "accepted crashes", "", "accepted_crashes", "baseline_predicted_crashes", crash_precondition
    )
    yield _apply_noise_margin(accepted_check, noise_check.value)
    for name in ("over-reaction", "under-reaction"):
        reaction_sums = scene_counts["reaction_product"], scene_counts["reaction_square"]
        yield estimate_check(name, "", *reaction_sums, "an agent with a known reaction to the ego", None)
    yield noise_check


def _evaluate_search_checks(scene_counts: pd.DataFrame, is_noisy: bool) -> Iterator[Check]:
    for objective in OBJECTIVES:
        if (column := get_objective_column(objective)) not in scene_counts:
            yield create_skipped_check("worst plan", INCONCLUSIVE, "--search-budget is 0")
            return
        has_agent = scene_counts["frames"] > 0
        check = estimate_check(
            "worst plan", objective, scene_counts[column], has_agent, "an agent near the ego", FRACTION_BOUNDARIES
        )
        if check.outcome == PASSED and check.value > 0:
            check = check.make_inconclusive("a single confirmed counterexample prevents a pass")
        yield _apply_noise_margin(check, float(is_noisy))


def _evaluate_closed_loop_check(scene_counts: pd.DataFrame) -> Check:
    if "closed_loop_crash" not in scene_counts:
        return create_skipped_check("closed loop", INCONCLUSIVE, "--no-closed-loop was given")
    excess_crashes = scene_counts["closed_loop_crash"] - scene_counts["baseline_closed_loop_crash"]
    if excess_crashes.isna().all():
        return create_skipped_check("closed loop", NOT_TESTED, "the model fetches its own inputs from the log")
    check = estimate_check("closed loop", "", excess_crashes, excess_crashes.notna(), "an episode", (-1.0, 1.0))
    if check.outcome == PASSED and check.low > 0:
        return check.make_inconclusive("the excess is within the limit, but is significantly above zero")
    return check


def get_objective_column(objective: str) -> str:
    """Return the column of the table `scene_checks` that is 1 if the search for `objective` found a counterexample."""
    return f"found_{objective.replace(' ', '_')}"


def evaluate_effect_checks(scene_counts: pd.DataFrame) -> list[Check]:
    """Return all checks except β from `scene_counts`: one model's and source's `scene_checks`, indexed by scene."""
    checks = list(_evaluate_open_loop_checks(scene_counts))
    checks += _evaluate_search_checks(scene_counts, is_noisy=checks[-1].outcome == FAILED)
    checks.append(_evaluate_closed_loop_check(scene_counts))
    return sorted(checks, key=lambda check: list(CHECK_SPECS).index(check.check))
