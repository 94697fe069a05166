"""The study that reproduces the paper: every experiment, the 13 claims and three ablations."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import pandas as pd

from leaksim.errors import InputError, create_unknown_name_error
from leaksim.experiments.config import DEFAULT_MODEL_SEEDS
from leaksim.experiments.decisions import build_decision_tables
from leaksim.experiments.policies import MAX_TRAINING_STEPS, build_policy_tables
from leaksim.experiments.safety_classification import summarize_classifications
from leaksim.log_options import LogOptions
from leaksim.models.reference.store import TRAINING_METHOD_VERSION
from leaksim.options import to_seed_list
from leaksim.reproduction.ablations import build_ablation_tables
from leaksim.reproduction.claim_evaluation import build_claim_tables, describe_criteria
from leaksim.reproduction.config import ReproductionConfig, UnopenedLog
from leaksim.reproduction.cost import estimate_reproduction_cost
from leaksim.reproduction.dataset_registry import (
    PAPER_SCENARIO,
    QUICK_DRIVER_SCENARIO,
    REAL_LOGS,
    REAL_LOGS_NOMINAL_CLOCK,
    DatasetRegistry,
)
from leaksim.reproduction.job_runner import run_reproduction_job
from leaksim.reproduction.jobs import PAPER_HEADWAYS_S, PRIMARY_OUTCOMES, create_reproduction_jobs
from leaksim.reproduction.result_tables import ResultTables
from leaksim.runs.config import NETWORK_CHOICES
from leaksim.runs.executor import Study
from leaksim.runs.protocol import create_run_info
from leaksim.runs.run_directory import Tables
from leaksim.scenes import Source, open_source
from leaksim.stats.resampling import STATISTICS_VERSION
from leaksim.stats.sweep_summary import interpolate_at_equal_speed, summarize_episodes
from leaksim.storage import compute_hash

NONSTANDARD_RUN_NOTE = "the sizes or seeds are not the standard ones, so neither are the verdicts"
"""It is stored in a run's notes, where the report finds it by its text."""
NO_TRANSFORMER_NOTE = "no transformer weights ship for these training sizes or seeds, so the MLP decides every check"
MAX_REPRODUCTION_EPISODES = 5000


def _open_log_sources(data: UnopenedLog | None, log_options: LogOptions) -> tuple[dict[str, Source], list[str]]:
    """Open `data` with `log_options` on its real clock and, if its frame times allow it, on the nominal clock.

    Returns:
        The sources by dataset name, which is empty if `data` is None, and notes for the run.
    """
    if isinstance(data, Source):
        raise InputError("data must be a path or a DataFrame, not an opened source: reproduce reads it on both clocks")
    if data is not None and log_options.clock != "real":
        raise InputError(f"reproduce reads the log on both clocks; omit --clock {log_options.clock}")
    source = open_source(None, data, log_options)  # without `data`, this rejects any log option that is set
    if data is None:
        return {}, []
    if not source.has_train_scenes:
        raise InputError(
            f"{source.name} has no train scenes outside the evaluated ones; reproduce needs some to train on; "
            "add scenes to the train split, or evaluate fewer with --split or --scenes"
        )
    try:
        nominal_source = open_source(None, data, replace(log_options, clock="nominal"))
    except InputError as error:
        return {REAL_LOGS: source}, [f"the nominal clock is skipped: {error}"]
    return {REAL_LOGS: source, REAL_LOGS_NOMINAL_CLOCK: nominal_source}, []


def _build_closed_loop_tables(episodes: pd.DataFrame, dataset: str) -> Tables:
    """Summarize the closed-loop `episodes` of `dataset`.

    The table `sweep` is at the paper's headway. `headways` and `equal_speed` cover all headways.
    """
    paper_episodes = episodes[episodes["headway"] == PAPER_HEADWAYS_S[dataset]]
    tables = {"sweep": summarize_episodes(paper_episodes, dict.fromkeys(paper_episodes["arm"], "k=0"))}
    if dataset not in PRIMARY_OUTCOMES:  # it has no headway sweep
        return tables
    swept_episodes = episodes[episodes["arm"].isin(["k=0", PRIMARY_OUTCOMES[dataset].arm])]
    if len(swept_episodes):
        headway_labels = swept_episodes["arm"] + swept_episodes["headway"].map(" at {:g} s".format)
        summary = summarize_episodes(swept_episodes.assign(arm=headway_labels), {})
        tables["headways"] = summary[summary["model_seed"].isna()]
        arm_by_label = dict(zip(headway_labels, swept_episodes["arm"], strict=True))
        tables["equal_speed"] = interpolate_at_equal_speed(summary, arm_by_label)
    return tables


