from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import leaksim
from leaksim.cli import main
from leaksim.errors import InputError
from leaksim.report import report
from leaksim.report.blocks import Paragraph, Plot, Table
from leaksim.report.comparison_page import build_comparison_page
from leaksim.report.pages import build_run_page
from leaksim.report.plotting import create_figure
from leaksim.report.run_labels import open_labelled_runs
from leaksim.runs.run_writer import store_run
from leaksim.studies import leak, open_run, score_readouts, sweep
from tests.helpers import PlantedLeakModel
from tests.leakage.test_readouts import write_readout_file

WEIGHTS_DIRECTORY = Path(leaksim.__file__).parent / "models" / "reference" / "weights"
CHECKPOINTS = dict(zip(("small", "large"), map(str, sorted(WEIGHTS_DIRECTORY.glob("whole-plan-*"))), strict=False))
RELEASE_DIRECTORY = Path(__file__).parents[1] / "release" / "fixtures"
SWEEP_OPTIONS = {"episodes": 3, "model_seeds": 0, "workers": 1}
METRIC_BY_TITLE = {
    "Hard brakes per minute": ("hard_brakes_per_minute", 1),
    "Near-miss steps per minute": ("near_miss_steps_per_minute", 1),
    "At-fault crashes, % of episodes": ("crash_at_fault", 100),
    "Lead β (1 s)": ("beta", 1),
}


def get_block(blocks, file_stem):
    (block,) = (block for block in blocks if isinstance(block, Table | Plot) and block.file_stem == file_stem)
    return block


def get_text(blocks):
    return "\n".join(block.text for block in blocks if isinstance(block, Paragraph) and block.show_in_terminal)


def get_pooled_rows(run):
    return run.summary[run.summary["model_seed"].isna()].set_index("arm")


def edit_protocol(run, **entries):
    return replace(run, info=run.info | {"protocol": run.info["protocol"] | entries})


@pytest.fixture(scope="module")
def sweeps():
    return {label: sweep([0, 1], model=path, **SWEEP_OPTIONS) for label, path in CHECKPOINTS.items()}


@pytest.fixture(scope="module")
def joint_sweep():
    return sweep([0, 1], model=[f"{label}={path}" for label, path in CHECKPOINTS.items()], **SWEEP_OPTIONS)


@pytest.fixture(scope="module")
def planner_sweep():
    planners = {"default": "sampling", "few": "random"}
    options = {"planner": planners, "planner_args": {"few.count": 4}, "scenario": ["cut-in", "paper"]}
    return sweep(1, model="constant-velocity", baselines=False, **options, **SWEEP_OPTIONS)


@pytest.fixture(scope="module")
def leak_tests():
    options = {"episodes": 3, "every": 8, "closed_loop": False, "search_budget": 0, "workers": 1}
    return {
        "small": leak({"net": PlantedLeakModel(0.25), "constant-velocity": "constant-velocity"}, **options),
        "large": leak(
            {"net": PlantedLeakModel(1.0), "constant-velocity": "constant-velocity"},
            scenario=["cut-in", "paper"],
            **options,
        ),
    }


@pytest.mark.parametrize("route", ["report", "sweep"])
def test_table_and_figure_of_two_checkpoints_hold_the_values_of_their_runs(route, sweeps, joint_sweep):
    blocks = build_comparison_page(sweeps) if route == "report" else build_run_page(joint_sweep)
    cells, figure = get_block(blocks, "arms").cells, create_figure(get_block(blocks, "dose"))
    assert list(cells.columns[1:]) == [
        *(f"{label}: k={k}" for label in sweeps for k in (0, 1)),
        *("oracle", "constant-velocity", "plan-blind", "logged"),
    ]
    for label, run in sweeps.items():
        rows, own_cells = get_pooled_rows(run), get_block(build_run_page(run), "arms").cells
        for arm in ("k=0", "k=1"):
            assert [text for text in cells[f"{label}: {arm}"] if text] == [text for text in own_cells[arm] if text]
            ade_text = cells.set_index("").loc["open-loop ADE, m", f"{label}: {arm}"]
            assert ade_text.startswith(f"{rows.loc[arm, 'error']:.3f}\n[{rows.loc[arm, 'error_low']:.3f}")
        assert {axes.get_title("left") for axes in figure.axes} == set(METRIC_BY_TITLE)
        for axes in figure.axes:
            metric, scale = METRIC_BY_TITLE[axes.get_title("left")]
            lines = {line.get_label(): line.get_ydata() for line in axes.lines}
            expected = scale * rows.loc[["k=0", "k=1"], [metric, f"{metric}_low", f"{metric}_high"]].to_numpy()
            np.testing.assert_allclose(lines[f"{label}: dose"], expected[:, 0])
            bars = axes.collections[list(sweeps).index(label)].get_segments()
            np.testing.assert_allclose(np.array(bars)[:, :, 1], expected[:, 1:])
            if metric != "beta":
                assert lines["constant-velocity"][0] == pytest.approx(scale * rows.loc["constant-velocity", metric])


