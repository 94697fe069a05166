"""The viewer's entry points: a session, a recording or a window for a `ViewerConfig`."""

from concurrent.futures import Executor

from leaksim.errors import InputError
from leaksim.render.window import require_display
from leaksim.viewer.config import ViewerConfig
from leaksim.viewer.controls import InputController
from leaksim.viewer.event_loop import render_event_frames, render_frames, run_window
from leaksim.viewer.model_thread import ModelThread
from leaksim.viewer.playlists import Playlist, create_live_playlist
from leaksim.viewer.recording import validate_recording_path, write_recording
from leaksim.viewer.session import ViewerSession
lazy from leaksim.viewer.replay import create_replay_playlist  # it imports pandas, which a live session does not need


def create_session(config: ViewerConfig, executor: Executor | None = None) -> ViewerSession:
    """Return the session that `config` describes, before its first step. `executor` runs its model calls."""
    playlist = create_replay_playlist(config) if config.run_directory else create_live_playlist(config)
    return start_session(config, playlist, executor)


def start_session(config: ViewerConfig, playlist: Playlist, executor: Executor | None = None) -> ViewerSession:
    """Return a session of `playlist` with the display options of `config`. `executor` runs its model calls."""
    session = ViewerSession(playlist, executor, precompute=not config.record)
    if config.start is not None:
        if config.start > session.end_time_s:
            raise InputError(f"--start {config.start:g} is after the end of the scene, at {session.end_time_s:g} s")
        session.seek_to(config.start)
        session.is_paused = False
    session.tour_time_s = 0.0 if config.tour else None
    session.selected_control = None if config.point is None else (config.point, 0.0)
    view_options = session.view_options
    view_options.zoom = config.zoom
    view_options.show_all_futures = config.ghosts == "all" if config.ghosts else not session.episode.source.is_simulated
    view_options.show_time_series = config.strips and playlist.has_time_series
    return session


def run_viewer(config: ViewerConfig) -> None:
    """Write the recording that `config.record` names, or else open a window."""
    config.validate()
    if config.record:
        validate_recording_path(config.record)
        frame_count = None if config.seconds is None else max(round(config.seconds * config.fps), 1)
        session = create_session(config)
        event = session.current_event if config.start is None and config.record.suffix.lower() != ".png" else None
        if event:
            session.seek_to(event.time_range_s[0])
        if event and frame_count is None:
            frames = render_event_frames(session, config.size, config.fps, event)
        else:
            frames = render_frames(session, config.size, config.fps, frame_count)
        write_recording(config.record, frames, config.fps)
        return
    require_display("write a recording instead, with --record clip.gif --seconds 10")
    with ModelThread() as executor:
        session = executor.submit(create_session, config, executor).result()
        run_window(InputController(session), config.size)
