"""Builders of a reader's output, for tests of the steps that follow reading."""

import numpy as np
import pandas as pd

from leaksim.log_options import LogOptions
from leaksim.scenes.logs.raw_tracks import RawTracks
from leaksim.scenes.logs.segmentation import split_into_clips

_COLUMN_DEFAULTS = {"split": "", "category": "", "location": "", "sample_token": "", "z": np.nan, "agent_type": 0}


def make_times(duration_s=12, rate_hz=10):
    return np.arange(duration_s * rate_hz + 1) / rate_hz


def make_raw_tracks(*tracks, **fields):
    """Return `RawTracks` of the `make_track` results `tracks`, with defaults for the columns that they lack."""
    table = pd.concat([pd.DataFrame(_COLUMN_DEFAULTS | dict(track.items())) for track in tracks], ignore_index=True)
    return RawTracks(table.astype({"agent_type": np.int8}), "the log", 1.3, **fields)


def split_tracks(*tracks, **options):
    """Return the clips of `tracks`, and the notes as one string."""
    clips, notes = split_into_clips([make_raw_tracks(*tracks)], LogOptions(**options))
    return clips, "\n".join(notes)


def get_agent_rows(clip, slot):
    return clip.rows[slice(*clip.row_ranges[slot])]
