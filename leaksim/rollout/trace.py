"""The record of a closed-loop rollout, with an entry for each episode and decision."""

from dataclasses import dataclass

import numpy as np

from leaksim.scenes.batch import Behavior
from leaksim.sim import Simulator
from leaksim.sim.state import TICK_METRICS_DTYPE
from leaksim.units import SIM_DT_S, TICKS_PER_DECISION, BoolArray, FloatArray, IntArray, RecordArray

EGO_STATE_DTYPE = np.dtype([(name, "f8") for name in ("x", "y", "heading", "speed", "station", "offset")])
"""The fields of `AGENT_STATE_DTYPE` that a trace records for the ego."""


@dataclass(frozen=True)
class Trace:
    """B episodes of up to D decisions.

    Attributes:
        start_station_m: [B] the ego's station in m at the first decision.
        log_end_station_m: [B] the station in m at which the logged path ends; infinity in a scenario.
        max_duration_s: [B] the duration of an episode that neither crashes nor reaches the end of the known road.
        is_active: [B, D] False after the episode has ended.
        chosen_plans: [B, D, T, 2] the progress and offset in m of each chosen plan; NaN for the logged driver. A plan
            that is shorter than the horizon T is extended at its last step's speed.
        ego_before: [B, D] of `EGO_STATE_DTYPE`, at each decision.
        ego_after: [B, D] the same, one decision later.
        acceleration: [B, D] the ego's acceleration in m/s².
        is_hard_brake: [B, D] whether the decision is a hard brake.
        is_unnecessary_brake: [B, D] whether it is a hard brake for which `is_brake_unnecessary` holds.
        has_no_safe_plan: [B, D] whether the planner predicted no candidate to be safe.
        has_run_red_light: [B, D] whether the ego passed a signal that was red at the decision.
        tick_metrics: [B, D, TICKS_PER_DECISION] of `TICK_METRICS_DTYPE`.
    """

    start_station_m: FloatArray
    log_end_station_m: FloatArray
    max_duration_s: FloatArray
    is_active: BoolArray
    chosen_plans: FloatArray
    ego_before: RecordArray
    ego_after: RecordArray
    acceleration: FloatArray
    is_hard_brake: BoolArray
    is_unnecessary_brake: BoolArray
    has_no_safe_plan: BoolArray
    has_run_red_light: BoolArray
    tick_metrics: RecordArray

    @property
    def executed_steps(self) -> FloatArray:
        """[B, D, 2] the first step of each of `chosen_plans`."""
        return self.chosen_plans[:, :, 0]

    @staticmethod
    def create_empty(simulator: Simulator) -> Trace:
        """Create an empty trace for the episodes of `simulator`, which must be at its first decision."""
        end_ticks = simulator.state.episodes["end_tick"]
        ego_params = simulator.scenes.agent_params[:, 0]
        shape = len(end_ticks), int(end_ticks.max() - simulator.first_decision_tick) // TICKS_PER_DECISION
        last_logged_stations = simulator.scenes.tick_values[np.arange(len(end_ticks)), ego_params["last_tick"]]
        return Trace(
            start_station_m=simulator.state.agent_states["station"][:, 0].copy(),
            log_end_station_m=np.where(ego_params["behavior"] == Behavior.REPLAY, last_logged_stations, np.inf),
            max_duration_s=(end_ticks - simulator.first_decision_tick) * SIM_DT_S,
            is_active=np.zeros(shape, dtype=bool),
            chosen_plans=np.full((*shape, simulator.horizon, 2), np.nan),
            ego_before=np.zeros(shape, EGO_STATE_DTYPE),
            ego_after=np.zeros(shape, EGO_STATE_DTYPE),
            acceleration=np.zeros(shape),
            is_hard_brake=np.zeros(shape, dtype=bool),
            is_unnecessary_brake=np.zeros(shape, dtype=bool),
            has_no_safe_plan=np.zeros(shape, dtype=bool),
            has_run_red_light=np.zeros(shape, dtype=bool),
            tick_metrics=np.zeros((*shape, TICKS_PER_DECISION), TICK_METRICS_DTYPE),
        )

    @staticmethod
    def get_decision_index(simulator: Simulator, episode_indices: IntArray) -> IntArray:
        """Return the index of the next decision in each of the episodes at `episode_indices` of `simulator`."""
        return (simulator.state.episodes["tick"][episode_indices] - simulator.first_decision_tick) // TICKS_PER_DECISION
