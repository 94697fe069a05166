import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from leaksim.cli import main
from leaksim.experiments.worst_episodes import rank_episodes
from leaksim.models.spec import ModelSpec
from leaksim.rollout import compute_episode_metrics
from leaksim.studies import open_run, sweep
from leaksim.viewer.application import create_session
from leaksim.viewer.config import ViewerConfig
from leaksim.viewer.episode import ControlMode
from tests.viewer.helpers import PLUGIN_PATH, create_computed_session

IMPORT_MARKER_CODE = """
import pathlib
pathlib.Path(__file__).with_suffix(".imported").touch()
"""


@pytest.fixture
def release_sweep_run():
    """A sweep that release 0.1.0 wrote."""
    return open_run(Path(__file__).parents[1] / "release" / "fixtures" / "sweep_run")


@pytest.mark.parametrize(
    ("run_fixture", "arm_count", "relative_tolerance"),
    [
        ("sweep_run", 7, 0),
        ("release_sweep_run", 12, 1e-9),  # it may have been computed on another platform
    ],
)
def test_replay_is_worst_first_and_reproduces_stored_metrics(run_fixture, arm_count, relative_tolerance, request):
    run = request.getfixturevalue(run_fixture)
    session = create_session(ViewerConfig(run.directory))
    episodes = rank_episodes(run)
    assert session.playlist.episode_count == len(episodes)
    assert episodes["arm"].nunique() == arm_count
    for (_, row), is_repeated_arm in zip(episodes.iterrows(), episodes["arm"].duplicated(), strict=True):
        session.start_next_job()  # it loads the episode, or computes a step of the first
        session.advance_clock(0.0)
        timeline, title = session.timelines[0], session.episode.title
        if is_repeated_arm:  # the predictions take most of the time, and affect only `no_safe_plan`
            timeline.mode, row = ControlMode(None, is_replay=True), row.drop("no_safe_plan")
        session.run_pending_jobs()
        assert row["arm"] in title
        assert row["scene"] in title
        assert "MODEL MISMATCH" not in title
        assert (timeline.steps[0].overlay is None) == (row["arm"] == "logged" or is_repeated_arm)
        metrics = compute_episode_metrics(timeline.trace)
        assert set(metrics) - set(episodes) <= {"crash_vulnerable", "ran_red_light", "exposure"}  # absent in 0.1.0
        for name in metrics.keys() & row.index:
            assert metrics[name][0] == pytest.approx(row[name], rel=relative_tolerance, abs=0), (row["arm"], name)
        session.skip_episodes(1)


@pytest.mark.parametrize("as_seeds", [False, True])
def test_replay_loads_the_model_of_each_arm(as_seeds, tmp_path):
    models = ["next-step", "whole-plan"]
    sweep(1, model=models, as_seeds=as_seeds, model_seeds=0, baselines=False, episodes=1, out=tmp_path)
    for index, name in enumerate(models):
        selection = {"model_seed": index} if as_seeds else {"arm": f"{name}: k=1"}
        episode = create_session(ViewerConfig(tmp_path, **selection)).playlist.load_episode(0)
        assert "MODEL MISMATCH" not in episode.title
        assert episode.model_factory.describe_model(ModelSpec(k=1)) == name


def test_replay_restores_spec_and_headway_of_each_arm(tmp_path):
    options = {"episodes": 1, "repair": "past-only", "placebo": True, "workers": 1, "progress": False}
    run = sweep([2], headway=[0.5, 1.5], out=tmp_path / "run", **options)
    for arm_name, expected_spec, expected_headway in [
        ("k=2 + past-only at 0.5 s", ModelSpec(k=2, repair="past-only"), 0.5),
        ("placebo k=2 at 1.5 s", ModelSpec(k=2, is_placebo=True), 1.5),
        ("oracle at 1.5 s", ModelSpec(model="oracle"), 1.5),
    ]:
        session = create_session(ViewerConfig(run.directory, arm=arm_name))
        assert session.current_mode.spec == expected_spec
        assert session.episode.rollout_config.headway == expected_headway


def test_replay_imports_plugin_only_if_flag_names_it(tmp_path):
    plugin_path, import_marker = tmp_path / "plugin.py", tmp_path / "plugin.imported"
    plugin_code = PLUGIN_PATH.read_text("utf-8") + IMPORT_MARKER_CODE
    plugin_path.write_text(plugin_code, "utf-8")
    plugin_name = f"{plugin_path}:CountingLeakModel"
    run_directory = tmp_path / "run"
    run = sweep([1], episodes=1, model=plugin_name, baselines=False, out=run_directory, workers=1, progress=False)
    run_info = json.loads((run_directory / "run.json").read_text())
    run_info["protocol"]["planner"]["name"] = plugin_name
    (run_directory / "run.json").write_text(json.dumps(run_info))
    plugin_path.write_text(plugin_code + "\n", "utf-8")  # a modified file would be imported again
    import_marker.unlink()

    session = create_computed_session(run_directory=run_directory)
    session.open_dose_branch()
    session.open_repair_branch()
    session.set_manual_control((0.0, 0.0))
    session.run_pending_jobs()
    assert not import_marker.exists()
    assert "--model" in session.status_message
    assert compute_episode_metrics(session.timelines[0].trace)["progress"][0] == run.episodes["progress"][0]

    matching = create_computed_session(run_directory=run_directory, model=plugin_name)
    mismatched = create_computed_session(run_directory=run_directory, model=plugin_name, model_args=("beta=2",))
    assert import_marker.exists()
    assert matching.timelines[0].steps[0].overlay
    assert "MODEL MISMATCH" not in matching.episode.title
    assert "MODEL MISMATCH" in mismatched.episode.title
    np.testing.assert_array_equal(
        mismatched.timelines[0].trace.executed_steps, matching.timelines[0].trace.executed_steps
    )


def test_run_without_chunk_files_is_rejected(sweep_run, tmp_path, capsys):
    shutil.copytree(sweep_run.directory, tmp_path / "run", ignore=shutil.ignore_patterns("chunks"))
    assert main(["view", str(tmp_path / "run"), "--record", str(tmp_path / "a.png")]) == 2
    assert "is missing or damaged" in capsys.readouterr().err
