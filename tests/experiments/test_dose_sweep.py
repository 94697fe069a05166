import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from leaksim.cli import main
from leaksim.errors import InputError, PluginError
from leaksim.experiments.config import SweepConfig
from leaksim.experiments.dose_sweep import build_sweep_study
from leaksim.experiments.replays import get_rollout_config, load_stored_episode
from leaksim.experiments.sweep_arms import list_stored_arms
from leaksim.experiments.worst_episodes import sort_by_severity
from leaksim.plans import Plans
from leaksim.rollout import Trace, compute_episode_metrics, step_and_record
from leaksim.runs.run_directory import Run
from leaksim.scenes.logs import write_track_table
from leaksim.studies import logs, open_run, sweep
from tests.helpers import PlantedLeakModel

PLUGIN = f"{Path(__file__).parents[2]}/planners/follow_the_plan.py:FollowThePlan"


def get_pooled_rows(run):
    return run.summary[run.summary["model_seed"].isna()].set_index("arm")


def test_learned_leak_increases_hard_brakes_for_every_seed():
    summary = sweep([0, 1], baselines=False, episodes=100, workers=1).summary.dropna(subset="model_seed")
    assert summary["model_seed"].tolist() == [0, 1, 2] * 2
    assert (summary.loc[summary["k"] == 0, "beta"].abs() <= 0.13).all()
    assert (summary.loc[summary["k"] == 1, "hard_brakes_ratio_low"] > 1).all()


def test_command_output_is_independent_of_worker_count(tmp_path, capsys):
    command = ["sweep", "--k", "0", "3", "--model-seeds", "1", "--episodes", "7", "--chunk", "4"]
    for workers in "12":
        assert main([*command, "--workers", workers, "--out", str(tmp_path / workers)]) == 0
    for name in ("episodes.csv", "summary.csv"):
        assert (tmp_path / "1" / name).read_bytes() == (tmp_path / "2" / name).read_bytes()
    assert {"run.json", "dose.png", "report.html"} <= {file.name for file in (tmp_path / "1").iterdir()}
    episodes = pd.read_csv(tmp_path / "1" / "episodes.csv")
    assert episodes.groupby("arm", sort=False).size().to_dict() == dict.fromkeys(
        ["k=0", "k=3", "oracle", "constant-velocity", "plan-blind", "logged"], 7
    )
    assert "ratio to k=0" in capsys.readouterr().out
    in_memory_run = sweep([0, 3], model_seeds=1, episodes=7, chunk=4)
    pd.testing.assert_frame_equal(in_memory_run.episodes, open_run(tmp_path / "1").episodes, check_dtype=False)
    assert in_memory_run.info["hash"] == json.loads((tmp_path / "1" / "run.json").read_text())["hash"]


def test_ratios_are_empty_without_zero_dose():
    run = sweep(1, model_seeds=0, baselines=False, episodes=3)
    assert set(run.episodes["arm"]) == {"k=1"}
    assert run.summary["hard_brakes_ratio"].isna().all()


def test_plugin_doses_use_past_only_causal_side(tmp_path, monkeypatch):
    monkeypatch.setenv("LEAKSIM_CACHE", str(tmp_path))
    models = [PlantedLeakModel(0.5), PlantedLeakModel(1.0)]
    run = sweep([0, 1, 2], "quick-driver", model=models, as_seeds=True, baselines=False, episodes=4)
    seed_summary = run.summary.dropna(subset="model_seed")
    np.testing.assert_allclose(seed_summary["beta"], [0, 0, 0.5, 1, 1, 2], atol=1e-9)
    assert not (tmp_path / "models").exists()  # nothing had to be fitted


def test_different_models_are_separate_arms_with_their_own_zero_dose():
    models, causal_models = [PlantedLeakModel(0.0), PlantedLeakModel(1.0)], ["constant-velocity", "causal"]
    run = sweep([0, 1], model=models, causal=causal_models, model_seeds=0, episodes=6)
    arms = get_pooled_rows(run)
    first, second = "PlantedLeakModel", "PlantedLeakModel #2"
    assert arms.loc[[f"{first}: k=1", f"{second}: k=1"], "beta"].tolist() == pytest.approx([0, 1], abs=1e-9)
    rates = arms["hard_brakes_per_minute"]
    assert rates[f"{first}: k=0"] != rates[f"{second}: k=0"]
    for name in (first, second):
        expected = rates[f"{name}: k=1"] / rates[f"{name}: k=0"]
        assert arms.loc[f"{name}: k=1", "hard_brakes_ratio"] == pytest.approx(expected)
    assert np.isnan(arms.loc["oracle", "hard_brakes_ratio"])
    assert [arm.name for arm in list_stored_arms(run.info["protocol"])] == arms.index.tolist()


