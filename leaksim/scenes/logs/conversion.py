"""Conversion of any log to a track table, in memory or streamed to a file."""

import re
import shutil
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

lazy import pandas as pd

from leaksim.errors import InputError
from leaksim.log_options import TRACK_TABLE_COLUMNS, LogOptions
from leaksim.portable.enums import AgentType
from leaksim.scenes.logs.categories import classify_category, is_category_excluded
from leaksim.scenes.logs.duckdb_connection import connect_duckdb
from leaksim.scenes.logs.loading import LogInput, read_raw_tracks
from leaksim.scenes.logs.raw_tracks import NUMERIC_COLUMNS
from leaksim.scenes.logs.source import Log
from leaksim.storage import write_atomically
from leaksim.text_escaping import escape_formula
lazy from leaksim.scenes.csv_reader import check_row_count
lazy from leaksim.scenes.logs.validation import validate_tracks
lazy from leaksim.scenes.table_cells import transform_text_cells

_DEFAULT_OPTIONS = LogOptions()


def read_tracks(data: LogInput, options: LogOptions = _DEFAULT_OPTIONS) -> pd.DataFrame:
    """Return a log's road users as a track table: validated, but not resampled or filtered by scene.

    `data` and `options` are as for `open_log`. Times are in s from the ego's first row in each scene. Missing sizes
    are filled and missing headings are not. Empty optional columns are dropped.
    """
    track_table = pd.concat(read_track_batches(data, options), ignore_index=True)
    return track_table[
        [
            name
            for name in track_table
            if name in NUMERIC_COLUMNS or (track_table[name].notna() & (track_table[name] != "")).any()
        ]
    ]


def read_track_batches(
    data: LogInput, options: LogOptions, scene_names: Collection[str] | None = None
) -> Iterator[pd.DataFrame]:
    """Yield the rows of `read_tracks(data, options)` in batches of whole scenes, with all of `TRACK_TABLE_COLUMNS`.

    If `scene_names` is given, other scenes are omitted.
    """
    row_count = 0
    for raw_tracks in read_raw_tracks(data, options, scene_names):
        track_table = validate_tracks(raw_tracks, options).table
        if scene_names is not None:
            track_table = track_table[track_table["scene"].isin(scene_names)]
        row_count += len(track_table)
        check_row_count(row_count, raw_tracks.source_name)
        if len(track_table):
            yield track_table.assign(category=_get_portable_categories(track_table))[list(TRACK_TABLE_COLUMNS)]


def get_evaluated_scene_names(log: Log) -> set[str]:
    """Return the names that the evaluated clips of `log` have in the `scene` column of its track table."""
    clips = [log.clips[name] for name in log.evaluation_names]
    return {clip.name if clip.name == clip.scene else re.sub(r"~\d+$", "", clip.name) for clip in clips}


def _get_portable_categories(track_table: pd.DataFrame) -> pd.Series:
    """Return the categories of `track_table`, with the `agent_type` name wherever they parse as another type."""
    categories = track_table["category"].astype(object)
    type_by_category = {name: classify_category(name) for name in categories.unique() if not is_category_excluded(name)}
    is_portable = categories.map(type_by_category) == track_table["agent_type"]
    type_names = {agent_type.value: agent_type.name.lower() for agent_type in AgentType}
    return categories.where(is_portable, track_table["agent_type"].map(type_names))


def _escape_formulas(track_table: pd.DataFrame) -> pd.DataFrame:
    columns = [transform_text_cells(column, escape_formula) for _, column in track_table.items()]
    return pd.concat(columns, axis=1).rename(columns=lambda name: escape_formula(str(name)))


def write_track_table(frame: pd.DataFrame, path: str | Path) -> None:
    """Write the track table `frame` as CSV, replacing `path`. The file is compressed if `path` ends in .gz.

    Text that a spreadsheet would evaluate gets a leading apostrophe, which is removed when the file is read.
    """
    write_track_batches([frame], Path(path))


def write_track_batches(batches: Iterable[pd.DataFrame], path: Path) -> tuple[int, int]:
    """Write `batches` of whole scenes with equal columns to `path`, and return the row and scene counts."""
    if not path.name.lower().endswith((".csv", ".csv.gz")):
        raise InputError(f"{path}: a track table's file name must end in .csv or .csv.gz")
    compression: Literal["gzip", "none"] = "gzip" if path.suffix.lower() == ".gz" else "none"
    row_count = scene_count = 0
    try:
        with (
            write_atomically(path.absolute()) as temporary_path,
            temporary_path.open("wb") as file,
            TemporaryDirectory() as directory,
        ):
            batch_path = Path(directory, "batch")  # DuckDB cannot append, and concatenated gzip members are valid gzip
            for index, track_table in enumerate(batches):
                with connect_duckdb() as connection:
                    connection.from_df(_escape_formulas(track_table)).write_csv(
                        str(batch_path), header=index == 0, compression=compression
                    )
                with batch_path.open("rb") as batch_file:
                    shutil.copyfileobj(batch_file, file)
                row_count += len(track_table)
                scene_count += track_table["scene"].nunique() if "scene" in track_table else 1
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror or error}") from None
    except MemoryError:
        raise InputError(f"{path} cannot be written: out of memory") from None
    return row_count, scene_count
