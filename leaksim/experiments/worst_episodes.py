"""The order of a sweep's episodes and events from the worst to the best, and their descriptions."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from leaksim.experiments.sweep_arms import list_stored_arms
from leaksim.models.spec import NO_REPAIR, ModelSpec
from leaksim.rollout.events import EVENT_NAMES
from leaksim.runs.multi_scenario import split_by_scenario
from leaksim.runs.run_directory import Run
from leaksim.units import IntArray

WORST_EPISODE_COUNT = 10
"""The number of episodes that a report lists. The run stores the prediction behind the worst event of each."""
_SEVERITY_COLUMNS = ["crash_at_fault", "crash_other", "near_miss_steps", "hard_brakes"]
_EVENT_LABELS = dict(zip(EVENT_NAMES, ("At-fault crash", "Not-at-fault crash", "Near-miss", "Hard brake"), strict=True))


def sort_by_severity(episodes: pd.DataFrame) -> pd.DataFrame:
    """Sort the table `episodes` by descending at-fault crashes, then other crashes, near-miss steps and hard brakes."""
    return episodes.sort_values(_SEVERITY_COLUMNS, ascending=False, kind="stable")


def is_user_arm(spec: ModelSpec) -> bool:
    """Return whether `spec` is a dose of the user's model, and neither a placebo nor a baseline."""
    return spec.k is not None and not spec.is_placebo


def rank_episodes(run: Run) -> pd.DataFrame:
    """Return the table `episodes` of the sweep `run`, worst first, with the columns `scenario` and `is_user_arm`.

    The user's arms precede all others. Among episodes whose worst event is of one kind, those of the unmodified model,
    k = 1, come first. The episodes of one arm are in the order of `sort_by_severity`.
    """
    tables = []
    for scenario, scenario_run in split_by_scenario(run).items():
        spec_by_arm = {arm.name: arm.spec for arm in list_stored_arms(scenario_run.info["protocol"])}
        table = scenario_run.get_table("episodes")
        specs = [spec_by_arm.get(name, ModelSpec()) for name in table["arm"]]
        is_modified = [(spec.k, spec.repair) != (1, NO_REPAIR) for spec in specs]
        tables.append(table.assign(scenario=scenario, is_user_arm=list(map(is_user_arm, specs)), modified=is_modified))
    episodes = sort_by_severity(pd.concat(tables, ignore_index=True))
    worst_kinds = np.column_stack([episodes[_SEVERITY_COLUMNS] > 0, np.ones(len(episodes))]).argmax(axis=1)
    return episodes.iloc[np.lexsort((episodes.pop("modified"), worst_kinds, ~episodes["is_user_arm"]))]


def select_episode_events(run: Run, episode: Mapping[Any, Any]) -> pd.DataFrame:
    """Return the events of `episode`, a row of `rank_episodes(run)`, in order of time. A run of 0.1.0 has none."""
    if (events := run.tables.get("events")) is None:
        return pd.DataFrame()
    events = events[(events["scene"] == episode["scene"]) & (events["arm"] == episode["arm"])]
    if "scenario" in events:
        events = events[events["scenario"] == episode["scenario"]]
    return events if pd.isna(episode["model_seed"]) else events[events["model_seed"] == episode["model_seed"]]


def rank_events(events: pd.DataFrame | Mapping[str, NDArray[Any]]) -> IntArray:
    """Return the row indices of `events`, worst first: by kind, then time to collision, then acceleration."""
    kinds = (np.asarray(events["event"])[:, None] == np.array(EVENT_NAMES)).argmax(axis=1)
    return np.lexsort((events["acceleration"], events["time_to_collision"], kinds))


def find_worst_event(events: pd.DataFrame) -> int:
    """Return the row index of the first of `events` in the order of `rank_events`."""
    return int(rank_events(events)[0])


def _format_gap(gap_m: float) -> str:
    return f"{gap_m:z.1f} m".replace("-", "−") if math.isfinite(gap_m) else "clear"


def describe_event(event: Mapping[Any, Any]) -> str:
    """Describe `event`, a row of the table `events`, and the gaps at the decision behind it."""
    text = f"{_EVENT_LABELS[event['event']]} at {event['time']:g} s"
    if not event["track"]:
        return f"{text}."
    text += f", agent {event['track']}."
    if math.isnan(event["true_gap"]):
        return f"{text} It was not yet observed at {event['decision_time']:g} s."
    gaps = [
        f"{label} {_format_gap(event[column])}"
        for label, column in (("predicted", "believed_gap"), ("actually", "true_gap"))
        if not math.isnan(event[column])
    ]
    return f"{text} Minimum gap of the plan at {event['decision_time']:g} s: {', '.join(gaps)}."
