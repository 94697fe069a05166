"""The `StreamedReader` for the `Scenario` TFRecords of the Waymo Open Motion data set."""

from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from leaksim.errors import InputError, prefix_errors
from leaksim.portable.enums import AgentType
from leaksim.scenes.logs.index_cache import hash_file_metadata, load_cache_file, save_cache_file
from leaksim.scenes.logs.raw_tracks import EGO_TRACK, RawTracks
from leaksim.scenes.logs.registry import StoredScene
from leaksim.units import FloatArray
lazy from leaksim.scenes.logs.tfrecord import iterate_records, read_record
lazy from leaksim.scenes.logs.waymo_map import extract_signal_log, open_map
lazy from leaksim.scenes.logs.waymo_messages import decode_valid_states, parse_scenario, parse_scenario_id

FORMAT_DESCRIPTION = "Waymo Open Motion scenarios (*.tfrecord*)"
HAS_EGO = True

WAYMO_REAR_AXLE_OFFSET_M = 1.4
"""Distance from the ego's box centre back to its rear axle. A fit of the lateral slip in a turn gives 1.39 ± 0.01."""

_SPLIT_BY_PREFIX = {"training": "train", "validation": "val", "testing": "test"}
_VARIANT_BASES = {"training_20s": "training", "validation_interactive": "validation"}
"""The directories that cover the same drives as another."""
_TYPE_BY_CODE = {1: AgentType.VEHICLE, 2: AgentType.PEDESTRIAN, 3: AgentType.CYCLIST}


def find_inputs(path: Path) -> list[Path]:
    """Return `path` if it is a shard, or else the shards in it, in its split directories, or in those of `scenario`."""
    if not path.is_dir():
        return [path] if _is_shard(path) else []
    split_patterns = [f"{prefix}*/" for prefix in _SPLIT_BY_PREFIX]
    for patterns in ([""], split_patterns, [f"scenario/{pattern}" for pattern in split_patterns]):
        shard_paths = chain.from_iterable(path.glob(f"{pattern}*.tfrecord*") for pattern in patterns)
        if shard_files := sorted(filter(_is_shard, shard_paths)):
            return shard_files
    return []


def select_inputs(input_paths: list[Path]) -> tuple[dict[Path, str], list[str]]:
    """Return the split of each shard in `input_paths`, except variants of a split that is present, and notes."""
    directory_names = {path.parent.name for path in input_paths}
    excluded_names = sorted(name for name in directory_names if _VARIANT_BASES.get(name) in directory_names)
    notes = [f"{name} excluded, because it overlaps {_VARIANT_BASES[name]}" for name in excluded_names]
    return {path: _get_split(path) for path in input_paths if path.parent.name not in excluded_names}, notes


def list_scenes(path: Path) -> list[StoredScene]:
    """Return the scenarios in the shard `path`. The first call verifies every record, and caches the result."""
    cache_key = hash_file_metadata([path])
    records = load_cache_file(cache_key, list[tuple[str, int]])
    if records is None:
        records = []
        for byte_offset, payload in iterate_records(path):
            with prefix_errors(f"{path}, record {len(records) + 1}"):
                records.append((parse_scenario_id(payload), byte_offset))
        save_cache_file(cache_key, records)
    return [StoredScene(name, path, byte_offset) for name, byte_offset in records]


def list_scene_files(scene: StoredScene) -> list[Path]:
    """Return the shard of `scene`."""
    return [scene.path]


def read_scene(scene: StoredScene) -> RawTracks:
    """Read the valid states of every track of `scene`, and its signals."""
    payload = read_record(scene.path, scene.offset)
    with prefix_errors(f"{scene.path}, scenario {scene.name!r}"):
        scenario = parse_scenario(payload)
        times_s = np.array(scenario.timestamps_s)
        table = _extract_track_table(scenario, times_s, scene)
        ego_start_s = table["time"].to_numpy()[table["track"].to_numpy() == EGO_TRACK][0]
        signal_log, excluded_signal_count = extract_signal_log(scenario, times_s - ego_start_s)
    counts = {
        "signals excluded, because they control no vehicle lane of the map": excluded_signal_count,
        "tracks of no known type, replayed as static objects": sum(
            track.object_type not in _TYPE_BY_CODE for track in scenario.tracks
        ),
    }
    return RawTracks(
        table=table,
        source_name=str(scene.path),
        rear_axle_offset_m=WAYMO_REAR_AXLE_OFFSET_M,
        maps={scene.name: open_map(scene.path, scene.offset, payload)} if scenario.map_features else {},
        signal_logs={scene.name: signal_log} if signal_log else {},
        note_counts=counts,
    )


def _is_shard(path: Path) -> bool:
    """Return whether `path` is a TFRecord file by its name, and not hidden or a track table exported from one."""
    return ".tfrecord" in path.name and ".csv" not in path.name and not path.name.startswith(".") and path.is_file()


def _get_split(path: Path) -> str:
    """Return the split that the name of the shard `path`, or else of its directory, starts with, or ""."""
    prefixes = (name.partition(".")[0].partition("_")[0] for name in (path.name, path.parent.name))
    return next((_SPLIT_BY_PREFIX[prefix] for prefix in prefixes if prefix in _SPLIT_BY_PREFIX), "")


def _extract_track_table(scenario: Any, times_s: FloatArray, scene: StoredScene) -> pd.DataFrame:
    tracks, ego_index = list(scenario.tracks), scenario.ego_index
    if not (scenario.HasField("ego_index") and 0 <= ego_index < len(tracks)):
        raise InputError(f"sdc_track_index must identify the ego among its {len(tracks)} tracks")
    if not (len(times_s) and (np.diff(times_s) > 0).all()):
        raise InputError("its timestamps are missing or not increasing")
    for track in tracks:
        if len(track.states) != len(times_s):
            raise InputError(f"track {track.id} has {len(track.states)} states for {len(times_s)} timestamps")
    state_indices, columns = decode_valid_states(list(chain.from_iterable(track.states[:] for track in tracks)))
    track_indices, time_indices = np.divmod(state_indices, len(times_s))
    if ego_index not in track_indices:
        raise InputError("the ego has no valid state")
    if time_indices.max() <= scenario.current_time_index:
        raise InputError(
            f"it has only {times_s[time_indices.max()] - times_s[0]:.1f} s of history and no future, as in the test "
            "split, so it cannot be replayed; pass the validation split"
        )
    track_names = np.array([str(track.id) for track in tracks], dtype=object)
    track_names[ego_index] = EGO_TRACK
    agent_types = [_TYPE_BY_CODE.get(track.object_type, AgentType.STATIC_OBJECT) for track in tracks]
    categories = np.array([agent_type.name.lower() for agent_type in agent_types], dtype=object)
    labels = {"scene": scene.name, "split": scene.split, "location": "", "sample_token": ""}
    text_columns = {name: np.array([value], dtype=object).repeat(len(state_indices)) for name, value in labels.items()}
    text_columns |= {"track": track_names[track_indices], "category": categories[track_indices]}
    text_series = {name: pd.Series(values, dtype=object) for name, values in text_columns.items()}
    row_types = np.array(agent_types, np.int8)[track_indices]
    return pd.DataFrame({**text_series, **columns, "time": times_s[time_indices], "agent_type": row_types})
