"""Three ablations that the paper does not report. Each gives a table, and answers derived from it by fixed rules."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from leaksim.experiments.comparison import CONSTANT_VELOCITY
from leaksim.experiments.config import COMPARED_MODELS
from leaksim.leakage.checks import BETA_LIMIT
from leaksim.reproduction.dataset_registry import (
    LEARNED_MODELS,
    REAL_LOGS,
    REAL_LOGS_NOMINAL_CLOCK,
    SIMULATED_LOG_DATASETS,
)
from leaksim.reproduction.jobs import EQUIVALENT_DOSE_ARMS, PRIMARY_OUTCOMES
from leaksim.reproduction.result_tables import ResultTables
from leaksim.runs.run_directory import Tables
from leaksim.stats.estimates import estimate_column_median, to_ci_columns
from leaksim.stats.resampling import compute_ci, compute_ratio
from leaksim.units import FloatArray

ABLATION_QUESTIONS = {
    "timing": "What fraction of the leak on real logs is due to their frame timing?",
    "placebo": "Does a plan-independent perturbation have the same closed-loop cost?",
    "ranking": "Does selection by prediction error give a worse model in closed loop?",
}
"""The question of each ablation, by the name of its table."""
_NOT_ANSWERED = "Not answered"
_TOO_FEW_LEADS_MESSAGE = "Too few scenes have a lead."
_OUTCOME_LABELS = {"hard_brakes": "hard brakes", "near_miss_steps": "near-miss steps"}
_RANKED_COLUMNS = ["error", "beta", "harm"]
"""`harm` is the metric of the dataset's primary outcome."""


class AblationAnswer(NamedTuple):
    """A row of the table `answers`, where the fields are stored as `world`, `answer` and `figures`."""

    dataset: str
    conclusion: str
    details: str


class AblationResult(NamedTuple):
    """The rows of an ablation's table, and its answers."""

    rows: list[dict[str, object]]
    answers: list[AblationAnswer]


def _format_with_ci(estimate: FloatArray, format_spec: str = ".2f") -> str:
    point_estimate, low, high = compute_ci(estimate)
    if np.isnan(point_estimate):
        return "undefined"
    if np.isnan(low):
        return f"{point_estimate:{format_spec}}"
    return f"{point_estimate:{format_spec}} [{low:{format_spec}}, {high:{format_spec}}]"


def _have_confidence_intervals(*estimates: FloatArray) -> bool:
    return not np.isnan([compute_ci(estimate) for estimate in estimates]).any()


def _is_significantly_above(estimate: FloatArray, threshold: float = 0.0) -> bool:
    """Return whether the lower end of the 95% confidence interval of `estimate` exceeds `threshold`."""
    _, low, _ = compute_ci(estimate)
    return low > threshold


def _estimate_paired_betas(model: str, *dataset_results: ResultTables) -> list[FloatArray]:
    """Estimate the lead's β of `model` in each of `dataset_results`, over the scenes that have a β in all of them."""
    beta_tables = [results.select_scene_betas(model) for results in dataset_results]
    common_scenes = set.intersection(*(set(table.get("scene", ())) for table in beta_tables))
    return [
        estimate_column_median(table[table["scene"].isin(common_scenes)] if len(table) else table, "beta")
        for table in beta_tables
    ]


def _compare_real_log_clocks(results_by_dataset: Mapping[str, ResultTables]) -> AblationAnswer:
    """Report the fraction of the nominal-clock β in `results_by_dataset` that the real clock removes, per model."""
    if REAL_LOGS_NOMINAL_CLOCK not in results_by_dataset:
        return AblationAnswer(REAL_LOGS, _NOT_ANSWERED, "It requires --data, with key frames about 0.5 s apart.")
    conclusions, details = [], []
    for model in ("next-step", "whole-plan"):
        real_beta, nominal_beta = _estimate_paired_betas(
            model, results_by_dataset[REAL_LOGS], results_by_dataset[REAL_LOGS_NOMINAL_CLOCK]
        )
        if not _have_confidence_intervals(real_beta, nominal_beta):
            return AblationAnswer(REAL_LOGS, _NOT_ANSWERED, _TOO_FEW_LEADS_MESSAGE)
        if _is_significantly_above(nominal_beta - real_beta) and _is_significantly_above(nominal_beta):
            fraction_text = _format_with_ci(compute_ratio(nominal_beta - real_beta, nominal_beta), ".0%")
        else:
            fraction_text = "no significant fraction"
        conclusions.append(f"{fraction_text} of the {model} model's")
        details.append(
            f"The {model} β is {_format_with_ci(nominal_beta)} on the nominal clock and "
            f"{_format_with_ci(real_beta)} on the real one."
        )
    return AblationAnswer(REAL_LOGS, ", and ".join(conclusions).capitalize(), " ".join(details))


