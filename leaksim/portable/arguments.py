"""The `KEY=VALUE` arguments of a plug-in, and their conversion from text."""

from __future__ import annotations

import ast
import inspect
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from leaksim.errors import InputError

_SCIENTIFIC_NOTATION = re.compile(r"[+-]?(0|[1-9]\d*)(\.\d+)?[eE][+-]?\d{1,2}")
_TEXT_TYPE_NAMES = {"str", "Path", "PosixPath", "WindowsPath", "PathLike"}
_OPTIONAL_TYPE_NAMES = {"None", "NoneType", "Optional", "Union", "class", "os", "pathlib", "typing"}
"""The other words in the text of an annotation such as `typing.Optional[pathlib.Path]`."""
_BOOLEAN_BY_TEXT = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}


class ArgumentText(str):
    """A value as it was typed, which is converted when the parameter that receives it is known."""


def parse_arguments(pairs: Sequence[str]) -> dict[str, Any]:
    """Split the `KEY=VALUE` strings `pairs`. A key may have the form `NAME.KEY`, and each value is `ArgumentText`."""
    arguments: dict[str, Any] = {}
    for pair in pairs:
        key, separator, text = pair.partition("=")
        if not (separator and key.rpartition(".")[2].isidentifier()):
            raise InputError(f"a plug-in argument must have the form KEY=VALUE, not {pair!r}")
        if key in arguments:
            raise InputError(f"the plug-in argument {key} is given twice, as {arguments[key]} and as {text}")
        arguments[key] = ArgumentText(text)
    return arguments


def _list_declared_types(parameter: inspect.Parameter | None) -> set[str]:
    """Return the names in the annotation of `parameter`, or else the name of the type of its default."""
    if parameter is None:
        return set()
    if parameter.annotation is parameter.empty:
        return {type(parameter.default).__name__}
    return set(re.findall(r"\w+", str(parameter.annotation)))


def convert_argument(value: Any, parameter: inspect.Parameter | None = None) -> Any:
    """Convert `value` for `parameter`, if it is `ArgumentText`. A Python literal, `true` or `false` is evaluated.

    The value stays text if `parameter` is declared as text. So does a number whose spelling conversion would change,
    such as `1.10` or `2024_01_15`, unless `parameter` is declared as a number.
    """
    if not isinstance(value, ArgumentText):
        return value
    text, declared_types = str(value), _list_declared_types(parameter)
    if declared_types - _OPTIONAL_TYPE_NAMES == {"bool"} and text != "None":
        if text.lower() in _BOOLEAN_BY_TEXT:
            return _BOOLEAN_BY_TEXT[text.lower()]
        if parameter and parameter.annotation is not parameter.empty:  # a default of False may stand for "no path"
            raise InputError(f"the plug-in argument {parameter.name} must be true or false, not {text!r}")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", SyntaxWarning)
            literal = {"true": True, "false": False}[text] if text in ("true", "false") else ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return text
    if "#" in text and not re.search("['\"]", text):  # the rest would be dropped as a comment
        return text
    is_declared_as_text = (
        declared_types & _TEXT_TYPE_NAMES and not declared_types - _TEXT_TYPE_NAMES - _OPTIONAL_TYPE_NAMES
    )
    if is_declared_as_text and literal is not None and not isinstance(literal, str):
        return text
    if type(literal) not in (int, float, complex) or declared_types & {"int", "float", "complex"}:
        return literal
    is_plain_number = text in (repr(literal), format(literal, "f").rstrip("0")) or _SCIENTIFIC_NOTATION.fullmatch(text)
    return literal if is_plain_number else text


def convert_arguments(arguments: Mapping[str, Any], function: Callable[..., Any] | None = None) -> dict[str, Any]:
    """Apply `convert_argument` to each of `arguments`, with the parameters of `function`, if it has a signature."""
    try:
        parameters = dict(inspect.signature(function).parameters) if function and arguments else {}
    except (TypeError, ValueError, NameError):  # the last is from an annotation that is imported only for type checking
        parameters = {}
    return {key: convert_argument(value, parameters.get(key)) for key, value in arguments.items()}