def test_each_reference_network_keeps_its_seeds_and_equal_speed_row():
    run = sweep(1, model=["next-step", "whole-plan"], model_seeds=[1, 2], headway=[1, 2], baselines=False, episodes=2)
    assert run.summary["model_seed"].dropna().tolist() == [1, 2] * 4
    assert run.equal_speed["arm"].tolist() == ["next-step: k=1", "whole-plan: k=1"]


def test_run_with_earlier_statistics_is_not_reused(tmp_path):
    options = {"k": 0, "model_seeds": 0, "baselines": False, "episodes": 2, "out": tmp_path}
    info = sweep(**options).info
    del info["protocol"]["statistics"]
    (tmp_path / "run.json").write_text(json.dumps(info))
    with pytest.raises(InputError, match="statistics was absent"):
        sweep(**options)


def test_beta_option_calibrates_k():
    run = sweep(
        beta=[0, 0.5, 1], model=PlantedLeakModel(1.2), causal=PlantedLeakModel(0.2), baselines=False, episodes=3
    )
    np.testing.assert_allclose(get_pooled_rows(run)[["k", "beta"]], [[-0.2, 0], [0.3, 0.5], [0.8, 1]], atol=1e-3)


def test_repair_and_placebo_arms_have_no_leak():
    run = sweep(
        3,
        model_seeds=0,
        repair=["past-only", "g-computation"],
        placebo=True,
        baselines=False,
        episodes=6,
    )
    betas = get_pooled_rows(run)["beta"]
    assert betas["k=3"] > 3
    assert betas[["k=3 + past-only", "k=3 + g-computation", "placebo k=3"]].abs().max() < 0.15


def test_headways_reduce_speed_and_give_equal_speed_table():
    run = sweep([0, 1], model_seeds=0, headway=[0.5, 1, 2], baselines=False, episodes=6)
    arms = get_pooled_rows(run)
    assert arms.loc[["k=0 at 0.5 s", "k=0 at 1 s", "k=0 at 2 s"], "mean_speed"].is_monotonic_decreasing
    rates = arms["hard_brakes_per_minute"]
    assert arms.loc["k=1 at 2 s", "hard_brakes_ratio"] == pytest.approx(rates["k=1 at 2 s"] / rates["k=0 at 2 s"])
    assert run.equal_speed["arm"].tolist() == ["k=0", "k=1"]
    assert run.equal_speed["headway"].between(0.5, 2).all()


def test_stored_moves_reproduce_episode_metrics(tmp_path):
    run = sweep(3, model_seeds=0, baselines=False, episodes=8, chunk=3, seed=5, out=tmp_path)
    worst_episode, source = sort_by_severity(run.episodes).iloc[0], run.open_source()
    scenes, executed_steps = load_stored_episode(
        run, source, worst_episode["arm"], worst_episode["model_seed"], worst_episode["scene"]
    )
    rollout_config = get_rollout_config(run, source)
    simulator = rollout_config.create_simulator(scenes)
    trace = Trace.create_empty(simulator)
    for step in executed_steps[~np.isnan(executed_steps[:, 0])]:
        step_and_record(simulator, rollout_config, trace, Plans(*step.reshape(2, 1, 1, 1)))
    metrics = compute_episode_metrics(trace)
    assert all(
        metrics[name][0] == worst_episode[name] for name in ("progress", "min_gap", "near_miss_steps", "hard_brakes")
    )


def test_logged_driver_is_replayed_at_the_headway_at_which_it_was_scored():
    config = SweepConfig(0, model="constant-velocity", headway=[3, 2], model_seeds=0, episodes=1)
    run = Run(build_sweep_study(config).info)
    headways_s = [get_rollout_config(run, run.open_source(), arm).headway for arm in ("k=0 at 3 s", "logged")]
    assert headways_s == [3, 2]


class LateNanModel(PlantedLeakModel):
    def predict(self, history, plans):
        is_invalid = (history.time == 30.5) & (history.scenes == "val-00002")
        return np.where(is_invalid[:, None, None, None, None], np.nan, super().predict(history, plans))


