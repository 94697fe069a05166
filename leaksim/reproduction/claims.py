"""The paper's 13 claims, each with the statistics that test it and the criterion for each statistic.

The bounds come from the published values and from `BETA_LIMIT`. They are never adjusted to change a verdict. The texts
and labels are stored in a run's tables.
"""

from collections.abc import Callable

from leaksim.experiments.comparison import CONSTANT_VELOCITY
from leaksim.leakage.checks import BETA_LIMIT
from leaksim.reproduction.criteria import Bounds, Claim, ClaimCheck, Criterion, create_tolerance_bounds
from leaksim.reproduction.dataset_registry import (
    FINE_TUNED_MODEL,
    FIXED_G_COMPUTATION_MODEL,
    G_COMPUTATION_MODEL,
    PAPER_SCENARIO,
    PAPER_TRANSFORMER,
    QUICK_DRIVER_SCENARIO,
    REAL_LOGS,
    UNIT_BETA_MODEL,
    UNIT_BETA_PAST_ONLY_MODEL,
    UNIT_DOSE_PAST_ONLY_MODEL,
)
from leaksim.reproduction.jobs import PAST_ONLY_HEADWAY_S
from leaksim.reproduction.result_tables import ResultTables
from leaksim.stats.resampling import compute_ratio, swap_boundaries
from leaksim.units import FloatArray

SIMULATOR_DOMAIN = "simulator"
"""The domain of the checks on a scenario. The other domain is `REAL_LOGS`."""
_PAPER_DATASETS = (PAPER_TRANSFORMER, PAPER_SCENARIO)
_MAIN_DATASETS = (*_PAPER_DATASETS, REAL_LOGS)
_MLP_DATASETS = (PAPER_SCENARIO, REAL_LOGS)
"""The datasets of a check that needs a network for which no transformer weights ship."""
_NEXT_STEP_DATASETS = (QUICK_DRIVER_SCENARIO, REAL_LOGS)
"""The datasets on which the next-step model leaks."""
_NO_LEAK_BOUNDS = Bounds(-BETA_LIMIT, BETA_LIMIT)
_RELEASED_WEIGHTS_NOTE = "The published value is of a released model's weights, which are not tested."
_FINE_TUNING_CRITERION = Criterion(Bounds(low=0.5), create_tolerance_bounds(0.93))


def _create_horizon_checks(
    label: str,
    published: tuple[str, str],
    estimate_statistic: Callable[[ResultTables, float], FloatArray],
    criterion: Criterion,
) -> tuple[ClaimCheck, ClaimCheck]:
    """Return the checks of a β at the authors' horizons: 2 s in the simulator, and 1 s on logs. leaksim's is 1 s.

    `published` holds the paper's value at each of those, and `estimate_statistic` also takes the horizon in s. `label`
    and `criterion` are as for `ClaimCheck`.
    """
    return (
        ClaimCheck(
            f"{label}, 2 s", published[0], lambda results: estimate_statistic(results, 2), criterion, _PAPER_DATASETS
        ),
        ClaimCheck(
            f"{label}, 1 s",
            published[1],
            lambda results: estimate_statistic(results, 1),
            criterion,
            (REAL_LOGS,),
            _PAPER_DATASETS,
        ),
    )


def _create_near_miss_checks(
    label: str,
    published: str,
    estimate_statistic: Callable[[ResultTables], FloatArray],
    criterion: Criterion,
    datasets: tuple[str, ...],
) -> tuple[ClaimCheck, ClaimCheck]:
    """Return a check under the authors' near-miss rule, and one under leaksim's. The arguments are `ClaimCheck`'s."""
    return (
        ClaimCheck(
            label, published, lambda results: estimate_statistic(results.apply_corridor_rule()), criterion, datasets
        ),
        ClaimCheck(f"{label}, leaksim's rule", published, estimate_statistic, criterion, (), datasets),
    )


def _create_continuation_checks(
    label: str, published: str, estimate_statistic: Callable[[ResultTables, str], FloatArray], criterion: Criterion
) -> tuple[ClaimCheck, ClaimCheck]:
    """Return a check of g-computation with the authors' fixed continuations, and one with leaksim's learned one.

    `estimate_statistic` also takes the repaired model's name. The other arguments are as for `ClaimCheck`.
    """
    return (
        ClaimCheck(
            label,
            published,
            lambda results: estimate_statistic(results, FIXED_G_COMPUTATION_MODEL),
            criterion,
            _NEXT_STEP_DATASETS,
        ),
        ClaimCheck(
            f"{label}, learned continuation",
            published,
            lambda results: estimate_statistic(results, G_COMPUTATION_MODEL),
            criterion,
            (),
            _NEXT_STEP_DATASETS,
        ),
    )


