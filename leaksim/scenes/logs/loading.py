"""Opening logs, and scene selection. pandas is imported only when a log is read."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Protocol

lazy import pandas as pd

from leaksim.errors import InputError, create_unknown_name_error
from leaksim.log_options import LogOptions
from leaksim.scenes.logs.clip_info import ClipInfo, describe_clip
from leaksim.scenes.logs.logged_motion import has_lead_vehicle
from leaksim.scenes.logs.raw_tracks import RawTracks
from leaksim.scenes.logs.registry import (
    TRACK_TABLE_READER,
    detect_format,
    is_streamed,
    load_reader,
    load_streamed_reader,
)
from leaksim.scenes.logs.scene_listing import list_required_scenes
from leaksim.scenes.logs.source import ClipStore, InMemoryClips, Log, describe_empty_split
from leaksim.storage import compute_hash
lazy from leaksim.scenes.logs.segmentation import split_into_clips
lazy from leaksim.scenes.logs.streaming import index_scenes
lazy from leaksim.scenes.logs.track_table import read_track_table

_RESAMPLING_VERSION = 2
"""The version of the conversion from clips to scenes. Incrementing it invalidates the models trained on logs."""
_DEFAULT_OPTIONS = LogOptions()
_TRACK_TABLE_OPTIONS = ("columns", "time_unit", "angle_unit", "ego", "categories")


class NuScenesLike(Protocol):
    """The attributes that are read from the devkit's `NuScenes` object."""

    dataroot: str
    version: str


type LogInput = str | os.PathLike[str] | pd.DataFrame | NuScenesLike


def open_log(data: LogInput, options: LogOptions = _DEFAULT_OPTIONS) -> Log:
    """Read a driving log. If its val split is to be evaluated and is empty, only `names("val")` raises.

    Args:
        data: a track table (a path or a DataFrame), a nuScenes root or version directory, the devkit's `NuScenes`
            object, a Waymo shard, an Argoverse 2 log or scenario, an INTERACTION recording, or a directory of those.
        options: how to read the log, and which scenes to evaluate.
    """
    path = resolve_log_path(data)
    source_name = str(path or "the DataFrame")
    clips, clip_store, training_scenes, notes = _read_clips(data, path, options)
    split_clips = _filter_by_split(clips, options.split)
    if not (split_clips or options.scenes):
        problem = describe_empty_split(options)
        if options.location or options.has_lead or options.split == "train":
            raise InputError(f"{source_name} {problem}")
        notes = (*notes, f"no scene would be evaluated, because the log {problem}")
    selected_clips = _filter_by_name(clips, options.scenes, source_name) if options.scenes else split_clips
    evaluation_clips = _filter_by_content(selected_clips, clip_store, options, source_name)
    training_scenes -= {clip.scene for clip in evaluation_clips}
    training_clips = [clip for clip in clips if clip.split == "train" and clip.scene in training_scenes]
    if options.has_lead and options.split != "val" and not options.scenes and training_clips:
        notes = (*notes, "the training scenes mostly have no lead, because those with one are evaluated")
    training_hash = compute_hash(_RESAMPLING_VERSION, [clip.identity for clip in training_clips])
    return Log(
        name=_get_log_name(path),
        path=str(path) if path else None,
        options=options,
        clips={clip.name: clip for clip in clips},
        clip_store=clip_store,
        evaluation_names=tuple(clip.name for clip in evaluation_clips),
        training_names=tuple(clip.name for clip in training_clips),
        identity=compute_hash(training_hash, options.traffic, [clip.identity for clip in evaluation_clips]),
        training_hash=training_hash,
        rear_axle=(evaluation_clips or clips)[0].rear_axle_offset_m,
        notes=notes,
    )


def resolve_log_path(data: LogInput) -> Path | None:
    """Return the absolute path of `data`, or None for a DataFrame."""
    if isinstance(data, pd.DataFrame):
        return None
    if hasattr(data, "dataroot") and hasattr(data, "version"):
        data = Path(data.dataroot) / data.version
    if not isinstance(data, str | os.PathLike):
        raise InputError(f"data must be a path, a DataFrame or a NuScenes object, not {type(data).__name__}")
    # Symbolic links are not resolved, because a link's name may determine the format.
    path = Path(os.path.abspath(Path(data).expanduser()))  # noqa: PTH100
    if not str(data) or not path.exists():
        raise InputError(f"data: no such file or directory: {str(data)!r}")
    return path


def _get_log_name(path: Path | None) -> str:
    if path is None:
        return "table"
    return path.name if path.is_dir() else path.name.split(".")[0] or path.name


