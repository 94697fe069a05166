"""The viewer's two frame loops: in real time for a window, and at a fixed time step for a recording."""

import itertools
from collections.abc import Iterator

import pygame

from leaksim.render.canvas import RgbFrame, convert_surface_to_array
from leaksim.render.window import open_window
from leaksim.viewer.controls import InputController
from leaksim.viewer.drawing.frame import FrameRenderer
from leaksim.viewer.events import ViewerEvent
from leaksim.viewer.session import ViewerSession

WINDOW_FPS = 60
_MAX_FRAME_DURATION_S = 0.25
"""The limit on the time step, so that playback does not jump after a stall such as a window drag."""
_DECISION_HOLD_S = 1.5
_KEY_REPEAT_DELAY_MS = 300
_KEY_REPEAT_INTERVAL_MS = 60


def draw_window_frame(
    controller: InputController, renderer: FrameRenderer, surface: pygame.Surface, elapsed_s: float
) -> None:
    """Advance the session of `controller` by `elapsed_s`, and draw it on `surface` with `renderer`.

    The next job starts after drawing, so that it does not compete with drawing for the rest of the frame.
    """
    controller.session.advance_clock(elapsed_s)
    controller.hit_regions = renderer.draw_frame(surface, controller.build_view(elapsed_s))
    controller.session.start_next_job()


def run_window(controller: InputController, size_px: tuple[int, int]) -> None:
    """Display the session of `controller` in a window of `size_px`, width and height, until the user quits."""
    renderer = FrameRenderer()
    clock = pygame.time.Clock()
    open_window(size_px)
    pygame.key.set_repeat(_KEY_REPEAT_DELAY_MS, _KEY_REPEAT_INTERVAL_MS)
    try:
        while not controller.should_quit:
            elapsed_s = min(clock.tick(WINDOW_FPS) / 1000, _MAX_FRAME_DURATION_S)
            for event in pygame.event.get():
                controller.handle_event(event)
            surface = pygame.display.get_surface()
            assert surface
            draw_window_frame(controller, renderer, surface, elapsed_s)
            pygame.display.flip()
    finally:
        pygame.display.quit()


def render_frames(
    session: ViewerSession, size_px: tuple[int, int], fps: int, frame_count: int | None
) -> Iterator[RgbFrame]:
    """Yield frames of `session` at `fps`, with the width and height `size_px`.

    Yield `frame_count` frames, continuing into the next scenes if necessary. If it is None, stop at the scene's end.
    """
    renderer = FrameRenderer()
    surface = pygame.Surface(size_px, depth=32)
    for frame_number in itertools.count(1):
        session.run_pending_jobs()
        session.is_paused = False  # an episode opens paused at its event
        session.advance_clock(0.0)
        renderer.draw_frame(surface, session.build_view(1 / fps))
        yield convert_surface_to_array(surface)
        is_at_end = session.time_s >= session.end_time_s
        if frame_number == frame_count or (is_at_end and frame_count is None):
            return
        if is_at_end:
            session.skip_episodes(1)
        else:
            session.advance_clock(1 / fps)


def render_event_frames(
    session: ViewerSession, size_px: tuple[int, int], fps: int, event: ViewerEvent
) -> Iterator[RgbFrame]:
    """Yield the frames of `render_frames` until the end of `event`, with a pause at the decision behind it.

    `session`, `size_px` and `fps` are as for that function.
    """
    has_paused = False
    for frame in render_frames(session, size_px, fps, None):
        is_at_decision = not has_paused and session.time_s >= event.decision_time_s - 1e-6
        has_paused |= is_at_decision
        yield from itertools.repeat(frame, round(_DECISION_HOLD_S * fps) if is_at_decision else 1)
        if session.time_s >= event.time_range_s[1]:
            return
