"""The `LogReader` for nuScenes: table discovery, a cache of the extracted arrays, and the official splits."""

import contextlib
import hashlib
import json
import os
import zipfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from leaksim.errors import InputError
from leaksim.log_options import LogOptions
from leaksim.portable.enums import AgentType
from leaksim.scenes.logs.categories import classify_rows
from leaksim.scenes.logs.index_cache import hash_file_metadata
from leaksim.scenes.logs.nuscenes_ego import EGO_LENGTH_M, EGO_WIDTH_M, REAR_AXLE_OFFSET_M
from leaksim.scenes.logs.nuscenes_map import open_maps
from leaksim.scenes.logs.nuscenes_tables import NUSCENES_TABLES, extract_track_arrays
from leaksim.scenes.logs.raw_tracks import EGO_TRACK, RawTracks
from leaksim.storage import compute_hash, get_cache_directory, write_atomically
from leaksim.units import BoolArray, IntArray

HAS_EGO = True
FORMAT_DESCRIPTION = "a nuScenes root (containing v1.0-trainval or v1.0-mini)"
_CACHE_FORMAT_VERSION = 2


def find_inputs(path: Path) -> list[Path]:
    """Return the version directory that `path` is or contains, if any. trainval takes precedence over mini."""
    if any((path / f"{table}.json").exists() for table in ("scene", "sample", "sample_annotation")):
        return [path]
    candidates = [path / "v1.0-trainval", path / "v1.0-mini", *sorted(path.glob("v1.0-*"))]
    return [directory for directory in candidates if directory.is_dir()][:1]


def read_inputs(input_paths: list[Path], source_name: str, options: LogOptions) -> list[RawTracks]:
    """Read the version directory in `input_paths`, which messages name instead of `source_name`; ignore `options`."""
    return [_read_version_directory(directory) for directory in input_paths]


def _read_version_directory(directory: Path) -> RawTracks:
    """Return the ego and every road user and obstacle at every key frame.

    `z` is NaN: boxes have heights, but the height of every `ego_pose` is 0, so they cannot be compared with the ego's.
    """
    arrays = _load_or_extract_arrays(directory)
    categories, agent_types, is_excluded = _classify_instances(arrays, directory)
    is_kept_box = ~is_excluded[arrays["box_instance"]]
    excluded_counts = dict(sorted(Counter(categories[arrays["box_instance"][~is_kept_box]]).items()))
    strings = {name: array.astype(object) for name, array in arrays.items() if array.dtype.kind == "U"}
    sample_count = len(strings["token"])
    # The ego's rows come first. Their instance index, -1, selects the element that `np.append` adds below.
    sample_indices = np.r_[np.arange(sample_count), arrays["box_sample"][is_kept_box]]
    instance_indices = np.r_[np.full(sample_count, -1), arrays["box_instance"][is_kept_box]]
    split_by_scene = _load_official_splits(set(strings["scene"]), directory.name)
    columns = {
        "scene": strings["scene"][sample_indices],
        "split": np.array([split_by_scene.get(name, "") for name in strings["scene"]], dtype=object)[sample_indices],
        "location": strings["location"][sample_indices],
        "track": np.append(strings["instance"], EGO_TRACK)[instance_indices],
        "category": np.append(categories, "vehicle.ego")[instance_indices],
        "sample_token": np.append(strings["token"], "")[np.where(instance_indices < 0, sample_indices, -1)],
    }
    track_table = pd.DataFrame(columns, dtype=object)
    scene_start_us = pd.Series(arrays["timestamp"]).groupby(strings["scene"]).transform("min").to_numpy()
    track_table["time"] = ((arrays["timestamp"] - scene_start_us) / 1e6)[sample_indices]
    ego_boxes = np.c_[arrays["ego"], np.full((sample_count, 2), (EGO_LENGTH_M, EGO_WIDTH_M))]
    track_table[["x", "y", "heading", "length", "width"]] = np.concatenate([ego_boxes, arrays["box"][is_kept_box]])
    track_table["z"], track_table["agent_type"] = (
        np.nan,
        np.append(agent_types, np.int8(AgentType.VEHICLE))[instance_indices],
    )
    location_by_scene = dict(zip(strings["scene"], strings["location"], strict=True))
    root = Path(os.path.abspath(directory)).parent  # noqa: PTH100, because a linked version directory is not followed
    map_by_location, notes = open_maps(root, set(location_by_scene.values()))
    maps = {scene: map_by_location[name] for scene, name in location_by_scene.items() if name in map_by_location}
    return RawTracks(track_table, str(directory), REAR_AXLE_OFFSET_M, excluded_counts, maps=maps, notes=notes)


