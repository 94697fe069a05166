"""The vector environments, which `gymnasium.make_vec` creates. One kernel call steps all episodes."""

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.utils.seeding import np_random
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike

from leaksim.envs.batch import BatchedEnvBase
from leaksim.envs.config import ENV_METADATA
from leaksim.envs.scenario_mixture import EnvSource, ScenariosLike, open_scenarios
from leaksim.envs.scene_sampler import open_replay_source
from leaksim.envs.single import DrivingEnv
from leaksim.envs.transition import INFO_KEYS, REWARD_COLUMN, TERMINATED_COLUMN, TRUNCATED_COLUMN
from leaksim.errors import InputError, create_unknown_name_error
from leaksim.options import validate_integer
from leaksim.units import TICKS_PER_DECISION, BoolArray, FloatArray, IntArray

_MAX_ENV_COUNT = 65_536
_MAX_EPISODE_STEPS = 10**15
_LIST_RENDER_MODE = "rgb_array_list"
_BATCH_ONLY_METHODS = ("reset", "step", "restore", "close")
"""The methods that `call` rejects, since they would change one episode without the vector environment's knowledge."""
_VECTOR_INFO_KEYS = (*INFO_KEYS, "scene", *(f"_{key}" for key in INFO_KEYS), "_scene")


def _validate_rng(rng: object) -> np.random.Generator:
    if not isinstance(rng, np.random.Generator):
        raise InputError(f"np_random must be a numpy.random.Generator, not {type(rng).__name__}")
    return rng


