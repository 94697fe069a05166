import pytest

from leaksim.viewer.drawing import agent_marks
from leaksim.viewer.event_loop import render_frames
from tests.scenes.logs.drives import make_times
from tests.scenes.logs.tracks import make_table, make_track
from tests.viewer.helpers import create_session_at_start


@pytest.mark.parametrize(("time_s", "expected"), [(3.5, False), (4.0, True), (5.0, False)])
def test_agent_is_marked_as_new_for_one_second(time_s, expected, monkeypatch):
    times = make_times(12)
    table = make_table(make_track("ego", speed=10, times=times), make_track("wall", 80, times=times[times >= 4]))
    session = create_session_at_start(data=table, model="constant-velocity", start=time_s)
    labels = []
    draw_text = agent_marks.Canvas.draw_text

    def record_text(canvas, text, *arguments, **keywords):
        labels.extend(text.split(", "))
        return draw_text(canvas, text, *arguments, **keywords)

    monkeypatch.setattr(agent_marks.Canvas, "draw_text", record_text)
    next(render_frames(session, (640, 400), 10, 1))
    assert ("new" in labels) == expected