def _classify_instances(arrays: dict[str, Any], directory: Path) -> tuple[NDArray[np.object_], IntArray, BoolArray]:
    """Return the category, `AgentType` and exclusion mask [I] of the instances in `arrays`, read from `directory`.

    A riderless two-wheeler gets a category under `static_object`, so that it keeps its type in a track table.
    """
    instance_categories = [
        f"static_object.riderless_{name.rpartition('.')[2]}" if is_riderless else name
        for name, is_riderless in zip(arrays["category"].tolist(), arrays["is_riderless"], strict=True)
    ]
    categories = np.array(instance_categories, dtype=object)
    agent_types, is_excluded = classify_rows(
        categories, lambda index: f"{directory}: category.json has the unknown category {categories[index]!r}"
    )
    return categories, agent_types, is_excluded


def _load_official_splits(scene_names: set[str], version: str) -> dict[str, str]:
    """Return the split of each scene name. Mini has separate splits, and is detected by `version` or `scene_names`."""
    scene_numbers = json.loads(Path(__file__).with_name("nuscenes_splits.json").read_bytes())
    trainval_splits, mini_splits = (
        {f"scene-{number:04d}": split for split in ("train", "val") for number in scene_numbers[prefix + split]}
        for prefix in ("", "mini_")
    )
    is_mini = version.endswith("mini") or scene_names == set(mini_splits)
    return trainval_splits | mini_splits if is_mini else trainval_splits


def _hash_file_content(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _load_cache_file(path: Path) -> dict[str, Any] | None:
    """Return the arrays in `path`, or None if it is missing or corrupt."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            return dict(archive)
    except OSError, ValueError, EOFError, zipfile.BadZipFile:
        return None


def _load_or_extract_arrays(directory: Path) -> dict[str, Any]:
    """Return the result of `extract_track_arrays` for `directory`, cached under a hash of the tables' content.

    Hashing 2.5 GB takes seconds, so a key file maps the tables' metadata hash to their content hash. Both files are
    written atomically. A corrupt cache file is rebuilt, and an unwritable cache is skipped.
    """
    table_paths = [
        path
        for table, schema in NUSCENES_TABLES.items()
        if (path := directory / f"{table}.json").is_file() or not schema.is_optional
    ]
    if missing_names := [path.name for path in table_paths if not path.is_file()]:
        raise InputError(f"{directory} is missing the nuScenes table {', '.join(missing_names)}")
    cache_directory = get_cache_directory() / "nuscenes"
    metadata_hash = hash_file_metadata(table_paths)
    key_path = cache_directory / f"{compute_hash(_CACHE_FORMAT_VERSION, metadata_hash)}.key"
    with contextlib.suppress(OSError, ValueError):
        if cached_arrays := _load_cache_file(cache_directory / f"{key_path.read_text()}.npz"):
            return cached_arrays
    with ThreadPoolExecutor() as pool:
        content_hash = compute_hash(_CACHE_FORMAT_VERSION, *pool.map(_hash_file_content, table_paths))
    cache_path = cache_directory / f"{content_hash}.npz"
    cached_arrays = _load_cache_file(cache_path)
    arrays = extract_track_arrays(directory) if cached_arrays is None else cached_arrays
    if hash_file_metadata(table_paths) != metadata_hash:
        raise InputError(f"{directory} changed while it was being read; retry when its tables are complete")
    with contextlib.suppress(OSError):
        if cached_arrays is None:
            with write_atomically(cache_path) as temporary_path:
                np.savez(temporary_path, **arrays)
        with write_atomically(key_path) as temporary_path:
            temporary_path.write_text(content_hash)
    return arrays
