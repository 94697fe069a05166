"""Serialization of one job's result, as an `.npz` archive that is read without unpickling."""

import io
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

type JobResult = dict[str, Any]
"""DataFrames, which are concatenated across jobs, and arrays, which are only stored."""

CHUNK_READ_ERRORS = (OSError, ValueError, EOFError, KeyError, RuntimeError, zipfile.BadZipFile, zlib.error)
"""The exceptions that reading a corrupt chunk file can raise."""


def serialize_result(job_result: JobResult) -> bytes:
    """Return the archive of `job_result`. A table's columns are stored under the keys `table/column`."""
    arrays = {}
    for name, table_or_array in job_result.items():
        if not isinstance(table_or_array, pd.DataFrame):
            arrays[name] = table_or_array
            continue
        for column, column_values in table_or_array.items():
            is_numeric = pd.api.types.is_numeric_dtype(column_values)
            arrays[f"{name}/{column}"] = (
                column_values.to_numpy() if is_numeric else np.array(column_values.tolist(), dtype=str)
            )
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for key, array in arrays.items():
            np.save(content := io.BytesIO(), array, allow_pickle=False)
            # Floats barely compress, and deflating them would take 3% of a sweep's time.
            compression = zipfile.ZIP_DEFLATED if np.asarray(array).dtype.kind in "Uib" else zipfile.ZIP_STORED
            archive.writestr(zipfile.ZipInfo(f"{key}.npy"), content.getvalue(), compression, compresslevel=1)
    return buffer.getvalue()


def _verify_archive(path: Path) -> None:
    """Raise `BadZipFile` unless the archive `path` lists all of its entries, and each matches its CRC."""
    content = path.read_bytes()
    entry_count = int.from_bytes(content[-12:-10], "little")  # from the end record, which `zipfile` does not check
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if len(archive.infolist()) != entry_count or archive.testzip():
            raise zipfile.BadZipFile(f"{path} is corrupt")


def read_table_columns(file: Path | io.BytesIO) -> dict[str, Any]:
    """Return the table columns in the archive `file`, by key. A stored file is verified in full, arrays included."""
    if isinstance(file, Path):
        _verify_archive(file)
    with np.load(file, allow_pickle=False) as arrays:
        return {key: arrays[key] for key in arrays if "/" in key}


def concatenate_tables(job_columns: Sequence[dict[str, Any]]) -> dict[str, pd.DataFrame]:
    """Return the tables of all jobs, from the result of `read_table_columns` for each in `job_columns`."""
    tables: dict[str, dict[str, Any]] = {}
    for key in dict.fromkeys(key for columns in job_columns for key in columns):
        name, column = key.split("/")
        tables.setdefault(name, {})[column] = np.concatenate(
            [columns[key] for columns in job_columns if key in columns]
        )
    return {name: pd.DataFrame(columns) for name, columns in tables.items()}
