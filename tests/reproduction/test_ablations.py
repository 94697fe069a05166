import pandas as pd
import pytest

from leaksim.reproduction.ablations import (
    evaluate_placebo_ablation,
    evaluate_ranking_ablation,
    evaluate_timing_ablation,
)
from leaksim.reproduction.dataset_registry import (
    JITTERED_LOGS_NOMINAL_CLOCK,
    JITTERED_LOGS_REAL_CLOCK,
    LEARNED_MODELS,
    PAPER_SCENARIO,
    REAL_LOGS,
    REAL_LOGS_NOMINAL_CLOCK,
    UNIFORM_LOGS,
)
from leaksim.reproduction.result_tables import ResultTables
from tests.reproduction.stub_results import StubResultTables


@pytest.mark.parametrize(
    ("dose_brakes", "placebo_brakes", "expected"),
    [
        (8, 1.9, "due to the leak"),
        (8, 4, "Partly"),
        (8, 8, "similar"),
        (8, 12, "higher"),
        (2.024, 2.012, "differs significantly from neither"),
        (1.9, 5, "no significant cost"),
    ],
)
def test_placebo_conclusion_depends_on_hard_brake_counts(dose_brakes, placebo_brakes, expected):
    values = {"hard_brakes k=0": 2, "hard_brakes k=1": dose_brakes, "hard_brakes placebo k=1": placebo_brakes}
    (answer,) = evaluate_placebo_ablation({PAPER_SCENARIO: StubResultTables(PAPER_SCENARIO, values)}).answers
    assert expected in answer.conclusion


@pytest.mark.parametrize(
    ("beta", "hard_brakes", "expected"), [(1, 8, "Yes"), (1, 1, "No"), (1, 2, "Not significant"), (0, 8, "No")]
)
def test_ranking_conclusion_depends_on_beta_and_hard_brakes_of_most_accurate_model(beta, hard_brakes, expected):
    values = {"ade whole-plan": 0.4, "beta whole-plan": beta, "hard_brakes k=1": hard_brakes}
    values |= {"ade causal": 0.5, "beta causal": 0.05, "hard_brakes k=0": 2}
    values |= {"ade plan-blind": 0.6, "beta plan-blind": 0, "hard_brakes plan-blind": 3}
    rows, (answer,) = evaluate_ranking_ablation({PAPER_SCENARIO: StubResultTables(PAPER_SCENARIO, values)})
    assert answer.conclusion == expected
    error_ranks = pd.DataFrame(rows).set_index("model")["error_rank"].dropna().to_dict()
    assert error_ranks == {"whole-plan": 1, "causal": 2, "plan-blind": 3}


@pytest.mark.parametrize(
    ("real_log_beta", "uniform_beta", "jittered_beta", "expected_real", "expected_simulated"),
    [
        (0.3, 0.0, 0.5, "50% [", "causes a leak"),
        (0.7, 0.0, 0.1, "No significant fraction", "not significantly above"),
        (0.15, 0.0, 0.0, "75% [", "No leak is detected"),
        (0.3, 0.4, 0.8, "50% [", "Not answered"),
    ],
)
def test_timing_conclusions_depend_on_beta_under_each_clock(
    real_log_beta, uniform_beta, jittered_beta, expected_real, expected_simulated
):
    beta_by_dataset = {
        REAL_LOGS: real_log_beta,
        REAL_LOGS_NOMINAL_CLOCK: 0.6,
        UNIFORM_LOGS: uniform_beta,
        JITTERED_LOGS_NOMINAL_CLOCK: jittered_beta,
        JITTERED_LOGS_REAL_CLOCK: uniform_beta,
    }
    scene_betas = pd.DataFrame(
        {"world": dataset, "model": model, "scene": f"s{scene_index}", "beta": beta + 0.001 * (scene_index - 4)}
        for dataset, beta in beta_by_dataset.items()
        for model in LEARNED_MODELS
        for scene_index in range(9)
    ).assign(relation="lead", protocol="probe", horizon=1.0, model_seed=0)
    results_by_dataset = {dataset: ResultTables({"scene_betas": scene_betas}, dataset) for dataset in beta_by_dataset}
    real_answer, simulated_answer = evaluate_timing_ablation(results_by_dataset).answers
    assert expected_real in real_answer.conclusion
    assert expected_simulated in simulated_answer.conclusion