def test_command_writes_the_differences_that_one_sweep_of_both_checkpoints_has(
    sweeps, joint_sweep, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr("leaksim.report.files.render_plot", lambda *_: b"")  # encoding the plots takes seconds
    arguments = [f"{label}={store_run(run, tmp_path / label[0]).directory}" for label, run in sweeps.items()]
    assert main(["report", *arguments, "--out", str(tmp_path / "out")]) == 0
    assert "large is paired with small on 3 scenes of paper." in capsys.readouterr().out
    differences = pd.read_csv(tmp_path / "out" / "sweep_differences.csv")
    assert list(differences["run"] + ": " + differences["arm"]) == list(joint_sweep.differences["arm"])
    columns = ["difference", "low", "high"]
    np.testing.assert_allclose(differences[columns], joint_sweep.differences[columns], atol=1e-9)
    small, large = map(get_pooled_rows, sweeps.values())
    for arm, metric, difference in differences[["arm", "metric", "difference"]].to_numpy():
        assert difference == pytest.approx(large.loc[arm, metric] - small.loc[arm, metric], abs=1e-9)
    assert differences.query("metric == 'error'")["difference"].all()

    report(sweeps["small"], edit_protocol(sweeps["large"], seed=1), out=tmp_path / "out")
    assert not list((tmp_path / "out").rglob("sweep_differences.*"))


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ({"seed": 7}, "--seed is 7 against 0"),
        ({"history": 2, "horizon": 8}, "--history is 2 against 4; --horizon is 8 against 6"),
        ({"metrics": 0}, "metrics version is 0 against"),
        ({"source": {"name": "paper", "identity": "edited"}}, "the content or options of paper differ"),
        ({"source": {"name": "merge", "identity": "other"}}, "the scenario or data is merge against paper"),
    ],
)
def test_runs_on_other_scenes_are_not_paired_and_share_no_baseline(sweeps, entries, expected):
    blocks = build_comparison_page({"a": sweeps["small"], "b": edit_protocol(sweeps["small"], **entries)})
    assert f"b is not paired with a: {expected}" in get_text(blocks)
    assert "sweep_differences" not in [block.file_stem for block in blocks if isinstance(block, Table)]
    assert sum(column.endswith("oracle") for column in get_block(blocks, "arms").cells) == 2


def test_shared_baseline_has_no_ratio_if_the_zero_doses_differ(sweeps):
    run = sweeps["small"]
    rescaled_summary = run.summary.assign(hard_brakes_ratio=run.summary["hard_brakes_ratio"] / 2)
    for other_run, has_ratio in ((run, True), (replace(run, tables=run.tables | {"summary": rescaled_summary}), False)):
        cells = get_block(build_comparison_page({"a": run, "b": other_run}), "arms").cells
        assert bool(cells.loc[cells[""] == "  ratio to k=0", "constant-velocity"].iloc[0]) == has_ratio


def test_differences_use_only_the_shared_scenes(sweeps):
    small, large = sweeps.values()
    episodes = large.episodes.query("scene != 'val-00001'")
    blocks = build_comparison_page({"a": small, "b": replace(large, tables=large.tables | {"episodes": episodes})})
    assert "on 2 scenes of paper, of their 2 and 3" in get_text(blocks)
    progress = [
        run.episodes.query("arm == 'k=1' and scene != 'val-00001'")["progress"].mean() for run in (large, small)
    ]
    differences = get_block(blocks, "sweep_differences").csv_table.set_index(["arm", "metric"])
    assert differences.loc[("k=1", "progress"), "difference"] == pytest.approx(progress[0] - progress[1])
    assert set(differences.index.get_level_values("arm")) == {"k=0", "k=1"}


def test_sweeps_without_a_common_dose_say_so(sweeps):
    other_dose = sweep(2, model="constant-velocity", baselines=False, **SWEEP_OPTIONS)
    assert "no dose is in both runs" in get_text(build_comparison_page({"a": sweeps["small"], "b": other_dose}))


def test_scenarios_and_planners_are_matched_across_runs(sweeps, planner_sweep):
    blocks = build_comparison_page({"a": planner_sweep, "b": sweeps["small"]})
    differences = get_block(blocks, "sweep_differences").csv_table
    assert set(map(tuple, differences[["scenario", "arm", "reference"]].to_numpy())) == {
        ("paper", "k=1", "k=1 with default")
    }
    reversed_blocks = build_comparison_page({"b": sweeps["small"], "a": planner_sweep})
    assert "a is not paired with b: the scenario or data is cut-in against paper." in get_text(reversed_blocks)
    jerk_axes = create_figure(get_block(blocks, "comfort")).axes[2]
    points = {line.get_label(): line.get_xydata() for line in jerk_axes.lines}
    row = get_pooled_rows(planner_sweep).query("scenario == 'paper'").loc["k=1 with few"]
    assert jerk_axes.get_ylabel() == "paper"
    np.testing.assert_allclose(points["a: dose with few"], [[row["progress"], row["rms_jerk"]]])


