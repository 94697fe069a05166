import bz2
import gzip
import lzma
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leaksim.errors import InputError
from leaksim.scenes import csv_reader
from leaksim.scenes.csv_reader import read_csv_table, read_dataframe_chunks
from leaksim.scenes.table_cells import TableSchema

CANONICAL_CSV = "name,x,y\n007,1.5,-2\nNA,1000.25,\nNoë,0.1,3e2\n"
COLUMN_ARGUMENTS = {"text": ["name"], "numbers": ["x", "y"], "optional": ["y"]}


def write_and_read(tmp_path, content, name="t.csv", **overrides):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_csv_table(tmp_path / name, **COLUMN_ARGUMENTS | overrides)


def assert_canonical_table(table):
    assert list(table.columns) == ["name", "x", "y", "line"]
    assert table["name"].tolist() == ["007", "NA", "Noë"]
    np.testing.assert_array_equal(table[["x", "y"]], [[1.5, -2], [1000.25, np.nan], [0.1, 300]])


CSV_BY_DIALECT = {
    "canonical": CANONICAL_CSV,
    "semicolons and decimal commas": CANONICAL_CSV.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'name,x,y\n007,"1,5",-2\nNA,"1000,25",\nNoë,"0,1",300\n',
    "tabs": CANONICAL_CSV.replace(",", "\t"),
    "pipes": CANONICAL_CSV.replace(",", "|"),
    "byte-order mark": CANONICAL_CSV.encode("utf-8-sig"),
    "utf-16": CANONICAL_CSV.replace(",", "\t").encode("utf-16"),
    "CRLF": CANONICAL_CSV.replace("\n", "\r\n"),
    "CR": CANONICAL_CSV.replace("\n", "\r"),
    "letter case": CANONICAL_CSV.replace("name,x,y", " Name , X,Y "),
    "spaces": CANONICAL_CSV.replace(",", " , "),
    "title": "Tracks, by x\n\n" + CANONICAL_CSV,
    "title of two lines": '"Tracks\nof today",,\n' + CANONICAL_CSV,
    "title with one quote": '"Tracks\n' + CANONICAL_CSV,
    "title in another code page": "in °\n".encode("cp1252") + CANONICAL_CSV.encode(),
    "sep line": "sep=;\n" + CANONICAL_CSV.replace(",", ";"),
    "empty rows": CANONICAL_CSV.replace("\n", "\n\n  \n,,\n"),
    "trailing separators": CANONICAL_CSV.replace("\n", ",\n"),
    "column order": "y,more,name,x\n-2,a,007,1.5\n,b,NA,1000.25\n300,c,Noë,0.1",
    "decomposed accents": CANONICAL_CSV.replace("ë", "e\u0308"),
    "minus sign": CANONICAL_CSV.replace("-", "\u2212"),
}


@pytest.mark.parametrize("dialect", CSV_BY_DIALECT)
def test_dialect_gives_canonical_table(tmp_path, dialect):
    assert_canonical_table(write_and_read(tmp_path, CSV_BY_DIALECT[dialect]))


def test_compressed_files_are_read_and_truncation_is_rejected(tmp_path):
    for suffix, module in {"GZ": gzip, "bz2": bz2, "xz": lzma}.items():
        assert_canonical_table(write_and_read(tmp_path, module.compress(CANONICAL_CSV.encode()), f"t [1].csv.{suffix}"))
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("t.csv", CANONICAL_CSV)
    assert_canonical_table(read_csv_table(tmp_path / "t.zip", **COLUMN_ARGUMENTS))
    with pytest.raises(InputError, match="cannot be read"):
        write_and_read(tmp_path, gzip.compress(CANONICAL_CSV.encode())[:-12], "cut.csv.gz")


