"""The scenes of a streamed log: their splits, and which of them a set of options requires reading."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from leaksim.errors import InputError, create_unknown_name_error
from leaksim.log_options import LogOptions
from leaksim.scenes.logs.registry import StoredScene, StreamedReader
from leaksim.scenes.logs.splits import complete_splits
from leaksim.storage import compute_hash
lazy from leaksim.progress import create_progress_bar, is_output_interactive

MAX_TRAINING_SCENE_COUNT = 5000
"""The maximum number of scenes of a streamed log that are read for training."""
_HOLDOUT_DIVISOR = 5


@dataclass(frozen=True)
class SceneListing:
    """The scenes to read from a streamed log."""

    scenes: list[StoredScene]
    """Sorted by name. Each has the split train or val."""
    training_scenes: frozenset[str]
    """The names of the scenes that may be trained on, unless they are evaluated."""
    notes: list[str]


def list_required_scenes(reader: StreamedReader, input_paths: list[Path], options: LogOptions) -> SceneListing:
    """Return the scenes in `input_paths` that `options` may evaluate, and at most `MAX_TRAINING_SCENE_COUNT` others.

    The scenes to train on do not depend on `options`.
    """
    split_by_path, notes = reader.select_inputs(input_paths)
    test_count = sum(split == "test" for split in split_by_path.values())
    if test_count == len(split_by_path):
        # The reader rejects an official test split by its content, before the other files are read.
        reader.read_scene(reader.list_scenes(next(iter(split_by_path)))[0])
    elif test_count:
        notes.append(f"logs or shards of the test split excluded, because it withholds labels: {test_count:,}")
        split_by_path = {path: split for path, split in split_by_path.items() if split != "test"}
    train_paths = [path for path, split in split_by_path.items() if split == "train"]
    train_paths.sort(key=lambda path: compute_hash(path.parts[-2:]))
    scenes: dict[str, StoredScene] = {}

    def add_scenes(paths: Iterable[Path]) -> Iterator[int]:
        """Add the scenes of each of `paths`, and then yield their count."""
        for path in create_progress_bar(paths, "listing scenes", is_output_interactive(), unit="file"):
            split = split_by_path[path]
            file_scenes = reader.list_scenes(path)
            for scene in file_scenes:
                if duplicate := scenes.get(scene.name):
                    raise InputError(f"the scene {scene.name!r} is in {duplicate.path} and again in {scene.path}")
                scenes[scene.name] = scene._replace(split="" if split == "test" else split)
            yield len(file_scenes)

    other_count = sum(add_scenes([path for path, split in split_by_path.items() if split != "train"]))
    # Listing a file may require reading it, so train files are listed only while more scenes are needed.
    train_file_iterator = add_scenes(train_paths)
    listed_file_count = 0
    while len(scenes) - other_count < MAX_TRAINING_SCENE_COUNT and next(train_file_iterator, None) is not None:
        listed_file_count += 1
    if set(split_by_path.values()) == {"val"}:
        notes += _hold_out_training_scenes(scenes)
    elif not all(scene.split for scene in scenes.values()):
        notes += _assign_missing_splits(scenes)
    train_names = sorted((name for name, scene in scenes.items() if scene.split == "train"), key=compute_hash)
    training_scenes = frozenset(train_names[:MAX_TRAINING_SCENE_COUNT])
    if len(train_names) > len(training_scenes) or listed_file_count < len(train_paths):
        notes.append(f"training is limited to {len(training_scenes):,} train scenes, chosen by a hash of their names")

    if options.scenes:
        requested_names = {name if name in scenes else name.partition("~")[0] for name in options.scenes}
        while not scenes.keys() >= requested_names:
            if next(train_file_iterator, None) is None:
                raise create_unknown_name_error("scene", min(requested_names - scenes.keys()), scenes)
    elif options.split == "val":
        requested_names = {name for name, scene in scenes.items() if scene.split == "val"}
    else:
        sum(train_file_iterator)
        requested_names = {name for name, scene in scenes.items() if options.split in ("all", scene.split)}
    required_names = requested_names | training_scenes or scenes.keys()
    return SceneListing([scenes[name] for name in sorted(required_names)], training_scenes, notes)


def _assign_missing_splits(scenes: dict[str, StoredScene]) -> list[str]:
    """Give each of `scenes` without a split the one that a track table's scene of that name gets, and return notes."""
    logged_splits = np.array([scene.split for scene in scenes.values()])
    splits = complete_splits(list(scenes), logged_splits != "", logged_splits == "val")
    scenes |= {name: scene._replace(split=split) for (name, scene), split in zip(scenes.items(), splits, strict=True)}
    val_count, train_count = (((logged_splits == "") & (splits == split)).sum() for split in ("val", "train"))
    note = (
        f"scenes in no split directory are divided by a hash of their names: {val_count:,} val, {train_count:,} train; "
        "--split all evaluates all of them"
    )
    return [note] if train_count else []


def _hold_out_training_scenes(scenes: dict[str, StoredScene]) -> list[str]:
    """Move a fifth of `scenes`, at most `MAX_TRAINING_SCENE_COUNT`, from val to train, and return notes."""
    holdout_count = min(len(scenes) // _HOLDOUT_DIVISOR, MAX_TRAINING_SCENE_COUNT)
    for name in sorted(scenes, key=compute_hash)[:holdout_count]:
        scenes[name] = scenes[name]._replace(split="train")
    note = (
        f"the log has only val scenes, so {holdout_count:,} of {len(scenes):,}, chosen by a hash of their names, count "
        "as train; --split all evaluates all of them"
    )
    return [note] if holdout_count else []
