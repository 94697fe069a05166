"""The `LogReader` for the INTERACTION data set's recordings, in which each suitable vehicle becomes an ego."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd

from leaksim.errors import InputError
from leaksim.log_options import LogOptions
from leaksim.scenes.csv_reader import read_csv_table
from leaksim.scenes.logs.categories import classify_rows
from leaksim.scenes.logs.lanelet_map import open_lanelet_map
from leaksim.scenes.logs.nuscenes_ego import REAR_AXLE_OFFSET_M
from leaksim.scenes.logs.raw_tracks import RawTracks
from leaksim.scenes.logs.recordings import split_recordings

FORMAT_DESCRIPTION = "INTERACTION recordings (vehicle_tracks_NNN.csv, or a directory of them)"

_FILE_NAME_PATTERN = re.compile(r"(?:vehicle|pedestrian)_tracks_(\d+)\.csv")
_LOCATION_PATTERN = re.compile(r"[A-Z]{2}_[A-Z]{3}_[A-Za-z]+_(\w+)")
_DIRECTORY_PATTERNS = ("", "*/", "recorded_trackfiles/*/")
"""The path to the track files from a location's directory, from `recorded_trackfiles` and from the root."""
_PEDESTRIAN_HEADER = b"track_id,frame_id,timestamp_ms,agent_type,x,y,vx,vy"
_VEHICLE_HEADER = _PEDESTRIAN_HEADER + b",psi_rad,length,width"
_COLUMN_MAPPING = {"track": "track_id", "category": "agent_type", "time": "timestamp_ms", "heading": "psi_rad"}
_BOX_COLUMNS = ("heading", "length", "width")


def find_inputs(path: Path) -> list[Path]:
    """Return the vehicle file of each recording at `path`. A renamed file is recognized by its header."""
    if path.is_dir():
        for prefix in _DIRECTORY_PATTERNS:
            if files := sorted(filter(_parse_recording_number, path.glob(f"{prefix}vehicle_tracks_*.csv"))):
                return files
        return []
    header, _ = _read_first_lines(path)
    if header == _PEDESTRIAN_HEADER:
        vehicle_path = _get_sibling_path(path, "vehicle")
        if vehicle_path in (None, path) or not vehicle_path.exists():
            raise InputError(
                f"{path} holds an INTERACTION recording's pedestrians, which cannot be egos; name it "
                "pedestrian_tracks_NNN.csv, in the directory of the recording's vehicle_tracks_NNN.csv"
            )
        return [vehicle_path]
    return [path] if header == _VEHICLE_HEADER else []


def read_inputs(input_paths: list[Path], source_name: str, options: LogOptions) -> Iterator[RawTracks]:
    """Yield the scenes of the vehicle files `input_paths` and their pedestrian files, one location at a time.

    `source_name` is the path that the user passed. No field of `options` affects reading.
    """
    name, count = Counter(map(_get_recording_name, input_paths)).most_common(1)[0]
    if count > 1:
        raise InputError(f"{source_name} has {count} recordings named {name!r}; pass one location's directory")
    for directory, vehicle_paths in groupby(input_paths, key=lambda path: path.parent):
        table = pd.concat([_read_recording(path) for path in vehicle_paths], ignore_index=True)
        for name, value in {"location": directory.name, "split": "", "sample_token": ""}.items():
            table[name] = pd.Series(value, table.index, dtype=object)
        table["z"] = np.nan
        map_name = f"maps/{directory.name}.osm"
        map_path = next((parent / map_name for parent in directory.parents if (parent / map_name).is_file()), None)
        maps = dict.fromkeys(table["scene"].unique(), open_lanelet_map(map_path)) if map_path else {}
        notes = () if map_path else (f"{directory.name} has no map, because no directory above it contains {map_name}",)
        yield from split_recordings(RawTracks(table, source_name, REAR_AXLE_OFFSET_M, maps=maps, notes=notes))


def _parse_recording_number(path: Path) -> str | None:
    match = _FILE_NAME_PATTERN.fullmatch(path.name)
    return match[1] if match else None


def _get_sibling_path(path: Path, prefix: str) -> Path | None:
    """Return the path of the "vehicle" or "pedestrian" file of the recording `path`, or None if it was renamed."""
    number = _parse_recording_number(path)
    return path.with_name(f"{prefix}_tracks_{number}.csv") if number else None


def _get_recording_name(vehicle_path: Path) -> str:
    """Return a name such as MA_000 for DR_USA_Intersection_MA/vehicle_tracks_000.csv, or a renamed file's stem."""
    if not (number := _parse_recording_number(vehicle_path)):
        return vehicle_path.stem
    location_match = _LOCATION_PATTERN.fullmatch(vehicle_path.parent.name)
    return f"{location_match[1] if location_match else vehicle_path.parent.name}_{number}"


def _read_first_lines(path: Path) -> tuple[bytes, bytes]:
    """Return the header of `path` and the start of the text below it, without a byte-order mark or whitespace."""
    with path.open("rb") as file:
        header, _, remainder = file.read(4096).removeprefix(b"\xef\xbb\xbf").partition(b"\n")
    return header.strip(), remainder.strip()


def _read_recording(vehicle_path: Path) -> pd.DataFrame:
    """Return the rows of `vehicle_path` and of its pedestrian file, if that exists and has rows."""
    track_tables = [_read_track_file(vehicle_path, _BOX_COLUMNS)]
    pedestrian_path = _get_sibling_path(vehicle_path, "pedestrian")
    if pedestrian_path and pedestrian_path.exists() and _read_first_lines(pedestrian_path)[1]:
        track_tables.append(_read_track_file(pedestrian_path, ()))
    table = pd.concat(track_tables, ignore_index=True)
    table["scene"] = pd.Series(_get_recording_name(vehicle_path), table.index, dtype=object)
    return table


def _read_track_file(path: Path, box_columns: tuple[str, ...]) -> pd.DataFrame:
    track_table = read_csv_table(path, ("track", "category"), ("time", "x", "y", *box_columns), (), _COLUMN_MAPPING)
    track_table["time"] /= 1000

    def describe_unknown(index: int) -> str:
        line, category = track_table[["line", "category"]].iloc[index]
        return f"{path}, line {line}: agent_type is {category!r}, which is no known category"

    track_table["agent_type"], _ = classify_rows(track_table["category"], describe_unknown)
    return track_table
