"""The commands that list scenarios, and write, inspect and convert logs."""

import ctypes
import sys
from dataclasses import dataclass, field
from pathlib import Path

lazy import pandas as pd
lazy from rich.console import Console
lazy from rich.table import Column, Table
lazy from rich.text import Text

from leaksim import studies
from leaksim.errors import InputError
from leaksim.log_options import LOG_FORMATS_HELP, LogOptions
from leaksim.options import declare_option, declare_positional
from leaksim.studies.config import SimulatedLogsConfig
from leaksim.text_escaping import replace_control_characters
lazy from leaksim.datasets.simulated_logs import simulate_log_batches
lazy from leaksim.scenes import list_builtin_scenarios, open_scenario
lazy from leaksim.scenes.batch import Behavior
lazy from leaksim.scenes.logs import open_log
lazy from leaksim.scenes.logs.conversion import get_evaluated_scene_names, read_track_batches, write_track_batches

_SURVEY_COLUMN_FORMATS = {
    "scenes": ("scenes", "{:,}"),
    "with_lead": ("  with a lead", "{:,}"),
    "standing_ego": ("  with a stationary ego", "{:,}"),
    "with_map": ("  with a map", "{:,}"),
    "seconds": ("total duration, s", "{:,.0f}"),
    "rate_hz": ("ego sampling rate, Hz", "{:.3g}"),
    "shortest_step": ("  shortest step, s", "{:.3f}"),
    "longest_step": ("  longest step excluding gaps, s", "{:.3f}"),
    "uneven_steps": ("  steps deviating by over 30 ms", "{:.1%}"),
    "vehicles": ("other vehicles", "{:,}"),
    "at_a_time": ("  present simultaneously", "{:.1f}"),
    "parked": ("  parked", "{:,}"),
    "first_frame_overlaps": ("  overlapping the ego in their first frame", "{:,}"),
    "overlaps": ("  overlapping the logged ego at any time", "{:,}"),
    "pedestrians": ("pedestrians", "{:,}"),
    "cyclists": ("cyclists", "{:,}"),
    "static_objects": ("static objects", "{:,}"),
    "signals": ("signals", "{:,}"),
    "gaps": ("gaps interpolated", "{:,}"),
}
"""The label and format of each column of a survey's summary."""


def _release_free_heap() -> None:
    """Return glibc's free heap pages to the system. It retains them in fragments that are too small for a new table."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)


@dataclass(frozen=True)
class DataCommand:
    """Summarize the contents of a driving log, and convert it to a track table."""

    path: Path = declare_positional("PATH", f"The log: {LOG_FORMATS_HELP}.", type=Path)
    each: bool = declare_option(False, "Also print a row for each scene.")
    to: Path | None = declare_option(
        None,
        "Write a track table to this new .csv or .csv.gz file: the full log, or the scenes that --scenes, --location, "
        "--has-lead or --split train select.",
        type=Path,
    )
    options: LogOptions = field(default_factory=LogOptions)

    def run(self) -> None:
        if self.to and self.to.exists():
            raise InputError(f"{self.to} exists; pass a new file to --to")
        log, options = open_log(self.path, self.options), self.options
        survey = studies.survey(log)
        if self.to:
            is_subset = options.scenes or options.location or options.has_lead or options.split == "train"
            scene_names = get_evaluated_scene_names(log) if is_subset else None
            del log  # the conversion reads the input again, and both copies would double the peak memory
            _release_free_heap()
            row_count, _ = write_track_batches(read_track_batches(self.path, options, scene_names), self.to)
        if self.each:
            scenes_text = survey.scenes.to_string(index=False, float_format="{:.3g}".format)
            print(replace_control_characters(scenes_text), end="\n\n")
        summary = survey.summary.set_index("use").rename_axis(None)
        values_by_label = {
            label: summary[column].map(template.format) for column, (label, template) in _SURVEY_COLUMN_FORMATS.items()
        }
        print(pd.DataFrame(values_by_label).T.to_string(col_space=11))
        print("", *map(replace_control_characters, survey.notes or ["nothing was excluded or imputed"]), sep="\n")
        if self.to:
            print(replace_control_characters(f"\nwrote {row_count:,} rows to {self.to}"))


@dataclass(frozen=True, kw_only=True)
class LogsCommand(SimulatedLogsConfig):
    """Write simulated driving as a track table, to train a model where the ground truth is known."""

    out: Path = declare_option(Path("logs.csv.gz"), "A new .csv or .csv.gz file.", type=Path)

    def run(self) -> None:
        if self.out.exists():
            raise InputError(f"{self.out} exists; pass a new file to --out")
        batches = simulate_log_batches(self.scenario, self.episodes, self.split, self.seed, self.jitter)
        row_count, scene_count = write_track_batches(batches, self.out)
        print(replace_control_characters(f"wrote {row_count:,} rows of {scene_count:,} episodes to {self.out}"))


@dataclass(frozen=True)
class ScenariosCommand:
    """List the built-in scenarios, or validate one and print its file."""

    scenario: str | None = declare_positional("SCENARIO", "A built-in scenario or a TOML file.", None, nargs="?")

    def run(self) -> None:
        if self.scenario is not None:
            fields = open_scenario(self.scenario).text.split("\t")  # tabs are kept, so that the output is valid TOML
            print(*map(replace_control_characters, fields), sep="\t", end="")
            return
        count_columns = (Column(name, justify="right") for name in ("agents", "reactive", "seconds"))
        table = Table(Column("scenario", no_wrap=True), *count_columns, "description", box=None, pad_edge=False)
        for name in list_builtin_scenarios():
            scenario = open_scenario(name)
            behaviors, spec = scenario.build(["any"]).agent_params["behavior"][0, 1:], scenario.spec
            cells = name, len(behaviors), (behaviors == Behavior.IDM).sum(), f"{spec.seconds:g}", spec.description
            table.add_row(*(Text(replace_control_characters(str(cell))) for cell in cells))
        Console().print(table)
