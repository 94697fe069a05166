"""Decoding of the protobuf messages of Waymo Open Motion.

The descriptor declares only the fields that are read. Object states and map points number in the thousands, so they
are declared as bytes and decoded by a kernel, which creates no Python object for each value.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from leaksim.errors import InputError
from leaksim.jit import kernel
from leaksim.units import FloatArray, IntArray

_FIELDS_BY_MESSAGE = {
    "Scenario": {
        "timestamps_s": (1, "repeated double"),
        "tracks": (2, "repeated Track"),
        "id": (5, "bytes"),
        "ego_index": (6, "int32"),
        "signal_frames": (7, "repeated SignalFrame"),
        "map_features": (8, "repeated MapFeature"),
        "current_time_index": (10, "int32"),
    },
    "Track": {"id": (1, "int32"), "object_type": (2, "int32"), "states": (3, "repeated bytes")},
    "SignalFrame": {"signals": (1, "repeated Signal")},
    "Signal": {"lane_id": (1, "int64"), "state": (2, "int32"), "stop_point": (3, "Point")},
    "Point": {"x": (1, "double"), "y": (2, "double")},
    "MapFeature": {
        "id": (1, "int64"),
        "lane": (3, "Lane"),
        "road_line": (4, "Polyline"),
        "road_edge": (5, "Polyline"),
        "stop_sign": (7, "StopSign"),
        "crosswalk": (8, "Polygon"),
    },
    "Lane": {"type": (2, "int32"), "points": (8, "repeated bytes"), "successor_ids": (10, "repeated int64")},
    "Polyline": {"points": (2, "repeated bytes")},
    "Polygon": {"points": (1, "repeated bytes")},
    "StopSign": {"lane_ids": (1, "repeated int64"), "position": (2, "Point")},
    # The outer fields of a Scenario, and of the two other record types that Waymo distributes as TFRecords.
    "Header": {"first_field": (1, "bytes"), "frame_timestamp_us": (2, "int64"), "id": (5, "bytes")},
}
"""The number and type of each field. The names are local, because only numbers are serialized."""

_VARINT, _FIXED_64, _LENGTH_DELIMITED, _FIXED_32 = 0, 1, 2, 5


def _create_message_classes() -> dict[str, Any]:
    field_descriptor = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="waymo.proto", syntax="proto2")
    for message_name, fields in _FIELDS_BY_MESSAGE.items():
        message = file.message_type.add(name=message_name)
        for name, (number, declaration) in fields.items():
            label, _, type_name = declaration.rpartition(" ")
            field = message.field.add(name=name, number=number)
            field.label = field_descriptor.LABEL_REPEATED if label else field_descriptor.LABEL_OPTIONAL
            if type_name in _FIELDS_BY_MESSAGE:
                field.type, field.type_name = field_descriptor.TYPE_MESSAGE, f".{type_name}"
            else:
                field.type = field_descriptor.Type.Value(f"TYPE_{type_name.upper()}")
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


_MESSAGE_CLASSES = _create_message_classes()


def _parse_message(message_name: str, payload: bytes) -> Any:
    try:
        return _MESSAGE_CLASSES[message_name].FromString(payload)
    except DecodeError:
        raise InputError("it is not a Waymo Scenario message") from None


def parse_scenario(payload: bytes) -> Any:
    """Return the `Scenario` message in `payload`, with the fields in `_FIELDS_BY_MESSAGE`."""
    return _parse_message("Scenario", payload)


def parse_scenario_id(payload: bytes) -> str:
    """Return the id of the `Scenario` in `payload`, or raise `InputError` naming the type of any other record."""
    header = _parse_message("Header", payload)
    if header.HasField("frame_timestamp_us"):
        raise InputError("it is a Waymo Perception frame; only the Motion data set's Scenario records are supported")
    if not header.id and header.HasField("first_field"):
        raise InputError("it is a tf.Example; download the Motion data set's scenario directory, not tf_example")
    scenario_id = header.id.decode(errors="replace")
    if not scenario_id or not scenario_id.isprintable():
        raise InputError("it is not a Waymo Scenario message, because it has no scenario_id")
    return scenario_id


@kernel
def _read_varint(data: NDArray[np.uint8], position: int, stop: int) -> tuple[int, int]:
    """Return the low 63 bits of the varint at `position` and the position after it, over `stop` if it is truncated."""
    value, shift = 0, 0
    while position < stop:
        byte = np.int64(data[position])
        position += 1
        if shift < 63:
            value |= int(byte & 127) << shift
        shift += 7
        if byte < 128:
            return value, position
    return 0, stop + 1


@kernel
def _write_field_bits(data: NDArray[np.uint8], stops: IntArray, bits: NDArray[np.uint64]) -> bool:
    """Write the bits of field F of message M, which ends at `stops[M]` in `data`, to `bits[F, M]`.

    Return whether every message is well formed.
    """
    position = 0
    for message_index in range(len(stops)):
        stop = stops[message_index]
        while position < stop:
            tag, position = _read_varint(data, position, stop)
            field_number, wire_type = tag >> 3, tag & 7
            value = np.uint64(0)
            if wire_type in (_FIXED_64, _FIXED_32):
                byte_count = 8 if wire_type == _FIXED_64 else 4
                for byte_index in range(min(byte_count, stop - position)):
                    value |= np.uint64(data[position + byte_index]) << np.uint64(8 * byte_index)
                position += byte_count
            elif wire_type in (_VARINT, _LENGTH_DELIMITED):
                varint, position = _read_varint(data, position, stop)
                value = np.uint64(varint)
                if wire_type == _LENGTH_DELIMITED:
                    position += min(varint, stop)
            else:
                return False
            if position > stop:
                return False
            if field_number < len(bits):
                bits[field_number, message_index] = value
    return True


def _decode_field_bits(messages: Sequence[bytes], max_field_number: int) -> NDArray[np.uint64]:
    """Return the bits [`max_field_number` + 1, M] of the scalar fields of M `messages`. An absent field is 0."""
    stops = np.fromiter(map(len, messages), np.int64, len(messages)).cumsum()
    bits = np.zeros((max_field_number + 1, len(messages)), np.uint64)
    if not _write_field_bits(np.frombuffer(b"".join(messages), np.uint8), stops, bits):
        raise InputError("it has a malformed object state or map point")
    return bits


def decode_points(messages: Sequence[bytes]) -> FloatArray:
    """Return the world x and y [K, 2] in m of K serialized map points."""
    return _decode_field_bits(list(messages), 2)[1:].view(np.float64).T.copy()


def decode_valid_states(messages: Sequence[bytes]) -> tuple[IntArray, dict[str, FloatArray]]:
    """Return the indices [R] of the valid object states in `messages`, and their track table columns [R]."""
    bits = _decode_field_bits(messages, 11)
    indices = np.flatnonzero(bits[11])
    x, y, center_z = bits[2:5].take(indices, axis=1).view(np.float64)
    length_m, width_m, height_m, heading_rad = (
        bits[5:9].take(indices, axis=1).astype(np.uint32).view(np.float32).astype(float)
    )
    return indices, {
        "x": x,
        "y": y,
        "z": center_z - height_m / 2,
        "heading": heading_rad,
        "length": length_m,
        "width": width_m,
    }
