"""The CSV reader for track tables and readouts: dialect detection, column selection and validation around pandas."""

import bz2
import csv
import gzip
import io
import json
import lzma
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from leaksim.errors import InputError
from leaksim.scenes.table_cells import (
    NA_VALUES,
    TableChunk,
    TableSchema,
    convert_chunks,
    normalize_cell,
    transform_text_cells,
)
from leaksim.text_escaping import unescape_formula

MAX_TABLE_ROWS = 20_000_000
MAX_TABLE_CELLS = 400_000_000
MAX_TABLE_BYTES = 2 * 2**30
"""Maximum size of a table after decompression."""
MAX_LINE_BYTES = 2**20
ROWS_PER_CHUNK = 200_000
_MAX_CELLS_PER_CHUNK = 4_000_000
_HEADER_SEARCH_LINES = 50
_DELIMITERS = ",;\t|"


def read_csv_table(
    path: str | Path,
    text: Sequence[str] = (),
    numbers: Sequence[str] = (),
    optional: Sequence[str] = (),
    column_mapping: Mapping[str, str] | None = None,
) -> pd.DataFrame:
    """Return the requested columns of a CSV file, and the column `line`: each row's line number in the file.

    Args:
        path: the file, optionally compressed as .gz, .bz2, .xz or .zip.
        text: the names of the string columns.
        numbers: the names of the float64 columns. Their values must be finite.
        optional: the columns that may be absent or have empty cells, which become "" or NaN.
        column_mapping: the file's name for each requested column that it names differently.
    """
    schema = TableSchema(text, numbers, optional, column_mapping or {})
    table = pd.concat([pd.DataFrame(chunk.columns) for chunk in read_csv_chunks(Path(path), schema)], ignore_index=True)
    table = table.assign(**{name: "" for name in text if name not in table})
    return table.reindex(columns=[*text, *numbers, "line"]).astype(dict.fromkeys(text, object))


def read_csv_chunks(path: Path, schema: TableSchema) -> Iterator[TableChunk]:
    """Yield the columns of `schema` that the CSV file `path` has, `ROWS_PER_CHUNK` rows at a time."""
    header_names = _resolve_header_names(schema)
    try:
        line_count = _count_lines(path)
        with _open_decompressed(path) as binary_file:
            encoding = json.detect_encoding(binary_file.peek(4)[:4])
            file = io.TextIOWrapper(binary_file, encoding, errors="backslashreplace")
            header_line, delimiter, header = _find_header(list(islice(file, _HEADER_SEARCH_LINES)), header_names, path)
            column_indices = _find_column_indices(header, schema, str(path))
            if line_count * len(header) > MAX_TABLE_CELLS:
                raise InputError(f"{path} has more than {MAX_TABLE_CELLS:,} cells, the limit; drop some columns")
            file.seek(0)
            list(islice(file, header_line))  # pandas' `skiprows` would interpret quotes above the header
            numeric_indices = [column_indices[name] for name in schema.numbers if name in column_indices]
            chunks = _parse_rows(file, delimiter, len(header), numeric_indices, header_line + 1)
            yield from convert_chunks(chunks, column_indices, schema, str(path), "line")
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        if "out of memory" in str(error):
            raise InputError(f"{path} cannot be read: out of memory") from None
        line_match = re.search(r"(?:line|row) (\d+)", str(error))
        line_number = header_line + (int(line_match[1]) if line_match else 1)
        if "inside string" in str(error):  # pandas counts from 0 in this message
            raise InputError(f"{path}, line {line_number + 1}: unterminated quote") from None
        raise InputError(
            f"{path}, line {line_number}: the row has more cells than the header's {len(header)}"
        ) from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, csv.Error) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}") from None


def read_dataframe_chunks(table: pd.DataFrame, schema: TableSchema) -> Iterator[TableChunk]:
    """Yield the columns of `schema` that `table` has, `ROWS_PER_CHUNK` rows at a time."""
    source_name = "the DataFrame"
    check_row_count(len(table), source_name)
    column_indices = _find_column_indices([normalize_cell(name).lower() for name in table.columns], schema, source_name)
    table = table.reset_index(drop=True)
    chunks = (table.iloc[start : start + ROWS_PER_CHUNK] for start in range(0, len(table), ROWS_PER_CHUNK))
    return convert_chunks(chunks, column_indices, schema, source_name, "row")


def check_row_count(row_count: int, source_name: str | Path) -> None:
    """Raise an `InputError` that names `source_name` if `row_count` exceeds `MAX_TABLE_ROWS`."""
    if row_count > MAX_TABLE_ROWS:
        raise InputError(f"{source_name} has more than {MAX_TABLE_ROWS:,} rows, the limit; pass a subset")


def _open_decompressed(path: Path) -> Any:
    """Open `path` as a buffered binary file, decompressing it according to its suffix."""
    suffix = path.suffix.lower()
    if suffix != ".zip":
        module: Any = {".gz": gzip, ".bz2": bz2, ".xz": lzma}.get(suffix, io)
        return module.open(path, "rb")
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
        if len(members) != 1:
            raise InputError(f"{path} contains {len(members)} files, expected 1; extract the table, or save it as CSV")
        return archive.open(members[0])


