"""The counts of everything that preprocessing excluded or corrected in a log, and their notes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import SupportsInt

from leaksim.scenes.logs.clips import MAX_TRACK_GAP_S, MIN_CLIP_DURATION_S

_MAX_NOTE_EXAMPLES = 6


class Correction(Enum):
    """A kind of exclusion or correction. Its value is the label of its note."""

    SPLIT_SCENE = f"scenes split at a gap of over {MAX_TRACK_GAP_S:g} s or a position jump in the ego's track"
    SHORT_SEGMENT = f"scenes or segments excluded, because a decision needs {MIN_CLIP_DURATION_S:g} s"
    NON_VEHICLE = "pedestrians and static objects excluded by --agents vehicles"
    EGO_DUPLICATE = "tracks excluded, because they duplicate the ego"
    OTHER_LEVEL = "agents excluded while they are on another level than the ego"
    REUSED_ID = "tracks split at a jump in position, size or type, as when an id is reused"
    POSITION_OUTLIER = "position outliers dropped"
    UNUSED_ROW = "rows of other agents excluded, because they cover no replayed tick"
    INTERPOLATED_GAP = f"gaps of up to {MAX_TRACK_GAP_S:g} s interpolated"
    LONG_GAP = f"gaps of over {MAX_TRACK_GAP_S:g} s, during which the agent is absent"
    IMPUTED_HEADING = "missing headings imputed"
    FLIPPED_HEADING = "flipped headings rotated by 180 degrees"
    VARYING_SIZE = "agents whose logged size varies, replayed with its initial median"
    REVERSING_EGO = "scenes whose ego reverses, which is replayed as stationary"


@dataclass
class PreprocessingStats:
    """The statistics of any number of scenes. They are picklable, and `+` merges them in constant space."""

    reader_notes: tuple[str, ...] = ()
    """The distinct `RawTracks.notes`."""
    reader_counts: Counter[str] = field(default_factory=Counter)
    """The sum of `RawTracks.note_counts`."""
    excluded_counts: Counter[str] = field(default_factory=Counter)
    """The sum of `RawTracks.excluded_counts`."""
    counts: Counter[Correction] = field(default_factory=Counter)
    examples: dict[Correction, list[str]] = field(default_factory=dict)
    """The first scenes or tracks that each correction applied to."""

    def record(self, correction: Correction, count: SupportsInt, examples: Sequence[str] = ()) -> None:
        """Count `count` cases of `correction`. `examples` names each of them, or is empty."""
        self.counts[correction] += int(count)
        if examples:
            self.examples[correction] = [*self.examples.get(correction, ()), *examples][:_MAX_NOTE_EXAMPLES]

    def __add__(self, other: PreprocessingStats) -> PreprocessingStats:
        total = PreprocessingStats(
            reader_notes=tuple(dict.fromkeys((*self.reader_notes, *other.reader_notes))),
            reader_counts=self.reader_counts + other.reader_counts,
            excluded_counts=self.excluded_counts + other.excluded_counts,
        )
        for stats in (self, other):
            for correction, count in stats.counts.items():
                total.record(correction, count, stats.examples.get(correction, ()))
        return total

    def format_notes(self) -> tuple[str, ...]:
        """Return the readers' notes, and one line for each nonzero count."""
        by_descending_count = sorted(self.excluded_counts.items(), key=lambda item: (-item[1], item[0]))
        categories = [f"{category} {count:,}" for category, count in by_descending_count]
        entries = [
            *((label, count, "") for label, count in self.reader_counts.items()),
            ("boxes excluded by category", self.excluded_counts.total(), _format_examples(categories, len(categories))),
            *(
                (kind.value, self.counts[kind], _format_examples(self.examples.get(kind, ()), self.counts[kind]))
                for kind in Correction
            ),
        ]
        return (*self.reader_notes, *(f"{label}: {count:,}{examples}" for label, count, examples in entries if count))


def _format_examples(examples: Sequence[str], total_count: int) -> str:
    """Return the first of `examples`, which are some of `total_count`, in parentheses, or "" if there are none."""
    if not examples:
        return ""
    text = ", ".join(example if example.isprintable() else repr(example) for example in examples[:_MAX_NOTE_EXAMPLES])
    if total_count > _MAX_NOTE_EXAMPLES:
        text += f" and {total_count - _MAX_NOTE_EXAMPLES:,} more"
    return f" ({text})"
