"""The `Planner` protocol, with its input `Task` and its output `Decision`."""

from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from leaksim.models import WorldModel
from leaksim.plans import Plans
from leaksim.sim import History
from leaksim.sim.measurements import Measurements
from leaksim.units import DEFAULT_MAX_RISK, BoolArray, FloatArray, IntArray

type EpisodeStates = tuple[dict[Any, Any], ...]
"""One dict for each episode, in which a planner keeps its state between decisions."""


def create_episode_states(episode_count: int) -> EpisodeStates:
    """Return the states of `episode_count` episodes at their first decision."""
    return tuple({} for _ in range(episode_count))


@dataclass(frozen=True)
class Task:
    """The planner's objective and constraints in B scenes.

    Attributes:
        desired_speed: [B] in m/s.
        headway: the time headway to the lead, in s.
        rear_check: whether the gap to agents behind is checked. It is off where they cannot react.
        horizon: the number of states in a plan.
        offsets: the ego's minimum (right, negative) and maximum (left) lateral offset from the route, in m.
        max_lateral_deviation_m: how far an agent may deviate laterally from its current course within the horizon.
        road_end_stations: [B] the station in m beyond which a log's route is extrapolated; infinity in a scenario.
        max_risk: the highest probability of a violation, over a prediction's modes, with which a plan is safe.
        episode_states: a dict for each scene, which is empty at its first decision and persists until its episode ends.
        measurements: what poses 0.5 s apart do not determine, in SI units: `ego_velocity` [B, 2] and
            `agent_velocities` [B, N, 2] in the world frame, and `ego_acceleration`, `ego_yaw` (relative to the route),
            `lead_gap` (inf without a lead) and `lead_speed`, each [B].
    """

    desired_speed: FloatArray
    headway: float
    rear_check: bool
    horizon: int
    offsets: tuple[float, float]
    max_lateral_deviation_m: float
    road_end_stations: FloatArray
    max_risk: float = DEFAULT_MAX_RISK
    episode_states: EpisodeStates = ()
    measurements: Measurements | None = None

    def take(self, scene_indices: IntArray | slice) -> Task:
        """Return the task in the scenes at `scene_indices`."""
        return replace(
            self,
            desired_speed=self.desired_speed[scene_indices],
            road_end_stations=self.road_end_stations[scene_indices],
            episode_states=self.episode_states and tuple(np.array(self.episode_states, object)[scene_indices]),
            measurements=self.measurements and Measurements._make(array[scene_indices] for array in self.measurements),
        )


@dataclass(frozen=True)
class Decision:
    """The candidate plans and the selected one, of which the ego executes the first 0.5 s.

    Attributes:
        plans: [B, P, T] the candidates. P may be 1.
        chosen: [B] the index of the selected candidate.
        safe: [B, P] whether each candidate is predicted to be safe. A decision with none counts as `no_safe_plan`.
    """

    plans: Plans
    chosen: IntArray
    safe: BoolArray


class Planner(Protocol):
    """Any object with `plan`. It keeps state only in `task.episode_states`, and samples from `history.seed`."""

    def plan(self, model: WorldModel, history: History, task: Task) -> Decision:
        """Select a plan for `task` in each of the B scenes of `history`, calling `model` as often as needed."""
