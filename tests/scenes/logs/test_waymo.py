import gzip
import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leaksim.errors import InputError
from leaksim.log_options import LogOptions
from leaksim.portable.enums import AgentType, SignalState
from leaksim.scenes.logs import open_log, read_tracks, write_track_table
from leaksim.scenes.logs.waymo_messages import decode_points
from tests.scenes.logs.waymo_files import (
    encode_message,
    encode_points,
    encode_scenario,
    encode_state,
    encode_track,
    encode_varint,
    write_shard,
)


def encode_lane(lane_id, points, successor_ids=(), lane_type=2):
    packed_ids = b"".join(map(encode_varint, successor_ids))
    return 8, encode_message(
        (1, lane_id), (3, encode_points(8, points) + encode_message((2, lane_type), (10, packed_ids)))
    )


def encode_signal_frame(*signals):
    states = (encode_message((1, lane_id), (2, code)) + encode_points(3, [point]) for lane_id, code, point in signals)
    return 7, encode_message(*((1, state) for state in states))


@pytest.fixture
def junction_path(tmp_path):
    """Lane 300 has a signal at x = 60, and forks into a turn and a straight lane. Lane 4 is a bike lane."""
    features = [
        encode_lane(300, [(0, 0), (58, 0), (65, 0)], [2, 3, 4, 99]),
        encode_lane(2, [(65, 0), (70, 5), (70, 40)]),
        encode_lane(3, [(65, 0), (100, 0)]),
        encode_lane(4, [(65, -2), (100, -2)], lane_type=3),
        (8, encode_message((1, 10), (4, encode_points(2, [(0, 2), (60, 2)])))),
        (8, encode_message((1, 11), (5, encode_points(2, [(0, -4), (60, -4)])))),
        (8, encode_message((1, 12), (8, encode_points(1, [(61, -4), (64, -4), (64, 4), (61, 4)])))),
        (8, encode_message((1, 13), (7, encode_message((1, 2)) + encode_points(2, [(73, 30)])))),
    ]
    frames = [encode_signal_frame((300, code, (60, 0)), (4, 4, (65, -2))) for code in range(9)]
    frames += [encode_signal_frame()] * 52
    return write_shard(tmp_path / "a.tfrecord", encode_scenario("a", extra_fields=features + frames))


def test_tracks_are_typed_and_invalid_states_are_dropped(tmp_path):
    tracks = [
        encode_track(20 + code, code, [None] * 11 + [encode_state(9, 4 * code, 1.0, 0.5)] * 50) for code in (2, 3, 4)
    ]
    path = write_shard(tmp_path / "a.tfrecord", encode_scenario("a", extra_tracks=tracks))
    log = open_log(path)
    scene = log.build(["a"])
    assert scene.tracks[0].tolist() == ["ego", "5", "22", "23", "24"]
    expected_types = [AgentType.VEHICLE] * 2 + [AgentType.PEDESTRIAN, AgentType.CYCLIST, AgentType.STATIC_OBJECT]
    assert scene.agent_params["agent_type"][0].tolist() == expected_types
    assert scene.agent_params["first_tick"][0].tolist() == [0, 0, 11, 11, 11]
    assert "tracks of no known type, replayed as static objects: 1" in log.notes
    assert log.get_map("a") is None
    write_track_table(read_tracks(path), tmp_path / "a.tfrecord.csv")
    assert open_log(tmp_path / "a.tfrecord.csv").identity == open_log(tmp_path).identity
    last_ego_row = read_tracks(path).query("track == 'ego'").iloc[-1]
    assert last_ego_row[["time", "x", "y", "z", "length", "width"]].tolist() == [6, 48, 0, 10, 4.5, 2]


def test_map_has_every_element(junction_path):
    vector_map = open_log(junction_path).get_map("a")
    assert [lane[-1].tolist() for lane in vector_map.lanes] == [[65, 0], [70, 40], [100, 0]]
    assert vector_map.lane_successors == ((1, 2), (), ())
    assert [line.tolist() for line in vector_map.lane_boundaries] == [[[0, 2], [60, 2]]]
    assert [line.tolist() for line in vector_map.road_boundaries] == [[[0, -4], [60, -4]]]
    assert vector_map.crosswalks[0].tolist() == [[61, -4], [64, -4], [64, 4], [61, 4], [61, -4]]
    np.testing.assert_allclose(vector_map.stop_lines, [[(60, -1.75), (60, 1.75)], [(71.75, 30), (68.25, 30)]])


def test_signal_has_states_and_lane_from_its_stop_point(junction_path):
    log = open_log(junction_path)
    signal_log = log.load_clips(["a"])[0].signal_log
    assert [lane.tolist() for lane in signal_log.lanes] == [[[60, 0], [65, 0], [100, 0]]]
    expected_names = ["UNKNOWN", *["RED", "YELLOW", "GREEN"] * 2, "FLASHING_RED", "FLASHING_YELLOW", "UNKNOWN"]
    assert [SignalState(state).name for state in signal_log.states[0, :10]] == expected_names
    assert "signals excluded, because they control no vehicle lane of the map: 1" in log.notes


