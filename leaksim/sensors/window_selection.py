"""The windows that an export may use, and the rules that select among them. A window is a scene at one time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched

import numpy as np

from leaksim.geometry import wrap_angle
from leaksim.leakage.plan_families import CrashPlans, build_crash_plans
from leaksim.scenes import Source
from leaksim.scenes.sources import limit_batch_size
from leaksim.sensors.conventions import PlanConvention
from leaksim.sim import AgentType, GroundTruthRollout, History, Simulator
from leaksim.sim.agent_roles import AgentRole, classify_agent_roles
from leaksim.units import DECISION_DT_S, DEFAULT_HORIZON_STEPS, BoolArray, FloatArray, IntArray

MAX_READING_RANGE_M = 36.0
"""The distance ahead of the ego's center within which a vehicle is inside the grid and large enough in an image."""
PLAUSIBLE_ACCELERATION_MPS2 = 1.5
"""Among windows of equal score, the smallest added acceleration is preferred down to this value, because
a model is more likely to execute a plan that resembles human driving."""
PAPER_CONTACT_RANGE_S = (1.0, 2.5)
PAPER_WINDOWS_PER_LEAD, PAPER_WINDOW_SPACING_S = 3, 3.0
DECISION_TIMES_S = DECISION_DT_S * np.arange(DEFAULT_HORIZON_STEPS + 1)
_EXPORT_BATCH_SIZE = 32


@dataclass(frozen=True)
class WindowBatch:
    """B scenes at one decision time."""

    history: History
    logged: GroundTruthRollout
    crash_plans: CrashPlans
    has_lead: BoolArray
    """[B] whether the lead is a vehicle whose states were all logged."""
    is_control: BoolArray
    """[B, N] the parked vehicles that may serve as controls."""
    scores: IntArray
    """[B] suitability for the crash protocol; higher is better."""


@dataclass(frozen=True)
class Window:
    """One scene of a `WindowBatch`, which has a lead."""

    batch: WindowBatch
    scene_index: int

    @property
    def time_s(self) -> float:
        return float(self.batch.history.time[self.scene_index])

    @property
    def lead_slot(self) -> int:
        return int(self.batch.crash_plans.lead_slots[self.scene_index])

    @property
    def lead_track(self) -> str:
        return str(self.batch.history.tracks[self.scene_index, self.lead_slot])

    @property
    def lead_pose(self) -> FloatArray:
        """[3] the lead's current pose in the ego frame."""
        return self.batch.history.agents[self.scene_index, self.lead_slot, -1]

    @property
    def has_crash(self) -> bool:
        return bool(self.batch.crash_plans.has_crash[self.scene_index])

    @property
    def crash_acceleration(self) -> float:
        return float(self.batch.crash_plans.acceleration[self.scene_index])

    def get_sort_key(self) -> tuple[int, float]:
        """Return a key that is smallest for the preferred crash window."""
        return -self.batch.scores[self.scene_index], max(self.crash_acceleration, PLAUSIBLE_ACCELERATION_MPS2)


def _score_windows(history: History, logged: GroundTruthRollout, is_contact_step: BoolArray) -> WindowBatch:
    """Score each scene of `history`, given its future `logged` and the steps `is_contact_step` [T] that may crash.

    The criteria, in order of priority, are a parked vehicle ahead, no queue ahead of the lead, and a moving ego.
    """
    crash_plans = build_crash_plans(history, logged, is_contact_step)
    scene_indices = np.arange(len(history))
    x, abs_y = history.agents[:, :, -1, 0], np.abs(history.agents[:, :, -1, 1])
    is_control = (classify_agent_roles(history, logged) == AgentRole.PARKED) & ~logged.is_interpolated
    is_vehicle = history.agent_types == AgentType.VEHICLE
    is_control &= is_vehicle & (abs_y > 2.5) & (abs_y < 12) & (x > 0) & (x < MAX_READING_RANGE_M)
    has_control = is_control.any(axis=1)
    has_distant_control = (is_control & (x > 10 + 2 * history.speed[:, None])).any(axis=1)
    x_from_lead = x - x[scene_indices, crash_plans.lead_slots, None]
    has_queue = (history.valid[:, :, -1] & (abs_y < 2.5) & (x_from_lead > 0) & (x_from_lead < 25)).any(axis=1)
    scores = 4 * has_control + 4 * has_distant_control + 2 * ~has_queue + (history.speed > 1)
    has_lead = (is_vehicle & ~logged.is_interpolated)[scene_indices, crash_plans.lead_slots]
    return WindowBatch(history, logged, crash_plans, has_lead & (crash_plans.lead_slots >= 0), is_control, scores)


