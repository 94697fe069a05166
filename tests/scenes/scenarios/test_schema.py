"""Validation of scenario files by the schema, the compiler and the overlap check."""

import pytest

from leaksim.cli import main
from leaksim.errors import InputError
from leaksim.scenes import Scenario, open_scenario
from leaksim.scenes.scenarios import compiler

PAPER_TEXT = open_scenario("paper").text


@pytest.mark.parametrize(
    ("original", "replacement", "expected_message"),
    [
        ("headway = [1, 2]", "headwya = [1, 2]", "headwya"),
        ("seconds = 45", 'seconds = "long"', "seconds"),
        ("seconds = 45", "seconds = 1e9", "seconds"),
        ("format = 1", "format = 2", "format"),
        ("gap = [12, 35]", "gap = [35, 12]", "vehicles[0].gap"),
        ("gap = [12, 35]", "gap = -1", "vehicles[0].gap"),
        ("gap = [12, 35]", "gap = nan", "vehicles[0].gap"),
        ("delay = [0.5, 1]", "delay = [0.5, 9]", "drivers.logging.delay"),
        ("delay = [0.5, 1]", "delay = 0,5", "line 38"),
        ('script = "lead"', 'script = "Lead"', "vehicles[0].script"),
        ('behind = "ego"', 'behind = "nobody"', "vehicles[1].behind"),
        ("offset = 3.5", "offset = 0.5", "'neighbour' can overlap"),
        ("count = 8", "count = 999", "exceed the limit"),
        ('name = "follower"', 'name = "lead"', "vehicles[1].name"),
    ],
)
def test_invalid_value_is_reported_with_file_and_key(original, replacement, expected_message, tmp_path, capsys):
    assert original in PAPER_TEXT
    path = tmp_path / "custom.toml"
    path.write_text(PAPER_TEXT.replace(original, replacement, 1))
    assert main(["scenarios", str(path)]) == 2
    (error_line,) = capsys.readouterr().err.splitlines()
    assert "custom.toml" in error_line
    assert expected_message in error_line


OVERSIZED_TOML = {
    "array": ("value = " + "[" * 5000 + "]" * 5000, "nested too deeply"),
    "inline table": ("value = " + "{ a = " * 5000 + "1" + " }" * 5000, "nested too deeply"),
    "dotted key": ("a." * 5000 + "a = 1", "nested too deeply"),
    "integer": ("value = " + "9" * 5000, "5000 digits"),
    "flows": ("".join(f"[flows.f{index}]\n" for index in range(1000)), "flows: 1,001 exceed the limit of 1,000"),
}


@pytest.mark.parametrize(("appended_text", "expected_message"), OVERSIZED_TOML.values(), ids=OVERSIZED_TOML)
def test_oversized_value_is_reported_in_one_line(appended_text, expected_message, tmp_path, capsys):
    path = tmp_path / "custom.toml"
    path.write_text(f"{PAPER_TEXT}\n{appended_text}")
    assert main(["scenarios", str(path)]) == 2
    (error_line,) = capsys.readouterr().err.splitlines()
    assert "custom.toml" in error_line
    assert expected_message in error_line


def test_route_point_limit_counts_the_arcs_of_all_paths(monkeypatch):
    monkeypatch.setattr(compiler, "MAX_SCENARIO_ROUTE_POINTS", 80)
    corner_points = [[0, 0], [900, 0], [900, 900]]  # 90° at 2° a point
    with pytest.raises(InputError, match=r"paths\.b: .* exceeds the limit of 80"):
        Scenario(PAPER_TEXT + "".join(f"[paths.{name}]\npoints = {corner_points}\n" for name in "ab"))
