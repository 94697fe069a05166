"""The `LogReader` for track tables, from a CSV file or a DataFrame, in the units that the user specifies."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from leaksim.errors import InputError
from leaksim.log_options import CATEGORY_TYPE_NAMES, TRACK_TABLE_COLUMNS, LogOptions
from leaksim.portable.enums import AgentType
from leaksim.scenes.csv_reader import read_csv_chunks, read_dataframe_chunks
from leaksim.scenes.logs.categories import classify_category, is_category_excluded
from leaksim.scenes.logs.compact_table import CompactTable
from leaksim.scenes.logs.motion_checks import may_be_frame_indices
from leaksim.scenes.logs.nuscenes_ego import EGO_LENGTH_M, REAR_AXLE_OFFSET_M
from leaksim.scenes.logs.raw_tracks import EGO_TRACK, NUMERIC_COLUMNS, RawTracks
from leaksim.scenes.logs.splits import complete_splits
from leaksim.scenes.table_cells import TableSchema
from leaksim.units import BoolArray, IntArray, RecordArray
lazy from leaksim.scenes.logs.recordings import split_recordings

FORMAT_DESCRIPTION = "a track table (a CSV file)"

_FLOAT_COLUMNS = (*NUMERIC_COLUMNS, "z")
_TEXT_COLUMNS = [name for name in TRACK_TABLE_COLUMNS if name not in _FLOAT_COLUMNS]
_OPTIONAL_COLUMNS = ("scene", "z", "heading", "category", "split", "location", "sample_token")
_TIME_UNITS_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_EXCLUDED_TYPE, _UNKNOWN_TYPE = -1, -2


def find_inputs(path: Path) -> list[Path]:
    """Return `[path]`, unless it is a directory or a Parquet or Feather file."""
    return [] if path.is_dir() or path.suffix in (".parquet", ".feather") else [path]


def read_inputs(input_paths: list[Path], source_name: str, options: LogOptions) -> Iterator[RawTracks]:
    """Read the file in `input_paths`, which equals `source_name`, with the column names and units in `options`."""
    for path in input_paths:
        yield from read_track_table(path, options)


def read_track_table(data: Path | pd.DataFrame, options: LogOptions) -> Iterator[RawTracks]:
    """Yield the track table `data` in SI units and batches of whole scenes, given its conventions in `options`."""
    for raw_tracks in _read_batches(data, options):
        yield from split_recordings(raw_tracks) if options.each_ego else [raw_tracks]


def _read_batches(data: Path | pd.DataFrame, options: LogOptions) -> Iterator[RawTracks]:
    schema = TableSchema(
        _TEXT_COLUMNS,
        _FLOAT_COLUMNS,
        _OPTIONAL_COLUMNS,
        options.get_column_mapping(),
        nullable=("length", "width"),
        lenient=("z",),
        time_column="time",
    )
    if isinstance(data, Path):
        source_name, row_label, default_scene = str(data), "line", data.name.split(".")[0] or data.name
        table = CompactTable(read_csv_chunks(data, schema))
    else:
        source_name, row_label, default_scene = "the DataFrame", "row", "table"
        table = CompactTable(read_dataframe_chunks(data, schema))
    error_prefix = f"{source_name}, {row_label}"
    _check_scene_names(table, error_prefix)
    notes = _describe_time_assumptions(table, options)
    is_ego_track = np.zeros(len(table.names["track"]), dtype=bool)
    rear_axle_offset_m, hashed_splits = REAR_AXLE_OFFSET_M, None
    if not options.each_ego:
        is_ego_track = _find_ego_tracks(table, options.ego, source_name)
        table.names["track"][is_ego_track] = EGO_TRACK
        ego_lengths_m = np.concatenate([records["length"][is_ego_track[records["track"]]] for records in table.records])
        # The nuScenes offset scaled to this ego's length. Dividing first keeps it exact for a table made from nuScenes.
        rear_axle_offset_m = float(np.median(ego_lengths_m)) / EGO_LENGTH_M * REAR_AXLE_OFFSET_M
        if "scene" in table.names:
            hashed_splits = _assign_missing_splits(table)
            notes += _describe_hashed_splits(hashed_splits, options)
    type_by_category = _classify_categories(table, is_ego_track, options, error_prefix)
    remaining_row_count = sum(map(len, table.records))
    for records in table.pop_scene_batches():
        remaining_row_count -= len(records)
        track_table = _decode_records(records, table, default_scene, options)
        if hashed_splits is not None:
            row_splits = hashed_splits[records["scene"]]
            track_table["split"] = track_table["split"].where(row_splits == "", row_splits)
        agent_types = type_by_category[records["category"] if "category" in table.names else 0]
        track_table["agent_type"] = np.where(is_ego_track[records["track"]], AgentType.VEHICLE, agent_types).astype(
            np.int8
        )
        is_excluded = track_table["agent_type"] == _EXCLUDED_TYPE
        excluded_counts = track_table["category"][is_excluded].value_counts().to_dict()
        if is_excluded.all():
            raise InputError(f"{source_name}: every row of scene {track_table['scene'][0]!r} has an excluded category")
        yield RawTracks(
            track_table[~is_excluded] if excluded_counts else track_table,
            source_name,
            rear_axle_offset_m,
            excluded_counts,
            notes=() if remaining_row_count else tuple(notes),
            row_label=row_label,
        )


def _decode_records(records: RecordArray, table: CompactTable, default_scene: str, options: LogOptions) -> pd.DataFrame:
    """Return `records` of `table` with every track table column, in SI units."""
    present_columns = records.dtype.names or ()
    index = pd.RangeIndex(len(records))
    columns = {
        name: pd.Series(table.names[name][records[name]] if name in present_columns else "", index, dtype=object)
        for name in _TEXT_COLUMNS
    }
    track_table = pd.DataFrame(
        columns | {name: records[name] if name in present_columns else np.nan for name in _FLOAT_COLUMNS}
    )
    track_table["line"] = records["line"].astype(np.int64)
    if track_table["scene"][0] == "":
        track_table["scene"] = pd.Series(default_scene, index, dtype=object)
    if not table.has_timestamps:
        track_table["time"] /= _TIME_UNITS_PER_SECOND[options.time_unit]
    if options.angle_unit == "deg":
        track_table["heading"] = np.radians(track_table["heading"])
    return track_table


def _check_scene_names(table: CompactTable, error_prefix: str) -> None:
    """Reject a table in which only some rows have a scene name."""
    scene_names = table.names.get("scene", np.array([]))
    if len(scene_names) > 1 and (is_unnamed := scene_names == "").any():
        for records in table.records:
            if len(line_numbers := records["line"][is_unnamed[records["scene"]]]):
                raise InputError(f"{error_prefix} {line_numbers[0]}: scene has no value")


def _describe_time_assumptions(table: CompactTable, options: LogOptions) -> list[str]:
    """Return a note if the times could be frame indices, which at 2 Hz no check can tell from a 1 Hz log."""
    if table.has_timestamps or not all(may_be_frame_indices(records["time"], options) for records in table.records):
        return []
    return ["every time is an integer, and is read as seconds; if it is a frame index, divide it by the frame rate"]


def _find_ego_tracks(table: CompactTable, ego_name: str, source_name: str) -> BoolArray:
    """Return the mask of the track names of `table` that equal `ego_name`, ignoring case."""
    track_names = table.names["track"]
    is_ego_track = np.array([name.lower() == ego_name.strip().lower() for name in track_names])
    if not is_ego_track.any():
        row_counts = table.count_rows("track")
        if row_counts.max() == 1 and len(row_counts) > 1:
            raise InputError(f"{source_name}: every track has one row; a track id must not change between frames")
        longest_tracks = ", ".join(map(repr, track_names[np.argsort(-row_counts, kind="stable")[:5]]))
        raise InputError(
            f"{source_name} has no track {ego_name!r}; pass the ego's track name to --ego (the longest tracks are "
            f"{longest_tracks}), or --each-ego for a recording in a fixed frame that has no ego"
        )
    if (track_names[~is_ego_track] == EGO_TRACK).any():
        raise InputError(f"{source_name} has a track named {EGO_TRACK!r}, but --ego is {ego_name!r}; rename that track")
    return is_ego_track


def _assign_missing_splits(table: CompactTable) -> NDArray[np.object_]:
    """Return the hash-based split of each scene of `table`, or "" if its rows have a split.

    The assignment considers the whole table, so that it does not depend on the division into batches.
    """
    scene_names = table.names["scene"]
    has_split, is_val = np.zeros((2, len(scene_names)), dtype=bool)
    if "split" in table.names:
        split_names = np.array([name.lower() for name in table.names["split"]])
        for records in table.records:
            has_split[records["scene"][(split_names != "")[records["split"]]]] = True
            is_val[records["scene"][(split_names == "val")[records["split"]]]] = True
    return np.where(has_split, "", complete_splits(scene_names.tolist(), has_split, is_val))


def _describe_hashed_splits(hashed_splits: NDArray[np.object_], options: LogOptions) -> list[str]:
    """Return a note with the number of scenes that their `hashed_splits` exclude from evaluation, if any."""
    omitted_count = int(((hashed_splits != "") & (hashed_splits != options.split)).sum())
    if options.split == "all" or options.scenes or len(hashed_splits) == 1 or not omitted_count:
        return []
    return [
        f"{omitted_count:,} of {len(hashed_splits):,} scenes are not evaluated, because they have no split and a hash "
        f"of their name did not assign them to {options.split}; pass --split all, or add a split column"
    ]


def _classify_categories(
    table: CompactTable, is_ego_track: BoolArray, options: LogOptions, error_prefix: str
) -> IntArray:
    """Return the `AgentType` or `_EXCLUDED_TYPE` of each category of `table`. Only the ego's may be unknown."""
    category_mapping = options.get_category_mapping()
    categories = table.names.get("category", np.array([""], dtype=object))

    def get_type_code(category: str) -> int:
        key = category.lower()  # a DataFrame holds integer class ids as floats if any is missing
        if type_name := category_mapping.get(key) or category_mapping.get(re.sub(r"^(\d+)\.0$", r"\1", key)):
            return _EXCLUDED_TYPE if type_name == "exclude" else AgentType[type_name.upper()]
        if is_category_excluded(category, categories):
            return _EXCLUDED_TYPE
        return _UNKNOWN_TYPE if (agent_type := classify_category(category)) is None else agent_type

    type_codes = np.array([get_type_code(category) for category in categories], dtype=np.int8)
    is_unknown_category = type_codes == _UNKNOWN_TYPE
    for records in table.records if is_unknown_category.any() else ():
        unknown_rows = records[is_unknown_category[records["category"]] & ~is_ego_track[records["track"]]]
        if len(unknown_rows):
            names = categories[pd.unique(unknown_rows["category"])[:8]]
            raise InputError(
                f"{error_prefix} {unknown_rows['line'][0]}: unknown category {', '.join(map(repr, names))}; pass "
                f"--categories {f'{names[0]}=TYPE'!r}, where TYPE is one of {', '.join(CATEGORY_TYPE_NAMES)}"
            )
    return type_codes
