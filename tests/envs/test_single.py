"""The single environment: the Gymnasium contract, seeding, observations, rewards and termination."""

import pickle
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env

from tests.envs.helpers import SIM_ENV_ID, are_identical, run_random_actions
from tests.helpers import create_steady_road


@pytest.mark.parametrize("case", ["paper", "discrete", "replay", "oracle", "modes", "network"])
def test_check_env_passes_without_warnings(case, env_cases, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    env_id, settings = env_cases[case]
    with warnings.catch_warnings(action="error"):
        check_env(gym.make(env_id, **settings).unwrapped)


def test_same_seed_reproduces_outputs_and_different_seeds_differ():
    env = gym.make(SIM_ENV_ID)
    first, other_seed, repeated = ((env.reset(seed=seed), run_random_actions(env)) for seed in (0, 1, 0))
    assert are_identical(first, repeated)
    assert not are_identical(first[0], other_seed[0])


def test_observations_and_rewards_match_analytic_values():
    scenario = create_steady_road(['{ name = "a", script = "same", speed = 10, station = 20, offset = 3.5 }'])
    env = gym.make(SIM_ENV_ID, scenario=scenario)
    initial_observation, _ = env.reset(seed=0)
    ego_features = [1, 1, 0, 0, 0, 2, 0, 0.4, 0, 0.8, 0, 1.2, 0]
    neighbour_features = [1, 0.4, 0.35, 0, 0, 1, 0, 0.45, 0.19]
    np.testing.assert_allclose(initial_observation, [*ego_features, *neighbour_features, *[0] * 63], atol=1e-6)
    observation, reward, *_ = env.step([0, 0])
    np.testing.assert_allclose(observation, initial_observation, atol=1e-6)
    assert reward == pytest.approx(1)
    observation, reward, _, _, info = env.step([-0.5, 1])  # -4 m/s²: 4.5 m at a mean speed of 9 m/s
    assert (info["speed"], info["progress"], observation[3]) == pytest.approx((8, 4.5, 0.075))
    reward_terms = [value for key, value in info.items() if key.startswith("reward_")]
    assert reward_terms == pytest.approx([0.9, -0.25, -0.03 * 0.75, 0, 0])
    assert reward == pytest.approx(sum(reward_terms))
    assert env.step([9, 9])[0][[0, 3]] == pytest.approx([1, 0.1])  # clipped to +4 m/s² and to the 1 m offset limit


@pytest.mark.parametrize(
    ("vehicle", "step_count", "terminated", "crash_key"),
    [
        ('{ name = "a", station = 55 }', 8, True, "crash_at_fault"),
        ('{ name = "a", script = "fast", speed = 16, station = -20 }', 11, False, "crash_other"),
    ],
)
def test_crash_terminates_unless_caused_by_non_reactive_agent(vehicle, step_count, terminated, crash_key):
    env = gym.make(SIM_ENV_ID, scenario=create_steady_road([vehicle]), reward={"crash": 50})
    env.reset(seed=0)
    outputs = [env.step([0, 0]) for _ in range(step_count)]
    assert [output[2:4] for output in outputs] == [(False, False)] * (step_count - 1) + [(terminated, not terminated)]
    assert sum(info[crash_key] for *_, info in outputs) == 1
    assert sum(info["reward_crash"] for *_, info in outputs) == (-50 if terminated else 0)
    with pytest.raises(ResetNeeded):
        env.step([0, 0])


def test_reset_in_place_equals_a_new_environment_and_keeps_earlier_outputs():
    env = gym.make(SIM_ENV_ID).unwrapped
    env.reset(seed=1)
    run_random_actions(env, 5)
    earlier_outputs = vars(env.history()), vars(env.true_futures())
    expected_bytes = pickle.dumps(earlier_outputs)
    first_output = env.reset(seed=2)
    assert pickle.dumps(earlier_outputs) == expected_bytes
    new_env = gym.make(SIM_ENV_ID).unwrapped
    assert are_identical(new_env.reset(options={"scene": env.history().scenes[0]}), first_output)
    assert are_identical(run_random_actions(env, 3), run_random_actions(new_env, 3))
