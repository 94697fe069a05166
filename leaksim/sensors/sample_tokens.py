"""nuScenes sample tokens in an export: a user's list of them, a request's tokens, and windows that start at one."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from leaksim.errors import InputError
from leaksim.scenes import Source
from leaksim.scenes.logs.clip_info import describe_clip
from leaksim.scenes.logs.clips import ROW_TIME, TIMESTAMP_DECIMALS, compute_tick_range
from leaksim.scenes.logs.source import InMemoryClips, Log

type SampleList = str | PathLike[str] | Sequence[str]
"""A text file of sample tokens, or the tokens themselves."""
KEY_FRAME_TOLERANCE_S = 0.06
"""In a log with sample tokens, the maximum time between a request and its key frame."""
PAST_SAMPLE_COUNT, FUTURE_SAMPLE_COUNT = 3, 6
"""The key frames before and after the current one that a request lists."""
_TOKEN_PATTERN = re.compile(r"[0-9a-f]{16,}")


def _list_key_frames(source: Source, scene: str) -> list[tuple[float, str]]:
    """Return the time in s and the token of each key frame of `scene` in `source` that has a token."""
    return [(float(time_s), token) for time_s, token in zip(*source.get_key_frames(scene), strict=True) if token]


def get_sample_fields(source: Source, scene: str, time_s: float, needs_all_samples: bool) -> dict[str, Any] | None:
    """Return the sample-token fields of a request at `time_s` in `scene` of `source`; empty if it has no tokens.

    The neighboring samples are selected by index, as the models' loaders select them, because key frames are unevenly
    spaced. Return None if `time_s` is not a key frame, or if `needs_all_samples` and a neighbor is missing.
    """
    if not (key_frames := _list_key_frames(source, scene)):
        return {}
    index = int(np.argmin([abs(key_frame_time_s - time_s) for key_frame_time_s, _ in key_frames]))
    samples = key_frames[max(index - PAST_SAMPLE_COUNT, 0) : index + FUTURE_SAMPLE_COUNT + 1]
    is_incomplete = len(samples) < PAST_SAMPLE_COUNT + 1 + FUTURE_SAMPLE_COUNT
    if abs(key_frames[index][0] - time_s) > KEY_FRAME_TOLERANCE_S or (needs_all_samples and is_incomplete):
        return None
    return {
        "sample_token": key_frames[index][1],
        "samples": [{"time": round(sample_time_s - time_s, 6), "token": token} for sample_time_s, token in samples],
    }


def _find_first_data_line(line_words: list[list[str]]) -> int:
    """Return the index after the header in `line_words`, the words of each line; 0 if there is no header."""
    for line_index, words in enumerate(line_words):
        if any(map(_TOKEN_PATTERN.fullmatch, words)):
            break
        if {"token", "tokens", "sample_token", "sample_tokens"}.intersection(words):
            return line_index + 1
    return 0


def _read_tokens(samples: SampleList, known_tokens: Collection[str]) -> list[str]:
    """Return the distinct `known_tokens` in `samples`, in order.

    Separators, quotes, other columns, comments and the lines up to a header are ignored. A word that has the form
    of a token but is unknown, or another line without a token, is an error.
    """
    location, lines = "samples, item", samples
    if isinstance(lines, str | PathLike):
        location = f"{lines}, line"
        try:
            lines = Path(lines).read_text("utf-8-sig").splitlines()
        except OSError as error:
            raise InputError(f"--samples {samples}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise InputError(f"--samples {samples} is not UTF-8 text; save it as UTF-8") from None
    token_by_word = {token.lower(): token for token in known_tokens}
    line_words = [re.findall(r"[\w.-]+", line.partition("#")[0].lower()) for line in lines]
    tokens: list[str] = []
    for line_index in range(_find_first_data_line(line_words), len(line_words)):
        words = line_words[line_index]
        line_tokens = [token_by_word[word] for word in words if word in token_by_word]
        unknown_words = [word for word in words if word not in token_by_word and _TOKEN_PATTERN.fullmatch(word)]
        if unknown_words or (words and not line_tokens):
            raise InputError(
                f"{location} {line_index + 1}: {(unknown_words or words)[-1]!r} is not a sample token of the selected "
                "scenes; correct it, start the line with #, or pass --split all"
            )
        tokens += line_tokens
    if not tokens:
        raise InputError(f"--samples {samples} contains no sample token of the selected scenes")
    return list(dict.fromkeys(tokens))


def locate_samples(source: Source, samples: SampleList) -> dict[str, tuple[str, float]]:
    """Return the scene of `source` and the time in s of each token in `samples`."""
    scenes = [] if source.is_simulated else source.names("val")
    locations = {token: (scene, time_s) for scene in scenes for time_s, token in _list_key_frames(source, scene)}
    if not locations:
        raise InputError(f"--samples requires sample tokens, which {source.name} lacks; pass a nuScenes root to --data")
    return {token: locations[token] for token in _read_tokens(samples, locations)}


def trim_scene_start(log: Log, scene: str, start_s: float) -> Log:
    """Return a log of only `scene` of `log`, in which tick 0 is at `start_s`, so a decision can be at any key frame."""
    (clip,) = log.load_clips([scene])
    rows = clip.rows.copy()
    rows[:, ROW_TIME] = np.round(rows[:, ROW_TIME] - start_s, TIMESTAMP_DECIMALS)
    clip = replace(clip, rows=rows, signal_log=None)
    end_times_s = clip.last_rows[:, ROW_TIME]
    first_ticks, last_ticks = compute_tick_range(clip.first_rows[:, ROW_TIME], end_times_s, end_times_s[0])
    slots = np.flatnonzero(first_ticks <= last_ticks)
    clip = replace(
        clip,
        track_names=tuple(clip.track_names[slot] for slot in slots),
        agent_types=clip.agent_types[slots],
        row_ranges=clip.row_ranges[slots],
    )
    return replace(
        log, clips={scene: describe_clip(clip)}, clip_store=InMemoryClips({scene: clip}), evaluation_names=(scene,)
    )
