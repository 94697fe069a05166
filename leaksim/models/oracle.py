"""The ground-truth model, and the only interface through which a model can access the simulator."""

from dataclasses import dataclass, replace

import numpy as np

from leaksim.errors import PluginError
from leaksim.models.protocol import PlanQuerier, PreparedModel, WorldModel, get_display_name, prepare_queries
from leaksim.plans import Plans
from leaksim.portable.history import get_history_fields
from leaksim.sim import History, Simulator
from leaksim.units import DECISION_DT_S, TICKS_PER_DECISION, FloatArray, IntArray


@dataclass(frozen=True, kw_only=True)
class PrivilegedHistory(History):
    """A history with the simulator that it came from. Only models with `privileged = True` receive one."""

    simulator: Simulator

    def take(self, scene_indices: IntArray | slice) -> PrivilegedHistory:
        return replace(self, **get_history_fields(super().take(scene_indices)))


def _find_episode_indices(history: PrivilegedHistory) -> IntArray:
    """Return the index in its simulator of each scene of `history`.

    A vector environment can run one scene several times. Those episodes differ in the ego's state.
    """
    names, egos = history.simulator.scenes.names, history.simulator.state.agent_states[:, 0]
    keys, history_keys = list(names), list(history.scenes)
    if len(set(keys)) < len(keys):
        times_s = history.simulator.state.episodes["tick"] // TICKS_PER_DECISION * DECISION_DT_S
        keys = list(zip(names, times_s, egos["station"], egos["offset"], egos["speed"], strict=True))
        history_keys = list(
            zip(history.scenes, history.time, history.station, history.offset, history.speed, strict=True)
        )
    index_by_key = {key: index for index, key in enumerate(keys)}
    return np.array([index_by_key[key] for key in history_keys])


class Oracle:
    """Predicts the ground-truth rollout of each plan. Pass it through `bind_simulator` first."""

    name = "oracle"
    is_builtin = True
    privileged = True
    own_inputs = True

    def predict(self, history: History, plans: FloatArray) -> FloatArray:
        if not isinstance(history, PrivilegedHistory):
            raise PluginError("the oracle has no simulator here; a model that wraps it must set privileged = True")
        episode_indices = _find_episode_indices(history)
        rollout = history.simulator.true_futures(Plans.from_poses(history, plans), episode_indices)
        positions = np.zeros((*plans.shape[:2], history.valid.shape[1], plans.shape[2], 2))
        positions[:, :, : rollout.poses.shape[2]] = rollout.positions
        return positions


class _SimulatorBoundModel(PreparedModel):
    is_builtin = True

    def __init__(self, model: WorldModel, simulator: Simulator) -> None:
        super().__init__(model)
        self.model, self.name, self._simulator = model, get_display_name(model), simulator

    def prepare_queries(self, history: History, horizon: int) -> PlanQuerier:
        privileged_history = PrivilegedHistory(**get_history_fields(history), simulator=self._simulator)
        return prepare_queries(self.model, privileged_history, horizon)


def bind_simulator(model: WorldModel, simulator: Simulator) -> WorldModel:
    """Return `model` with access to `simulator` if it declares `privileged = True`, and otherwise unchanged."""
    return _SimulatorBoundModel(model, simulator) if getattr(model, "privileged", False) else model
