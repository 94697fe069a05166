"""Loading of the object that `path/file.py:Name` or `package.module:Name` specifies."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import os
import shutil
import sys
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from leaksim.errors import InputError, create_unknown_name_error
from leaksim.portable.arguments import convert_arguments
from leaksim.portable.file_hashes import find_checkpoint_files, hash_file
from leaksim.portable.plugin_scope import PluginScope, get_module_file, is_library_path

MODEL_ATTRIBUTES = ("privileged", "own_inputs", "dt_s", "history_steps")
"""The optional attributes of a `WorldModel`."""
_loading_lock = threading.RLock()


@dataclass(frozen=True)
class PluginSpec:
    """What to load.

    Attributes:
        module_path: a file that ends in .py, or the name of a module.
        attribute_name: the object in it, or the class or factory that returns the object.
        method_name: the method that the object must have: `predict` for a model, `plan` for a planner.
        arguments: keywords for the class or factory.
        working_directory: the base of relative paths.
    """

    module_path: str
    attribute_name: str
    method_name: str
    arguments: dict[str, Any]
    working_directory: str

    @property
    def script_path(self) -> Path:
        """The plug-in's file, or for a module name a path in the working directory."""
        path = Path(self.working_directory, Path(self.module_path).expanduser())
        return path.resolve() if self.module_path.endswith(".py") else path


def _import_file(path: Path, scope: PluginScope) -> ModuleType:
    """Execute the file `path` in `scope`. The module has the file's name, under which child processes import it.

    If that name is invalid or belongs to a library, they import a copy that has another name.
    """
    name = path.stem
    if "." in name or (name in sys.modules and is_library_path(get_module_file(sys.modules[name]) or Path(__file__))):
        name = f"leaksim_plugin_{name.replace('.', '_')}"
        scope.alias_directory = tempfile.TemporaryDirectory(prefix="leaksim-plugin-")
        shutil.copyfile(path, Path(scope.alias_directory.name, f"{name}.py"))
        sys.path.append(scope.alias_directory.name)
    code = compile(path.read_bytes(), str(path), "exec", dont_inherit=True)
    module_spec = importlib.util.spec_from_file_location(name, path)
    assert module_spec
    scope.add_module(name, module := importlib.util.module_from_spec(module_spec))
    exec(code, vars(module))
    return module


class LoadedPlugin:
    """The `target` object of `spec`, and the `scope` in which to call it.

    Each load imports the plug-in's own modules afresh, so two models from one file share no configuration.
    """

    def __init__(self, spec: PluginSpec) -> None:
        self.scope = PluginScope(spec.script_path, Path(spec.working_directory))
        self._hash_by_file: dict[Path, str] = {}
        with _loading_lock:
            was_writing_bytecode = not sys.dont_write_bytecode
            sys.dont_write_bytecode = True  # cached bytecode misses an edit that keeps the size, within one second
            try:
                importlib.invalidate_caches()
                with self.scope.activate():
                    self.target = self._create_target(spec)
                    base_directories = {Path(spec.working_directory), Path.cwd(), self.scope.directory}
            finally:
                sys.dont_write_bytecode = not was_writing_bytecode
        self._checkpoint_files = set(find_checkpoint_files(spec.arguments.values(), base_directories))
        self.get_file_hashes()

    def _create_target(self, spec: PluginSpec) -> Any:
        is_file = spec.module_path.endswith(".py")
        module = _import_file(spec.script_path, self.scope) if is_file else importlib.import_module(spec.module_path)
        if file := get_module_file(module):
            self.scope.source_files.add(file)
        if not hasattr(module, spec.attribute_name):
            public_names = (name for name in vars(module) if not name.startswith("_"))
            raise create_unknown_name_error("name", spec.attribute_name, public_names)
        target = getattr(module, spec.attribute_name)
        if inspect.isclass(target) or (callable(target) and not hasattr(target, spec.method_name)):
            target = target(**convert_arguments(spec.arguments, target))
        elif spec.arguments:
            raise InputError(f"{spec.attribute_name} is an instance, so it takes no arguments")
        if not callable(getattr(target, spec.method_name, None)):
            raise InputError(f"it has no method {spec.method_name}()")
        return target

    def get_file_hashes(self) -> dict[str, str]:
        """Return the first seen hash of each source file and of each checkpoint in its arguments, by relative path."""
        for path in (self.scope.source_files | self._checkpoint_files) - self._hash_by_file.keys():
            self._hash_by_file[path] = hash_file(path)
        hashes = sorted(self._hash_by_file.items())
        return {Path(os.path.relpath(path, self.scope.directory)).as_posix(): value for path, value in hashes}

    def get_attributes(self) -> dict[str, Any]:
        """Return those of `MODEL_ATTRIBUTES` that the target has."""
        return {name: getattr(self.target, name) for name in MODEL_ATTRIBUTES if hasattr(self.target, name)}

    def call_method(self, name: str, *arguments: Any) -> Any:
        """Call the target's method `name` with `arguments`, in its scope."""
        with self.scope.activate():
            return getattr(self.target, name)(*arguments)
