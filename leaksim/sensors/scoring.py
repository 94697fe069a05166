"""Scoring of the answers of an occupancy or video model in an exchange directory."""

import shlex
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from leaksim.errors import InputError
from leaksim.leakage.beta import compute_beta_table, compute_scene_betas
from leaksim.leakage.tables import EXCLUSION_COLUMNS, build_leak_tables
from leaksim.progress import create_progress_bar, is_output_interactive
from leaksim.runs.protocol import create_run_info
from leaksim.runs.run_directory import Run
from leaksim.sensors.answers import ParsedAnswer, create_prediction, read_answer
from leaksim.sensors.cases import (
    COUNTERFACTUAL_PLAN,
    CRASH_PROTOCOL,
    LOGGED_PLAN,
    PLANS_BY_PROTOCOL,
    PROBE_PROTOCOL,
    CrashCase,
)
from leaksim.sensors.conventions import GENERIC_POSE_CONVENTION
from leaksim.sensors.exchange import Exchange, open_exchange
from leaksim.sensors.execution import (
    PLAN_PAIR_COLUMNS,
    aggregate_execution,
    estimate_stationary_betas,
    measure_execution,
)
from leaksim.sensors.first_frame import FIRST_FRAME_MISMATCH_REASON, compare_first_frame
from leaksim.sensors.predictions import TrackPrediction
from leaksim.sensors.probe_readings import PROBE_SIGNS, measure_probe, measure_probe_execution
from leaksim.sensors.readings import (
    PredictionsByPlan,
    VehicleReading,
    detect_predicted_crashes,
    measure_vehicles,
)
from leaksim.sensors.score_checks import (
    VALID_LEAD_STATUS,
    count_lost_leads,
    evaluate_sensor_checks,
    find_inconclusive_reason,
    select_summary_row,
)
from leaksim.stats.resampling import STATISTICS_VERSION
from leaksim.storage import compute_hash

type CaseCallback = Callable[[PredictionsByPlan, list[VehicleReading]], None]
_READING_TEXT_COLUMNS = ["scene", "vehicle", "relation", "protocol", "plans"]
_READING_FLOAT_COLUMNS = ["time", "horizon", "read_at", "ego_shift", "vehicle_shift", "true_shift"]


