"""The verdicts on the claims, computed from stubbed statistics."""

import numpy as np
import pytest

from leaksim.reproduction.claim_evaluation import build_claim_tables
from leaksim.reproduction.claims import CLAIMS
from leaksim.reproduction.criteria import (
    VERDICT_CONTRADICTED,
    VERDICT_DIRECTION_ONLY,
    VERDICT_HOLDS,
    VERDICT_INCONCLUSIVE,
    VERDICT_NOT_TESTED,
)
from leaksim.reproduction.dataset_registry import PAPER_SCENARIO, PAPER_TRANSFORMER, QUICK_DRIVER_SCENARIO, REAL_LOGS
from tests.reproduction.stub_results import StubResultTables

PUBLISHED_VALUES = {
    "beta whole-plan": 0.65,
    "beta next-step": 0.7,
    "beta causal": 0.0,
    "coupling": 0.79,
    "beta fine-tuned": 0.6,
    "beta whole-plan delayed": 0.65,
    "beta fine-tuned delayed": 0.6,
    "beta whole-plan pulse": 0.65,
    "beta fine-tuned pulse": 0.6,
    "beta whole-plan parked": 0.0,
    "beta causal crash": 0.1,
    "beta causal follower": 0.19,
    "true_beta causal follower": 0.16,
    "beta next-step + fixed g-computation": 0.0,
    "ade whole-plan": 0.462,
    "ade next-step": 0.471,
    "ade causal": 0.486,
    "crash_recall beta=1": 0.0,
    "crash_recall causal": 0.6,
    "crash_recall beta=1 + past-only": 16 / 18,
    "benchmark_crash_recall beta=1": 0.0,
    "gain beta=1": 0.018,
    "gain constant-velocity": 0.096,
    "gain whole-plan": 0.096,
    "gain next-step": 0.09,
    "policy_crash_rate causal": 0.022,
    "policy_crash_rate next-step": 0.062,
    "policy_crash_rate next-step + fixed g-computation": 0.022,
    "judged_safe -2": 0.6,
    "judged_safe 0": 0.7,
    "hard_brakes k=0": 1.52,
    "hard_brakes k=0.5": 2.14,
    "hard_brakes k=1": 8.7,
    "unnecessary_brakes k=1": 6.3,
    "near_miss_steps k=0": 0.78,
    "near_miss_steps k=3": 2.18,
    "near_miss_steps k=1 + past-only": 2.0,
}


