"""A plug-in that runs in its own interpreter, and the process that holds it."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from os import PathLike
from pathlib import Path
from typing import Any

from leaksim.errors import InputError, PluginError
from leaksim.portable.history import History
from leaksim.portable.plugin_loading import PluginSpec
from leaksim.portable.transport import receive_message, send_message
from leaksim.portable.vector_map import LazyMap
from leaksim.units import FloatArray

_BOOTSTRAP_PATH = Path(__file__).parents[1] / "portable" / "bootstrap.py"
_POLL_INTERVAL_S = 0.2
_EXIT_TIMEOUT_S = 2.0
_SHOWN_OUTPUT_LINES, _SHOWN_OUTPUT_BYTES = 80, 16_000


def find_interpreter(python: str | PathLike[str]) -> str:
    """Return the absolute path of `python`: an executable, its name on PATH, or the directory of an environment."""
    if os.name != "posix":
        raise InputError("--model-python needs Linux or macOS")
    path = Path(python).expanduser()
    executable = shutil.which(path / "bin" / "python" if path.is_dir() else path)
    if executable is None:
        raise InputError(f"--model-python {python} is neither an executable nor an environment with bin/python")
    return str(Path(executable).absolute())  # resolving a link would leave a virtual environment


def _stop_process(process: subprocess.Popen[bytes], connection: Connection) -> None:
    """Let `process` exit by closing `connection`, and kill what remains of its group."""
    connection.close()
    with suppress(subprocess.TimeoutExpired):
        process.wait(_EXIT_TIMEOUT_S)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.communicate()


def create_log_file() -> Path:
    """Create an empty temporary file for a model's output, which only this user can read."""
    with tempfile.NamedTemporaryFile(prefix="leaksim-model-", suffix=".log", delete=False) as log:
        return Path(log.name)


def report_log_file(log_path: Path) -> None:
    """Print the location of `log_path`, or delete the file if it is empty."""
    with suppress(OSError, ValueError):  # the log may have been deleted, or stderr closed
        if log_path.stat().st_size:
            print(f"the model's output is in {log_path}", file=sys.stderr)
        else:
            log_path.unlink()


class ModelProcess:
    """A child process of the interpreter `python` that has loaded `spec`, with the interface of `LoadedPlugin`.

    It has its own session, so that Ctrl-C reaches only leaksim, and its output is appended to `log_path`. It ends when
    this object is released, or when this process ends in any way.
    """

    def __init__(self, spec: PluginSpec, python: str, name: str, log_path: Path) -> None:
        self._name, self._lock = name, threading.Lock()
        parent_socket, child_socket = socket.socketpair()
        search_path = os.pathsep.join([str(Path(python).parent), os.environ.get("PATH", os.defpath)])
        with child_socket, log_path.open("ab") as log:
            self._log_path, self._connection = log_path, Connection(parent_socket.detach())
            self._process = subprocess.Popen(
                [python, "-u", "-X", "faulthandler", _BOOTSTRAP_PATH, str(child_socket.fileno())],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[child_socket.fileno()],
                cwd=spec.working_directory,
                env=os.environ | {"PATH": search_path},
                start_new_session=True,
            )
        self.stop = weakref.finalize(self, _stop_process, self._process, self._connection)
        self._attributes: dict[str, Any] = self._request("load_plugin", spec)

    def _read_last_output(self) -> str:
        with suppress(OSError), self._log_path.open("rb") as log:
            log.seek(max(self._log_path.stat().st_size - _SHOWN_OUTPUT_BYTES, 0))
            return "\n".join(log.read().decode(errors="replace").splitlines()[-_SHOWN_OUTPUT_LINES:])
        return ""

    def _create_exit_error(self) -> PluginError:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_TIMEOUT_S)
        status, details = self._process.returncode, self._read_last_output()
        self.stop()
        if status is not None and status < 0:
            hint = ", as happens when memory runs out" if status == -signal.SIGKILL else ""
            cause = f"was ended by {signal.Signals(-status).name}{hint}"
        else:
            cause = ": ".join([f"exited with status {status}", *details.splitlines()[-1:]])
        error = PluginError(f"the process of model {self._name} {cause}")
        error.details = details
        return error

    def _exchange_messages(self, request: tuple[Any, ...], maps: Mapping[str, LazyMap]) -> tuple[Any, ...]:
        """Send `request`, supply any of `maps` that the server asks for, and return the reply."""
        while True:
            try:
                send_message(self._connection, *request)
                while not self._connection.poll(_POLL_INTERVAL_S):
                    if self._process.poll() is not None:  # a child of the model may keep the socket open
                        raise EOFError
                reply = receive_message(self._connection)
            except EOFError, OSError:
                raise self._create_exit_error() from None
            if reply[0] != "map":
                return reply
            request = (maps[reply[1]].vector_map if reply[1] in maps else None,)

    def _request(self, *request: Any, maps: Mapping[str, LazyMap] | None = None) -> Any:
        """Return the result of `request`, or raise an exception with the name and message of the model's."""
        with self._lock:
            try:
                kind, *values = self._exchange_messages(request, maps or {})
            except BaseException:  # after a timeout or Ctrl-C, the reply would be taken for that of the next request
                self._process.kill()
                self.stop()
                raise
        if kind == "result":
            return values[0]
        class_name, message, traceback_text = values
        error_classes = {"InputError": InputError, "PluginError": PluginError}
        error: Any = error_classes.get(class_name, type(class_name, (Exception,), {}))(message)
        if class_name not in error_classes:
            error.details = f"{self._read_last_output()}\n{traceback_text}".strip()
            error.add_note(error.details)
        raise error

    def get_attributes(self) -> dict[str, Any]:
        """Return `LoadedPlugin.get_attributes`."""
        return self._attributes

    def get_file_hashes(self) -> dict[str, str]:
        """Return `LoadedPlugin.get_file_hashes`."""
        return self._request("get_file_hashes")

    def call_method(self, name: str, history: History, plans: FloatArray) -> Any:
        """Call the model's method `name`, which is `predict`, with `history` and `plans`."""
        maps = {lazy_map.identity: lazy_map for lazy_map in history.maps if lazy_map}
        if isinstance(output := self._request(name, history, plans, maps=maps), str):
            raise PluginError(f"model {self._name} {output} ({history.describe_scene(0)})")
        return output
