"""The jobs of `reproduce`. They are independent, so they can run in any order and in any process."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from leaksim.experiments.comparison import CONSTANT_VELOCITY, ORACLE
from leaksim.experiments.config import COMPARED_MODELS
from leaksim.leakage.plan_families import ProbeInterval
from leaksim.reproduction.dataset_registry import (
    FINE_TUNED_MODEL,
    FIXED_G_COMPUTATION_MODEL,
    G_COMPUTATION_MODEL,
    LEARNED_MODELS,
    PAPER_SCENARIO,
    PAPER_TRANSFORMER,
    QUICK_DRIVER_SCENARIO,
    REAL_LOGS,
    REAL_LOGS_NOMINAL_CLOCK,
    SIMULATED_LOG_DATASETS,
    TRANSFORMER_MODELS,
    UNIT_BETA_MODEL,
    UNIT_BETA_PAST_ONLY_MODEL,
    UNIT_DOSE_PAST_ONLY_MODEL,
)

type JobKind = Literal["fit", "leak", "families", "drive", "policy", "decide", "judged"]
"""`fit` trains a network, `families` measures β under `PROBE_FAMILIES`, and `drive` is a closed-loop evaluation. The
others run the study of that name."""


class PrimaryOutcome(NamedTuple):
    """The closed-loop metric that the paper reports for a dataset, and the dose arm at which it reports it."""

    metric: str
    arm: str


PRIMARY_OUTCOMES = {
    PAPER_SCENARIO: PrimaryOutcome("hard_brakes", "k=1"),
    REAL_LOGS: PrimaryOutcome("near_miss_steps", "k=3"),
}
PAPER_HEADWAYS_S = {PAPER_SCENARIO: 1.0, PAPER_TRANSFORMER: 1.0, REAL_LOGS: 0.5}
"""The planner's time headway in the paper, by dataset."""
SWEPT_HEADWAYS_S = (0.5, 1.0, 2.0)
PAST_ONLY_HEADWAY_S = 0.5
"""The time headway at which the past-only repair is evaluated in closed loop."""
PROBE_FAMILIES = {"delayed": ProbeInterval(start_s=1.0), "pulse": ProbeInterval(stop_s=1.0)}
"""Probes outside the plan family of fine-tuning, which adds one acceleration over the whole horizon."""
DOSE_ARMS = ("k=0", "k=0.5", "k=1", "k=3", "placebo k=1", "placebo k=3")
EQUIVALENT_DOSE_ARMS = {"causal": "k=0", "whole-plan": "k=1"}
"""The dose that is identical to each of these networks, and replaces it in closed loop."""
_NETWORKS_BY_DATASET = {
    PAPER_SCENARIO: LEARNED_MODELS,
    QUICK_DRIVER_SCENARIO: (*COMPARED_MODELS, "continuation"),
    REAL_LOGS: (*LEARNED_MODELS, "continuation"),
}


@dataclass(frozen=True)
class Job:
    """One unit of work.

    Attributes:
        kind: what is run. It is stored in the `trial` column of the table `skipped`.
        dataset: the dataset's name.
        models: keys of `MODEL_SPECS`, or for `fit` the name of a reference network.
        seeds: the model seeds. It is empty for `oracle` and `constant-velocity`, which have no network.
        headway_s: the planner's time headway, for `drive`.
    """

    kind: JobKind
    dataset: str
    models: tuple[str, ...]
    seeds: tuple[int, ...] = ()
    headway_s: float = 0.0


def _generate_training_jobs(dataset: str, seeds: Sequence[int]) -> Iterator[Job]:
    # The networks are the outer loop, so that each is trained before it is fine-tuned.
    for network_name in _NETWORKS_BY_DATASET[dataset]:
        for seed in seeds:
            yield Job("fit", dataset, (network_name,), (seed,))


def _generate_policy_jobs(dataset: str, seeds: Sequence[int]) -> Iterator[Job]:
    # On real logs, the leak test of the unrepaired models is one of the dose jobs.
    unrepaired_models = COMPARED_MODELS if dataset == QUICK_DRIVER_SCENARIO else ()
    repaired_models = G_COMPUTATION_MODEL, FIXED_G_COMPUTATION_MODEL
    yield Job("policy", dataset, (ORACLE, CONSTANT_VELOCITY))
    for seed in seeds:
        yield Job("policy", dataset, (*repaired_models, *COMPARED_MODELS), (seed,))
        yield Job("leak", dataset, (*repaired_models, *unrepaired_models), (seed,))


