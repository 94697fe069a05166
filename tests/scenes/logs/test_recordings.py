from collections import Counter

import numpy as np
import pytest

from leaksim.errors import InputError
from leaksim.log_options import LogOptions
from leaksim.portable.enums import AgentType
from leaksim.portable.vector_map import LazyMap, VectorMap
from leaksim.scenes.logs import recordings
from leaksim.scenes.logs.segmentation import split_into_clips
from tests.scenes.logs.raw_scenes import make_raw_tracks
from tests.scenes.logs.tracks import make_track


def make_vehicle(name, start_s, end_s, y=0.0, speed=5.0, **columns):
    times = np.arange(2 * start_s, 2 * end_s + 1) / 2
    return make_track(name, -speed * start_s, y, speed=speed, times=times, **columns)


def split_recording(*tracks, **fields):
    raw_tracks = make_raw_tracks(*tracks, **fields)
    raw_tracks.table[:] = raw_tracks.table.sample(frac=1, random_state=0).reset_index(drop=True)
    clips, notes = split_into_clips(recordings.split_recordings(raw_tracks), LogOptions())
    return {clip.name: clip for clip in clips}, notes


def test_each_suitable_vehicle_is_the_ego_of_one_clip(monkeypatch):
    monkeypatch.setattr(recordings, "_BATCH_ROW_COUNT", 1)
    lazy_map = LazyMap(VectorMap, "map")
    clips, notes = split_recording(
        make_vehicle("a", 0, 10),
        make_vehicle("b", 22, 45),
        make_vehicle("ego", 35, 50, y=4),
        make_vehicle("short", 26, 34, y=8),
        make_vehicle("parked", 0, 59, y=12, speed=0),
        make_vehicle("far", 0, 59, y=150, speed=0),
        make_vehicle("person", 0, 20, y=16, speed=1, agent_type=AgentType.PEDESTRIAN),
        maps={"s": lazy_map},
    )
    assert {name: (clip.scene, set(clip.track_names[1:])) for name, clip in clips.items()} == {
        "s@0s#a": ("s@0s", {"parked", "person"}),
        "s@30s#b": ("s@30s", {"recorded-ego", "short", "parked"}),
        "s@30s#ego": ("s@30s", {"b", "parked"}),
    }
    assert clips["s@30s#b"].ego_rows[[0, -1], :2].tolist() == [[0, 40], [15, 115]]
    assert all(clip.map is lazy_map for clip in clips.values())
    assert [note[-18:] for note in notes] == [
        "e ego of a clip: 3",
        "it selects them: 1",
        " one 30 s block: 1",
        "e less than 5 m: 2",
    ]


@pytest.mark.parametrize("block_count", [1, 2, 3, 5, 100])
def test_splits_go_by_block(block_count):
    vehicles = [make_vehicle(str(index), 15 * index, 15 * index + 8) for index in range(2 * block_count)]
    clips, _ = split_recording(*vehicles)
    counts = Counter(split for _, split in {(clip.scene, clip.split) for clip in clips.values()})
    assert counts.total() == block_count
    assert counts["train"] >= min(block_count - 1, 1)
    assert max(min(block_count - 1, 2), 1, 0.1 * block_count) <= counts["val"] <= max(0.3 * block_count, 3)


def test_split_column_overrides_the_hash_and_must_be_constant_in_a_block():
    clips, _ = split_recording(*(make_vehicle(str(i), 30 * i, 30 * i + 8, split="Train") for i in range(9)))
    assert {clip.split for clip in clips.values()} == {"train"}
    with pytest.raises(InputError, match="'s@0s' have the splits 'train' and 'val'"):
        split_recording(make_vehicle("a", 0, 8, split="train"), make_vehicle("b", 9, 17, split="val"))


def test_segments_of_a_clip_share_its_block():
    vehicle = make_vehicle("a", 0, 20)
    clips, _ = split_recording(vehicle.assign(y=80.0 * (vehicle["time"] > 10)))
    assert [(name, clip.scene) for name, clip in clips.items()] == [("s@0s#a~1", "s@0s"), ("s@0s#a~2", "s@0s")]


def test_recording_with_no_suitable_vehicle_is_rejected():
    with pytest.raises(InputError, match=r"no vehicle that can be the ego: 1 have no size.*; 1 move less than 5 m"):
        split_recording(make_vehicle("a", 0, 9, speed=0), make_vehicle("b", 0, 9, length=np.nan))