def _build_experiment_tables(results: ResultTables) -> Tables:
    """Build the summaries that each experiment's own command would give for the dataset of `results`."""
    tables: Tables = {}
    if "episodes" in results.tables:
        tables |= _build_closed_loop_tables(results.tables["episodes"], results.dataset)
    if "policies" in results.tables:
        policy_tables = build_policy_tables(results.tables["policies"])
        tables |= {"policy": policy_tables["summary"], "policy_curves": policy_tables["curves"]}
    if "windows" in results.tables:
        decision_tables = build_decision_tables(results.tables["windows"])
        tables |= {"decide": decision_tables["summary"], "decide_curves": decision_tables["curves"]}
    if "states" in results.tables:
        tables["judged"] = summarize_classifications(results.tables["states"])
    return tables


def _aggregate_reproduction_results(datasets: Sequence[str], job_tables: Tables) -> Tables:
    results_by_dataset = {dataset: ResultTables(job_tables, dataset) for dataset in datasets}
    experiment_tables: dict[str, list[pd.DataFrame]] = defaultdict(list)
    for dataset, results in results_by_dataset.items():
        for name, table in _build_experiment_tables(results).items():
            experiment_tables[name].append(table.assign(world=dataset)[["world", *table.columns]])
    return (
        build_claim_tables(results_by_dataset)
        | build_ablation_tables(results_by_dataset)
        | {name: pd.concat(tables, ignore_index=True) for name, tables in experiment_tables.items()}
        | {"skipped": job_tables["skipped"].drop_duplicates(ignore_index=True)}
    )


def _select_network(config: ReproductionConfig, registry: DatasetRegistry, seeds: Sequence[int]) -> str:
    """Return the network that `config` requests, or `mlp` if no transformer ships for `registry` and `seeds`."""
    if config.network not in NETWORK_CHOICES:
        raise create_unknown_name_error("network", config.network, NETWORK_CHOICES)
    return config.network if registry.has_shipped_transformers(seeds) else "mlp"


def build_reproduction_study(config: ReproductionConfig) -> Study:
    """Open the log that `config` names, if any, and return the study that tests the paper's claims."""
    seeds = to_seed_list(config.model_seeds, "--model-seeds")
    sizes = {"episodes": config.episodes, "train_episodes": config.train_episodes, "steps": config.steps}
    for name, size in sizes.items():
        max_size = MAX_TRAINING_STEPS if name == "steps" else MAX_REPRODUCTION_EPISODES
        if size is not None and not 2 <= size <= max_size:
            raise InputError(f"--{name.replace('_', '-')} must be between 2 and {max_size:,}, not {size}")
    log_sources, notes = _open_log_sources(config.data, config.options or LogOptions())
    if seeds != list(DEFAULT_MODEL_SEEDS) or any(sizes.values()):
        notes.append(NONSTANDARD_RUN_NOTE)
    registry = DatasetRegistry(log_sources, config.episodes, config.train_episodes, config.steps, config.device)
    if (network := _select_network(config, registry, seeds)) != config.network:
        notes.append(NO_TRANSFORMER_NOTE)
    jobs = create_reproduction_jobs(log_sources, seeds, network)
    datasets = list(dict.fromkeys(job.dataset for job in jobs))
    scenarios = {name: open_source(name) for name in (PAPER_SCENARIO, QUICK_DRIVER_SCENARIO)}
    settings = sizes | {
        "model_seeds": seeds,
        "network": network,
        "scenarios": {name: scenario.identity for name, scenario in scenarios.items()},
        "method": TRAINING_METHOD_VERSION,
        "statistics": STATISTICS_VERSION,
        "trials": compute_hash(jobs),
        "rules": compute_hash(describe_criteria()),
    }
    return Study(
        info=create_run_info("reproduce", settings, log_sources.get(REAL_LOGS, scenarios[PAPER_SCENARIO]), notes),
        run_job=partial(run_reproduction_job, registry),
        jobs={f"{index:03d}-{job.kind}": job for index, job in enumerate(jobs)},
        aggregate_results=partial(_aggregate_reproduction_results, datasets),
        estimate_cost=partial(estimate_reproduction_cost, registry, jobs),
    )
