"""Formatting of numbers and confidence intervals (CIs) for table cells."""

from collections.abc import Hashable, Mapping
from typing import Any

import pandas as pd

type TableRow = Mapping[Hashable, Any]
"""One row of a run table, by column name."""

CI_SUFFIXES = ("", "_low", "_high")
"""The column name suffixes of an estimate and of the bounds of its confidence interval."""


def format_decimal(value: float, decimals: int = 2) -> str:
    """Format `value` with `decimals` digits after the point and no negative zero. NaN gives an empty string."""
    if pd.isna(value):
        return ""
    return f"{value:z.{decimals}f}".replace("inf", "∞")


def format_with_ci(value: float, low: float, high: float, decimals: int = 2, separator: str = " ") -> str:
    """Format `value`, `separator` and `[low, high]` with `decimals` digits. An undefined interval is omitted."""
    text = format_decimal(value, decimals)
    if pd.isna(value) or pd.isna(low):
        return text
    return f"{text}{separator}[{format_decimal(low, decimals)}, {format_decimal(high, decimals)}]"


def format_beta(row: TableRow) -> str:
    """Format the β of `row`, which is from a leak test's table `summary` or `leak`, with its confidence interval."""
    return format_with_ci(row["beta"], row["low"], row["high"])


def format_row_estimate(row: TableRow, column: str, decimals: int = 2, scale: float = 1.0, separator: str = " ") -> str:
    """Format `scale` × `row[column]` and its confidence interval, which is omitted if its width is zero.

    `decimals` and `separator` are as in `format_with_ci`.
    """
    value, low, high = (scale * row[column + suffix] for suffix in CI_SUFFIXES)
    return format_decimal(value, decimals) if low == high else format_with_ci(value, low, high, decimals, separator)


def format_all_cells(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with every number formatted, and spaces for the underscores in its column names."""
    cells = table.map(lambda value: value if isinstance(value, str) else format_decimal(value))
    return cells.rename(columns=lambda column: column.replace("_", " "))


def drop_empty_columns(cells: pd.DataFrame) -> pd.DataFrame:
    """Return `cells` without the columns that hold only empty strings."""
    return cells.loc[:, (cells != "").any()]
