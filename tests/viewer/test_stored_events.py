import shlex

import numpy as np
import pytest

from leaksim.cli import COMMANDS, main
from leaksim.cli.parser import parse_command
from leaksim.errors import InputError
from leaksim.experiments.worst_episodes import rank_episodes
from leaksim.planning import Decision, SamplingPlanner
from leaksim.plans import constant_acceleration
from leaksim.portable.prediction import Prediction
from leaksim.report.blocks import PngImage, ShellCommand
from leaksim.report.pages import build_run_page
from leaksim.runs.stored_decisions import StoredDecision, format_decision_name, load_stored_decision
from leaksim.studies import leak, sweep
from leaksim.viewer.application import create_session
from leaksim.viewer.config import ViewerConfig
from leaksim.viewer.controls import InputController
from leaksim.viewer.event_loop import render_event_frames
from tests.viewer.helpers import create_computed_session, create_session_at_start
from tests.viewer.leak_plugin import CountingLeakModel

OPTIONS = {"workers": 1, "progress": False}
SWEEP_OPTIONS = OPTIONS | {"model_seeds": 0, "baselines": False}


class CountingPlanner:
    """Brakes hard at its seventh decision, which it knows only from its state. It has 2 or 3 candidates in turn."""

    def plan(self, model, history, task):
        for state in task.episode_states:
            state["count"] = state.get("count", 0) + 1
        counts = np.array([state["count"] for state in task.episode_states])
        plans = constant_acceleration(history, [-0.5, -5.0, 1.0][: 2 + counts[0] % 2], horizon=task.horizon)
        return Decision(plans, (counts == 7) * 1, np.ones(plans.progress.shape[:2], bool))


class PredictionLog:
    """The built-in planner, with a log of the prediction for each scene and time."""

    def __init__(self):
        self.prediction_by_name = {}

    def plan(self, model, history, task):
        decision = SamplingPlanner().plan(model, history, task)
        predictions = model.predict(history, decision.plans.poses(history))
        for scene, time_s, prediction in zip(history.scenes, history.time, predictions, strict=True):
            self.prediction_by_name[format_decision_name(scene, time_s)] = prediction
        return decision


@pytest.fixture(scope="module")
def object_run(tmp_path_factory):
    """A sweep of a model that exists only as a Python object, in a directory whose name needs quoting."""
    out = tmp_path_factory.mktemp("runs") / "it's $HOME"
    return sweep(1, model=CountingLeakModel(1.5), episodes=3, out=out, **SWEEP_OPTIONS)


def list_commands(run):
    return [block.text for block in build_run_page(run, include_images=False) if isinstance(block, ShellCommand)]


def open_command(command):
    session = create_session(parse_command(COMMANDS, shlex.split(command)[1:]))
    session.run_pending_jobs()
    return session, session.build_view(0.0)


def test_printed_command_shows_the_stored_prediction_behind_the_event(object_run):
    session, view = open_command(list_commands(object_run)[0])
    scene = rank_episodes(object_run)["scene"].iloc[0]
    events = object_run.events.set_index(["scene", "time"]).sort_index().loc[[(scene, session.current_event.time_s)]]
    event, overlay = events.iloc[0], view.panels[0].overlay
    assert (view.time_s, view.event_track, session.is_paused) == (event["decision_time"], event["track"], True)
    assert overlay.plan_controls[overlay.chosen_index, 0] == pytest.approx(event["acceleration"], abs=1e-3)
    assert overlay.lead_betas[0, 1] == pytest.approx(1.5, abs=1e-3)
    assert [not shortfall.cause for shortfall in overlay.predicted_shortfalls] == overlay.is_predicted_safe.tolist()
    assert overlay.ground_truth_shortfalls[-1].cause == "lead"


def test_stored_predictions_are_those_that_the_planner_received(object_run):
    planner = PredictionLog()
    logged_run = sweep(1, model=CountingLeakModel(1.5), planner=planner, episodes=3, **SWEEP_OPTIONS)
    for run in (object_run, logged_run):
        stored_count = 0
        for name, expected in planner.prediction_by_name.items():
            if stored := load_stored_decision(run, "0-0", name):
                np.testing.assert_allclose(stored.prediction.positions[0, :, 0], expected, atol=1e-4)
                stored_count += 1
        assert 3 < stored_count <= 8


def test_stored_decision_keeps_modes_and_drops_padding():
    generator = np.random.default_rng(0)
    prediction = Prediction(generator.random((1, 2, 3, 5, 6, 2)), generator.random((1, 2, 3, 5)))
    plans = constant_acceleration(
        create_session_at_start(model="constant-velocity").episode.initial_simulator.history(), [0, 1]
    )
    loaded = StoredDecision.from_record(StoredDecision(plans, prediction, 1).to_record())
    np.testing.assert_allclose(loaded.get_prediction(4).positions, prediction.positions[:, :, :, :4], atol=1e-6)
    np.testing.assert_array_equal(loaded.get_prediction(4).probabilities, prediction.probabilities[..., :4])
    assert (loaded.chosen_index, loaded.is_safe) == (1, None)


