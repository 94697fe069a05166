import html
import re
import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib as mpl
import pytest
from matplotlib.figure import Figure

from leaksim.cli import main
from leaksim.errors import InputError
from leaksim.report import files
from leaksim.studies import Run, decide, judged, leak, logs, open_run, policy, score_answers, sweep
from tests.helpers import PlantedLeakModel
from tests.report.markup import MARKUP_NAME, ParsedReport

FIXTURES = Path(__file__).parents[1] / "release" / "fixtures"


@pytest.fixture(scope="module")
def leak_run():
    model = PlantedLeakModel(1.0)
    model.name = MARKUP_NAME
    tracks = logs(episodes=7, split="val")
    return leak(model, data=tracks.assign(scene=MARKUP_NAME + tracks["scene"]))


def test_leak_run_displays_verdict_checks_and_slope_with_escaped_names(leak_run):
    fragment = leak_run._repr_html_()
    page = ParsedReport(fragment)
    for expected in (MARKUP_NAME, leak_run.summary["text"][0], "The worst result of each check", "The line's slope"):
        assert expected in page.text
    assert fragment.count("<table") == len(page.urls) == 1
    assert not page.tags & {"script", "html", "body", "meta"}
    assert len(repr(leak_run)) < 60


def test_display_styles_apply_only_to_the_run(leak_run):
    (stylesheet,) = re.findall(r"<style>(.*?)</style>", leak_run._repr_html_(), re.S)
    selectors = [selector for rule in re.findall(r"([^{}]+)\{", stylesheet) for selector in rule.split(",")]
    assert {selector.split()[0] for selector in selectors} == {".leaksim-run"}


@pytest.mark.parametrize(
    ("create_run", "expected_text"),
    [
        (lambda model: sweep([0, 1], model=model, episodes=1, baselines=False), "k=1 (lead β 1.00)"),
        (lambda model: decide(model, episodes=2), "gain over constant velocity"),
        (lambda model: judged(model, episodes=1), "front-safe"),
        (lambda model: policy(model, episodes=2, train_episodes=2, steps=2, policy_seeds=0), "ratio to oracle"),
        (lambda _: score_answers(FIXTURES / "exchange"), "the lead's β is 0.50"),
        (lambda _: open_run(FIXTURES / "leak_run"), "ground-truth β"),
        (lambda _: open_run(FIXTURES / "sweep_run"), "As computed by leaksim 0.1.0"),
    ],
    ids=["sweep", "decide", "judged", "policy", "score", "leak-0.1.0", "sweep-0.1.0"],
)
def test_each_study_displays_one_table_and_one_figure(create_run, expected_text):
    run = create_run(PlantedLeakModel(1.0))
    assert isinstance(run, Run)
    fragment = run._repr_html_()
    assert expected_text in html.unescape(fragment)
    assert fragment.count("<table") == fragment.count("<img") == 1


def test_dry_run_displays_cost_and_has_no_figures_or_results(tmp_path):
    run = leak(PlantedLeakModel(1.0), episodes=2, dry_run=True)
    assert f"Estimated cost: {run.info['cost']['queries']:,} queries" in run._repr_html_()
    assert repr(run) == f"<leak dry run {run.info['hash']}>"
    with pytest.raises(InputError, match="a dry run has no figures"):
        run.draw_figure("beta")
    with pytest.raises(InputError, match="a dry run has no results"):
        run.save(tmp_path)


def test_save_writes_report_and_every_listed_figure(leak_run, tmp_path):
    stored_run = leak_run.save(tmp_path)
    assert leak_run.summary["text"][0] in ParsedReport((tmp_path / "report.html").read_text("utf-8")).text
    assert {path.stem for path in tmp_path.glob("*.png")} == set(stored_run.list_figures()) >= {"beta", "slope"}


def test_save_to_own_directory_keeps_chunks(tmp_path):
    directory = shutil.copytree(FIXTURES / "sweep_run", tmp_path / "run", ignore=shutil.ignore_patterns("*.html"))
    open_run(directory).save(directory)
    assert (directory / "report.html").exists()
    assert (directory / "chunks" / "0-0.npz").exists()


def test_save_rejects_other_results_with_the_same_protocol(tmp_path):
    run = judged(PlantedLeakModel(1.0), episodes=1)
    run.save(tmp_path)
    run.save(tmp_path)
    with pytest.raises(InputError, match="same protocol but other results"):
        Run(run.info, run.tables | {"states": run.states.head(1)}).save(tmp_path)


def test_score_command_writes_report_once(tmp_path, monkeypatch):
    written_paths = []
    monkeypatch.setattr(files, "_write_report_file", lambda path, _: written_paths.append(path))
    assert main(["score", str(FIXTURES / "exchange"), "--out", str(tmp_path)]) == 0
    assert written_paths.count(tmp_path / "report.html") == 1


def test_figure_neither_uses_nor_changes_the_callers_style(leak_run):
    expected_png = leak_run.draw_figure("slope")._repr_png_()
    with mpl.rc_context({"font.size": 30, "figure.facecolor": "black", "savefig.dpi": 20}):
        expected_params = mpl.rcParams.copy()
        figure = leak_run.draw_figure("slope")
        assert figure._repr_png_() == expected_png
        assert dict.__eq__(mpl.rcParams, expected_params)  # `==` would resolve the backend
    assert isinstance(figure, Figure)
    assert "slope β = 1.00" in figure.axes[0].get_title("left")


def test_figure_does_not_load_pyplot_or_select_a_backend():
    script = f"""
import sys, matplotlib
from leaksim.studies import open_run
backend = matplotlib.get_backend(auto_select=False)
open_run({str(FIXTURES / "leak_run")!r}).draw_figure("beta")._repr_png_()
assert "matplotlib.pyplot" not in sys.modules and matplotlib.get_backend(auto_select=False) == backend
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_unknown_figure_name_lists_the_valid_names():
    with pytest.raises(InputError, match="unknown figure 'x'; choose from slope, beta, example"):
        open_run(FIXTURES / "leak_run").draw_figure("x")
