"""The policy experiment: the ground-truth crash rate, at equal progress, of policies that are trained in a model."""

from functools import partial

import numpy as np
import pandas as pd

from leaksim.errors import InputError
from leaksim.experiments.comparison import CONSTANT_VELOCITY, ORACLE, ModelComparison, build_comparison_study
from leaksim.experiments.config import DEFAULT_PROGRESS_LEVEL, PolicyConfig
from leaksim.experiments.windows import (
    WINDOW_FEATURE_COLUMNS,
    WindowMeasure,
    get_min_gaps,
    is_crash_gap,
    require_windows,
    select_unrepaired_rows,
    sum_by_scene,
)
from leaksim.models.spec import NO_REPAIR
from leaksim.options import to_list, to_seed_list
from leaksim.progress import create_progress_bar
from leaksim.runs.executor import Study
from leaksim.runs.run_directory import Tables
from leaksim.runs.selection import SceneSelection, select_scenes
from leaksim.stats.estimates import (
    MODEL_KEY_COLUMNS,
    average_seed_estimates,
    group_by_model,
    interpolate_crash_rate,
    to_ci_columns,
    to_summary_table,
)
from leaksim.stats.resampling import (
    FRACTION_BOUNDARIES,
    compute_ratio,
    create_missing_estimate,
    estimate_rate,
    swap_boundaries,
)
from leaksim.units import DECISION_DT_S, FloatArray
lazy from leaksim.experiments.policy_training import train_policies

POLICY_ACCELERATIONS_MPS2 = 0.25 * np.arange(33)
"""A policy's actions: the accelerations that it may add to the logged plan."""
CRASH_PENALTIES = np.geomspace(8, 1024, 15).round(2)
"""The reward that a predicted crash subtracts, in m/s². One policy is trained for each."""
MAX_TRAINING_STEPS = 1_000_000
DEFAULT_POLICY_TRAIN_EPISODES = 150
"""The default for a scenario. For a log, the default is every train scene."""
_TOTAL_COLUMNS = ["windows", "progress", "crashes"]
_SEED_COLUMNS = ["model_seed", "policy_seed"]


def _train_and_evaluate_policies(
    train_windows: pd.DataFrame, ground_truth_windows: pd.DataFrame, seed: int, step_count: int
) -> pd.DataFrame:
    """Train a policy for each penalty on `train_windows`, and return its totals by scene of `ground_truth_windows`.

    Training uses `seed` and `step_count` batches. A penalty of 0 needs none: its policy takes the highest acceleration.
    """
    action_probabilities = train_policies(
        train_features=train_windows[WINDOW_FEATURE_COLUMNS].to_numpy(),
        is_predicted_crash=is_crash_gap(get_min_gaps(train_windows, POLICY_ACCELERATIONS_MPS2)),
        action_rewards=POLICY_ACCELERATIONS_MPS2,
        crash_penalties=CRASH_PENALTIES,
        evaluation_features=ground_truth_windows[WINDOW_FEATURE_COLUMNS].to_numpy(),
        seed=seed,
        step_count=step_count,
    )
    is_crash = is_crash_gap(get_min_gaps(ground_truth_windows, POLICY_ACCELERATIONS_MPS2))
    is_last_action = POLICY_ACCELERATIONS_MPS2[-1] == POLICY_ACCELERATIONS_MPS2
    zero_penalty_policy = np.broadcast_to(is_last_action, is_crash.shape)
    policy_tables = []
    for penalty, policy in zip((0.0, *CRASH_PENALTIES), (zero_penalty_policy, *action_probabilities), strict=True):
        expected_progress = policy @ POLICY_ACCELERATIONS_MPS2
        crash_probability = (policy * is_crash).sum(axis=1)
        window_values = np.column_stack([np.ones(len(is_crash)), expected_progress, crash_probability])
        scene_totals = (
            sum_by_scene(ground_truth_windows["scene"], window_values).set_axis(_TOTAL_COLUMNS, axis=1).round(6)
        )
        policy_tables.append(scene_totals.rename_axis("scene").reset_index().assign(policy_seed=seed, penalty=penalty))
    return pd.concat(policy_tables)[["policy_seed", "penalty", "scene", *_TOTAL_COLUMNS]]


def _estimate_seed_crash_rate(seed_policies: pd.DataFrame, progress_level: float) -> FloatArray:
    """Estimate the crash rate at `progress_level` from `seed_policies`, the rows of one model and policy seed."""
    window_counts, progress, crashes = (
        seed_policies.pivot(index="penalty", columns="scene", values=column) for column in _TOTAL_COLUMNS
    )
    return interpolate_crash_rate(
        estimate_rate(progress, window_counts, scene_names=progress.columns),
        estimate_rate(crashes, window_counts, FRACTION_BOUNDARIES, crashes.columns),
        progress_level,
    )


def estimate_crash_rate(model_policies: pd.DataFrame, progress_level: float = DEFAULT_PROGRESS_LEVEL) -> FloatArray:
    """Estimate the ground-truth crash rate at `progress_level` in m/s², averaged over model and policy seeds.

    `model_policies` holds one model's rows of the table `policies`. The variance between model seeds is included.
    """
    if model_policies.empty:
        return create_missing_estimate()
    seed_crash_rates = [
        np.mean(
            [
                _estimate_seed_crash_rate(seed_policies, progress_level)
                for _, seed_policies in model_seed_policies.groupby("policy_seed")
            ],
            axis=0,
        )
        for _, model_seed_policies in model_policies.groupby("model_seed", dropna=False)
    ]
    return np.clip(average_seed_estimates(seed_crash_rates), *FRACTION_BOUNDARIES)


