import pytest

from leaksim.cli import main
from leaksim.report import report
from leaksim.studies import leak, logs, sweep
from tests.helpers import PlantedLeakModel
from tests.report.markup import MARKUP_NAME, ParsedReport


@pytest.fixture(scope="module")
def runs_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("runs")
    model = PlantedLeakModel(1.0)
    model.name = MARKUP_NAME
    tracks = logs(episodes=7, split="val")
    tracks["scene"] = MARKUP_NAME + tracks["scene"]
    leak(model, data=tracks, repair="past-only", out=directory / "leak")
    sweep([0, 1], data=tracks, model=model, baselines=False, out=directory / "sweep")
    sweep([0, 1], model_seeds=0, episodes=2, baselines=False, out=directory / "reference_sweep")
    return directory


@pytest.mark.parametrize(("run_name", "expected_text"), [("leak", "the lead's β is 1.00"), ("sweep", "Worst episodes")])
def test_report_is_self_contained_and_escapes_names(runs_directory, run_name, expected_text):
    run_directory = runs_directory / run_name
    assert main(["report", str(run_directory)]) == 0
    page = ParsedReport((run_directory / "report.html").read_text("utf-8"))
    assert expected_text in page.text
    assert MARKUP_NAME in page.text
    assert "script" not in page.tags
    assert page.urls
    assert all(url.startswith("data:image/png;base64,") for url in page.urls)
    assert {path.read_bytes()[:4] for path in (run_directory / "print").glob("*.pdf")} == {b"%PDF"}
    assert r"\begin{tabular}" in (run_directory / "print/protocol.tex").read_text("utf-8")


def test_comparison_labels_runs_and_does_not_overwrite_their_reports(runs_directory, tmp_path, capsys):
    log_sweep, reference_sweep, leak_test = (runs_directory / name for name in ("sweep", "reference_sweep", "leak"))
    page = ParsedReport(report(log_sweep, reference_sweep, leak_test, out=tmp_path).read_text("utf-8"))
    assert all(
        text in page.text for text in (": sweep: k=1", "reference_sweep: k=1", f"leak: {MARKUP_NAME}", "source.name")
    )
    assert main(["report", str(log_sweep), str(reference_sweep), "--out", str(leak_test)]) == 2
    assert main(["report", str(tmp_path)]) == 2
    assert "not a run directory" in capsys.readouterr().err