def test_leak_tests_are_paired_on_their_shared_scenario(leak_tests):
    blocks = build_comparison_page(leak_tests)
    differences = get_block(blocks, "leak_differences").csv_table.set_index("metric")
    assert set(differences["scenario"] + " " + differences["arm"] + " " + differences["reference"]) == {"paper net net"}
    assert differences.loc["beta", "difference"] == pytest.approx(0.75, abs=1e-4)
    sums = [
        run.scene_sums.query("model == 'net' and not scene.str.startswith('cut-in')") for run in leak_tests.values()
    ]
    small_error, large_error = (rows["error"].sum() / rows["n_error"].sum() for rows in sums)
    assert differences.loc["error", "difference"] == pytest.approx(large_error - small_error)


@pytest.mark.parametrize("name", ["net", "oracle"])
def test_only_a_model_with_equal_results_appears_once_whatever_its_name(leak_tests, name):
    tables = {
        table_name: table.replace({"model": {"net": name}}) for table_name, table in leak_tests["small"].tables.items()
    }
    doubled_tables = {  # as if the leak doubled and the prediction for the logged plan did not change
        table_name: table.assign(beta=table["beta"].mask(table["model"] == name, 2 * table["beta"]))
        for table_name, table in tables.items()
        if table_name in ("summary", "leak", "scene_betas")
    }
    first_run, second_run = (replace(leak_tests["small"], tables=tables | changes) for changes in ({}, doubled_tables))
    blocks = build_comparison_page({"a": first_run, "b": second_run})
    assert list(get_block(blocks, "verdicts").cells["model"]) == [f"a: {name}", "constant-velocity", f"b: {name}"]
    differences = get_block(blocks, "leak_differences").csv_table.query("metric == 'beta'")
    assert differences[["arm", "difference"]].to_numpy().tolist() == [[name, pytest.approx(0.25, abs=1e-4)]]


def test_scored_readouts_are_listed_but_not_paired(leak_tests, tmp_path):
    blocks = build_comparison_page({"a": leak_tests["small"], "b": score_readouts(write_readout_file(tmp_path))})
    assert "b is not paired: a run of score" in get_text(blocks)
    assert get_block(blocks, "verdicts").cells["lead β"].iloc[-1].startswith("0.75")


def test_release_runs_pair_with_each_other_but_not_with_current_runs(sweeps):
    release_sweep, release_leak_test = (open_run(RELEASE_DIRECTORY / name) for name in ("sweep_run", "leak_run"))
    runs = dict.fromkeys("ab", release_sweep) | dict.fromkeys("cd", release_leak_test) | {"new": sweeps["small"]}
    blocks = build_comparison_page(runs)
    assert "new is not paired with a: metrics version is" in get_text(blocks)
    assert "Arms without rates were computed by leaksim 0.1.0" in get_block(blocks, "arms").caption
    assert {"a: k=1", "a, b: oracle", "new: oracle"} <= set(get_block(blocks, "arms").cells.columns)
    assert "error" not in set(get_block(blocks, "sweep_differences").csv_table["metric"])
    assert "d and c have no models to compare: their results are equal" in get_text(blocks)


def test_release_leak_test_has_differences_of_beta_and_error():
    run = open_run(RELEASE_DIRECTORY / "leak_run")
    tables = {name: table.replace({"model": {"whole-plan": "renamed"}}) for name, table in run.tables.items()}
    differences = get_block(build_comparison_page({"a": run, "b": replace(run, tables=tables)}), "leak_differences")
    assert differences.csv_table[["arm", "reference", "metric"]].to_numpy().tolist() == [
        ["renamed", "causal", "beta"],
        ["renamed", "causal", "error"],
    ]


def test_default_labels_are_unique(sweeps):
    def create_run(directory=None, label=None):
        return replace(sweeps["small"], directory=directory and Path(directory), info={"label": label})

    runs = [
        create_run("runs/first", "stored"),
        create_run("runs/second", "same"),
        create_run("runs/third", "same"),
        create_run("one/out"),
        create_run("two/out"),
        create_run("runs/sweep-20270101-120000-ab12"),
        create_run(),
        {"G": create_run("runs/fourth", "replaced")},
    ]
    assert list(open_labelled_runs(runs)) == ["stored", "second", "third", "one/out", "two/out", "F", "H", "G"]


def test_invalid_runs_are_rejected(sweeps):
    run = sweeps["small"]
    for runs, message in (
        (({"a": run}, {"a": run}), "'a' is given twice"),
        (([run, run],), "not a list"),
        (("a=",), "is empty"),
        ((run, replace(run, info=run.info | {"status": "planned"})), "B is a dry run"),
    ):
        with pytest.raises(InputError, match=message):
            report(*runs)
