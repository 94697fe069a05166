import json

import pandas as pd
import pytest

from leaksim.cli import main
from leaksim.errors import InputError
from leaksim.runs.run_writer import lock_run_directory, store_run
from leaksim.studies import leak, logs, open_run, sweep
from tests.helpers import PlantedLeakModel
from tests.release.pinned import FIXTURES


def test_changed_protocol_is_rejected_without_overwriting(tmp_path):
    tracks = logs(episodes=2, split="val")
    settings = {"k": 1, "data": tracks, "model": PlantedLeakModel(0.5), "baselines": False, "out": tmp_path}
    first = sweep(**settings)
    before = {file: file.read_bytes() for file in tmp_path.rglob("*.*")}
    for change, message in (
        ({"headway": 2}, r"headway was \[0.5\] and is now \[2.0\]"),
        ({"model": PlantedLeakModel(0.501)}, "leaky 0 has a different output fingerprint"),
        ({"data": tracks.assign(width=2.0)}, "the data or scenario has changed"),
    ):
        with pytest.raises(InputError, match=message):
            sweep(**settings | change)
    pd.testing.assert_frame_equal(sweep(**settings).summary, first.summary)
    assert {file: file.read_bytes() for file in tmp_path.rglob("*.*")} == before


@pytest.mark.parametrize(
    ("study", "keyword", "values", "options"),
    [
        (leak, "model", ["oracle", "constant-velocity"], {"search_budget": 0, "closed_loop": False, "every": 10}),
        (sweep, "scenario", ["paper", "cut-in"], {"k": 1, "model": "constant-velocity", "baselines": False}),
    ],
)
def test_reordered_models_or_scenarios_do_not_resume(tmp_path, study, keyword, values, options):
    """Chunk files are named by index, so they would be attributed to the wrong model or scenario."""
    info = study(**{keyword: values}, episodes=1, out=tmp_path, **options).info
    (tmp_path / "run.json").write_text(json.dumps(info | {"status": "running"}))
    with pytest.raises(InputError, match=f"the order of {keyword}s was"):
        study(**{keyword: values[::-1]}, episodes=1, out=tmp_path, **options)


def test_opened_run_can_be_stored_twice_in_another_directory(tmp_path):
    run = open_run(FIXTURES / "leak_run")
    assert store_run(run, tmp_path).info == store_run(run, tmp_path).info


def test_in_memory_run_round_trips(tmp_path):
    run = leak(PlantedLeakModel(0.5), episodes=2)
    run.save(tmp_path)
    pd.testing.assert_frame_equal(open_run(tmp_path).leak, run.leak, check_dtype=False, check_exact=True)


def test_non_empty_directory_is_rejected_unchanged(tmp_path):
    (tmp_path / "episodes.csv").write_text("mine")
    with pytest.raises(InputError, match=r"has no run\.json"):
        sweep(1, model=PlantedLeakModel(0), baselines=False, episodes=1, out=tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["episodes.csv"]


@pytest.mark.parametrize("study", ["sweep", "leak"])
def test_dry_run_hash_matches_run_hash(tmp_path, study, capsys):
    command = [study, "--model-seeds", "0", "--episodes", "2", "--out", str(tmp_path / "run")]
    assert main([*command, "--dry-run"]) == 0
    output = capsys.readouterr().out
    assert "estimated cost" in output
    assert not (tmp_path / "run").exists()
    assert main(command) == 0
    assert f"protocol hash: {open_run(tmp_path / 'run').info['hash']}" in output


def test_special_text_round_trips_and_formulas_are_escaped(tmp_path):
    names = ["=1+1", "'quoted", "NA", "007", "-x", 'a,"b"\nc', "β"]
    info = leak(PlantedLeakModel(0), episodes=1).info
    with lock_run_directory(tmp_path, info | {"status": "planned"}) as run_directory:
        assert (
            run_directory.write_results({"names": pd.DataFrame({"scene": names, "value": -1.5})})
            .names["scene"]
            .tolist()
            == names
        )
    assert "\n'=1+1,-1.5" in (tmp_path / "names.csv").read_text("utf-8")


def test_truncated_table_and_newer_format_are_rejected(tmp_path):
    leak(PlantedLeakModel(0), episodes=1, out=tmp_path)
    table = tmp_path / "leak.csv"
    table.write_text("".join(table.read_text().splitlines(keepends=True)[:-2]))
    with pytest.raises(InputError, match=r"leak\.csv was modified or truncated"):
        open_run(tmp_path)
    (tmp_path / "run.json").write_text(json.dumps(json.loads((tmp_path / "run.json").read_text()) | {"format": 2}))
    with pytest.raises(InputError, match="newer leaksim"):
        open_run(tmp_path)