def test_report_has_images_without_the_model_even_after_an_interrupted_write(object_run):
    (object_run.directory / "pictures").mkdir()
    (object_run.directory / "pictures" / "000.png").touch()
    images = [block for block in build_run_page(object_run) if isinstance(block, PngImage)]
    assert len({image.png for image in images}) == 3
    assert all("predicted" in image.caption for image in images)


def test_keys_step_through_the_events_and_into_the_next_episode(object_run):
    controller = InputController(create_computed_session(run_directory=object_run.directory, event=1))
    session, scene = controller.session, rank_episodes(object_run)["scene"].iloc[0]
    expected_times_s = object_run.events["decision_time"][object_run.events["scene"] == scene].tolist()
    controller.press_key("e")
    controller.press_key("shift+e")
    for expected_time_s in expected_times_s:
        assert (session.requested_episode_index, session.time_s) == (0, expected_time_s)
        controller.press_key("e")
    assert session.requested_episode_index == 1
    with pytest.raises(InputError, match=f"--event 99 is out of range: .* has {len(expected_times_s)}"):
        create_session(ViewerConfig(object_run.directory, event=99))


def test_clip_covers_the_seconds_around_the_event(object_run):
    session = create_computed_session(run_directory=object_run.directory)
    event = session.current_event
    session.seek_to(event.time_range_s[0])
    times_s = [session.time_s for _ in render_event_frames(session, (640, 400), 2, event)]
    assert times_s[0] == event.decision_time_s - 1 and times_s.count(event.decision_time_s) == 3
    assert event.time_s <= times_s[-1] < event.time_s + 2


def test_baselines_and_placebos_follow_every_dose(sweep_run):
    is_dose = rank_episodes(sweep_run)["arm"].str.startswith("k=3").tolist()
    assert is_dose == [True] * 4 + [False] * 10
    assert all(shlex.split(command)[4].startswith("k=3") for command in list_commands(sweep_run))


def test_several_planners_and_scenarios_replay_with_the_planner_state(tmp_path):
    planners = {"builtin": "sampling", "own": CountingPlanner()}
    run = sweep(
        1, scenario=["paper", "cut-in"], model="constant-velocity", planner=planners, episodes=1, **SWEEP_OPTIONS
    )
    selection = {"run_directory": run.save(tmp_path).directory, "scenario": "cut-in", "arm": "k=1 with own"}
    assert (tmp_path / "pictures" / "000.png").exists()
    stored = create_computed_session(**selection)
    assert "cut-in" in stored.episode.title and "stored prediction" in stored.build_view(0.0).panels[0].label

    session = create_computed_session(**selection, planner=f"own={__file__}:CountingPlanner")
    session.seek_to(session.episode.time_range_s[0] + 1.0)
    session.open_dose_branch()
    session.run_pending_jobs()
    for timeline in session.timelines:
        assert np.flatnonzero(timeline.trace.is_hard_brake[0]).tolist() == [6]
        assert [step.planner_state_after["count"] for step in timeline.steps[:4]] == [1, 2, 3, 4]


@pytest.mark.parametrize("scenario", ["paper", ["cut-in", "paper"]])
def test_leak_verdict_command_shows_the_reading(scenario, tmp_path):
    options = OPTIONS | {"episodes": 6, "chunk": 3, "every": 10, "search_budget": 0, "closed_loop": False}
    run = leak(CountingLeakModel(0.5), scenario=scenario, **options).save(tmp_path)
    readings = run.worst_readings.query("group == 'lead'")
    assert readings["scene"].nunique() == len(readings) == 5
    np.testing.assert_allclose(readings["effect_error"], 0.5 * readings["ego_shift"], atol=0.01)
    assert 0.5 * 0.5 * run.example["extra"][0] * run.example["ahead"][0] ** 2 == pytest.approx(
        run.example["lead_shift"][0], abs=0.1
    )

    (command,) = list_commands(run)
    _, view = open_command(command)
    reading, overlay = readings.iloc[0], view.panels[0].overlay
    assert (view.time_s, view.event_track) == (reading["time"], reading["track"])
    assert [panel.highlighted_index for panel in view.panels] == [0, 1]
    positions = overlay.predicted_positions[:, overlay.lead_index, overlay.get_horizon_index(view.options.lookahead_s)]
    assert np.linalg.norm(positions[1] - positions[0]) == pytest.approx(reading["effect_error"], abs=0.01)


def test_oracle_has_no_worst_reading(tmp_path, capsys):
    run = leak("oracle", episodes=1, every=10, search_budget=0, closed_loop=False, out=tmp_path, **OPTIONS)
    assert "worst_readings" not in run.tables
    assert main(["view", str(tmp_path), "--record", str(tmp_path / "a.png")]) == 2
    assert "no worst readings" in capsys.readouterr().err
