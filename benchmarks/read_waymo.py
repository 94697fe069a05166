"""Benchmark of reading Waymo Open Motion scenarios.

    python benchmarks/read_waymo.py [--scenes 100]

It writes N and 10 N synthetic scenarios to a temporary directory. Each has the size of a real one: about 1 MB, 83
tracks of 91 states, 20,000 map points and 12 signals. Each step runs in its own process, timed from start to exit.
"""

import struct
from pathlib import Path

from streamed_read import run_read_benchmark

from leaksim.scenes.logs.tfrecord import compute_masked_checksum

VALIDATION_SCENE_COUNT = 44_000
SCENES_PER_SHARD = 294
STEP_COUNT = 91


def encode_varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + encode_varint(value >> 7)


def encode_field(number: int, value: int | bytes) -> bytes:
    """Encode an integer field, or a length-delimited one."""
    if isinstance(value, int):
        return encode_varint(number << 3) + encode_varint(value)
    return encode_varint(number << 3 | 2) + encode_varint(len(value)) + value


def encode_doubles(first_number: int, *values: float) -> bytes:
    return b"".join(struct.pack("<Bd", number << 3 | 1, value) for number, value in enumerate(values, first_number))


def encode_track(index: int) -> bytes:
    """Encode a track in one of 9 lanes. Track 0 is the ego, and any other is valid in 60% of the steps."""
    is_pedestrian = index > 72
    size, speed = ((0.8, 0.8, 1.7), 1.0) if is_pedestrian else ((4.6, 2.0, 1.5), 8.0)
    y = 40.0 + index if is_pedestrian else 4.0 * (index % 9)
    floats = b"".join(
        struct.pack("<Bf", number << 3 | 5, value) for number, value in enumerate((*size, 0, speed, 0), 5)
    )
    states = [
        encode_doubles(2, 15 * (index // 9) + speed * step / 10, y, 0.8) + floats + encode_field(11, 1)
        if index == 0 or index % 36 <= step < index % 36 + 55
        else encode_doubles(4, 0.0) + encode_field(11, 0)
        for step in range(STEP_COUNT)
    ]
    return encode_field(1, index) + encode_field(2, 1 + is_pedestrian) + b"".join(encode_field(3, s) for s in states)


def encode_map_feature(index: int) -> bytes:
    """Encode one of 200 lanes in rows of 10, or a road line if `index` is 200 or more."""
    is_lane = index < 200
    y = 4.0 * (index % 200 // 10) + (0 if is_lane else 2)
    points = (encode_doubles(1, 33 * (index % 10) + step / 2, y, 0.0) for step in range(67))
    body = b"".join(encode_field(8 if is_lane else 2, point) for point in points)
    if is_lane and index % 10 < 9:
        body += encode_field(10, index + 1)
    return encode_field(1, index) + encode_field(3 if is_lane else 4, body)


def encode_scenario_without_id() -> bytes:
    signals = (
        encode_field(1, 10 * row + 3) + encode_field(2, 6) + encode_field(3, encode_doubles(1, 99.0, 4.0 * row, 0.0))
        for row in range(12)
    )
    return b"".join(
        [
            *(encode_doubles(1, step / 10) for step in range(STEP_COUNT)),
            *(encode_field(2, encode_track(index)) for index in range(83)),
            encode_field(6, 0),
            encode_field(7, b"".join(encode_field(1, signal) for signal in signals)) * STEP_COUNT,
            *(encode_field(8, encode_map_feature(index)) for index in range(300)),
            encode_field(10, 10),
        ]
    )


def write_split(root: Path, scene_count: int) -> Path:
    """Write `scene_count` scenarios that differ only in their id to `root`/validation, and return that directory."""
    directory, body = root / "validation", encode_scenario_without_id()
    directory.mkdir(parents=True)
    for index in range(scene_count):
        payload = body + encode_field(5, f"{index:016x}".encode())
        with (directory / f"validation.tfrecord-{index // SCENES_PER_SHARD:05d}-of-00150").open("ab") as file:
            for block in (struct.pack("<Q", len(payload)), payload):
                file.write(block + struct.pack("<I", compute_masked_checksum(block)))
    return directory


if __name__ == "__main__":
    run_read_benchmark(__doc__, write_split, VALIDATION_SCENE_COUNT)
