"""The base class of the single and vector environments. The single environment is a batch of size 1."""

import math
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.error import ResetNeeded
from numpy.typing import ArrayLike

from leaksim.envs.actions import convert_actions_to_controls, convert_plans_to_controls, create_action_space
from leaksim.envs.config import parse_env_settings
from leaksim.envs.loading import PluginCache
from leaksim.envs.observation import OBSERVATION_BOUND, count_features, write_observations
from leaksim.envs.scenario_mixture import EnvSource, ScenarioMixture, list_sources
from leaksim.envs.scene_sampler import SceneSampler
from leaksim.envs.transition import STEP_RESULT_COLUMN_COUNT, observe_environments, step_environments
from leaksim.errors import InputError, create_unknown_name_error
from leaksim.plans import Plans
from leaksim.scenes import SceneBatch
from leaksim.sim import GroundTruthRollout, History, Simulator
from leaksim.sim.measurements import find_new_tracks, hide_initial_velocities
from leaksim.sim.state import TICK_METRICS_DTYPE, SimulatorState
from leaksim.units import TICKS_PER_DECISION, FloatArray, IntArray, RecordArray
lazy from leaksim.envs.predicted_traffic import PredictedTraffic
lazy from leaksim.models.protocol import get_display_name
lazy from leaksim.planning import Planner
lazy from leaksim.render import EnvRenderer
lazy from leaksim.rollout import RolloutConfig, query_planner

type PlannerStates = list[dict[str, dict[Any, Any]]]
"""For each episode, the entry of `Task.episode_states` of each planner that has acted in it, by the planner's name."""


@dataclass(frozen=True)
class EnvSnapshot:
    """The state of an environment, including its random generators. It can be copied and pickled."""

    compatibility_key: tuple[str, int, int, int]
    """The identity of the source and the kind of traffic, the batch size, and the history and horizon steps."""
    simulator: Simulator
    rng_states: tuple[Mapping[str, Any], ...]
    planner_states: PlannerStates
    true_agent_states: RecordArray | None = None
    """`PredictedTraffic.true_agent_states`, which is replaced at each step and never modified."""


def _copy_planner_states(planner_states: PlannerStates) -> PlannerStates:
    return [deepcopy(states) if states else {} for states in planner_states]


def _copy_simulator(simulator: Simulator) -> Simulator:
    """Return a copy of `simulator` that shares no state or scene array with it."""
    scenes = SceneBatch(*(array.copy() for array in vars(simulator.scenes).values()))
    return simulator.create_view(scenes, simulator.state.copy())


