"""Resampling of a `Clip` to the ticks of a `SceneBatch`."""

import numpy as np

from leaksim.geometry import build_route, cartesian_to_frenet, frenet_to_cartesian, wrap_angle
from leaksim.geometry.routes import ROUTE_STATION
from leaksim.portable.enums import AgentType
from leaksim.scenes.batch import AGENT_PARAMS_DTYPE, LANE_AGENT_TYPES, Behavior, SceneBatch
from leaksim.scenes.logs.clips import (
    ROW_HEADING,
    ROW_LENGTH,
    ROW_POSE,
    ROW_POSITION,
    ROW_TIME,
    ROW_WIDTH,
    TIMESTAMP_DECIMALS,
    Clip,
    compute_tick_range,
)
from leaksim.scenes.logs.ego_route import MAX_LANE_HEADING_RAD, EgoRoute, build_ego_route, locate_signals
from leaksim.storage import compute_hash
from leaksim.units import DECISION_DT_S, SIM_DT_S, TICKS_PER_DECISION, FloatArray

REACTIVE_DRIVER_PARAMS = {
    "acceleration": 2.0,
    "braking": 3.0,
    "standstill_gap": 2.5,
    "headway": 1.2,
    "delay": 0.6,
    "anticipation": 0.5,
    "foresight": 3.0,
}
"""The driver parameters of a logged vehicle after the ego has obstructed it. Unlisted parameters are 0."""

MAX_QUEUE_GAP_M = 6.0
"""The maximum bumper gap to a vehicle that the logged ego is queued behind."""
_MAX_QUEUE_OFFSET_M = 1.0
_MIN_DESIRED_SPEED_MPS = 0.5


def _estimate_desired_speed(stations: FloatArray) -> float:
    """Return the maximum speed in m/s in `stations` [ticks], as the median of three successive half seconds.

    A position outlier or jump raises the speed of at most one of the three.
    """
    speeds_mps = (stations[TICKS_PER_DECISION:] - stations[:-TICKS_PER_DECISION]) / DECISION_DT_S
    if len(speeds_mps) <= 2 * TICKS_PER_DECISION:
        return float(np.ptp(stations) / max((len(stations) - 1) * SIM_DT_S, SIM_DT_S))
    windows = np.lib.stride_tricks.sliding_window_view(speeds_mps, 2 * TICKS_PER_DECISION + 1)
    return float(np.sort(windows[:, ::TICKS_PER_DECISION], axis=1)[:, 1].max())


def _find_road_end(clip: Clip, ego_route: EgoRoute) -> float:
    """Return the last station in m that is known to be road, including the vehicle that the ego ends queued behind.

    Otherwise an episode would end just before the ego hit that vehicle.
    """
    last_rows, routes, ego_station = clip.last_rows, ego_route.route[None], ego_route.stations[-1]
    is_present = last_rows[:, ROW_TIME] >= last_rows[0, ROW_TIME] - DECISION_DT_S
    vehicles = last_rows[is_present & (clip.agent_types == AgentType.VEHICLE)]  # the ego is one of them
    stations_m, offsets_m = cartesian_to_frenet(routes, vehicles[None, :, ROW_POSITION], ego_station)[0].T
    heading_errors = wrap_angle(frenet_to_cartesian(routes, stations_m[None])[0, :, 2] - vehicles[:, ROW_HEADING])
    gaps_m = stations_m - ego_station - 0.5 * (vehicles[:, ROW_LENGTH] + last_rows[0, ROW_LENGTH])
    is_in_lane = (np.abs(offsets_m) <= _MAX_QUEUE_OFFSET_M) & (np.abs(heading_errors) <= MAX_LANE_HEADING_RAD)
    return float(stations_m[is_in_lane & (gaps_m <= MAX_QUEUE_GAP_M)].max(initial=ego_route.road_end_station))


