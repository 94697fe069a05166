"""Pickling of a job function, with any classes and functions that a notebook cell or a script defines."""

import io
import operator
from types import LazyImportType
from typing import Any

import cloudpickle


class _Pickler(cloudpickle.Pickler):
    """Resolves each unused `lazy import` among a function's globals, which cloudpickle cannot pickle."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, LazyImportType):
            return operator.getitem, ((value.resolve(),), 0)
        return super().reducer_override(value)


def pickle_job_function(run_job: object) -> bytes:
    """Return the pickle of `run_job`. Whatever `__main__` defines is pickled by value."""
    buffer = io.BytesIO()
    _Pickler(buffer).dump(run_job)
    return buffer.getvalue()