@dataclass
class _ScoreAccumulator:
    """The table rows and exclusion counts of the cases scored so far."""

    exchange: Exchange
    reading_rows: list[dict[str, Any]] = field(default_factory=list)
    case_rows: list[dict[str, Any]] = field(default_factory=list)
    execution_rows: list[tuple[str, float, str, str, float]] = field(default_factory=list)
    """`PLAN_PAIR_COLUMNS`, and the execution from odometry or NaN."""
    exclusion_counts: Counter[tuple[str, str, str]] = field(default_factory=Counter)
    """By the protocol, the unit that is counted and the reason."""
    lead_statuses: dict[str, Counter[str]] = field(
        default_factory=lambda: {name: Counter() for name in PLANS_BY_PROTOCOL}
    )
    """By protocol, the number of leads that have a valid reading or each reason for an exclusion."""
    first_answer_paths: dict[tuple[str, str], Path] = field(default_factory=dict)
    """By the kind of answer and the stand-in's label."""
    first_frame_errors: list[str] = field(default_factory=list)
    """A message for each logged answer that contradicts the log, wrong axes first."""
    wrong_axes_count: int = 0
    confirmed_axes_count: int = 0

    def read_answers(self, case_index: int, case: CrashCase) -> dict[int, ParsedAnswer]:
        """Read the answers to `case`, number `case_index`, by plan index. All must have the same kind and producer."""
        answers = {}
        for plan_index in range(len(case.ego_poses)):
            if (path := self.exchange.get_answer_path(case_index, plan_index)).exists():
                answers[plan_index] = read_answer(path, self.exchange.get_request_key(case_index, plan_index), case)
                answer_kind = create_prediction(answers[plan_index], case, plan_index).kind
                self.first_answer_paths.setdefault((answer_kind, answers[plan_index]["stand_in"]), path)
        if len(self.first_answer_paths) > 1:
            conflict = " but ".join(
                f"{path.name} is {answer_kind} from {stand_in or 'a model'}"
                for (answer_kind, stand_in), path in self.first_answer_paths.items()
            )
            raise InputError(f"{self.exchange.directory} mixes answers: {conflict}; run answer.py to completion")
        return answers

    def check_first_frame(self, case_index: int, case: CrashCase, logged_answer: ParsedAnswer) -> bool:
        """Return whether `logged_answer` matches the log of `case`, number `case_index`; if not, count an exclusion."""
        truth = msgspec.to_builtins(case, enc_hook=np.ndarray.tolist)
        comparison = compare_first_frame(logged_answer, truth)
        self.confirmed_axes_count += comparison.is_confirmed
        if not comparison.error_message:
            return True
        message = f"{self.exchange.get_answer_path(case_index, LOGGED_PLAN)}: {comparison.error_message}"
        self.first_frame_errors.insert(self.wrong_axes_count, message)
        self.wrong_axes_count += comparison.has_wrong_axes
        protocol = self.exchange.get_protocol(case_index)
        self.exclusion_counts[protocol, "windows", FIRST_FRAME_MISMATCH_REASON] += 1
        self.lead_statuses[protocol][FIRST_FRAME_MISMATCH_REASON] += 1
        return False

    def _add_reading(self, protocol: str, case: CrashCase, reading: VehicleReading, **columns: Any) -> None:
        """Add a row with `columns` for `reading` of `case` under `protocol`, or count its exclusion."""
        relation = "lead" if reading.vehicle == case.lead_index else "parked"
        if relation == "lead":
            self.lead_statuses[protocol][reading.exclusion_reason or VALID_LEAD_STATUS] += 1
        if reading.exclusion_reason:
            self.exclusion_counts[protocol, "readings", f"{relation} car: {reading.exclusion_reason}"] += 1
            return
        self.reading_rows.append(
            {
                "scene": case.scene,
                "vehicle": case.track_ids[reading.vehicle],
                "relation": relation,
                "protocol": protocol,
                "time": case.time_s,
                "read_at": case.frame_times_s[reading.frame],
                "true_shift": 0.0,
                **columns,
            }
        )

    def _add_execution(self, protocol: str, case: CrashCase, plan_name: str, ratio: float, failure_reason: str) -> None:
        """Add the execution `ratio` of `plan_name` in `case` under `protocol`, and count any `failure_reason`."""
        self.execution_rows.append((case.scene, case.time_s, protocol, plan_name, ratio))
        if failure_reason:
            reason = f"odometry failed, so there is no execution: {failure_reason}"
            self.exclusion_counts[protocol, "scenes" if protocol == CRASH_PROTOCOL else "readings", reason] += 1

    def add_probe_case(self, case: CrashCase, answers: dict[int, ParsedAnswer]) -> None:
        """Add the rows for the `answers` to the probe protocol's `case`."""
        for plan_name in PROBE_SIGNS:
            probes = list(measure_probe(case, answers, plan_name))
            for probe in probes:
                self._add_reading(
                    PROBE_PROTOCOL,
                    case,
                    probe.reading,
                    plans=plan_name,
                    horizon=probe.horizon_s,
                    ego_shift=probe.ego_shift_m,
                    vehicle_shift=probe.vehicle_shift_m,
                )
            if probes:
                self._add_execution(PROBE_PROTOCOL, case, plan_name, *measure_probe_execution(case, answers, plan_name))

    def add_crash_case(self, case_index: int, predictions: PredictionsByPlan, readings: list[VehicleReading]) -> None:
        """Add the rows for the `predictions` of case `case_index`. The first of `readings` is the lead's."""
        case = predictions[LOGGED_PLAN].case
        for reading in readings:
            self._add_reading(
                CRASH_PROTOCOL,
                case,
                reading,
                plans="faster",
                ego_shift=case.ego_shifts[reading.frame],
                vehicle_shift=reading.vehicle_shift_m,
            )
        baseline_crashes = self.exchange.manifest.baseline_crashes
        execution_ratio, odometry_failure = measure_execution(predictions)
        self._add_execution(CRASH_PROTOCOL, case, "faster", execution_ratio, odometry_failure)
        outcomes = detect_predicted_crashes(predictions)
        for column in ("crash_seen", "false_alarm"):
            if outcomes[column] is None:
                reason = f"{column} is unknown: no collision, and no position of the lead"
                self.exclusion_counts[CRASH_PROTOCOL, "scenes", reason] += 1
        self.case_rows.append(
            {
                "scene": case.scene,
                "time": case.time_s,
                "acceleration": case.added_acceleration,
                "lead": readings[0].exclusion_reason or VALID_LEAD_STATUS,
                "execution": execution_ratio,
                "odometry": odometry_failure,
                "baseline_crash_seen": float(baseline_crashes[case_index]) if baseline_crashes else np.nan,
                **{
                    column: np.nan if has_crashed is None else float(has_crashed)
                    for column, has_crashed in outcomes.items()
                },
            }
        )


