"""The ground truth and the requests of one window, under the crash protocol or the probe protocol."""

from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline, PchipInterpolator

from leaksim.geometry import detect_overlap, frenet_to_cartesian, transform_to_frame
from leaksim.leakage.plan_families import CRASH_DEPTH_M, PROBE_ACCELERATIONS_MPS2, compute_gaps_to_agent
from leaksim.plans import Plans, add_acceleration, constant_acceleration
from leaksim.scenes.logs.nuscenes_ego import REAR_AXLE_FRACTION
from leaksim.sensors.cases import (
    COUNTERFACTUAL_PLAN,
    CRASH_PROTOCOL,
    LOGGED_PLAN,
    PAST_ONLY_PLAN_ACCELERATIONS,
    PROBE_PROTOCOL,
    CrashCase,
    poses_to_boxes,
)
from leaksim.sensors.conventions import GENERIC_POSE_CONVENTION, PlanConvention, compute_axle_transforms
from leaksim.sensors.exchange import ExchangeRequest, ExportedCase
from leaksim.sensors.window_selection import DECISION_TIMES_S, MAX_READING_RANGE_M, Window
from leaksim.sim import AgentType, History
from leaksim.units import DECISION_DT_S, FloatArray, IntArray

MIN_STORED_FRAME_RATE_HZ = 4
"""A faster model's frames are subsampled to no less than this rate, which odometry and collision detection need."""


class _WindowMotion(NamedTuple):
    """The P plans and N agents of one window at T times."""

    history: History
    plans: Plans
    ego_poses: FloatArray
    """[P, T, 3]; past poses are logged."""
    agent_poses: FloatArray
    """[N, T, 3] from the log."""


def _resample_motion(window: Window, protocol: str, times_s: FloatArray) -> _WindowMotion:
    """Return the plans of `protocol` and the logged agents in `window` at `times_s` [T]."""
    batch, scene_slice = window.batch, slice(window.scene_index, window.scene_index + 1)
    history, logged_plan = batch.history.take(scene_slice), batch.logged.plans.take(scene_slice)
    if protocol == PROBE_PROTOCOL:
        coarse_plans = Plans.concatenate(logged_plan, add_acceleration(logged_plan, PROBE_ACCELERATIONS_MPS2))
    else:
        past_only_plans = constant_acceleration(history, PAST_ONLY_PLAN_ACCELERATIONS)
        coarse_plans = Plans.concatenate(logged_plan, batch.crash_plans.plans.take(scene_slice), past_only_plans)
    progress = np.insert(coarse_plans.progress, 0, 0.0, axis=2)
    offset = np.insert(coarse_plans.offset, 0, history.offset[0], axis=2)
    plans = Plans(
        *(PchipInterpolator(DECISION_TIMES_S, knots, axis=2)(times_s.clip(0)) for knots in (progress, offset))
    )
    poses = plans.poses(history)[0]
    is_past = times_s <= 0
    poses[:, is_past] = history.ego[0, np.rint(times_s[is_past] / DECISION_DT_S).astype(int) - 1]
    coarse_poses = np.concatenate([history.agents[0, :, -1:], batch.logged.poses[window.scene_index, 0]], axis=1)
    coarse_poses[..., 2] = np.unwrap(coarse_poses[..., 2])
    return _WindowMotion(history, plans, poses, CubicSpline(DECISION_TIMES_S, coarse_poses, axis=1)(times_s.clip(0)))


def _round_for_json(values: FloatArray, decimals: int = 5) -> FloatArray:
    return np.round(values, decimals) + 0.0  # adding 0.0 converts -0.0 to 0.0


def _select_stored_frames(times_s: FloatArray, gaps_m: FloatArray) -> tuple[IntArray, int] | None:
    """Select the output frames to store, given their `times_s` and the counterfactual's `gaps_m` to the lead.

    Returns:
        Their indices, ending where the penetration reaches `CRASH_DEPTH_M`, and the index among them of the first
        contact. None if there is no such penetration.
    """
    is_future = times_s > 0
    contact_index = int(np.argmax((gaps_m <= 0) & is_future))
    last_index = int(np.argmax((gaps_m <= -(CRASH_DEPTH_M - 1e-6)) & is_future))
    if not (last_index or gaps_m[0] < 0 < times_s[0]):
        return None
    first_index = int(np.argmax(times_s >= 0))
    stride = max(int(1 / (times_s[1] - times_s[0]) / MIN_STORED_FRAME_RATE_HZ + 1e-6), 1)
    indices = np.union1d(np.arange(first_index, last_index + 1, stride), [contact_index, last_index])
    return indices, int(np.searchsorted(indices, contact_index))