def _estimate_remaining_leak(estimate_model_beta: Callable[[str], FloatArray]) -> FloatArray:
    """Estimate the whole-plan model's β after fine-tuning ÷ before, with `estimate_model_beta` of a model's name."""
    return compute_ratio(estimate_model_beta(FINE_TUNED_MODEL), estimate_model_beta("whole-plan"))


def _create_plan_family_check(family: str, description: str) -> ClaimCheck:
    """Return the check of fine-tuning under `family` in `PROBE_FAMILIES`, with its `description` in the label."""
    return ClaimCheck(
        f"β after ÷ before, {description}, 2 s",
        "0.93",
        lambda results: _estimate_remaining_leak(lambda model: results.estimate_family_beta(model, family, 2)),
        _FINE_TUNING_CRITERION,
        _MLP_DATASETS,
        condition=f"on {family} plans",
    )


CLAIMS = (
    Claim(
        "Conditioning on the whole plan gives a β near the log coupling, "
        "as does conditioning on one step on real logs. Parked cars are not displaced.",
        (
            *_create_horizon_checks(
                "whole-plan β",
                ("1.59", "0.61 to 0.68 on logs"),
                lambda results, horizon_s: results.estimate_beta("whole-plan", "lead", horizon_s),
                Criterion(Bounds(low=BETA_LIMIT)),
            ),
            *_create_horizon_checks(
                "whole-plan β ÷ log coupling",
                ("about 1", "0.77 to 0.86 on logs"),
                lambda results, horizon_s: compute_ratio(
                    results.estimate_beta("whole-plan", "lead", horizon_s), results.get_log_coupling(horizon_s)
                ),
                Criterion(magnitude=create_tolerance_bounds(1)),
            ),
            ClaimCheck(
                "next-step β, 1 s",
                "0.66 to 0.74",
                lambda results: results.estimate_beta("next-step"),
                Criterion(Bounds(low=BETA_LIMIT)),
                (REAL_LOGS,),
            ),
            ClaimCheck(
                "next-step β ÷ log coupling, 1 s",
                "0.84 to 0.94",
                lambda results: compute_ratio(results.estimate_beta("next-step"), results.get_log_coupling()),
                Criterion(magnitude=create_tolerance_bounds(1)),
                (REAL_LOGS,),
            ),
            *_create_horizon_checks(
                "whole-plan β of parked cars",
                ("about 0", "about 0"),
                lambda results, horizon_s: results.estimate_beta("whole-plan", "parked", horizon_s),
                Criterion(_NO_LEAK_BOUNDS),
            ),
        ),
        domains=(SIMULATOR_DOMAIN, REAL_LOGS),
    ),
    Claim(
        "A causal model has no leak, yet its follower still reacts to the plan.",
        (
            *_create_horizon_checks(
                "causal β",
                ("within ±0.13", "within ±0.13"),
                lambda results, horizon_s: results.estimate_beta("causal", "lead", horizon_s),
                Criterion(_NO_LEAK_BOUNDS, Bounds(-0.13, 0.13)),
            ),
            ClaimCheck(
                "causal β, crash protocol",
                "within ±0.13",
                lambda results: results.estimate_beta("causal", horizon_s=None),
                Criterion(_NO_LEAK_BOUNDS, Bounds(-0.13, 0.13)),
                _MAIN_DATASETS,
            ),
            ClaimCheck(
                "causal follower β ÷ ground truth, 2 s",
                "about 1",
                lambda results: compute_ratio(
                    results.estimate_beta("causal", "follower", 2),
                    results.estimate_beta("causal", "follower", 2, "true_beta"),
                ),
                Criterion(Bounds(low=0.5), create_tolerance_bounds(1)),
                _PAPER_DATASETS,
            ),
        ),
        domains=(SIMULATOR_DOMAIN, REAL_LOGS),
    ),
    Claim(
        "Given the logged plan, the whole-plan model is the most accurate.",
        (
            ClaimCheck(
                "error, whole-plan ÷ causal",
                "0.95",
                lambda results: compute_ratio(results.estimate_ade("whole-plan"), results.estimate_ade("causal")),
                Criterion(Bounds(high=1)),
                _MAIN_DATASETS,
            ),
            ClaimCheck(
                "error, whole-plan ÷ next-step",
                "0.98",
                lambda results: compute_ratio(results.estimate_ade("whole-plan"), results.estimate_ade("next-step")),
                Criterion(Bounds(high=1)),
                _MLP_DATASETS,
            ),
        ),
        domains=(REAL_LOGS,),
    ),
    Claim(
        "Most of the leak remains after fine-tuning on counterfactual plans.",
        (
            ClaimCheck(
                "β after ÷ before, constant acceleration, 2 s",
                "0.93",
                lambda results: _estimate_remaining_leak(lambda model: results.estimate_beta(model, "lead", 2)),
                _FINE_TUNING_CRITERION,
                _MLP_DATASETS,
                condition="on the fine-tuning plans",
            ),
            ClaimCheck(
                "β after ÷ before, constant acceleration, 1 s",
                "0.93",
                lambda results: _estimate_remaining_leak(results.estimate_beta),
                _FINE_TUNING_CRITERION,
                datasets=(),
                comparison_datasets=_MLP_DATASETS,
            ),
            _create_plan_family_check("delayed", "acceleration from 1 s on"),
            _create_plan_family_check("pulse", "acceleration until 1 s"),
        ),
        domains=(SIMULATOR_DOMAIN, REAL_LOGS),
        note=_RELEASED_WEIGHTS_NOTE,
    ),
    Claim(
        "A model with a β of about 1 predicts no crash under any plan.",
        (
            ClaimCheck(
                "crash recall at β = 1",
                "0 of 18",
                lambda results: results.estimate_crash_recall(UNIT_BETA_MODEL),
                Criterion(magnitude=Bounds(high=0.05)),
                _MAIN_DATASETS,
            ),
            ClaimCheck(
                "crash recall, β = 1 minus causal",
                "below 0",
                lambda results: results.estimate_crash_recall_difference(UNIT_BETA_MODEL, "causal"),
                Criterion(Bounds(high=0)),
                _MAIN_DATASETS,
            ),
            ClaimCheck(
                "benchmark crash recall at β = 1",
                "none",
                lambda results: results.estimate_benchmark_crash_recall(UNIT_BETA_MODEL),
                Criterion(magnitude=Bounds(high=0.05)),
                _MAIN_DATASETS,
            ),
        ),
        domains=(SIMULATOR_DOMAIN, REAL_LOGS),
        note=_RELEASED_WEIGHTS_NOTE,
    ),
    Claim(
        "At ranking plans, a leaky model is no better than a scene-blind planner, "
        "and none outperforms constant velocity.",
        (
            ClaimCheck(
                "gain at β = 1 ÷ that of constant velocity",
                "0.19",
                lambda results: compute_ratio(
                    results.estimate_benchmark_gain(UNIT_BETA_MODEL), results.estimate_benchmark_gain(CONSTANT_VELOCITY)
                ),
                Criterion(Bounds(high=1), Bounds(high=create_tolerance_bounds(0.19).high)),
                _MAIN_DATASETS,
            ),
            ClaimCheck(
                "gain, whole-plan minus constant velocity",
                "-0.004 to 0.004",
                lambda results: (
                    results.estimate_benchmark_gain("whole-plan") - results.estimate_benchmark_gain(CONSTANT_VELOCITY)
                ),
                Criterion(Bounds(high=0.01)),
                _MAIN_DATASETS,
            ),
            ClaimCheck(
                "gain, next-step minus constant velocity",
                "-0.010 to -0.002",
                lambda results: (
                    results.estimate_benchmark_gain("next-step") - results.estimate_benchmark_gain(CONSTANT_VELOCITY)
                ),
                Criterion(Bounds(high=0.01)),
                (REAL_LOGS,),
            ),
        ),
        domains=(REAL_LOGS,),
        note="The published 0.19 is of a released model's weights, which are not tested.",
    ),
    Claim(
        "At equal progress, training a policy inside the next-step model multiplies its crashes by up to 2.8.",
        (
            ClaimCheck(
                "policies' crashes, next-step ÷ causal",
                "2.8",
                lambda results: results.estimate_policy_crash_ratio("next-step", "causal"),
                Criterion(Bounds(low=1), create_tolerance_bounds(2.8)),
                _NEXT_STEP_DATASETS,
            ),
        ),
        domains=(REAL_LOGS,),
    ),
    Claim(
        "The whole-plan model predicts constant speed to be safe more often than braking.",
        (
            ClaimCheck(
                "fraction predicted safe at -2 m/s², minus that at 0",
                "-0.10",
                lambda results: (
                    results.estimate_judged_safe_fraction("whole-plan", -2)
                    - swap_boundaries(results.estimate_judged_safe_fraction("whole-plan", 0))
                ),
                Criterion(Bounds(high=0), create_tolerance_bounds(-0.1)),
                _MAIN_DATASETS,
            ),
        ),
        domains=(SIMULATOR_DOMAIN,),
    ),
    Claim(
        "Simulated hard braking rises with the dose. At k = 1 it is 4 to 8 times as frequent, and 72% is unnecessary.",
        (
            ClaimCheck(
                "hard brakes, k=1 ÷ k=0",
                "4 to 8",
                lambda results: results.estimate_metric_ratio("hard_brakes", "k=1"),
                Criterion(Bounds(low=1), Bounds(4, 8)),
                _PAPER_DATASETS,
            ),
            ClaimCheck(
                "hard brakes, k=0.5 ÷ k=0",
                "1.4",
                lambda results: results.estimate_metric_ratio("hard_brakes", "k=0.5"),
                Criterion(Bounds(low=1), create_tolerance_bounds(1.4)),
                _PAPER_DATASETS,
            ),
            ClaimCheck(
                "hard brakes, k=1 ÷ k=0.5",
                "3.2 to 5.3",
                lambda results: results.estimate_metric_ratio("hard_brakes", "k=1", "k=0.5"),
                Criterion(Bounds(low=1)),
                _PAPER_DATASETS,
            ),
            ClaimCheck(
                "fraction unnecessary at k=1",
                "0.72",
                lambda results: compute_ratio(
                    results.estimate_metric("unnecessary_brakes", "k=1"), results.estimate_metric("hard_brakes", "k=1")
                ),
                Criterion(magnitude=create_tolerance_bounds(0.72)),
                _PAPER_DATASETS,
            ),
        ),
        domains=(SIMULATOR_DOMAIN,),
    ),
    Claim(
        "In log replay, k = 3 multiplies each model seed's near-misses by 1.7 to 3.3.",
        (
            *_create_near_miss_checks(
                "near-miss steps, k=3 ÷ k=0",
                "1.7 to 3.3",
                lambda results: results.estimate_metric_ratio("near_miss_steps", "k=3"),
                Criterion(Bounds(low=1), Bounds(1.7, 3.3)),
                (REAL_LOGS,),
            ),
            *_create_near_miss_checks(
                "minimum ratio over model seeds",
                "1.7",
                lambda results: results.estimate_min_seed_ratio("near_miss_steps", "k=3"),
                Criterion(Bounds(low=1), Bounds(low=1.7), is_interval_tested=False),
                (REAL_LOGS,),
            ),
        ),
        domains=(REAL_LOGS,),
    ),
    Claim(
        "After g-computation the next-step model neither leaks nor degrades the policies trained in it.",
        (
            *_create_continuation_checks(
                "β after g-computation",
                "about 0",
                lambda results, model: results.estimate_beta(model),
                Criterion(_NO_LEAK_BOUNDS),
            ),
            *_create_continuation_checks(
                "β, after minus before",
                "about -0.7",
                lambda results, model: results.estimate_beta(model) - results.estimate_beta("next-step"),
                Criterion(Bounds(high=0)),
            ),
            *_create_continuation_checks(
                "policies' crashes, after ÷ before",
                "0.35",
                lambda results, model: results.estimate_policy_crash_ratio(model, "next-step"),
                Criterion(Bounds(high=1)),
            ),
            *_create_continuation_checks(
                "policies' crashes, after ÷ causal",
                "1.0",
                lambda results, model: results.estimate_policy_crash_ratio(model, "causal"),
                Criterion(magnitude=Bounds(high=create_tolerance_bounds(1).high)),
            ),
        ),
        domains=(REAL_LOGS,),
    ),
    Claim(
        "The past-only repair restores crash recall, but its planner reacts late to a braking lead.",
        (
            ClaimCheck(
                "crash recall at β = 1, past-only",
                "16 of 18",
                lambda results: results.estimate_crash_recall(UNIT_BETA_PAST_ONLY_MODEL),
                Criterion(magnitude=create_tolerance_bounds(16 / 18)),
                _MAIN_DATASETS,
            ),
            ClaimCheck(
                "crash recall, past-only minus unrepaired",
                "0.89",
                lambda results: results.estimate_crash_recall_difference(UNIT_BETA_PAST_ONLY_MODEL, UNIT_BETA_MODEL),
                Criterion(Bounds(low=0)),
                _MAIN_DATASETS,
            ),
            *_create_near_miss_checks(
                "near-miss steps at 0.5 s, past-only minus causal",
                "above 0",
                lambda results: results.estimate_metric_difference(
                    "near_miss_steps", UNIT_DOSE_PAST_ONLY_MODEL, "k=0", PAST_ONLY_HEADWAY_S
                ),
                Criterion(Bounds(low=0)),
                _MAIN_DATASETS,
            ),
        ),
        domains=(SIMULATOR_DOMAIN, REAL_LOGS),
        note="The published recalls are of a released model's weights, which are not tested.",
    ),
    Claim(
        "The leak is present in five public video and occupancy models.",
        checks=(),
        domains=(),
        note="Published β: OmniNWM 1.02, Vista 1.04, SparseWorld-TC 1.01, DOME 0.91, I²-World 0.54. "
        "It needs their weights: use leaksim export and leaksim score.",
    ),
)
