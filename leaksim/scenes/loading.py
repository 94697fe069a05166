"""Opening a `Source` from user arguments or from its stored description."""

from dataclasses import replace
from os import PathLike
from typing import Any

import msgspec

from leaksim.errors import InputError
from leaksim.log_options import LogOptions
from leaksim.scenes.scenarios.source import Scenario, open_scenario
from leaksim.scenes.sources import Source
lazy from leaksim.scenes.logs import open_log


def open_source(
    scenario: str | PathLike[str] | Source | None = None, data: Any = None, options: LogOptions | None = None
) -> Source:
    """Open a scenario or a driving log, by default the scenario `paper`. An open one is returned as it is.

    Args:
        scenario: a built-in scenario's name or a TOML file's path. It excludes `data`.
        data: a driving log, in any form that `open_log` accepts.
        options: how to read `data`. Non-default values require a `data` that is not yet open, except `scenes`, which
            also selects those of a scenario.
    """
    if scenario is not None and data is not None:
        raise InputError("give --scenario or --data, not both")
    default_options = LogOptions()
    options = options or default_options
    if data is not None and not isinstance(data, Source):
        log = open_log(data, options)
        log.names("val")  # raises if there is no scene to evaluate
        return log
    source = scenario if data is None else data
    if source is None or isinstance(source, str | PathLike):
        source = open_scenario("paper" if source is None else source)
    if options.scenes and isinstance(source, Scenario):
        source, options = source.select_scenes(options.scenes), replace(options, scenes=())
    for name, value in vars(options).items():
        if value != getattr(default_options, name):
            raise InputError(f"--{name.replace('_', '-')} applies only when opening a driving log: give --data")
    return source


def reopen_source(description: dict[str, Any], data: Any = None) -> Source:
    """Open the source for which `Source.to_json_dict` returned `description`.

    For a driving log, `data` overrides the stored path: it is the log's current location, or the open log.
    """
    if "scenario" in description:
        return Scenario(description["text"], description["scenario"])
    if isinstance(data, Source):
        return data
    data = description["data"] if data is None else data
    if data is None:
        raise InputError("the run used an in-memory log and stores no path to it: pass the log's file to --data")
    options = {"agents": "vehicles"} | description["options"]  # runs from 0.1.0 lack the key, and replayed only those
    return open_source(data=data, options=msgspec.convert(options, LogOptions))
