"""The single environments, which `gymnasium.make` creates."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.error import ResetNeeded
from numpy.typing import ArrayLike

from leaksim.envs.batch import BatchedEnvBase, EnvSnapshot
from leaksim.envs.config import ENV_METADATA
from leaksim.envs.scenario_mixture import EnvSource, ScenariosLike, open_scenarios
from leaksim.envs.scene_sampler import open_replay_source
from leaksim.envs.transition import INFO_KEYS, REWARD_COLUMN, TERMINATED_COLUMN, TRUNCATED_COLUMN
from leaksim.units import FloatArray


class DrivingEnv(BatchedEnvBase, gym.Env[FloatArray, Any]):
    """Control of the ego along its route, with one 0.5 s decision per step. docs/environments.md is the reference.

    Action: a longitudinal and a lateral command, each from -1 to 1. The longitudinal command is 4 m/s² at 1 and
    -8 m/s² at -1, and the lateral command is 0.75 m to the left at 1. Zero keeps the speed and the lateral offset.
    `actions="discrete"` gives 15 such pairs, of which action 0 is (0, 0).

    Observation: 13 features of the ego and its route, then 9 for each of the nearest `neighbours` vehicles.

    Reward: the sum of the `reward_*` entries of `info`: speed, comfort, offset, near miss and crash.
    `reward={"crash": 50}` overrides a weight.

    A crash terminates the episode, unless a non-reactive vehicle collided with the ego. The time limit truncates it.

    `env.unwrapped` also has `history()`, `true_futures(plans)`, `act(model)`, `snapshot()` and `restore(snapshot)`.
    """

    metadata = ENV_METADATA

    def __init__(self, source: EnvSource, settings: dict[str, Any]) -> None:
        super().__init__(source, (), settings)
        self.action_space = self._single_action_space
        self.observation_space = self._single_observation_space
        self._is_done = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[FloatArray, dict[str, Any]]:
        """Start an episode on the scene `options["scene"]`, or else on a sampled one. `seed` seeds the sampling."""
        super().reset(seed=int(seed) if isinstance(seed, np.integer) else seed)
        self._reset_episodes(self._all_episode_indices, options)
        self._is_done = False
        observations, step_results = self._observe_all_episodes()
        if self.render_mode == "human":
            self.render()
        return observations[0], self._create_info(step_results[0].tolist())

    def step(self, action: ArrayLike) -> tuple[FloatArray, float, bool, bool, dict[str, Any]]:
        """Apply `action` for one decision step. An invalid one raises `InputError` and leaves the state unchanged."""
        if self._is_done:
            raise ResetNeeded("the episode has terminated or been truncated: call reset()")
        observations, step_results = self._step_episodes(action)
        (step_result,) = step_results.tolist()
        terminated, truncated = step_result[TERMINATED_COLUMN] > 0, step_result[TRUNCATED_COLUMN] > 0
        self._is_done = terminated or truncated
        if self.render_mode == "human":
            self.render()
        return observations[0], step_result[REWARD_COLUMN], terminated, truncated, self._create_info(step_result)

    def _create_info(self, step_result: list[float]) -> dict[str, Any]:
        return dict(zip(INFO_KEYS, step_result, strict=False), scene=self.simulator.scenes.names[0])

    def restore(self, snapshot: EnvSnapshot) -> FloatArray:
        observation = super().restore(snapshot)
        self._is_done = len(self.simulator.get_active_episode_indices()) == 0
        return observation

    def render(self) -> Any:
        """Return the RGB frame [368, 960, 3] in `rgb_array` mode, or update the window in `human` mode."""
        if self.render_mode is None:
            return gym.logger.warn('render() has no effect with render_mode=None; pass render_mode="rgb_array"')
        return self._render_episode(0)

    def close(self) -> None:
        self._close_renderers()

    def _get_rngs(self) -> Sequence[np.random.Generator]:
        return [self.np_random]


class SimEnv(DrivingEnv):
    """`leaksim/Sim-v0`. `scenario` is a built-in name, a TOML file, a `Scenario`, a list of those, or `all`."""

    def __init__(self, scenario: ScenariosLike = "paper", **settings: Any) -> None:
        super().__init__(open_scenarios(scenario), settings)


class ReplayEnv(DrivingEnv):
    """`leaksim/Replay-v0`. `data` is a driving log, and `settings` may have `LogOptions` fields. See `DrivingEnv`."""

    def __init__(self, data: Any = None, **settings: Any) -> None:
        super().__init__(open_replay_source(data, settings), settings)


class WorldModelEnv(DrivingEnv):
    """`leaksim/WorldModel-v0`: `SimEnv` on `scenario`, with agents that move as `model` predicts.

    `model` is anything that `load_model` accepts, and `model_seed` is the training seed of a reference network.
    """

    def __init__(
        self, model: Any = None, scenario: ScenariosLike = "paper", model_seed: int = 0, **settings: Any
    ) -> None:
        super().__init__(open_scenarios(scenario), settings)
        self._load_world_model(model, model_seed)
