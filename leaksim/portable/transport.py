"""Messages between leaksim and a model's own interpreter, as pickles that do not depend on the version of NumPy."""

from __future__ import annotations

import io
import os
import pickle
from collections.abc import Callable
from dataclasses import fields
from multiprocessing.connection import Connection
from pathlib import PurePath
from typing import Any

import numpy as np

from leaksim.portable.vector_map import LazyMap, VectorMap

_PICKLE_PROTOCOL = 5
_MIN_OUT_OF_BAND_BYTES = 2**14


def _restore_array(content: Any, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
    return (np.array(content, dtype) if isinstance(content, list) else np.frombuffer(content, dtype)).reshape(shape)


def _restore_map(identity: str) -> LazyMap:
    """A placeholder in a pickle, which `_Unpickler` replaces."""
    raise pickle.UnpicklingError(f"the map {identity} needs a connection")


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            if value.dtype == object:
                return _restore_array, (value.ravel().tolist(), "O", value.shape)
            content = np.require(value, requirements=["C", "W"]).reshape(-1).view(np.uint8)
            return _restore_array, (pickle.PickleBuffer(content), value.dtype.str, value.shape)
        if isinstance(value, np.generic):
            return type(value.item()), (value.item(),)
        if isinstance(value, PurePath):
            return str, (str(value),)
        if isinstance(value, LazyMap):
            return _restore_map, (value.identity,)
        if isinstance(value, VectorMap):  # without its cached properties
            return VectorMap, tuple(getattr(value, field.name) for field in fields(value))
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    restore_map: Callable[[str], LazyMap]

    def find_class(self, module: str, name: str) -> Any:
        return self.restore_map if name == _restore_map.__name__ else super().find_class(module, name)


def send_message(connection: Connection, *message: Any) -> None:
    """Send the tuple `message` over `connection`. A `LazyMap` is sent as its identity alone.

    Large arrays follow the pickle as raw bytes, which saves three copies of each.
    """
    large_buffers: list[memoryview] = []

    def is_in_band(buffer: pickle.PickleBuffer) -> bool:
        if is_large := buffer.raw().nbytes >= _MIN_OUT_OF_BAND_BYTES:
            large_buffers.append(buffer.raw())
        return not is_large

    _Pickler(stream := io.BytesIO(), _PICKLE_PROTOCOL, buffer_callback=is_in_band).dump(message)
    connection.send_bytes(pickle.dumps((stream.getvalue(), list(map(len, large_buffers))), _PICKLE_PROTOCOL))
    for view in large_buffers:
        while view:
            view = view[os.write(connection.fileno(), view) :]


def receive_message(connection: Connection, restore_map: Callable[[str], LazyMap] = _restore_map) -> tuple[Any, ...]:
    """Return the next message from `connection`. `restore_map` returns the `LazyMap` for an identity."""
    content, buffer_sizes = connection.recv()
    large_buffers = [np.empty(size, np.uint8) for size in buffer_sizes]
    for view in (buffer.data for buffer in large_buffers):
        while view:
            if not (byte_count := os.readv(connection.fileno(), [view])):
                raise EOFError
            view = view[byte_count:]
    unpickler = _Unpickler(io.BytesIO(content), buffers=large_buffers)
    unpickler.restore_map = restore_map
    return unpickler.load()
