"""The `StreamedReader` for Argoverse 2 sensor logs, scenario-mining logs and forecasting scenarios."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from leaksim.errors import InputError, import_extra
from leaksim.log_options import TRACK_TABLE_COLUMNS
from leaksim.scenes.logs.argoverse_map import open_map
from leaksim.scenes.logs.categories import classify_rows
from leaksim.scenes.logs.quaternions import (
    QUATERNION_COLUMNS,
    compute_forward_vectors,
    compute_ground_poses,
    rotate_by_quaternions,
)
from leaksim.scenes.logs.raw_tracks import EGO_TRACK, RawTracks
from leaksim.scenes.logs.registry import StoredScene
from leaksim.units import FloatArray

FORMAT_DESCRIPTION = "Argoverse 2 logs (annotations.feather or scenario_*.parquet)"
HAS_EGO = True

ARGOVERSE_EGO_SIZE_M = {"length": 4.877, "width": 2.0}
"""The size of the ego's box in the scenario-mining logs."""
ARGOVERSE_REAR_AXLE_OFFSET_M = 1.422
"""The assumed distance from the ego's rear axle forward to its box centre, which leaves a rear overhang of 1.02 m.

Sensor logs and forecasting scenarios both store the rear axle: in a turn, neither position slips sideways as a point
ahead of the axle does.
"""
ARGOVERSE_AXLE_HEIGHT_M = 0.35
"""The height of the ego's origin above the bottom of nearby vehicles' boxes."""
FORECASTING_SIZES_M = {
    "vehicle": (4.0, 2.0),
    "bus": (12.0, 2.5),
    "motorcyclist": (2.0, 0.7),
    "cyclist": (2.0, 0.7),
    "riderless_bicycle": (2.0, 0.7),
}
"""Length and width, which forecasting scenarios do not store. Except for the bus, the av2 package renders these."""

_MAX_SEARCH_DEPTH = 3
_FORECASTING_HISTORY_STEPS = 50
_FORECASTING_RATE_HZ = 10
_POSES_FILE = "city_SE3_egovehicle.feather"
_ANNOTATIONS_FILES = ("annotations.feather", "annotations_with_ego.feather")
_SENSOR_FILES = frozenset((_POSES_FILE, *_ANNOTATIONS_FILES))
_EGO_CATEGORY = "EGO_VEHICLE"
_TRANSLATION_COLUMNS = ["tx_m", "ty_m", "tz_m"]
_NON_FLOAT_COLUMNS = ("timestamp_ns", "track_uuid", "category", "track_id", "object_type", "city")
_CITY_BY_CODE = {
    "ATX": "austin",
    "DTW": "dearborn",
    "MIA": "miami",
    "PAO": "palo-alto",
    "PIT": "pittsburgh",
    "WDC": "washington-dc",
}


def find_inputs(path: Path) -> list[Path]:
    """Return the poses file of each sensor log and the file of each scenario, at `path` or up to 3 levels below."""
    if not path.is_dir():
        return _select_log_files(str(path.parent), [path.name])
    directories = [str(path)]  # strings, because the forecasting set has 250,000 directories
    log_files: list[Path] = []
    for _ in range(_MAX_SEARCH_DEPTH + 1):
        subdirectories: list[str] = []
        for directory in directories:
            entries = list(os.scandir(directory))
            if selected_files := _select_log_files(directory, [entry.name for entry in entries]):
                log_files += selected_files
            else:
                subdirectories += sorted(entry.path for entry in entries if entry.is_dir())
        directories = subdirectories
    return log_files


def select_inputs(input_paths: list[Path]) -> tuple[dict[Path, str], list[str]]:
    """Return the split of each of `input_paths`, which is the name of the directory above its log, and notes."""
    import_extra("pyarrow", "argoverse")
    directory_names = map(_get_split_directory_name, input_paths)
    splits = (name if name in ("train", "val", "test") else "" for name in directory_names)
    has_scenarios = any(path.name != _POSES_FILE for path in input_paths)
    notes = ["scenarios store no sizes, so a car is assumed to be 4 by 2 m and a bus 12 by 2.5 m"]
    return dict(zip(input_paths, splits, strict=True)), notes if has_scenarios else []