class BatchedEnvBase:
    """B episodes that advance in lock step.

    The transition kernels write two arrays: `observations` [B, D], and `step_results` [B, STEP_RESULT_COLUMN_COUNT]
    with each episode's `info` values, reward and termination flags.

    Args:
        source: the scenario, the mixture of scenarios or the driving log.
        batch_shape: () for the single environment, and (B,) for the vector environment.
        settings: the keywords that docs/environments.md documents.
    """

    def __init__(self, source: EnvSource, batch_shape: tuple[int, ...], settings: dict[str, Any]) -> None:
        self.source = source
        self._sources = list_sources(source)
        self._config = config = parse_env_settings(settings)
        self.render_mode = config.render_mode
        self._batch_shape = batch_shape
        self._batch_size = math.prod(batch_shape)
        self._all_episode_indices = np.arange(self._batch_size)
        self._scene_sampler = SceneSampler(source, config.history_steps, config.horizon_steps)
        self._observation_size = count_features(config.neighbour_count)
        self._single_action_space = create_action_space(config.is_discrete)
        self._single_observation_space = spaces.Box(
            -OBSERVATION_BOUND, OBSERVATION_BOUND, (self._observation_size,), np.float32
        )
        self._reward_weights = np.array(config.reward_weights, float)
        self._episode_settings = self._scene_sampler.source_settings.take(np.zeros(self._batch_size, np.int64))
        self._plugin_cache = PluginCache(self._sources, config.horizon_steps)
        self._planner_states: PlannerStates = [{} for _ in range(self._batch_size)]
        self._scratch_buffers = (
            np.zeros(TICKS_PER_DECISION, TICK_METRICS_DTYPE),
            np.zeros(config.neighbour_count, np.int64),  # neighbour indices
            np.zeros(config.neighbour_count),  # their squared distances
        )
        self._simulator: Simulator | None = None
        self._renderers: dict[int, EnvRenderer] = {}
        self._predicted_traffic: PredictedTraffic | None = None

    def _load_world_model(self, model: Any, model_seed: int) -> None:
        """Make the agents move as `model` predicts. `model_seed` is the training seed of a reference network."""
        self._predicted_traffic = PredictedTraffic.load(self._sources, self._config, model, model_seed)

    def _require_ground_truth(self, feature: str) -> None:
        if self._predicted_traffic:
            raise InputError(f"{feature} requires ground truth, which predicted traffic lacks; use leaksim/Sim-v0")

    @property
    def simulator(self) -> Simulator:
        """The underlying simulator, which contains privileged information: the ground-truth future."""
        if self._simulator is None:
            raise ResetNeeded("the environment has no episode yet: call reset()")
        return self._simulator

    def history(self) -> History:
        """Return the current input of a world model, with one row per episode."""
        return self.simulator.history(self._all_episode_indices)

    def true_futures(self, plans: Plans | FloatArray | None = None) -> GroundTruthRollout:
        """Return the ground-truth rollout of each plan, without changing the environment's state.

        `plans` is a `Plans`, the ego-frame poses [B, P, T, 3] that a world model takes, or None for the logged driver.
        """
        self._require_ground_truth("true_futures()")
        if plans is not None and not isinstance(plans, Plans):
            poses = np.asarray(plans, dtype=float)
            has_valid_shape = poses.ndim == 4 and poses.shape[0] == self._batch_size and poses.shape[3] == 3
            if not (has_valid_shape and np.isfinite(poses).all()):
                raise InputError(
                    f"plans must be finite poses of shape [{self._batch_size}, P, T, 3]; got shape {poses.shape}"
                )
            plans = Plans.from_poses(self.history(), poses)
        return self.simulator.true_futures(plans, self._all_episode_indices)

    def act(self, model: Any, planner: Planner | str = "sampling", model_seed: int = 0) -> FloatArray:
        """Return the continuous action that `planner` selects with the world model `model`; 0 in finished episodes.

        `model` is anything that `load_model` accepts, and `model_seed` is the training seed of a reference network.
        A name or a spec is loaded once. The planner's `task.episode_states` persist until each episode ends.
        """
        if self._config.is_discrete:
            raise InputError('act() requires actions="continuous", not "discrete"')
        simulator, settings = self.simulator, self._episode_settings
        models = self._plugin_cache.load_models(model, model_seed)
        if models[0].privileged:
            self._require_ground_truth("act() with a privileged model")
        planner_name = planner if isinstance(planner, str) else get_display_name(planner)
        planner = self._plugin_cache.load_planner(planner)
        episode_states = tuple(states.setdefault(planner_name, {}) for states in self._planner_states)
        active_indices = simulator.get_active_episode_indices()
        actions = np.zeros((self._batch_size, 2), np.float32)
        for source_index, (source, source_model) in enumerate(zip(self._sources, models, strict=True)):
            if len(indices := active_indices[settings.source_indices[active_indices] == source_index]):
                rollout_config = RolloutConfig.create(
                    source.config, None, self._config.history_steps, self._config.horizon_steps
                ).support_models(source_model)
                self._enable_recording(rollout_config.past_ticks)
                history, decision = query_planner(
                    simulator, source_model, planner, rollout_config, episode_states, indices
                )
                plans = decision.plans.select(np.asarray(decision.chosen))
                actions[indices] = convert_plans_to_controls(plans, history)
        return actions.reshape(*self._batch_shape, 2)

    def _enable_recording(self, past_ticks: int) -> None:
        """Record at least `past_ticks` from now on, if every episode is at its first decision."""
        simulator, first_ticks = self.simulator, self._episode_settings.first_ticks
        if past_ticks > simulator.past_ticks and (simulator.state.episodes["tick"] == first_ticks).all():
            simulator.reset_recording(past_ticks)
            simulator.reload_scenes(self._all_episode_indices, first_ticks)

    def snapshot(self) -> EnvSnapshot:
        """Return a copy of the current state, which `restore` accepts any number of times."""
        rng_states = tuple(rng.bit_generator.state for rng in self._get_rngs())
        true_agent_states = self._predicted_traffic.true_agent_states if self._predicted_traffic else None
        planner_states = _copy_planner_states(self._planner_states)
        return EnvSnapshot(
            self._get_compatibility_key(),
            _copy_simulator(self.simulator),
            rng_states,
            planner_states,
            true_agent_states,
        )

    def restore(self, snapshot: EnvSnapshot) -> FloatArray:
        """Restore `snapshot`, taken from this or a compatible environment, and return its observation."""
        if not (isinstance(snapshot, EnvSnapshot) and snapshot.compatibility_key == self._get_compatibility_key()):
            raise InputError(
                f"snapshot must come from an environment with the same source ({self.source.name}), id, history "
                f"({self._config.history_steps}), horizon ({self._config.horizon_steps}) and num_envs "
                f"({self._batch_size})"
            )
        self._simulator = _copy_simulator(snapshot.simulator)
        self._episode_settings = self._scene_sampler.get_settings(self._simulator.scenes.names)
        self._planner_states = _copy_planner_states(snapshot.planner_states)
        if self._predicted_traffic:
            self._predicted_traffic.true_agent_states = snapshot.true_agent_states
        for rng, rng_state in zip(self._get_rngs(), snapshot.rng_states, strict=True):
            rng.bit_generator.state = rng_state
        observations, _ = self._observe_all_episodes()
        return observations.reshape(*self._batch_shape, -1)

    def _view_episode(self, batch: BatchedEnvBase, episode_index: int) -> None:
        """Make this single environment a view of the current episode at `episode_index` of `batch`."""
        rows = slice(episode_index, episode_index + 1)
        self._episode_settings = batch._episode_settings.take(rows)
        self._plugin_cache, self._planner_states = batch._plugin_cache, batch._planner_states[rows]
        if batch._simulator is not None:
            state = SimulatorState(*(array[rows] for array in batch._simulator.state_arrays))
            self._simulator = batch._simulator.create_view(batch._simulator.scenes.take(rows), state)
        if traffic := batch._predicted_traffic:
            true_states = None if traffic.true_agent_states is None else traffic.true_agent_states[rows]
            self._predicted_traffic = replace(traffic, true_agent_states=true_states)

    def _get_compatibility_key(self) -> tuple[str, int, int, int]:
        identity = self.source.identity + (" predicted" if self._predicted_traffic else "")
        return identity, self._batch_size, self._config.history_steps, self._config.horizon_steps

    def _get_rngs(self) -> Sequence[np.random.Generator]:
        """Return the random generator that samples the next scene of each environment."""
        raise NotImplementedError

    def _allocate_outputs(self) -> tuple[FloatArray, FloatArray]:
        """Return uninitialised `observations` and `step_results`."""
        return np.empty((self._batch_size, self._observation_size), np.float32), np.empty(
            (self._batch_size, STEP_RESULT_COLUMN_COUNT)
        )

    def _observe_episodes(self, episode_indices: IntArray, observations: FloatArray, step_results: FloatArray) -> None:
        """Write `observations` and `step_results` at `episode_indices` from the current state, without stepping."""
        simulator = self.simulator
        observe_environments(
            simulator.state_arrays,
            simulator.scene_arrays,
            episode_indices,
            self._scratch_buffers,
            observations,
            step_results,
        )
        if not self.source.is_simulated:
            self._hide_initial_velocities(episode_indices, observations)

    def _hide_initial_velocities(self, episode_indices: IntArray, observations: FloatArray) -> None:
        """Rewrite `observations` at those `episode_indices` in which a track begins now, without its velocity."""
        simulator = self.simulator
        if len(indices := episode_indices[find_new_tracks(simulator).any(axis=1)[episode_indices]]):
            rows, scenes = observations[indices], simulator.scenes
            write_observations(
                hide_initial_velocities(simulator, indices),
                scenes.agent_params.take(indices, axis=0),
                scenes.path_points[indices],
                *self._scratch_buffers[1:],
                rows,
            )
            observations[indices] = rows

    def _observe_all_episodes(self) -> tuple[FloatArray, FloatArray]:
        observations, step_results = self._allocate_outputs()
        self._observe_episodes(self._all_episode_indices, observations, step_results)
        return observations, step_results

    def _reset_episodes(self, episode_indices: IntArray, options: Mapping[str, Any] | None = None) -> None:
        """Start new episodes at `episode_indices`, on the scenes `options["scene"]` or else on sampled ones."""
        for name in options or ():
            if name != "scene":
                raise create_unknown_name_error("reset option", str(name), ["scene"])
        all_rngs, sampler, simulator = self._get_rngs(), self._scene_sampler, self._simulator
        rngs = [all_rngs[episode_index] for episode_index in episode_indices.tolist()]
        past_ticks = self._predicted_traffic.past_ticks if self._predicted_traffic else 0
        # A new simulator discards a log's padding, and the recording that `act` may have enabled.
        is_reusable = (
            simulator is not None and self.source.is_simulated and bool(simulator.past_ticks) == bool(past_ticks)
        )
        if len(episode_indices) == self._batch_size and (options or not is_reusable):
            scenes = sampler.build_named_scenes(options["scene"], len(rngs)) if options else sampler.sample_scenes(rngs)
            self._simulator = sampler.create_simulator(scenes, past_ticks)
        elif options:
            self.simulator.restart(episode_indices, sampler.build_named_scenes(options["scene"], len(rngs)))
        else:
            sampler.restart_episodes(self.simulator, episode_indices, rngs)
        if isinstance(self.source, ScenarioMixture):
            settings = sampler.get_settings(self.simulator.scenes.names[episode_indices])
            for destination, values in zip(self._episode_settings, settings, strict=True):
                destination[episode_indices] = values
            self.simulator.reload_scenes(episode_indices, settings.first_ticks)
        for episode_index in episode_indices.tolist():
            self._planner_states[episode_index] = {}

    def _step_episodes(self, actions: ArrayLike) -> tuple[FloatArray, FloatArray]:
        """Apply `actions` and return `observations` and `step_results`, uninitialised for finished episodes."""
        controls = convert_actions_to_controls(actions, self._config.is_discrete, self._batch_shape)
        simulator = self.simulator
        observations, step_results = self._allocate_outputs()
        predicted_steps = None
        if self._predicted_traffic and np.isfinite(controls).all():  # the kernel reports an action that is not finite
            predicted_steps = self._predicted_traffic.predict_steps(
                simulator, self._episode_settings, controls, self._get_rngs()
            )
        invalid_index = step_environments(
            simulator.state_arrays,
            simulator.scene_arrays,
            controls,
            predicted_steps,
            self._reward_weights,
            self._episode_settings.offset_ranges_m,
            self._scratch_buffers,
            observations,
            step_results,
        )
        if invalid_index >= 0:
            location_text = f" (environment {invalid_index})" if self._batch_shape else ""
            raise InputError(f"an action must be finite, not {controls[invalid_index].tolist()}{location_text}")
        if not self.source.is_simulated:
            self._hide_initial_velocities(self._all_episode_indices, observations)
        return observations, step_results

    def _render_episode(self, episode_index: int) -> Any:
        if episode_index not in self._renderers:
            self._renderers[episode_index] = EnvRenderer(str(self._config.render_mode))
        source = self._sources[self._episode_settings.source_indices[episode_index]]
        return self._renderers[episode_index].render(self.simulator, episode_index, source)

    def _close_renderers(self) -> None:
        for renderer in self._renderers.values():
            renderer.close()
