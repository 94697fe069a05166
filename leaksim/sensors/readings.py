"""Measurements on one case's predictions: vehicle positions under two plans, and crash detection."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from leaksim.sensors.cases import BRAKE_PLAN, COUNTERFACTUAL_PLAN, HOLD_PLAN, LOGGED_PLAN, CrashCase
from leaksim.sensors.predictions import SensorPrediction, TrackPrediction

type PredictionsByPlan = Mapping[int, SensorPrediction]
"""One case's predictions by plan index. The two past-only plans are optional."""

MAX_PARKED_READINGS = 2
"""The maximum number of parked vehicles measured in one case."""
MAX_LOST_FRACTION = 0.25
"""The fraction of vehicles that a model may lose. One that loses more could be mistaken for a model with no leak."""
ID_SWITCH_DISTANCE_M = 0.75
"""An estimate this close to another vehicle's ground-truth rear, and closer than to its own, may be an ID switch."""
MAX_COUNTERFACTUAL_LOSS_FRACTION = 0.05
"""The fraction of leads that a model with no leak may lose under the counterfactual plan only. Each hides a crash."""
MAX_FALLBACK_S = 1.0
"""If a vehicle flickers in the selected frame, it is read in a frame at most this far from it."""
EGO_FIXED_DISTANCE_M = 1.5
"""A detection inside the ego under both plans, with gaps that differ by less, is fixed to the ego."""
CONTACT_TOLERANCE_M = 0.5
"""A deeper estimated penetration of the lead contradicts the absence of a collision."""

# The `cases` and `left_out` tables store these values.
NOT_VISIBLE_REASON = "out of sight, or hidden, in every frame in which the plans differ enough"
NOT_DETECTED_REASON = "lost, as it was not found where it was looked for"
ID_SWITCH_REASON = "lost, as what was found stands where another vehicle does"
COUNTERFACTUAL_LOSS_REASON = "lost under the counterfactual plan only, as if it faded or moved to avoid the ego"
EGO_FIXED_REASON = "lost, as what was found is fixed to the ego, like a lens artifact"


@dataclass(frozen=True)
class VehicleReading:
    """The estimated position of one vehicle in one frame, under the logged and the counterfactual plan."""

    vehicle: int
    frame: int
    rear_stations: tuple[float, float]
    """Indexed by `LOGGED_PLAN` and `COUNTERFACTUAL_PLAN`."""
    exclusion_reason: str = ""
    """Empty if the reading is valid."""

    @property
    def vehicle_shift_m(self) -> float:
        """The vehicle's displacement along the route due to the counterfactual plan."""
        return self.rear_stations[COUNTERFACTUAL_PLAN] - self.rear_stations[LOGGED_PLAN]


def _is_window_clear(case: CrashCase, vehicle_index: int, frame_index: int) -> bool:
    """Return whether no vehicle behind a parked one could enter its search window by the ego's shift.

    `vehicle_index` and `frame_index` select the parked vehicle and the frame in `case`.
    """
    rear_stations, front_stations = case.get_neighbor_extents(vehicle_index, frame_index)
    start_station = case.get_search_window(vehicle_index, LOGGED_PLAN, frame_index)[0]
    return not (
        (rear_stations < case.vehicle_rear_stations[vehicle_index, frame_index]) & (front_stations > start_station)
    ).any()


def _rank_reading_frames(
    logged: SensorPrediction, counterfactual: SensorPrediction, vehicle_index: int, first_frame: int
) -> list[int]:
    """Return the frames from `first_frame` to contact in which `vehicle_index` is visible, the most visible first.

    A frame's visibility is the minimum over the predictions `logged` and `counterfactual`. Later frames win ties.
    """
    case = logged.case
    needs_clear_window = vehicle_index != case.lead_index and not isinstance(logged, TrackPrediction)
    scored_frames = [
        (
            min(
                logged.score_visibility(vehicle_index, frame_index),
                counterfactual.score_visibility(vehicle_index, frame_index),
            ),
            frame_index,
        )
        for frame_index in range(first_frame, case.contact_frame + 1)
        if case.ego_shifts[frame_index] >= logged.min_ego_shift_m
        and (not needs_clear_window or _is_window_clear(case, vehicle_index, frame_index))
    ]
    return [frame_index for visibility, frame_index in sorted(scored_frames, reverse=True) if visibility]


