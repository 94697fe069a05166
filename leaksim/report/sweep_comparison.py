"""The section of a comparison that holds its sweeps."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

import pandas as pd

from leaksim.experiments.sweep_arms import LOGGED_DRIVER, add_model_prefix, list_stored_arms
from leaksim.report.blocks import Block, Heading
from leaksim.report.differences import build_run_difference_tables
from leaksim.report.formatting import CI_SUFFIXES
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
from leaksim.report.sweep_figures import build_comfort_plots, build_dose_plot
from leaksim.report.sweep_findings import describe_exposure
from leaksim.report.sweep_metrics import RATIO_COLUMNS
from leaksim.report.sweep_page import build_arm_table, get_annotated_summary
from leaksim.runs.arms import Arm
from leaksim.runs.multi_scenario import split_by_scenario
from leaksim.runs.run_directory import Run
from leaksim.stats.sweep_summary import compare_arms

_RATIO_CI_COLUMNS = [column + suffix for column in RATIO_COLUMNS for suffix in CI_SUFFIXES]


class _ArmResult(NamedTuple):
    """One arm of `scene_set`, with `_identify_planner` as its planner's name, its annotated summary and episodes."""

    scene_set: SceneSet
    arm: Arm
    summary: pd.DataFrame
    episodes: pd.DataFrame


def _list_scene_sets(run_by_label: Mapping[str, Run]) -> Iterator[SceneSet]:
    for label, run in run_by_label.items():
        for scenario, view in split_by_scenario(run).items():
            protocol, scene_names = view.info["protocol"], frozenset(view.get_table("episodes")["scene"])
            source = protocol["source"]
            yield SceneSet(label, scenario or source["name"], view, protocol | source, scene_names)


def _identify_planner(arm: Arm, scene_set: SceneSet) -> str:
    """Return the name and arguments of the planner of `arm` in `scene_set`, which identify it across runs."""
    if arm.name == LOGGED_DRIVER:
        return ""
    entry = scene_set.protocol["planners"][arm.planner_name] if arm.planner_name else scene_set.protocol["planner"]
    return json.dumps([entry.get("name"), entry.get("arguments")], sort_keys=True)


def _list_arm_results(scene_set: SceneSet) -> list[_ArmResult]:
    summary, episodes = get_annotated_summary(scene_set.run), scene_set.run.episodes
    arm_by_name = {arm.name: arm for arm in list_stored_arms(scene_set.protocol)}
    return [
        _ArmResult(
            scene_set,
            replace(arm, planner_name=_identify_planner(arm, scene_set)),
            summary[summary["arm"] == name],
            episodes[episodes["arm"] == name],
        )
        for name, arm in arm_by_name.items()
    ]


def _are_same_baseline(first: _ArmResult, second: _ArmResult) -> bool:
    """Return whether `first` and `second` are one baseline in two runs, with equal episodes."""
    return (
        first.arm.spec.k is None
        and (first.arm.spec.label, first.arm.planner_name) == (second.arm.spec.label, second.arm.planner_name)
        and first.scene_set.label != second.scene_set.label
        and have_same_scenes(first.scene_set, second.scene_set)
        and are_numbers_equal(first.episodes, second.episodes)
    )