def _compare_simulated_log_clocks(results_by_dataset: Mapping[str, ResultTables]) -> AblationAnswer:
    """Report whether jitter on the nominal clock alone makes the next-step model leak, in `results_by_dataset`."""
    dataset_label = "simulated logs"
    uniform_beta, nominal_beta, real_beta = _estimate_paired_betas(
        "next-step", *(results_by_dataset[dataset] for dataset in SIMULATED_LOG_DATASETS)
    )
    if not _have_confidence_intervals(uniform_beta, nominal_beta, real_beta):
        return AblationAnswer(dataset_label, _NOT_ANSWERED, _TOO_FEW_LEADS_MESSAGE)
    _, uniform_low, uniform_high = compute_ci(uniform_beta)
    if uniform_low < -BETA_LIMIT or uniform_high > BETA_LIMIT:
        conclusion = f"{_NOT_ANSWERED}: a leak without jitter cannot be excluded"
    elif _is_significantly_above(nominal_beta, BETA_LIMIT):
        conclusion = "Jitter alone causes a leak"
    elif _is_significantly_above(nominal_beta - uniform_beta):
        conclusion = f"Jitter raises β, but not significantly above {BETA_LIMIT:g}"
    else:
        conclusion = "No leak is detected"
    details = (
        f"The next-step β is {_format_with_ci(uniform_beta)} with uniform frame times, "
        f"{_format_with_ci(nominal_beta)} with jitter on the nominal clock, "
        f"and {_format_with_ci(real_beta)} with jitter on the real one."
    )
    return AblationAnswer(dataset_label, conclusion, details)


def evaluate_timing_ablation(results_by_dataset: Mapping[str, ResultTables]) -> AblationResult:
    """Compare the lead's β between the real and the nominal clock, on the logs in `results_by_dataset`."""
    records: list[dict[str, object]] = []
    for dataset in (REAL_LOGS, REAL_LOGS_NOMINAL_CLOCK, *SIMULATED_LOG_DATASETS):
        if dataset not in results_by_dataset:
            continue
        results = results_by_dataset[dataset]
        for model in COMPARED_MODELS:
            scene_betas = results.select_scene_betas(model)
            if scene_betas.empty:
                continue
            seed_medians = scene_betas.groupby("model_seed")["beta"].median()
            records.append(
                {
                    "world": dataset,
                    "model": model,
                    **to_ci_columns("beta", estimate_column_median(scene_betas, "beta")),
                    "by_seed": " ".join(f"{median:.2f}" for median in seed_medians),
                    "coupling": results.get_log_coupling(),
                    "scenes": scene_betas["scene"].nunique(),
                }
            )
    answers = [_compare_real_log_clocks(results_by_dataset), _compare_simulated_log_clocks(results_by_dataset)]
    return AblationResult(records, answers)


def _classify_placebo_effect(results: ResultTables, metric: str, arm: str) -> str:
    """Return the conclusion from `metric` in `results` at k=0, at the dose `arm`, and at that dose's placebo."""
    dose_excess = results.estimate_metric_difference(metric, arm)
    placebo_excess = results.estimate_metric_difference(metric, f"placebo {arm}")
    leak_excess = results.estimate_metric_difference(metric, arm, f"placebo {arm}")
    if not _have_confidence_intervals(dose_excess, placebo_excess, leak_excess):
        return _NOT_ANSWERED
    if not _is_significantly_above(dose_excess):
        return "The dose has no significant cost"
    if _is_significantly_above(-leak_excess):
        return "Yes: the placebo's cost is higher"
    has_placebo_cost = _is_significantly_above(placebo_excess)
    if _is_significantly_above(leak_excess):
        return "Partly: the placebo has a smaller cost" if has_placebo_cost else "No: the cost is due to the leak"
    if has_placebo_cost:
        return "Yes: the placebo's cost is similar"
    return f"{_NOT_ANSWERED}: the placebo differs significantly from neither k=0 nor the dose"


def evaluate_placebo_ablation(results_by_dataset: Mapping[str, ResultTables]) -> AblationResult:
    """Compare the closed-loop metrics of each dose with those of its placebo, in `results_by_dataset`."""
    records: list[dict[str, object]] = []
    answers = []
    for dataset, primary_outcome in PRIMARY_OUTCOMES.items():
        if dataset not in results_by_dataset:
            continue
        results = results_by_dataset[dataset]
        for arm in ("k=1", "k=3"):
            for metric in (*_OUTCOME_LABELS, "crash_at_fault"):
                baseline_estimate = results.estimate_metric(metric, "k=0")
                dose_estimate = results.estimate_metric(metric, arm)
                placebo_estimate = results.estimate_metric(metric, f"placebo {arm}")
                difference = results.estimate_metric_difference(metric, arm, f"placebo {arm}")
                records.append(
                    {
                        "world": dataset,
                        "arm": arm,
                        "metric": metric,
                        "zero": baseline_estimate[0],
                        "dose": dose_estimate[0],
                        "placebo": placebo_estimate[0],
                        **to_ci_columns("difference", difference),
                    }
                )
                if (metric, arm) == primary_outcome:
                    dose_ratio = results.estimate_metric_ratio(metric, arm)
                    placebo_ratio = results.estimate_metric_ratio(metric, f"placebo {arm}")
                    details = (
                        f"At {arm} the dose gives {_format_with_ci(dose_ratio)} times the "
                        f"{_OUTCOME_LABELS[metric]} of k=0, and the placebo "
                        f"{_format_with_ci(placebo_ratio)}. The dose's excess over the placebo is "
                        f"{_format_with_ci(difference)} per episode."
                    )
                    answers.append(AblationAnswer(dataset, _classify_placebo_effect(results, metric, arm), details))
    return AblationResult(records, answers)


