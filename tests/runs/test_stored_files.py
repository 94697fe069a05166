"""Detection of corrupt tables and chunk files."""

import numpy as np
import pandas as pd
import pytest

from leaksim.errors import InputError
from leaksim.runs.chunk_files import CHUNK_READ_ERRORS, read_table_columns, serialize_result
from leaksim.runs.table_files import read_run_table, write_run_table

TABLE = pd.DataFrame({"scene": ["first\nline", "=second"], "progress": [1.25, 123.456]})


@pytest.fixture
def path(tmp_path):
    return tmp_path / "episodes.csv"


@pytest.mark.parametrize(("original", "replacement"), [(b"456\n", b"4"), (b"456\n", b"4\n"), (b"1.25", b"1.26")])
def test_truncated_or_edited_table_is_rejected(path, original, replacement):
    schema = write_run_table(path, TABLE)
    path.write_bytes(path.read_bytes().replace(original, replacement))
    with pytest.raises(InputError, match=r"episodes\.csv was modified or truncated"):
        read_run_table(path, schema)


def test_table_is_unchanged_by_conversion_to_crlf(path):
    schema = write_run_table(path, TABLE)
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    pd.testing.assert_frame_equal(read_run_table(path, schema), TABLE)


def test_table_without_checksum_is_read_unless_truncated(path):
    schema = write_run_table(path, TABLE)
    del schema["checksum"]
    pd.testing.assert_frame_equal(read_run_table(path, schema), TABLE)
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(InputError, match="no newline"):
        read_run_table(path, schema)


def test_corrupt_byte_in_chunk_is_detected_or_has_no_effect(tmp_path):
    path, actions = tmp_path / "chunk.npz", np.arange(5)
    archive = serialize_result({"episodes": TABLE, "actions": actions})
    for index in range(len(archive)):
        path.write_bytes(archive[:index] + bytes([archive[index] ^ 0x41]) + archive[index + 1 :])
        try:
            columns = read_table_columns(path)
        except CHUNK_READ_ERRORS:
            continue
        assert [values.tolist() for values in columns.values()] == list(TABLE.to_dict("list").values())
        with np.load(path) as arrays:
            np.testing.assert_array_equal(arrays["actions"], actions)
