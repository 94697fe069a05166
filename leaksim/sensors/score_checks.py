"""The leak test's checks on the readings of a sensor model, and the conditions that make them inconclusive."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from leaksim.leakage.beta import get_beta_row
from leaksim.leakage.checks import (
    BETA_LIMIT,
    CHECK_SPECS,
    FAILED,
    INCONCLUSIVE,
    MIN_VERDICT_SCENES,
    NOT_TESTED,
    Check,
    create_skipped_check,
    estimate_check,
    evaluate_beta_checks,
    evaluate_readout_check,
    find_readout_failure,
)
from leaksim.leakage.effects import BASE_TOLERANCE_M, SHIFT_TOLERANCE, SIGNIFICANT_SHIFT_FRACTION
from leaksim.leakage.verdict import ScenarioCheck
from leaksim.sensors.cases import CRASH_PROTOCOL, PROBE_PROTOCOL
from leaksim.sensors.execution import PLAN_PAIR_COLUMNS, compute_stationary_ci
from leaksim.sensors.readings import (
    COUNTERFACTUAL_LOSS_REASON,
    MAX_COUNTERFACTUAL_LOSS_FRACTION,
    MAX_LOST_FRACTION,
    NOT_VISIBLE_REASON,
)
from leaksim.stats.resampling import FRACTION_BOUNDARIES

VALID_LEAD_STATUS = "read"
"""The status of a lead that has a valid reading. Any other status is the reason for its exclusion."""
MAX_EXCLUDED_FRACTION = 0.5
"""The fraction of crash windows that may lack a reading of the lead for any reason. It also replaces
`MAX_LOST_FRACTION` when the lead's β is outside ±`BETA_LIMIT`."""
_MIN_EXECUTION_FOR_MISSED_CRASHES = 0.9
_UNTESTED_NOTES = {
    "pedestrian motion": "only vehicles are measured",
    "worst plan": "the search requires a model that answers on demand",
    "accepted crashes": "no planner evaluates the answers",
    "closed loop": "it requires a model that answers on demand",
    "over-reaction": "followers are not measured",
    "under-reaction": "followers are not measured",
    "noise": "no request has a negligible change of plan",
}


def select_summary_row(beta_table: pd.DataFrame) -> Any:
    """Return the lead's row of `beta_table` at the shortest probe horizon, or else under the crash protocol."""
    horizons_s = beta_table.query("protocol == 'probe' and relation == 'lead'")["horizon"]
    if len(horizons_s):
        return get_beta_row(beta_table, PROBE_PROTOCOL, "lead", horizons_s.min())
    return get_beta_row(beta_table, CRASH_PROTOCOL, "lead")


def count_lost_leads(status_counts: Counter[str]) -> int:
    """Return the number of leads in `status_counts` that should be visible and have no valid reading."""
    return status_counts.total() - status_counts[VALID_LEAD_STATUS] - status_counts[NOT_VISIBLE_REASON]


def _describe_exclusions(status_counts: Counter[str], protocol: str, max_lost_fraction: float) -> str:
    """Return the reason for which too many of the leads `status_counts` of `protocol` are excluded, or ""."""
    valid_count, lost_count = status_counts[VALID_LEAD_STATUS], count_lost_leads(status_counts)
    cause_counts = Counter({status: count for status, count in status_counts.items() if status != VALID_LEAD_STATUS})
    unit = "crash windows" if protocol == CRASH_PROTOCOL else "probe readings"
    if lost_count > max_lost_fraction * (valid_count + lost_count):
        text = f"the lead was lost in {lost_count} of {valid_count + lost_count} {unit}"
        del cause_counts[NOT_VISIBLE_REASON]
    elif (
        protocol == CRASH_PROTOCOL
        and cause_counts
        and (valid_count < MIN_VERDICT_SCENES or cause_counts.total() > MAX_EXCLUDED_FRACTION * status_counts.total())
    ):
        text = f"the lead has a reading in only {valid_count} of {status_counts.total()} {unit}"
    else:
        return ""
    ((cause, count),) = cause_counts.most_common(1)
    return f"{text}; the most frequent cause, in {count}, is: {cause}"


