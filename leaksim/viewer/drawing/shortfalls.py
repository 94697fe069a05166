"""Each candidate's shortfall in the built-in safety check, and its cause."""

from typing import NamedTuple

from leaksim.planning import Task, check_plan_safety
from leaksim.planning.safety import SIGNAL_CAUSE, find_shortfall_causes
from leaksim.plans import Plans
from leaksim.portable.prediction import ModelOutput
from leaksim.sim import History
from leaksim.units import BoolArray

MAX_TRACK_CHARACTERS = 12


class Shortfall(NamedTuple):
    """A plan's larger shortfall, `distance_m`, and its `cause`: a track, "a signal", or "" if it has no shortfall."""

    distance_m: float
    cause: str = ""
    is_rear: bool = False

    def format_distance(self) -> str:
        """Return `distance_m` to one decimal place, and never as zero."""
        return f"{self.distance_m:.1f}" if self.distance_m >= 0.05 else "<0.1"

    def describe(self) -> str:
        """Return the distance, side and cause as text."""
        if not self.cause:
            return "none"
        cause = self.cause if len(self.cause) <= MAX_TRACK_CHARACTERS else f"{self.cause[:MAX_TRACK_CHARACTERS]}…"
        return f"{self.format_distance()} m {'behind' if self.is_rear else 'ahead'} ({cause})"


def explain_shortfalls(
    history: History, plans: Plans, prediction: ModelOutput, task: Task, exists: BoolArray | None = None
) -> list[Shortfall]:
    """Return the shortfall of each of `plans` in one scene. The arguments are those of `check_plan_safety`."""
    safety = check_plan_safety(history, plans, prediction, task, exists)
    causes = find_shortfall_causes(safety, history, plans, prediction, task, exists)
    shortfalls = []
    for front_m, rear_m, cause in zip(safety.front[0].tolist(), safety.rear[0].tolist(), causes[0], strict=True):
        if (distance_m := max(front_m, rear_m)) <= 0:
            shortfalls.append(Shortfall(distance_m))
        else:
            cause_name = "a signal" if cause == SIGNAL_CAUSE else str(history.tracks[0, cause])
            shortfalls.append(Shortfall(distance_m, cause_name, rear_m > front_m))
    return shortfalls