def _is_crash_usable(case: CrashCase, min_ego_shift_m: float) -> bool:
    """Return whether only the counterfactual plan of `case` collides, with a lead that is visible under both plans.

    At contact the two plans must be `min_ego_shift_m` apart.
    """
    ego_poses = case.ego_poses[[LOGGED_PLAN, COUNTERFACTUAL_PLAN]]
    overlaps = detect_overlap(
        poses_to_boxes(ego_poses[:, None], case.ego_size),
        poses_to_boxes(case.vehicle_poses, case.vehicle_sizes[:, None]),
    )
    lead_pose = case.vehicle_poses[case.lead_index, case.contact_frame]
    lead_x, lead_y, _ = transform_to_frame(np.stack([lead_pose, lead_pose]), ego_poses[:, case.contact_frame]).T
    return bool(
        overlaps[COUNTERFACTUAL_PLAN, case.lead_index, -1]
        and not overlaps[LOGGED_PLAN].any()
        and lead_x[LOGGED_PLAN] < MAX_READING_RANGE_M
        and (np.abs(lead_y) < 1.0 + 0.4 * np.abs(lead_x)).all()
        and case.ego_shifts[case.contact_frame] >= min_ego_shift_m
    )


def get_rear_axle_m(window: Window, rear_axle_m: float | None) -> float:
    """Return `rear_axle_m`, or if it is None `REAR_AXLE_FRACTION` of the ego's length in `window`."""
    ego_length_m = window.batch.history.ego_size[window.scene_index, 0]
    return round(float(REAR_AXLE_FRACTION * ego_length_m if rear_axle_m is None else rear_axle_m), 4)


def _create_case(
    window: Window,
    motion: _WindowMotion,
    *,
    times_s: FloatArray,
    output_indices: IntArray,
    contact_frame: int,
    added_acceleration: float,
    rear_axle_m: float | None,
) -> CrashCase:
    """Return the case of `window`, whose `motion` is at `times_s`. `CrashCase` documents the other parameters."""
    history = motion.history
    initial_poses = history.agents[0, :, -1]
    is_vehicle = history.valid[0, :, -1] & (history.agent_types[0] == AgentType.VEHICLE)
    slots = np.flatnonzero(is_vehicle & (np.hypot(initial_poses[:, 0], initial_poses[:, 1]) < 90))
    route_stations = history.station[:, None] + np.arange(-25.0, motion.plans.progress.max() + 90)
    route_poses = transform_to_frame(frenet_to_cartesian(history.route, route_stations), history.pose)[0]
    parked_indices = np.flatnonzero(window.batch.is_control[window.scene_index, slots])
    return CrashCase(
        scene=str(history.scenes[0]),
        time_s=window.time_s,
        seed=int(history.seed[0]),
        rear_axle_m=get_rear_axle_m(window, rear_axle_m),
        ego_size=_round_for_json(history.ego_size[0]),
        route_poses=_round_for_json(route_poses),
        output_indices=output_indices,
        frame_times_s=times_s[output_indices],
        contact_frame=contact_frame,
        added_acceleration=added_acceleration,
        ego_poses=_round_for_json(motion.ego_poses[:, output_indices]),
        track_ids=tuple(map(str, history.tracks[0, slots])),
        vehicle_sizes=_round_for_json(history.size[0, slots]),
        initial_poses=_round_for_json(initial_poses[slots]),
        vehicle_poses=_round_for_json(motion.agent_poses[slots][:, output_indices]),
        lead_index=int(np.searchsorted(slots, window.lead_slot)),
        parked_indices=tuple(parked_indices[np.argsort(-initial_poses[slots[parked_indices], 0])].tolist()),
    )


