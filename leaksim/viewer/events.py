"""The moments of a stored run at which the viewer opens, and the commands that open it there."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from leaksim.errors import InputError

_LEAD_IN_S, _LEAD_OUT_S = 1.0, 1.5


@dataclass(frozen=True)
class ViewerEvent:
    """A sweep's event, or a leak test's reading.

    Attributes:
        description: the text above the road.
        time_s: the time at which it occurs.
        decision_time_s: the time of the decision behind it.
        track: the other agent, or "".
        lookahead_s: the time of the future boxes that shows it, or None for any.
    """

    description: str
    time_s: float
    decision_time_s: float
    track: str
    lookahead_s: float | None = None

    @property
    def time_range_s(self) -> tuple[float, float]:
        """The interval in which it is marked, which is also that of its default recording."""
        return self.decision_time_s - _LEAD_IN_S, self.time_s + _LEAD_OUT_S


def to_event_index(event_number: int, event_count: int, owner: str) -> int:
    """Convert `event_number`, the value of `--event`, to an index into the `event_count` events of `owner`."""
    if not 1 <= event_number <= event_count:
        raise InputError(f"--event {event_number} is out of range: {owner} has {event_count}, numbered from 1")
    return event_number - 1


def format_view_command(run_directory: Path, **options: object) -> str:
    """Return the shell command that views `run_directory` with `options`, omitting those that are None or empty."""
    directory = run_directory.absolute()
    directory = directory.relative_to(Path.cwd()) if directory.is_relative_to(Path.cwd()) else directory
    words = ["leaksim", "view", f"./{directory}" if str(directory).startswith("-") else str(directory)]
    for name, value in options.items():
        if value not in (None, ""):
            flag = f"--{name.replace('_', '-')}"
            words += [f"{flag}={value}"] if str(value).startswith("-") else [flag, str(value)]
    return shlex.join(words)
