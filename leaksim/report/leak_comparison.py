"""The section of a comparison that holds its leak tests."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

from leaksim.experiments.sweep_arms import add_model_prefix
from leaksim.leakage.differences import compare_models
from leaksim.leakage.tables import select_arm_rows
from leaksim.models.spec import format_label
from leaksim.report.blocks import Block, Heading, Paragraph, Table
from leaksim.report.differences import DIFFERENCE_FORMATS, build_run_difference_tables
from leaksim.report.formatting import format_beta, format_decimal
from leaksim.report.leak_figures import build_beta_plots
from leaksim.report.pairing import (
    ScenePair,
    SceneSet,
    are_numbers_equal,
    describe_no_differences,
    format_shared_prefix,
    group_equal,
    have_same_scenes,
    pair_scene_sets,
)
from leaksim.runs.multi_scenario import remove_scenario_prefix, split_by_scenario
from leaksim.runs.run_directory import Run

_SCENE_TABLES = ("scene_betas", "scene_sums")


class _ModelResult(NamedTuple):
    """The `model` and `repair` in `key`, in the run `label`, which has `scene_sets`."""

    label: str
    run: Run
    key: dict[str, Any]
    scene_sets: list[SceneSet]

    def select_rows(self, table_name: str) -> pd.DataFrame:
        return select_arm_rows(self.run.get_table(table_name), self.key)


def _list_scene_sets(label: str, run: Run) -> Iterator[SceneSet]:
    """Yield a scene set for each scenario of `run`, named `label`. A run of `score` has none."""
    if not all(name in run.tables for name in _SCENE_TABLES):
        return
    for scenario, view in split_by_scenario(run).items():
        protocol, tables = view.info["protocol"], {}
        for name in _SCENE_TABLES:
            scenes = [remove_scenario_prefix(str(scene), scenario) for scene in view.tables[name]["scene"]]
            tables[name] = view.tables[name].assign(scene=scenes)
        source, scene_names = protocol["source"], frozenset(tables["scene_sums"]["scene"])
        yield SceneSet(label, scenario or source["name"], replace(view, tables=tables), protocol | source, scene_names)


def _list_model_keys(run: Run) -> list[dict[str, Any]]:
    return [
        {"model": model, "repair": repair} for model, repair in run.get_table("summary")[["model", "repair"]].values
    ]


def _are_same_model(first: _ModelResult, second: _ModelResult) -> bool:
    """Return whether `first` and `second` have one name and repair, and equal results on the same scenes."""
    return (
        first.key == second.key
        and 0 < len(first.scene_sets) == len(second.scene_sets)
        and all(map(have_same_scenes, first.scene_sets, second.scene_sets, strict=True))
        and first.select_rows("summary")["verdict"].item() == second.select_rows("summary")["verdict"].item()
        and all(are_numbers_equal(first.select_rows(name), second.select_rows(name)) for name in ("summary", "leak"))
    )


def _merge_tables(groups: Sequence[list[_ModelResult]], table_name: str, run_count: int) -> pd.DataFrame:
    """Concatenate the table `table_name` of each of `groups`, with its labels among `run_count` runs as a prefix."""
    tables = []
    for group in groups:
        prefix = format_shared_prefix([result.label for result in group], run_count)
        tables.append(group[0].select_rows(table_name).assign(model=add_model_prefix(group[0].key["model"], prefix)))
    return pd.concat(tables, ignore_index=True)


def _build_verdict_table(summary: pd.DataFrame) -> Table:
    table_rows = [
        [
            format_label(row["model"], row["repair"]),
            row["verdict"],
            row["reaction"],
            format_beta(row),
            str(row["scenes"]),
        ]
        for row in summary.to_dict("records")
    ]
    cells = pd.DataFrame(table_rows, columns=["model", "verdict", "reaction", "lead β", "scenes"])
    return Table("verdicts", "Verdict per model", cells, label_column_count=3, show_in_terminal=True)


def _build_error_tables(summary: pd.DataFrame) -> list[Table]:
    """Build the table of the forecasting errors that the merged `summary` has. The list is empty if it has none."""
    cells = {"model": list(map(format_label, summary["model"], summary["repair"], strict=True))}
    for metric in ("error", "min_ade", "min_fde", "miss_rate"):
        if metric in summary and summary[metric].notna().any():
            label, decimals, scale = DIFFERENCE_FORMATS[metric]
            cells[label] = [format_decimal(scale * value, decimals) for value in summary[metric]]
    return [Table("errors", "Forecasting error", pd.DataFrame(cells), show_in_terminal=True)] if len(cells) > 1 else []


def _pool_shared_rows(pairs: Sequence[ScenePair], side: str, key: Mapping[str, Any], table_name: str) -> pd.DataFrame:
    """Return the rows of the model `key` in `table_name` on the shared scenes of `pairs`, with `side` as their model.

    `side` is `compared` or `reference`. Each scene's name gains the prefix of its scenario.
    """
    tables = []
    for pair in pairs:
        rows = pair.select_shared_rows(select_arm_rows(getattr(pair, side).run.tables[table_name], key))
        tables.append(rows.assign(model=side, scene=f"{pair.reference.scenario}/" + rows["scene"]))
    return pd.concat(tables, ignore_index=True)


def _compare_runs(pairs: Sequence[ScenePair], run_by_label: Mapping[str, Run]) -> Iterator[pd.DataFrame]:
    """Yield the differences of each model of two runs in `run_by_label`, pooled over the scenarios in `pairs`.

    A model's reference has the same repair: the model of the same name, or else the first. A model that has the same
    name and equal results in both runs, such as a baseline, is omitted.
    """
    label, reference_label = pairs[0].compared.label, pairs[0].reference.label
    reference_keys = _list_model_keys(run_by_label[reference_label])
    for key in _list_model_keys(run_by_label[label]):
        candidates = [other_key for other_key in reference_keys if other_key["repair"] == key["repair"]]
        if not candidates:
            continue
        reference_key = key if key in candidates else candidates[0]
        table_pairs = [
            (
                _pool_shared_rows(pairs, "reference", reference_key, name),
                _pool_shared_rows(pairs, "compared", key, name),
            )
            for name in _SCENE_TABLES
        ]
        if key == reference_key and all(are_numbers_equal(*tables) for tables in table_pairs):
            continue
        yield compare_models(*(pd.concat(tables, ignore_index=True) for tables in table_pairs)).assign(
            scenario=", ".join(pair.compared.scenario for pair in pairs),
            run=label,
            arm=format_label(key["model"], key["repair"]),
            reference_run=reference_label,
            reference=format_label(reference_key["model"], reference_key["repair"]),
            scenes=sum(len(pair.scene_names) for pair in pairs),
        )


def build_leak_test_comparison(run_by_label: Mapping[str, Run]) -> list[Block]:
    """Build the verdicts, the β plot, the errors and the paired differences of the leak tests in `run_by_label`."""
    sets_by_label = {label: list(_list_scene_sets(label, run)) for label, run in run_by_label.items()}
    results = [
        _ModelResult(label, run, key, sets_by_label[label])
        for label, run in run_by_label.items()
        for key in _list_model_keys(run)
    ]
    groups = group_equal(results, _are_same_model)
    summary, beta_table = (_merge_tables(groups, name, len(run_by_label)) for name in ("summary", "leak"))
    pairs, notes = pair_scene_sets([scene_set for scene_sets in sets_by_label.values() for scene_set in scene_sets])
    for label, scene_sets in sets_by_label.items():
        if not scene_sets and len(run_by_label) > 1:
            text = f"{label} is not paired: a run of score stores no table of results by scene."
            notes.append(Paragraph(text, "inconclusive", show_in_terminal=True))
    pairs_by_labels: dict[tuple[str, str], list[ScenePair]] = {}
    for pair in pairs:
        pairs_by_labels.setdefault((pair.compared.label, pair.reference.label), []).append(pair)
    differences = []
    for run_pairs in pairs_by_labels.values():
        differences += (run_differences := list(_compare_runs(run_pairs, run_by_label)))
        if not run_differences:
            notes.append(describe_no_differences(run_pairs[0], "their results are equal, or their repairs differ"))
    return [
        Heading("Leak tests"),
        _build_verdict_table(summary),
        *build_beta_plots(beta_table.assign(true_beta=math.nan)),  # each source has its own ground-truth β
        *_build_error_tables(summary),
        *notes,
        *build_run_difference_tables("leak_differences", differences),
    ]