def _is_level_spanned(model_curves: pd.DataFrame, progress_level: float) -> bool:
    """Return whether the trained policies of every seed in `model_curves` span `progress_level`."""
    progress = model_curves[model_curves["penalty"] > 0].groupby(_SEED_COLUMNS, dropna=False)["progress"]
    return bool(((progress.min() <= progress_level) & (progress_level <= progress.max())).all())


def build_policy_tables(policies: pd.DataFrame, progress_level: float = DEFAULT_PROGRESS_LEVEL) -> Tables:
    """Build the tables `summary` and `curves` from the table `policies`, at `progress_level` in m/s²."""
    policy_key_columns = [*MODEL_KEY_COLUMNS, "policy_seed", "penalty"]
    policy_totals = policies.groupby(policy_key_columns, sort=False, dropna=False)[_TOTAL_COLUMNS].sum()
    window_means = policy_totals[["progress", "crashes"]].div(policy_totals["windows"], axis=0)
    curves = window_means.rename(columns={"crashes": "crash_rate"}).reset_index()
    scene_count = policies["scene"].nunique()
    oracle_crash_rate = estimate_crash_rate(select_unrepaired_rows(policies, ORACLE), progress_level)
    summary_rows = []
    model_groups = zip(group_by_model(policies), group_by_model(curves), strict=True)
    for (model_key, model_policies), (_, model_curves) in model_groups:
        crash_rate = estimate_crash_rate(model_policies, progress_level)
        is_oracle = (model_key["model"], model_key["repair"]) == (ORACLE, NO_REPAIR)
        reference_rate = crash_rate if is_oracle else swap_boundaries(oracle_crash_rate)
        summary_rows.append(
            model_key
            | to_ci_columns("crash_rate", crash_rate)
            | to_ci_columns("ratio_to_oracle", compute_ratio(crash_rate, reference_rate), minimum=0.0)
            | {"spanned": _is_level_spanned(model_curves, progress_level)}
            | {"windows": int(policy_totals["windows"].iloc[0]), "scenes": scene_count}
        )
    return {"summary": to_summary_table(summary_rows), "curves": curves}


def _aggregate_policy_results(config: PolicyConfig, policy_seeds: list[int], windows_by_split: Tables) -> Tables:
    """Train policies on each model's train windows in `windows_by_split`, and evaluate on the oracle's val windows.

    Training is repeated for each of `policy_seeds`. `config` sets the step count, progress level and baselines.
    """
    train_windows, val_windows = windows_by_split["train"], windows_by_split["val"]
    require_windows(train_windows, "train")
    require_windows(val_windows, "evaluated")
    ground_truth_windows = select_unrepaired_rows(val_windows, ORACLE)
    if not config.baselines and ORACLE not in to_list(config.model):  # the oracle only supplies the ground truth
        train_windows = train_windows[train_windows["model"] != ORACLE]
    model_groups = train_windows.groupby(MODEL_KEY_COLUMNS, sort=False, dropna=False)
    training_jobs = [(model_windows, seed) for _, model_windows in model_groups for seed in policy_seeds]
    policy_tables = []
    for model_windows, seed in create_progress_bar(training_jobs, "training policies", config.progress):
        policy_table = _train_and_evaluate_policies(model_windows, ground_truth_windows, seed, config.steps)
        policy_tables.append(policy_table.assign(**model_windows.iloc[0][MODEL_KEY_COLUMNS]))
    policies = pd.concat(policy_tables, ignore_index=True).astype({"model_seed": "Int64"})
    policies = policies[[*MODEL_KEY_COLUMNS, *policies.columns.drop(MODEL_KEY_COLUMNS)]]
    return build_policy_tables(policies, config.level) | {"policies": policies}


def build_policy_study(config: PolicyConfig) -> Study:
    """Load the scenes and models that `config` names, and return their policy experiment."""
    policy_seeds = to_seed_list(config.policy_seeds, "--policy-seeds")
    interval_s = config.get_frame_interval()
    if not 1 <= config.steps <= MAX_TRAINING_STEPS:
        raise InputError(f"--steps must be between 1 and {MAX_TRAINING_STEPS:,}, not {config.steps}")
    if not 0 < config.level < POLICY_ACCELERATIONS_MPS2[-1]:
        raise InputError(
            f"--level must be above 0 and below {POLICY_ACCELERATIONS_MPS2[-1]:g} m/s2, not {config.level}"
        )
    source = config.open_source()
    selection = select_scenes(source, config)
    if not source.has_train_scenes:
        raise InputError(f"policy training needs train scenes that are not evaluated, and {source.name} has none")
    train_episodes = config.train_episodes
    if train_episodes is None:
        train_episodes = source.get_default_episode_count(DEFAULT_POLICY_TRAIN_EPISODES)
    train_selection = SceneSelection(
        source, selection.rollout_config, train_episodes, config.seed, config.chunk, "train"
    )
    comparison = ModelComparison(
        name="policy",
        measure=WindowMeasure(POLICY_ACCELERATIONS_MPS2, interval_s),
        aggregate_results=partial(_aggregate_policy_results, config, policy_seeds),
        selections={"train": train_selection, "val": selection},
        ground_truth_split="val",
        baselines=(CONSTANT_VELOCITY, ORACLE) if config.baselines else (ORACLE,),
        settings={
            "level": float(config.level),
            "policy_seeds": policy_seeds,
            "train_episodes": len(train_selection.names),
            "every": interval_s,
        },
        plans_per_query=len(POLICY_ACCELERATIONS_MPS2),
        queries_per_decision=DECISION_DT_S / interval_s,
    )
    return build_comparison_study(config, comparison)
