import mmap
import platform
from pathlib import Path

import pytest

from leaksim.cli import data_commands, main
from leaksim.scenes import open_scenario
from leaksim.scenes.scenarios import source
from tests.scenes.logs.test_interaction import write_track_file


def test_data_prints_names_without_control_characters(tmp_path, capsys):
    (directory := tmp_path / "\x1b[2J[bold]\x9b\x07").mkdir()
    write_track_file(directory / "vehicle_tracks_000.csv", {1: 0, 2: 20})
    assert main(["data", str(tmp_path), "--each", "--to", str(tmp_path / "\x1b.csv")]) == 0
    stdout = capsys.readouterr().out
    assert stdout.replace("\n", "").isprintable()
    for expected_text in ("?[2J[bold]??_000@0s#1", "?[2J[bold]?? has no map", "?.csv"):
        assert expected_text in stdout


def test_scenarios_prints_descriptions_as_text(tmp_path, monkeypatch, capsys):
    lines = [line for line in open_scenario("paper").text.splitlines() if not line.startswith("description")]
    text = "\n".join(['description =\t"[/b]\\u001b[2J:car:\x9b"', *lines])
    (tmp_path / "custom.toml").write_text(text, "utf-8")
    monkeypatch.setattr(source, "_BUILTIN_DIRECTORY", tmp_path)
    assert main(["scenarios"]) == 0
    assert "[/b]?[2J:car:?" in capsys.readouterr().out
    assert main(["scenarios", str(tmp_path / "custom.toml")]) == 0
    assert capsys.readouterr().out == text.replace("\x9b", "?")


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc has malloc_trim")
def test_free_heap_between_live_allocations_is_released():
    def read_rss_bytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    blocks = [b"x" * 50_000 for _ in range(2_000)]
    del blocks[::2]
    initial_rss_bytes = read_rss_bytes()
    data_commands._release_free_heap()
    assert initial_rss_bytes - read_rss_bytes() > 0.5 * sum(map(len, blocks))
