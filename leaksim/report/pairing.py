"""Pairing of runs that met the same scenes, and the results that they share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from leaksim.report.blocks import Paragraph
from leaksim.runs.run_directory import Run

_SETTING_NAMES = {
    "identity": "scenario or data",
    "seed": "--seed",
    "history": "--history",
    "horizon": "--horizon",
    "every": "--every",
    "metrics": "metrics version",
}
"""The protocol entries that determine what a scene's name refers to and how it is scored, with their display names."""
_RELEASE_METRICS_VERSION = 1
"""The version of a protocol without the entry `metrics`, which 0.1.0 wrote."""


@dataclass(frozen=True, eq=False)
class SceneSet:
    """The scenes of one scenario or log in one run.

    Attributes:
        label: the run's label.
        scenario: the name of the scenario or log.
        run: a view of the run, whose tables with a row per scene hold only this scenario.
        protocol: the protocol entries of this scenario, with the source's `identity` at the top level.
        scene_names: the names of the scenes.
    """

    label: str
    scenario: str
    run: Run
    protocol: dict[str, Any]
    scene_names: frozenset[str]

    def get_setting(self, key: str) -> Any:
        """Return the protocol entry `key`, or None."""
        return self.protocol.get(key, _RELEASE_METRICS_VERSION if key == "metrics" else None)


@dataclass(frozen=True)
class ScenePair:
    """Two scene sets with equal settings. Differences are `compared` minus `reference`."""

    compared: SceneSet
    reference: SceneSet

    @property
    def scene_names(self) -> frozenset[str]:
        """The names of the scenes that both have."""
        return self.compared.scene_names & self.reference.scene_names

    def select_shared_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the rows of `table` whose `scene` both have."""
        return table[table["scene"].isin(self.scene_names)]


def _list_mismatches(compared: SceneSet, reference: SceneSet) -> list[str]:
    """Return a phrase for each reason why `compared` and `reference` cannot be paired."""
    mismatches = []
    for key, name in _SETTING_NAMES.items():
        value, reference_value = compared.get_setting(key), reference.get_setting(key)
        if value == reference_value:
            continue
        if key != "identity":
            mismatches.append(f"{name} is {value} against {reference_value}")
        elif compared.scenario != reference.scenario:
            mismatches.append(f"the {name} is {compared.scenario} against {reference.scenario}")
        else:
            mismatches.append(f"the content or options of {compared.scenario} differ")
    if not mismatches and compared.scene_names.isdisjoint(reference.scene_names):
        mismatches.append("they have no scene in common")
    return mismatches


def _describe_pair(pair: ScenePair) -> Paragraph:
    compared, reference, shared_count = pair.compared, pair.reference, len(pair.scene_names)
    text = f"{compared.label} is paired with {reference.label} on {shared_count:,} scenes of {compared.scenario}"
    if compared.scene_names == reference.scene_names:
        return Paragraph(f"{text}.", "note", show_in_terminal=True)
    text += (
        f", of their {len(compared.scene_names):,} and {len(reference.scene_names):,}. "
        "The differences use only those, and each run's own values use all of its scenes."
    )
    return Paragraph(text, "inconclusive", show_in_terminal=True)


def describe_no_differences(pair: ScenePair, reason: str) -> Paragraph:
    """Return the line that gives the `reason` why `pair` has no differences between models."""
    text = f"{pair.compared.label} and {pair.reference.label} have no models to compare: {reason}."
    return Paragraph(text, "inconclusive", show_in_terminal=True)


def pair_scene_sets(scene_sets: Sequence[SceneSet]) -> tuple[list[ScenePair], list[Paragraph]]:
    """Pair each of `scene_sets` with the first one of an earlier run that met the same scenes.

    Returns:
        The pairs, and a line for each scene set after the first run's: its reference, or why it has none.
    """
    pairs, notes = [], []
    for index, compared in enumerate(scene_sets):
        mismatches_by_reference = {
            reference: _list_mismatches(compared, reference)
            for reference in scene_sets[:index]
            if reference.label != compared.label
        }
        if not mismatches_by_reference:
            continue
        reference, mismatches = min(mismatches_by_reference.items(), key=lambda entry: len(entry[1]))
        if mismatches:
            text = f"{compared.label} is not paired with {reference.label}: {'; '.join(mismatches)}."
            notes.append(Paragraph(text, "inconclusive", show_in_terminal=True))
        else:
            pairs.append(ScenePair(compared, reference))
            notes.append(_describe_pair(pairs[-1]))
    return pairs, notes


def have_same_scenes(first: SceneSet, second: SceneSet) -> bool:
    """Return whether `first` and `second` have equal settings and exactly the same scenes."""
    return first.scene_names == second.scene_names and not _list_mismatches(first, second)


def are_numbers_equal(first: pd.DataFrame, second: pd.DataFrame) -> bool:
    """Return whether the tables `first` and `second` have the same numeric columns and values, up to CSV rounding."""
    first, second = (table.select_dtypes(["number", "bool"]).sort_index(axis=1) for table in (first, second))
    if len(first) != len(second) or not first.columns.equals(second.columns):
        return False
    first_values, second_values = (table.astype(float).to_numpy() for table in (first, second))
    return np.allclose(first_values, second_values, rtol=1e-9, atol=1e-12, equal_nan=True)


def group_equal[T](entries: Iterable[T], are_equal: Callable[[T, T], bool]) -> list[list[T]]:
    """Partition `entries` by the relation `are_equal`, in order of first appearance."""
    groups: list[list[T]] = []
    for entry in entries:
        if group := next((group for group in groups if are_equal(group[0], entry)), None):
            group.append(entry)
        else:
            groups.append([entry])
    return groups


def format_shared_prefix(labels: Sequence[str], run_count: int) -> str:
    """Return the prefix of a result that the runs `labels` share. It is empty if they are all `run_count` runs."""
    return "" if 1 < len(labels) == run_count else ", ".join(labels)
