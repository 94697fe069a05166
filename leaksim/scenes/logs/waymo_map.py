"""The vector map and the traffic signals of a Waymo scenario."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from leaksim.errors import InputError
from leaksim.portable.enums import SignalState
from leaksim.portable.vector_map import LazyMap, VectorMap, compute_arc_lengths, index_successors, interpolate_columns
from leaksim.scenes.logs.tfrecord import read_record
from leaksim.scenes.logs.waymo_messages import decode_points, parse_scenario
from leaksim.scenes.map_geometry import close_polyline
from leaksim.scenes.signals import SignalLog
from leaksim.storage import compute_hash
from leaksim.units import FloatArray

STOP_LINE_LENGTH_M = 3.5
"""The length of a stop line across its lane. The format stores only a point."""
MIN_SIGNAL_LANE_LENGTH_M = 25.0
"""A signal's lane is continued along its successors until it has this length."""

_BIKE_LANE_TYPE = 3
_MIN_POINT_DISTANCE_M = 0.01
_MIN_STOP_LINE_DISTANCE_M = 0.5
_SIGNAL_STATE_BY_CODE = {
    **dict.fromkeys((1, 4), SignalState.RED),  # an arrow, and a round signal
    **dict.fromkeys((2, 5), SignalState.YELLOW),
    **dict.fromkeys((3, 6), SignalState.GREEN),
    7: SignalState.FLASHING_RED,
    8: SignalState.FLASHING_YELLOW,
}


def open_map(path: Path, offset: int, payload: bytes) -> LazyMap:
    """Return the map of the record `payload` at byte `offset` of `path`, which is read again on first use."""
    payload_hash = compute_hash(payload)
    return LazyMap(partial(_read_map, path, offset, payload_hash), payload_hash)


def extract_signal_log(scenario: Any, times_s: FloatArray) -> tuple[SignalLog | None, int]:
    """Return the signals of `scenario`, whose frames are at `times_s` [T], and the number that control no vehicle lane.

    A signal's state is unknown in a frame that omits it.
    """
    stop_points = _collect_stop_points(scenario)
    lanes = _collect_vehicle_lanes(scenario) if stop_points else {}
    index_by_lane_id = {lane_id: index for index, lane_id in enumerate(sorted(stop_points.keys() & lanes.keys()))}
    excluded_count = len(stop_points) - len(index_by_lane_id)
    if not index_by_lane_id:
        return None, excluded_count
    if len(scenario.signal_frames) != len(times_s):
        raise InputError(f"it has {len(scenario.signal_frames)} signal frames for {len(times_s)} timestamps")
    states = np.full((len(index_by_lane_id), len(times_s)), SignalState.UNKNOWN, np.uint8)
    for time_index, signal_frame in enumerate(scenario.signal_frames):
        for signal in signal_frame.signals:
            if (index := index_by_lane_id.get(signal.lane_id)) is not None:
                states[index, time_index] = _SIGNAL_STATE_BY_CODE.get(signal.state, SignalState.UNKNOWN)
    signal_lanes = tuple(_trace_signal_lane(lanes, lane_id, stop_points[lane_id]) for lane_id in index_by_lane_id)
    return SignalLog(times_s, states, signal_lanes), excluded_count


def _read_map(path: Path, offset: int, expected_hash: str) -> VectorMap:
    try:
        payload = read_record(path, offset)
    except OSError, InputError:
        payload = b""
    if compute_hash(payload) != expected_hash:
        raise InputError(f"{path} changed after the log was opened; open the log again")
    scenario = parse_scenario(payload)
    features, lanes = scenario.map_features, _collect_vehicle_lanes(scenario)
    centerlines = {lane_id: decode_points(lane.points) for lane_id, lane in lanes.items()}
    stop_positions = list(_collect_stop_points(scenario).items())
    for stop_sign in (feature.stop_sign for feature in features if feature.HasField("stop_sign")):
        stop_positions += [(lane_id, _to_array(stop_sign.position)) for lane_id in stop_sign.lane_ids]
    outlines = _decode_polylines(feature.crosswalk for feature in features)
    return VectorMap(
        lanes=tuple(centerlines.values()),
        lane_successors=index_successors({lane_id: lane.successor_ids for lane_id, lane in lanes.items()}),
        lane_boundaries=_decode_polylines(feature.road_line for feature in features),
        road_boundaries=_decode_polylines(feature.road_edge for feature in features),
        crosswalks=tuple(map(close_polyline, outlines)),
        stop_lines=_create_stop_lines(
            (centerlines[lane_id], position) for lane_id, position in stop_positions if lane_id in lanes
        ),
    )


