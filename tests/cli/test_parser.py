"""Repeated flags and empty lists, for every flag of every command."""

from dataclasses import MISSING, fields, is_dataclass

import numpy as np
import pytest

from leaksim import studies
from leaksim.cli import COMMANDS
from leaksim.cli.parser import parse_command
from leaksim.errors import InputError
from leaksim.models.requests import to_plugin_arguments

REQUIRED_ARGUMENTS = {
    "export": ["--out", "exchange"],
    "report": ["run"],
    "score": ["exchange"],
    "data": ["tracks.csv"],
}


def list_options(config_class):
    for option in fields(config_class):
        if is_dataclass(option.default_factory):
            yield from list_options(option.default_factory)
        elif option.metadata and not option.metadata.get("is_positional"):
            yield option


def get_flag(option):
    return option.metadata.get("flag", f"--{option.name.replace('_', '-')}")


def is_list_option(option):
    return option.metadata.get("nargs", "+" if isinstance(option.default, tuple) else None) == "+"


def get_example_values(option):
    """Return two different valid values of `option`, as text."""
    pairs = {"columns": ("x=a", "y=b"), "categories": ("a=vehicle", "b=cyclist")}
    return pairs.get(option.name) or option.metadata.get("choices", ("1", "2"))[:2]


def parse_option(command, option, arguments):
    """Return the value of `option` after parsing `arguments` for `command`."""
    required = [] if option.default is MISSING else REQUIRED_ARGUMENTS.get(command, [])
    config = parse_command(COMMANDS, [command, *required, *arguments])
    return getattr(config if hasattr(config, option.name) else config.options, option.name)


def select_options(predicate):
    return [
        pytest.param(command, option, id=f"{command}{get_flag(option)}")
        for command, config_class in COMMANDS.items()
        for option in list_options(config_class)
        if predicate(command, option)
    ]


@pytest.mark.parametrize(("command", "option"), select_options(lambda _, option: is_list_option(option)))
def test_list_flag_accumulates_and_rejects_an_empty_list(command, option):
    flag, (first, second) = get_flag(option), get_example_values(option)
    expected = tuple(map(option.metadata.get("type", str), (first, second)))
    assert parse_option(command, option, [flag, first, flag, second]) == expected
    for arguments in ([flag], [flag, first, flag]):
        with pytest.raises(InputError, match=f"{flag}: expected at least one argument"):
            parse_option(command, option, arguments)


@pytest.mark.parametrize(("command", "option"), select_options(lambda _, option: not is_list_option(option)))
def test_other_flag_rejects_a_repeat(command, option):
    flag = get_flag(option)
    if isinstance(option.default, bool):
        first, second = [flag], [f"--no-{flag[2:]}"]
    else:
        first, second = ([flag, *[value] * option.metadata.get("nargs", 1)] for value in get_example_values(option))
    assert parse_option(command, option, first) != parse_option(command, option, second)
    for arguments in (first + second, second + first, first + first):
        with pytest.raises(InputError, match=f"{flag}.*only once"):
            parse_option(command, option, arguments)


@pytest.mark.parametrize(("command", "option"), select_options(lambda _, option: option.name.endswith("_args")))
def test_repeated_plugin_key_is_rejected(command, option):
    flag = get_flag(option)
    assert to_plugin_arguments(parse_option(command, option, [flag, "a=1", flag, "b=2"])) == {"a": "1", "b": "2"}
    with pytest.raises(InputError, match="argument a is given twice"):
        to_plugin_arguments(parse_option(command, option, [flag, "a=1", flag, "a=2"]))


def has_default_elements(command, option):
    """Return whether `option` is a list keyword of the study `command` for which "none" is not a valid choice."""
    optional_names = ("repair", "lookahead", "scenes", "columns", "categories")
    is_optional = option.name in optional_names or option.name.endswith("_args")
    return command not in ("view", "check") and is_list_option(option) and not is_optional


@pytest.mark.parametrize(("command", "option"), select_options(has_default_elements))
def test_study_function_rejects_an_empty_list(command, option):
    for empty_list in ([], (), np.array([])):
        with pytest.raises(InputError, match=f"{option.name} is an empty list"):
            getattr(studies, command)(**{option.name: empty_list})


def test_study_function_rejects_an_empty_positional_list():
    with pytest.raises(InputError, match="k is an empty list"):
        studies.sweep([])