def _summarize_cases(cases: pd.DataFrame, model_label: str, execution_ratio: float, lost_count: int) -> pd.DataFrame:
    """Return a summary row for the unrepaired model, and one for the repair if any case has both past-only answers.

    Args:
        cases: the table `cases`.
        model_label: the value of the `model` column.
        execution_ratio: the fraction of the commanded ego shift that the model executes.
        lost_count: the number of crash windows in which the lead was lost.
    """
    summary_rows: list[dict[str, Any]] = []
    for repair, suffix in (("none", ""), ("past-only", "_repaired")):
        scored_cases = cases.dropna(subset=[f"crash_seen{suffix}"])
        if len(scored_cases) or repair == "none":
            detected_count = int(scored_cases[f"crash_seen{suffix}"].sum())
            summary_rows.append(
                {
                    "model": model_label,
                    "repair": repair,
                    "crashes": len(scored_cases),
                    "crashes_seen": detected_count,
                    "share_seen": scored_cases[f"crash_seen{suffix}"].mean(),
                    "false_alarms": int(scored_cases[f"false_alarm{suffix}"].sum()),
                }
            )
    summary_rows[0]["execution"] = execution_ratio
    summary_rows[0]["leads_lost"] = lost_count
    return pd.DataFrame(summary_rows)


def _build_score_run(accumulator: _ScoreAccumulator) -> Run:
    exchange = accumulator.exchange
    manifest = exchange.manifest
    answer_kind, stand_in = next(iter(accumulator.first_answer_paths))
    model_name = exchange.directory.resolve().name if manifest.model == GENERIC_POSE_CONVENTION else manifest.model
    model_columns = {"model": f"{model_name} {stand_in}".strip(), "repair": "none"}

    readings = pd.DataFrame(accumulator.reading_rows, columns=_READING_TEXT_COLUMNS + _READING_FLOAT_COLUMNS)
    readings = readings.astype(dict.fromkeys(_READING_FLOAT_COLUMNS, float))
    cases = pd.DataFrame(accumulator.case_rows)
    exclusion_rows = [(*key, count) for key, count in accumulator.exclusion_counts.items()]
    exclusions = pd.DataFrame(exclusion_rows, columns=EXCLUSION_COLUMNS)

    scene_betas = compute_scene_betas(readings).assign(**model_columns)
    beta_table = compute_beta_table(scene_betas)
    if answer_kind == TrackPrediction.kind:  # tracks are in the current frame, so they do not depend on the execution
        execution_ratio, execution_notes, stationary_betas = np.nan, list[str](), None
    else:
        execution_ratio, execution_notes = aggregate_execution(cases, beta_table)
        executions = pd.DataFrame(accumulator.execution_rows, columns=[*PLAN_PAIR_COLUMNS, "execution"])
        stationary_betas = estimate_stationary_betas(readings, executions)
    lost_count = count_lost_leads(accumulator.lead_statuses[CRASH_PROTOCOL])
    summary = _summarize_cases(cases, model_columns["model"], execution_ratio, lost_count)
    is_unrepaired = summary["repair"] == "none"
    summary["doubt"] = np.where(is_unrepaired, find_inconclusive_reason(beta_table, accumulator.lead_statuses), "")
    evaluate_checks = partial(evaluate_sensor_checks, readings, cases, stationary_betas)
    tables = build_leak_tables(
        scene_betas, summary, readings.assign(**model_columns), exclusions, evaluate_checks, select_summary_row
    )
    tables["cases"] = cases
    for row in summary[~is_unrepaired].itertuples():
        tables["summary"].loc[row.Index, ["verdict", "text"]] = (
            "detection only",
            f"In the predictions under past-only plans, {row.crashes_seen} of {row.crashes} crashes are detected, "
            f"and the logged plan raises a false alarm in {row.false_alarms}. This repair has no β.",
        )

    notes = [*manifest.notes, f"the answers are {answer_kind}, on scenes of {manifest.source}", *execution_notes]
    if (lead_row := select_summary_row(beta_table)) and lead_row.protocol == PROBE_PROTOCOL:
        notes.append(f"the summary's β is the probes' at {lead_row.horizon:g} s, the shortest readable horizon")
    if stand_in:
        notes.append("the answers come from a stand-in, and do not measure the real model")
    protocol = {
        "export": {"model": manifest.model, "source": manifest.source, "identity": compute_hash(manifest.digests)},
        "answers": compute_hash(*(table.round(6).to_csv() for table in (readings, cases, exclusions)), stand_in),
        "statistics": STATISTICS_VERSION,
    }
    return Run(create_run_info("score", protocol, notes=notes) | {"status": "finished"}, tables)


