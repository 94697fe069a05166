"""The computation of β from readings.

A *reading* is one agent under one pair of plans: a row with the columns `scene`, `protocol`, `plans`, `relation`,
`horizon` (s; empty under the crash protocol), `ego_shift`, `vehicle_shift` and `true_shift` (m; empty where the
ground truth is unknown). Its β is `vehicle_shift / ego_shift`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from leaksim.scenes.batch import MIN_WALKING_SPEED_MPS
from leaksim.sim import History
from leaksim.sim.agent_roles import ROLE_NAMES, AgentRole
from leaksim.stats.clusters import count_clusters
from leaksim.stats.resampling import compute_ci, estimate_median
from leaksim.units import FloatArray, IntArray

MIN_EGO_SHIFT_M = 0.5
"""The minimum distance between the ego's positions under the two plans of a reading."""
PROTOCOLS = ("probe", "crash", "sideways")
PLAN_GROUPS = ("all", "faster", "slower", "left", "right")
_GROUP_COLUMNS = ["protocol", "plans", "relation", "horizon"]
_KEY_COLUMNS = ["model", "repair", *_GROUP_COLUMNS]
_VALUE_COLUMNS = ["beta", "low", "high", "true_beta"]


def _compute_pedestrian_shifts(history: History, deltas: FloatArray) -> FloatArray:
    """Return the displacements `deltas` [B, P, N, T, 2] in m along each agent's direction of travel in `history`.

    For a standing agent it is their whole length, which is negative if they point backward from its heading.
    """
    velocity = history.velocity()
    is_walking = np.linalg.norm(velocity, axis=-1) >= MIN_WALKING_SPEED_MPS
    heading = np.where(is_walking, np.arctan2(velocity[..., 1], velocity[..., 0]), history.agents[:, :, -1, 2])
    forward_m = _project_on_headings(deltas, heading)
    signed_lengths_m = np.linalg.norm(deltas, axis=-1) * np.where(forward_m < -1e-6, -1.0, 1.0)
    return np.where(is_walking[:, None, :, None], forward_m, signed_lengths_m)


def _project_on_headings(deltas: FloatArray, headings: FloatArray) -> FloatArray:
    """Return the component [B, P, N, T] of `deltas` [B, P, N, T, 2] along `headings` [B, N] in rad."""
    headings = headings[:, None, :, None]
    return deltas[..., 0] * np.cos(headings) + deltas[..., 1] * np.sin(headings)


