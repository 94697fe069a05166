"""Assignment of names, arguments and interpreters to the models of one command."""

import re
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from leaksim.errors import InputError, create_unknown_name_error
from leaksim.models.plugins import is_plugin_spec
from leaksim.models.protocol import get_display_name
from leaksim.models.registry import ModelRequest
from leaksim.options import to_list, to_unique_list
from leaksim.portable.arguments import parse_arguments

type NamedValues = Sequence[tuple[str, Any]]
"""Values, each with the name of a model, or with "" if it has none."""


def to_plugin_arguments(arguments: Mapping[str, Any] | Sequence[str] | None) -> dict[str, Any]:
    """Return the keywords for a plug-in, from `arguments`: a mapping, `KEY=VALUE` strings or None."""
    return dict(arguments) if isinstance(arguments, Mapping) else parse_arguments(to_list(arguments))


def _split_name(value: Any) -> tuple[str, Any]:
    """Split `value` of the form `NAME=REST`, unless the `=` is part of a path that exists."""
    match = re.fullmatch(r"([^=/\\:]+)=(.*)", value, re.DOTALL) if isinstance(value, str) else None
    if match and not any(path and Path(path).exists() for path in (value, value.rpartition(":")[0])):
        return match[1].strip(), match[2]
    return "", value


def split_names(values: Any, flag: str) -> NamedValues:
    """Return the named `values` of the option `flag`: a mapping, or one or several values that may be `NAME=VALUE`."""
    if isinstance(values, Mapping):
        if not values or not all(isinstance(name, str) and name for name in values):
            raise InputError(f"{flag}: a mapping needs at least one entry, and a name as each key")
        return list(values.items())
    named_values = [_split_name(value) for value in to_list(values)]
    to_unique_list([name for name, _ in named_values if name], flag)
    return named_values


def group_arguments(arguments: dict[str, Any], names: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Group `arguments` by the model or planner that they name, as `NAME.KEY` or as a mapping under one of `names`."""
    arguments_by_name: dict[str, dict[str, Any]] = {}
    for key, value in arguments.items():
        name, _, own_key = key.rpartition(".")
        name, values = (key, value) if key in names and isinstance(value, Mapping) else (name, {own_key: value})
        for own_key in values.keys() & arguments_by_name.setdefault(name, {}).keys():
            raise InputError(f"the plug-in argument {name}.{own_key} is given twice")
        arguments_by_name[name] |= values
    return arguments_by_name


def check_recipients(names: Sequence[str], named_models: NamedValues, flag: str) -> None:
    """Raise `InputError` unless each of `names` from `flag`, where "" is any, is a plug-in among `named_models`."""
    for name in names:
        recipients = [model for model_name, model in named_models if name in ("", model_name)]
        if name and not recipients:
            error = create_unknown_name_error("model name", name, filter(None, dict(named_models)))
            raise InputError(f"{flag}: {error}; name a model as NAME=file.py:Name")
        if not any(map(is_plugin_spec, recipients)):
            labels = [
                str(model) if isinstance(model, str | PathLike) else get_display_name(model) for model in recipients
            ]
            raise InputError(
                f"{flag} is for a plug-in, file.py:Name, but {' or '.join(labels) or 'the default'} is not one"
            )


def create_requests(
    models: Any,
    arguments: Mapping[str, Any] | Sequence[str] | None = None,
    pythons: NamedValues = (),
    batch_size: int | None = None,
    timeout_s: float | None = None,
    flag: str = "--model",
) -> list[ModelRequest]:
    """Return a request for each model. A value with a model's name overrides one without, which is for every plug-in.

    Args:
        models: the value of `flag`, as for `split_names`.
        arguments: the plug-ins' keywords, as for `to_plugin_arguments`.
        pythons: their interpreters.
        batch_size: as in `ModelRequest`.
        timeout_s: as in `ModelRequest`.
        flag: the option's name, for errors.
    """
    named_models, python_by_name = split_names(models, flag), dict(pythons)
    arguments_by_name = group_arguments(to_plugin_arguments(arguments), [name for name, _ in named_models])
    check_recipients(list(arguments_by_name), named_models, f"{flag}-args")
    return [
        ModelRequest(
            model,
            name,
            arguments_by_name.get("", {}) | arguments_by_name.get(name, {}),
            python_by_name.get(name, python_by_name.get("")),
            batch_size,
            timeout_s,
        )
        for name, model in named_models
    ]
