import pickle
import shutil

import numpy as np
import pytest

from leaksim.cli import main
from leaksim.errors import InputError
from leaksim.log_options import LogOptions
from leaksim.scenes import open_source
from leaksim.scenes.logs import clip_info, open_log, read_tracks, scene_listing, streaming, waymo
from leaksim.scenes.logs.source import InMemoryClips
from tests.scenes.logs.waymo_files import encode_scenario, encode_state, encode_track, write_shard

VAL_NAMES = [f"v{index}" for index in range(10)]


@pytest.fixture(autouse=True)
def _stream_every_log(tmp_path, monkeypatch):
    monkeypatch.setattr(streaming, "MAX_IN_MEMORY_SCENE_COUNT", 0)
    monkeypatch.setattr("leaksim.scenes.logs.index_cache.get_cache_directory", lambda: tmp_path / "cache")


def write_split(root, split, names, shard_index=0, speed=8.0):
    path = root / split / f"{split}.tfrecord-{shard_index:05d}-of-00150"
    return write_shard(path, *(encode_scenario(name, speed) for name in names))


def count_calls(monkeypatch, function_name):
    calls, function = [], getattr(waymo, function_name)
    monkeypatch.setattr(waymo, function_name, lambda argument: calls.append(argument) or function(argument))
    return calls


def get_summary(log):
    return log.identity, log.training_hash, log.notes, log.clips


def test_log_does_not_depend_on_cache_pool_or_memory(tmp_path, monkeypatch):
    path = write_split(tmp_path, "validation", VAL_NAMES)
    streamed_log = open_log(path)
    read_calls, list_calls = count_calls(monkeypatch, "read_scene"), count_calls(monkeypatch, "iterate_records")
    assert get_summary(open_log(path)) == get_summary(streamed_log)
    assert (read_calls, list_calls) == ([], [])
    for cache_path in tmp_path.glob("cache/log_index/*/*"):
        cache_path.write_bytes(cache_path.read_bytes().replace(b"v3", b"v4"))
    monkeypatch.setattr(streaming, "_MIN_SCENE_COUNT_FOR_POOL", 1)
    monkeypatch.setattr(streaming, "_SCENES_PER_TASK", 3)
    assert get_summary(open_log(path)) == get_summary(streamed_log)
    monkeypatch.setattr(streaming, "MAX_IN_MEMORY_SCENE_COUNT", 10)
    in_memory_log = open_log(path)
    assert isinstance(in_memory_log.clip_store, InMemoryClips)
    assert get_summary(in_memory_log) == get_summary(streamed_log)
    np.testing.assert_array_equal(*(log.build(["v7", "v2"]).path_points for log in (streamed_log, in_memory_log)))


def test_subset_is_small_and_reads_only_its_scenes(tmp_path, monkeypatch):
    log = open_log(write_split(tmp_path, "validation", VAL_NAMES))
    pickled_subset = pickle.dumps(log.create_subset(["v3"]))
    assert len(pickled_subset) < 2000
    assert not any(name.encode() in pickled_subset for name in VAL_NAMES[4:])
    read_calls = count_calls(monkeypatch, "read_scene")
    assert (log.get_last_tick("v3"), read_calls) == (60, [])
    assert pickle.loads(pickled_subset).build(["v3"]).tick_values[0, 60] == pytest.approx(48)
    assert [scene.name for scene in read_calls] == ["v3"]


def test_changed_file_is_detected(tmp_path):
    path = write_split(tmp_path, "validation", ["a", "b"])
    log = open_log(path)
    write_split(tmp_path, "validation", ["a", "b"])
    log.build(["b"])  # the content is the same
    write_split(tmp_path, "validation", ["a", "b"], speed=9.0)
    with pytest.raises(InputError, match="changed after the log was opened"):
        log.build(["b"])
    assert open_log(path).identity != log.identity
    path.unlink()
    with pytest.raises(InputError, match="changed after the log was opened"):
        log.build(["b"])


def test_fifth_of_a_val_directory_is_held_out(tmp_path, monkeypatch):
    directory = write_split(tmp_path, "validation", VAL_NAMES).parent
    log = open_log(directory)
    assert (len(log.names("train")), sorted(log.names("train") + log.names("val"))) == (2, VAL_NAMES)
    assert "only val scenes, so 2 of 10" in log.notes[0]
    assert open_log(directory, LogOptions(split="all")).names("val") == VAL_NAMES
    assert set(read_tracks(directory).query("split == 'train'")["scene"]) == set(log.names("train"))
    shutil.rmtree(directory)
    write_split(tmp_path, "validation", VAL_NAMES[:4:-1])
    write_split(tmp_path, "validation", VAL_NAMES[:5], shard_index=1)
    assert open_log(directory).identity == log.identity
    monkeypatch.setattr(scene_listing, "MAX_TRAINING_SCENE_COUNT", 1)
    assert [len(open_log(directory).names(split)) for split in ("train", "val")] == [1, 9]