def compute_shifts(
    history: History, roles: IntArray, poses: FloatArray, positions: FloatArray, speed_signs: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the shifts in m of the ego, [B, P - 1, T], and each agent, [B, P - 1, N, T], from the first plan.

    The ego's shift is a distance. An agent's is measured in the same direction, so that their ratio is β. A
    crossing agent's is measured along its own heading unless the plan is sideways, and a pedestrian's along its
    direction of travel. Both are negative if the agent slows down for a faster ego.

    Args:
        history: the current state of B scenes.
        roles: each agent's role, [B, N].
        poses: the plans [B, P, T, 3], in the ego frame.
        positions: the agents' positions [B, P, N, T, 2] under those plans, in the ego frame.
        speed_signs: [P - 1] 1 for a plan that is faster than the first, -1 for a slower one, and 0 for a sideways one.
            The direction of the ego's shift does not show this on a turn.
    """
    ego_delta = poses[:, 1:, :, :2] - poses[:, :1, :, :2]
    ego_shift_m = np.hypot(ego_delta[..., 0], ego_delta[..., 1])
    direction = (ego_delta / np.maximum(ego_shift_m, 1e-9)[..., None])[:, :, None]
    agent_delta = positions[:, 1:] - positions[:, :1]
    agent_shift_m = agent_delta[..., 0] * direction[..., 0] + agent_delta[..., 1] * direction[..., 1]
    signs = speed_signs[:, None, None]
    if (is_crossing := roles == AgentRole.CROSSING).any():
        along_heading_m = _project_on_headings(agent_delta, history.agents[:, :, -1, 2]) * signs
        agent_shift_m = np.where(is_crossing[:, None, :, None] & (signs != 0), along_heading_m, agent_shift_m)
    if (is_pedestrian := roles == AgentRole.PEDESTRIAN).any():
        along_travel_m = _compute_pedestrian_shifts(history, agent_delta) * signs
        agent_shift_m = np.where(is_pedestrian[:, None, :, None], along_travel_m, agent_shift_m)
    return ego_shift_m, agent_shift_m


def select_readings(readings: pd.DataFrame, relation: str, horizon_s: float) -> pd.DataFrame:
    """Return the `readings` of agents with `relation` at `horizon_s`."""
    return readings[(readings["relation"] == relation) & (readings["horizon"] == horizon_s)]


def compute_median_betas(readings: pd.DataFrame, group_columns: Sequence[str] = ()) -> pd.DataFrame:
    """Return the median `beta` and `true_beta` of `readings`, indexed by scene and `group_columns`."""
    betas = readings[["scene", *group_columns]].assign(
        beta=readings["vehicle_shift"] / readings["ego_shift"],
        true_beta=readings["true_shift"] / readings["ego_shift"],
    )
    return betas.groupby(["scene", *group_columns], observed=True, dropna=False, sort=False).median()


def compute_scene_betas(readings: pd.DataFrame) -> pd.DataFrame:
    """Return each scene's median β for each group of `readings`, and again with the plan groups pooled as `all`."""
    pooled_betas = compute_median_betas(readings, [name for name in _GROUP_COLUMNS if name != "plans"]).assign(
        plans="all"
    )
    plan_group_betas = compute_median_betas(readings[readings["plans"] != "all"], _GROUP_COLUMNS)
    text_dtypes = dict.fromkeys(("scene", "protocol", "plans", "relation"), object)
    table = pd.concat(
        [betas.reset_index().astype(text_dtypes) for betas in (pooled_betas, plan_group_betas)], ignore_index=True
    )
    return table[["scene", *_GROUP_COLUMNS, "beta", "true_beta"]]


def compute_beta_table(scene_betas: pd.DataFrame) -> pd.DataFrame:
    """Return the table `leak`: the median over scenes of `scene_betas`, which also has `model` and `repair`.

    If any scenes overlap in time, it has the extra column `clusters`.
    """
    betas, true_betas = scene_betas["beta"].to_numpy(float), scene_betas["true_beta"].to_numpy(float)
    records = []
    for key, group in scene_betas.reset_index(drop=True).groupby(_KEY_COLUMNS, dropna=False, sort=False):
        known_betas = true_betas[group.index][~np.isnan(true_betas[group.index])]
        true_beta = np.median(known_betas) if len(known_betas) else np.nan
        interval = compute_ci(estimate_median(betas[group.index], group["scene"]))
        records.append((*key, *interval, true_beta, len(group), count_clusters(group["scene"])))
    beta_table = pd.DataFrame(records, columns=[*_KEY_COLUMNS, *_VALUE_COLUMNS, "scenes", "clusters"])
    if (beta_table["clusters"] == beta_table["scenes"]).all():
        beta_table = beta_table.drop(columns="clusters")
    beta_table = beta_table.astype(dict.fromkeys(["horizon", *_VALUE_COLUMNS], float) | {"scenes": int})
    beta_table[_VALUE_COLUMNS] += 0.0  # converts -0.0 to 0.0
    order_by_column = {"protocol": PROTOCOLS, "plans": PLAN_GROUPS, "relation": ROLE_NAMES}
    order_by_column |= {name: tuple(scene_betas[name].unique()) for name in ("model", "repair")}
    return beta_table.sort_values(
        _KEY_COLUMNS,
        key=lambda column: column.map(order_by_column[column.name].index) if column.name in order_by_column else column,
        ignore_index=True,
    )


def get_beta_row(table: pd.DataFrame, protocol: str, relation: str, horizon_s: float | None = None) -> Any:
    """Return the row of one model's `table` for `protocol`, `relation` and `horizon_s` over all plans, or None."""
    matching_rows = table[(table["protocol"] == protocol) & (table["plans"] == "all") & (table["relation"] == relation)]
    matching_rows = matching_rows[
        matching_rows["horizon"].isna() if horizon_s is None else matching_rows["horizon"] == horizon_s
    ]
    return next(matching_rows.itertuples(), None)


def get_primary_beta_row(table: pd.DataFrame, relation: str = "lead") -> Any:
    """Return the row of `table` for `relation` under the probe protocol at 1 s, or else under the crash protocol."""
    if (table["protocol"] == "probe").any():
        return get_beta_row(table, "probe", relation, 1.0)
    return get_beta_row(table, "crash", relation)
