import itertools

import numpy as np
import pygame
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pygame.event import Event

from leaksim.viewer.application import create_session
from leaksim.viewer.config import ViewerConfig
from leaksim.viewer.controls import InputController
from leaksim.viewer.drawing.frame import FrameRenderer
from leaksim.viewer.event_loop import draw_window_frame
from tests.viewer.helpers import create_computed_session, run_first_paper_scene
from tests.viewer.leak_plugin import CountingLeakModel

PIXEL_POSITIONS = st.tuples(st.integers(-20, 700), st.integers(-20, 420))
MOUSE_BUTTON_EVENT_TYPES = st.sampled_from([pygame.MOUSEBUTTONDOWN, pygame.MOUSEBUTTONUP])
USER_INPUTS = st.one_of(
    st.sampled_from([*"t[]013brx+-c,.gnph", "space", "left", "right", "home", "end", "up", "down", "tab", "return"]),
    st.builds(Event, st.sampled_from([pygame.KEYDOWN, pygame.KEYUP]), key=st.sampled_from(b"wsad"), mod=st.just(0)),
    st.builds(Event, MOUSE_BUTTON_EVENT_TYPES, pos=PIXEL_POSITIONS, button=st.just(1)),
    st.builds(Event, st.just(pygame.MOUSEMOTION), pos=PIXEL_POSITIONS, rel=PIXEL_POSITIONS),
    st.builds(Event, st.just(pygame.MOUSEWHEEL), y=st.integers(-20, 20)),
    st.floats(0, 0.25),
)
"""A key name, a pygame event, or a frame duration in s."""


def send_key_event(controller, event_type, character):
    controller.handle_event(Event(event_type, key=ord(character), mod=0, unicode=character))


def test_manual_control_crashes_and_key_release_keeps_the_crash():
    session = create_computed_session(model=CountingLeakModel())
    controller = InputController(session)
    send_key_event(controller, pygame.KEYDOWN, "w")
    while session.time_s < session.end_time_s:
        session.run_pending_jobs()
        session.advance_clock(0.25)
    trace = session.timelines[0].trace
    assert trace.acceleration[trace.is_active] == pytest.approx(2.0)

    send_key_event(controller, pygame.KEYUP, "w")
    session.run_pending_jobs()
    assert session.timelines[0].trace is trace
    assert session.build_view(0).panels[0].end_label.text == "crash, at fault"

    session.seek_to(0)
    send_key_event(controller, pygame.KEYDOWN, "a")
    send_key_event(controller, pygame.KEYUP, "a")
    session.run_pending_jobs()
    overlay = session.build_view(0).panels[0].overlay
    assert len(overlay.plan_controls) == 12
    assert overlay.plan_controls[overlay.chosen_index] == pytest.approx([0, 0.5])

    controller.press_key("return")
    session.run_pending_jobs()
    expected = run_first_paper_scene(CountingLeakModel())
    np.testing.assert_allclose(session.timelines[0].trace.executed_steps, expected.executed_steps, atol=1e-9)


def test_q_key_requests_quit():
    controller = InputController(create_session(ViewerConfig(model=CountingLeakModel())))
    assert not controller.should_quit
    send_key_event(controller, pygame.KEYDOWN, "q")
    assert controller.should_quit


@settings(max_examples=20)
@given(st.lists(USER_INPUTS, min_size=30, max_size=60), st.sampled_from([(640, 400), (400, 900), (1, 1)]))
def test_timelines_stay_continuous_under_random_input(user_inputs, size_px):
    controller = InputController(create_session(ViewerConfig(model=CountingLeakModel(), continuation="fixed")))
    renderer = FrameRenderer()
    surface = pygame.Surface(size_px)
    for user_input in user_inputs:
        if isinstance(user_input, float):
            for _ in range(3):
                draw_window_frame(controller, renderer, surface, user_input)
        elif isinstance(user_input, str):
            controller.press_key(user_input)
        else:
            controller.handle_event(user_input)
    for timeline in controller.session.timelines:
        for step, next_step in itertools.pairwise(timeline.steps):
            assert np.array_equal(step.traffic_after.poses, next_step.traffic_before.poses)
        assert timeline.trace.is_active.sum() == len(timeline.steps)
