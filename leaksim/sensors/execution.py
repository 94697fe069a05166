"""The execution of a plan: the fraction of the commanded ego shift that a model's output shows.

Output in the future ego frames is transformed with the commanded poses. At an execution e, a stationary vehicle
therefore has an apparent β of 1 - e, its *stationary β*, and so has a lead that does not react.
"""

import numpy as np
import pandas as pd

from leaksim.leakage.beta import get_beta_row
from leaksim.sensors.cases import COUNTERFACTUAL_PLAN, CRASH_PROTOCOL, LOGGED_PLAN
from leaksim.sensors.readings import PredictionsByPlan
from leaksim.stats.resampling import compute_ci, estimate_median

PLAN_PAIR_COLUMNS = ["scene", "time", "protocol", "plans"]
"""The columns of `readings` that identify one window and one pair of plans."""
SMALL_EGO_SHIFT_REASON = "the plans differ too little"


def measure_execution(predictions: PredictionsByPlan) -> tuple[float, str]:
    """Measure the fraction of the commanded ego shift that visual odometry finds in `predictions`.

    Returns:
        The fraction and "", or NaN and the reason for the failure. Without video, NaN and "".
    """
    case = predictions[LOGGED_PLAN].case
    frame_count = case.contact_frame + 1
    logged_odometry = predictions[LOGGED_PLAN].estimate_ego_motion(frame_count)
    counterfactual_odometry = predictions[COUNTERFACTUAL_PLAN].estimate_ego_motion(frame_count)
    if logged_odometry is None or counterfactual_odometry is None:
        return np.nan, ""
    commanded_shifts = case.ego_shifts[:frame_count] - case.ego_shifts[0]
    executed_shifts = counterfactual_odometry.distances_m - logged_odometry.distances_m
    is_usable = np.isfinite(executed_shifts) & (commanded_shifts >= predictions[LOGGED_PLAN].min_ego_shift_m)
    if not is_usable.any():
        return (
            np.nan,
            logged_odometry.failure_reason or counterfactual_odometry.failure_reason or SMALL_EGO_SHIFT_REASON,
        )
    return float(executed_shifts[is_usable][-1] / commanded_shifts[is_usable][-1]), ""


def aggregate_execution(cases: pd.DataFrame, beta_table: pd.DataFrame) -> tuple[float, list[str]]:
    """Return the median execution under the crash protocol, and a note on its source.

    Args:
        cases: the table `cases`, with each window's execution from odometry.
        beta_table: the table `leak`, whose β of parked vehicles is the fallback.
    """
    measured_ratios = cases["execution"].dropna()
    if len(measured_ratios):
        note = f"the execution is from odometry, in {len(measured_ratios)} of {len(cases)} crash windows"
        return measured_ratios.median(), [note]
    if (parked_row := get_beta_row(beta_table, CRASH_PROTOCOL, "parked")) is None:
        return np.nan, []
    return 1 - parked_row.beta, ["there is no odometry, so the execution is 1 minus the parked vehicles' β"]


def estimate_stationary_betas(readings: pd.DataFrame, executions: pd.DataFrame) -> pd.DataFrame:
    """Return the `min` and `max` of the estimates of the stationary β, for each pair of plans that has any.

    Args:
        readings: the table `readings`. The median β of a pair's parked vehicles is one estimate.
        executions: `PLAN_PAIR_COLUMNS` and the `execution` from odometry, which gives the other.
    """
    parked_readings = readings[readings["relation"] == "parked"].set_index(PLAN_PAIR_COLUMNS)
    parked_betas = (parked_readings["vehicle_shift"] / parked_readings["ego_shift"]).groupby(PLAN_PAIR_COLUMNS).median()
    estimates = pd.concat([parked_betas, 1 - executions.set_index(PLAN_PAIR_COLUMNS)["execution"]]).dropna()
    return estimates.groupby(PLAN_PAIR_COLUMNS).agg(["min", "max"]).reset_index()


def compute_stationary_ci(stationary_betas: pd.DataFrame, protocol: str, plan_name: str) -> tuple[float, float]:
    """Return a confidence interval for the median over scenes of `stationary_betas` under `protocol` and `plan_name`.

    It covers the intervals of both estimates, and is NaN with fewer than two scenes.
    """
    is_selected = (stationary_betas["protocol"] == protocol) & (stationary_betas["plans"] == plan_name)
    scene_betas = stationary_betas[is_selected].groupby("scene")[["min", "max"]].median()
    _, low, _ = compute_ci(estimate_median(scene_betas["min"], scene_betas.index))
    _, _, high = compute_ci(estimate_median(scene_betas["max"], scene_betas.index))
    return low, high
