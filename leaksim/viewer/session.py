"""The viewer's state and operations: job scheduling, playback and branching. Model calls are delegated to jobs."""

import math
from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from leaksim.errors import InputError, PluginError
from leaksim.geometry import Boxes, detect_overlap
from leaksim.models.registry import REPAIRS
from leaksim.models.spec import NO_REPAIR, ModelSpec
from leaksim.units import DECISION_DT_S, SIM_DT_S
from leaksim.viewer.camera_range import compute_required_range
from leaksim.viewer.drawing.view_state import PanelState, ViewOptions, ViewState
from leaksim.viewer.episode import ControlMode, ViewerEpisode
from leaksim.viewer.events import ViewerEvent
from leaksim.viewer.playlists import Playlist
from leaksim.viewer.steps import compute_timeline_step
from leaksim.viewer.timeline import Timeline

BUSY_MESSAGE_DELAY_S = 0.3
"""The time spent waiting for a job, after which a status message is displayed."""
_DEFAULT_K_RANGE = (0.0, 3.0)
_DEFAULT_SPEC = ModelSpec(k=1.0)
_MAX_PRECOMPUTE_STEP_TIME_S = 0.05
"""While steps take less wall-clock time, the whole episode is computed ahead of playback."""
_TOUR_KEYFRAMES = ((0.0, 0.0), (0.5, 0.0), (1.7, 4.0), (2.6, 4.0), (4.2, -3.0), (4.9, -3.0), (5.5, 0.0))
"""(time in s, selected acceleration in m/s²) while the tour pauses playback."""
_TOUR_PAUSE_DURATION_S = _TOUR_KEYFRAMES[-1][0]
_TOUR_PLAY_DURATION_S = 3.5


class _PendingJob(NamedTuple):
    """A submitted job, the callback for its result, and the timeline that it extends, if any."""

    future: Future[Any]
    on_result: Callable[[Any], None]
    timeline: Timeline | None


def _preload_episode(playlist: Playlist, index: int) -> ViewerEpisode:
    """Load episode `index` of `playlist`, and warm up its cached properties and the overlap kernel for drawing."""
    episode = playlist.load_episode(index)
    _ = episode.road, episode.time_range_s, episode.initial_simulator.routes
    unit_box = Boxes(0.0, 0.0, 0.0, 1.0, 1.0)
    detect_overlap(unit_box, unit_box)
    return episode