def _to_array(point: Any) -> FloatArray:
    return np.array([point.x, point.y])


def _decode_polylines(messages: Iterable[Any]) -> tuple[FloatArray, ...]:
    return tuple(decode_points(message.points) for message in messages if len(message.points) > 1)


def _collect_vehicle_lanes(scenario: Any) -> dict[int, Any]:
    """Return the lane messages by id, except bike lanes and lanes of a single point."""
    lanes = ((feature.id, feature.lane) for feature in scenario.map_features if feature.HasField("lane"))
    return {lane_id: lane for lane_id, lane in lanes if lane.type != _BIKE_LANE_TYPE and len(lane.points) > 1}


def _collect_stop_points(scenario: Any) -> dict[int, FloatArray]:
    """Return the first logged stop point [2] of each signal, by the id of its lane."""
    stop_points = {}
    for signal_frame in scenario.signal_frames:
        for signal in signal_frame.signals:
            if signal.lane_id not in stop_points and signal.HasField("stop_point"):
                stop_points[signal.lane_id] = _to_array(signal.stop_point)
    return stop_points


def _project_onto_lane(centerline: FloatArray, position: FloatArray) -> tuple[float, FloatArray, FloatArray]:
    """Return the station in m, point [2] and unit direction [2] of `centerline` [K, 2] nearest to `position` [2]."""
    segments = np.diff(centerline, axis=0)
    lengths_m = np.hypot(*segments.T)
    directions = segments / np.maximum(lengths_m, 1e-9)[:, None]
    distances_m = np.clip(((position - centerline[:-1]) * directions).sum(axis=1), 0.0, lengths_m)
    points = centerline[:-1] + distances_m[:, None] * directions
    index = np.where(lengths_m > 0, np.hypot(*(points - position).T), np.inf).argmin()
    return lengths_m[:index].sum() + distances_m[index], points[index], directions[index]


def _trace_signal_lane(lanes: dict[int, Any], lane_id: int, stop_point: FloatArray) -> FloatArray:
    """Return the centreline [K, 2] of lane `lane_id` from `stop_point` [2] on, along the straightest successors."""
    centerline, visited_ids = decode_points(lanes[lane_id].points), {lane_id}
    stop_station, start_point, direction = _project_onto_lane(centerline, stop_point)
    while (stations := compute_arc_lengths(centerline))[-1] < stop_station + MIN_SIGNAL_LANE_LENGTH_M:
        successor_ids = (set(lanes[lane_id].successor_ids) & lanes.keys()) - visited_ids
        if not successor_ids:
            break
        successors = {index: decode_points(lanes[index].points) for index in sorted(successor_ids)}
        lane_id = max(successors, key=lambda index: _compute_alignment(successors[index], direction))
        visited_ids.add(lane_id)
        centerline = np.r_[centerline, successors[lane_id]]
    next_stations = np.unique(stations[stations > stop_station + _MIN_POINT_DISTANCE_M])
    if not len(next_stations):  # the map ends at the stop point
        return np.array([start_point, start_point + direction])
    return interpolate_columns(np.r_[stop_station, next_stations], stations, centerline)


def _compute_alignment(centerline: FloatArray, direction: FloatArray) -> float:
    """Return the cosine between the chord of `centerline` [K, 2] and the unit vector `direction` [2]."""
    chord = centerline[-1] - centerline[0]
    return float(chord @ direction / max(np.hypot(*chord), _MIN_POINT_DISTANCE_M))


def _create_stop_lines(stops: Iterable[tuple[FloatArray, FloatArray]]) -> tuple[FloatArray, ...]:
    """Return a line [2, 2] across each centreline in `stops` nearest to its position. Lanes that fork share one."""
    centers, stop_lines = np.empty((0, 2)), []
    for centerline, position in stops:
        _, center, (dx, dy) = _project_onto_lane(centerline, position)
        if (np.hypot(*(centers - center).T) > _MIN_STOP_LINE_DISTANCE_M).all():
            centers = np.r_[centers, [center]]
            stop_lines.append(center + 0.5 * STOP_LINE_LENGTH_M * np.array([[dy, -dx], [-dy, dx]]))
    return tuple(stop_lines)
