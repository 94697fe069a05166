"""A sweep's table `trajectories`. At about 5 kB per episode, it stays in the chunk files until it is requested."""

import math

import numpy as np
import pandas as pd

from leaksim.errors import InputError
from leaksim.rollout import Trace
from leaksim.runs.arms import add_arm_labels, format_chunk_key
from leaksim.runs.multi_scenario import split_by_scenario
from leaksim.runs.run_directory import Run
from leaksim.units import DECISION_DT_S, RecordArray

_TRAJECTORY_DTYPE = np.dtype(
    [
        ("episode_index", "i4"),
        ("time", "f4"),
        *((name, "f8") for name in ("x", "y")),  # float32 cannot resolve map-sized coordinates
        *((name, "f4") for name in ("heading", "speed", "acceleration", "station", "offset")),
    ]
)


def pack_trajectories(trace: Trace, first_decision_time_s: float) -> RecordArray:
    """Return a record for each decision in `trace`, whose episodes start at `first_decision_time_s`."""
    episode_indices, decision_indices = np.nonzero(trace.is_active)
    ego_states, records = trace.ego_before[trace.is_active], np.empty(len(episode_indices), _TRAJECTORY_DTYPE)
    for name in ego_states.dtype.names or ():
        records[name] = ego_states[name]
    records["episode_index"] = episode_indices
    records["time"] = first_decision_time_s + DECISION_DT_S * decision_indices
    records["acceleration"] = trace.acceleration[trace.is_active]
    return records


def _load_scenario_trajectories(run: Run) -> pd.DataFrame:
    protocol, parts = run.info["protocol"], []
    scene_names = run.episodes["scene"].iloc[: protocol["episodes"]]
    for arm_index in range(len(protocol["arms"])):
        for chunk_index in range(math.ceil(protocol["episodes"] / protocol["chunk"])):
            part = pd.DataFrame(run.read_chunk_array(format_chunk_key(arm_index, chunk_index), "trajectories"))
            part.insert(0, "scene", scene_names.array[chunk_index * protocol["chunk"] + part.pop("episode_index")])
            parts.append(part.assign(arm_index=arm_index))
    arm_labels = run.episodes.loc[:, :"scene"].iloc[:: protocol["episodes"], :-1]
    return add_arm_labels(pd.concat(parts), arm_labels.to_dict("records"))


def load_trajectories(run: Run) -> pd.DataFrame:
    """Return the ego's state at each decision of the sweep `run`."""
    if run.is_dry_run:
        raise InputError("a dry run has no trajectories; run the sweep without dry_run")
    if "events" not in run.tables:
        raise InputError(
            f"{run.directory} was written by leaksim 0.1.0, which stored no trajectories; "
            "run the sweep again with a new --out"
        )
    tables = {scenario: _load_scenario_trajectories(part) for scenario, part in split_by_scenario(run).items()}
    if len(tables) == 1:
        return tables[""]
    return pd.concat(tables, names=["scenario"]).reset_index("scenario").reset_index(drop=True)