class DrivingVectorEnv(BatchedEnvBase, VectorEnv[FloatArray, Any, Any]):
    """`num_envs` episodes, with outputs identical to a `SyncVectorEnv` of as many `DrivingEnv` instances.

    `settings` are those of `DrivingEnv`, plus `autoreset_mode`, `max_episode_steps` and the render mode
    `rgb_array_list`, which `gymnasium.make` implements with wrappers.
    """

    def __init__(self, source: EnvSource, num_envs: int, settings: dict[str, Any]) -> None:
        autoreset_mode = settings.pop("autoreset_mode", AutoresetMode.NEXT_STEP)
        mode_names = [mode.value for mode in AutoresetMode]
        if getattr(autoreset_mode, "value", autoreset_mode) not in mode_names:
            raise create_unknown_name_error("autoreset mode", str(autoreset_mode), mode_names)
        self.num_envs = validate_integer(num_envs, "num_envs", 1, _MAX_ENV_COUNT)
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        max_steps = settings.pop("max_episode_steps", None)
        self.max_episode_steps = (  # -1 disables the limit, as in `gymnasium.make`
            None if max_steps in (None, -1) else validate_integer(max_steps, "max_episode_steps", 1, _MAX_EPISODE_STEPS)
        )
        collects_frames = settings.get("render_mode") == _LIST_RENDER_MODE
        self._single_settings = settings | {"render_mode": "rgb_array"} if collects_frames else settings
        super().__init__(source, (self.num_envs,), self._single_settings)
        self.render_mode = settings.get("render_mode")
        self._frame_lists: list[list[Any]] = [[] for _ in range(self.num_envs)] if collects_frames else []
        self._single_envs: list[DrivingEnv] = []
        render_modes = [*ENV_METADATA["render_modes"], _LIST_RENDER_MODE]
        self.metadata = ENV_METADATA | {"render_modes": render_modes, "autoreset_mode": self.autoreset_mode}
        self.single_action_space = self._single_action_space
        self.single_observation_space = self._single_observation_space
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self._rngs, self._rng_seeds = map(list, zip(*(np_random() for _ in range(self.num_envs)), strict=True))
        self._full_mask = np.ones(self.num_envs, dtype=bool)

    @property
    def np_random(self) -> np.random.Generator:
        """The batch's generator. Assigning one gives the environments the generators `spawn(num_envs)` of it."""
        return super().np_random

    @np_random.setter
    def np_random(self, rng: np.random.Generator) -> None:
        self.set_attr("np_random", _validate_rng(rng).spawn(self.num_envs))
        self._np_random, self._np_random_seed = rng, -1

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[FloatArray, dict[str, Any]]:
        """Start new episodes.

        Args:
            seed: one seed per environment, or an integer s, which gives environment i the seed s + i.
            options: `reset_mask` [B] selects the environments to reset, by default all. `scene` names their scenes.
        """
        options = dict(options or {})
        mask = np.asarray(options.pop("reset_mask", self._full_mask))
        if mask.shape != (self.num_envs,) or mask.dtype != bool or not mask.any():
            raise InputError(
                f"reset_mask must be a bool array of shape ({self.num_envs},) with at least one True; "
                f"got {mask.dtype} of shape {mask.shape}"
            )
        if isinstance(seed, int | np.integer):
            super().reset(seed=int(seed))
            seed = range(int(seed), int(seed) + self.num_envs)
        if seed is not None and len(seed) != self.num_envs:
            raise InputError(f"seed must be an integer or a sequence of length {self.num_envs}, not {len(seed)}")
        episode_indices = np.flatnonzero(mask)
        for episode_index in episode_indices.tolist():
            if seed is not None and (episode_seed := seed[episode_index]) is not None:
                self._rngs[episode_index], self._rng_seeds[episode_index] = np_random(int(episode_seed))
        self._reset_episodes(episode_indices, options)
        observations, step_results = self._observe_all_episodes()
        if self.render_mode:
            self._render_automatically(episode_indices)
        return observations, self._create_info(step_results, mask)

    def step(self, actions: ArrayLike) -> tuple[FloatArray, FloatArray, BoolArray, BoolArray, dict[str, Any]]:
        """Apply `actions` for one decision step. An invalid one raises `InputError` and leaves the state unchanged."""
        done_indices = self.simulator.state.episodes["is_done"].nonzero()[0]
        if len(done_indices) and self.autoreset_mode == AutoresetMode.DISABLED:
            raise ResetNeeded(f"environment {done_indices[0]} is done: call reset() with options['reset_mask']")
        observations, step_results = self._step_episodes(actions)
        if len(done_indices):
            self._reset_episodes(done_indices)
            self._observe_episodes(done_indices, observations, step_results)
        if self.max_episode_steps:
            self._truncate_episodes(self.max_episode_steps, step_results)
        rewards = step_results[:, REWARD_COLUMN].copy()
        terminated, truncated = step_results[:, TERMINATED_COLUMN] > 0, step_results[:, TRUNCATED_COLUMN] > 0
        final_entries = {}
        if self.autoreset_mode == AutoresetMode.SAME_STEP and (done_mask := terminated | truncated).any():
            final_entries = self._reset_in_same_step(done_mask, observations, step_results)
        if self.render_mode:
            self._render_automatically(self._all_episode_indices)
        info = self._create_info(step_results, self._full_mask)
        info |= final_entries
        return observations, rewards, terminated, truncated, info

    def _create_info(self, step_results: FloatArray, mask: BoolArray) -> dict[str, Any]:
        """Return `info` in Gymnasium's vector format: an array [B] under each key, and `mask` [B] under `_key`."""
        values, scene_names = step_results.T[: len(INFO_KEYS)].copy(), self.simulator.scenes.names.copy()
        if mask is not self._full_mask:
            values[:, ~mask], scene_names[~mask] = 0.0, None
        masks = mask[None].repeat(len(INFO_KEYS) + 1, axis=0)
        return dict(zip(_VECTOR_INFO_KEYS, (*values, scene_names, *masks), strict=True))

    def _truncate_episodes(self, max_steps: int, step_results: FloatArray) -> None:
        """End the episodes that have run for `max_steps`, and mark them as truncated in `step_results`."""
        episodes = self.simulator.state.episodes
        is_at_limit = episodes["tick"] >= self._episode_settings.first_ticks + max_steps * TICKS_PER_DECISION
        episodes["is_done"] |= is_at_limit
        step_results[is_at_limit, TRUNCATED_COLUMN] = 1.0

    def _reset_in_same_step(
        self, done_mask: BoolArray, observations: FloatArray, step_results: FloatArray
    ) -> dict[str, Any]:
        """Reset the episodes in `done_mask`, overwrite their outputs, and return the `final_*` entries of `info`."""
        episode_indices = np.flatnonzero(done_mask)
        final_observations = np.full(self.num_envs, None, dtype=object)
        for episode_index in episode_indices:
            final_observations[episode_index] = observations[episode_index].copy()
        final_info = self._create_info(step_results, done_mask)
        self._reset_episodes(episode_indices)
        self._observe_episodes(episode_indices, observations, step_results)
        return {
            "final_obs": final_observations,
            "_final_obs": done_mask,
            "final_info": final_info,
            "_final_info": done_mask.copy(),
        }

    def render(self) -> Any:
        """Return one RGB frame per environment in `rgb_array` mode, or display the first in `human` mode.

        In `rgb_array_list` mode, return each environment's frames since its last reset or the last call.
        """
        if self._frame_lists:
            frame_lists, self._frame_lists = self._frame_lists, [[] for _ in range(self.num_envs)]
            return tuple(frame_lists)
        if self.render_mode == "rgb_array":
            return tuple(self._render_episode(episode_index) for episode_index in range(self.num_envs))
        return self._render_episode(0) if self.render_mode else None

    def _render_automatically(self, episode_indices: IntArray) -> None:
        """Update the window, or collect a frame at `episode_indices`, if the render mode requires it."""
        if self.render_mode == "human":
            self.render()
        elif self._frame_lists:
            is_at_start = self.simulator.state.episodes["tick"] == self._episode_settings.first_ticks
            for episode_index in episode_indices.tolist():
                if is_at_start[episode_index]:
                    self._frame_lists[episode_index].clear()
                self._frame_lists[episode_index].append(self._render_episode(episode_index))

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Return the attribute `name` of each environment, or its result for `args` and `kwargs` if it is callable."""
        if name in _BATCH_ONLY_METHODS:
            raise InputError(f"call({name!r}) is not supported; use the vector environment's own {name}()")
        if name == "render":
            return self.render(*args, **kwargs) or (None,) * self.num_envs
        values = (getattr(env, name) for env in self._get_single_envs())
        return tuple(value(*args, **kwargs) if callable(value) else value for value in values)

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """Return the attribute `name` of each environment."""
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """Set the attribute `name` of each environment to `values`, or to its element if that is a list or tuple."""
        values = values if isinstance(values, list | tuple) else [values] * self.num_envs
        if len(values) != self.num_envs:
            raise InputError(f"values must have length num_envs = {self.num_envs}, not {len(values)}")
        if name == "np_random":
            self._rngs, self._rng_seeds = list(map(_validate_rng, values)), [-1] * self.num_envs
            return
        for env, value in zip(self._get_single_envs(), values, strict=True):
            setattr(env, name, value)

    def _get_single_envs(self) -> list[DrivingEnv]:
        """Return a single environment that views each current episode. They are created on first use."""
        if not self._single_envs:
            template = DrivingEnv(self.source, self._single_settings)
            template.render_mode, template.spec = self.render_mode, self.spec
            self._single_envs = [copy(template) for _ in range(self.num_envs)]
        for episode_index, env in enumerate(self._single_envs):
            env._view_episode(self, episode_index)
            env._np_random, env._np_random_seed = self._rngs[episode_index], self._rng_seeds[episode_index]
        return self._single_envs

    def close_extras(self, **_: Any) -> None:
        self._close_renderers()

    def _get_rngs(self) -> Sequence[np.random.Generator]:
        return self._rngs


class SimVectorEnv(DrivingVectorEnv):
    """The vector environment of `leaksim/Sim-v0`."""

    def __init__(self, num_envs: int = 1, scenario: ScenariosLike = "paper", **settings: Any) -> None:
        super().__init__(open_scenarios(scenario), num_envs, settings)


class ReplayVectorEnv(DrivingVectorEnv):
    """The vector environment of `leaksim/Replay-v0`."""

    def __init__(self, num_envs: int = 1, data: Any = None, **settings: Any) -> None:
        super().__init__(open_replay_source(data, settings), num_envs, settings)


class WorldModelVectorEnv(DrivingVectorEnv):
    """The vector environment of `leaksim/WorldModel-v0`. Each step calls each model once, with its active episodes."""

    def __init__(
        self,
        num_envs: int = 1,
        model: Any = None,
        scenario: ScenariosLike = "paper",
        model_seed: int = 0,
        **settings: Any,
    ) -> None:
        super().__init__(open_scenarios(scenario), num_envs, settings)
        self._load_world_model(model, model_seed)
