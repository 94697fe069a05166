"""The traffic of `leaksim/WorldModel-v0`: one query of a world model for each step of a batch."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from leaksim.envs.actions import convert_controls_to_plans
from leaksim.envs.config import EnvConfig
from leaksim.envs.loading import PluginCache
from leaksim.envs.scene_sampler import EpisodeSettings
from leaksim.errors import InputError
from leaksim.geometry import transform_from_frame
from leaksim.models import bind_simulator
from leaksim.models.modes import take_modes
from leaksim.models.validation import ValidatedModel, count_past_ticks
from leaksim.plans import Plans
from leaksim.portable.prediction import ModelOutput, Prediction, to_prediction
from leaksim.scenes import Source
from leaksim.sim import History, Simulator
from leaksim.sim.predicted_motion import PREDICTED_STEP_DTYPE, write_predicted_steps
from leaksim.units import FloatArray, IntArray, RecordArray


def _sample_mode(prediction: Prediction, rngs: Sequence[np.random.Generator], agent_count: int) -> Prediction:
    """Sample one mode of `prediction` for each scene with its generator in `rngs`, or for each agent if marginal.

    Each generator draws `agent_count` values, so that its state does not depend on the batch's number of slots.
    """
    if prediction.mode_count == 1:
        return prediction
    cumulative_weights = prediction.weights.cumsum(axis=2)
    uniform_samples = np.array([rng.random(agent_count) for rng in rngs])[:, None, None, : cumulative_weights.shape[3]]
    return take_modes(prediction, (cumulative_weights[:, :, :-1] <= uniform_samples).sum(axis=2, keepdims=True))


def _compute_world_poses(history: History, mode: Prediction) -> FloatArray:
    """Return the agents' world poses [B, N, 2, 3] one step before `history`, and at the first step of `mode`."""
    poses = history.agents[:, :, -2:].copy()
    poses[:, :, 1, :2] = mode.positions[:, 0, 0, :, 0]
    poses[:, :, 1, 2] = np.nan if mode.headings is None else mode.headings[:, 0, 0, :, 0]
    return np.ascontiguousarray(transform_from_frame(poses, history.pose))


def _write_steps(
    simulator: Simulator,
    episode_indices: IntArray,
    history: History,
    output: ModelOutput,
    rngs: Sequence[np.random.Generator],
    predicted_steps: RecordArray,
) -> None:
    """Write `predicted_steps` [B, N] at `episode_indices` of `simulator`, from the model's `output` for `history`.

    `rngs` [B] sample the modes.
    """
    agent_states = simulator.state.agent_states
    active_rngs = [rngs[episode_index] for episode_index in episode_indices.tolist()]
    mode = _sample_mode(to_prediction(output), active_rngs, agent_states.shape[1])
    write_predicted_steps(
        agent_states,
        simulator.scenes.agent_params,
        simulator.scenes.path_points,
        episode_indices,
        simulator.get_agent_indices(episode_indices),
        _compute_world_poses(history, mode),
        predicted_steps,
    )


@dataclass
class PredictedTraffic:
    """Computes how the agents move in a step, from a model's prediction under each action held to the horizon.

    Attributes:
        models: the model of each source. They are one object, unless each scenario has its own reference network.
        past_ticks: the length of the tick record that the models need.
        true_agent_states: for a privileged model, the states [B, N] that the same actions give in `leaksim/Sim-v0`.
    """

    models: list[ValidatedModel]
    past_ticks: int
    true_agent_states: RecordArray | None = None

    @staticmethod
    def load(sources: Sequence[Source], config: EnvConfig, model: Any, model_seed: int) -> PredictedTraffic:
        """Load `model` as `load_model` does. A reference network depends on `sources`, `config` and `model_seed`."""
        if model is None:
            raise InputError('leaksim/WorldModel-v0 requires a world model, as in model="causal"')
        if not sources[0].is_simulated:
            raise InputError(f"leaksim/WorldModel-v0 requires a scenario, but {sources[0].name} is a driving log")
        models = PluginCache(sources, config.horizon_steps).load_models(model, model_seed)
        return PredictedTraffic(models, count_past_ticks(models[0], config.history_steps))

    def predict_steps(
        self, simulator: Simulator, settings: EpisodeSettings, controls: FloatArray, rngs: Sequence[np.random.Generator]
    ) -> RecordArray:
        """Return the agents' next steps [B, N], of `PREDICTED_STEP_DTYPE`, in the active episodes of `simulator`.

        `settings` [B] are the episodes', `controls` [B, 2] are the finite actions, and `rngs` [B] sample the modes. An
        error leaves all state unchanged.
        """
        predicted_steps = np.zeros(simulator.state.agent_states.shape, PREDICTED_STEP_DTYPE)
        active_indices = simulator.get_active_episode_indices()
        is_shared = self.models[0] is self.models[-1]
        for source_index, model in enumerate(self.models[:1] if is_shared else self.models):
            indices = active_indices[is_shared | (settings.source_indices[active_indices] == source_index)]
            if len(indices):
                history = simulator.history(indices)
                offset_ranges_m = settings.offset_ranges_m[indices]
                plans = convert_controls_to_plans(controls[indices], history, offset_ranges_m, simulator.horizon)
                if model.privileged:
                    output = self._query_privileged_model(simulator, settings.first_ticks, history, plans)
                else:
                    output = model.predict(history, plans.poses(history))
                _write_steps(simulator, indices, history, output, rngs, predicted_steps)
        # A model can move a parked agent, so none is excluded from the step.
        simulator.state.episodes["active_agent_count"] = predicted_steps.shape[1]
        return predicted_steps

    def _query_privileged_model(
        self, simulator: Simulator, first_ticks: IntArray, history: History, plans: Plans
    ) -> ModelOutput:
        """Predict from `history` under `plans` with access to `true_agent_states`, and advance those by one step.

        Predicted positions do not determine a driver's speed and delayed observations, so the state of `simulator`
        has no exact ground truth. `first_ticks` [B] are the ticks at which the episodes started.
        """
        true_simulator = copy(simulator)
        true_simulator.state = state = simulator.state.copy()
        if self.true_agent_states is not None:
            has_stepped = state.episodes["tick"] > first_ticks
            state.agent_states[has_stepped] = self.true_agent_states[has_stepped]
            state.agent_states["is_dropped"] = simulator.state.agent_states["is_dropped"]  # keeps the slots equal
        output = bind_simulator(self.models[0], true_simulator).predict(history, plans.poses(history))
        true_simulator.step(plans)
        self.true_agent_states = state.agent_states
        return output
