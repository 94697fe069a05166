"""The command line. Each command is a config dataclass with a `run` method, and imports its code lazily."""

import gc
import io
import os
import sys
import traceback
from collections.abc import Sequence

from leaksim.cli import data_commands, model_commands, report_command, sensor_commands, study_commands
from leaksim.cli.parser import Command, parse_command
from leaksim.errors import InputError, PluginError
from leaksim.text_escaping import replace_control_characters

COMMANDS: dict[str, type[Command]] = {
    "leak": study_commands.LeakCommand,
    "sweep": study_commands.SweepCommand,
    "check": model_commands.CheckCommand,
    "view": model_commands.ViewCommand,
    "report": report_command.ReportCommand,
    "export": sensor_commands.ExportCommand,
    "score": sensor_commands.ScoreCommand,
    "policy": study_commands.PolicyCommand,
    "decide": study_commands.DecideCommand,
    "judged": study_commands.JudgedCommand,
    "reproduce": study_commands.ReproduceCommand,
    "train": model_commands.TrainCommand,
    "logs": data_commands.LogsCommand,
    "data": data_commands.DataCommand,
    "scenarios": data_commands.ScenariosCommand,
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments`, by default `sys.argv`.

    Returns:
        The exit status: 0, 1 for a failed gate, 2 for invalid input or a plug-in error, 3 for an unexpected
        exception, or 130 after Ctrl-C.
    """
    arguments = sys.argv[1:] if arguments is None else arguments
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # non-ASCII text such as β must not fail on an ASCII terminal
            stream.reconfigure(errors="backslashreplace")
    gc.set_threshold(50_000, 10, 100)  # garbage collections during library imports would add about 1 s
    program_name = " ".join(["leaksim", *(name for name in arguments[:1] if name in COMMANDS)])
    try:
        return _run_command(parse_command(COMMANDS, arguments))
    except SystemExit:  # from --help or --version
        raise
    except KeyboardInterrupt as interrupt:
        _print_error(f"\n{program_name}: interrupted{_format_notes(interrupt)}")
        return 130
    except (InputError, OSError) as error:
        hint = ""
        if os.environ.get("LEAKSIM_TRACEBACK"):
            traceback.print_exception(error)
        elif isinstance(error, PluginError) and error.details:
            _print_error(error.details)
        elif isinstance(error, PluginError) and (" raised " in str(error) or " failed to load" in str(error)):
            hint = "; set LEAKSIM_TRACEBACK=1 for the traceback"
        _print_error(f"{program_name}: {' '.join(str(error).split())}{hint}{_format_notes(error)}")
        return 2
    except MemoryError as error:
        _print_error(f"{program_name}: out of memory; lower --chunk, --batch-size or --workers{_format_notes(error)}")
        return 2
    except BaseException as error:  # uncaught, it would exit with 1, the status of a failed gate
        traceback.print_exception(error)
        return 3


def _run_command(command: Command) -> int:
    try:
        return command.run() or 0
    except SystemExit as error:  # no command raises it, and a plug-in must not set the exit status
        if isinstance(error.__context__, BrokenPipeError):  # Rich exits when the reader of stdout closes it
            raise error.__context__ from None
        raise PluginError(f"a plug-in raised SystemExit({error.code!r}) before the command finished") from error


def _print_error(text: str) -> None:
    print(replace_control_characters(text), file=sys.stderr)


def _format_notes(error: BaseException) -> str:
    return "".join(f"; {note}" for note in getattr(error, "__notes__", ()))
