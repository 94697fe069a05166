"""The registry of log readers. To add a format, write a reader module and add it to `READER_MODULES`.

A `LogReader` reads its input once, into memory. A `StreamedReader` reads single scenes on demand.
"""

import importlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Protocol, cast

from leaksim.errors import InputError
from leaksim.log_options import LogOptions
from leaksim.scenes.logs.raw_tracks import RawTracks

TRACK_TABLE_READER = "leaksim.scenes.logs.track_table"
READER_MODULES = (
    "leaksim.scenes.logs.nuscenes",
    "leaksim.scenes.logs.waymo",  # before Argoverse, whose search lists every subdirectory
    "leaksim.scenes.logs.argoverse",
    "leaksim.scenes.logs.interaction",
    TRACK_TABLE_READER,  # last, because it accepts almost any file
)
"""Module names in detection order. Each is imported on first use, because readers depend on pandas."""


class StoredScene(NamedTuple):
    """The location of a scene of a streamed log."""

    name: str
    path: Path
    offset: int = 0
    """The position in `path`, in bytes."""
    split: str = ""


class LogFormat(Protocol):
    """The names that every reader module defines. One whose format always has an ego also sets `HAS_EGO = True`."""

    FORMAT_DESCRIPTION: str
    """A noun phrase for the format and how it is recognized, for the error that lists the supported formats."""

    def find_inputs(self, path: Path) -> list[Path]:
        """Return the files or directories to read for the existing `path`, or [] if it is not in this format."""


class LogReader(LogFormat, Protocol):
    """A reader whose logs fit in memory."""

    def read_inputs(self, input_paths: list[Path], source_name: str, options: LogOptions) -> Iterable[RawTracks]:
        """Read one or more batches of whole scenes.

        Args:
            input_paths: the non-empty result of `find_inputs`.
            source_name: the path that the user passed, for error messages.
            options: the user's options. Only a track table may have non-default columns, units or ego name.
        """


class StreamedReader(LogFormat, Protocol):
    """A reader of data sets that may exceed memory."""

    def select_inputs(self, input_paths: list[Path]) -> tuple[dict[Path, str], list[str]]:
        """Return the split (train, val, test or "") of each of `input_paths` to use, and notes on the whole log."""

    def list_scenes(self, path: Path) -> list[StoredScene]:
        """Return the one or more scenes in `path`, one of the inputs, without their split."""

    def list_scene_files(self, scene: StoredScene) -> list[Path]:
        """Return every file that determines `scene`."""

    def read_scene(self, scene: StoredScene) -> RawTracks:
        """Read the tracks, map and signals of `scene`."""


def is_streamed(module_name: str) -> bool:
    """Return whether the reader `module_name` is a `StreamedReader`."""
    return hasattr(importlib.import_module(module_name), "read_scene")


def load_streamed_reader(module_name: str) -> StreamedReader:
    """Import and return the reader `module_name`, which `is_streamed`."""
    return cast(StreamedReader, importlib.import_module(module_name))


def load_reader(module_name: str) -> LogReader:
    """Import and return the reader `module_name`."""
    return cast(LogReader, importlib.import_module(module_name))


def detect_format(path: Path) -> tuple[str, list[Path]]:
    """Return the module name of the first reader that recognizes `path`, and the inputs that it found."""
    for module_name in READER_MODULES:
        if input_paths := load_reader(module_name).find_inputs(path):
            return module_name, input_paths
    descriptions = " or ".join(load_reader(module_name).FORMAT_DESCRIPTION for module_name in READER_MODULES)
    raise InputError(f"{path} is not in a supported log format; expected {descriptions}")
