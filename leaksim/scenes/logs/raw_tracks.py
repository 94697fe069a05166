"""The output type of every log reader."""

from dataclasses import dataclass, field

lazy import pandas as pd

from leaksim.portable.vector_map import LazyMap
from leaksim.scenes.signals import SignalLog

type TrackTable = pd.DataFrame  # a dataclass evaluates its annotations, which would import pandas

EGO_TRACK = "ego"
NUMERIC_COLUMNS = ("time", "x", "y", "heading", "length", "width")


@dataclass(frozen=True)
class RawTracks:
    """The tracks of one or more scenes as logged, before validation."""

    table: TrackTable
    """Every column of `TRACK_TABLE_COLUMNS` in SI units, `agent_type`, and `line` if the rows have a position in their
    input. `z`, and the heading and size of a pedestrian, cyclist or static object, may be NaN."""
    source_name: str
    """The name of the log in error messages."""
    rear_axle_offset_m: float
    """Distance from the ego's box centre back to its rear axle."""
    excluded_counts: dict[str, int] = field(default_factory=dict)
    """The number of boxes in each category that the reader excluded."""
    maps: dict[str, LazyMap] = field(default_factory=dict)
    """The map of each scene that has one, by scene name."""
    signal_logs: dict[str, SignalLog] = field(default_factory=dict)
    """The signals of each scene that has any, by scene name. Their times are in s since the ego's first row."""
    notes: tuple[str, ...] = ()
    """One line for each exclusion or assumption that the reader made."""
    row_label: str = "line"
    """The word before a `line` value in error messages: "line" for a file, "row" for a DataFrame."""
    note_counts: dict[str, int] = field(default_factory=dict)
    """Counts that are summed over a log's batches, and then each reported as the note "<key>: <sum>"."""