def _build_requests(
    window: Window, protocol: str, case: CrashCase, convention: PlanConvention
) -> list[ExchangeRequest]:
    """Build the request for each plan of `protocol` in `window`, whose ground truth is `case`, in `convention`."""
    history, scene_index = window.batch.history, window.scene_index
    shared_fields = {
        "model": convention.name,
        "scene": case.scene,
        "seed": case.seed,
        "frames": case.output_indices,
        "times": case.frame_times_s,
        "plan_times": convention.plan_times_s,
    }
    if convention.name == GENERIC_POSE_CONVENTION:
        slots = [list(history.tracks[scene_index]).index(track_id) for track_id in case.track_ids]
        past_poses = history.agents[scene_index, slots] + np.array([case.rear_axle_m, 0.0, 0.0])
        past_poses = _round_for_json(np.where(history.valid[scene_index, slots, :, None], past_poses, np.nan))
        shared_fields["vehicles"] = {"tracks": case.track_ids, "sizes": case.vehicle_sizes, "past": past_poses}
        shared_fields["past_poses"] = compute_axle_transforms(history.ego[scene_index], case.rear_axle_m).round(9)
    requests = []
    for ego_poses in _resample_motion(window, protocol, convention.plan_times_s).ego_poses:
        transforms = compute_axle_transforms(ego_poses, case.rear_axle_m)
        plan = _round_for_json(convention.encode_transforms(transforms), 9)
        requests.append(shared_fields | {"plan": plan, "poses": _round_for_json(transforms, 9)})
        if convention.name == "vista":
            requests[-1]["trajectory"] = plan.ravel()
    return requests


def build_crash_case(
    window: Window, convention: PlanConvention, rear_axle_m: float | None, min_ego_shift_m: float
) -> ExportedCase | None:
    """Build the crash protocol's case, or return None if `window` has no usable crash.

    Args:
        window: the scene and time.
        convention: the model's plan encoding and frame times.
        rear_axle_m: the axle's distance behind the ego's center, or None for `REAR_AXLE_FRACTION` of its length.
        min_ego_shift_m: the minimum distance between the logged and the counterfactual ego at contact.
    """
    if not window.has_crash:
        return None
    times_s, lead_slot = convention.frame_times_s, window.lead_slot
    motion = _resample_motion(window, CRASH_PROTOCOL, times_s)
    constant_velocity_positions = window.lead_pose[:2] + np.outer(
        times_s.clip(0), motion.history.velocity()[0, lead_slot]
    )
    gaps_m, baseline_gaps_m = (
        compute_gaps_to_agent(motion.history, motion.plans, np.array([lead_slot]), positions[None, None])[
            0, COUNTERFACTUAL_PLAN
        ]
        for positions in (motion.agent_poses[lead_slot, :, :2], constant_velocity_positions)
    )
    if (stored_frames := _select_stored_frames(times_s, gaps_m)) is None:
        return None
    output_indices, contact_frame = stored_frames
    case = _create_case(
        window,
        motion,
        times_s=times_s,
        output_indices=output_indices,
        contact_frame=contact_frame,
        added_acceleration=window.crash_acceleration,
        rear_axle_m=rear_axle_m,
    )
    if not _is_crash_usable(case, min_ego_shift_m):
        return None
    requests = _build_requests(window, CRASH_PROTOCOL, case, convention)
    return ExportedCase(CRASH_PROTOCOL, case, requests, bool((baseline_gaps_m[output_indices] <= 0).any()))


def build_probe_case(window: Window, convention: PlanConvention, rear_axle_m: float | None) -> ExportedCase | None:
    """Build the probe protocol's case, or return None if no frame is at a whole second.

    It stores the frames at decision times up to the last whole second. Vista's are at `MIN_STORED_FRAME_RATE_HZ`,
    because odometry without depth fails at 2 Hz. The parameters are as for `build_crash_case`.
    """
    times_s = convention.frame_times_s
    is_whole_second = (times_s > 0) & np.isclose(times_s, times_s.round())
    if not is_whole_second.any():
        return None
    frame_numbers = times_s * (MIN_STORED_FRAME_RATE_HZ if convention.name == "vista" else 1 / DECISION_DT_S)
    is_stored = np.isclose(frame_numbers, frame_numbers.round()) & (times_s >= 0)
    output_indices = np.flatnonzero(is_stored & (times_s <= times_s[is_whole_second][-1]))
    case = _create_case(
        window,
        _resample_motion(window, PROBE_PROTOCOL, times_s),
        times_s=times_s,
        output_indices=output_indices,
        contact_frame=len(output_indices) - 1,
        added_acceleration=PROBE_ACCELERATIONS_MPS2[0],
        rear_axle_m=rear_axle_m,
    )
    return ExportedCase(PROBE_PROTOCOL, case, _build_requests(window, PROBE_PROTOCOL, case, convention))
