"""A model's worst readings: the largest displacements that it predicts for agents which the plan does not affect."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from leaksim.leakage.counterexamples import WORST_PLAN_INDEX, locate_faults
from leaksim.leakage.probing import PLAN_LABELS, FrameReadings, ProbeResult
from leaksim.leakage.search import SearchResult
from leaksim.runs.stored_decisions import StoredDecision, format_decision_name
from leaksim.sim.agent_roles import ROLE_NAMES, AgentRole
from leaksim.units import DECISION_DT_S, RecordArray

READINGS_PER_GROUP = 5
"""The number of readings, each in a different scene, that a run keeps for each arm and group."""
MIN_FALSE_SHIFT_M = 0.1
"""A smaller displacement counts as none: in the ground truth the agent is unaffected, and a prediction is correct."""
_GROUP_BY_CHECK = {"beta": "lead", "pedestrian motion": "pedestrian", "worst plan": "search"}


class _Reading(NamedTuple):
    row: dict[str, Any]
    decision: StoredDecision


class WorstReadingCollector:
    """Keeps the worst readings of one arm in the groups `lead`, `pedestrian`, `other` and `search`."""

    def __init__(self) -> None:
        self._readings_by_group: dict[str, list[_Reading]] = {}

    def _is_among_worst(self, group: str, error_m: float) -> bool:
        readings = self._readings_by_group.get(group, [])
        return len(readings) < READINGS_PER_GROUP or error_m > readings[-1].row["effect_error"]

    def _add_reading(self, row: dict[str, Any], decision: StoredDecision) -> None:
        readings = [*self._readings_by_group.get(row["group"], []), _Reading(row, decision)]
        worst_by_scene: dict[str, _Reading] = {}
        for reading in sorted(readings, key=lambda reading: -reading.row["effect_error"]):
            worst_by_scene.setdefault(reading.row["scene"], reading)
        self._readings_by_group[row["group"]] = list(worst_by_scene.values())[:READINGS_PER_GROUP]

    def add_frame(self, probe: ProbeResult, readings: FrameReadings) -> None:
        """Add the `readings` of `probe`, which has a ground truth."""
        assert probe.truth
        errors_m = np.abs(readings.agent_shifts - readings.true_shifts).round(3)
        is_false = (np.abs(readings.true_shifts) < MIN_FALSE_SHIFT_M) & (errors_m >= MIN_FALSE_SHIFT_M)
        roles = probe.roles[readings.scene_indices, readings.slots]
        masks = {"lead": roles == AgentRole.LEAD, "pedestrian": roles == AgentRole.PEDESTRIAN}
        for group, mask in (masks | {"other": ~(masks["lead"] | masks["pedestrian"])}).items():
            indices = np.flatnonzero(is_false & mask)
            indices = indices[np.argsort(-errors_m[indices], kind="stable")]
            for index in indices[np.sort(np.unique(readings.scene_indices[indices], return_index=True)[1])]:
                if not self._is_among_worst(group, errors_m[index]):
                    break
                scene_index, pair_index = readings.scene_indices[index], readings.pair_indices[index]
                row = {
                    "scene": probe.history.scenes[scene_index],
                    "time": probe.history.time[scene_index],
                    "track": probe.history.tracks[scene_index, readings.slots[index]],
                    "group": group,
                    "relation": ROLE_NAMES[roles[index]],
                    "protocol": PLAN_LABELS[pair_index][0],
                    "plans": PLAN_LABELS[pair_index][1],
                    "ahead": (readings.step_indices[index] + 1) * DECISION_DT_S,
                    "ego_shift": round(readings.ego_shifts[index], 3),
                    "effect_error": errors_m[index],
                }
                plans = probe.truth.plans
                self._add_reading(
                    row, StoredDecision.from_batch(plans, probe.prediction, scene_index, [0, pair_index + 1])
                )

    def add_counterexamples(self, search_result: SearchResult, counterexamples: pd.DataFrame) -> None:
        """Add `counterexamples`, the table of `search_result`, which is indexed by its scenes."""
        query, (_, steps) = search_result.analysis.query, locate_faults(search_result)
        worst_rows = counterexamples.nlargest(READINGS_PER_GROUP, "effect_error")
        for index, record in zip(worst_rows.index, worst_rows.to_dict("records"), strict=True):
            ego_positions = query.poses[index, [0, WORST_PLAN_INDEX], steps[index], :2]
            row = {name: record[name] for name in ("scene", "time", "track")} | {
                "group": "search",
                "relation": "",
                "protocol": "search",
                "plans": record["objective"],
                "ahead": record["ahead"],
                "ego_shift": np.linalg.norm(np.diff(ego_positions, axis=0)).round(3),
                "effect_error": round(record["effect_error"], 3),
            }
            plans = query.truth.plans
            self._add_reading(row, StoredDecision.from_batch(plans, query.prediction, index, [0, WORST_PLAN_INDEX]))

    def build_results(self) -> tuple[pd.DataFrame, dict[str, RecordArray]]:
        """Return the table of the readings, and their plans and predictions by array name."""
        readings = [reading for group in self._readings_by_group.values() for reading in group]
        records = {
            format_decision_name(row["scene"], row["time"], row["group"]): decision.to_record()
            for row, decision in readings
        }
        return pd.DataFrame([row for row, _ in readings]), records


def select_worst_readings(job_readings: pd.DataFrame) -> pd.DataFrame:
    """Return the worst of `job_readings`, which come from all chunks, for each arm and group; worst first."""
    readings = job_readings.sort_values("effect_error", ascending=False, kind="stable")
    return readings.groupby(["model", "repair", "group"]).head(READINGS_PER_GROUP)


def find_deciding_reading(arm_readings: pd.DataFrame, deciding_check: str) -> int:
    """Return the position in `arm_readings` of the worst one of the kind that `deciding_check` tests, or else 0."""
    return int((arm_readings["group"] == _GROUP_BY_CHECK.get(deciding_check)).to_numpy().argmax())


def describe_reading(reading: Mapping[Any, Any]) -> str:
    """Describe `reading`, a row of the table `worst_readings`."""
    agent = f"agent {reading['track']}"
    if reading["relation"] not in ("", reading["track"]):
        agent += f" ({reading['relation']})"
    return (
        f"At {reading['time']:g} s, a plan that moves the ego by {reading['ego_shift']:.1f} m within "
        f"{reading['ahead']:g} s falsely moves the prediction of {agent} by {reading['effect_error']:.1f} m."
    )
