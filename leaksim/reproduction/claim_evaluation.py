"""Measurement of every claim's statistics, and the verdicts on them."""

from collections.abc import Collection, Mapping

import pandas as pd

from leaksim.reproduction.claims import CLAIMS, SIMULATOR_DOMAIN
from leaksim.reproduction.criteria import VERDICT_HOLDS, VERDICT_NOT_TESTED, Claim, ClaimCheck, combine_verdicts
from leaksim.reproduction.dataset_registry import PAPER_SCENARIO, PAPER_TRANSFORMER, REAL_LOGS, get_network_kind
from leaksim.reproduction.result_tables import ResultTables
from leaksim.runs.run_directory import Tables
from leaksim.stats.resampling import compute_ci

_DOMAIN_PHRASES = {SIMULATOR_DOMAIN: "In the simulator", REAL_LOGS: "On logs"}


def describe_criteria() -> list[tuple[object, ...]]:
    """Return what determines the verdict of every check, for the hash in a run's protocol."""
    return [
        (check.label, str(check.criterion), check.datasets, check.comparison_datasets, check.condition, claim.domains)
        for claim in CLAIMS
        for check in claim.checks
    ]


def _is_deciding(check: ClaimCheck, dataset: str, measured_datasets: Collection[str]) -> bool:
    """Return whether `check` on `dataset` counts toward the verdict.

    The MLP's value does not count if the transformer's is among those of `measured_datasets`.
    """
    if dataset == PAPER_SCENARIO and PAPER_TRANSFORMER in check.datasets and PAPER_TRANSFORMER in measured_datasets:
        return False
    return dataset in check.datasets


def _evaluate_checks(results_by_dataset: Mapping[str, ResultTables]) -> pd.DataFrame:
    """Return the table `checks`: the estimate and verdict of each check, on its datasets in `results_by_dataset`."""
    check_rows = []
    for claim_number, claim in enumerate(CLAIMS, 1):
        for check in claim.checks:
            for dataset in (*check.comparison_datasets, *check.datasets):
                if dataset not in results_by_dataset:
                    continue
                point_estimate, low, high = compute_ci(check.estimate_statistic(results_by_dataset[dataset]))
                verdict, reason = check.criterion.evaluate_estimate(point_estimate, low, high)
                check_rows.append(
                    {"claim": claim_number, "figure": check.label, "world": dataset}
                    | {"value": point_estimate, "low": low, "high": high, "published": check.published}
                    | {"rule": str(check.criterion), "verdict": verdict, "reason": reason}
                    | {"network": get_network_kind(dataset), "condition": check.condition}
                    | {"is_deciding": _is_deciding(check, dataset, results_by_dataset)}
                )
    return pd.DataFrame(check_rows)


def _join_verdicts(verdict_by_label: Mapping[str, str], template: str, separator: str) -> str:
    """Return the common verdict of `verdict_by_label`, or else each one in `template`, joined by `separator`."""
    if len(verdicts := set(verdict_by_label.values())) <= 1:
        return next(iter(verdicts), VERDICT_NOT_TESTED)
    return separator.join(template.format(label=label, verdict=verdict) for label, verdict in verdict_by_label.items())


def _evaluate_claim(claim_number: int, claim: Claim, checks: pd.DataFrame) -> dict[str, object]:
    """Return the row of the table `claims` for `claim`, numbered `claim_number`, from its deciding `checks`."""
    check_domains = checks["world"].where(checks["world"] == REAL_LOGS, SIMULATOR_DOMAIN)
    verdict_by_domain, reasons = {}, []
    for domain, domain_phrase in _DOMAIN_PHRASES.items():
        verdict_by_condition = {}
        for condition, group in checks[check_domains == domain].groupby("condition", sort=False):
            verdict = verdict_by_condition[str(condition)] = combine_verdicts(group["verdict"])
            if verdict != VERDICT_HOLDS:
                limiting_checks = group[group["verdict"] == verdict].itertuples()
                reasons += [f"{domain_phrase}, “{check.figure}” {check.reason}." for check in limiting_checks]
        if verdict_by_condition:
            verdict_by_domain[domain] = _join_verdicts(verdict_by_condition, "{verdict} {label}", ", ")
    if REAL_LOGS in claim.domains and REAL_LOGS not in verdict_by_domain:
        reasons.append("Real logs were not tested: pass --data.")
    return {
        "claim": claim_number,
        "text": claim.text,
        "verdict": _join_verdicts(verdict_by_domain, "{label}: {verdict}", "; "),
        "decided_on": " and ".join(verdict_by_domain),
        "claimed_on": " and ".join(claim.domains),
        **{domain: verdict_by_domain.get(domain, VERDICT_NOT_TESTED) for domain in _DOMAIN_PHRASES},
        "reason": " ".join(reasons),
        "note": claim.note,
    }


def build_claim_tables(results_by_dataset: Mapping[str, ResultTables]) -> Tables:
    """Build the tables `claims` and `checks` from `results_by_dataset`."""
    checks = _evaluate_checks(results_by_dataset)
    claim_rows = [
        _evaluate_claim(claim_number, claim, checks[(checks["claim"] == claim_number) & checks["is_deciding"]])
        for claim_number, claim in enumerate(CLAIMS, 1)
    ]
    return {"claims": pd.DataFrame(claim_rows), "checks": checks}