def test_line_column_matches_file_line_numbers(tmp_path):
    table = write_and_read(tmp_path, 'title\n\nname,x,note\na,1,\n\nb,2,"two\nlines"\nc,3,\n')
    assert table["line"].tolist() == [4, 6, 8]
    assert table["y"].isna().all()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("name,x\n", "no rows"),
        ("name,y\na,1\n", "no column 'x'; its columns are 'name', 'y'"),
        ("name,x,X\na,1,2\n", "2 columns named 'x'"),
        ("t\nname,x\na,1\n\nb,#DIV/0!\n", "line 5: x is '#DIV/0!'"),
        ("name,x\na,1\nb,inf\n", "line 3: x is 'inf'"),
        ("name,x\na,1_0\n", "line 2: x is '1_0'"),
        ("name,x\na,1\nb,\n", "line 3: x has no value"),
        ("name,x\na,1\n,2\n", "line 3: name has no value"),
        ("name,x\na,1,5\nb,2,5\n", "line 2: the row has more cells"),
        ("t\nname,x\na,1\nb,2,5\n", "line 4: the row has more cells"),
        ('name,x\na,1\n"b,2\nc,3\n', "line 3: unterminated quote"),
        ('name,x\na,"1,234.5"\n', "line 2: .* remove the thousands separator"),
        ('name,x,y\na,1,-0.5\nb,"1,234",1\n', "line 3: x is '1,234', but other numbers have decimal points"),
        ("name;x;y\na;1.234;0,5\n", "line 2: y is '0,5', but other numbers have decimal points"),
        (b"PK\x03\x04\x14\x00\x06\x00", "not a text file"),
    ],
)
def test_invalid_file_is_rejected_with_cause_and_line(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        write_and_read(tmp_path, content)


def test_mapped_columns_are_used_and_required(tmp_path):
    table = write_and_read(tmp_path, "id,x,East\na,1,2\n", column_mapping={"name": "ID", "x": "east"})
    assert (table["name"][0], table["x"][0]) == ("a", 2)
    with pytest.raises(InputError, match="no column 'north'"):
        write_and_read(tmp_path, CANONICAL_CSV, column_mapping={"y": "north"})


def test_size_limits_are_checked_before_parsing(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_reader.pd, "read_csv", None)
    with pytest.raises(InputError, match="more than 20,000,000 rows"):
        write_and_read(tmp_path, gzip.compress(b"a,1\n" * 2**20, 1) * 20, "rows.csv.gz")
    with pytest.raises(InputError, match="a line of over"):
        write_and_read(tmp_path, gzip.compress(b"a" * 2**22), "line.csv.gz")
    with pytest.raises(InputError, match="400,000,000 cells"):
        write_and_read(tmp_path, "name,x" + "," * 50_000 + "\na,1" * 10_000)
    monkeypatch.setattr(csv_reader, "MAX_TABLE_BYTES", 10**6)
    with pytest.raises(InputError, match="exceeds 1,000,000 bytes uncompressed"):
        write_and_read(tmp_path, gzip.compress((b"a" * 999 + b"\n") * 2000), "bytes.csv.gz")


def test_dataframe_gives_same_table_as_file():
    frame = pd.DataFrame({"Y": [-2, None, 300], "x": ["1.5", "1000.25", "0.1"], "NAME": ["007", "NA", "Noë"]})
    schema = TableSchema(**COLUMN_ARGUMENTS)
    (chunk,) = read_dataframe_chunks(frame.set_index(pd.Index([5, 5, 9])), schema)
    assert_canonical_table(pd.DataFrame(chunk.columns))
    with pytest.raises(InputError, match="row 0: x is '2020"):
        list(read_dataframe_chunks(frame.assign(x=pd.Timestamp("2020-01-01")), schema))


@given(
    values=st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=8),
    name=st.text("ab ,;\"'|\t\n#", min_size=1).map(str.strip).filter(bool),
    separators=st.sampled_from([",.", ";,", ";.", "\t,", ",,"]),
)
def test_pandas_csv_round_trips_exactly(tmp_path_factory, values, name, separators):
    text = pd.DataFrame({"name": name, "x": values}).to_csv(index=False, sep=separators[0], decimal=separators[1])
    table = write_and_read(tmp_path_factory.getbasetemp(), text)
    assert table["x"].tolist() == values
    assert set(table["name"]) == {name}


@pytest.mark.parametrize("names", [["007", "7", "+7"], ["1.10", "1.1", "1e5", "2"], ["true", "FALSE"], ["9" * 20, "1"]])
def test_names_that_all_parse_as_numbers_or_booleans_stay_text(tmp_path, names):
    table = write_and_read(tmp_path, "name,x,y\n" + "".join(f"{name},1,2\n" for name in names))
    assert table["name"].tolist() == names


def test_parser_that_runs_out_of_memory_does_not_report_an_invalid_row(tmp_path, monkeypatch):
    def raise_parser_error(*arguments, **options):
        raise pd.errors.ParserError("Error tokenizing data. C error: out of memory")

    monkeypatch.setattr(pd, "read_csv", raise_parser_error)
    with pytest.raises(InputError, match=r"t\.csv cannot be read: out of memory"):
        write_and_read(tmp_path, CANONICAL_CSV)
