"""The cache directory, content hashes and atomic file writes."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs


def get_cache_directory() -> Path:
    """Return `LEAKSIM_CACHE`, or else the user's cache directory. It is safe to delete."""
    return Path(os.environ.get("LEAKSIM_CACHE") or platformdirs.user_cache_path("leaksim"))


def compute_hash(*values: object) -> str:
    """Return 16 hex digits that identify `values`: bytes by their content, and anything else by its `repr`."""
    sha256 = hashlib.sha256()
    for value in values:
        encoded = value if isinstance(value, bytes) else repr(value).encode()
        sha256.update(len(encoded).to_bytes(8, "little"))
        sha256.update(encoded)
    return sha256.hexdigest()[:16]


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` on success, so an interrupted write leaves no partial file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
