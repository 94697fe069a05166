"""Exceptions for invalid input and failing plug-ins. The command line prints each as one line."""

from __future__ import annotations

import difflib
import importlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType


class InputError(ValueError):
    """A file, option or argument is invalid. The message names the cause and its location."""


class PluginError(InputError):
    """A model or planner raised an exception or violated its contract. `__cause__` holds the exception, if any.

    Attributes:
        details: the traceback and the last output of a model that runs in its own interpreter.
    """

    details = ""


def summarize_exception(error: BaseException) -> str:
    """Return the type of `error` and the first line of its message."""
    return ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])


@contextmanager
def prefix_errors(prefix: str) -> Iterator[None]:
    """Put `prefix`, which names a location, before the message of any `InputError` from the block."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{prefix}: {error}") from None


def create_unknown_name_error(kind: str, name: str, valid_names: Iterable[str]) -> InputError:
    """Return the error for a `name` of the given `kind` that is not in `valid_names`, with the closest match."""
    choices = list(valid_names)
    close_matches = difflib.get_close_matches(name, choices, n=1)
    hint = (
        f"did you mean {close_matches[0]!r}?" if close_matches else f"choose from {', '.join(choices[:12]) or 'none'}"
    )
    return InputError(f"unknown {kind} {name!r}; {hint}")


def import_extra(module_name: str, extra_name: str) -> ModuleType:
    """Import the optional dependency `module_name`, or raise `InputError` naming the `extra_name` that installs it."""
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        raise InputError(
            f"{module_name} cannot be imported ({error}); run: pip install 'leaksim[{extra_name}]'"
        ) from error
