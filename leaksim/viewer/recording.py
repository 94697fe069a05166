"""GIF, MP4 and PNG output. Frames are streamed, so memory use does not depend on the length of a recording."""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from PIL import GifImagePlugin, Image

from leaksim.errors import InputError, import_extra
from leaksim.render import theme
from leaksim.render.canvas import RgbFrame
from leaksim.render.theme import blend_colors
from leaksim.storage import write_atomically

_TRANSPARENT_INDEX = 255
"""The GIF palette index of a pixel that is unchanged from the previous frame."""
_GIF_PALETTE_BYTES = 256 * 3
_GIF_TRAILER = b";"


def _build_gif_palette() -> Image.Image:
    """Return a palette of the theme's colors and their blends. One palette for all frames prevents flicker."""
    background_colors = (theme.BACKGROUND_COLOR, theme.GROUND_COLOR, theme.ROAD_COLOR)
    foreground_colors = (
        theme.GROUND_TRUTH_COLOR,
        theme.PREDICTION_COLOR,
        theme.EGO_COLOR,
        theme.SAFE_COLOR,
        theme.DANGER_COLOR,
        theme.FALSE_ALARM_COLOR,
        theme.AGENT_COLOR,
        theme.VULNERABLE_AGENT_COLOR,
        *(lamp.color for lamp in theme.SIGNAL_LAMPS.values()),
    )
    blended_colors = [
        blend_colors(background, foreground, level / 7)
        for background in (theme.BACKGROUND_COLOR, theme.ROAD_COLOR)
        for foreground in foreground_colors
        for level in range(1, 8)
    ]
    blended_colors += [
        blend_colors(theme.PREDICTION_COLOR, color, 0.5)
        for color in (theme.GROUND_TRUTH_COLOR, theme.EGO_COLOR, theme.AGENT_COLOR)
    ]
    blended_colors += [
        blend_colors(theme.ROAD_COLOR, theme.EGO_COLOR, 0.22),  # the required gap
        blend_colors(theme.GROUND_COLOR, theme.DANGER_COLOR, 0.14),  # the near-miss band
    ]
    colors = dict.fromkeys(
        [*background_colors, theme.BORDER_COLOR, theme.MUTED_COLOR, theme.TEXT_COLOR, *blended_colors]
    )
    palette = Image.new("P", (1, 1))
    palette.putpalette([channel for color in colors for channel in color])
    return palette


def _write_gif(path: Path, frames: Iterable[RgbFrame], fps: int) -> None:
    palette = _build_gif_palette()
    palette_bytes = bytes(palette.getpalette() or []).ljust(_GIF_PALETTE_BYTES, b"\0")
    previous_indices = None
    with path.open("wb") as file:
        for frame_index, frame in enumerate(frames):
            palette_indices = np.asarray(Image.fromarray(frame).quantize(palette=palette, dither=Image.Dither.NONE))
            image = Image.fromarray(
                palette_indices
                if previous_indices is None
                else np.where(palette_indices == previous_indices, _TRANSPARENT_INDEX, palette_indices)
            )
            image.putpalette(palette_bytes)
            if frame_index == 0:
                file.writelines(GifImagePlugin.getheader(image, info={"loop": 0, "optimize": False})[0])
            # A GIF stores durations in units of 10 ms. Rounding the timestamps prevents drift.
            duration_ms = 10 * (round(100 * (frame_index + 1) / fps) - round(100 * frame_index / fps))
            file.writelines(
                GifImagePlugin.getdata(image, duration=duration_ms, transparency=_TRANSPARENT_INDEX, disposal=1)
            )
            previous_indices = palette_indices
        file.write(_GIF_TRAILER)


def _write_mp4(path: Path, frames: Iterable[RgbFrame], fps: int) -> None:
    av = import_extra("av", "video")
    with av.open(str(path.absolute()), "w", options={"movflags": "+faststart"}) as container:
        stream = container.add_stream("libx264", rate=fps, options={"crf": "20", "preset": "veryfast"})
        for frame_index, frame in enumerate(frames):
            height, width = frame.shape[:2]
            padded_frame = np.pad(frame, ((0, height % 2), (0, width % 2), (0, 0)), "edge")  # yuv420p needs even sizes
            if frame_index == 0:
                codec = stream.codec_context
                codec.height, codec.width = padded_frame.shape[:2]
                codec.pix_fmt = "yuv420p"
            container.mux(stream.encode(av.VideoFrame.from_ndarray(padded_frame, format="rgb24")))
        container.mux(stream.encode())


def _write_png(path: Path, frames: Iterable[RgbFrame], fps: int) -> None:
    Image.fromarray(next(iter(frames))).save(path, optimize=True)


_WRITERS_BY_SUFFIX: dict[str, Callable[[Path, Iterable[RgbFrame], int], None]] = {
    ".gif": _write_gif,
    ".mp4": _write_mp4,
    ".png": _write_png,
}


def validate_recording_path(path: Path) -> None:
    """Raise `InputError` if `path` is a directory, or if its format is unsupported or needs a missing extra."""
    suffix = path.suffix.lower()
    if suffix not in _WRITERS_BY_SUFFIX:
        raise InputError(f"--record {path}: the file name must end in {', '.join(_WRITERS_BY_SUFFIX)}")
    if path.is_dir():
        raise InputError(f"--record {path} is a directory")
    if suffix == ".mp4":
        import_extra("av", "video")


def write_recording(path: Path, frames: Iterable[RgbFrame], fps: int) -> None:
    """Write `frames`, all of one size, at `fps` in the format that the suffix of `path` names.

    A PNG file contains only the first frame.
    """
    validate_recording_path(path)
    with write_atomically(path) as temporary_path:
        _WRITERS_BY_SUFFIX[path.suffix.lower()](temporary_path, frames, fps)
