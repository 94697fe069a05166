import csv
from itertools import cycle

import pandas as pd
import pytest

from leaksim.cli import main
from leaksim.scenes.logs import read_tracks, write_track_table
from tests.scenes.logs.tracks import make_table, make_table_with_ego, make_track, open_table

CELL_BY_NAME = {
    "=1+1": "'=1+1",
    "@x": "'@x",
    "+a": "'+a",
    "-1+2": "'-1+2",
    "-": "'-",
    " \t=1 ": "'=1",
    "'=x": "''=x",
    "''@x": "'''@x",
    '=A("b,c")\nd': '\'=A("b,c")\nd',
} | {name: name for name in ("-12", "+3", "-1.5e-3", "'-12", "'s-Hertogenbosch", "'", "a=b")}


def read_cells(path, column):
    with path.open(newline="") as file:
        return {row[column] for row in csv.DictReader(file)}


def make_named_table(name):
    return make_table_with_ego(make_track(name, 20, speed=8)).assign(scene=name, location=name)


@pytest.mark.parametrize(("name", "dtype"), list(zip(CELL_BY_NAME, cycle([object, "str", "category"]))))
def test_written_table_has_no_formula_and_reads_back_unchanged(name, dtype, tmp_path):
    expected_cell = CELL_BY_NAME[name]
    frame = make_named_table(name).astype(dict.fromkeys(["scene", "track", "location"], dtype))
    write_track_table(frame, path := tmp_path / "out.csv")
    assert read_cells(path, "scene") == read_cells(path, "location") == {expected_cell}
    assert read_cells(path, "track") == {"ego", expected_cell}
    assert set(read_tracks(path)["track"]) == {"ego", name.strip()}
    assert open_table(path).identity == open_table(frame).identity


def test_data_command_escapes_a_table_that_is_not_escaped(tmp_path):
    frame = pd.concat(map(make_named_table, ["=1+1", "-12", "'a"]))
    frame.to_csv(input_path := tmp_path / "in.csv", index=False)
    assert main(["data", str(input_path), "--to", str(output_path := tmp_path / "out.csv")]) == 0
    assert read_cells(output_path, "scene") == {"'=1+1", "-12", "'a"}
    assert len({open_table(data, split="all").identity for data in (frame, input_path, output_path)}) == 1


def test_escaped_and_unescaped_cells_name_one_track(tmp_path):
    frame = make_named_table("@x")
    frame.assign(track=frame["track"].mask(frame.index > 30, "'@x")).to_csv(tmp_path / "in.csv")
    assert open_table(tmp_path / "in.csv").identity == open_table(frame).identity


def test_headers_and_extra_columns_are_escaped(tmp_path):
    frame = make_table(comment="=1", tags=lambda table: [["a"]] * len(table)).rename(columns={"time": "@time"})
    frame.loc[0, "comment"] = None
    write_track_table(frame, path := tmp_path / "out.csv")
    assert read_cells(path, "comment") == {"", "'=1"}
    assert "'@time" in path.read_text().splitlines()[0]
    assert open_table(path, columns={"time": "@time"}).identity == open_table(make_table()).identity