def find_inconclusive_reason(beta_table: pd.DataFrame, lead_statuses: Mapping[str, Counter[str]]) -> str:
    """Return the reason for which excluded leads make every check inconclusive, or "" if there is none.

    Args:
        beta_table: the table `leak`.
        lead_statuses: the number of leads with each status, by protocol.
    """
    has_high_beta = (beta_table.query("relation == 'lead'")["beta"].abs() > BETA_LIMIT).any()
    for protocol, status_counts in lead_statuses.items():
        max_lost_fraction = MAX_EXCLUDED_FRACTION if has_high_beta else MAX_LOST_FRACTION
        if reason := _describe_exclusions(status_counts, protocol, max_lost_fraction):
            return reason
    crash_counts = lead_statuses.get(CRASH_PROTOCOL, Counter())
    visible_count = crash_counts.total() - crash_counts[NOT_VISIBLE_REASON]
    loss_count = crash_counts[COUNTERFACTUAL_LOSS_REASON]
    if not has_high_beta and loss_count > MAX_COUNTERFACTUAL_LOSS_FRACTION * visible_count:
        return f"in {loss_count} of {visible_count} crash windows the lead was {COUNTERFACTUAL_LOSS_REASON}"
    return ""


def _apply_execution_margin(
    check: Check, stationary_betas: pd.DataFrame | None, protocol: str, plan_name: str
) -> Check:
    """Return `check` of β under `protocol` and `plan_name`, as inconclusive if the execution may explain its failure.

    A failure stands if its interval is more than `BETA_LIMIT` from that of `stationary_betas`.
    """
    if check.outcome != FAILED or stationary_betas is None:
        return check
    low, high = compute_stationary_ci(stationary_betas, protocol, plan_name)
    if np.isnan(high):
        return check.make_inconclusive(
            "too few parked vehicles or odometry readings confirm the execution, and ignoring the plan gives β = 1"
        )
    is_positive = check.value > 0
    if (check.low - high if is_positive else low - check.high) > BETA_LIMIT:
        return check
    cause, bound = ("incomplete", high) if is_positive else ("excessive", low)
    return check.make_inconclusive(f"{cause} execution may explain it: a stationary vehicle's β could be {bound:.2f}")


def _estimate_window_rate(name: str, condition: str, windows: pd.DataFrame, precondition: str) -> Check:
    """Return the check `name` from the columns `scene`, `event` and `exposure` of `windows`, summed by scene.

    A 5% limit needs more scenes than an export has. So a check whose estimate is within its limit, but whose
    interval is not, is not tested. One whose estimate is beyond its limit is at best inconclusive.
    `condition` and `precondition` are as for `estimate_check`.
    """
    sums = windows.groupby("scene")[["event", "exposure"]].sum().astype(float)
    check = estimate_check(name, condition, sums["event"], sums["exposure"], precondition, FRACTION_BOUNDARIES)
    is_within_limit = check.value >= check.limit if CHECK_SPECS[name].is_minimum else check.value <= check.limit
    if check.outcome == INCONCLUSIVE and is_within_limit:
        return replace(check, outcome=NOT_TESTED, note="too few scenes to confirm the limit")
    if check.outcome == NOT_TESTED and not (is_within_limit or np.isnan(check.value)):
        return replace(check, outcome=INCONCLUSIVE)
    return check


def _select_crashes(readings: pd.DataFrame, cases: pd.DataFrame) -> pd.DataFrame:
    """Return the lead's `readings` under the crash protocol, joined with the `cases` whose outcome is known."""
    lead_readings = readings.query("protocol == 'crash' and relation == 'lead'")
    return lead_readings.merge(cases, on=["scene", "time"]).dropna(subset="crash_seen")


def _estimate_motion_checks(readings: pd.DataFrame, cases: pd.DataFrame, beta_tolerances: Any) -> list[Check]:
    """Return the checks of false motion and hidden crashes from the tables `readings` and `cases`.

    The tolerances are those of `leak`, plus the ego's shift times `beta_tolerances`: a scalar, or one per reading.
    """
    ego_shifts_m = readings["ego_shift"].abs()
    forward_errors_m = readings["vehicle_shift"] * np.sign(readings["ego_shift"])
    base_tolerances_m = BASE_TOLERANCE_M + beta_tolerances * ego_shifts_m
    readings = readings.assign(
        event=forward_errors_m.abs() > base_tolerances_m + SHIFT_TOLERANCE * ego_shifts_m,
        can_hide_crash=forward_errors_m > base_tolerances_m + SIGNIFICANT_SHIFT_FRACTION * ego_shifts_m,
    )
    windows = readings.groupby(["scene", "time"], as_index=False)["event"].any().assign(exposure=1)
    crashes = _select_crashes(readings, cases)
    crashes = crashes.assign(event=crashes["can_hide_crash"] & (crashes["crash_seen"] == 0), exposure=1)
    return [
        _estimate_window_rate("false motion", "along the route", windows, "a reading"),
        _estimate_window_rate("hidden crashes", "", crashes, "a reading of a lead"),
    ]


