"""Scoring of a readout file in the format of the paper's authors."""

from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from leaksim.errors import InputError, create_unknown_name_error
from leaksim.leakage.beta import MIN_EGO_SHIFT_M, compute_scene_betas
from leaksim.leakage.tables import EXCLUSION_COLUMNS, build_leak_tables
from leaksim.models.spec import NO_REPAIR
from leaksim.runs.protocol import create_run_info
from leaksim.runs.run_directory import Run
from leaksim.scenes.csv_reader import read_csv_table
from leaksim.sim.agent_roles import ROLE_NAMES
from leaksim.stats.resampling import STATISTICS_VERSION
from leaksim.storage import compute_hash

_PLAN_NAMES = ("logged", "counterfactual")
_AGENT_KEY = ["scene", "vehicle"]
_STATION_COLUMNS = ("ego_s", "vehicle_s", "ego_s_commanded")


def _read_plan_pairs(path: Path) -> pd.DataFrame:
    """Read `path` into one row per agent: its values under the logged plan and, suffixed `_cf`, the counterfactual."""
    readouts = read_csv_table(path, (*_AGENT_KEY, "relation", "plan"), _STATION_COLUMNS, ("ego_s_commanded",))
    for column, valid_names in (("relation", ROLE_NAMES), ("plan", _PLAN_NAMES)):
        readouts[column] = readouts[column].str.lower()
        for row in readouts[~readouts[column].isin(valid_names)].itertuples():
            raise InputError(
                f"{path}, line {row.line}: {create_unknown_name_error(column, getattr(row, column), valid_names)}"
            )
    readouts = readouts.drop_duplicates([column for column in readouts if column != "line"])
    for row in readouts[readouts.duplicated([*_AGENT_KEY, "plan"])].itertuples():
        raise InputError(f"{path}, line {row.line}: a second {row.plan} row for {row.vehicle} in scene {row.scene}")
    for row in readouts[~readouts.duplicated(_AGENT_KEY, keep=False)].itertuples():
        missing_plan = "counterfactual" if row.plan == "logged" else "logged"
        raise InputError(
            f"{path}, line {row.line}: {row.vehicle} in scene {row.scene} has a {row.plan} row "
            f"but no {missing_plan} one"
        )
    logged, counterfactual = (readouts[readouts["plan"] == plan] for plan in _PLAN_NAMES)
    pairs = logged.merge(counterfactual, on=_AGENT_KEY, suffixes=("", "_cf")).sort_values(_AGENT_KEY, ignore_index=True)
    for row in pairs[pairs["relation"] != pairs["relation_cf"]].itertuples():
        raise InputError(
            f"{path}, line {row.line_cf}: the relation is {row.relation_cf}, but {row.relation} on line {row.line}"
        )
    return pairs


def score_readouts(path: str | PathLike[str], min_shift: float = MIN_EGO_SHIFT_M) -> Run:
    """Return the leak table and verdict for a readout file.

    Args:
        path: a CSV file with the columns `scene, vehicle, relation, plan, ego_s, vehicle_s`, in m along the lane.
            With `ego_s_commanded`, the execution is the median fraction of the commanded shift that was executed.
        min_shift: the minimum distance in m between the ego's positions under the two plans of a reading.
    """
    if not min_shift > 0:
        raise InputError(f"min_shift must be above 0 m, not {min_shift}")
    path = Path(path)
    pairs = _read_plan_pairs(path)
    ego_shift, vehicle_shift, commanded_shift = (pairs[f"{name}_cf"] - pairs[name] for name in _STATION_COLUMNS)
    is_usable, is_commanded = ego_shift.abs() >= min_shift, commanded_shift.abs() >= min_shift
    if not (is_usable | is_commanded).any():
        location = f"{path}, line {pairs['line'].min()}" if len(pairs) else path
        raise InputError(f"{location}: no usable pair; the ego must differ by {min_shift:g} m between the two plans")
    labels = {"model": path.stem, "repair": NO_REPAIR}
    readings = pairs[["scene", "relation"]].assign(
        protocol="crash",
        plans=np.where(ego_shift > 0, "faster", "slower"),
        horizon=np.nan,
        ego_shift=ego_shift,
        vehicle_shift=vehicle_shift,
        true_shift=np.where(pairs["relation"].isin(("lead", "parked")), 0.0, np.nan),
        **labels,
    )[is_usable]
    execution = (ego_shift / commanded_shift)[is_commanded].groupby(pairs["scene"]).median().median()
    reason = f"the egos differ by under {min_shift:g} m"
    dropped_scene_count = pairs["scene"].nunique() - readings["scene"].nunique()
    exclusions = pd.DataFrame(
        [("crash", "readings", reason, (~is_usable).sum()), ("crash", "scenes", reason, dropped_scene_count)],
        columns=EXCLUSION_COLUMNS,
    )
    statistics = pd.DataFrame([labels | {"execution": float(execution)}])
    tables = build_leak_tables(compute_scene_betas(readings).assign(**labels), statistics, readings, exclusions)
    content_hash = compute_hash(pairs.drop(columns=["line", "line_cf"]).to_csv(index=False))
    settings = {"readouts": {"name": path.stem, "identity": content_hash}, "min_shift": min_shift}
    settings["statistics"] = STATISTICS_VERSION
    return Run(create_run_info("score", settings) | {"status": "finished"}, tables)
