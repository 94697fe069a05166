"""An episode in the viewer: its scene, planner, models and events, and the control modes of its panels."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from leaksim.models.spec import ModelSpec
from leaksim.planning import Planner
from leaksim.render.roads import RoadGeometry, build_road_geometry
from leaksim.rollout import RolloutConfig
from leaksim.scenes import SceneBatch, Source
from leaksim.sim import Simulator
from leaksim.units import SIM_DT_S, FloatArray
from leaksim.viewer.events import ViewerEvent
from leaksim.viewer.model_factory import ModelFactory
lazy from leaksim.runs.stored_decisions import StoredDecision  # it imports pandas, which a live session does not need

type DecisionFinder = Callable[[float], StoredDecision | None]


@dataclass(frozen=True)
class ControlMode:
    """What controls a panel's ego: the planner, unless `manual_control` or `is_replay` is set.

    Attributes:
        spec: the panel's model, or None if there is none to query.
        manual_control: the acceleration in m/s² and the lateral offset in m that the user commands.
        is_replay: whether to execute the actions that a run has stored.
        label: the panel's label, by default one that is derived from the other attributes.
        plan_index: the stored plan that is highlighted by default, if it is not the chosen one.
    """

    spec: ModelSpec | None
    manual_control: tuple[float, float] | None = None
    is_replay: bool = False
    label: str = ""
    plan_index: int | None = None

    @property
    def k(self) -> float | None:
        """The dose, or None if the model is a baseline or absent."""
        return self.spec.k if self.spec else None


@dataclass(frozen=True, kw_only=True)
class ViewerEpisode:
    """One scene, with the planner and models that drive it.

    Attributes:
        title: the text in the title bar.
        source: the scenario or log.
        scene: a batch of one scene.
        rollout_config: the closed-loop settings.
        planner: the planner of every panel.
        model_factory: the provider of each panel's model.
        initial_modes: the control mode with which each panel starts.
        stored_actions: [D, 2] the progress and offset in m of each decision in a stored run, if this is a replay.
        no_model_message: the explanation that is displayed if there is no model to query.
        events: those of a stored run, in order of time.
        first_event_index: the event at which the episode opens.
        find_stored_decision: returns the decision that a run stores for a time in s, or None.
    """

    title: str
    source: Source
    scene: SceneBatch
    rollout_config: RolloutConfig
    planner: Planner
    model_factory: ModelFactory
    initial_modes: tuple[ControlMode, ...]
    stored_actions: FloatArray | None = None
    no_model_message: str = ""
    events: tuple[ViewerEvent, ...] = ()
    first_event_index: int = 0
    find_stored_decision: DecisionFinder | None = None

    def find_event(self, time_s: float, preferred_index: int) -> ViewerEvent | None:
        """Return the event whose interval contains `time_s`: that at `preferred_index`, or else the nearest."""
        events = [event for event in self.events if event.time_range_s[0] <= time_s <= event.time_range_s[1]]
        if events and self.events[preferred_index] in events:
            return self.events[preferred_index]
        return min(events, key=lambda event: abs(event.decision_time_s - time_s), default=None)

    @cached_property
    def initial_simulator(self) -> Simulator:
        """The simulator at the first decision. It must not be stepped."""
        return self.rollout_config.create_simulator(self.scene)

    @cached_property
    def road(self) -> RoadGeometry:
        """The road geometry of the scene."""
        return build_road_geometry(self.scene, self.source)

    @cached_property
    def time_range_s(self) -> tuple[float, float]:
        """The times of the first decision and of the end of the scene."""
        simulator = self.initial_simulator
        end_tick = int(simulator.state.episodes["end_tick"][0])
        return round(simulator.first_decision_tick * SIM_DT_S, 6), round(end_tick * SIM_DT_S, 6)
