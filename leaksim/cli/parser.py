"""The argument parser, whose flags are the fields of each command's config classes."""

import argparse
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, Field, fields, is_dataclass
from typing import Any, NoReturn, Protocol

from leaksim.errors import InputError, create_unknown_name_error
from leaksim.version import __version__

_NON_ARGPARSE_METADATA = ("flag", "is_positional", "may_be_empty")


class Command(Protocol):
    """A dataclass of options. Its docstring is the command's description."""

    def run(self) -> int | None:
        """Run the command, and return its exit status if that can differ from 0."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


class _StoreOnceAction(argparse.Action):
    """Stores a flag's value, and rejects a repeat. Every flag's default in the namespace is None."""

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, values: Any, flag: str | None = None
    ) -> None:
        if getattr(namespace, self.dest) is not None:
            raise argparse.ArgumentError(self, "may be given only once")
        setattr(namespace, self.dest, values)


class _BooleanOnceAction(_StoreOnceAction, argparse.BooleanOptionalAction):
    """Stores True for `--name` and False for `--no-name`, and rejects a repeat of either form."""

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, values: Any, flag: str | None = None
    ) -> None:
        super().__call__(parser, namespace, flag == self.option_strings[0], flag)


def _get_flag(option: Field[Any]) -> str:
    return option.metadata.get("flag", f"--{option.name.replace('_', '-')}")


def _add_argument(group: Any, option: Field[Any]) -> None:
    keywords = {name: value for name, value in option.metadata.items() if name not in _NON_ARGPARSE_METADATA}
    if isinstance(option.default, tuple):
        keywords.setdefault("nargs", "+")
    if keywords.get("nargs") == "+":
        keywords["action"] = "extend"
    else:
        keywords["action"] = _BooleanOnceAction if isinstance(option.default, bool) else _StoreOnceAction
    if option.default is not False and option.default not in (None, (), MISSING):
        default_values = option.default if isinstance(option.default, tuple) else [option.default]
        keywords["help"] += f" (default: {' '.join(map(str, default_values))})"
    if option.metadata.get("is_positional"):
        group.add_argument(option.name, default=None, **keywords)
    else:
        group.add_argument(_get_flag(option), dest=option.name, required=option.default is MISSING, **keywords)


def _add_arguments(parser: argparse.ArgumentParser, config_class: type) -> list[str]:
    """Add the options of `config_class` to `parser`, grouped by the class that declares them. Returns the flags."""
    groups_by_class: dict[type, Any] = {}
    flags = []
    for option in fields(config_class):
        if isinstance(option.default_factory, type) and is_dataclass(option.default_factory):
            flags += _add_arguments(parser, option.default_factory)
        elif option.metadata:
            declaring_class = next(
                base
                for base in reversed(config_class.__mro__)
                if option.name in getattr(base, "__dataclass_fields__", ())
            )
            if declaring_class not in groups_by_class:
                title = (
                    "Command options"
                    if hasattr(declaring_class, "run")
                    else (inspect.getdoc(declaring_class) or "").splitlines()[0]
                )
                groups_by_class[declaring_class] = parser.add_argument_group(title.rstrip("."))
            _add_argument(groups_by_class[declaring_class], option)
            flags.append(_get_flag(option))
    return flags


def _create_config(config_class: Any, parsed_values: dict[str, Any]) -> Any:
    keywords = {}
    for option in fields(config_class):
        if is_dataclass(option.default_factory):
            keywords[option.name] = _create_config(option.default_factory, parsed_values)
        elif (value := parsed_values.get(option.name)) is not None:
            keywords[option.name] = tuple(value) if isinstance(value, list) else value
    return config_class(**keywords)


def build_parser(commands: Mapping[str, type[Command]]) -> tuple[argparse.ArgumentParser, dict[str, list[str]]]:
    """Return a parser with a subcommand for each of `commands`, and each subcommand's flags by its name."""
    parser = _Parser(prog="leaksim", description="Measure, cost and repair plan leak in driving world models.")
    parser.add_argument("--version", action="version", version=f"leaksim {__version__}")
    subparsers = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND", required=True)
    flags_by_command = {}
    for name, command_class in commands.items():
        description = inspect.getdoc(command_class)
        subparser = subparsers.add_parser(name, help=description, description=description, allow_abbrev=False)
        flags_by_command[name] = _add_arguments(subparser, command_class)
    return parser, flags_by_command


def parse_command(commands: Mapping[str, type[Command]], arguments: Sequence[str]) -> Command:
    """Return the command among `commands`, by name, that `arguments` select and configure, or raise `InputError`."""
    parser, flags_by_command = build_parser(commands)
    namespace, unknown_arguments = parser.parse_known_args(arguments or ["--help"])
    if unknown_arguments:
        raise create_unknown_name_error("argument", unknown_arguments[0], flags_by_command[namespace.command])
    return _create_config(commands[namespace.command], vars(namespace))
