"""The labels of the runs in a report."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from os import PathLike
from string import ascii_uppercase

from leaksim.errors import InputError
from leaksim.models.requests import split_names
from leaksim.runs.run_directory import Run, open_run

type RunArgument = Run | str | PathLike[str] | Mapping[str, Run | str | PathLike[str]]
"""A run, the path of its directory, the string `LABEL=PATH`, or a mapping from labels to runs or paths."""

RUN_LETTERS = ascii_uppercase
"""The letter of each run, by its index. It is the last default label, and the prefix of the run's file names."""
_GENERATED_NAME_PATTERN = re.compile(r"[a-z]+-\d{8}-\d{6}-[0-9a-f]{4}")
"""The names from `generate_run_path`, which are too long for a column header."""


def _open_labelled_run(label: str, source: object) -> Run:
    """Return the run or run directory `source`. A non-empty `label` replaces its own, in memory only."""
    if not isinstance(source, Run | str | PathLike):
        raise InputError(f"runs takes runs, paths or a mapping from labels to them, not a {type(source).__name__}")
    if source == "":
        raise InputError(f"the path of the run {label!r} is empty; pass LABEL=RUN_DIR")
    run = source if isinstance(source, Run) else open_run(source)
    return replace(run, info=run.info | {"label": label}) if label else run


def _list_default_labels(run: Run) -> list[str]:
    """Return the stored label of `run`, its directory's name, and that with its parent; empty where it has none."""
    labels = [str(run.info.get("label") or ""), "", ""]
    if run.directory and not _GENERATED_NAME_PATTERN.fullmatch((directory := run.directory.resolve()).name):
        labels[1:] = directory.name, f"{directory.parent.name}/{directory.name}"
    return labels


def open_labelled_runs(arguments: Iterable[RunArgument]) -> dict[str, Run]:
    """Open the runs in `arguments`, and return them in order by unique label.

    A run without an explicit label takes the first of `_list_default_labels` that no other run has, or else its letter.
    """
    entries = [
        (label, _open_labelled_run(label, source))
        for argument in arguments
        for label, source in split_names(argument if isinstance(argument, Mapping) else [argument], "runs")
    ]
    if not entries:
        raise InputError("runs is empty; pass at least one run or run directory")
    if len(entries) > len(RUN_LETTERS):
        raise InputError(f"at most {len(RUN_LETTERS)} runs can be compared, not {len(entries)}")
    labels, runs = [label for label, _ in entries], [run for _, run in entries]
    if repeated_labels := [label for label in labels if label and labels.count(label) > 1]:
        raise InputError(f"the label {repeated_labels[0]!r} is given twice; give each run its own")
    for defaults in zip(*map(_list_default_labels, runs), strict=True):
        proposed_labels = [label or default for label, default in zip(labels, defaults, strict=True)]
        labels = [
            proposed if proposed_labels.count(proposed) == 1 else label
            for label, proposed in zip(labels, proposed_labels, strict=True)
        ]
    for index, label in enumerate(labels):
        letters = RUN_LETTERS[index:] + RUN_LETTERS[:index]
        labels[index] = label or next(letter for letter in letters if letter not in labels)
    return dict(zip(labels, runs, strict=True))
