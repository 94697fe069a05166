from dataclasses import replace

from leaksim.render import theme
from leaksim.viewer.event_loop import render_frames
from tests.viewer.helpers import create_session_at_start
from tests.viewer.leak_plugin import CountingLeakModel


def test_long_title_with_unprintable_characters_is_drawn_and_truncated():
    session = create_session_at_start(model=CountingLeakModel())
    session.episode = replace(session.episode, title="a\0b\n\ud800<b>🚗" + "x" * 10_000)
    frame = next(render_frames(session, (640, 400), 10, 1))
    assert (frame[:20, 100:500] != theme.BACKGROUND_COLOR).any()
    assert (frame[:20, -4:] == theme.BACKGROUND_COLOR).all()
