"""Conversion of datetimes, times of day and durations, written as text, to seconds."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from leaksim.units import BoolArray, FloatArray

_TIMESTAMP_PATTERN = r"\d:\d\d|\dT\d|^\d{4}-\d\d-\d\d$"
_DURATION_PATTERN = r"(?:-?\d+ days?,? )?[-+]?\d+:\d\d:\d\d(?:\.\d+)?"
_YEAR_LAST_PATTERN = r"^(\d\d?)[./-](\d\d?)[./-](\d{4}|\d\d)\b,?"
_MONTH_GROUPS = (1, 2)
"""The groups of `_YEAR_LAST_PATTERN` that may be the month."""
_EPOCH = pd.Timestamp(0, unit="s", tz="UTC")


def is_timestamp_text(text: str) -> bool:
    """Return whether `text` has the form of a datetime, a time of day or a duration, as opposed to a number."""
    return re.search(_TIMESTAMP_PATTERN, text) is not None


class TimestampParser:
    """Parses one column in chunks, under each order of day and month that no value has contradicted yet."""

    def __init__(self) -> None:
        self._offsets_s: dict[int, float] = {}
        """For each remaining month group, the offset that makes the column's first value agree with the other's."""

    def parse_seconds(self, values: Sequence[str]) -> tuple[FloatArray, BoolArray]:
        """Return `values` [V] in s from a fixed origin, and the mask [V] of those that depend on the day-month order.

        An empty value gives NaN and an invalid one infinity. A datetime without a time zone is read as UTC.
        """
        texts = pd.Series(values, dtype=object).str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
        is_empty = (texts == "").to_numpy()
        if not texts.str.match(_YEAR_LAST_PATTERN).any():
            seconds = _parse_year_first(texts)
            return np.where(np.isnan(seconds) & ~is_empty, np.inf, seconds), np.zeros(len(texts), dtype=bool)
        parsed = {group: _parse_year_first(_reorder_dates(texts, group)) for group in self._offsets_s or _MONTH_GROUPS}
        min_invalid_count = min(np.isnan(seconds).sum() for seconds in parsed.values())
        parsed = {group: seconds for group, seconds in parsed.items() if np.isnan(seconds).sum() == min_invalid_count}
        first_index = is_empty.argmin()
        reference_s = next(iter(parsed.values()))[first_index]
        self._offsets_s = {
            group: self._offsets_s.get(group, np.nan_to_num(np.round(reference_s - seconds[first_index])))
            for group, seconds in parsed.items()
        }
        candidates_s = np.array([seconds + self._offsets_s[group] for group, seconds in parsed.items()])
        is_ambiguous = np.ptp(candidates_s, axis=0) > 1
        return np.where(np.isnan(candidates_s[0]) & ~is_empty, np.inf, candidates_s[0]), is_ambiguous


def _reorder_dates(texts: pd.Series, month_group: int) -> pd.Series:
    """Rewrite the dates in `texts` that end in the year as YYYY-MM-DD, taking the month from `month_group`."""

    def format_date(match: re.Match[str]) -> str:
        month, day = int(match[month_group]), int(match[3 - month_group])
        year = match[3] if len(match[3]) == 4 else f"20{match[3]}"
        return f"{year}-{month:02}-{day:02}" if month <= 12 else "invalid"  # pandas would swap them back

    return texts.str.replace(_YEAR_LAST_PATTERN, format_date, regex=True)


def _parse_year_first(texts: pd.Series) -> FloatArray:
    """Return `texts`, in which no numeric date starts with the day or month, in s. An invalid value gives NaN."""
    texts = texts.str.replace(r"^(\d\d?:\d\d\.\d+)$", r"00:\1", regex=True)  # a spreadsheet's mm:ss.0
    is_duration = texts.str.fullmatch(_DURATION_PATTERN)
    if is_duration.any():
        return pd.to_timedelta(texts.where(is_duration), errors="coerce").dt.total_seconds().to_numpy()
    texts = texts.where(texts.str.contains(_TIMESTAMP_PATTERN))
    seconds = pd.Series(np.nan, texts.index)
    for date_format in ("ISO8601", "mixed"):  # the second is general, but parses one value at a time
        datetimes = pd.to_datetime(texts[seconds.isna()], format=date_format, utc=True, errors="coerce")
        seconds = seconds.fillna((datetimes - _EPOCH).dt.total_seconds())
    return seconds.to_numpy()
