"""Conversion of a table's cells to text, numbers and times, one chunk of rows at a time."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from leaksim.errors import InputError
from leaksim.scenes.timestamps import TimestampParser, is_timestamp_text
from leaksim.units import FloatArray

NA_VALUES = ["", "nan", "NaN", "NAN", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None"]


@dataclass(frozen=True)
class TableSchema:
    """The columns to read from a table."""

    text: Sequence[str] = ()
    numbers: Sequence[str] = ()
    """The float64 columns. Their values must be finite."""
    optional: Sequence[str] = ()
    """The columns that may be absent or have empty cells."""
    column_mapping: Mapping[str, str] = field(default_factory=dict)
    """The table's name for each column that it names differently."""
    nullable: Sequence[str] = ()
    """The columns that must be present but may have empty cells."""
    lenient: Sequence[str] = ()
    """The optional numeric columns in which an invalid cell counts as empty, and a duplicate header as absent."""
    time_column: str | None = None
    """The numeric column that may instead hold datetimes or durations, which are converted to seconds."""


@dataclass(frozen=True)
class TableChunk:
    """Consecutive non-blank rows of a table."""

    columns: dict[str, Any]
    """Each column that is present, as a `pd.Categorical` or a float64 array, and each row's position as `line`."""
    has_timestamps: bool
    """Whether the time column was converted to seconds from datetimes or durations."""


def normalize_cell(cell: object) -> str:
    """Return `cell` as NFC text without surrounding whitespace."""
    return unicodedata.normalize("NFC", str(cell)).strip()


def transform_text_cells(column: pd.Series, transform: Callable[[str], str]) -> pd.Series:
    """Return `column` with `transform` applied to the normalized text of its cells, wherever that changes the text."""
    if column.dtype.kind not in "OU":
        return column
    cells = column if isinstance(column.dtype, pd.CategoricalDtype) else column.astype("str")
    replacements = {
        cell: replacement
        for cell in cells.dropna().unique().tolist()
        if (replacement := transform(text := normalize_cell(cell))) != text
    }
    return cells.map(lambda cell: replacements.get(cell, cell)) if replacements else column


def convert_chunks(
    chunks: Iterable[pd.DataFrame],
    column_indices: dict[str, int],
    schema: TableSchema,
    source_name: str,
    row_label: str,
) -> Iterator[TableChunk]:
    """Convert and validate the cells of a table, and drop its blank rows.

    Args:
        chunks: consecutive rows, indexed by line number.
        column_indices: the position in `chunks` of each column of `schema` that is present.
        schema: the type of each column.
        source_name: the table's name in error messages.
        row_label: the word before a line number in error messages.
    """
    converter = _ChunkConverter(schema, f"{source_name}, {row_label}")
    has_rows = False
    for cells in chunks:
        chunk = converter.convert_chunk({name: cells.iloc[:, index] for name, index in column_indices.items()})
        if len(chunk.columns["line"]):
            has_rows = True
            yield chunk
    if not has_rows:
        raise InputError(f"{source_name} has no rows below its header")


def _factorize_cells(column: pd.Series) -> tuple[NDArray[np.intp], list[str]]:
    """Return each cell's index into the distinct normalized values. A missing cell has index -1, which selects ""."""
    value_indices, unique_values = pd.factorize(column)
    return value_indices, [*map(normalize_cell, unique_values.tolist()), ""]


def _convert_text_column(column: pd.Series) -> pd.Categorical:
    value_indices, unique_values = _factorize_cells(column)
    codes, categories = pd.factorize(pd.Index(unique_values, dtype=object))
    return pd.Categorical.from_codes(codes[value_indices], categories)


def _parse_number(cell: str) -> float:
    """Return the value of `cell`: NaN if it is empty, and infinity if it is not a number."""
    if cell in NA_VALUES:
        return np.nan
    try:
        return np.inf if "_" in cell else float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return np.inf