def test_late_nan_marks_run_as_failed(tmp_path):
    with pytest.raises(PluginError, match=r"LateNanModel returned NaN.*val-00002 at 30\.5 s"):
        sweep(1, model=LateNanModel(0), baselines=False, episodes=3, chunk=1, out=tmp_path)
    info = json.loads((tmp_path / "run.json").read_text())
    assert (info["status"], "val-00002" in info["error"]) == ("failed", True)
    assert not (tmp_path / "episodes.csv").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--k nan", "--k must be finite"),
        ("--k 1 1", "twice"),
        ("--k 1 --beta 1", "not both"),
        ("--epsiodes 3", "did you mean '--episodes'"),
        ("--model next-step whole-plan --causal causal causal causal", "each of the 2 models"),
        ("--episodes 0", "episodes must be"),
        ("--headway -1", "headway"),
        ("--workers 0", "workers must be"),
        ("--scenario papr", "did you mean 'paper'"),
        ("--model whole-pan", "did you mean 'whole-plan'"),
        ("--model absent.py:Model", "absent.py:Model failed to load"),
        (f"--model {PLUGIN}x", "did you mean 'FollowThePlan'"),
        (f"--model {PLUGIN} --model-args betta=1", "betta"),
        ("--planner random --planner-args count=100000", "candidates"),
        ("--data absent.csv", "absent.csv"),
        ("--traffic reactive", "give --data"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(flags, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["sweep", *flags.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())


def test_environment_variable_shows_plugin_traceback(tmp_path, monkeypatch, capsys):
    (tmp_path / "mine.py").write_text("class Mine:\n    def predict(self, history, plans):\n        return my_typo\n")
    command = [
        "sweep",
        "--model",
        f"{tmp_path}/mine.py:Mine",
        "--no-baselines",
        "--out",
        str(tmp_path / "run"),
    ]
    assert main(command) == 2
    assert "LEAKSIM_TRACEBACK=1" in capsys.readouterr().err
    monkeypatch.setenv("LEAKSIM_TRACEBACK", "1")
    assert main(command) == 2
    assert "return my_typo" in capsys.readouterr().err


def test_log_without_train_scenes_requires_plugin(tmp_path, capsys):
    write_track_table(logs(episodes=1, split="val"), path := tmp_path / "one.csv")
    assert main(["sweep", "--data", str(path), "--out", str(tmp_path / "a")]) == 2
    assert "--model" in capsys.readouterr().err
    assert main(["sweep", "--data", str(path), "--model", PLUGIN, "--out", str(tmp_path / "b")]) == 0
    assert "the plan-blind arm is omitted" in capsys.readouterr().out


def test_logged_driver_has_no_crash_on_real_tracks(data_directory):
    run = sweep([0, 3], data=data_directory / "nuscenes_tracks.csv.gz", model_seeds=0, progress=False, workers=1)
    arms = get_pooled_rows(run)
    assert arms["episodes"].eq(138).all()
    assert arms.loc["logged", ["crash_at_fault", "beyond_log"]].tolist() == [0, 0]
    assert arms.loc["k=3", "beta"] > arms.loc["k=0", "beta"] + 0.5


@pytest.mark.parametrize("sample", ["nuscenes-mini", "argoverse2/sensor", "argoverse2/forecasting"])
def test_plugin_runs_on_each_sample_log(data_directory, sample, tmp_path):
    flags = ["--data", str(data_directory / sample), "--model", PLUGIN]
    assert main(["sweep", *flags, "--model-seeds", "0", "--out", str(tmp_path / "sweep")]) == 0
    assert get_pooled_rows(open_run(tmp_path / "sweep")).loc["logged", "crash_at_fault"] == 0
    assert main(["leak", *flags, "--out", str(tmp_path / "leak")]) == 0
    row = open_run(tmp_path / "leak").summary.iloc[0]
    assert (row["verdict"], row["scenes"] > 0) == ("inconclusive", "forecasting" not in sample)


@pytest.mark.parametrize("dose", [{"k": [0, 2]}, {"beta": [0, 0.5]}])
def test_stored_arm_specs_match_the_arms_that_run(dose):
    options = {"repair": "past-only", "placebo": True, "headway": [0.5, 1], "model_seeds": 0, "episodes": 1}
    study = build_sweep_study(SweepConfig(**dose, model=PlantedLeakModel(1.0), **options))
    arms = list_stored_arms(study.info["protocol"])
    actual, expected = (
        [(arm.name, arm.model_seed, arm.spec.label, arm.spec.k, arm.spec.repair) for arm in listed_arms]
        for listed_arms in (arms, study.run_job.arms)
    )
    assert actual == expected
    assert sum(arm.spec.is_zero_dose for arm in arms) == sum(arm.spec.is_placebo for arm in arms) == 2
