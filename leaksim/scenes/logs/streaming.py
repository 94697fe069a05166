"""The index of a streamed log, and the reloading of its clips.

Each scene is validated and segmented alone, so its clips do not depend on which other scenes are read.
"""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched, chain

import msgspec
lazy import loky

from leaksim.errors import InputError
from leaksim.log_options import LogOptions
from leaksim.scenes.logs.clip_info import ClipInfo, describe_clip
from leaksim.scenes.logs.clips import Clip
from leaksim.scenes.logs.index_cache import hash_file_metadata, load_cache_file, save_cache_file
from leaksim.scenes.logs.logged_motion import has_lead_vehicle
from leaksim.scenes.logs.preprocessing_stats import Correction, PreprocessingStats
from leaksim.scenes.logs.registry import StoredScene, load_streamed_reader
from leaksim.scenes.logs.source import ClipStore, InMemoryClips
from leaksim.storage import compute_hash
lazy from leaksim.progress import create_progress_bar, is_output_interactive
lazy from leaksim.scenes.logs.segmentation import check_clip_names, split_batch

MAX_IN_MEMORY_SCENE_COUNT = 50
"""A log of which at most this many scenes are read keeps its clips in memory, and has no cached index."""
_MIN_SCENE_COUNT_FOR_POOL = 400
_MAX_WORKER_COUNT = 16
_SCENES_PER_TASK = 25


class _SceneEntry(msgspec.Struct, array_like=True, gc=False):
    """What reading one scene found. The fields after `rejection` hold its `PreprocessingStats`."""

    metadata_hash: str
    clips: tuple[ClipInfo, ...] = ()
    rejection: str = ""
    """The message of the input check that the scene failed, or ""."""
    reader_notes: tuple[str, ...] = ()
    reader_counts: dict[str, int] = {}
    excluded_counts: dict[str, int] = {}
    corrections: tuple[tuple[str, int, tuple[str, ...]], ...] = ()
    """The name, count and examples of each `Correction`."""


@dataclass(frozen=True)
class ClipStream:
    """A `ClipStore` that reads the clips of a streamed log from its files."""

    reader_module: str
    options: LogOptions
    scenes: dict[str, tuple[StoredScene, str]]
    """By clip name, its scene and the hash of that scene's file metadata when it was indexed."""

    def load_clips(self, infos: Sequence[ClipInfo]) -> list[Clip]:
        """Read the clips that `infos` describe. Raise `InputError` if one has changed since it was indexed."""
        clips: dict[str, Clip] = {}
        modified_names: set[str] = set()
        for scene, metadata_hash in dict.fromkeys(self.scenes[info.name] for info in infos):
            try:
                entry, scene_clips = _read_scene(self.reader_module, replace(self.options, has_lead=False), scene)
            except (OSError, InputError) as error:
                raise InputError(f"{scene.path} changed after the log was opened: {error}") from None
            clips |= {clip.name: clip for clip in scene_clips}
            if entry.metadata_hash != metadata_hash:
                modified_names.update(clip.name for clip in scene_clips)
        for info in infos:
            # An unmodified file needs no comparison, which another processor's rounding could fail.
            if info.name not in clips or (info.name in modified_names and clips[info.name].identity != info.identity):
                path = self.scenes[info.name][0].path
                raise InputError(
                    f"{path} changed after the log was opened, in scene {info.scene!r}; open the log again"
                )
        return [clips[info.name] for info in infos]

    def create_subset(self, infos: Sequence[ClipInfo]) -> ClipStream:
        """Return a stream that can read only the scenes of `infos`."""
        return replace(self, scenes={info.name: self.scenes[info.name] for info in infos})


def index_scenes(
    reader_module: str, scenes: list[StoredScene], source_name: str, options: LogOptions
) -> tuple[list[ClipInfo], ClipStore, list[str]]:
    """Read `scenes` of the log `source_name` once, unless their index is cached.

    A scene that fails validation or is too short is excluded with a note. An unreadable file raises `InputError`.

    Returns:
        The description of each clip; their store; and notes.
    """
    options = replace(options, traffic="replay", split="val", scenes=(), location=None)  # these change no clip
    store: ClipStore
    if len(scenes) <= MAX_IN_MEMORY_SCENE_COUNT:
        results = [_read_scene(reader_module, options, scene) for scene in scenes]
        entries = [entry for entry, _ in results]
        store = InMemoryClips({clip.name: clip for _, clips in results for clip in clips})
    else:
        entries = _load_or_create_entries(reader_module, scenes, source_name, options)
        pairs = zip(scenes, entries, strict=True)
        scene_by_clip = {info.name: (scene, entry.metadata_hash) for scene, entry in pairs for info in entry.clips}
        store = ClipStream(reader_module, options, scene_by_clip)
    infos = [
        info if info.split == scene.split else msgspec.structs.replace(info, split=scene.split)  # a cached split
        for scene, entry in zip(scenes, entries, strict=True)
        for info in entry.clips
    ]
    notes = list(_sum_stats(entries).format_notes())
    if rejections := [entry.rejection for entry in entries if entry.rejection]:
        if not infos:
            raise InputError(rejections[0])
        notes.append(f"scenes excluded, because they fail an input check: {len(rejections):,} (first: {rejections[0]})")
    check_clip_names([info.name for info in infos], source_name, options)
    return infos, store, notes