def resample_clip(clip: Clip, *, is_reactive: bool = False, seed: int = 0) -> SceneBatch:
    """Interpolate `clip` linearly to ticks, and return it as a batch of one scene.

    Args:
        clip: the logged rows.
        is_reactive: whether moving vehicles and cyclists get `Behavior.REACTIVE_REPLAY` instead of `Behavior.REPLAY`.
        seed: determines `SceneBatch.seeds`, together with the clip's name.
    """
    first_rows, end_times_s = clip.first_rows, clip.last_rows[:, ROW_TIME]
    first_ticks, last_ticks = compute_tick_range(first_rows[:, ROW_TIME], end_times_s, end_times_s[0])
    tick_times_s = np.round(np.arange(last_ticks[0] + 1) * SIM_DT_S, TIMESTAMP_DECIMALS)
    ego_route = build_ego_route(clip.ego_rows[:, ROW_POSE], clip.map.vector_map if clip.map else None)
    paths, stations, is_interpolated, observation_ages = [], [], [], []
    for slot, (start, stop) in enumerate(clip.row_ranges.tolist()):
        rows, times_s = clip.rows[start:stop], tick_times_s[first_ticks[slot] : last_ticks[slot] + 1]
        path = build_route(rows[:, ROW_POSE]) if slot else ego_route.route
        paths.append(path)
        stations.append(
            np.interp(times_s, rows[:, ROW_TIME], path[1:-1, ROUTE_STATION] if slot else ego_route.stations)
        )
        next_indices = start + np.searchsorted(rows[:-1, ROW_TIME], times_s)
        is_interpolated.append(clip.follows_gap[next_indices] & (times_s < clip.rows[next_indices, ROW_TIME]))
        last_row_times_s = rows[np.maximum(rows[:, ROW_TIME].searchsorted(times_s, "right") - 1, 0), ROW_TIME]
        observation_ages.append(np.arange(1, len(times_s) + 1) - times_s.searchsorted(last_row_times_s, "right"))

    tick_values, tick_counts = np.concatenate(stations), last_ticks - first_ticks + 1
    point_counts = np.array([len(path) for path in paths])
    first_indices = np.cumsum(tick_counts) - tick_counts
    params = np.zeros(len(paths), AGENT_PARAMS_DTYPE)
    params["behavior"], params["agent_type"] = Behavior.REPLAY, clip.agent_types
    params["first_tick"], params["last_tick"] = first_ticks, last_ticks
    params["tick_origin"] = first_indices - first_ticks
    params["path_start"], params["path_stop"] = np.cumsum(point_counts) - point_counts, np.cumsum(point_counts)
    params["length"], params["width"] = first_rows[:, ROW_LENGTH], first_rows[:, ROW_WIDTH]
    params["station"] = tick_values[first_indices]
    params["speed"] = (tick_values[first_indices + (tick_counts > 1)] - params["station"]) / SIM_DT_S
    params["desired_speed"][0] = _estimate_desired_speed(stations[0])
    params["priority"][0] = 1
    if is_reactive:
        can_react = clip.get_moving_mask() & np.isin(clip.agent_types, LANE_AGENT_TYPES)
        for slot in np.flatnonzero(can_react & (first_indices > 0)).tolist():
            params["behavior"][slot] = Behavior.REACTIVE_REPLAY
            # A position jump is the only motion of some tracks, and IDM divides by the desired speed.
            params["desired_speed"][slot] = max(_estimate_desired_speed(stations[slot]), _MIN_DESIRED_SPEED_MPS)
            for name, value in REACTIVE_DRIVER_PARAMS.items():
                params[name][slot] = value
    signal_log = clip.signal_log
    return SceneBatch(
        names=np.array([clip.name], dtype=object),
        seeds=np.array([int(compute_hash(seed, clip.name)[:8], 16)], dtype=np.int64),
        tracks=np.array([clip.track_names], dtype=object),
        agent_params=params[None],
        tick_values=tick_values[None],
        is_interpolated=np.concatenate(is_interpolated)[None],
        observation_ages=np.concatenate(observation_ages).clip(0, 255).astype(np.uint8)[None],
        path_points=np.concatenate(paths)[None],
        road_end_stations=np.array([_find_road_end(clip, ego_route)]),
        locations=np.array([clip.location], dtype=object),
        maps=np.array([clip.map], dtype=object),
        signals=locate_signals(signal_log, ego_route)[None] if signal_log else np.empty((1, 0, 4)),
        signal_states=signal_log.sample_states(tick_times_s)[None] if signal_log else np.empty((1, 0, 0), np.uint8),
    )