def _resolve_header_names(schema: TableSchema) -> dict[str, str]:
    """Return the normalized, lowercase name to find in the header for each column of `schema`."""
    names = [*schema.text, *schema.numbers]
    return {name: normalize_cell(schema.column_mapping.get(name, name)).lower() for name in names}


def _count_lines(path: Path) -> int:
    """Count the lines of `path` in constant memory, so that an oversized file is rejected before it is loaded."""
    byte_count = line_feed_count = carriage_return_count = 0
    has_unterminated_line = False
    with _open_decompressed(path) as file:
        while block := file.read(MAX_LINE_BYTES):
            byte_count += len(block)
            has_unterminated_line = block[-1] not in b"\r\n"
            byte_values = np.frombuffer(block, np.uint8)
            block_line_feeds = int(np.count_nonzero(byte_values == ord("\n")))
            block_carriage_returns = int(np.count_nonzero(byte_values == ord("\r")))
            if len(block) == MAX_LINE_BYTES and not (block_line_feeds or block_carriage_returns):
                raise InputError(f"{path} has a line of over {MAX_LINE_BYTES:,} bytes, so it is not a CSV table")
            if max(byte_count, path.stat().st_size) > MAX_TABLE_BYTES:
                raise InputError(f"{path} exceeds {MAX_TABLE_BYTES:,} bytes uncompressed, the limit; pass a subset")
            line_feed_count += block_line_feeds
            carriage_return_count += block_carriage_returns
            check_row_count(max(line_feed_count, carriage_return_count) - 1, path)
    return max(line_feed_count, carriage_return_count) + int(has_unterminated_line)


def _find_header(lines: list[str], header_names: dict[str, str], path: Path) -> tuple[int, str, list[str]]:
    """Return the 1-based line number, delimiter and cells of the first of `lines` with the most `header_names`."""
    if not any(line.strip() for line in lines):
        raise InputError(f"{path} is empty")
    if "\0" in lines[0]:
        raise InputError(f"{path} is not a text file; save the table as CSV")
    candidates = []
    for (line_number, line), delimiter in product(enumerate(lines, 1), _DELIMITERS):
        (row,) = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
        candidates.append((line_number, delimiter, [unescape_formula(normalize_cell(cell)).lower() for cell in row]))
    expected_names = set(header_names.values())

    def score_candidate(candidate: tuple[int, str, list[str]]) -> tuple[int, bool]:
        _, _, cells = candidate
        return len(expected_names.intersection(cells)), len(cells) > 1

    return max(candidates, key=score_candidate)


def _find_column_indices(header: list[str], schema: TableSchema, source_name: str) -> dict[str, int]:
    """Return the index in `header` of each column that is present. A remapped column is required even if optional."""
    header_names = {
        name: header_name
        for name, header_name in _resolve_header_names(schema).items()
        if name not in schema.lenient or header.count(header_name) < 2
    }
    missing_names = [
        header_name
        for name, header_name in header_names.items()
        if header_name not in header and (name not in schema.optional or name != header_name)
    ]
    if missing_names:
        missing = ", ".join(map(repr, missing_names))
        available = ", ".join(repr(name[:30]) for name in header[:20])
        raise InputError(f"{source_name} has no column {missing}; its columns are {available}")
    for header_name in header_names.values():
        if header.count(header_name) > 1:
            raise InputError(f"{source_name} has {header.count(header_name)} columns named {header_name!r}")
    return {name: header.index(header_name) for name, header_name in header_names.items() if header_name in header}


def _parse_rows(
    file: TextIO, delimiter: str, column_count: int, numeric_indices: list[int], first_line: int
) -> Iterator[pd.DataFrame]:
    """Parse and unescape the rest of `file` in chunks that keep blank lines, indexed by line from `first_line`."""
    reader = pd.read_csv(
        file,
        sep=delimiter,
        names=range(column_count),
        index_col=False,
        # The dtype "category" would parse a chunk's names as numbers if it can, and merge 007 with 7.
        dtype={index: object for index in range(column_count) if index not in numeric_indices},
        keep_default_na=False,
        na_values=dict.fromkeys(numeric_indices, NA_VALUES),
        skip_blank_lines=False,
        skipinitialspace=True,
        chunksize=min(ROWS_PER_CHUNK, _MAX_CELLS_PER_CHUNK // column_count),
        low_memory=False,
    )
    while True:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):  # it drops extra cells
            cells = next(reader, None)
        if cells is None:
            return
        lines_per_row = np.ones(len(cells), dtype=np.int64)
        for column_index, column in cells.select_dtypes(exclude="number").items():
            value_indices, unique_values = pd.factorize(column)
            line_break_counts = [str(value).count("\n") for value in unique_values.tolist()]  # inside quoted cells
            lines_per_row += np.array([*line_break_counts, 0])[value_indices]
            encoded_column = pd.Series(pd.Categorical.from_codes(value_indices, unique_values), cells.index)
            cells[column_index] = transform_text_cells(encoded_column, unescape_formula)
        cells.index = first_line + np.cumsum(lines_per_row) - lines_per_row
        first_line += int(lines_per_row.sum())
        yield cells
