"""Files written by each release open whole. In 0.1.0 (commit d90500c), these commands wrote `fixtures/`:

leaksim sweep --k 0 1 3 --model-seeds 0 1 --repair past-only --placebo --episodes 4 --chunk 2 --out sweep_run
leaksim leak --model causal whole-plan --episodes 6 --every 4 --out leak_run
leaksim train --model whole-plan --scenario tailgater.toml --episodes 20 --steps 200
leaksim export --episodes 6 --out exchange && python exchange/answer.py --stand-in 0.5

In 0.2.0 these wrote `fixtures/0.2.0/`, which omits the reports and images:

leaksim sweep --k 0 3 --model-seeds 0 --scenario paper cut-in --planner sampling lattice --no-baselines --episodes 2
leaksim leak --model whole-plan --scenario paper cut-in --episodes 6 --every 4
leaksim export --episodes 6 --probe-windows 1 --out exchange && python exchange/answer.py --stand-in 0.5
"""

import csv
import html
import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from leaksim.cli import main
from leaksim.planning import Decision
from leaksim.plans import Plans
from leaksim.studies import open_run, score_answers, sweep
from tests.release.pinned import FIXTURES


@pytest.fixture
def copy_fixture(tmp_path):
    return lambda name: shutil.copytree(FIXTURES / name, tmp_path / name)


def extract_numbers(report_path):
    """Return the set of decimal numbers in the visible text of a report."""
    text = re.sub(r"<style.*?</style>|<footer.*?</footer>|<[^>]*>", " ", report_path.read_text("utf-8"), flags=re.S)
    return set(re.findall(r"\d+\.\d+", text))


@pytest.mark.parametrize("name", ["sweep_run", "leak_run", "0.2.0/sweep_run", "0.2.0/leak_run"])
def test_run_opens_with_every_cell(name):
    run, info = open_run(FIXTURES / name), json.loads((FIXTURES / name / "run.json").read_text("utf-8"))
    assert run.info["hash"] == info["hash"] and run.notes == info["notes"]
    assert set(info["tables"]) == {path.stem for path in (FIXTURES / name).glob("*.csv")}
    for table_name, schema in info["tables"].items():
        with (FIXTURES / name / f"{table_name}.csv").open(encoding="utf-8", newline="") as file:
            rows = list(csv.DictReader(file))
        for column, dtype in schema["columns"].items():
            actual, cells = getattr(run, table_name)[column], [row[column] for row in rows]
            if dtype == "text":
                assert actual.tolist() == cells
            else:
                expected = [float({"": "nan", "True": 1, "False": 0}.get(cell, cell)) for cell in cells]
                np.testing.assert_array_equal(actual.to_numpy(float, na_value=np.nan), expected)


@pytest.mark.parametrize(("name", "image_count"), [("sweep_run", 4), ("leak_run", 3)])
def test_rebuilt_report_has_the_stored_values(name, image_count, copy_fixture):
    directory = copy_fixture(name)
    (directory / "report.html").unlink()
    assert main(["report", str(directory)]) == 0
    expected = extract_numbers(FIXTURES / name / "report.html")
    assert len(expected) > 50 and expected <= extract_numbers(directory / "report.html")
    assert (directory / "report.html").read_text("utf-8").count("<img") == image_count
    assert list(directory.glob("print/*.tex")) and list(directory.glob("print/*.pdf"))
    for path in (FIXTURES / name).glob("*.csv"):
        assert (directory / path.name).read_bytes() == path.read_bytes()


def test_rebuilt_leak_report_has_the_stored_verdicts(copy_fixture):
    directory = copy_fixture("leak_run")
    assert main(["report", str(directory)]) == 0
    page, summary = html.unescape((directory / "report.html").read_text("utf-8")), open_run(directory).summary
    assert summary["verdict"].tolist() == ["no leak found", "leaks"]
    assert all(text in page for text in summary["text"])