def list_scenes(path: Path) -> list[StoredScene]:
    """Return the one scene of `path`, a poses file or a scenario file."""
    return [StoredScene(path.parent.name if path.name == _POSES_FILE else path.stem.removeprefix("scenario_"), path)]


def list_scene_files(scene: StoredScene) -> list[Path]:
    """Return the tables of `scene`, and its map if it has one."""
    annotations_paths = [_find_annotations_file(scene.path.parent)] if scene.path.name == _POSES_FILE else []
    map_path = _find_map_file(scene)
    return [*annotations_paths, scene.path, *([map_path] if map_path else [])]


def read_scene(scene: StoredScene) -> RawTracks:
    """Read every road user and obstacle of `scene`. A sensor log's city is encoded in the name of its map."""
    map_path = _find_map_file(scene)
    if scene.path.name == _POSES_FILE:
        city = _CITY_BY_CODE.get(map_path.name.rpartition("____")[2][:3], "") if map_path else ""
        track_table = _read_sensor_log(scene.path.parent).assign(location=city)
    else:
        track_table = _read_forecasting_scenario(scene.path)
    categories = track_table["category"]
    agent_types, is_excluded = classify_rows(
        categories, lambda index: f"{scene.path.parent} has the unknown category {categories.iloc[index]!r}"
    )
    track_table = track_table.assign(scene=scene.name, split=scene.split, sample_token="", agent_type=agent_types)
    return RawTracks(
        table=track_table.loc[~is_excluded, [*TRACK_TABLE_COLUMNS, "agent_type"]].reset_index(drop=True),
        source_name=str(scene.path.parent),
        rear_axle_offset_m=ARGOVERSE_REAR_AXLE_OFFSET_M,
        excluded_counts=track_table["category"][is_excluded].value_counts().to_dict(),
        maps={scene.name: open_map(map_path)} if map_path else {},
    )


def _select_log_files(directory: str, names: list[str]) -> list[Path]:
    """Return the scenario files among the `names` in `directory`, and the poses file if it is a sensor log."""
    file_names = sorted(name for name in names if name.startswith("scenario_") and name.endswith(".parquet"))
    if not _SENSOR_FILES.isdisjoint(names):
        file_names.append(_POSES_FILE)
    return [Path(directory, name) for name in file_names]


def _get_split_directory_name(log_file: Path) -> str:
    return ("", *log_file.parts)[-3]


def _find_map_file(scene: StoredScene) -> Path | None:
    if scene.path.name == _POSES_FILE:
        return min(scene.path.parent.glob("map/log_map_archive_*.json"), default=None)
    map_path = scene.path.with_name(f"log_map_archive_{scene.name}.json")
    return map_path if map_path.is_file() else None


def _find_annotations_file(directory: Path) -> Path:
    for name in _ANNOTATIONS_FILES:
        if (directory / name).exists():
            return directory / name
    raise InputError(f"{directory} has no {_ANNOTATIONS_FILES[0]}, like the test split, so it has no agents to replay")


def _read_arrow_columns(path: Path, columns: list[str]) -> pd.DataFrame:
    read_file = pd.read_parquet if path.suffix == ".parquet" else pd.read_feather
    try:
        table = read_file(path, columns=columns)
        table = table.astype(
            {name: float for name in columns if name not in _NON_FLOAT_COLUMNS and table[name].dtype != float}
        )
    except (OSError, ValueError, KeyError, TypeError, NotImplementedError) as error:
        cause = getattr(error, "strerror", None) or str(error).splitlines()[0][:200]
        raise InputError(f"{path} cannot be read as Argoverse 2 data: {cause}") from None
    if table.empty or table.isna().any(axis=None):
        raise InputError(f"{path} has no rows, or has null values")
    return table


