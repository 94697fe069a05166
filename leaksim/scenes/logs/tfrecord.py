"""The TFRecord container: each record is a length, a checksum of it, a payload and a checksum of the payload."""

import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import google_crc32c

from leaksim.errors import InputError

_HEADER = struct.Struct("<QI")
_FOOTER = struct.Struct("<I")
_CHECKSUM_MASK_DELTA = 0xA282EAD8
_GZIP_MAGIC = b"\x1f\x8b"


def compute_masked_checksum(data: bytes) -> int:
    """Return the CRC-32C of `data`, rotated and offset as the format requires."""
    checksum = google_crc32c.value(data)
    return ((checksum >> 15 | checksum << 17) + _CHECKSUM_MASK_DELTA) & 0xFFFFFFFF


def iterate_records(path: Path) -> Iterator[tuple[int, bytes]]:
    """Yield the byte offset and the verified payload of each record in `path`, which must have at least one."""
    with path.open("rb") as file:
        file_size = os.fstat(file.fileno()).st_size
        if not file_size:
            raise InputError(f"{path} is empty; download it again")
        while (byte_offset := file.tell()) < file_size:
            yield byte_offset, _read_payload(file, path)


def read_record(path: Path, offset: int) -> bytes:
    """Return the verified payload of the record that starts at byte `offset` of `path`."""
    with path.open("rb") as file:
        file.seek(offset)
        return _read_payload(file, path)


def _read_payload(file: BinaryIO, path: Path) -> bytes:
    byte_offset = file.tell()
    truncation_message = f"{path} is truncated in the record at byte {byte_offset:,}; download it again"
    header = file.read(_HEADER.size)
    if len(header) < _HEADER.size:
        raise InputError(truncation_message)
    payload_size, size_checksum = _HEADER.unpack(header)
    if compute_masked_checksum(header[:8]) != size_checksum:
        if byte_offset:
            raise InputError(f"{path} is corrupt: the header of the record at byte {byte_offset:,} fails its checksum")
        if header.startswith(_GZIP_MAGIC):
            raise InputError(f"{path} is compressed with gzip; decompress it first")
        raise InputError(f"{path} is corrupt or not a TFRecord file: its first header fails its checksum")
    if file.tell() + payload_size + _FOOTER.size > os.fstat(file.fileno()).st_size:
        raise InputError(truncation_message)
    payload = file.read(payload_size)
    if file.read(_FOOTER.size) != _FOOTER.pack(compute_masked_checksum(payload)):
        raise InputError(f"{path} is corrupt: the record at byte {byte_offset:,} fails its checksum; download it again")
    return payload