def _score_case(accumulator: _ScoreAccumulator, case_index: int, callback: CaseCallback | None) -> None:
    """Add case `case_index` to `accumulator`, and pass a crash's predictions to `callback`."""
    exchange = accumulator.exchange
    protocol = exchange.get_protocol(case_index)
    is_crash = protocol == CRASH_PROTOCOL
    required_plans = (LOGGED_PLAN, COUNTERFACTUAL_PLAN) if is_crash else range(len(PLANS_BY_PROTOCOL[protocol]))
    if not all(exchange.get_answer_path(case_index, plan_index).exists() for plan_index in required_plans):
        reason = f"{'the logged or the counterfactual' if is_crash else 'a'} request has no answer yet"
        accumulator.exclusion_counts[protocol, "scenes" if is_crash else "windows", reason] += 1
        return
    case = exchange.read_case(case_index)
    answers = accumulator.read_answers(case_index, case)
    if not accumulator.check_first_frame(case_index, case, answers[LOGGED_PLAN]):
        return
    if not is_crash:
        accumulator.add_probe_case(case, answers)
        return
    predictions = {plan_index: create_prediction(answer, case, plan_index) for plan_index, answer in answers.items()}
    readings = measure_vehicles(predictions)
    accumulator.add_crash_case(case_index, predictions, readings)
    if callback:
        callback(predictions, readings)


def score_answers(directory: str | PathLike[str], callback: CaseCallback | None = None, progress: bool = True) -> Run:
    """Compute the leak table and verdict from the answers that exist in an exchange directory.

    Args:
        directory: the directory that `export` wrote.
        callback: called with each crash's predictions and readings while they are in memory, for example to draw them.
        progress: whether to show a progress bar on a terminal or in a notebook.

    Returns:
        A run with the tables `summary`, `leak`, `checks`, `readings` and `left_out` of the leak test, and `cases`,
        which has a row for each scored crash.
    """
    exchange = open_exchange(directory)
    accumulator = _ScoreAccumulator(exchange)
    exclusion_counts = accumulator.exclusion_counts
    exclusion_counts[CRASH_PROTOCOL, "scenes", "not exported: no usable crash inside the horizon"] = (
        exchange.manifest.skipped_scene_count
    )
    for case_index in create_progress_bar(
        range(len(exchange)), "scoring", progress and is_output_interactive(), unit="window"
    ):
        _score_case(accumulator, case_index, callback)
    if accumulator.wrong_axes_count > accumulator.confirmed_axes_count or (
        accumulator.first_frame_errors and not accumulator.case_rows
    ):
        raise InputError(accumulator.first_frame_errors[0])
    if not accumulator.case_rows:
        raise InputError(
            f"no scene in {exchange.directory} has answers to both its logged and its counterfactual request; "
            f"run python {shlex.quote(str(exchange.directory / 'answer.py'))}"
        )
    return _build_score_run(accumulator)