def _read_sensor_log(directory: Path) -> pd.DataFrame:
    """Return the rows of the ego and of every other box, in the city frame."""
    annotations_path, poses_path = _find_annotations_file(directory), directory / _POSES_FILE
    pose_columns = ["timestamp_ns", *QUATERNION_COLUMNS, *_TRANSLATION_COLUMNS]
    box_columns = [*pose_columns, "track_uuid", "category", "length_m", "width_m", "height_m"]
    boxes = _read_arrow_columns(annotations_path, box_columns)
    ego_poses = _read_arrow_columns(poses_path, pose_columns).drop_duplicates("timestamp_ns").set_index("timestamp_ns")
    timestamps_ns = np.unique(boxes["timestamp_ns"])
    if len(missing_ns := np.setdiff1d(timestamps_ns, ego_poses.index)):
        raise InputError(f"{poses_path} has no pose at {missing_ns[0]} ns, where {annotations_path.name} has boxes")
    ego_rotations = ego_poses.loc[timestamps_ns, QUATERNION_COLUMNS].to_numpy()
    ego_positions = ego_poses.loc[timestamps_ns, _TRANSLATION_COLUMNS].to_numpy()
    times_s = (timestamps_ns - timestamps_ns[0]) / 1e9

    # A scenario-mining log centres a box for the ego on the rear axle. The box from the poses replaces it.
    boxes = boxes[boxes["category"] != _EGO_CATEGORY]
    boxes = boxes.rename(columns={"track_uuid": "track", "length_m": "length", "width_m": "width"})
    time_indices = np.searchsorted(timestamps_ns, boxes["timestamp_ns"])
    city_from_ego = ego_rotations[time_indices]
    centers = ego_positions[time_indices] + rotate_by_quaternions(city_from_ego, boxes[_TRANSLATION_COLUMNS].to_numpy())
    forward_in_ego_frame = compute_forward_vectors(boxes[QUATERNION_COLUMNS].to_numpy())
    box_poses = compute_ground_poses(centers, rotate_by_quaternions(city_from_ego, forward_in_ego_frame))
    boxes = boxes.assign(time=times_s[time_indices], z=centers[:, 2] - boxes["height_m"] / 2, **box_poses)

    ego = pd.DataFrame(
        {
            "time": times_s,
            "track": EGO_TRACK,
            "category": _EGO_CATEGORY,
            "z": ego_positions[:, 2] - ARGOVERSE_AXLE_HEIGHT_M,
        }
        | ARGOVERSE_EGO_SIZE_M
        | compute_ground_poses(ego_positions, compute_forward_vectors(ego_rotations), ARGOVERSE_REAR_AXLE_OFFSET_M)
    )
    return pd.concat([ego, boxes], ignore_index=True)


def _read_forecasting_scenario(path: Path) -> pd.DataFrame:
    """Return the rows of every track in the city frame. Sizes that `FORECASTING_SIZES_M` lacks are NaN."""
    scenario_table = _read_arrow_columns(
        path, ["track_id", "object_type", "position_x", "position_y", "city", "timestep", "heading"]
    )
    is_ego = (scenario_table["track_id"] == "AV").to_numpy()
    if not is_ego.any():
        raise InputError(f"{path} has no ego track 'AV'")
    if _get_split_directory_name(path) == "test" and scenario_table["timestep"].max() < _FORECASTING_HISTORY_STEPS:
        raise InputError(f"{path} is of the test split, which withholds the future; pass the val split")
    type_indices, object_types = pd.factorize(scenario_table["object_type"])
    sizes_m: FloatArray = np.array([FORECASTING_SIZES_M.get(name, (np.nan, np.nan)) for name in object_types])[
        type_indices
    ]
    sizes_m[is_ego] = ARGOVERSE_EGO_SIZE_M["length"], ARGOVERSE_EGO_SIZE_M["width"]
    headings_rad, center_offsets_m = scenario_table["heading"].to_numpy(), is_ego * ARGOVERSE_REAR_AXLE_OFFSET_M
    return pd.DataFrame(
        {
            "time": scenario_table["timestep"].to_numpy() / _FORECASTING_RATE_HZ,
            "track": scenario_table["track_id"].mask(is_ego, EGO_TRACK),
            "category": scenario_table["object_type"],
            "x": scenario_table["position_x"].to_numpy() + center_offsets_m * np.cos(headings_rad),
            "y": scenario_table["position_y"].to_numpy() + center_offsets_m * np.sin(headings_rad),
            "z": np.nan,
            "heading": headings_rad,
            "length": sizes_m[:, 0],
            "width": sizes_m[:, 1],
            "location": scenario_table["city"],
        }
    )