def read_raw_tracks(data: LogInput, options: LogOptions, scene_names: Collection[str] | None) -> Iterable[RawTracks]:
    """Yield the reader's output for the log `data`. A streamed log yields only `scene_names`, unless that is None."""
    if (path := resolve_log_path(data)) is None:
        yield from read_track_table(data, options)
        return
    with _translate_system_errors(path):
        reader_module, input_paths = _detect_reader(path, options)
        if is_streamed(reader_module):
            reader = load_streamed_reader(reader_module)
            options = replace(options, split="all", scenes=tuple(scene_names or ()))
            for scene in list_required_scenes(reader, input_paths, options).scenes:
                if scene_names is None or scene.name in scene_names:
                    yield reader.read_scene(scene)
        else:
            yield from load_reader(reader_module).read_inputs(input_paths, str(path), options)


def _read_clips(
    data: LogInput, path: Path | None, options: LogOptions
) -> tuple[list[ClipInfo], ClipStore, frozenset[str], tuple[str, ...]]:
    """Return the metadata and the store of the log's clips, the scenes whose train clips may be used, and notes."""
    if path is None:
        clips, notes = split_into_clips(read_track_table(data, options), options)
    else:
        with _translate_system_errors(path):
            reader_module, input_paths = _detect_reader(path, options)
            if is_streamed(reader_module):
                listing = list_required_scenes(load_streamed_reader(reader_module), input_paths, options)
                infos, clip_store, index_notes = index_scenes(reader_module, listing.scenes, str(path), options)
                return infos, clip_store, listing.training_scenes, (*listing.notes, *index_notes)
            batches = load_reader(reader_module).read_inputs(input_paths, str(path), options)
            clips, notes = split_into_clips(batches, options)
    clip_store = InMemoryClips({clip.name: clip for clip in clips})
    return [describe_clip(clip) for clip in clips], clip_store, frozenset(clip.scene for clip in clips), notes


@contextmanager
def _translate_system_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{error.filename or path} cannot be read: {error.strerror or error}") from None
    except MemoryError:
        raise InputError(f"{path} cannot be read: out of memory") from None


def _detect_reader(path: Path, options: LogOptions) -> tuple[str, list[Path]]:
    """Return the result of `detect_format` for `path`, and reject `options` that its reader does not take."""
    reader_module, input_paths = detect_format(path)
    if options.each_ego and getattr(load_reader(reader_module), "HAS_EGO", False):
        raise InputError(f"--each-ego applies only to recordings with no ego, and {path} has one")
    if reader_module != TRACK_TABLE_READER:
        for name in _TRACK_TABLE_OPTIONS:
            if getattr(options, name) != getattr(_DEFAULT_OPTIONS, name):
                raise InputError(f"--{name.replace('_', '-')} applies only to track tables, and {path} is not one")
    return reader_module, input_paths


def _filter_by_split(clips: list[ClipInfo], split: str) -> list[ClipInfo]:
    """Return the `clips` in `split`, or all of them if they come from a single scene."""
    is_single_scene = len({clip.scene for clip in clips}) == 1
    return [clip for clip in clips if is_single_scene or split in ("all", clip.split)]


def _filter_by_name(clips: list[ClipInfo], names: tuple[str, ...], source_name: str) -> list[ClipInfo]:
    """Return the `clips` whose name or scene name is in `names`."""
    known_names = dict.fromkeys(name for clip in clips for name in (clip.scene, clip.name))
    for name in names:
        if name not in known_names:
            error = create_unknown_name_error("scene", name, known_names)
            raise InputError(f"{source_name}, among the scenes that are long enough to replay: {error}")
    name_set = set(names)
    return [clip for clip in clips if clip.name in name_set or clip.scene in name_set]


def _filter_by_content(
    clips: list[ClipInfo], clip_store: ClipStore, options: LogOptions, source_name: str
) -> list[ClipInfo]:
    """Return the `clips` that satisfy `options.location` and `options.has_lead`."""
    if options.location:
        locations = ", ".join(sorted({clip.location for clip in clips} - {""})) or "unspecified"
        clips = [clip for clip in clips if clip.location.lower().startswith(options.location.lower())]
        if not clips:
            raise InputError(
                f"{source_name}: no selected scene matches --location {options.location!r}; "
                f"their locations are {locations}"
            )
    if options.has_lead:
        clips = [
            clip
            for clip in clips
            if (has_lead_vehicle(*clip_store.load_clips([clip])) if clip.has_lead is None else clip.has_lead)
        ]
        if not clips:
            raise InputError(f"{source_name}: no selected scene has a lead vehicle, which --has-lead requires")
    return clips
