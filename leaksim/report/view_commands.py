"""The parts of a page that lead from a result to its scene: the worst events and readings, with their commands."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from leaksim.models.spec import format_label
from leaksim.report.blocks import Block, Paragraph, ShellCommand, Table
from leaksim.runs.run_directory import Run
from leaksim.viewer.events import format_view_command
lazy from leaksim.experiments.worst_episodes import describe_event, find_worst_event, select_episode_events
lazy from leaksim.leakage.tables import select_arm_rows
lazy from leaksim.leakage.worst_readings import describe_reading, find_deciding_reading

_TERMINAL_EVENT_COUNT = 3


def _describe_moment(run: Run, text: str, show_in_terminal: bool, **options: object) -> Iterator[Block]:
    """Yield `text` and, if `run` is stored, the command that views it with `options`."""
    yield Paragraph(text, show_in_terminal=show_in_terminal)
    if run.directory:
        yield ShellCommand(format_view_command(run.directory, **options), show_in_terminal=show_in_terminal)


def describe_worst_events(run: Run, episodes: pd.DataFrame) -> Iterator[Block]:
    """Yield the worst event and the command of each of `episodes`, which are rows of `rank_episodes(run)`."""
    for index, episode in enumerate(episodes.to_dict("records")):
        if (events := select_episode_events(run, episode)).empty:
            continue
        event_index = find_worst_event(events)
        options = {name: episode[name] for name in ("scenario", "arm", "model_seed", "scene")}
        label = ", ".join(filter(None, (episode["scenario"], episode["arm"], episode["scene"])))
        text = f"{index + 1}. {label}: {describe_event(events.iloc[event_index].to_dict())}"
        yield from _describe_moment(run, text, index < _TERMINAL_EVENT_COUNT, **options, event=event_index + 1)


def describe_deciding_reading(run: Run, summary_row: Mapping[Any, Any]) -> Iterator[Block]:
    """Yield the reading behind a `leaks` verdict in `summary_row` of the leak `run`, and its command."""
    if summary_row["verdict"] != "leaks" or "worst_readings" not in run.tables:
        return
    if len(readings := select_arm_rows(run.worst_readings, summary_row)):
        index = find_deciding_reading(readings, summary_row["deciding_check"])
        reading, arm = readings.iloc[index].to_dict(), format_label(summary_row["model"], summary_row["repair"])
        text = f"Scene {reading['scene']}: {describe_reading(reading)}"
        yield from _describe_moment(run, text, True, arm=arm, event=index + 1)


def build_worst_reading_table(readings: pd.DataFrame) -> Table:
    """Build the table of `readings`, a run's `worst_readings`, numbered within each arm as `--event` is."""
    arms = pd.Series(map(format_label, readings["model"], readings["repair"], strict=True), readings.index)
    cells = pd.DataFrame(
        {
            "model": arms,
            "event": (arms.groupby(arms).cumcount() + 1).astype(str),
            "scene": readings["scene"],
            "track": readings["track"],
            "agent": readings["relation"],
            "plan": readings["protocol"] + ", " + readings["plans"],
            "time, s": readings["time"].map("{:.1f}".format),
            "horizon, s": readings["ahead"].map("{:.1f}".format),
            "ego shift, m": readings["ego_shift"].map("{:.1f}".format),
            "effect error, m": readings["effect_error"].map("{:.1f}".format),
        }
    ).sort_values("model", kind="stable")
    caption = "The largest false displacements. To show one, run leaksim view RUN_DIR --arm MODEL --event EVENT."
    return Table("worst_readings", caption, cells, label_column_count=6)