@dataclass
class _ChunkConverter:
    """Converts chunks, and requires one decimal separator and one kind of time across all of them."""

    schema: TableSchema
    error_prefix: str
    first_comma_context: str = ""
    has_decimal_point: bool = False
    has_timestamps: bool | None = None
    """None until the time column has had a value."""
    timestamp_parser: TimestampParser = field(default_factory=TimestampParser)

    def convert_chunk(self, columns: dict[str, pd.Series]) -> TableChunk:
        """Convert `columns`, which are indexed by line number."""
        schema = self.schema
        arrays: dict[str, Any] = {
            name: _convert_text_column(column) if name in schema.text else self._convert_numeric_column(name, column)
            for name, column in columns.items()
        }
        if self.first_comma_context and self.has_decimal_point:
            raise InputError(
                f"{self.first_comma_context}, but other numbers have decimal points; "
                "use one decimal separator and no thousands separator"
            )
        empty_masks = {name: array == "" if name in schema.text else np.isnan(array) for name, array in arrays.items()}
        has_data = ~np.logical_and.reduce(list(empty_masks.values()))
        arrays["line"] = line_numbers = next(iter(columns.values())).index.to_numpy()
        for name, is_empty in empty_masks.items():
            if name not in (*schema.optional, *schema.nullable) and (is_missing := is_empty & has_data).any():
                raise InputError(f"{self.error_prefix} {line_numbers[is_missing.argmax()]}: {name} has no value")
        return TableChunk({name: array[has_data] for name, array in arrays.items()}, bool(self.has_timestamps))

    def _convert_numeric_column(self, name: str, column: pd.Series) -> FloatArray:
        if name == self.schema.time_column and self._detect_timestamps(column):
            array, expected = self._convert_timestamps(name, column), "a date and time like those in other rows"
        else:
            array, expected = self._parse_numbers(name, column), "a finite number"
        is_invalid = np.isinf(array)
        if name in self.schema.lenient:
            return np.where(is_invalid, np.nan, array)
        if is_invalid.any():
            context = f"{self.error_prefix} {column.index[is_invalid.argmax()]}"
            cell = str(column.iloc[is_invalid.argmax()])[:40]
            has_separators = cell.count(",") + cell.count(".") > 1 and ":" not in cell
            hint = "; remove the thousands separator" if has_separators else ""
            raise InputError(f"{context}: {name} is {cell!r}, which is not {expected}{hint}")
        return array

    def _parse_numbers(self, name: str, column: pd.Series) -> FloatArray:
        """Return `column` as float64, with infinity for invalid cells. A comma is a decimal separator."""
        is_strict = name not in self.schema.lenient
        if column.dtype.kind in "fiu":
            array = column.to_numpy(dtype=np.float64, na_value=np.nan)
            self.has_decimal_point |= is_strict and bool((array > np.floor(array)).any())
            return array
        value_indices, unique_values = _factorize_cells(column)
        self.has_decimal_point |= is_strict and any("." in value for value in unique_values)
        comma_value = next((value for value in unique_values if "," in value), None)
        if is_strict and comma_value and not self.first_comma_context:
            line_number = column.index[np.argmax(value_indices == unique_values.index(comma_value))]
            self.first_comma_context = f"{self.error_prefix} {line_number}: {name} is {comma_value!r}"
        return np.array([_parse_number(value) for value in unique_values])[value_indices]

    def _detect_timestamps(self, column: pd.Series) -> bool:
        """Return whether the time column holds datetimes or durations, based on its first value in the table."""
        if self.has_timestamps is None and (
            first_value := next(filter(None, map(normalize_cell, column.dropna())), "")
        ):
            self.has_timestamps = column.dtype.kind in "mM" or is_timestamp_text(first_value)
        return bool(self.has_timestamps)

    def _convert_timestamps(self, name: str, column: pd.Series) -> FloatArray:
        """Return `column` in seconds, with NaN for empty cells and infinity for invalid ones."""
        value_indices, unique_values = _factorize_cells(column)
        seconds, is_ambiguous = self.timestamp_parser.parse_seconds(unique_values)
        if is_ambiguous.any():
            row_index = is_ambiguous[value_indices].argmax()
            raise InputError(
                f"{self.error_prefix} {column.index[row_index]}: {name} is {unique_values[value_indices[row_index]]!r},"
                " in which the order of day and month is ambiguous; write dates as YYYY-MM-DD"
            )
        return seconds[value_indices]