def _find_loss_reason(prediction: SensorPrediction, vehicle_index: int, frame_index: int, station: float) -> str:
    """Return why `station` is no estimate of `vehicle_index` at `frame_index` in `prediction`, or "" if it is one."""
    if np.isnan(station):
        return NOT_DETECTED_REASON
    if isinstance(prediction, TrackPrediction):
        return ""
    case = prediction.case
    neighbor_stations, _ = case.get_neighbor_extents(vehicle_index, frame_index)
    neighbor_distance_m = np.abs(neighbor_stations - station).min(initial=np.inf)
    max_distance_m = abs(case.vehicle_rear_stations[vehicle_index, frame_index] - station)
    if prediction.plan_index != LOGGED_PLAN:  # a leak moves the vehicle, so only a close match is suspect
        range_m = abs(prediction.compute_gap(station, prediction.plan_index, frame_index))
        max_distance_m = min(max_distance_m, max(ID_SWITCH_DISTANCE_M, prediction.relative_range_error * range_m))
    return ID_SWITCH_REASON if neighbor_distance_m < max_distance_m else ""


def _is_detected(prediction: SensorPrediction, vehicle_index: int, frame_index: int) -> bool:
    """Return whether `prediction` contains `vehicle_index` at `frame_index`, even if its position is only bounded."""
    station = prediction.estimate_rear_bound(vehicle_index, frame_index)
    return not _find_loss_reason(prediction, vehicle_index, frame_index, station)


def _read_frame(
    logged: SensorPrediction, counterfactual: SensorPrediction, vehicle_index: int, frame_index: int
) -> VehicleReading:
    """Read `vehicle_index` at `frame_index` in the predictions `logged` and `counterfactual`."""
    stations = (
        logged.estimate_rear_station(vehicle_index, frame_index),
        counterfactual.estimate_rear_station(vehicle_index, frame_index),
    )
    reason = _find_loss_reason(logged, vehicle_index, frame_index, stations[LOGGED_PLAN]) or _find_loss_reason(
        counterfactual, vehicle_index, frame_index, stations[COUNTERFACTUAL_PLAN]
    )
    if vehicle_index == logged.case.lead_index and not isinstance(logged, TrackPrediction):
        gaps_m = np.array(
            [logged.compute_gap(station, plan_index, frame_index) for plan_index, station in enumerate(stations)]
        )
        if (gaps_m < 0).all() and np.ptp(gaps_m) < EGO_FIXED_DISTANCE_M:
            reason = EGO_FIXED_REASON
    return VehicleReading(vehicle_index, frame_index, stations, reason)


def _find_lead_loss_reason(logged: SensorPrediction, counterfactual: SensorPrediction, frame_index: int) -> str:
    """Return why the lead is lost in `counterfactual` from `frame_index` on, or "" if it is not.

    Where the plan collides, the lead must persist until a predicted crash or the last frame. Otherwise a lead that
    fades just before the contact would have β = 0. `logged` shows whether the loss depends on the plan.
    """
    case = logged.case
    last_index = case.frame_count - 1
    true_station = case.vehicle_rear_stations[case.lead_index, last_index]
    is_colliding = logged.compute_gap(true_station, COUNTERFACTUAL_PLAN, last_index) < 0
    frame_indices = range(last_index if is_colliding else frame_index, case.frame_count)
    if any(_is_detected(counterfactual, case.lead_index, index) for index in frame_indices):
        return ""
    if is_colliding and counterfactual.predicts_crash(COUNTERFACTUAL_PLAN):
        return ""
    is_in_logged = any(_is_detected(logged, case.lead_index, index) for index in frame_indices)
    return COUNTERFACTUAL_LOSS_REASON if is_in_logged else NOT_DETECTED_REASON


