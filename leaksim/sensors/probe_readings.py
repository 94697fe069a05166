"""Readings under the probe protocol, which reuse the crash protocol's readout on each pair of plans."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import msgspec
import numpy as np

from leaksim.sensors.answers import ParsedAnswer, create_prediction
from leaksim.sensors.cases import LOGGED_PLAN, PLANS_BY_PROTOCOL, PROBE_PROTOCOL, CrashCase
from leaksim.sensors.execution import measure_execution
from leaksim.sensors.readings import PredictionsByPlan, VehicleReading, measure_vehicles

PROBE_SIGNS = {"faster": 1, "slower": -1}
"""The sign of each probe's shift from the logged plan."""
_SHIFT_MARGIN_M = 0.1
"""Added to a readout's minimum ego shift, so that rounding does not decide a probe whose shift equals the minimum."""


class ProbeReading(NamedTuple):
    """One vehicle under one probe at one horizon. The shifts are negative for the slower plan, as in `leak`."""

    horizon_s: float
    reading: VehicleReading
    ego_shift_m: float
    vehicle_shift_m: float


def _create_pair_predictions(
    case: CrashCase, answers: Mapping[int, ParsedAnswer], plan_name: str, frame_index: int
) -> PredictionsByPlan:
    """Return the logged and the `plan_name` predictions of `answers` to `case`, with contact at `frame_index`.

    The readout expects its second plan to be ahead of its first, so the slower plan comes first.
    """
    plan_index = PLANS_BY_PROTOCOL[PROBE_PROTOCOL].index(plan_name)
    plan_indices = [LOGGED_PLAN, plan_index][:: PROBE_SIGNS[plan_name]]
    pair_case = msgspec.structs.replace(case, ego_poses=case.ego_poses[plan_indices], contact_frame=frame_index)
    return {
        pair_index: create_prediction(answers[index], pair_case, pair_index)
        for pair_index, index in enumerate(plan_indices)
    }


def measure_probe(case: CrashCase, answers: Mapping[int, ParsedAnswer], plan_name: str) -> Iterator[ProbeReading]:
    """Yield the readings of `case` under the probe `plan_name`, at each whole second at which it differs enough.

    `answers` are by plan index.
    """
    times_s, sign = case.frame_times_s, PROBE_SIGNS[plan_name]
    for frame_index in np.flatnonzero((times_s > 0) & np.isclose(times_s, times_s.round())).tolist():
        predictions = _create_pair_predictions(case, answers, plan_name, frame_index)
        ego_shift_m = predictions[LOGGED_PLAN].case.ego_shifts[frame_index]
        if ego_shift_m >= predictions[LOGGED_PLAN].min_ego_shift_m + _SHIFT_MARGIN_M:
            horizon_s = float(times_s[frame_index].round())
            for reading in measure_vehicles(predictions, first_frame=frame_index):
                yield ProbeReading(horizon_s, reading, sign * ego_shift_m, sign * reading.vehicle_shift_m)


def measure_probe_execution(case: CrashCase, answers: Mapping[int, ParsedAnswer], plan_name: str) -> tuple[float, str]:
    """Return the result of `measure_execution` for the probe `plan_name` of `case`, given its `answers`."""
    return measure_execution(_create_pair_predictions(case, answers, plan_name, case.frame_count - 1))