def test_map_is_read_without_pandas_or_tensorflow(junction_path):
    code = (
        "import pickle, sys; log = pickle.load(sys.stdin.buffer); "
        "print(len(log.get_map('a').lanes), 'pandas' in sys.modules or 'tensorflow' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(open_log(junction_path)))
    assert output.split() == [b"3", b"False"]


def test_map_of_a_replaced_file_is_rejected(junction_path):
    log = open_log(junction_path)
    write_shard(junction_path, encode_scenario("a"))
    with pytest.raises(InputError, match="changed after the log was opened"):
        log.get_map("a")


@given(st.lists(st.tuples(st.floats(allow_nan=False), st.floats(allow_nan=False)), max_size=5), st.randoms())
def test_points_decode_in_any_field_order_with_unknown_fields(points, random):
    unknown_fields = [(3, 1.0), (4, b"\xff" * 130), (500, 2**64 - 1), (6, np.float32(1))]
    messages = [encode_message(*random.sample([(1, x), (2, y), *unknown_fields], 6)) for x, y in points]
    assert list(map(tuple, decode_points(messages))) == points


@pytest.mark.parametrize("message", [b"\x09\x00", b"\x08\x80", b"\x0a\x05ab", b"\x0b", b"\x0a" + b"\xff" * 9 + b"\x01"])
def test_malformed_point_is_rejected(message):
    with pytest.raises(InputError, match="malformed"):
        decode_points([message, encode_message((1, 1.0))])


@pytest.mark.parametrize(
    ("payload", "message"),
    [
        (encode_message((1, encode_message((1, encode_message((1, b"state/id")))))), "record 1: it is a tf.Example"),
        (encode_message((1, b"\x0a\x01a"), (2, 1550083467346370), (5, b"\x08\x01")), "Perception frame"),
        (b"\xff\xff", "not a Waymo Scenario"),
        (encode_scenario("a", step_count=11), r"only 1\.0 s of history.*test split"),
        (encode_scenario("a", extra_fields=[(6, 2)]), "sdc_track_index"),
        (encode_scenario("a", extra_fields=[(1, 0.0)]), "not increasing"),
        (encode_scenario("a", extra_tracks=[encode_track(3, 1, [None])]), "track 3 has 1 states for 61"),
        (encode_scenario("a", extra_tracks=[encode_track(3, 1, [None] * 61)], extra_fields=[(6, 2)]), "no valid"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_records_are_rejected_by_cause(tmp_path, payload, message):
    with pytest.raises(InputError, match=message):
        open_log(write_shard(tmp_path / "a.tfrecord", payload))


@pytest.mark.parametrize(
    ("corrupt_content", "message"),
    [
        (lambda content: content[:-1], "truncated in the record at byte 0"),
        (lambda content: content + content[:5], "truncated"),
        (lambda content: content + bytes(20), "header of the record at byte .* fails its checksum"),
        (lambda content: content[:99] + bytes([content[99] ^ 1]) + content[100:], "record at byte 0 fails"),
        (lambda content: b"<html>access denied</html>", "not a TFRecord"),
        (lambda content: b"", "is empty"),
        (lambda content: content * 2, "'a' is in .* and again in"),
        (gzip.compress, "gzip"),
    ],
)
def test_corrupt_files_are_rejected_by_cause(tmp_path, corrupt_content, message):
    path = write_shard(tmp_path / "a.tfrecord", encode_scenario("a"))
    open_log(path)  # caches the listing of the intact file
    path.write_bytes(corrupt_content(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        open_log(path)


def test_root_has_official_splits(tmp_path):
    names = {"training": "a", "training_20s": "a", "validation": "b", "validation_interactive": "b", "testing": "c"}
    for directory, name in names.items():
        payload = encode_scenario(name, step_count=11 if name == "c" else 61)
        write_shard(tmp_path / "scenario" / directory / f"{directory}.tfrecord-00000-of-00150", payload)
    for root in (tmp_path, tmp_path / "scenario"):
        log = open_log(root)
        assert (log.names("train"), log.names("val")) == (["a"], ["b"])
        assert sum("excluded" in note for note in log.notes) == 3
    assert open_log(tmp_path / "scenario" / "validation_interactive").names("val") == ["b"]
    with pytest.raises(InputError, match="test split"):
        open_log(tmp_path / "scenario" / "testing")
    with pytest.raises(InputError, match="--each-ego applies only to recordings with no ego"):
        open_log(tmp_path, LogOptions(each_ego=True))
