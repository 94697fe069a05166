"""The Numba decorator, with a cache that is never stale or corrupt, and need not be writable.

Numba checks only a kernel's own file. Here each module's cache directory is also keyed by the constants, enums,
named tuples and kernels that it imports, so import those by name (`from m import X`), and never lazily.
Kernels are serial and never use all of `fastmath`, which breaks comparisons with infinity.
"""

import inspect
import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import EnumType
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.caching import IndexDataCacheFile

from leaksim.jit_inlining import KernelDispatcher
from leaksim.storage import compute_hash, get_cache_directory

_TARGET_OPTIONS = frozendict(nopython=True, error_model="numpy", _nrt=False, no_cfunc_wrapper=True)
_cache_key_by_module: dict[str, str] = {}


def _has_valid_checksum(path: str) -> bool:
    """Return whether the file `path` is readable and ends in a newline and the hash of the preceding bytes."""
    try:
        content, _, checksum = Path(path).read_bytes().rpartition(b"\n")
    except OSError:
        return False
    return checksum == compute_hash(content).encode()


class _ChecksummedCacheFile(IndexDataCacheFile):
    """Numba's index and data files with a trailing checksum, which pickle ignores. A mismatch is a cache miss.

    Catching pickle's errors is not enough: corrupt object code unpickles, and then crashes the process.
    """

    @contextmanager
    def _open_for_write(self, filepath: str) -> Iterator[io.BytesIO]:
        yield (buffer := io.BytesIO())
        with super()._open_for_write(filepath) as file:
            file.write(buffer.getvalue() + b"\n" + compute_hash(buffer.getvalue()).encode())

    def _load_index(self) -> dict[Any, str]:
        return super()._load_index() if _has_valid_checksum(self._index_path) else {}

    def _load_data(self, name: str) -> Any:
        return super()._load_data(name) if _has_valid_checksum(self._data_path(name)) else None


def _describe_global(value: Any) -> object:
    """Return what compiled code can depend on in the global `value`, or None."""
    if isinstance(value, numba.core.dispatcher.Dispatcher):
        return _cache_key_by_module.get(value.py_func.__module__)
    if isinstance(value, EnumType):
        return list(value.__members__.values())
    if isinstance(value, type) and issubclass(value, tuple):
        return getattr(value, "_fields", None)
    return value if isinstance(value, int | float | np.dtype) else None


def _get_cache_key(function: Callable[..., Any]) -> str:
    if function.__module__ not in _cache_key_by_module:
        dependencies = [(name, _describe_global(value)) for name, value in function.__globals__.items()]
        source_paths = function.__code__.co_filename, __file__, inspect.getfile(KernelDispatcher)
        source_files = (Path(path).read_bytes() for path in source_paths)
        _cache_key_by_module[function.__module__] = compute_hash(
            *source_files, [(name, description) for name, description in dependencies if description is not None]
        )
    return _cache_key_by_module[function.__module__]


def kernel[Function: Callable[..., Any]](
    function: Function, allow_reassociation: bool = False, is_inlined: bool = True
) -> Function:
    """Compile `function`, which writes into its array arguments and allocates none.

    That lets Numba omit reference counting, which otherwise costs more than the arithmetic. LLVM inlines it into
    other kernels if `is_inlined`. `allow_reassociation` lets it vectorize sums, with processor-dependent rounding.
    """
    if numba.config.DISABLE_JIT:
        return function
    configured_directory = numba.config.CACHE_DIR
    cache_directory = Path(configured_directory or get_cache_directory() / "numba") / _get_cache_key(function)
    math_options = {"fastmath": {"reassoc", "contract"}} if allow_reassociation else {}
    dispatcher = KernelDispatcher(function, targetoptions={**_TARGET_OPTIONS, **math_options})
    dispatcher.is_inlined = is_inlined
    try:
        cache_directory.mkdir(parents=True, exist_ok=True)
    except OSError:
        return dispatcher
    if os.access(cache_directory, os.W_OK):
        numba.config.CACHE_DIR = str(cache_directory)
        try:
            dispatcher.enable_caching()
        finally:
            numba.config.CACHE_DIR = configured_directory
        dispatcher._cache._cache_file.__class__ = _ChecksummedCacheFile  # Numba has no option for this class
    return dispatcher


def outlined_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` as a `kernel` that is never inlined, so that LLVM optimizes it once for all its call sites.

    Use it for a long kernel that has several call sites or is rarely executed.
    """
    return kernel(function, is_inlined=False)