def _list_closed_loop_arms(dataset: str, headway_s: float) -> tuple[str, ...]:
    if headway_s == PAPER_HEADWAYS_S[dataset]:
        arm_names = [*DOSE_ARMS, *(name for name in LEARNED_MODELS if name not in EQUIVALENT_DOSE_ARMS)]
    else:
        arm_names = ["k=0", PRIMARY_OUTCOMES[dataset].arm]
    if headway_s == PAST_ONLY_HEADWAY_S:
        arm_names.append(UNIT_DOSE_PAST_ONLY_MODEL)
    return tuple(arm_names)


def _generate_dose_jobs(dataset: str, seeds: Sequence[int]) -> Iterator[Job]:
    yield Job("decide", dataset, (*COMPARED_MODELS, UNIT_BETA_MODEL), tuple(seeds))
    for seed in seeds:
        yield Job("leak", dataset, (*LEARNED_MODELS, UNIT_BETA_MODEL, UNIT_BETA_PAST_ONLY_MODEL), (seed,))
        for headway_s in SWEPT_HEADWAYS_S:
            yield Job("drive", dataset, _list_closed_loop_arms(dataset, headway_s), (seed,), headway_s)
    yield Job("families", dataset, ("whole-plan", FINE_TUNED_MODEL), tuple(seeds))
    yield Job("judged", dataset, ("causal", "whole-plan"), tuple(seeds))
    yield Job("leak", dataset, (CONSTANT_VELOCITY,))
    yield Job("drive", dataset, (ORACLE, CONSTANT_VELOCITY), (), PAPER_HEADWAYS_S[dataset])


def _generate_transformer_jobs(seeds: Sequence[int]) -> Iterator[Job]:
    """Yield only the jobs that a claim needs, for the model `seeds`. The ablations use the MLP."""
    dataset = PAPER_TRANSFORMER
    yield Job("decide", dataset, ("whole-plan", UNIT_BETA_MODEL), tuple(seeds))
    yield Job("judged", dataset, ("whole-plan",), tuple(seeds))
    for seed in seeds:
        yield Job("leak", dataset, (*TRANSFORMER_MODELS, UNIT_BETA_MODEL, UNIT_BETA_PAST_ONLY_MODEL), (seed,))
        yield Job("drive", dataset, ("k=0", "k=0.5", "k=1"), (seed,), PAPER_HEADWAYS_S[dataset])
        yield Job("drive", dataset, ("k=0", UNIT_DOSE_PAST_ONLY_MODEL), (seed,), PAST_ONLY_HEADWAY_S)


def create_reproduction_jobs(log_datasets: Collection[str], seeds: Sequence[int], network: str) -> list[Job]:
    """Return the jobs for the model `seeds`, on the simulated datasets and on the user's `log_datasets`.

    If `network` is `transformer`, its jobs are added to the MLP's. Shared networks are trained first, followed by the
    jobs that train their own, so that no two workers train the same network.
    """
    real_log_datasets = [REAL_LOGS] if REAL_LOGS in log_datasets else []
    jobs: list[Job] = []
    for dataset in (PAPER_SCENARIO, QUICK_DRIVER_SCENARIO, *real_log_datasets):
        jobs += _generate_training_jobs(dataset, seeds)
    jobs += [Job("leak", dataset, ("next-step",), tuple(seeds)) for dataset in SIMULATED_LOG_DATASETS]
    if REAL_LOGS_NOMINAL_CLOCK in log_datasets:
        jobs += [Job("leak", REAL_LOGS_NOMINAL_CLOCK, COMPARED_MODELS, (seed,)) for seed in seeds]
    for dataset in (QUICK_DRIVER_SCENARIO, *real_log_datasets):
        jobs += _generate_policy_jobs(dataset, seeds)
    for dataset in (PAPER_SCENARIO, *real_log_datasets):
        jobs += _generate_dose_jobs(dataset, seeds)
    if network == "transformer":
        jobs += _generate_transformer_jobs(seeds)
    return jobs