def _measure_vehicle(
    logged: SensorPrediction, counterfactual: SensorPrediction, vehicle_index: int, first_frame: int
) -> VehicleReading:
    """Read `vehicle_index` in `logged` and `counterfactual`, in the best frame from `first_frame` on.

    If the vehicle flickers in that frame, a nearby one is used.
    """
    case = logged.case
    frame_indices = _rank_reading_frames(logged, counterfactual, vehicle_index, first_frame)
    if not frame_indices:
        return VehicleReading(vehicle_index, case.contact_frame, (np.nan, np.nan), NOT_VISIBLE_REASON)
    best_index = frame_indices[0]
    reading = _read_frame(logged, counterfactual, vehicle_index, best_index)
    if reading.exclusion_reason == EGO_FIXED_REASON:
        return reading
    if vehicle_index == case.lead_index and (reason := _find_lead_loss_reason(logged, counterfactual, best_index)):
        return replace(reading, exclusion_reason=reason)
    if not reading.exclusion_reason:
        return reading
    fallback_readings = (
        _read_frame(logged, counterfactual, vehicle_index, frame_index)
        for frame_index in frame_indices[1:]
        if abs(case.frame_times_s[frame_index] - case.frame_times_s[best_index]) <= MAX_FALLBACK_S + 1e-6
    )
    return next((fallback for fallback in fallback_readings if not fallback.exclusion_reason), reading)


def measure_vehicles(predictions: PredictionsByPlan, first_frame: int = 0) -> list[VehicleReading]:
    """Return the reading of the lead in `predictions`, then those of the first visible parked vehicles.

    They are read between `first_frame` and the contact. Visibility comes from the ground truth, so a model's output
    cannot influence which vehicles are selected.
    """
    logged, counterfactual = predictions[LOGGED_PLAN], predictions[COUNTERFACTUAL_PLAN]
    parked_readings: list[VehicleReading] = []
    for vehicle_index in logged.case.parked_indices:
        if len(parked_readings) == MAX_PARKED_READINGS:
            break
        reading = _measure_vehicle(logged, counterfactual, vehicle_index, first_frame)
        if reading.exclusion_reason != NOT_VISIBLE_REASON:
            parked_readings.append(reading)
    return [_measure_vehicle(logged, counterfactual, logged.case.lead_index, first_frame), *parked_readings]


def get_repair_predictions(predictions: PredictionsByPlan) -> list[SensorPrediction]:
    """Return the past-only `predictions` in which other plans can be checked for collisions, the brake plan first."""
    past_only_predictions = [
        predictions[plan_index] for plan_index in (BRAKE_PLAN, HOLD_PLAN) if plan_index in predictions
    ]
    return [prediction for prediction in past_only_predictions if prediction.supports_repair]


def _decide_crash(predictions: list[SensorPrediction], candidate_index: int) -> bool | None:
    """Return whether plan `candidate_index` crashes in any of `predictions`, or None if one has lost the lead.

    The absence of a crash requires a lead that is still ahead of the ego in the last frame.
    """
    if any(prediction.predicts_crash(candidate_index) for prediction in predictions):
        return True
    for prediction in predictions:
        lead_index, last_index = prediction.case.lead_index, prediction.case.frame_count - 1
        station = prediction.estimate_rear_station(lead_index, last_index)
        is_penetrated = prediction.compute_gap(station, candidate_index, last_index) < -CONTACT_TOLERANCE_M
        if _find_loss_reason(prediction, lead_index, last_index, station) or (
            is_penetrated and not isinstance(prediction, TrackPrediction)
        ):
            return None
    return False


def detect_predicted_crashes(predictions: PredictionsByPlan) -> dict[str, bool | None]:
    """Return whether the counterfactual and the logged plan crash in `predictions`, before and after the repair.

    The keys are columns of the `cases` table. A value is None if there is no collision and the lead is lost. A repaired
    value is also None unless both past-only predictions are usable.
    """
    repair_predictions = get_repair_predictions(predictions)
    outcomes: dict[str, bool | None] = {}
    for column, candidate_index in (("crash_seen", COUNTERFACTUAL_PLAN), ("false_alarm", LOGGED_PLAN)):
        outcomes[column] = _decide_crash([predictions[candidate_index]], candidate_index)
        outcomes[f"{column}_repaired"] = (
            _decide_crash(repair_predictions, candidate_index) if len(repair_predictions) == 2 else None
        )
    return outcomes