def _estimate_model_metric(results: ResultTables, metric: str, model: str) -> FloatArray:
    return results.estimate_metric(metric, EQUIVALENT_DOSE_ARMS.get(model, model))


def _tabulate_ranked_models(results: ResultTables) -> pd.DataFrame:
    """Return each model's open-loop error, lead β and closed-loop metrics in `results`."""
    metric = PRIMARY_OUTCOMES[results.dataset].metric
    return pd.DataFrame(
        {
            "world": results.dataset,
            "model": model,
            **to_ci_columns("error", results.estimate_ade(model)),
            **to_ci_columns("beta", results.estimate_beta(model)),
            **to_ci_columns("harm", _estimate_model_metric(results, metric, model)),
            "crash_at_fault": _estimate_model_metric(results, "crash_at_fault", model)[0],
        }
        for model in (*LEARNED_MODELS, CONSTANT_VELOCITY)
    )


def _compare_selection_rules(results: ResultTables, ranking: pd.DataFrame) -> AblationAnswer:
    """Compare the most accurate model in `ranking` with the most accurate leak-free one, by closed-loop `results`.

    Both are selected by open-loop statistics only.
    """
    metric = PRIMARY_OUTCOMES[results.dataset].metric
    ranking = ranking.dropna(subset=_RANKED_COLUMNS).sort_values("error")
    leak_free_ranking = ranking[ranking["beta"].abs() <= BETA_LIMIT]
    if len(ranking) < 3 or leak_free_ranking.empty:
        return AblationAnswer(results.dataset, _NOT_ANSWERED, "Too few models could be measured.")
    best_model = ranking["model"].iloc[0]
    leak_free_model = leak_free_ranking["model"].iloc[0]
    if best_model == leak_free_model:
        conclusion = "No"
        details = f"The most accurate model, {best_model}, does not leak."
    else:
        best_outcome = _estimate_model_metric(results, metric, best_model)
        leak_free_outcome = _estimate_model_metric(results, metric, leak_free_model)
        best_arm, leak_free_arm = (EQUIVALENT_DOSE_ARMS.get(model, model) for model in (best_model, leak_free_model))
        difference = results.estimate_metric_difference(metric, best_arm, leak_free_arm)
        if _is_significantly_above(difference):
            conclusion = "Yes"
        elif _is_significantly_above(-difference):
            conclusion = "No"
        else:
            conclusion = "Not significant"
        details = (
            f"Prediction error selects {best_model}, "
            f"with {best_outcome[0]:.2f} {_OUTCOME_LABELS[metric]} per episode. "
            f"Among models with no leak it selects {leak_free_model}, with {leak_free_outcome[0]:.2f}: "
            f"a difference of {_format_with_ci(difference)}."
        )
    correlations = ranking[_RANKED_COLUMNS].abs().corr("spearman")["harm"]
    if correlations.notna().all():  # a correlation is NaN if all models tie in one of its columns
        details += (
            f" Over {len(ranking)} models, the rank correlation with {_OUTCOME_LABELS[metric]} is "
            f"{correlations['error']:.2f} for error and {correlations['beta']:.2f} for |β|."
        )
    return AblationAnswer(results.dataset, conclusion, details)


def evaluate_ranking_ablation(results_by_dataset: Mapping[str, ResultTables]) -> AblationResult:
    """Rank the models by open-loop error, by |β| and by the closed-loop outcome, in `results_by_dataset`."""
    records, answers = [], []
    for dataset in PRIMARY_OUTCOMES:
        if dataset not in results_by_dataset:
            continue
        ranking = _tabulate_ranked_models(results_by_dataset[dataset])
        ranks = ranking[_RANKED_COLUMNS].abs().round(9).rank(method="min").add_suffix("_rank")
        records += ranking.join(ranks).to_dict("records")
        answers.append(_compare_selection_rules(results_by_dataset[dataset], ranking))
    return AblationResult(records, answers)


def build_ablation_tables(results_by_dataset: Mapping[str, ResultTables]) -> Tables:
    """Build the table `answers`, and one table for each of `ABLATION_QUESTIONS`, from `results_by_dataset`."""
    ablations = {
        "timing": evaluate_timing_ablation(results_by_dataset),
        "placebo": evaluate_placebo_ablation(results_by_dataset),
        "ranking": evaluate_ranking_ablation(results_by_dataset),
    }
    answer_rows = [
        (ABLATION_QUESTIONS[name], *answer) for name, ablation in ablations.items() for answer in ablation.answers
    ]
    tables = {"answers": pd.DataFrame(answer_rows, columns=["question", "world", "answer", "figures"])}
    for name, ablation in ablations.items():
        tables[name] = pd.DataFrame(ablation.rows, columns=None if ablation.rows else ["world"])
    return tables