@pytest.mark.parametrize("arm", ["k=3", "k=1 + past-only", "placebo k=1", "oracle", "plan-blind", "logged"])
def test_viewer_replays_stored_sweep(arm, tmp_path):
    still = tmp_path / "still.png"
    assert main(["view", str(FIXTURES / "sweep_run"), "--arm", arm, "--start", "4", "--record", str(still)]) == 0
    assert np.asarray(Image.open(still)).std() > 10


class StoredMovePlanner:
    """Executes the moves [episode, decision, (progress, offset)] of a stored sweep."""

    def __init__(self, moves):
        self.moves = moves

    def plan(self, model, history, task):
        rows = [int(name.removeprefix("val-")) for name in history.scenes]
        moves = self.moves[rows, np.rint((history.time - 2) / 0.5).astype(int), None, None]
        steps = np.arange(1, task.horizon + 1)
        plans = Plans(moves[..., 0] * steps, moves[..., 1] * np.ones(task.horizon))
        return Decision(plans, np.zeros(len(rows), int), np.ones((len(rows), 1), bool))


@pytest.mark.parametrize("arm", ["k=0", "k=3"])
def test_stored_moves_reproduce_stored_metrics(arm):
    run = open_run(FIXTURES / "sweep_run")
    index = [(entry["arm"], entry["model_seed"]) for entry in run.info["protocol"]["arms"]].index((arm, 1))
    chunks = [FIXTURES / "sweep_run" / "chunks" / f"{index}-{chunk}.npz" for chunk in range(2)]
    planner = StoredMovePlanner(np.concatenate([np.load(path)["moves"] for path in chunks]))
    replay = sweep(0, planner=planner, model_seeds=0, baselines=False, episodes=4, progress=False)
    columns = [
        "hard_brakes",
        "unnecessary_brakes",
        "near_miss_steps",
        "crash_at_fault",
        "min_gap",
        "progress",
    ]
    expected = run.episodes.query("arm == @arm and model_seed == 1")[columns].reset_index(drop=True)
    pd.testing.assert_frame_equal(replay.episodes[columns], expected, check_dtype=False, rtol=1e-9)
    assert replay.info["protocol"]["source"] == run.info["protocol"]["source"]


def test_stored_answer_script_rewrites_the_stored_answers(copy_fixture, tmp_path):
    directory = copy_fixture("exchange")
    shutil.rmtree(directory / "answers")
    subprocess.run([sys.executable, directory / "answer.py", "--stand-in", "0.5"], check=True, capture_output=True)
    stored_paths = sorted((FIXTURES / "exchange" / "answers").iterdir())
    assert len(stored_paths) == 24
    for path in stored_paths:
        np.testing.assert_allclose(
            np.load(directory / "answers" / path.name)["tracks"], np.load(path)["tracks"], atol=1e-4
        )
    assert main(["score", str(directory), "--out", str(tmp_path / "run")]) == 0
    summary = open_run(tmp_path / "run").summary.iloc[0]
    assert summary["verdict"] == "leaks" and summary["beta"] == pytest.approx(0.5, abs=0.05)
    assert (tmp_path / "run" / "report.html").stat().st_size > 0


@pytest.mark.parametrize("name", ["sweep_run", "leak_run"])
def test_run_of_several_scenarios_reports_and_shows_a_stored_prediction(name, copy_fixture, tmp_path):
    directory, still = copy_fixture(f"0.2.0/{name}"), tmp_path / "still.png"
    assert main(["report", str(directory)]) == 0
    assert "cut-in" in (directory / "report.html").read_text("utf-8")
    assert main(["view", str(directory), "--scenario", "paper", "--record", str(still)]) == 0
    assert np.asarray(Image.open(still)).std() > 10


def test_exchange_version_2_gives_the_planted_beta(copy_fixture):
    summary = score_answers(copy_fixture("0.2.0/exchange")).summary.iloc[0]
    assert summary["verdict"] == "leaks" and summary["beta"] == pytest.approx(0.5, abs=0.05)
