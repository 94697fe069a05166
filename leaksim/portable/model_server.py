"""The loop that answers leaksim's requests in a model's own interpreter.

A request is a name and its arguments. The reply is `("result", value)` or `("error", class name, message, traceback)`.
Before it, the server may send `("map", identity)`, which leaksim answers with the `VectorMap`.
"""

from __future__ import annotations

import threading
import traceback
from contextlib import suppress
from functools import lru_cache, partial
from multiprocessing.connection import Connection
from typing import Any

from leaksim.errors import InputError, PluginError
from leaksim.portable.history import History
from leaksim.portable.plugin_loading import LoadedPlugin, PluginSpec
from leaksim.portable.prediction import copy_output
from leaksim.portable.transport import receive_message, send_message
from leaksim.portable.vector_map import LazyMap, VectorMap
from leaksim.units import FloatArray

_MAP_CACHE_SIZE = 256


class ModelServer:
    """Serves one plug-in over `connection`."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._map_lock = connection, threading.Lock()
        self._restore_map = lru_cache(_MAP_CACHE_SIZE)(self._create_lazy_map)

    def _create_lazy_map(self, identity: str) -> LazyMap:
        return LazyMap(partial(self._request_map, identity), identity)

    def _request_map(self, identity: str) -> VectorMap:
        with self._map_lock:
            send_message(self._connection, "map", identity)
            (vector_map,) = receive_message(self._connection)
        if vector_map is None:
            raise InputError("a map must be read during the call whose history refers to it")
        return vector_map

    def load_plugin(self, spec: PluginSpec) -> dict[str, Any]:
        """Load `spec`, and return the model's attributes."""
        self._plugin = LoadedPlugin(spec)
        return self._plugin.get_attributes()

    def get_file_hashes(self) -> dict[str, str]:
        """Return `LoadedPlugin.get_file_hashes`."""
        return self._plugin.get_file_hashes()

    def predict(self, history: History, plans: FloatArray) -> Any:
        """Return the output for `history` and `plans`. One that is not numeric becomes the text of that error."""
        output = self._plugin.call_method("predict", history, plans)
        try:
            return copy_output(output)
        except PluginError as error:
            return str(error)

    def serve_requests(self) -> None:
        """Answer requests until leaksim closes the connection."""
        with suppress(EOFError):
            while True:
                name, *arguments = receive_message(self._connection, self._restore_map)
                try:
                    send_message(self._connection, "result", getattr(self, name)(*arguments))
                except (Exception, SystemExit) as error:
                    send_message(self._connection, "error", type(error).__name__, str(error), traceback.format_exc())
