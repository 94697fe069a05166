"""The signature and the docstring of a study's function, from its config class."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import fields
from typing import Any

from leaksim.options import reject_empty_lists

_PYTHON_ONLY_HELP = {
    "options": "How `data` is read, and which of its scenes are evaluated.",
    "executor": "Any `concurrent.futures.Executor` to run the jobs on.",
    "progress": "Whether to show progress bars.",
}


def _format_field_docs(config_class: Any) -> str:
    field_lines = [
        f"    {option.name}: {option.metadata.get('help') or _PYTHON_ONLY_HELP[option.name]}"
        for option in fields(config_class)
    ]
    return "\n".join(field_lines)


def expand_config_parameters[**Fields, Config, Result](
    config_class: Callable[Fields, Config],
) -> Callable[[Callable[[Config], Result]], Callable[Fields, Result]]:
    """Return a decorator that makes a function of one `config_class` instance take that class's fields instead."""

    def decorate(function: Callable[[Config], Result]) -> Callable[Fields, Result]:
        @functools.wraps(function)
        def call_with_config(*arguments: Fields.args, **keywords: Fields.kwargs) -> Result:
            config = config_class(*arguments, **keywords)
            reject_empty_lists(config, signature.bind(*arguments, **keywords).arguments)
            return function(config)

        signature = inspect.signature(config_class).replace(return_annotation=inspect.Signature.empty)
        vars(call_with_config)["__signature__"] = signature
        call_with_config.__doc__ = f"{inspect.getdoc(function)}\n\nArgs:\n{_format_field_docs(config_class)}"
        return call_with_config

    return decorate
