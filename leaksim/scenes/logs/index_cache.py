"""The cache of what indexing a streamed log finds. A corrupt entry is rebuilt, and an unwritable cache is skipped."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec

from leaksim.storage import compute_hash, get_cache_directory, write_atomically
from leaksim.version import __version__


def hash_file_metadata(paths: Iterable[Path]) -> str:
    """Return a hash that changes whenever one of `paths` is modified or replaced."""
    stats = ((str(path), path.stat()) for path in paths)
    return compute_hash([(name, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats])


def load_cache_file[Value](key: str, value_type: type[Value]) -> Value | None:
    """Return the value of `value_type` that is saved under `key`, or None if it is missing or corrupt."""
    try:
        checksum, _, content = _get_cache_path(key).read_bytes().partition(b"\n")
        is_intact = checksum == compute_hash(content).encode()
        return msgspec.msgpack.decode(content, type=value_type) if is_intact else None
    except OSError, msgspec.DecodeError:
        return None


def save_cache_file(key: str, value: object) -> None:
    """Save `value`, which msgspec can encode, under `key`."""
    content = msgspec.msgpack.encode(value)
    with suppress(OSError), write_atomically(_get_cache_path(key)) as temporary_path:
        temporary_path.write_bytes(compute_hash(content).encode() + b"\n" + content)


@cache
def _hash_reader_code() -> str:
    """Return a hash of the code that determines an index, so that no other version's entries are used."""
    return compute_hash(__version__, *(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


def _get_cache_path(key: str) -> Path:
    return get_cache_directory() / "log_index" / _hash_reader_code() / key
