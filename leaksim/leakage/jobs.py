"""One job of the leak test: every measurement of one arm on one chunk of scenes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from leaksim.leakage.beta import compute_scene_betas
from leaksim.leakage.checks import get_objective_column
from leaksim.leakage.counterexamples import tabulate_counterexamples
from leaksim.leakage.effect_counts import count_effect_errors
from leaksim.leakage.measurement import LeakAccumulator, measure_leak
from leaksim.leakage.search import WorstPlanSearch
from leaksim.leakage.tables import EXCLUSION_COLUMNS
from leaksim.leakage.worst_readings import WorstReadingCollector
from leaksim.models import ConstantVelocity, WorldModel
from leaksim.rollout import RolloutConfig, run_closed_loop
from leaksim.rollout.metrics import compute_episode_metrics
from leaksim.runs.arms import Arm, format_chunk_key
from leaksim.runs.chunk_files import JobResult
from leaksim.runs.run_directory import Tables
from leaksim.runs.selection import ChunkLoader, LoadedChunk, SceneChunk
from leaksim.sim.agent_roles import ROLE_NAMES
from leaksim.units import FloatArray

type LeakJob = tuple[int, tuple[int, SceneChunk]]
"""The index of an arm, and a chunk of scenes with its index."""


@dataclass(frozen=True)
class LeakJobRunner:
    """Runs a `LeakJob`.

    Attributes:
        scenario: the name of the scenario or log, which each table of scenes has as a column.
        arms: the arms.
        loader: the scene loader.
        interval_s: the time between the queried frames.
        plotted_count: the number of the lead's readings to keep.
        generation_count: the number of generations of the search for the worst plan.
        has_closed_loop: whether the closed-loop check runs.
        is_beta_only: whether every measurement for the checks other than β is skipped.
    """

    scenario: str
    arms: list[Arm]
    loader: ChunkLoader
    interval_s: float
    plotted_count: int
    generation_count: int
    has_closed_loop: bool
    is_beta_only: bool

    def __call__(self, job: LeakJob) -> JobResult:
        arm_index, (chunk_index, chunk) = job
        arm, rollout_config = self.arms[arm_index], self.loader.rollout_config
        loaded_chunk, model = self.loader.load(chunk), arm.get_model()
        accumulator = measure_leak(
            loaded_chunk.create_simulator(),
            model,
            chunk.source.has_true_reactions,
            self.interval_s,
            chunk.source.is_simulated,
        )
        readings = accumulator.readings.build_table()
        lead_readings = readings[(readings["relation"] == "lead") & (readings["protocol"] != "sideways")]
        plotted_indices = np.sort(np.random.default_rng(0).permutation(len(lead_readings))[: self.plotted_count])
        tables = {
            "medians": compute_scene_betas(readings),
            "readings": lead_readings.iloc[plotted_indices],
            "scene_sums": pd.DataFrame({"scene": chunk.names} | accumulator.scene_totals),
            "sums": pd.DataFrame([accumulator.totals], dtype=float),
        }
        if accumulator.example is not None:
            tables["example"] = accumulator.example
        decisions: JobResult = {}
        if not self.is_beta_only:
            tables |= self._measure_effects(loaded_chunk, model, rollout_config, accumulator.worst_readings)
            worst_readings, decisions = accumulator.worst_readings.build_results()
            if decisions:
                tables["worst_readings"] = worst_readings.assign(chunk=format_chunk_key(arm_index, chunk_index))
        tables = {
            name: table.assign(model=arm.name_with_seed, repair=arm.spec.repair) for name, table in tables.items()
        }
        if arm_index == 0:
            lead_scene_count = lead_readings.loc[lead_readings["horizon"] == 1, "scene"].nunique()
            tables |= _build_model_independent_tables(accumulator, len(chunk.names) - lead_scene_count)
            if self.has_closed_loop and not self.is_beta_only:
                has_crashed = _detect_closed_loop_crashes(loaded_chunk, ConstantVelocity(), rollout_config)
                tables["baseline"] = pd.DataFrame({"scene": chunk.names, "baseline_closed_loop_crash": has_crashed})
        return decisions | {
            name: table.assign(scenario=self.scenario) if "scene" in table else table for name, table in tables.items()
        }

    def _measure_effects(
        self,
        loaded_chunk: LoadedChunk,
        model: WorldModel,
        rollout_config: RolloutConfig,
        worst_readings: WorstReadingCollector,
    ) -> Tables:
        """Return the tables `scene_checks` and, if the search confirms any, the counterexamples and their boxes.

        Args:
            loaded_chunk: the scenes.
            model: the model to query.
            rollout_config: the source of the planner's task.
            worst_readings: the collector to which the counterexamples are added.
        """
        simulator, source = loaded_chunk.create_simulator(), loaded_chunk.chunk.source
        search = WorstPlanSearch(
            simulator, rollout_config, source.has_true_reactions, self.generation_count, source.is_simulated
        )
        counts = count_effect_errors(simulator, model, rollout_config, search, self.interval_s)
        counterexamples, box_tables = [], []
        for search_result in search.find_worst_plans(model):
            is_found = counts[get_objective_column(search_result.objective)] = np.zeros(len(loaded_chunk.scenes))
            is_found[search_result.episode_indices] = search_result.scores > 0
            table, boxes = tabulate_counterexamples(search_result)
            if boxes is not None:
                counterexamples.append(table)
                box_tables.append(boxes)
                worst_readings.add_counterexamples(search_result, table)
        if self.has_closed_loop:
            counts["closed_loop_crash"] = _detect_closed_loop_crashes(loaded_chunk, model, rollout_config)
        tables = {"scene_checks": pd.DataFrame({"scene": loaded_chunk.chunk.names} | counts)}
        if counterexamples:
            tables |= {"counterexamples": pd.concat(counterexamples), "counterexample_boxes": pd.concat(box_tables)}
        return tables


def can_run_closed_loop(model: WorldModel) -> bool:
    """Return whether the inputs of `model` stay valid once the ego leaves its logged trajectory."""
    return getattr(model, "privileged", False) or not getattr(model, "own_inputs", False)


def _detect_closed_loop_crashes(
    loaded_chunk: LoadedChunk, model: WorldModel, rollout_config: RolloutConfig
) -> FloatArray:
    """Return 1 for each scene in which the default planner crashes at fault with `model`, or NaN if it cannot run.

    Args:
        loaded_chunk: the scenes.
        model: the planner's world model.
        rollout_config: the settings of the closed-loop rollout.
    """
    if not can_run_closed_loop(model):
        return np.full(len(loaded_chunk.scenes), np.nan)
    metrics = compute_episode_metrics(run_closed_loop(loaded_chunk.scenes, rollout_config, model))
    return np.asarray(metrics["crash_at_fault"], float)


def _build_model_independent_tables(accumulator: LeakAccumulator, no_lead_scene_count: int) -> Tables:
    exclusion_counts = {
        **accumulator.readings.exclusion_counts,
        ("probe", "scenes", "there is no reading of a lead at 1 s"): no_lead_scene_count,
    }
    sums = np.asarray(accumulator.coupling_sums)[:, 1::2]
    index = pd.MultiIndex.from_product([ROLE_NAMES, 1.0 + np.arange(sums.shape[1])], names=["relation", "horizon"])
    return {
        "left_out": pd.DataFrame([(*key, count) for key, count in exclusion_counts.items()], columns=EXCLUSION_COLUMNS),
        "coupling": pd.DataFrame(sums.reshape(-1, 5), index, ["n", "x", "y", "xx", "xy"]).reset_index(),
    }