def test_train_scenes_are_capped(tmp_path, monkeypatch):
    monkeypatch.setattr(scene_listing, "MAX_TRAINING_SCENE_COUNT", 3)
    train_names = [f"t{index}" for index in range(8)]
    for index in range(4):
        write_split(tmp_path, "training", train_names[2 * index : 2 * index + 2], index)
    write_split(tmp_path, "validation", ["v"])
    list_calls = count_calls(monkeypatch, "list_scenes")
    log = open_log(tmp_path)
    assert (len(log.names("train")), log.names("val"), len(log.clips), len(list_calls)) == (3, ["v"], 4, 3)
    assert "training is limited to 3 train scenes" in log.notes[0]
    assert open_log(tmp_path, LogOptions(split="train")).names("val") == train_names
    unused_names = sorted(set(train_names) - set(log.names("train")))
    selected_log = open_log(tmp_path, LogOptions(scenes=unused_names))
    assert (selected_log.names("val"), selected_log.training_hash) == (unused_names, log.training_hash)
    with pytest.raises(InputError, match="t9"):
        open_log(tmp_path, LogOptions(scenes="t9"))


def test_unusable_scenes_are_excluded_with_a_note(tmp_path):
    oversized_track = encode_track(3, 1, [encode_state(0, 200, length=150)] * 61)
    payloads = encode_scenario("b", extra_tracks=[oversized_track]), encode_scenario("c", step_count=30)
    log = open_log(write_shard(tmp_path / "validation.tfrecord", encode_scenario("a"), *payloads))
    assert list(log.clips) == ["a"]
    assert (
        "(c (2.9 s))" in log.notes[0] and "fail an input check: 1" in log.notes[-1] and "length is 150" in log.notes[-1]
    )
    with pytest.raises(InputError, match="length is 150"):
        open_log(write_shard(tmp_path / "validation.tfrecord", *payloads))


def test_conversion_of_selected_scenes_reads_no_others(tmp_path, monkeypatch):
    oversized_track = encode_track(3, 1, [encode_state(0, 200, length=150)] * 61)
    payloads = encode_scenario("a"), encode_scenario("b", extra_tracks=[oversized_track])
    path = write_shard(tmp_path / "validation.tfrecord", *payloads)
    read_calls = count_calls(monkeypatch, "read_scene")
    assert main(["data", str(path), "--scenes", "a", "--to", str(tmp_path / "out.csv")]) == 0
    assert {scene.name for scene in read_calls} == set(read_tracks(tmp_path / "out.csv")["scene"]) == {"a"}


def test_lead_filter_is_cached(tmp_path, monkeypatch):
    times_s = np.arange(61) / 10
    ego_track = encode_track(3, 1, [encode_state(8 * time_s, 9) for time_s in times_s])
    payloads = encode_scenario("a"), encode_scenario("b", extra_tracks=[ego_track], extra_fields=[(6, 2)])
    path = write_shard(tmp_path / "validation.tfrecord", *payloads)
    assert open_log(path).names("val") == ["a", "b"]
    assert open_log(path, LogOptions(has_lead=True)).names("val") == ["a"]
    read_calls = count_calls(monkeypatch, "read_scene")
    assert (open_log(path, LogOptions(has_lead=True)).names("val"), read_calls) == (["a"], [])


def test_counts_are_summed_over_scenes(tmp_path):
    states = [encode_state(30, 9)] * 61
    track_with_gap = encode_track(3, 4, [*states[:20], None, *states[21:]])
    payloads = (encode_scenario(name, extra_tracks=[track_with_gap]) for name in "abc")
    notes = open_log(write_shard(tmp_path / "validation.tfrecord", *payloads)).notes
    assert notes == ("tracks of no known type, replayed as static objects: 3", "gaps of up to 2 s interpolated: 3")


def test_scene_size_approximates_the_batch(tmp_path):
    tracks = [encode_track(20 + row, 1, [encode_state(step, 5 * row) for step in range(61)]) for row in range(1, 20)]
    log = open_log(write_shard(tmp_path / "a.tfrecord", encode_scenario("a", extra_tracks=tracks)))
    running_state_bytes = 21 * clip_info._BYTES_PER_AGENT  # a log's estimate includes this, and a batch does not
    for source, extra_bytes in ((log, running_state_bytes), (open_source("dense"), 0)):
        batch_size = sum(array.nbytes for array in vars(source.build(["a"])).values())
        assert source.estimate_scene_size_bytes("a") - extra_bytes == pytest.approx(batch_size, rel=0.2)
