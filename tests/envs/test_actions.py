"""Validation of continuous and discrete actions."""

import gymnasium as gym
import numpy as np
import pytest

from leaksim.errors import InputError
from tests.envs.helpers import SIM_ENV_ID, are_identical, run_random_actions


@pytest.mark.parametrize("action", [[np.nan, 0], [0, np.inf], [0], [[0, 0]], "left", None, [0, [0]]])
def test_invalid_continuous_action_raises_and_leaves_state_unchanged(action):
    env, reference_env = gym.make(SIM_ENV_ID), gym.make(SIM_ENV_ID)
    env.reset(seed=0)
    reference_env.reset(seed=0)
    with pytest.raises(InputError, match="an action must be"):
        env.step(action)
    assert are_identical(run_random_actions(env), run_random_actions(reference_env))


@pytest.mark.parametrize("action", [-1, 15, 0.5, [0]])
def test_invalid_discrete_action_raises(action):
    env = gym.make(SIM_ENV_ID, actions="discrete")
    env.reset(seed=0)
    with pytest.raises(InputError):
        env.step(action)
