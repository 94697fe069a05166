"""A writer of Waymo scenarios that shares no code with the reader."""

import struct

import google_crc32c
import numpy as np


def encode_varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + encode_varint(value >> 7)


def encode_field(number, value):
    """Encode bytes as length-delimited, an int as a varint, a float32 in 32 bits and another float in 64."""
    if isinstance(value, bytes):
        return encode_varint(number << 3 | 2) + encode_varint(len(value)) + value
    if isinstance(value, int):
        return encode_varint(number << 3) + encode_varint(value)
    if isinstance(value, np.float32):
        return encode_varint(number << 3 | 5) + struct.pack("<f", value)
    return encode_varint(number << 3 | 1) + struct.pack("<d", value)


def encode_message(*fields):
    return b"".join(encode_field(number, value) for number, value in fields)


def encode_points(number, points):
    return encode_message(*((number, encode_message((1, float(x)), (2, float(y)), (3, 7.0))) for x, y in points))


def encode_state(x, y, length=4.5, width=2.0):
    box = zip((5, 6, 7, 8), np.float32([length, width, 1.5, 0.0]), strict=True)
    return encode_message((2, float(x)), (3, float(y)), (4, 10.75), *box, (11, 1))


def encode_track(track_id, object_type, states):
    invalid_state = encode_message((4, -1.0), (11, 0))
    return encode_message((1, track_id), (2, object_type), *((3, state or invalid_state) for state in states))


def encode_scenario(name, speed=8.0, step_count=61, extra_tracks=(), extra_fields=()):
    """Return a scenario whose ego, the second track, follows vehicle 5 along y = 0."""
    times_s = np.arange(step_count) / 10
    tracks = [
        encode_track(5, 1, [encode_state(20 + speed * time_s, 0) for time_s in times_s]),
        encode_track(9, 1, [encode_state(speed * time_s, 0) for time_s in times_s]),
        *extra_tracks,
    ]
    return encode_message(
        *((1, time_s) for time_s in times_s),
        *((2, track) for track in tracks),
        (5, name.encode()),
        (6, 1),
        (10, 10),
        *extra_fields,
    )


def write_shard(path, *payloads):
    def encode_checksum(data):
        checksum = google_crc32c.value(data)
        return struct.pack("<I", (checksum // 2**15 + checksum % 2**15 * 2**17 + 0xA282EAD8) % 2**32)

    blocks = [block for payload in payloads for block in (struct.pack("<Q", len(payload)), payload)]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(block + encode_checksum(block) for block in blocks))
    return path
