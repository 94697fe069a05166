"""The images in a run's `pictures/` directory, which its tables alone cannot reproduce."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from leaksim.errors import InputError
from leaksim.report.blocks import Block, Heading, Paragraph, PngImage
from leaksim.runs.run_directory import Run
from leaksim.scenes import Source
from leaksim.storage import write_atomically
lazy from leaksim.viewer.stills import render_worst_episodes

_CAPTIONS_PATH = Path("pictures", "captions.json")
"""It is written after the images, so it exists only if they are complete."""


def _get_image_path(index: int) -> Path:
    return _CAPTIONS_PATH.with_name(f"{index:03d}.png")


def store_report_images(run: Run, png_by_caption: Mapping[str, bytes]) -> None:
    """Write `png_by_caption`, PNG images by caption, to the directory of `run`, for its page."""
    assert run.directory
    content_by_path = {_get_image_path(index): png for index, png in enumerate(png_by_caption.values())}
    content_by_path[_CAPTIONS_PATH] = msgspec.json.encode(list(png_by_caption))
    for path, content in content_by_path.items():
        with write_atomically(run.directory / path) as temporary_path:
            temporary_path.write_bytes(content)


def _needs_stills(run: Run) -> bool:
    """Return whether `run` is a sweep that stores predictions, and no images of them."""
    has_images = run.directory and (run.directory / _CAPTIONS_PATH).exists()
    return run.info["study"] == "sweep" and "events" in run.tables and not has_images


def store_stills(run: Run, source: Source | None = None) -> None:
    """Store the images of the worst episodes of `run`, if it lacks them. `source` is its log, if that is open."""
    if _needs_stills(run):
        with suppress(InputError):  # the page states the cause
            store_report_images(run, render_worst_episodes(run, source=source))


def load_image_blocks(run: Run) -> list[Block]:
    """Load the images that `store_report_images` wrote for `run`. A sweep's images continue its last section."""
    if _needs_stills(run):
        try:
            return [PngImage(caption, png) for caption, png in render_worst_episodes(run).items()]
        except InputError as error:
            return [Paragraph(f"The images of the worst episodes are omitted: {error}", "note")]
    if not run.directory or not (captions_path := run.directory / _CAPTIONS_PATH).exists():
        return []
    try:
        captions = msgspec.json.decode(captions_path.read_bytes(), type=list[str])
    except msgspec.DecodeError as error:
        raise InputError(f"{captions_path} is corrupt: {error}") from error
    images: list[Block] = [
        PngImage(caption, (run.directory / _get_image_path(index)).read_bytes())
        for index, caption in enumerate(captions)
    ]
    return images if run.info["study"] == "sweep" else [Heading("Readings, for visual inspection"), *images]
