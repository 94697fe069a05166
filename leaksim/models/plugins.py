"""User-defined models and planners, specified as `path/file.py:Name` or `package.module:Name`."""

import weakref
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from leaksim.errors import InputError, PluginError, summarize_exception
from leaksim.models.watchdog import report_stall
from leaksim.portable.plugin_loading import MODEL_ATTRIBUTES, LoadedPlugin, PluginSpec
lazy from leaksim.models.model_process import ModelProcess, create_log_file, find_interpreter, report_log_file


def is_plugin_spec(name: object) -> bool:
    """Return whether `name` refers to a plug-in. A bare `file.py` counts, so that `Plugin` reports the missing part."""
    if not isinstance(name, str | PathLike) or (text := str(name)).endswith(".safetensors"):
        return False
    return ":" in text or text.endswith(".py")


class Plugin:
    """A proxy for a user-defined model or planner. It is pickled without its target, which each worker loads again.

    Args:
        spec: `path/file.py:Name` or `package.module:Name`.
        method_name: the method that the target must have: `predict` for a model, `plan` for a planner.
        arguments: keywords with which a class or factory is called.
        python: the interpreter in which a model runs, or None for this process.

    Attributes:
        directory: the base of the paths in `get_file_hashes`.
    """

    def __init__(
        self,
        spec: str,
        method_name: Literal["predict", "plan"],
        arguments: dict[str, Any] | None = None,
        python: str | PathLike[str] | None = None,
    ) -> None:
        module_path, _, attribute_name = spec.rpartition(":")
        kind = "model" if method_name == "predict" else "planner"
        if not (module_path and attribute_name.isidentifier()):
            raise InputError(f"specify a {kind} as path/file.py:Name or package.module:Name, not {spec!r}")
        self.name, self._subject = f"{Path(module_path).name}:{attribute_name}", f"{kind} {spec}"
        self._spec = PluginSpec(module_path, attribute_name, method_name, arguments or {}, str(Path.cwd()))
        if module_path.endswith(".py") and not self._spec.script_path.is_file():
            raise PluginError(f"{self._subject} failed to load: there is no file {self._spec.script_path}")
        self.directory = self._spec.script_path.parent
        self._python = None if python is None else find_interpreter(python)
        self._log_path = create_log_file() if self._python else None
        if self._log_path:  # workers append to the same file
            weakref.finalize(self, report_log_file, self._log_path)
        self._file_hashes: dict[str, str] = {}
        self._loaded: LoadedPlugin | ModelProcess | None = None
        attributes = self._get_loaded().get_attributes()
        vars(self).update({name: attributes.get(name) for name in MODEL_ATTRIBUTES})
        if self._python and attributes.get("privileged"):
            raise InputError(f"{self._subject} is privileged, so it needs the simulator and cannot use --model-python")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_loaded": None}

    def _load(self) -> LoadedPlugin | ModelProcess:
        try:
            with report_stall(f"loading {self._subject}"):
                if self._python and self._log_path:
                    return ModelProcess(self._spec, self._python, self.name, self._log_path)
                return LoadedPlugin(self._spec)
        except (Exception, SystemExit) as error:
            reason = str(error) if isinstance(error, InputError) else summarize_exception(error)
            if self._python and "'leaksim" in reason:
                reason += "; docs/adapters.md lists the names that leaksim provides under --model-python"
            if not self._python and "already" in reason:
                reason += "; if its modules cannot be imported twice in one process, pass --model-python"
            plugin_error = PluginError(f"{self._subject} failed to load: {reason}")
            plugin_error.details = getattr(error, "details", "")
            raise plugin_error from error

    def _get_loaded(self) -> LoadedPlugin | ModelProcess:
        """Return the loaded plug-in. It is loaded again in a worker, and after its process has ended."""
        if self._loaded is None or (
            self._python and isinstance(self._loaded, ModelProcess) and not self._loaded.stop.alive
        ):
            loaded = self._load()
            file_hashes = loaded.get_file_hashes()
            for path, file_hash in self._file_hashes.items():
                if file_hashes.get(path, file_hash) != file_hash:
                    raise PluginError(f"{self._subject}: {path} has changed since the run started")
            self._loaded, self._file_hashes = loaded, file_hashes
        return self._loaded

    def get_file_hashes(self) -> dict[str, str]:
        """Return the hashes of its source files and of the checkpoints in its arguments, by relative path."""
        return self._get_loaded().get_file_hashes()

    def predict(self, *arguments: Any) -> Any:
        return self._get_loaded().call_method("predict", *arguments)

    def plan(self, *arguments: Any) -> Any:
        with report_stall(f"plan() of {self._subject}"):
            return self._get_loaded().call_method("plan", *arguments)