def _evaluate_motion_checks(
    readings: pd.DataFrame, cases: pd.DataFrame, stationary_betas: pd.DataFrame | None, execution_ratio: float
) -> list[Check]:
    """Return the checks of `_estimate_motion_checks` on `readings` and `cases`, at the median `execution_ratio`.

    The execution varies between windows. So a failure stands only if it persists in the windows that have
    `stationary_betas`, each with its own as the tolerance.
    """
    checks = _estimate_motion_checks(readings, cases, np.fmax(1 - execution_ratio, 0.0))
    if stationary_betas is None:
        return checks
    measured_readings = readings.merge(stationary_betas, on=PLAN_PAIR_COLUMNS)
    window_checks = _estimate_motion_checks(
        measured_readings, cases, measured_readings[["min", "max"]].abs().max(axis=1)
    )
    return [
        check.make_inconclusive("incomplete execution in some windows may explain it")
        if check.outcome == FAILED and window_check.outcome != FAILED
        else check
        for check, window_check in zip(checks, window_checks, strict=True)
    ]


def _evaluate_crashes_seen(readings: pd.DataFrame, cases: pd.DataFrame, stationary_betas: pd.DataFrame | None) -> Check:
    """Return the check `crashes seen` on `readings` and `cases`. A failure requires `stationary_betas` near 0."""
    crashes = _select_crashes(readings, cases)
    if crashes["baseline_crash_seen"].isna().any():
        return create_skipped_check("crashes seen", NOT_TESTED, "a version 1 export has no baseline")
    crashes = crashes.assign(event=crashes["crash_seen"], exposure=crashes["baseline_crash_seen"])
    check = _estimate_window_rate("crashes seen", "", crashes, "a crash that constant velocity predicts")
    if check.outcome != FAILED or stationary_betas is None:
        return check
    _, max_stationary_beta = compute_stationary_ci(stationary_betas, CRASH_PROTOCOL, "faster")
    if 1 - max_stationary_beta >= _MIN_EXECUTION_FOR_MISSED_CRASHES:
        return check
    return check.make_inconclusive(f"nothing confirms an execution of at least {_MIN_EXECUTION_FOR_MISSED_CRASHES}")


def evaluate_sensor_checks(
    readings: pd.DataFrame,
    cases: pd.DataFrame,
    stationary_betas: pd.DataFrame | None,
    beta_table: pd.DataFrame,
    statistics: Mapping[str, Any],
) -> list[ScenarioCheck]:
    """Return every check of the leak test; those that the answers cannot decide are not tested, with the reason.

    Args:
        readings: the table `readings`.
        cases: the table `cases`.
        stationary_betas: the result of `estimate_stationary_betas`, or None for tracks.
        beta_table: one model's rows of the table `leak`. The repair has none.
        statistics: its row of the summary.
    """
    crash_check = evaluate_readout_check(beta_table, statistics)
    checks = [_apply_execution_margin(crash_check, stationary_betas, CRASH_PROTOCOL, "faster")]
    if len(beta_table):
        probe_rows = beta_table.query("protocol == 'probe' and relation == 'lead' and plans != 'all'")
        other_checks = [
            _apply_execution_margin(check, stationary_betas, PROBE_PROTOCOL, str(plan_name))
            for plan_name, plan_rows in probe_rows.groupby("plans")
            for check in evaluate_beta_checks(plan_rows)
        ]
        other_checks += _evaluate_motion_checks(readings, cases, stationary_betas, statistics["execution"])
        other_checks.append(_evaluate_crashes_seen(readings, cases, stationary_betas))
        reason = find_readout_failure(beta_table, statistics)
        checks += [
            check.make_inconclusive(reason) if reason and check.outcome != NOT_TESTED else check
            for check in other_checks
        ]
        checks += [create_skipped_check(name, NOT_TESTED, note) for name, note in _UNTESTED_NOTES.items()]
    return [("", check) for check in sorted(checks, key=lambda check: list(CHECK_SPECS).index(check.check))]
