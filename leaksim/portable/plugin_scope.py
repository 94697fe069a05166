"""Isolation of the process-wide state that a plug-in treats as its own."""

from __future__ import annotations

import os
import sys
import sysconfig
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

_LIBRARY_DIRECTORIES = (Path(sysconfig.get_path("stdlib")), Path(__file__).parents[1])
_lock = threading.RLock()
_active_scopes: list[PluginScope] = []
"""The scopes whose calls are in progress, innermost last."""


def is_library_path(path: Path) -> bool:
    """Return whether `path` belongs to the standard library, an installed package or leaksim."""
    is_installed = {"site-packages", "dist-packages"}.intersection(path.parts)
    return bool(is_installed) or any(directory in (path, *path.parents) for directory in _LIBRARY_DIRECTORIES)


def get_module_file(module: object) -> Path | None:
    """Return the file of `module`, without triggering its `__getattr__`."""
    file = object.__getattribute__(module, "__dict__").get("__file__") if isinstance(module, ModuleType) else None
    return Path(file).absolute() if isinstance(file, str) else None


def _get_import_directory(module: object) -> Path | None:
    """Return the entry of `sys.path` from which the top-level `module` was imported."""
    if file := get_module_file(module):
        return file.parents[1] if file.stem == "__init__" else file.parent
    namespace_paths = object.__getattribute__(module, "__dict__").get("__path__") if type(module) is ModuleType else ()
    return next((Path(path).absolute().parent for path in namespace_paths or ()), None)


def _swap_default_dtype(dtype: Any) -> Any:
    """Set torch's default dtype, where None is float32, and return the previous one. torch is not imported for it."""
    torch = sys.modules.get("torch")
    if not hasattr(torch, "get_default_dtype") or torch is None:
        return None
    previous_dtype = torch.get_default_dtype()
    torch.set_default_dtype(dtype or torch.float32)
    return previous_dtype


class PluginScope:
    """A plug-in's own `sys.path`, `sys.argv`, working directory, default torch dtype and sibling modules.

    They are in effect only inside `activate`. Two plug-ins may therefore each have a module `config`.

    Args:
        script_path: the value of `sys.argv[0]`. Its directory comes first in `sys.path`, as for a script.
        working_directory: the initial working directory.

    Attributes:
        modules: the modules that were imported from `private_directories`, by name.
        private_directories: the plug-in's directory, and those that it has added to `sys.path`.
        source_files: the files of all modules that it has imported, other than libraries.
        alias_directory: a `TemporaryDirectory` on its path that lives as long as this scope, or None.
    """

    def __init__(self, script_path: Path, working_directory: Path) -> None:
        self.directory = script_path.parent
        self.modules: dict[str, ModuleType] = {}
        self.private_directories = [self.directory]
        self.source_files: set[Path] = set()
        self.alias_directory: Any = None
        self._state: tuple[list[str], list[str], str, Any] | None = None
        """The state that is not in effect: the plug-in's while it is inactive, and otherwise the host's."""
        self._initial_state = [str(script_path)], str(working_directory)
        self._hidden_names: set[str] = set()
        self._hidden_modules: dict[str, ModuleType] = {}
        self._known_names: set[str] = set()
        self._module_count = 0

    def _create_initial_state(self) -> tuple[list[str], list[str], str, Any]:
        """Return the state at the first activation, and find the host's modules that have the name of a sibling."""
        conflicting_names = {
            path.stem
            for path in self.directory.iterdir()
            if (path.suffix == ".py" or (path.stem in sys.modules and (path / "__init__.py").exists()))
            and path.stem != "__main__"
            and (file := get_module_file(sys.modules.get(path.stem)))
            and not is_library_path(file)
            and _get_import_directory(sys.modules[path.stem]) != self.directory
        }
        self._hidden_names = {name for name in list(sys.modules) if name.partition(".")[0] in conflicting_names}
        return [*map(str, self.private_directories), *sys.path], *self._initial_state, None

    def _swap_state(self) -> None:
        path, argv, working_directory, dtype = self._state or self._create_initial_state()
        self._state = sys.path[:], sys.argv[:], os.getcwd(), _swap_default_dtype(dtype)  # noqa: PTH109
        sys.path[:], sys.argv[:] = path, argv
        if working_directory != self._state[2]:
            os.chdir(working_directory)

    def _install(self) -> None:
        self._swap_state()
        hidden_names = (*self._hidden_names, *self.modules)
        self._hidden_modules = {name: sys.modules.pop(name) for name in hidden_names if name in sys.modules}
        sys.modules.update(self.modules)
        if len(sys.modules) != self._module_count:
            self._known_names, self._module_count = set(sys.modules), len(sys.modules)

    def _adopt_new_modules(self) -> None:
        """Record the modules that were imported since `_install`."""
        assert self._state is not None
        for entry in sys.path:
            directory = Path(entry).absolute()
            is_new = entry not in self._state[0] and directory not in self.private_directories
            if is_new and not is_library_path(directory):
                self.private_directories.append(directory)
        for name in sorted(sys.modules.keys() - self._known_names):  # a package precedes its submodules
            module, package_name = sys.modules[name], name.partition(".")[0]
            file = get_module_file(module)
            if file and not is_library_path(file) and file.is_file():
                self.source_files.add(file)
            if package_name in self.modules or (
                name == package_name and _get_import_directory(module) in self.private_directories
            ):
                self.modules[name] = module
        self._known_names, self._module_count = set(sys.modules), len(sys.modules)

    def _uninstall(self) -> None:
        if len(sys.modules) != self._module_count:
            self._adopt_new_modules()
        for name in self.modules:
            sys.modules.pop(name, None)
        sys.modules.update(self._hidden_modules)
        self._swap_state()

    def add_module(self, name: str, module: ModuleType) -> None:
        """Register `module` under `name` while this scope is active, in place of any module of the host."""
        if name in sys.modules and name not in self.modules:
            self._hidden_modules[name] = sys.modules[name]
        sys.modules[name] = self.modules[name] = module

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Put this scope in effect for the block. If threads use different scopes, the last one entered applies."""
        with _lock:
            _switch_scope([*_active_scopes, self])
        try:
            yield
        finally:
            with _lock:
                index = max(index for index, scope in enumerate(_active_scopes) if scope is self)
                _switch_scope(_active_scopes[:index] + _active_scopes[index + 1 :])


def _switch_scope(scopes: list[PluginScope]) -> None:
    """Replace the active scopes with `scopes`, and put the last of them in effect."""
    previous_scopes = _active_scopes[-1:]
    _active_scopes[:] = scopes
    if previous_scopes != scopes[-1:]:
        for scope in previous_scopes:
            scope._uninstall()
        for scope in scopes[-1:]:
            scope._install()
