import numpy as np

from leaksim.models import Dose, PastOnly
from leaksim.viewer.application import create_session
from leaksim.viewer.config import ViewerConfig
from leaksim.viewer.model_thread import ModelThread
from tests.viewer.helpers import create_computed_session, create_session_at_start, run_first_paper_scene
from tests.viewer.leak_plugin import CountingLeakModel


def test_session_trace_matches_closed_loop_rollout():
    model = CountingLeakModel()
    session = create_computed_session(model=model, k=(0.0, 2.0))
    for k, timeline in zip((0, 2), session.timelines, strict=True):
        expected = run_first_paper_scene(Dose(PastOnly(model), model, k))
        np.testing.assert_allclose(timeline.trace.executed_steps, expected.executed_steps, atol=1e-9)
        assert np.array_equal(timeline.trace.is_hard_brake, expected.is_hard_brake)
    assert not np.allclose(*(timeline.trace.executed_steps for timeline in session.timelines))


def test_branch_preserves_history_and_first_panel():
    session = create_computed_session(model=CountingLeakModel())
    original_moves = session.timelines[0].trace.executed_steps[0].copy()
    session.seek_to(12.2)
    session.open_dose_branch()
    session.set_dose(3.0)
    session.run_pending_jobs()
    first_moves, branch_moves = (timeline.trace.executed_steps[0] for timeline in session.timelines)
    np.testing.assert_array_equal(first_moves, original_moves)
    np.testing.assert_array_equal(branch_moves[:20], original_moves[:20])
    assert not np.allclose(branch_moves[20:], original_moves[20:])
    assert [panel.k for panel in session.build_view(0).panels] == [1, 3]
    session.seek_to(11.9)
    assert [panel.k for panel in session.build_view(0).panels] == [1, 1]


def test_plotted_trace_is_rate_limited_during_precomputation_and_then_complete():
    session = create_session(ViewerConfig(model=CountingLeakModel()))
    session.is_paused, plotted_traces = True, []
    for _ in range(120):
        session.start_next_job()
        session.advance_clock(1 / 60)
        plotted_traces.append(session.build_view(1 / 60).panels[0].trace)
    assert len(set(map(id, plotted_traces))) <= 14
    assert plotted_traces[-1] is session.timelines[0].trace


def test_event_counts_follow_the_displayed_time():
    session = create_session_at_start(model=CountingLeakModel())
    session.set_manual_control((-8.0, 0.0))
    session.seek_to(2.6)
    session.run_pending_jobs()
    assert "2 hard brakes" in session.build_view(0).panels[0].metrics_text
    session.seek_to(2.1)
    assert "1 hard brake " in session.build_view(0).panels[0].metrics_text


def test_unsupported_repair_closes_only_its_panel():
    model = CountingLeakModel()
    model.own_inputs = True
    with ModelThread() as executor:
        session = create_session(ViewerConfig(model=model), executor)
        session.open_repair_branch()
        session.open_repair_branch()
        session.run_pending_jobs()
    assert len(session.timelines) == 1
    assert "fetches its own inputs" in session.status_message
