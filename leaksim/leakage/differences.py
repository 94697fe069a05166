"""Differences between the models of leak tests, paired by scene."""

import pandas as pd

from leaksim.leakage.tables import select_arm_rows
from leaksim.stats.estimates import to_difference_columns
from leaksim.stats.resampling import estimate_median, estimate_rate
from leaksim.units import FloatArray

_ERROR_METRICS = ("error", "min_ade", "min_fde", "miss_rate")


def compare_models(scene_betas: pd.DataFrame, scene_sums: pd.DataFrame) -> pd.DataFrame:
    """Return the table `differences`: each model minus the first, under the same repair.

    Args:
        scene_betas: the run's table of that name, which gives the lead's β under the probe at 1 s.
        scene_sums: the run's table of that name, which gives the forecasting errors.
    """
    lead_betas = scene_betas.query("relation == 'lead' and protocol == 'probe' and horizon == 1")
    arms, rows = scene_sums[["model", "repair"]].drop_duplicates(), []
    reference_name = arms["model"].iloc[0]
    for model_name, repair in arms[arms["model"] != reference_name].itertuples(index=False):
        pair = [{"model": name, "repair": repair} for name in (model_name, reference_name)]
        if select_arm_rows(arms, pair[1]).empty:
            continue
        betas, reference_betas = (select_arm_rows(lead_betas, arm).set_index("scene")["beta"] for arm in pair)
        scenes = betas.dropna().index.intersection(reference_betas.dropna().index).sort_values()
        estimates: dict[str, FloatArray] = {
            "beta": estimate_median(betas[scenes], scenes) - estimate_median(reference_betas[scenes], scenes)
        }
        sums, reference_sums = (select_arm_rows(scene_sums, arm).set_index("scene").sort_index() for arm in pair)
        for metric in (name for name in _ERROR_METRICS if name in sums):  # a 0.1.0 run has only `error`
            estimates[metric] = estimate_rate(sums[metric] - reference_sums[metric], sums["n_error"], None, sums.index)
        rows += [
            pair[0]
            | {"reference": reference_name, "metric": metric}
            | to_difference_columns(estimate, metric == "miss_rate")
            for metric, estimate in estimates.items()
        ]
    return pd.DataFrame(rows, columns=["model", "repair", "reference", "metric", "difference", "low", "high"])
