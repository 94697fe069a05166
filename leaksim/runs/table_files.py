"""A run's tables as CSV files, which keep their column types and never hold a spreadsheet formula."""

import io
import re
from pathlib import Path
from typing import Any

import pandas as pd

from leaksim.errors import InputError
from leaksim.storage import compute_hash, write_atomically
from leaksim.text_escaping import FORMULA_START

_ESCAPED_TEXT_START = rf"^(?='|{FORMULA_START})"
"""Text that a spreadsheet would evaluate is written with a leading apostrophe, which `read_run_table` removes."""


def _compute_checksum(content: bytes) -> str:
    """Return a hash of `content` that is independent of line endings, which Git's autocrlf converts."""
    return compute_hash(re.sub(rb"\r+\n", b"\n", content) if b"\r" in content else content)


def _escape_column(column: pd.Series) -> pd.Series:
    texts = column.astype(object).fillna("").astype(str)
    return texts.map({text: re.sub(_ESCAPED_TEXT_START, "'", text) for text in texts.unique()})


def encode_run_table(table: pd.DataFrame) -> tuple[bytes, dict[str, Any]]:
    """Return `table` as CSV, and its schema for `run.json`: the row count, column types and checksum."""
    escaped_columns = {
        name: _escape_column(table[name]) for name in table if not pd.api.types.is_numeric_dtype(table[name])
    }
    content = table.assign(**escaped_columns).to_csv(index=False, lineterminator="\n").encode()
    dtypes = {name: "text" if name in escaped_columns else str(table[name].dtype) for name in table}
    return content, {"rows": len(table), "columns": dtypes, "checksum": _compute_checksum(content)}


def write_run_table(path: Path, table: pd.DataFrame) -> dict[str, Any]:
    """Write `table` to `path`, and return its schema for `run.json`."""
    content, schema = encode_run_table(table)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
    return schema


def read_run_table(path: Path, schema: dict[str, Any]) -> pd.DataFrame:
    """Read the table at `path`. Raises `InputError` unless it matches `schema`, from `write_run_table`.

    A schema from release 0.1.0 has no checksum, so only its shape and the final newline are verified.
    """
    text_columns = [name for name, dtype in schema["columns"].items() if dtype == "text"]
    dtypes = schema["columns"] | dict.fromkeys(text_columns, str)
    na_values = {name: [""] for name in dtypes if name not in text_columns}
    try:
        content = path.read_bytes()
        if re.match(rb"[^\n]*\r\n", content):  # the conversion to CRLF also applies to newlines inside cells
            content = content.replace(b"\r\n", b"\n")
        table = pd.read_csv(io.BytesIO(content), dtype=dtypes, keep_default_na=False, na_values=na_values)
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise InputError(f"{path} is missing or corrupt: {error}") from error
    if list(table.columns) != list(dtypes) or len(table) != schema["rows"]:
        raise InputError(
            f"{path} was modified or truncated: the run wrote {schema['rows']} rows of {len(dtypes)} columns"
        )
    if not content.endswith(b"\n"):
        raise InputError(f"{path} was modified or truncated: its last row has no newline")
    if "checksum" in schema and _compute_checksum(content) != schema["checksum"]:
        raise InputError(f"{path} was modified or truncated: its checksum differs from the one in run.json")
    return table.assign(**{name: table[name].str.removeprefix("'") for name in text_columns})
