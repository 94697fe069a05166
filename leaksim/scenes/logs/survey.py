"""Data quality statistics of a driving log, to check before relying on results from it."""

from dataclasses import dataclass, replace
from itertools import batched
from typing import Any

import numpy as np
import pandas as pd

from leaksim.geometry import Boxes, detect_overlap
from leaksim.portable.enums import AgentType
from leaksim.scenes.batch import SceneBatch
from leaksim.scenes.logs.clips import ROW_TIME, Clip
from leaksim.scenes.logs.logged_motion import compute_agent_poses, detect_lead_at_decisions
from leaksim.scenes.logs.resampling import resample_clip
from leaksim.scenes.logs.source import Log

MAX_TIMESTAMP_JITTER_S = 0.03
"""An interval between ego rows counts in `uneven_steps` if it differs from the median interval by more than this."""
_CLIPS_PER_BATCH = 32
_COUNT_COLUMNS = {
    AgentType.VEHICLE: "vehicles",
    AgentType.PEDESTRIAN: "pedestrians",
    AgentType.CYCLIST: "cyclists",
    AgentType.STATIC_OBJECT: "static_objects",
}
_SUMMED_COLUMNS = (*_COUNT_COLUMNS.values(), "signals", "parked", "gaps", "first_frame_overlaps", "overlaps")


@dataclass(frozen=True)
class Survey:
    """The tables of `leaksim data`. docs/data.md defines their columns."""

    summary: pd.DataFrame
    """One row for each value of the `use` column: "evaluated", "fitted on" or "unused"."""
    scenes: pd.DataFrame
    """One row for each scene."""
    notes: tuple[str, ...]
    """One line for each kind of data that was excluded, split, interpolated or imputed."""


def survey_log(log: Log) -> Survey:
    """Return the statistics of each scene of `log`, and their summary."""
    use_by_name = dict.fromkeys(log.evaluation_names, "evaluated") | dict.fromkeys(log.training_names, "fitted on")
    scenes = pd.DataFrame(
        {"scene": clip.name, "use": use_by_name.get(clip.name, "unused")} | _measure_clip(clip)
        for names in batched(log.clips, _CLIPS_PER_BATCH, strict=False)
        for clip in log.load_clips(names)
    )
    summary = pd.DataFrame([{"use": use} | _aggregate_scenes(group) for use, group in scenes.groupby("use")])
    return Survey(summary, scenes, log.notes)


def _count_overlaps(scene: SceneBatch) -> tuple[int, int]:
    """Count the agents of `scene`, a batch of one, that overlap the logged ego at their first tick, and at any tick."""
    params = scene.agent_params[0]
    ego_poses = compute_agent_poses(scene, 0, np.arange(params["last_tick"][0] + 1))
    radii_m = 0.5 * np.hypot(params["length"], params["width"])
    first_tick_count = any_tick_count = 0
    for slot, (first_tick, last_tick) in enumerate(params[["first_tick", "last_tick"]].tolist()[1:], 1):
        poses = compute_agent_poses(scene, slot, np.arange(first_tick, last_tick + 1))
        concurrent_ego_poses = ego_poses[first_tick : last_tick + 1]
        dx, dy, _ = (poses - concurrent_ego_poses).T
        if np.hypot(dx, dy).min() <= radii_m[0] + radii_m[slot]:
            ego_boxes, boxes = (
                Boxes(*box_poses.T, params["length"][index], params["width"][index])  # type: ignore[call-arg]
                for index, box_poses in ((0, concurrent_ego_poses), (slot, poses))
            )
            overlaps_ego = detect_overlap(ego_boxes, boxes)
            first_tick_count += int(overlaps_ego[0])
            any_tick_count += int(overlaps_ego.any())
    return first_tick_count, any_tick_count


def _measure_clip(clip: Clip) -> dict[str, Any]:
    scene = resample_clip(replace(clip, map=None, signal_log=None))  # no statistic needs the map to be parsed
    params, agent_types = scene.agent_params[0], clip.agent_types[1:]
    tick_counts = params["last_tick"] - params["first_tick"] + 1
    first_tick_overlap_count, overlap_count = _count_overlaps(scene)
    intervals_s = np.diff(clip.ego_rows[:, ROW_TIME])
    is_gap = clip.follows_gap[1 : len(clip.ego_rows)]
    if not is_gap.all():
        intervals_s = intervals_s[~is_gap]
    return {
        "split": clip.split,
        "location": clip.location,
        "seconds": clip.ego_rows[-1, ROW_TIME],
        "rate_hz": 1 / np.median(intervals_s),
        "shortest_step": intervals_s.min(),
        "longest_step": intervals_s.max(),
        "uneven_steps": np.mean(np.abs(intervals_s - np.median(intervals_s)) > MAX_TIMESTAMP_JITTER_S),
        "ego_metres": scene.tick_values[0, params["last_tick"][0]],
        **{name: int((agent_types == agent_type).sum()) for agent_type, name in _COUNT_COLUMNS.items()},
        "at_a_time": tick_counts[1:][agent_types == AgentType.VEHICLE].sum() / tick_counts[0],
        "parked": int((~clip.get_moving_mask()[1:] & (agent_types == AgentType.VEHICLE)).sum()),
        "signals": len(clip.signal_log.lanes) if clip.signal_log else 0,
        "has_map": clip.map is not None,
        "gaps": int(clip.follows_gap.sum()),
        "lead_share": detect_lead_at_decisions(scene).mean(),
        "first_frame_overlaps": first_tick_overlap_count,
        "overlaps": overlap_count,
    }


def _aggregate_scenes(scenes: pd.DataFrame) -> dict[str, Any]:
    def compute_time_average(column: str) -> float:
        return float(np.average(scenes[column], weights=scenes["seconds"]))

    return {
        "scenes": len(scenes),
        "seconds": scenes["seconds"].sum(),
        "rate_hz": scenes["rate_hz"].median(),
        "shortest_step": scenes["shortest_step"].min(),
        "longest_step": scenes["longest_step"].max(),
        "uneven_steps": compute_time_average("uneven_steps"),
        "at_a_time": compute_time_average("at_a_time"),
        "with_lead": int((scenes["lead_share"] > 0).sum()),
        "standing_ego": int((scenes["ego_metres"] < 1).sum()),
        "with_map": int(scenes["has_map"].sum()),
        **{name: scenes[name].sum() for name in _SUMMED_COLUMNS},
    }