def _sum_stats(entries: Sequence[_SceneEntry]) -> PreprocessingStats:
    stats = PreprocessingStats(tuple(dict.fromkeys(note for entry in entries for note in entry.reader_notes)))
    for entry in entries:
        stats.reader_counts.update(entry.reader_counts)
        stats.excluded_counts.update(entry.excluded_counts)
        for name, count, examples in entry.corrections:
            stats.record(Correction[name], count, examples)
    return stats


def _read_scene(reader_module: str, options: LogOptions, scene: StoredScene) -> tuple[_SceneEntry, list[Clip]]:
    reader = load_streamed_reader(reader_module)
    raw_tracks = reader.read_scene(scene)
    metadata_hash = hash_file_metadata(reader.list_scene_files(scene))  # after reading, to cover a concurrent write
    try:
        clips, stats = split_batch(raw_tracks, options)
    except InputError as error:
        return _SceneEntry(metadata_hash, rejection=str(error)), []
    entry = _SceneEntry(
        metadata_hash=metadata_hash,
        clips=tuple(describe_clip(clip, has_lead_vehicle(clip) if options.has_lead else None) for clip in clips),
        reader_notes=stats.reader_notes,
        reader_counts=dict(+stats.reader_counts),
        excluded_counts=dict(stats.excluded_counts),
        corrections=tuple(
            (kind.name, count, tuple(stats.examples.get(kind, ()))) for kind, count in (+stats.counts).items()
        ),
    )
    return entry, clips


def _create_entries(reader_module: str, options: LogOptions, scenes: Sequence[StoredScene]) -> list[_SceneEntry]:
    return [_read_scene(reader_module, options, scene)[0] for scene in scenes]


def _iterate_new_entries(reader_module: str, options: LogOptions, scenes: list[StoredScene]) -> Generator[_SceneEntry]:
    """Yield the entry of each of `scenes`, in a process pool if there are many."""
    create_entries = partial(_create_entries, reader_module, options)
    tasks = batched(scenes, _SCENES_PER_TASK, strict=False)
    if len(scenes) < _MIN_SCENE_COUNT_FOR_POOL or loky.cpu_count() == 1:
        yield from chain.from_iterable(map(create_entries, tasks))
        return
    pool = loky.ProcessPoolExecutor(min(loky.cpu_count(), _MAX_WORKER_COUNT), env={"OMP_NUM_THREADS": "1"})
    try:
        yield from chain.from_iterable(pool.map(create_entries, tasks))
    finally:
        pool.shutdown(kill_workers=True)


def _load_or_create_entries(
    reader_module: str, scenes: list[StoredScene], source_name: str, options: LogOptions
) -> list[_SceneEntry]:
    """Return the entry of each of `scenes`, reading those whose files are new. An interrupted pass is resumed."""
    reader = load_streamed_reader(reader_module)
    cache_key = compute_hash(source_name, options)
    cached_entries = load_cache_file(cache_key, dict[str, _SceneEntry]) or {}
    metadata_hashes = {scene.name: hash_file_metadata(reader.list_scene_files(scene)) for scene in scenes}
    new_scenes = [
        scene
        for scene in sorted(scenes, key=lambda scene: (str(scene.path), scene.offset))  # for sequential reads
        if scene.name not in cached_entries or cached_entries[scene.name].metadata_hash != metadata_hashes[scene.name]
    ]
    if new_scenes:
        new_entries = _iterate_new_entries(reader_module, options, new_scenes)
        progress_bar = create_progress_bar(
            new_entries, "indexing scenes", is_output_interactive(), total=len(new_scenes)
        )
        try:
            for index, entry in enumerate(progress_bar):
                scene = new_scenes[index]
                if entry.metadata_hash != metadata_hashes[scene.name]:
                    raise InputError(f"{scene.path} changed while it was being read; retry when it is complete")
                cached_entries[scene.name] = entry
        finally:
            new_entries.close()
            save_cache_file(cache_key, cached_entries)
    return [cached_entries[scene.name] for scene in scenes]