def _merge_summaries(results: Sequence[_ArmResult], has_several_scenarios: bool) -> pd.DataFrame:
    """Return one annotated summary of `results`, with the columns `run` and `is_shared`.

    Equal baselines appear once, after the doses.
    Arms and series have their run's label as a prefix, and their scenario if the comparison `has_several_scenarios`.
    """
    scenarios = [result.scene_set.scenario for result in results]
    groups = group_equal(results, _are_same_baseline)
    groups.sort(key=lambda group: (scenarios.index(group[0].scene_set.scenario), group[0].arm.spec.k is None))
    summaries = []
    for group in groups:
        scene_set, arm, summary, _ = group[0]
        if not all(are_numbers_equal(summary[_RATIO_CI_COLUMNS], other.summary[_RATIO_CI_COLUMNS]) for other in group):
            summary = summary.assign(**dict.fromkeys(_RATIO_CI_COLUMNS, float("nan")))  # each run has its own k=0
        run_count = len(
            {result.scene_set.label for result in results if result.scene_set.scenario == scene_set.scenario}
        )
        scenario = scene_set.scenario if has_several_scenarios else ""
        run_prefix = format_shared_prefix([result.scene_set.label for result in group], run_count)
        prefix = add_model_prefix(add_model_prefix("", run_prefix), scenario)
        summaries.append(
            summary.assign(
                arm=prefix + summary["arm"],
                series=prefix + summary["series"],
                scenario=scenario,
                planner=arm.planner_name,
                run=scene_set.label,
                is_shared=len(group) > 1,
            )
        )
    return pd.concat(summaries, ignore_index=True)


def _find_reference(arm: Arm, candidates: Sequence[_ArmResult]) -> _ArmResult | None:
    """Return the first of `candidates` with the dose of `arm`, preferring its model, then planner, then headway."""
    getters = [attrgetter(name) for name in ("dose_model", "planner_name", "headway")]
    return min(
        (candidate for candidate in candidates if candidate.arm.spec.label == arm.spec.label),
        key=lambda candidate: [get_value(candidate.arm) != get_value(arm) for get_value in getters],
        default=None,
    )


def _compare_pair(pair: ScenePair, results_by_set: Mapping[SceneSet, list[_ArmResult]]) -> Iterator[pd.DataFrame]:
    """Yield the differences of each arm of `pair` that has a reference in `results_by_set`, except equal baselines."""
    for result in results_by_set[pair.compared]:
        if not (reference := _find_reference(result.arm, results_by_set[pair.reference])):
            continue
        episodes, reference_episodes = (pair.select_shared_rows(side.episodes) for side in (result, reference))
        if result.arm.spec.k is None and are_numbers_equal(episodes, reference_episodes):
            continue
        both_episodes = pd.concat([episodes.assign(arm="compared"), reference_episodes.assign(arm="reference")])
        yield compare_arms(both_episodes, [("compared", "reference")]).assign(
            scenario=pair.compared.scenario,
            run=pair.compared.label,
            arm=result.arm.name,
            reference_run=pair.reference.label,
            reference=reference.arm.name,
            scenes=len(pair.scene_names),
        )


def build_sweep_comparison(run_by_label: Mapping[str, Run]) -> list[Block]:
    """Build the plots, the arm table and the paired differences of the sweeps in `run_by_label`."""
    results_by_set = {scene_set: _list_arm_results(scene_set) for scene_set in _list_scene_sets(run_by_label)}
    has_several_scenarios = len({scene_set.scenario for scene_set in results_by_set}) > 1
    summary = _merge_summaries([row for rows in results_by_set.values() for row in rows], has_several_scenarios)
    pairs, notes = pair_scene_sets(list(results_by_set))
    differences: list[pd.DataFrame] = []
    for pair in pairs:
        differences += _compare_pair(pair, results_by_set)
        doses = (result.arm for result in results_by_set[pair.compared] if result.arm.spec.k is not None)
        if not any(_find_reference(dose, results_by_set[pair.reference]) for dose in doses):
            notes.append(describe_no_differences(pair, "no dose is in both runs"))
    arm_table = build_arm_table(summary)
    if summary["is_shared"].any():
        caption = "A baseline with equal episodes in several runs is listed once, without ratios that differ by run."
        arm_table = replace(arm_table, caption=f"{arm_table.caption} {caption}")
    return [
        Heading("Sweeps"),
        *describe_exposure(summary),
        build_dose_plot(summary),
        *build_comfort_plots(summary),
        arm_table,
        *notes,
        *build_run_difference_tables("sweep_differences", differences, has_several_scenarios),
    ]