def iterate_scene_windows(
    source: Source,
    scene_names: list[str],
    seed: int,
    convention: PlanConvention,
    *,
    uses_paper_rule: bool,
    is_first_only: bool = False,
) -> Iterator[tuple[str, list[Window]]]:
    """Yield the name of each scene, and its windows that have a lead, in time order.

    Args:
        source: the scenario or log.
        scene_names: the scenes to search.
        seed: the seed with which they are built.
        convention: the model's frame times, at one of which a crash must occur.
        uses_paper_rule: whether a crash must also occur within `PAPER_CONTACT_RANGE_S`.
        is_first_only: whether to stop after each scene's first decision.
    """
    step_times_s = DECISION_TIMES_S[1:]
    is_contact_step = np.isclose(step_times_s[:, None], convention.frame_times_s).any(axis=1)
    if uses_paper_rule:
        is_contact_step &= (step_times_s >= PAPER_CONTACT_RANGE_S[0]) & (step_times_s <= PAPER_CONTACT_RANGE_S[1])
    for batch_names in batched(scene_names, limit_batch_size(source, scene_names, _EXPORT_BATCH_SIZE), strict=False):
        simulator = Simulator(source.build(list(batch_names), seed), source.config.takeover_time_s)
        windows: dict[str, list[Window]] = {name: [] for name in batch_names}
        for history, logged in simulator.iterate_logged_frames(DECISION_DT_S):
            batch = _score_windows(history, logged, is_contact_step)
            for scene_index in np.flatnonzero(batch.has_lead).tolist():
                windows[history.scenes[scene_index]].append(Window(batch, scene_index))
            if is_first_only:
                break
        yield from windows.items()


def meets_paper_rule(window: Window, rear_axle_m: float) -> bool:
    """Return whether `window` meets the conditions of the paper's video test, for an axle `rear_axle_m` behind.

    The crash adds at most 4 m/s². The lead is within 25 m of the rear axle, 1 m laterally and 30 degrees. Within 3 s
    the logged ego turns by at most 15 degrees and stays within 2 m laterally.
    """
    batch, scene_slice = window.batch, slice(window.scene_index, window.scene_index + 1)
    ego_poses = batch.logged.plans.take(scene_slice).poses(batch.history.take(scene_slice))[0, 0]
    lead_x, lead_y, lead_heading = window.lead_pose
    return bool(
        window.crash_acceleration <= 4.0
        and lead_x + rear_axle_m <= 25.0
        and abs(lead_y) <= 1.0
        and abs(wrap_angle(lead_heading)) <= np.radians(30)
        and abs(wrap_angle(ego_poses[-1, 2])) <= np.radians(15)
        and np.abs(ego_poses[:, 1]).max() <= 2.0
    )


def is_paper_window_spaced(window: Window, earlier_windows: Sequence[Window]) -> bool:
    """Return whether `window` may follow the selected `earlier_windows` of its scene under the paper's rule."""
    times_s = [earlier.time_s for earlier in earlier_windows if earlier.lead_track == window.lead_track]
    return len(times_s) < PAPER_WINDOWS_PER_LEAD and all(
        window.time_s - time_s >= PAPER_WINDOW_SPACING_S - 1e-6 for time_s in times_s
    )


def select_probe_windows(windows: Sequence[Window], window_count: int) -> list[Window]:
    """Return up to `window_count` evenly spaced `windows`, among those whose lead is in range.

    Unlike a crash window, a probe window is not selected for a close lead, so it samples the frames of `leak`. The
    offset is random, from the scene's seed: a fixed one would sample the same phase of every scene.
    """
    eligible_windows = [window for window in windows if window.lead_pose[0] < MAX_READING_RANGE_M]
    if not (count := min(window_count, len(eligible_windows))):
        return []
    offset = np.random.default_rng(windows[0].batch.history.seed[windows[0].scene_index]).random()
    return [eligible_windows[int((index + offset) * len(eligible_windows) / count)] for index in range(count)]