VIOLATION_CASES = [
    (1, 0, {"beta whole-plan": 0.1}, VERDICT_CONTRADICTED),
    (1, 1, {"beta whole-plan": 0.1}, VERDICT_CONTRADICTED),
    (1, 2, {"beta whole-plan": 1.5}, VERDICT_DIRECTION_ONLY),
    (1, 3, {"beta whole-plan": 1.5}, VERDICT_DIRECTION_ONLY),
    (1, 4, {"beta next-step": 0.0}, VERDICT_CONTRADICTED),
    (1, 5, {"beta next-step": 0.3}, VERDICT_DIRECTION_ONLY),
    (1, 6, {"beta whole-plan parked": -0.3}, VERDICT_CONTRADICTED),
    (1, 7, {"beta whole-plan parked": -0.3}, VERDICT_CONTRADICTED),
    (2, 0, {"beta causal": 0.3}, VERDICT_CONTRADICTED),
    (2, 1, {"beta causal": 0.3}, VERDICT_CONTRADICTED),
    (2, 0, {"beta causal": 0.14}, VERDICT_DIRECTION_ONLY),
    (2, 1, {"beta causal": 0.14}, VERDICT_DIRECTION_ONLY),
    (2, 2, {"beta causal crash": -0.3}, VERDICT_CONTRADICTED),
    (2, 2, {"beta causal crash": -0.14}, VERDICT_DIRECTION_ONLY),
    (2, 3, {"beta causal follower": 0.0}, VERDICT_CONTRADICTED),
    (2, 3, {"beta causal follower": 0.1}, VERDICT_DIRECTION_ONLY),
    (3, 0, {"ade causal": 0.45}, VERDICT_CONTRADICTED),
    (3, 1, {"ade next-step": 0.45}, VERDICT_CONTRADICTED),
    (4, 0, {"beta fine-tuned": 0.1}, VERDICT_CONTRADICTED),
    (4, 0, {"beta fine-tuned": 0.4}, VERDICT_DIRECTION_ONLY),
    (4, 1, {"beta fine-tuned delayed": 0.1}, VERDICT_CONTRADICTED),
    (4, 1, {"beta fine-tuned delayed": 0.4}, VERDICT_DIRECTION_ONLY),
    (4, 2, {"beta fine-tuned pulse": 0.1}, VERDICT_CONTRADICTED),
    (4, 2, {"beta fine-tuned pulse": 0.4}, VERDICT_DIRECTION_ONLY),
    (5, 0, {"crash_recall beta=1": 0.2}, VERDICT_DIRECTION_ONLY),
    (5, 1, {"crash_recall beta=1": 0.7}, VERDICT_CONTRADICTED),
    (5, 2, {"benchmark_crash_recall beta=1": 0.2}, VERDICT_DIRECTION_ONLY),
    (6, 0, {"gain beta=1": 0.1}, VERDICT_CONTRADICTED),
    (6, 0, {"gain beta=1": 0.05}, VERDICT_DIRECTION_ONLY),
    (6, 1, {"gain whole-plan": 0.12}, VERDICT_CONTRADICTED),
    (6, 2, {"gain next-step": 0.12}, VERDICT_CONTRADICTED),
    (7, 0, {"policy_crash_rate next-step": 0.02}, VERDICT_CONTRADICTED),
    (7, 0, {"policy_crash_rate next-step": 0.03}, VERDICT_DIRECTION_ONLY),
    (8, 0, {"judged_safe -2": 0.8}, VERDICT_CONTRADICTED),
    (8, 0, {"judged_safe -2": 0.67}, VERDICT_DIRECTION_ONLY),
    (9, 0, {"hard_brakes k=1": 1.0}, VERDICT_CONTRADICTED),
    (9, 0, {"hard_brakes k=1": 5.9, "unnecessary_brakes k=1": 4.2}, VERDICT_DIRECTION_ONLY),
    (9, 1, {"hard_brakes k=0.5": 1.4}, VERDICT_CONTRADICTED),
    (9, 1, {"hard_brakes k=0.5": 3.0}, VERDICT_DIRECTION_ONLY),
    (9, 2, {"hard_brakes k=0.5": 9.0}, VERDICT_CONTRADICTED),
    (9, 3, {"unnecessary_brakes k=1": 4.0}, VERDICT_DIRECTION_ONLY),
    (10, 0, {"near_miss_steps k=3": 0.7}, VERDICT_CONTRADICTED),
    (10, 0, {"near_miss_steps k=3": 4.0}, VERDICT_DIRECTION_ONLY),
    (10, 1, {"near_miss_steps k=3 1": 0.7}, VERDICT_CONTRADICTED),
    (10, 1, {"near_miss_steps k=3 2": 1.0}, VERDICT_DIRECTION_ONLY),
    (11, 0, {"beta next-step + fixed g-computation": -0.25}, VERDICT_CONTRADICTED),
    (11, 1, {"beta next-step": -0.05}, VERDICT_CONTRADICTED),
    (11, 2, {"policy_crash_rate next-step + fixed g-computation": 0.07}, VERDICT_CONTRADICTED),
    (11, 3, {"policy_crash_rate next-step + fixed g-computation": 0.04}, VERDICT_DIRECTION_ONLY),
    (12, 0, {"crash_recall beta=1 + past-only": 0.5}, VERDICT_DIRECTION_ONLY),
    (12, 1, {"crash_recall beta=1": 0.95}, VERDICT_CONTRADICTED),
    (12, 2, {"near_miss_steps k=1 + past-only": 0.7}, VERDICT_CONTRADICTED),
]
"""The claim number, the index in `list_deciding_checks`, overrides of the published values, and the verdict."""


ALL_DATASETS = (PAPER_TRANSFORMER, PAPER_SCENARIO, QUICK_DRIVER_SCENARIO, REAL_LOGS)


def list_deciding_checks(claim):
    return [check for check in claim.checks if check.datasets]


def evaluate_claims(overrides=None, datasets=ALL_DATASETS, overridden_dataset=None):
    """Return the tables `claims` and `checks` for the published values, with `overrides` in one dataset or in all."""
    results_by_dataset = {}
    for dataset in datasets:
        is_overridden = overrides and overridden_dataset in (None, dataset)
        values = PUBLISHED_VALUES | overrides if is_overridden else PUBLISHED_VALUES
        results_by_dataset[dataset] = StubResultTables(dataset, values)
    tables = build_claim_tables(results_by_dataset)
    return tables["claims"].set_index("claim"), tables["checks"]


def test_published_values_satisfy_all_claims_except_untested_released_models():
    claims, _ = evaluate_claims()
    assert claims["verdict"].tolist() == [VERDICT_HOLDS] * 12 + [VERDICT_NOT_TESTED]


