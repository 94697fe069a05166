"""Hashes of a plug-in's source files and checkpoints."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

_CHECKPOINT_SUFFIXES = frozenset(
    [
        ".bin",
        ".ckpt",
        ".engine",
        ".gin",
        ".h5",
        ".index",
        ".joblib",
        ".json",
        ".keras",
        ".msgpack",
        ".npy",
        ".npz",
        ".onnx",
        ".pb",
        ".pickle",
        ".pkl",
        ".pt",
        ".pth",
        ".safetensors",
        ".tar",
        ".toml",
        ".yaml",
        ".yml",
    ]
)
"""Weights and configuration. Other files that an argument names, such as logs, may change between equal runs."""
_MAX_DIRECTORY_ENTRIES = 100
"""A directory with more entries holds data, and not a checkpoint."""
_HASH_BLOCK_BYTES = 2**20


def hash_file(path: Path) -> str:
    """Return 16 hex digits that identify the content of `path`, or "" if it is not a file."""
    if not path.is_file():
        return ""
    sha256 = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(_HASH_BLOCK_BYTES):
            sha256.update(block)
    return sha256.hexdigest()[:16]


def find_checkpoint_files(values: Iterable[object], base_directories: Iterable[Path]) -> Iterator[Path]:
    """Yield the checkpoint files that `values` name, directly or by their directory, from any of `base_directories`."""
    names = [str(value) for value in values if isinstance(value, (str, Path)) and str(value)]
    for path in (directory / name for directory in base_directories for name in names):
        with suppress(OSError, ValueError):  # the text need not be a valid path
            files = list(islice(path.iterdir(), _MAX_DIRECTORY_ENTRIES + 1)) if path.is_dir() else [path]
            if len(files) <= _MAX_DIRECTORY_ENTRIES:
                yield from (file for file in files if file.suffix.lower() in _CHECKPOINT_SUFFIXES and file.is_file())
