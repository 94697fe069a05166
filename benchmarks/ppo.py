"""Train stable-baselines3's PPO in the simulator and in three world models: `python benchmarks/ppo.py [SCENARIO]`.

Each policy is scored in the true simulator on the same held-out episodes. Exit with status 1 unless the paired 95%
confidence intervals put the return of PPO trained in the simulator above those of a random and a coasting policy.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import VectorEnv
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnv

from leaksim.stats.resampling import add_seed_variance, compute_ci, estimate_means
from leaksim.units import BoolArray, FloatArray

TRAINING_STEP_COUNT = 250_000
TRAINING_ENV_COUNT = 64
PPO_SETTINGS: dict[str, Any] = {"n_steps": 64, "batch_size": 512, "n_epochs": 4, "learning_rate": 1e-3}
SEEDS = range(6)
NETWORK_SEED_COUNT = 3
"""The number of shipped seeds of each reference network. Policy seed s trains in network s modulo this."""
EVALUATION_EPISODE_COUNT = 500
SIMULATOR = "Sim-v0"
TRAINING_ENV_NAMES = (SIMULATOR, "oracle", "causal", "whole-plan")
METRIC_COLUMNS = (("Return", 1), ("Progress, m", 1), ("Crashes, %", 100), ("At fault, %", 100))
"""The heading and the scale of each metric of `evaluate_policy`."""
RETURN_INDEX, CRASH_INDEX = 0, 2


class VecEnvAdapter(VecEnv):
    """Presents `envs`, with the autoreset mode `SameStep`, as the vector environment type of stable-baselines3.

    Its methods ignore `indices`, and apply to every environment.
    """

    def __init__(self, envs: Any) -> None:
        self.envs = envs
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)

    def reset(self) -> FloatArray:
        observations, _ = self.envs.reset(seed=self._seeds)
        self._reset_seeds()
        return observations

    def step_async(self, actions: FloatArray) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[FloatArray, FloatArray, BoolArray, list[dict[str, Any]]]:
        observations, rewards, terminated, truncated, info = self.envs.step(self._actions)
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for index in np.flatnonzero(terminated | truncated):
            infos[index] = {
                "terminal_observation": info["final_obs"][index],
                "TimeLimit.truncated": not terminated[index],
            }
        return observations, rewards, terminated | truncated, infos

    def close(self) -> None:
        self.envs.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return list(self.envs.get_attr(attr_name))

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        self.envs.set_attr(attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> list[Any]:
        return list(self.envs.call(method_name, *args, **kwargs))

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False] * self.num_envs


def create_envs(name: str, scenario: str, env_count: int, seed: int = 0) -> VectorEnv[Any, Any, Any]:
    """Create `env_count` environments of `scenario`: the simulator, or the model `name` for the policy `seed`."""
    settings: dict[str, Any] = {"scenario": scenario, "autoreset_mode": "SameStep"}
    if name == SIMULATOR:
        return gym.make_vec("leaksim:leaksim/Sim-v0", env_count, **settings)
    model_seed = seed % NETWORK_SEED_COUNT
    return gym.make_vec("leaksim:leaksim/WorldModel-v0", env_count, model=name, model_seed=model_seed, **settings)


def train_agent(name: str, scenario: str, seed: int) -> PPO:
    """Train PPO with `seed` on sampled episodes of `scenario`, in the environment `name`."""
    envs = VecEnvAdapter(create_envs(name, scenario, TRAINING_ENV_COUNT, seed))
    # Environment i gets the seed s + i, so the stride keeps the episodes of different policies distinct.
    agent = PPO("MlpPolicy", envs, seed=seed * TRAINING_ENV_COUNT, device="cpu", **PPO_SETTINGS)
    return agent.learn(TRAINING_STEP_COUNT)


def train_policy(name: str, scenario: str, seed: int) -> Callable[[FloatArray], FloatArray]:
    """Return the deterministic policy of `train_agent` for `name`, `scenario` and `seed`."""
    agent = train_agent(name, scenario, seed)
    return lambda observations: agent.predict(observations, deterministic=True)[0]


def evaluate_policy(envs: VectorEnv[Any, Any, Any], policy: Callable[[FloatArray], FloatArray]) -> FloatArray:
    """Return the `METRIC_COLUMNS` [4, episodes] of `policy`, on one held-out episode in each of `envs`."""
    scene_names = [f"val-{index:05d}" for index in range(envs.num_envs)]
    observations, _ = envs.reset(seed=0, options={"scene": scene_names})
    totals, is_active = np.zeros((len(METRIC_COLUMNS), envs.num_envs)), np.ones(envs.num_envs, bool)
    while is_active.any():
        observations, rewards, terminated, truncated, info = envs.step(policy(observations))
        is_done, final_info = terminated | truncated, info.get("final_info", info)
        progress_m, at_fault = (np.where(is_done, final_info[key], info[key]) for key in ("progress", "crash_at_fault"))
        totals += np.array([rewards, progress_m, terminated, at_fault]) * is_active
        is_active &= ~is_done
    return totals


def estimate_over_seeds(values: FloatArray) -> FloatArray:
    """Estimate the mean of `values` [seeds, episodes], with the variance between episodes and between seeds."""
    return add_seed_variance(estimate_means(values.mean(axis=0)), list(values.mean(axis=1)))


def format_row(label: str, totals: FloatArray, is_difference: bool = False) -> str:
    """Return the table row `label` of `totals` [seeds, 4, episodes]. `is_difference` allows negative rates."""
    cells = [label]
    for index, (_, scale) in enumerate(METRIC_COLUMNS):
        limits = (-scale if is_difference else 0, scale) if index >= CRASH_INDEX else (-np.inf, np.inf)
        mean, low, high = compute_ci(estimate_over_seeds(scale * totals[:, index]), *limits)
        cells.append(f"{mean:.1f} [{low:.1f}, {high:.1f}]")
    return f"| {' | '.join(cells)} |"


def main(scenario: str = "paper") -> int:
    """Train and evaluate PPO on `scenario`, and return the exit status."""
    torch.set_num_threads(1)
    true_envs = create_envs(SIMULATOR, scenario, EVALUATION_EPISODE_COUNT)
    shape = (len(SEEDS), len(METRIC_COLUMNS), EVALUATION_EPISODE_COUNT)
    true_totals = {name: np.empty(shape) for name in TRAINING_ENV_NAMES}
    model_totals = {name: np.empty(shape) for name in TRAINING_ENV_NAMES if name != SIMULATOR}
    for seed in SEEDS:
        for name in TRAINING_ENV_NAMES:
            start_s = time.process_time()
            policy = train_policy(name, scenario, seed)
            true_totals[name][seed] = evaluate_policy(true_envs, policy)
            if name in model_totals:
                model_envs = create_envs(name, scenario, EVALUATION_EPISODE_COUNT, seed)
                model_totals[name][seed] = evaluate_policy(model_envs, policy)
            crash_rate, duration_s = true_totals[name][seed, CRASH_INDEX].mean(), time.process_time() - start_s
            print(f"{name}, seed {seed}: true crash rate {crash_rate:.1%}, {duration_s:.0f} CPU s", flush=True)
    true_envs.action_space.seed(0)
    baseline_totals = {
        "Random": evaluate_policy(true_envs, lambda _: true_envs.action_space.sample())[None],
        "Coasting": evaluate_policy(true_envs, lambda _: np.zeros((EVALUATION_EPISODE_COUNT, 2)))[None],
    }
    print(f"\n| Policy | {' | '.join(heading for heading, _ in METRIC_COLUMNS)} |\n|---|---|---|---|---|")
    for name, totals in true_totals.items():
        print(format_row(f"Trained in `{name}`", totals))
    print(format_row("`whole-plan` minus `causal`", true_totals["whole-plan"] - true_totals["causal"], True))
    for name, totals in baseline_totals.items():
        print(format_row(name, totals))
    for name, totals in model_totals.items():
        print(format_row(f"Trained and scored in `{name}`", totals))
    differences = (true_totals[SIMULATOR] - totals for totals in baseline_totals.values())
    return int(any(compute_ci(estimate_over_seeds(values[:, RETURN_INDEX]))[1] <= 0 for values in differences))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