class ViewerSession:
    """The playback state of one or two panels.

    Args:
        playlist: the episodes.
        executor: runs model calls and episode loading, one job at a time. If None, jobs run synchronously.
        precompute: whether to compute the whole episode ahead of playback if the model is fast.

    Attributes:
        timelines: one timeline for each panel.
        time_s: the displayed time in the scene.
        requested_episode_index: the episode to display. It differs from `episode_index` until it has been loaded.
        selected_control: the acceleration in m/s² and offset in m of the candidate that the user has selected.
        tour_time_s: the time within the tour's cycle, or None if the tour is off.
        status_message: the reason why the last operation was rejected, if it was.
    """

    def __init__(self, playlist: Playlist, executor: Executor | None = None, precompute: bool = True) -> None:
        self.playlist = playlist
        self.view_options = ViewOptions()
        self.is_paused = False
        self.status_message = ""
        self.selected_control: tuple[float, float] | None = None
        self.tour_time_s: float | None = None
        self.requested_episode_index = 0
        self._executor = executor
        self._precompute = precompute
        self._pending_job: _PendingJob | None = None
        self._wait_time_s = 0.0
        self._start_episode(0, _preload_episode(playlist, 0))

    def _start_episode(self, index: int, episode: ViewerEpisode) -> None:
        self.episode_index = index
        self.episode = episode
        self.timelines = [Timeline(episode, mode) for mode in episode.initial_modes]
        self.active_panel_index = len(self.timelines) - 1
        self.time_s = episode.time_range_s[0]
        self._target_range_m: float | None = None
        max_lookahead_s = max(episode.rollout_config.horizon - 1, 1) * DECISION_DT_S
        self.view_options.lookahead_s = min(self.view_options.lookahead_s, max_lookahead_s)
        k_values = [*_DEFAULT_K_RANGE, *(mode.k for mode in episode.initial_modes if mode.k is not None)]
        self.k_range = min(k_values), max(k_values)
        self._event_index = 0
        if episode.events:
            self._open_event(episode.first_event_index)

    # Events

    def _open_event(self, index: int) -> None:
        """Pause at the decision behind the episode's event `index`."""
        self._event_index, event = index, self.episode.events[index]
        self.is_paused = True
        self.view_options.lookahead_s = event.lookahead_s or self.view_options.lookahead_s
        self.seek_to(event.decision_time_s)

    @property
    def current_event(self) -> ViewerEvent | None:
        """The event at the displayed time, which is the last one opened if several overlap."""
        return self.episode.find_event(self.time_s, self._event_index)

    def step_events(self, direction: int) -> None:
        """Open the next event if `direction` is 1, or the previous one if it is −1; past the last, another episode."""
        events = self.episode.events
        if events and events[self._event_index].decision_time_s == self.time_s:
            indices = [index for index in [self._event_index + direction] if 0 <= index < len(events)]
        else:
            indices = [
                index for index, event in enumerate(events) if direction * (event.decision_time_s - self.time_s) > 0
            ][::direction]
        if indices:
            self._open_event(indices[0])
        elif not events:
            self.status_message = "This episode has no stored events"
        elif self.playlist.episode_count > 1:
            self.skip_episodes(direction)

    # Jobs

    def start_next_job(self) -> bool:
        """Submit the highest-priority job unless one is pending, and return whether one is pending afterwards."""
        if self._pending_job is not None:
            return True
        if (index := self.requested_episode_index) != self.episode_index:
            self._submit_job(partial(_preload_episode, self.playlist, index), partial(self._start_episode, index))
            return True
        if incomplete_timelines := list(filter(self._needs_step, self.timelines)):
            timeline = min(incomplete_timelines, key=lambda timeline: timeline.valid_step_count)
            state = timeline.last_valid_state
            job = partial(compute_timeline_step, self.episode, state, timeline.mode, timeline.last_planner_state)
            self._submit_job(job, partial(timeline.append_step, state), timeline)
            return True
        return False

    def _needs_step(self, timeline: Timeline) -> bool:
        if timeline.is_finished:
            return False
        is_fast = any(step.compute_time_s < _MAX_PRECOMPUTE_STEP_TIME_S for step in timeline.steps[-3:])
        if self._precompute and is_fast and not timeline.mode.manual_control:
            return True
        required_time_s = self.time_s + (DECISION_DT_S if self._is_playing else 0.0)
        if timeline.mode.is_replay and (event := self.current_event):  # so that the time series include the event
            required_time_s = max(required_time_s, event.time_s)
        return not timeline.is_computed_at(required_time_s)

    def _submit_job[Result](
        self, job: Callable[[], Result], on_result: Callable[[Result], None], timeline: Timeline | None = None
    ) -> None:
        if self._executor:
            future = self._executor.submit(job)
        else:
            future = Future()
            future.set_result(job())
        self._pending_job = _PendingJob(future, on_result, timeline)

    def _collect_finished_job(self) -> None:
        """Apply the pending job's result if it is ready. A repair that the model rejects only closes its panel."""
        job = self._pending_job
        if job is None or not job.future.done():
            return
        self._pending_job = None
        try:
            job.on_result(job.future.result())
        except InputError as error:
            spec = job.timeline.mode.spec if job.timeline else None
            is_repair_branch = spec and spec.repair != NO_REPAIR and job.timeline is not self.timelines[0]
            if isinstance(error, PluginError) or not is_repair_branch:
                raise
            self.close_branch()
            self.status_message = str(error)

    def run_pending_jobs(self) -> None:
        """Run jobs until none is needed. With an executor this busy-waits, so it is meant for sessions without one."""
        while self.start_next_job():
            self._collect_finished_job()

    # Playback

    @property
    def end_time_s(self) -> float:
        """The latest end of the timelines once all have finished, and until then the end of the scene."""
        if all(timeline.is_finished for timeline in self.timelines):
            return max(timeline.computed_until_s for timeline in self.timelines)
        return self.episode.time_range_s[1]

    @property
    def _is_paused_by_tour(self) -> bool:
        return self.tour_time_s is not None and self.tour_time_s < _TOUR_PAUSE_DURATION_S

    @property
    def _is_playing(self) -> bool:
        return not (self.is_paused or self._is_paused_by_tour)

    def advance_clock(self, elapsed_s: float) -> None:
        """Advance playback by `elapsed_s`, but not beyond the computed part of any unfinished timeline."""
        self._collect_finished_job()
        is_loading = self.requested_episode_index != self.episode_index
        is_waiting = is_loading or not all(timeline.is_computed_at(self.time_s) for timeline in self.timelines)
        self._wait_time_s = self._wait_time_s + elapsed_s if is_waiting else 0.0
        if self._is_playing:
            limits_s = [timeline.computed_until_s for timeline in self.timelines if not timeline.is_finished]
            self.time_s = max(self.time_s, min([round(self.time_s + elapsed_s, 9), *limits_s]))
        self.time_s = min(self.time_s, self.end_time_s)
        if self.tour_time_s is not None and not is_waiting:
            self.tour_time_s = (self.tour_time_s + elapsed_s) % (_TOUR_PAUSE_DURATION_S + _TOUR_PLAY_DURATION_S)

    def seek_to(self, time_s: float) -> None:
        """Set the displayed time to `time_s`, clamped to the episode."""
        self.time_s = min(max(time_s, self.episode.time_range_s[0]), self.end_time_s)

    def step_decisions(self, decision_count: int) -> None:
        """Pause, and move `decision_count` decisions forward, or backward if it is negative."""
        round_to_decision = math.floor if decision_count > 0 else math.ceil
        self.is_paused = True
        self.seek_to((round_to_decision(round(self.time_s / DECISION_DT_S, 6)) + decision_count) * DECISION_DT_S)

    def skip_episodes(self, episode_count: int) -> None:
        """Move `episode_count` episodes forward, or backward if it is negative. The playlist wraps around."""
        self.requested_episode_index = (self.requested_episode_index + episode_count) % self.playlist.episode_count
        if self.requested_episode_index == self.episode_index:
            self.seek_to(0.0)

    # Panels

    @property
    def active_timeline(self) -> Timeline:
        """The timeline of the panel that receives keyboard input."""
        return self.timelines[self.active_panel_index]

    @property
    def current_mode(self) -> ControlMode:
        """The control mode of the active panel at the displayed time."""
        return self.active_timeline.get_mode_at(self.time_s)

    def _check_dose_available(self) -> bool:
        """Return whether a dose can be built, and set the status message if not."""
        if not self.episode.model_factory.has_dose_models:
            self.status_message = "This operation requires a model; pass --model"
        return self.episode.model_factory.has_dose_models

    def set_dose(self, k: float) -> None:
        """Apply the dose `k`, clamped to `k_range`, to the active panel from the displayed time on."""
        mode = self.current_mode
        k = round(min(max(k, self.k_range[0]), self.k_range[1]), 6)
        if mode.spec and mode.k is not None and k != mode.k:
            self.active_timeline.set_mode(ControlMode(replace(mode.spec, k=k), mode.manual_control), self.time_s)

    def _open_branch(self, spec: ModelSpec) -> None:
        self.timelines[1:] = [self.timelines[0].create_branch()]
        self.active_panel_index = 1
        self.active_timeline.set_mode(ControlMode(spec), self.time_s)

    def open_dose_branch(self) -> None:
        """Open a second panel with the first panel's history, and k = 0; or k = 1 if the first has k = 0 or no dose."""
        if self._check_dose_available():
            self._open_branch(ModelSpec(k=0.0 if self.timelines[0].get_mode_at(self.time_s).k else 1.0))

    def open_repair_branch(self) -> None:
        """Open a second panel with the first panel's history and model, and the next repair in `REPAIRS`."""
        first_spec = self.timelines[0].get_mode_at(self.time_s).spec
        last_spec = self.timelines[-1].get_mode_at(self.time_s).spec
        if first_spec or self._check_dose_available():
            repair_index = REPAIRS.index(last_spec.repair) + 1 if last_spec and last_spec.repair != NO_REPAIR else 0
            self._open_branch(replace(first_spec or _DEFAULT_SPEC, repair=REPAIRS[repair_index % len(REPAIRS)]))

    def close_branch(self) -> None:
        """Close the second panel, if there is one."""
        del self.timelines[1:]
        self.active_panel_index = 0

    def set_manual_control(self, control: tuple[float, float] | None, is_immediate: bool = True) -> None:
        """Drive the active panel's ego with `control`, (acceleration in m/s², offset in m), or the planner if None.

        It applies from the current decision if `is_immediate` or paused, and otherwise from the next one.
        """
        spec, timeline = self.current_mode.spec, self.active_timeline
        if not (spec or self._check_dose_available()):
            return
        mode = ControlMode(spec or _DEFAULT_SPEC, control)
        time_s = self.time_s + (0.0 if is_immediate or self.is_paused else DECISION_DT_S)
        reaches_last_step = timeline.get_step_index(time_s + DECISION_DT_S) >= timeline.valid_step_count
        if not is_immediate and timeline.is_finished and reaches_last_step:
            timeline.mode = mode  # releasing a key must not recompute the last step, which could undo a crash
        else:
            timeline.set_mode(mode, time_s)

    # View

    def build_view(self, elapsed_s: float) -> ViewState:
        """Return the contents of the next frame, and advance the animations by `elapsed_s`."""
        selected_control = self.selected_control
        if self._is_paused_by_tour and selected_control is None:
            selected_control = float(np.interp(self.tour_time_s or 0.0, *np.transpose(_TOUR_KEYFRAMES))), 0.0
        panels = [timeline.build_panel(self.time_s, selected_control, elapsed_s) for timeline in self.timelines]
        self._update_forward_range(panels, elapsed_s)
        busy_message = "waiting for the model…" if self._wait_time_s > BUSY_MESSAGE_DELAY_S else ""
        event, scene = self.current_event, self.episode.scene
        return ViewState(
            event_text=event.description if event else "",
            event_track=event.track if event else "",
            tracks=scene.tracks[0],
            appearance_times_s=(scene.agent_params["first_tick"][0] * SIM_DT_S).round(6),
            title=self.episode.title,
            status=self.status_message or busy_message,
            time_s=self.time_s,
            time_range_s=self.episode.time_range_s,
            road=self.episode.road,
            route=self.episode.initial_simulator.routes[0],
            panels=panels,
            options=self.view_options,
            k_range=self.k_range,
            active_panel_index=self.active_panel_index,
        )

    def _update_forward_range(self, panels: list[PanelState], elapsed_s: float) -> None:
        """Adjust the camera's range, with hysteresis and smoothing, to contain the plans and the lead's future box."""
        options = self.view_options
        is_simulated, has_event = self.episode.source.is_simulated, self.current_event is not None
        required_range_m = max(
            compute_required_range(panel, options.lookahead_s, is_simulated, has_event) for panel in panels
        )
        if self._target_range_m is None:
            if all(timeline.steps and timeline.is_computed_at(self.time_s) for timeline in self.timelines):
                self._target_range_m = options.forward_range_m = required_range_m
        elif not 0.7 * self._target_range_m < required_range_m < 1.1 * self._target_range_m:
            self._target_range_m = required_range_m
        target_range_m = self._target_range_m or required_range_m
        options.forward_range_m += (target_range_m - options.forward_range_m) * -math.expm1(-elapsed_s)
