import threading

import pygame

from leaksim.models import ConstantVelocity
from leaksim.viewer.application import create_session
from leaksim.viewer.config import ViewerConfig
from leaksim.viewer.controls import InputController
from leaksim.viewer.drawing.frame import FrameRenderer
from leaksim.viewer.event_loop import draw_window_frame
from leaksim.viewer.model_thread import ModelThread


def test_frames_are_drawn_while_model_call_blocks():
    call_started, call_released = threading.Event(), threading.Event()

    class BlockingModel:
        def predict(self, history, plans):
            call_started.set()
            assert call_released.wait(60)
            return ConstantVelocity().predict(history, plans)

    renderer = FrameRenderer()
    surface = pygame.Surface((640, 400))
    with ModelThread() as executor:
        controller = InputController(create_session(ViewerConfig(model=BlockingModel()), executor))
        draw_window_frame(controller, renderer, surface, 0.1)
        assert call_started.wait(60)
        controller.press_key("2")
        for _ in range(5):
            draw_window_frame(controller, renderer, surface, 0.1)
        view = controller.build_view(0)
        assert (view.time_s, view.panels[0].k, view.status) == (2.0, 2.0, "waiting for the model…")
        call_released.set()
        while controller.session.time_s < 3:
            draw_window_frame(controller, renderer, surface, 0.1)
        assert {step.mode.k for step in controller.session.timelines[0].steps} == {2.0}
