"""The computed steps of one panel. A change of control mode invalidates the steps from that time on."""

import math
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from leaksim.render.traffic import TrafficState, create_end_label
from leaksim.rollout import Trace, compute_episode_metrics
from leaksim.sim import SimulatorState
from leaksim.units import DECISION_DT_S, SIM_DT_S, FloatArray
from leaksim.viewer.drawing.view_state import PanelState
from leaksim.viewer.episode import ControlMode, ViewerEpisode
from leaksim.viewer.steps import PER_DECISION_TRACE_FIELDS, TimelineStep

_BLEND_RATE_PER_S = 9.0
"""The rate of the exponential transition of the future boxes from one candidate to another."""
_MIN_PLOT_INTERVAL_S = 0.15
"""The minimum time between updates of the plotted trace. Each redraws the time series, and precomputation changes the
trace in every frame."""


class Timeline:
    """One panel's rollout of `episode`.

    Attributes:
        mode: the control mode of the next step.
        steps: the valid steps, followed by at most one stale step. That one was computed under a previous mode, and is
            displayed until its replacement is ready.
        valid_step_count: the number of valid steps.
        trace: the trace of `steps`. It is replaced on every change, and never modified in place.
    """

    def __init__(self, episode: ViewerEpisode, mode: ControlMode) -> None:
        self.episode = episode
        self.mode = mode
        self.steps: list[TimelineStep] = []
        self.valid_step_count = 0
        self.trace = Trace.create_empty(episode.initial_simulator)
        self._blend_weights: FloatArray = np.empty(0)
        self._plotted_trace, self._plot_age_s = self.trace, math.inf
        self._counted_step: TimelineStep | None = None
        self._event_counts_text = ""

    def create_branch(self) -> Timeline:
        """Return an independent timeline that shares the steps computed so far."""
        branch = copy(self)
        branch.steps = list(self.steps)
        return branch

    @property
    def last_valid_state(self) -> SimulatorState:
        """The state from which the next step starts."""
        if self.valid_step_count:
            return self.steps[self.valid_step_count - 1].state_after
        return self.episode.initial_simulator.state

    @property
    def last_planner_state(self) -> dict[Any, Any]:
        """The planner's state from which the next step starts. It must not be modified."""
        return self.steps[self.valid_step_count - 1].planner_state_after if self.valid_step_count else {}

    @property
    def is_finished(self) -> bool:
        """Whether the valid steps reach the end of the episode."""
        return bool(self.last_valid_state.episodes["is_done"][0])

    @property
    def computed_until_s(self) -> float:
        """The latest time that can be displayed."""
        return round(self.episode.time_range_s[0] + SIM_DT_S * int(self.trace.tick_metrics["is_valid"].sum()), 6)

    def get_step_index(self, time_s: float) -> int:
        """Return the index of the step that contains `time_s`, whether or not it has been computed."""
        return math.floor((time_s - self.episode.time_range_s[0]) / DECISION_DT_S + 1e-9)

    def is_computed_at(self, time_s: float) -> bool:
        """Return whether no further step is needed to display `time_s`."""
        return self.is_finished or self.get_step_index(time_s) < self.valid_step_count

    def get_mode_at(self, time_s: float) -> ControlMode:
        """Return the control mode at `time_s`."""
        if not self.is_computed_at(time_s):
            return self.mode
        return self.steps[min(self.get_step_index(time_s), self.valid_step_count - 1)].mode

    def set_mode(self, mode: ControlMode, time_s: float) -> None:
        """Apply `mode` from the step that contains `time_s`, and at the latest from the episode's last step."""
        max_valid_count = self.valid_step_count - 1 if self.is_finished else self.valid_step_count
        self.mode = mode
        self.valid_step_count = min(self.get_step_index(time_s), max_valid_count)
        del self.steps[self.valid_step_count + 1 :]
        self.trace = self._copy_trace_prefix(len(self.steps))

    def append_step(self, start_state: SimulatorState, step: TimelineStep) -> None:
        """Add `step` after the valid steps. Discard it if its `start_state` is no longer the last valid state."""
        if start_state is not self.last_valid_state:
            return
        step_index = self.valid_step_count
        self.steps[step_index:] = [step]
        self.trace = self._copy_trace_prefix(step_index)
        for name, value in step.trace_values.items():
            getattr(self.trace, name)[0, step_index] = value
        if step.mode == self.mode:
            self.valid_step_count += 1

    def _copy_trace_prefix(self, step_count: int) -> Trace:
        """Return a full-length copy of the trace in which only the first `step_count` decisions are filled."""
        trace = Trace.create_empty(self.episode.initial_simulator)
        for name in PER_DECISION_TRACE_FIELDS:
            getattr(trace, name)[:, :step_count] = getattr(self.trace, name)[:, :step_count]
        return trace

    def build_panel(self, time_s: float, selected_control: tuple[float, float] | None, elapsed_s: float) -> PanelState:
        """Return the panel at `time_s`, and advance its animation by `elapsed_s`.

        The highlighted plan is the one nearest to `selected_control`, (acceleration, offset), or else the chosen one.
        """
        k = self.get_mode_at(time_s).k
        if not self.steps:
            traffic = TrafficState.from_simulator(self.episode.initial_simulator)
            return PanelState(k=k, traffic=traffic, blend_weights=self._blend_weights, trace=self.trace)
        time_s = min(time_s, self.computed_until_s)
        step_index = min(self.get_step_index(time_s), len(self.steps) - 1)
        step = self.steps[step_index]
        fraction = (time_s - step.traffic_before.time_s) / DECISION_DT_S
        traffic = step.traffic_before.interpolate_to(step.traffic_after, fraction)
        highlighted_index = 0
        if overlay := step.overlay:
            default_index = overlay.chosen_index if step.mode.plan_index is None else step.mode.plan_index
            highlighted_index = overlay.find_nearest_plan(selected_control) if selected_control else default_index
            target_weights = (np.arange(len(overlay.plan_states)) == highlighted_index).astype(float)
            previous_weights = (
                self._blend_weights if self._blend_weights.shape == target_weights.shape else target_weights
            )
            self._blend_weights = target_weights + (previous_weights - target_weights) * math.exp(
                -_BLEND_RATE_PER_S * elapsed_s
            )
        self._plot_age_s += elapsed_s
        if self._plotted_trace is not self.trace and self._plot_age_s >= _MIN_PLOT_INTERVAL_S:
            self._plotted_trace, self._plot_age_s = self.trace, 0.0
        if step is not self._counted_step:
            self._counted_step, self._event_counts_text = step, self._format_event_counts(step_index + 1)
        end_label = None
        if time_s == self.computed_until_s:
            tick_metrics = step.trace_values["tick_metrics"]
            is_at_road_end = (tick_metrics["is_valid"] & tick_metrics["is_at_road_end"]).any()
            end_label = create_end_label(step.state_after.episodes["crash"][0], is_at_road_end)
        return PanelState(
            label=step.label,
            k=k,
            traffic=traffic,
            overlay=overlay,
            highlighted_index=highlighted_index,
            blend_weights=self._blend_weights,
            trace=self._plotted_trace,
            metrics_text=f"{traffic.speeds[0]:.1f} m/s · {self._event_counts_text}",
            no_model_message=self.episode.no_model_message,
            end_label=end_label,
        )

    def _format_event_counts(self, step_count: int) -> str:
        prefix_fields = {name: getattr(self.trace, name)[:, :step_count] for name in PER_DECISION_TRACE_FIELDS}
        metrics = compute_episode_metrics(replace(self.trace, **prefix_fields))
        hard_brake_count, near_miss_count = metrics["hard_brakes"][0], metrics["near_misses"][0]
        hard_brake_noun = "hard brake" if hard_brake_count == 1 else "hard brakes"
        near_miss_noun = "near-miss" if near_miss_count == 1 else "near-misses"
        return f"{hard_brake_count} {hard_brake_noun} · {near_miss_count} {near_miss_noun}"
