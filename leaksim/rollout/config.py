"""The settings of a closed-loop rollout, and the simulator and task that they define."""

import math
from dataclasses import dataclass, replace

from leaksim.errors import InputError
from leaksim.models import WorldModel
from leaksim.models.validation import count_past_ticks
from leaksim.planning import Task
from leaksim.scenes import SceneBatch, SceneConfig
from leaksim.sim import Simulator
from leaksim.sim.simulator import check_sequence_lengths, compute_first_decision_tick
from leaksim.units import (
    DECISION_DT_S,
    DEFAULT_HISTORY_STEPS,
    DEFAULT_HORIZON_STEPS,
    DEFAULT_MAX_RISK,
    TICKS_PER_DECISION,
    IntArray,
)

MAX_RISK_LIMIT = 0.99


@dataclass(frozen=True)
class RolloutConfig:
    """The settings of a closed-loop rollout.

    Attributes:
        scene_config: the settings of the scenes' source.
        headway: the planner's time headway in s.
        history: the number of states in a history.
        horizon: the number of states in a plan.
        max_risk: as in `Task`.
        past_ticks: the length of the record for models that declare a rate. `support_models` sets it.
    """

    scene_config: SceneConfig
    headway: float
    history: int = DEFAULT_HISTORY_STEPS
    horizon: int = DEFAULT_HORIZON_STEPS
    max_risk: float = DEFAULT_MAX_RISK
    past_ticks: int = 0

    def __post_init__(self) -> None:
        check_sequence_lengths(self.history, self.horizon)
        if not (math.isfinite(self.headway) and self.headway >= 0):
            raise InputError(f"headway must be finite and at least 0 s, not {self.headway}")
        if not 0 <= self.max_risk <= MAX_RISK_LIMIT:
            raise InputError(f"--max-risk must be a probability from 0 to {MAX_RISK_LIMIT:g}, not {self.max_risk}")

    @staticmethod
    def create(
        scene_config: SceneConfig,
        headway: float | None = None,
        history: int = DEFAULT_HISTORY_STEPS,
        horizon: int = DEFAULT_HORIZON_STEPS,
        max_risk: float = DEFAULT_MAX_RISK,
    ) -> RolloutConfig:
        """Create a config from its attributes. `headway` in s defaults to that of `scene_config`."""
        return RolloutConfig(
            scene_config, float(scene_config.headway if headway is None else headway), history, horizon, max_risk
        )

    @property
    def first_decision_time_s(self) -> float:
        """The time in a scene at which the planner takes over."""
        return (
            compute_first_decision_tick(self.scene_config.takeover_time_s, self.history)
            / TICKS_PER_DECISION
            * DECISION_DT_S
        )

    def support_models(self, *models: WorldModel) -> RolloutConfig:
        """Return this config with a record of the past that is long enough for each of `models`."""
        past_ticks = max([self.past_ticks, *(count_past_ticks(model, self.history) for model in models)])
        return self if past_ticks == self.past_ticks else replace(self, past_ticks=past_ticks)

    def create_simulator(self, scenes: SceneBatch) -> Simulator:
        """Create a simulator of `scenes`, at their first decision."""
        return Simulator(scenes, self.scene_config.takeover_time_s, self.history, self.horizon, self.past_ticks)

    def create_task(self, simulator: Simulator, episode_indices: IntArray) -> Task:
        """Create the planner's task for the episodes at `episode_indices` of `simulator`."""
        return Task(
            desired_speed=simulator.scenes.agent_params["desired_speed"][episode_indices, 0],
            headway=self.headway,
            rear_check=self.scene_config.has_reactive_agents,
            horizon=self.horizon,
            offsets=self.scene_config.offsets,
            max_lateral_deviation_m=self.scene_config.max_lateral_deviation_m,
            road_end_stations=simulator.scenes.road_end_stations[episode_indices],
            max_risk=self.max_risk,
        )
