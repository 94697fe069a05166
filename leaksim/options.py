"""Declaration of config fields that are both Python keywords and command-line flags."""

from collections.abc import Collection, Sequence
from dataclasses import MISSING, field, fields
from numbers import Integral
from os import PathLike
from typing import Any

import numpy as np

from leaksim.errors import InputError


def declare_option(default: Any, help_text: str, **argparse_keywords: Any) -> Any:
    """Return a dataclass field for which `leaksim.cli` adds a flag. Other fields are for Python only.

    Args:
        default: the default value, or `dataclasses.MISSING` for a required flag. A tuple makes the flag take a
            list, and a bool adds a `--no-` form.
        help_text: the flag's description.
        argparse_keywords: keywords for `ArgumentParser.add_argument`; optionally also `flag`, its name, and
            `may_be_empty`, for a list that Python callers may leave empty because it has no default elements.
    """
    return field(default=default, metadata={"help": help_text, **argparse_keywords})


def declare_positional(name: str, help_text: str, default: Any = MISSING, **argparse_keywords: Any) -> Any:
    """Return a field for the positional argument `name`, with `help_text` and `default` as for an option."""
    return declare_option(default, help_text, is_positional=True, metavar=name, **argparse_keywords)


def get_field_values(config: object, config_class: Any) -> dict[str, Any]:
    """Return the values that `config` has for the fields of its base class `config_class`, except unset lists."""
    values = {option.name: getattr(config, option.name) for option in fields(config_class)}
    return {name: value for name, value in values.items() if not _is_empty_list(value)}


def _is_empty_list(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.size == 0
    return value is not None and not to_list(value)


def reject_empty_lists(config: Any, explicit_names: Collection[str]) -> None:
    """Raise `InputError` if a field of `config` among `explicit_names` is an empty list instead of being omitted.

    Plug-in arguments and options with `may_be_empty` are exempt.
    """
    for option in fields(config):
        may_be_empty = option.metadata.get("may_be_empty") or option.name.endswith("_args")
        if option.name in explicit_names and not may_be_empty and _is_empty_list(getattr(config, option.name)):
            raise InputError(f"{option.name} is an empty list; pass at least one value, or omit it for the default")


def to_list(values: Any) -> list[Any]:
    """Convert `values`, which is None, a scalar or a sequence, to a list."""
    if values is None:
        return []
    is_sequence = isinstance(values, Sequence | np.ndarray) and not isinstance(values, str | PathLike)
    return list(values) if is_sequence else [values]


def to_unique_list(values: Any, flag: str) -> list[Any]:
    """Return `to_list(values)`. Raises `InputError`, naming `flag`, if a value is repeated."""
    elements = to_list(values)
    for element in elements:
        if elements.count(element) > 1:
            raise InputError(f"{flag} lists {element} twice")
    return elements


def to_seed_list(values: int | Sequence[int], flag: str) -> list[int]:
    """Return `values` as a non-empty list of unique 32-bit seeds, or raise `InputError` naming `flag`."""
    seeds = to_unique_list(values, flag)
    if not seeds or not all(0 <= seed < 2**32 for seed in seeds):
        raise InputError(f"{flag} requires at least one seed, each between 0 and 2**32, not {seeds}")
    return [int(seed) for seed in seeds]


def validate_integer(value: object, name: str, minimum: int, maximum: int) -> int:
    """Return `value` as an int, if it is an integer from `minimum` to `maximum`. `name` labels the error."""
    if not (isinstance(value, Integral) and minimum <= int(value) <= maximum):
        raise InputError(f"{name} must be an integer from {minimum} to {maximum:,}, not {value!r}")
    return int(value)