@pytest.mark.parametrize(("claim_number", "check_index", "overrides", "expected_verdict"), VIOLATION_CASES)
def test_violated_criterion_sets_check_and_claim_verdict(claim_number, check_index, overrides, expected_verdict):
    claims, checks = evaluate_claims(overrides)
    label = list_deciding_checks(CLAIMS[claim_number - 1])[check_index].label
    check_verdicts = checks.loc[(checks["claim"] == claim_number) & (checks["figure"] == label), "verdict"]
    assert set(check_verdicts) == {expected_verdict}
    assert expected_verdict in claims.loc[claim_number, "verdict"]
    assert label in claims.loc[claim_number, "reason"]


def test_violation_cases_cover_every_criterion():
    expected = {
        (claim_number, check_index, verdict)
        for claim_number, claim in enumerate(CLAIMS, 1)
        for check_index, check in enumerate(list_deciding_checks(claim))
        for verdict, bounds in (
            (VERDICT_CONTRADICTED, check.criterion.direction),
            (VERDICT_DIRECTION_ONLY, check.criterion.magnitude),
        )
        if bounds
    }
    assert {
        (claim_number, check_index, verdict) for claim_number, check_index, _, verdict in VIOLATION_CASES
    } == expected


def test_missing_statistic_leaves_domain_untested_unless_another_check_is_contradicted():
    claims, _ = evaluate_claims({"beta whole-plan parked": np.nan, "beta next-step": 0})
    assert claims.loc[1, ["simulator", "logs"]].tolist() == [VERDICT_NOT_TESTED, VERDICT_CONTRADICTED]


def test_contradicted_check_outweighs_inconclusive_check():
    claims, _ = evaluate_claims({"ade causal": 0.462})
    assert claims.loc[3, "verdict"] == VERDICT_INCONCLUSIVE
    claims, _ = evaluate_claims({"ade causal": 0.462, "ade next-step": 0.4})
    assert claims.loc[3, "verdict"] == VERDICT_CONTRADICTED


def test_verdict_shows_both_domains_if_they_disagree():
    claims, _ = evaluate_claims({"gain beta=1": 0.12}, overridden_dataset=PAPER_TRANSFORMER)
    assert claims.loc[6, ["verdict", "claimed_on"]].tolist() == ["simulator: contradicted; logs: holds", "logs"]


def test_verdict_shows_each_plan_family_if_they_disagree():
    claims, _ = evaluate_claims({"beta fine-tuned": 0.03})
    expected = "contradicted on the fine-tuning plans, holds on delayed plans, holds on pulse plans"
    assert claims.loc[4, "verdict"] == expected


@pytest.mark.parametrize(
    ("datasets", "overridden_dataset", "expected_verdict", "expected_network"),
    [
        (ALL_DATASETS, PAPER_SCENARIO, VERDICT_HOLDS, "transformer"),
        (ALL_DATASETS, PAPER_TRANSFORMER, VERDICT_CONTRADICTED, "transformer"),
        (ALL_DATASETS[1:], PAPER_SCENARIO, VERDICT_CONTRADICTED, "mlp"),
    ],
)
def test_transformer_decides_if_it_ran(datasets, overridden_dataset, expected_verdict, expected_network):
    claims, checks = evaluate_claims({"judged_safe -2": 0.9}, datasets, overridden_dataset)
    assert claims.loc[8, "simulator"] == expected_verdict
    assert checks.query("claim == 8 and is_deciding and world != 'logs'")["network"].tolist() == [expected_network]


@pytest.mark.parametrize(
    ("claim_number", "overrides", "expected_verdict"),
    [
        (2, {"beta causal 1 s": 0.3}, "simulator: holds; logs: contradicted"),
        (2, {"beta causal 2 s": 0.3}, "simulator: contradicted; logs: holds"),
        (10, {"near_miss_steps k=3": 0.5, "near_miss_steps k=3 corridor": 2.18}, VERDICT_HOLDS),
        (10, {"near_miss_steps k=3 corridor": 0.5}, VERDICT_CONTRADICTED),
        (11, {"beta next-step + g-computation": 0.8}, VERDICT_HOLDS),
    ],
)
def test_only_definition_of_authors_decides(claim_number, overrides, expected_verdict):
    claims, checks = evaluate_claims(overrides)
    assert VERDICT_CONTRADICTED in set(checks.loc[checks["claim"] == claim_number, "verdict"])
    assert claims.loc[claim_number, "verdict"] == expected_verdict


def test_simulator_decides_alone_without_real_logs():
    claims, _ = evaluate_claims({"policy_crash_rate next-step": 0.02}, (PAPER_SCENARIO, QUICK_DRIVER_SCENARIO))
    assert claims.loc[7, ["verdict", "decided_on"]].tolist() == [VERDICT_CONTRADICTED, "simulator"]
    assert claims.loc[10, "verdict"] == VERDICT_NOT_TESTED
    assert claims.loc[10, "reason"] == "Real logs were not tested: pass --data."
