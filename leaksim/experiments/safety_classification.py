"""Safety classification: how often a model predicts each candidate acceleration safe, against the ground truth."""

from functools import partial

import numpy as np
import pandas as pd

from leaksim.errors import create_unknown_name_error
from leaksim.experiments.comparison import ModelComparison, build_comparison_study, predict_relevant_agents
from leaksim.experiments.config import STATE_DRIVERS, SafetyClassificationConfig
from leaksim.models import WorldModel
from leaksim.planning import ACCELERATIONS, LatticeSampler, check_plan_safety, ranking
from leaksim.rollout import RolloutConfig
from leaksim.runs.executor import Study
from leaksim.runs.run_directory import Tables
from leaksim.runs.selection import select_scenes
from leaksim.sim import Simulator
from leaksim.stats.estimates import estimate_fraction, group_by_model, to_ci_columns, to_summary_table

_CLASSIFICATION_COLUMNS = ("judged_safe", "truly_safe", "false_alarms", "missed")
"""A false alarm is a safe plan that is predicted unsafe, and a miss is an unsafe plan that is predicted safe."""


def _count_classifications(
    driver: str, simulator: Simulator, rollout_config: RolloutConfig, model: WorldModel
) -> pd.DataFrame:
    """Count the states and each of `_CLASSIFICATION_COLUMNS` for `model`, by scene and acceleration.

    `driver` controls the ego in `simulator`, under `rollout_config`. An agent is scored only until its track ends.
    """
    scene_names = simulator.scenes.names
    columns = ["states", *_CLASSIFICATION_COLUMNS]
    counts = np.zeros((len(scene_names), len(ACCELERATIONS), len(columns)), dtype=int)
    while len(episode_indices := simulator.get_active_episode_indices()):
        history = simulator.history()
        task = rollout_config.create_task(simulator, episode_indices)
        plans = LatticeSampler()(history, task)
        prediction = predict_relevant_agents(simulator, model, history, plans, task)
        ground_truth = simulator.true_futures(plans)
        is_predicted_safe = check_plan_safety(history, plans, prediction, task, ground_truth.valid).front_safe
        is_ground_truth_safe = check_plan_safety(
            history, plans, ground_truth.positions, task, ground_truth.valid
        ).front_safe
        is_false_alarm = is_ground_truth_safe & ~is_predicted_safe
        is_missed_detection = is_predicted_safe & ~is_ground_truth_safe
        counts[episode_indices] += np.stack(
            [
                np.ones_like(is_predicted_safe),
                is_predicted_safe,
                is_ground_truth_safe,
                is_false_alarm,
                is_missed_detection,
            ],
            axis=-1,
        )
        if driver == "logged":
            simulator.step()
        else:  # the planner's check has no validity mask, because it cannot know which tracks will end
            plan_order = ranking(history, plans, check_plan_safety(history, plans, prediction, task), task)
            simulator.step(plans.select(plan_order[:, 0]))
    index = pd.MultiIndex.from_product([scene_names, ACCELERATIONS], names=["scene", "acceleration"])
    return pd.DataFrame(counts.reshape(len(index), -1), index, columns).reset_index()


def summarize_classifications(state_counts: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each model and acceleration in `state_counts`, with each count as a fraction of the states."""
    summary_rows = []
    for model_key, model_states in group_by_model(state_counts):
        for acceleration, acceleration_counts in model_states.groupby("acceleration"):
            summary_row = model_key | {"acceleration": acceleration, "states": acceleration_counts["states"].sum()}
            for column in _CLASSIFICATION_COLUMNS:
                summary_row |= to_ci_columns(column, estimate_fraction(acceleration_counts, column, "states"))
            summary_rows.append(summary_row)
    return to_summary_table(summary_rows)


def _aggregate_classification_results(state_counts_by_split: Tables) -> Tables:
    state_counts = state_counts_by_split["val"]
    return {"summary": summarize_classifications(state_counts), "states": state_counts}


def build_classification_study(config: SafetyClassificationConfig) -> Study:
    """Load the scenes and models that `config` names, and return their safety classification study."""
    if config.driver not in STATE_DRIVERS:
        raise create_unknown_name_error("driver", config.driver, STATE_DRIVERS)
    selection = select_scenes(config.open_source(), config, config.headway)
    comparison = ModelComparison(
        name="judged",
        measure=partial(_count_classifications, config.driver),
        aggregate_results=_aggregate_classification_results,
        selections={"val": selection},
        settings={"headway": selection.rollout_config.headway},
        plans_per_query=len(ACCELERATIONS),
    )
    return build_comparison_study(config, comparison)
