"""Windows: frames of logged driving in which the ego could accelerate, and a model's predicted gaps if it does."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from leaksim.errors import InputError
from leaksim.experiments.comparison import predict_relevant_agents
from leaksim.leakage.plan_families import CRASH_DEPTH_M
from leaksim.models import WorldModel
from leaksim.models.spec import NO_REPAIR
from leaksim.planning import Task
from leaksim.planning.safety import compute_min_gaps
from leaksim.plans import add_acceleration
from leaksim.rollout import RolloutConfig
from leaksim.sim import GroundTruthRollout, History, Simulator
from leaksim.sim.agent_roles import classify_agent_roles, find_nearest_lead
from leaksim.units import BoolArray, FloatArray

MIN_WINDOW_SPEED_MPS = 3.0
MAX_WINDOW_HEADING_CHANGE_RAD = np.radians(15)
MAX_WINDOW_LATERAL_DISPLACEMENT_M = 2.0
WINDOW_FEATURE_COLUMNS = ["speed", "lead", "lead_distance", "lead_speed"]
"""The current state in a window. `lead` is 1 if there is a lead vehicle; otherwise the last three columns are 0."""
_CRASH_GAP_TOLERANCE_M = 1e-6
"""Prevents rounding error from deciding whether a gap of exactly -`CRASH_DEPTH_M` is a crash."""


def get_gap_columns(added_accelerations_mps2: FloatArray) -> list[str]:
    """Return the name of the minimum-gap column for each of `added_accelerations_mps2` [A], in m/s²."""
    return [f"gap_{acceleration:g}" for acceleration in added_accelerations_mps2]


def get_min_gaps(windows: pd.DataFrame, added_accelerations_mps2: FloatArray) -> FloatArray:
    """Return the minimum gaps [W, A] in m that the table `windows` holds for `added_accelerations_mps2` [A]."""
    return windows[get_gap_columns(added_accelerations_mps2)].to_numpy()


def is_crash_gap(min_gaps_m: FloatArray) -> BoolArray:
    """Return whether each of `min_gaps_m`, in m, is an overlap of at least `CRASH_DEPTH_M`."""
    return min_gaps_m <= -CRASH_DEPTH_M + _CRASH_GAP_TOLERANCE_M


def select_unrepaired_rows(table: pd.DataFrame, model_name: str) -> pd.DataFrame:
    """Return the rows of `table` for the model `model_name` with no repair."""
    return table[(table["model"] == model_name) & (table["repair"] == NO_REPAIR)]


def sum_by_scene(scene_names: pd.Series, window_values: FloatArray) -> pd.DataFrame:
    """Sum `window_values` [W, K] by `scene_names` [W]. The rows are sorted by scene name."""
    return pd.DataFrame(window_values).groupby(scene_names.to_numpy()).sum()


def require_windows(windows: pd.DataFrame, split_label: str, requires_lead: bool = False) -> None:
    """Raise `InputError` if `windows` is empty. The message states `split_label`, and `requires_lead` if it is set."""
    if windows.empty:
        lead_condition = " behind a lead vehicle" if requires_lead else ""
        raise InputError(
            f"the {split_label} scenes have no frame in which the ego drives nearly straight at "
            f"{MIN_WINDOW_SPEED_MPS:g} m/s or more{lead_condition}, with a collision-free logged plan"
        )


def _compute_window_features(history: History, logged_rollout: GroundTruthRollout) -> dict[str, FloatArray]:
    """Compute the values [B] of each of `WINDOW_FEATURE_COLUMNS` from `history`; `logged_rollout` selects the lead."""
    episode_indices = np.arange(len(history))
    lead_indices = find_nearest_lead(history, classify_agent_roles(history, logged_rollout))
    has_lead = (lead_indices >= 0).astype(float)
    lead_distance_m = has_lead * history.agents[episode_indices, lead_indices, -1, 0]
    lead_speed_mps = has_lead * history.velocity()[episode_indices, lead_indices, 0]
    return dict(zip(WINDOW_FEATURE_COLUMNS, (history.speed, has_lead, lead_distance_m, lead_speed_mps), strict=True))


def _compute_window_mask(history: History, logged_rollout: GroundTruthRollout, task: Task) -> BoolArray:
    """Return whether each frame [B] of `history` is a window.

    The ego must have the minimum speed. Its plan in `logged_rollout` must be nearly straight, uninterpolated, and
    collision-free under `task`.
    """
    _, lateral_displacement_m, heading_change_rad = np.abs(logged_rollout.plans.poses(history)[:, 0]).max(axis=1).T
    front_gaps_m, _ = compute_min_gaps(
        history, logged_rollout.plans, logged_rollout.positions, task, logged_rollout.valid
    )
    return (
        (history.speed >= MIN_WINDOW_SPEED_MPS)
        & (lateral_displacement_m <= MAX_WINDOW_LATERAL_DISPLACEMENT_M)
        & (heading_change_rad <= MAX_WINDOW_HEADING_CHANGE_RAD)
        & (front_gaps_m[:, 0] > 0)
        & ~logged_rollout.is_ego_interpolated
    )


@dataclass(frozen=True)
class WindowMeasure:
    """A `MeasureFunction` with one row per window: its features, and the model's minimum gap under each faster plan.

    Windows depend only on the log, so every model has the same rows. An agent is scored only until its track ends,
    because its position is unknown after that.

    Attributes:
        added_accelerations: [A] the accelerations in m/s² that are added to the logged plan.
        frame_interval_s: the time between the frames that are considered.
        requires_lead: whether a window must have a lead vehicle.
    """

    added_accelerations: FloatArray
    frame_interval_s: float
    requires_lead: bool = False

    def __call__(self, simulator: Simulator, rollout_config: RolloutConfig, model: WorldModel) -> pd.DataFrame:
        scene_names, frame_values = [], []
        for history, logged_rollout in simulator.iterate_logged_frames(self.frame_interval_s):
            episode_indices = simulator.get_active_episode_indices()
            features = _compute_window_features(history, logged_rollout)
            is_window = _compute_window_mask(
                history, logged_rollout, rollout_config.create_task(simulator, episode_indices)
            )
            if self.requires_lead:
                is_window &= features["lead"] > 0
            window_indices = np.flatnonzero(is_window)
            min_gaps_m: FloatArray = np.empty((0, len(self.added_accelerations)))
            if len(window_indices):
                window_history = history.take(window_indices)
                plans = add_acceleration(logged_rollout.plans.take(window_indices), self.added_accelerations)
                task = rollout_config.create_task(simulator, episode_indices[window_indices])
                prediction = predict_relevant_agents(simulator, model, window_history, plans, task)
                min_gaps_m, _ = compute_min_gaps(
                    window_history, plans, prediction, task, logged_rollout.valid[window_indices]
                )
            window_features = [feature[window_indices] for feature in features.values()]
            scene_names.append(history.scenes[window_indices])
            frame_values.append(np.column_stack([history.time[window_indices], *window_features, min_gaps_m]))
        windows = pd.DataFrame(
            np.concatenate(frame_values).round(6) + 0.0,  # adding 0.0 converts -0.0 to 0.0
            columns=["time", *WINDOW_FEATURE_COLUMNS, *get_gap_columns(self.added_accelerations)],
        )
        windows.insert(0, "scene", np.concatenate(scene_names))
        return windows
