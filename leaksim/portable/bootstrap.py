"""The script that `--model-python` runs: `python bootstrap.py FD`, where FD is a socket to leaksim.

Child processes that a model spawns import it too, and so get the same `leaksim` package.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import signal
import sys
from pathlib import Path
from types import ModuleType

_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
_PUBLIC_NAMES = {
    "models": {
        "adapters": "FromFunction FromTorch",
        "track_adapter": "FromTracks",
        "prediction": "Prediction",
        "map_raster": "rasterize_map",
    },
    "sim": {"enums": "AgentType MapElementType SignalState", "history": "History"},
    "geometry": {"frames": "infer_headings transform_from_frame transform_to_frame wrap_angle"},
}
"""The names that each public package has where leaksim is not installed, by their module in `leaksim.portable`."""


def _create_package(name: str, search_paths: list[str]) -> ModuleType:
    sys.modules[name] = package = ModuleType(name)
    package.__path__ = search_paths
    return package


def install_portable_package() -> None:
    """Make the portable part of this leaksim importable, unless the interpreter has all of it."""
    package_spec = importlib.util.find_spec("leaksim") if sys.version_info >= (3, 15) else None
    if package_spec and package_spec.origin and Path(package_spec.origin).resolve().parent == _PACKAGE_DIRECTORY:
        return
    was_writing_bytecode, sys.dont_write_bytecode = not sys.dont_write_bytecode, True
    root_package = _create_package("leaksim", [str(_PACKAGE_DIRECTORY)])
    importlib.import_module("leaksim.portable.model_server")
    for package_name, names_by_module in _PUBLIC_NAMES.items():
        setattr(root_package, package_name, package := _create_package(f"leaksim.{package_name}", []))
        for module_name, names in names_by_module.items():
            module = importlib.import_module(f"leaksim.portable.{module_name}")
            vars(package).update({name: getattr(module, name) for name in names.split()})
    vars(sys.modules["leaksim.models"])["WorldModel"] = object  # a protocol, which is needed only in annotations
    root_package.__path__ = []  # its other modules need Python 3.15
    sys.dont_write_bytecode = not was_writing_bytecode


def start_orphan_guard(socket_fd: int) -> None:
    """Fork a process that kills this process group when leaksim's end of stdin closes, as it does if leaksim dies.

    A thread could not do so while native code holds the interpreter lock. `socket_fd` is closed in the fork.
    """
    if not (child_pid := os.fork()):
        if os.fork():  # the guard is a grandchild, so that it survives a kill of the model's process tree
            os._exit(0)
        os.close(socket_fd)
        os.read(0, 1)
        os.killpg(0, signal.SIGKILL)
    os.waitpid(child_pid, 0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.set_inheritable(socket_fd, False)


if __name__ == "__main__":
    if sys.version_info < (3, 8):  # noqa: UP036
        sys.exit("--model-python needs Python 3.8 or later")
    start_orphan_guard(int(sys.argv[1]))
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != _PACKAGE_DIRECTORY / "portable"]
    install_portable_package()

    from multiprocessing.connection import Connection

    from leaksim.portable.model_server import ModelServer

    ModelServer(Connection(int(sys.argv[1]))).serve_requests()
elif __name__ == "__mp_main__":
    install_portable_package()
