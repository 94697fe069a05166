"""Still images of a sweep's worst episodes, for its report."""

import io

from PIL import Image

from leaksim.runs.run_directory import Run
from leaksim.scenes import Source
from leaksim.viewer.application import start_session
from leaksim.viewer.config import ViewerConfig
from leaksim.viewer.event_loop import render_frames
from leaksim.viewer.playlists import Playlist
from leaksim.viewer.replay import create_sweep_playlist

_STILL_SIZE_PX = (1060, 640)


def render_worst_episodes(run: Run, episode_count: int = 3, source: Source | None = None) -> dict[str, bytes]:
    """Return a PNG image, by caption, of the worst event in each of the `episode_count` worst episodes of `run`.

    The predictions are the stored ones, and no model is loaded. Pass the run's log as `source`, if it is already
    open, to avoid reading it again.
    """
    config = ViewerConfig(data=source, size=_STILL_SIZE_PX)
    playlist = create_sweep_playlist(config, run, is_stored_only=True)
    png_by_caption = {}
    for episode in map(playlist.load_episode, range(min(episode_count, playlist.episode_count))):
        if not episode.events:
            break
        session = start_session(config, Playlist(1, [episode].__getitem__))
        buffer = io.BytesIO()
        Image.fromarray(next(render_frames(session, config.size, config.fps, 1))).save(buffer, "png")
        png_by_caption[f"{episode.title}. {episode.events[episode.first_event_index].description}"] = buffer.getvalue()
    return png_by_caption
